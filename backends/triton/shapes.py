"""
Reshapes, takes and concatenations in Triton, whose tensors have sizes that are powers of two.

An axis of any other size is padded at its end. The padding holds arbitrary values, so whatever
combines elements along an axis, or stores them, masks it. `Code.shape` includes the padding.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate

from ...analyses.ranges import next_power_of_two
from ...dialects.layout import fit_digits
from ..program.code import Code, binary, call, integer, tuple_of
from .elements import dtype, strong

Shape = tuple[int, ...]


def padded(shape: Sequence[int]) -> Shape:
    return tuple(map(next_power_of_two, shape))


def _listed(items: Sequence[int | str]) -> str:
    return ", ".join(map(str, items))


def arange(size: int) -> Code:
    return Code(f"tl.arange(0, {next_power_of_two(size)})", shape=padded([size]))


def along(line: Code, axis: int, rank: int) -> Code:
    """Make a vector run along one axis of a tile."""
    if not line.shape or rank == 1:
        return line
    items = [":" if n == axis else "None" for n in range(rank)]
    shape = tuple(line.shape[0] if n == axis else 1 for n in range(rank))
    return line.then(f"[{_listed(items)}]", shape)


def conjunction(conditions: Sequence[Code]) -> Code:
    return reduce(lambda a, b: binary(a, "&", b, "pred"), conditions)


def unpadded(shape: Shape, axes: Sequence[int] | None = None) -> list[Code]:
    """Return, for each of the axes that is padded, the mask of its real elements."""
    return [
        binary(along(arange(size), axis, len(shape)), "<", integer(size), "pred")
        for axis, size in enumerate(shape)
        if size != next_power_of_two(size) and (axes is None or axis in axes)
    ]


def filled(code: Code, shape: Shape, axes: Sequence[int], fill: Code) -> Code:
    """Give the padding of some axes a value."""
    if not (masks := unpadded(shape, axes)):
        return code
    return call("tl.where", conjunction(masks), code, strong(fill), element=code.element)


def shaped(code: Code, shape: Shape) -> Code:
    """Broadcast an expression to exactly this shape, with its padding."""
    shape = padded(shape)
    if code.shape == shape:
        return code
    if code.bits is not None or (code.element == "index" and not code.shape):
        function, fill = ("zeros", "") if code.bits == 0 else ("full", f"{code}, ")
        text = f"tl.{function}({tuple_of(shape)}, {fill}{dtype(code.element)})"
        return Code(text, element=code.element, shape=shape)
    if 0 < len(code.shape) < len(shape):
        code = viewed(code, (1,) * (len(shape) - len(code.shape)) + code.shape)
    if not code.shape:
        return replace(
            call("tl.broadcast_to", code, tuple_of(shape), element=code.element), shape=shape
        )
    return code if code.shape == shape else code.then(f".broadcast_to({_listed(shape)})", shape)


def viewed(code: Code, shape: Shape) -> Code:
    """Reshape a tensor together with its padding."""
    if code.operator == "reshape":
        code = code.parts[0]
    if code.shape == shape or not code.shape:
        return code
    if not shape:
        text = f"{code.then('.reshape(())')}"
    elif len(code.shape) == 1 < len(shape) and code.shape[0] in shape:
        text = along(code, shape.index(code.shape[0]), len(shape)).text
    else:
        text = code.then(f".reshape({_listed(shape)})").text
    return Code(text, element=code.element, shape=shape, operator="reshape", parts=(code,))


def permuted(code: Code, axes: Sequence[int]) -> Code:
    shape = tuple(code.shape[axis] for axis in axes)
    if (moved := [axis for axis in axes if code.shape[axis] > 1]) == sorted(moved):
        return viewed(code, shape)
    return code.then(".T" if len(axes) == 2 else f".permute({_listed(axes)})", shape)


def _groups(old: Shape, new: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Split a reshape into the smallest runs of axes that have the same elements."""
    left, right = [n for n in old if n > 1], [n for n in new if n > 1]
    while left:
        ours, theirs = [left.pop(0)], [right.pop(0)]
        while math.prod(ours) != math.prod(theirs):
            run, rest = (ours, left) if math.prod(ours) < math.prod(theirs) else (theirs, right)
            run.append(rest.pop(0))
        yield tuple(ours), tuple(theirs)


def _repacked(index: Code, sizes: Shape, radices: Shape) -> Code:
    """Read the digits of an index in one mixed radix, and put them together in another."""
    if sizes[1:] == radices[1:]:
        return index
    rest = _repacked(binary(index, "//", integer(sizes[-1])), sizes[:-1], radices[:-1])
    digit = binary(index, "%", integer(sizes[-1]))
    return binary(binary(rest, "*", integer(radices[-1])), "+", digit)


