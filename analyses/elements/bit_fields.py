"""What instructions that only move bits about do to the fields of a register."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...dialects import ptx
from .nodes import Node


class Field(NamedTuple):
    source: Node | int
    """A node, or constant bits."""
    start: int
    length: int


Fields = tuple[Field, ...]
"""From the low bits up."""


def constant(bits: int, length: int) -> Fields:
    return (Field(bits & (1 << length) - 1, 0, length),) if length > 0 else ()


def joined(*parts: Sequence[Field]) -> Fields:
    result: list[Field] = []
    for source, start, length in (field for part in parts for field in part):
        last = result[-1] if result else Field(0, 0, 0)
        if result and isinstance(source, int) and isinstance(last.source, int):
            result[-1] = Field(last.source | source << last.length, 0, last.length + length)
        elif result and source is last.source and start == last.start + last.length:
            result[-1] = Field(source, last.start, last.length + length)
        else:
            result.append(Field(source, start, length))
    return tuple(result)


def cut(fields: Fields, offset: int, width: int) -> Fields:
    """Bits outside the register are zero."""
    parts = [constant(0, min(-offset, width))]
    position = 0
    for source, start, length in fields:
        low, high = max(offset - position, 0), min(offset + width - position, length)
        if low < high:
            moved = Field(source, start + low, high - low)
            parts.append(
                constant(source >> low, high - low) if isinstance(source, int) else (moved,)
            )
        position += length
    parts.append(constant(0, min(offset + width - position, width)))
    return joined(*parts)


def number(fields: Fields) -> int | None:
    return fields[0].source if len(fields) == 1 and isinstance(fields[0].source, int) else None


def _masked(fields: Fields, mask: int, width: int) -> Fields:
    edges = [0, *(n for n in range(1, width) if (mask >> n ^ mask >> n - 1) & 1), width]
    return joined(
        *(
            cut(fields, low, high - low) if mask >> low & 1 else constant(0, high - low)
            for low, high in pairwise(edges)
        )
    )


def _overlaid(first: Fields, second: Fields) -> Fields | None:
    parts: list[Fields] = []
    position = 0
    for field in first:
        other = cut(second, position, field.length)
        if field.source != 0 and number(other) != 0:
            return None
        parts.append(other if field.source == 0 else (field,))
        position += field.length
    return joined(*parts)


def moved(
    op: ptx.InstructionOp, read: Callable[[ptx.Operand, int], Fields | None]
) -> Fields | None:
    """The fields of an instruction's one result, if it only moves bits."""
    opcode, types = op.opcode, op.types
    if not types or len(op.results) != 1 or len(types) != len(op.modifiers) or types[0] == "pred":
        return None
    width, bits = ptx.width(op.results[0]), ptx.TYPE_BITS[types[-1]]
    sources = [read(source, bits) for source in op.sources]
    args = [fields for fields in sources if fields is not None]
    if len(args) != len(sources) or any(map(ptx.is_float, types)):
        return None
    numbers, unsigned = [number(fields) for fields in args], types[-1][0] != "s"
    if opcode == "cvt" and (unsigned or ptx.TYPE_BITS[types[0]] <= bits):
        kept = min(bits, ptx.TYPE_BITS[types[0]])
        return cut(cut(args[0], 0, kept), 0, width) if types[0][0] != "s" or kept == width else None
    if opcode in ("shl", "shr") and unsigned and (amount := numbers[1]) is not None:
        return cut(args[0], -amount if opcode == "shl" else amount, width)
    if opcode == "and":
        for value, mask in zip(args, reversed(numbers), strict=True):
            if mask is not None:
                return _masked(value, mask, width)
    if opcode == "or":
        return _overlaid(args[0], args[1])
    if opcode == "prmt" and (selector := numbers[2]) is not None and not selector & 0x8888:
        both = joined(args[0], args[1])
        return joined(*(cut(both, 8 * (selector >> n & 7), 8) for n in range(0, 16, 4)))
    if opcode == "bfe" and unsigned and numbers[1] is not None and numbers[2] is not None:
        return cut(cut(args[0], numbers[1] & 255, numbers[2] & 255), 0, width)
    return None
