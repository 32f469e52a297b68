"""What instructions that only move bits about do to the fields of a register."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from ...dialects import ptx
from ..bit_moves import bit_moves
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
    for field in chain(*parts):
        if not result:
            result.append(field)
            continue
        (source, start, length), last = field, result[-1]
        if isinstance(source, int) and isinstance(last.source, int):
            result[-1] = Field(last.source | source << last.length, 0, last.length + length)
        elif source is last.source and start == last.start + last.length:
            result[-1] = Field(source, last.start, last.length + length)
        else:
            result.append(field)
    return tuple(result)


def cut(fields: Fields, offset: int, width: int) -> Fields:
    """Return `width` bits from `offset`. Bits outside the register are zero."""
    if len(fields) == 1 and offset >= 0 and 0 < width <= fields[0].length - offset:
        source, start, _ = fields[0]
        if not isinstance(source, int):
            return (Field(source, start + offset, width),)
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
    """Return the fields of an instruction's one result, if it only moves bits."""
    if not op.types or len(op.results) != 1 or op.types[0] == "pred":
        return None
    bits = ptx.TYPE_BITS[op.types[-1]]
    sources = op.sources
    args = [fields for source in sources if (fields := read(source, bits)) is not None]
    if len(args) != len(sources):
        return None
    if op.opcode == "or":
        return _overlaid(args[0], args[1])
    moves = bit_moves(op, lambda operand: number(read(operand, bits) or ()))
    if moves is None or any(move.is_sign for move in moves):
        return None
    parts, end = list[Fields](), 0
    for move in moves:
        parts += (constant(0, move.position - end), cut(args[move.source], move.start, move.length))
        end = move.position + move.length
    return joined(*parts, constant(0, ptx.width(op.results[0]) - end))