def reshaped(code: Code, old: Shape, new: Shape) -> Code:
    if not code.shape:
        return code
    code, groups = shaped(code, old), list(_groups(old, new))
    for axis, (ours, theirs) in enumerate(groups):
        if ours[1:] != padded(ours[1:]) or theirs[1:] != padded(theirs[1:]):
            # The padding lies between the elements, and has to move.
            sizes = [math.prod(padded(group[n < axis])) for n, group in enumerate(groups)]
            index = _repacked(arange(math.prod(padded(theirs))), padded(theirs), theirs)
            code = gathered(viewed(code, tuple(sizes)), axis, _repacked(index, ours, padded(ours)))
    return viewed(code, padded(new))


def gathered(code: Code, axis: int, indices: Code) -> Code:
    """Pick along an axis by a vector, whose padding may be out of range."""
    before, after = code.shape[:axis], code.shape[axis + 1 :]
    source = viewed(code, (math.prod(before), code.shape[axis], math.prod(after)))
    shape = (*before, *indices.shape, *after)
    flat = Code(f"take({source}, {indices})", element=code.element, shape=(math.prod(shape),))
    return viewed(flat, shape)


def _half(code: Code, axis: int, upper: int) -> Code:
    before, size, after = code.shape[:axis], code.shape[axis] // 2, code.shape[axis + 1 :]
    pairs = viewed(code, (*before, 2, size, *after))
    last = permuted(pairs, [*(n for n in range(len(pairs.shape)) if n != axis), axis])
    return last.then(f".split()[{upper}]", (*before, size, *after))


def taken(code: Code, axis: int, indices: Sequence[int]) -> Code | None:
    """Write a take as reshapes, which are free, if it only moves or fixes bits of the index."""
    first, length = indices[0], code.shape[axis]
    digits = fit_digits([(index - first, 0) for index in indices])
    if digits is None or first < 0 or indices[-1] >= length:
        return None
    counted = [(next_power_of_two(digit.size), digit.stride) for digit in digits]
    if any(digit.size != next_power_of_two(digit.size) for digit in digits[:-1]):
        return None
    # The source's axis splits into the digits, and into the gaps between them, which are fixed.
    fields: list[tuple[int, int | None]] = []
    span = 1
    moving = sorted((stride, n) for n, (_, stride) in enumerate(counted) if stride)
    for stride, place in [*moving, (length, None)]:
        size = 1 if place is None else counted[place][0]
        if stride < span or stride != next_power_of_two(stride) or first // stride % size:
            return None
        fields[:0] = [(size, place), (stride // span, None)]
        span = stride * size
    fields = [field for field in fields if field[0] > 1]
    before, after = code.shape[:axis], code.shape[axis + 1 :]
    code = viewed(code, (*before, *(size for size, _ in fields), *after))
    for number, (size, place) in enumerate(fields):
        while place is None and (left := code.shape[axis + number]) > 1:
            below = math.prod(size for size, _ in fields[number + 1 :])
            code = _half(code, axis + number, first // below % size // (left // 2) % 2)
    order = sorted(range(len(fields)), key=lambda n: -(fields[n][1] or 0))
    code = permuted(
        code,
        [*range(axis), *(axis + n for n in order), *range(axis + len(fields), len(code.shape))],
    )
    if any(not stride for _, stride in counted):
        code = viewed(code, (*before, *(n if stride else 1 for n, stride in counted[::-1]), *after))
        code = shaped(code, (*before, *(n for n, _ in counted[::-1]), *after))
    return viewed(code, (*before, next_power_of_two(len(indices)), *after))


def joined(first: Code, second: Code, axis: int) -> Code:
    """Concatenate two tensors of one shape, with their padding."""
    shape, rank = first.shape, len(first.shape)
    pairs = Code(f"tl.join({first}, {second})", element=first.element, shape=(*shape, 2))
    stacked = permuted(pairs, [*range(axis), rank, *range(axis, rank)])
    return viewed(stacked, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))


def concatenated(parts: Sequence[Code], sizes: Sequence[int], axis: int) -> Code:
    if len(set(sizes)) == 1 and sizes[0] == next_power_of_two(sizes[0]):
        level = [*parts, *[parts[-1]] * (next_power_of_two(len(parts)) - len(parts))]
        while level[1:]:
            level = [joined(a, b, axis) for a, b in zip(level[::2], level[1::2], strict=True)]
        return level[0]
    index = arange(sum(sizes))
    result = gathered(parts[0], axis, index)
    for part, start in zip(parts[1:], accumulate(sizes), strict=False):
        before = binary(along(index, axis, len(part.shape)), "<", integer(start), "pred")
        rest = gathered(part, axis, binary(index, "-", integer(start)))
        result = call("tl.where", before, result, rest, element=part.element)
    return result
