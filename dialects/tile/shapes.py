"""How the shapes of a block's tiles must relate, for the ops that serve both levels."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from .types import block_tile_of


def shape_of(value: SSAValue) -> tuple[int, ...]:
    return block_tile_of(value).shape


def broadcasts_to(value: SSAValue, shape: Sequence[int]) -> bool:
    """Return whether the tile is one number, or differs from `shape` only in axes of size one."""
    own = shape_of(value)
    return not own or (
        len(own) == len(shape) and all(n in (1, m) for n, m in zip(own, shape, strict=True))
    )


def resized(value: SSAValue, axis: int, size: int) -> tuple[int, ...] | None:
    """Return the tile's shape with another size on one axis, or None if it lacks that axis."""
    shape = shape_of(value)
    return (*shape[:axis], size, *shape[axis + 1 :]) if 0 <= axis < len(shape) else None


def product_fault(a: SSAValue, b: SSAValue, c: SSAValue, result: SSAValue, step: int) -> str | None:
    """Say why `result = a @ b + c` is ill-formed, if it is. An instruction takes `step` of k."""
    shape = shape_of(result)
    if len(shape) < 2 or {len(shape_of(a)), len(shape_of(b))} != {len(shape)}:
        return "A, B and the result must have one rank, of two or more"
    *batch, m, n = shape
    k = shape_of(a)[-1]
    if (shape_of(a)[-2], *shape_of(b)[-2:]) != (m, k, n) or shape_of(c) != shape:
        return f"for this result, A must be {m}x{k}, B {k}x{n} and C {m}x{n}"
    if not broadcasts_to(a, (*batch, m, k)) or not broadcasts_to(b, (*batch, k, n)):
        return "the leading axes of A and B must broadcast to the result's"
    return f"k must be a multiple of the instruction's {step}" if k % step else None


def digit_offsets(digits: Sequence[int]) -> list[int]:
    """Count through digits given as size, stride, size, stride, …; the first runs fastest."""
    offsets = [0]
    for size, stride in zip(digits[::2], digits[1::2], strict=True):
        offsets = [offset + n * stride for n in range(size) for offset in offsets]
    return offsets


def order_fault(order: Sequence[Sequence[int]], length: int) -> str | None:
    """Say why these stages do not take each of `length` elements once, if they do not."""
    digits = [number for stage in order for number in stage]
    if any(len(stage) % 2 for stage in order) or min(digits, default=1) < 1:
        return "each stage of the order must be pairs of a size and a stride"
    if math.prod(digits[::2]) != length or sorted(digit_offsets(digits)) != list(range(length)):
        return f"the order must take each of the {length} elements once"
    return None
