"""Says where each bit of a result comes from, for the instructions that only move bits."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from ..dialects import ptx

OPCODES = frozenset(("and", "shl", "shr", "shf", "bfe", "bfi", "prmt", "cvt"))


class Move(NamedTuple):
    """Says that `length` bits from `start` of one of the sources go to `position` in the result."""

    source: int
    start: int
    length: int
    position: int
    is_sign: bool = False
    """Whether they are all copies of the one bit at `start`."""


def bit_moves(
    op: ptx.InstructionOp, constant: Callable[[ptx.Operand], int | None]
) -> list[Move] | None:
    """
    List the moves that make an instruction's result, from its low bits up; all other bits are zero.
    Return None if it does more than move bits, or if `constant` does not know a count or mask.
    """
    types, sources = op.types, op.sources
    if op.opcode not in OPCODES or len(op.results) != 1 or not types:
        return None
    if op.opcode != "shf" and len(types) != len(op.modifiers):
        return None
    if "pred" in types or any(map(ptx.is_float, types)):
        return None
    bits, signed = ptx.TYPE_BITS[types[-1]], types[-1][0] == "s"
    if op.opcode == "cvt":
        return _converted(bits, signed, types[0], ptx.width(op.results[0]))
    if op.opcode == "and":
        masks = ((source, constant(sources[1 - source])) for source in (0, 1))
        return next(([*_masked(n, mask, bits)] for n, mask in masks if mask is not None), None)
    match op.opcode, [constant(x) for x in sources[1 + (op.opcode in ("shf", "bfi", "prmt")) :]]:
        case "shl", [int(count)] if 0 <= count < bits:
            moves = [Move(0, 0, bits - count, count)]
        case "shr", [int(count)] if 0 <= count < bits:
            moves = _extended(count, bits - count, bits, signed)
        case "bfe", [int(start), int(length)] if 0 <= start < start + length <= bits:
            moves = _extended(start, length, bits, signed)
        case "bfi", [int(start), int(length)] if 0 <= start < (end := start + length) <= bits:
            moves = [Move(1, 0, start, 0), Move(0, 0, length, start), Move(1, end, bits - end, end)]
        case "shf", [int(count)] if 0 < count < 32:
            count = 32 - count if "l" in op.modifiers else count
            moves = [Move(0, count, 32 - count, 0), Move(1, 0, count, 32 - count)]
        case "prmt", [int(picks)]:
            moves = [_picked(picks >> 4 * n & 15, 8 * n) for n in range(4)]
        case _:
            return None
    return [move for move in moves if move.length]


def _extended(start: int, length: int, width: int, signed: bool) -> list[Move]:
    sign = Move(0, start + length - 1, width - length, length, is_sign=True)
    return [Move(0, start, length, 0), *[sign] * (signed and width > length)]


def _converted(bits: int, signed: bool, result: str, register: int) -> list[Move]:
    size = ptx.TYPE_BITS[result]
    if size <= bits:
        return _extended(0, size, register, result[0] == "s")
    return _extended(0, bits, register if result[0] == "s" else size, signed)


def _masked(source: int, mask: int, bits: int) -> Iterator[Move]:
    for kept, run in groupby(range(bits), lambda bit: mask >> bit & 1):
        if kept:
            start, *rest = run
            yield Move(source, start, 1 + len(rest), start)


def _picked(pick: int, position: int) -> Move:
    source, start, is_sign = pick >> 2 & 1, 8 * (pick & 3), pick > 7
    return Move(source, start + 7 * is_sign, 8, position, is_sign)
