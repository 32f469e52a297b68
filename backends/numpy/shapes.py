"""Reshapes, transposes and takes, in the forms that a person would choose."""

import math
from collections.abc import Sequence

from ...dialects.layout import fit_digits
from ..program.code import Code, call, tuple_of
from .elements import dtype_name


def _listed(numbers: Sequence[int | str]) -> str:
    return ", ".join(map(str, numbers)) or "()"


def shaped(code: Code, shape: tuple[int, ...]) -> Code:
    """Broadcast an expression to exactly this shape."""
    if code.bits is not None and shape:
        size, dtype = tuple_of(shape) if shape[1:] else shape[0], dtype_name(code.element)
        text = f"np.full({size}, {code}, {dtype})" if code.bits else f"np.zeros({size}, {dtype})"
        return Code(text, element=code.element, shape=shape)
    if code.shape == shape:
        return code
    if code.shape and math.prod(code.shape) == math.prod(shape):
        return code.then(f"[{_listed(['None'] * (len(shape) - len(code.shape)))}]", shape)
    text = call("np.broadcast_to", code, tuple_of(shape)).text
    return Code(text, element=code.element, shape=shape)


def reshaped(code: Code, old: tuple[int, ...], new: tuple[int, ...]) -> Code:
    """Leading axes of size one are left to broadcasting."""
    if math.prod(code.shape) != math.prod(old):
        code = shaped(code, old)
    have = len(code.shape)
    if not have or (have <= len(new) and code.shape == new[len(new) - have :]):
        return code
    if new[:have] == code.shape:
        return code.then(f"[{_listed([':'] * have + ['None'] * (len(new) - have))}]", new)
    if code.operator == "reshape":
        return reshaped(code.parts[0], code.parts[0].shape, new)
    text = code.then(f".reshape({_listed(new)})").text
    return Code(text, element=code.element, shape=new, operator="reshape", parts=(code,))


def transposed(code: Code, axes: Sequence[int]) -> Code:
    shape, straight = tuple(code.shape[axis] for axis in axes), list(range(len(axes)))
    if list(axes) == straight:
        return code
    if list(axes) == [*straight[:-2], *straight[:-3:-1]]:
        return code.then(".T" if len(axes) == 2 else ".mT", shape)
    return code.then(f".transpose({_listed(axes)})", shape)


def subscripted(code: Code, axis: int, item: str, size: int) -> Code:
    shape = (*code.shape[:axis], size, *code.shape[axis + 1 :])
    before = ["..."] if 1 < axis == len(shape) - 1 else [":"] * axis
    return code.then(f"[{', '.join([*before, item])}]", shape)


def taken(code: Code, axis: int, indices: Sequence[int]) -> Code | None:
    """Write a take as a slice, a repeat or a transpose, or return None if it is none of them."""
    length, first = code.shape[axis], indices[0]
    if length > 1 and list(indices) == list(reversed(range(length))):
        return subscripted(code, axis, "::-1", length)
    if len(indices) == 1 and 0 <= first < length:
        return subscripted(code, axis, f"{first}:{first + 1}", 1) if length > 1 else code
    fitted = fit_digits([(index - first, 0) for index in indices])
    if fitted is None or first < 0 or max(indices) >= length:
        return None
    digits = [(digit.size, digit.stride) for digit in fitted]
    before, after = code.shape[:axis], code.shape[axis + 1 :]
    shape = (*before, len(indices), *after)
    if digits and digits[0][1] == 0:
        source = taken(code, axis, indices[:: digits[0][0]])
        return source and source.then(f".repeat({digits[0][0]}, axis={axis})", shape)
    if len(digits) <= 1:
        step, end = digits[0][1] if digits else 1, indices[-1] + 1
        stop = "" if indices[-1] + step >= length and (step > 1 or not first) else end
        item = f"{first}:{stop}{f':{step}' * (step > 1)}"
        return code if item == "0:" else subscripted(code, axis, item, len(indices))
    # The source's axis splits into the digits, and into the gaps between them, which are fixed.
    split: list[tuple[int, int | None]] = []
    span = 1
    for place, (size, stride) in [
        *sorted(enumerate(digits), key=lambda d: d[1][1]),
        (-1, (1, length)),
    ]:
        if stride < span or stride % span:
            return None
        if stride > span:
            split.append((stride // span, None))
        if place >= 0:
            split.append((size, place))
        span = stride * size
    items: list[str] = []
    for size, place in split:
        first, digit = divmod(first, size)
        if digit and place is not None:
            return None
        items.insert(0, str(digit) if place is None else ":")
    split.reverse()
    code = reshaped(code, code.shape, (*before, *(size for size, _ in split), *after))
    kept = [(size, place) for size, place in split if place is not None]
    if len(kept) < len(split):
        text = ", ".join([*":" * axis, *items]).rstrip(":, ")
        code = code.then(f"[{text}]", (*before, *(size for size, _ in kept), *after))
    order = sorted(range(len(kept)), key=lambda n: -kept[n][1])
    axes = [*range(axis), *(axis + n for n in order), *range(axis + len(kept), len(code.shape))]
    code = transposed(code, axes)
    return reshaped(code, code.shape, shape)
