"""What each integer instruction computes, on expressions (ISA 9.7.1, 9.7.6, 9.7.8, 9.7.9)."""

from collections.abc import Callable

import numpy as np

from ...dialects import ptx
from ..bit_moves import bit_moves
from .arithmetic import (
    apply,
    bitwise,
    compare,
    derive,
    extend,
    in_range,
    is_uniform,
    select,
    shift_left,
    shift_right,
)
from .expressions import ONE, ZERO, Expression, Mask, Vector, total
from .thread_block import WARP, ThreadBlock

_BINARY = ("and", "or", "xor", "shr", "div", "rem", "min", "max")
_OPCODES = frozenset(
    (
        *_BINARY,
        *("add", "sub", "mul", "mad", "mul24", "mad24", "neg", "abs", "not", "cnot", "shl", "shf"),
        *("bfe", "bfi", "lop3", "prmt", "popc", "clz", "setp", "cvt", "cvta", "mapa", "shfl"),
    )
)
_UNMODELLED = frozenset(("sat", "relu", "pack", "s16x2", "u16x2", "b128"))


def is_modelled(op: ptx.InstructionOp, block: ThreadBlock) -> bool:
    if (not op.types and op.opcode != "elect") or (block.is_symbolic and not _is_exact(op)):
        return False
    if op.opcode in ("mov", "selp", "elect"):
        return "b128" not in op.types
    return (
        op.opcode in _OPCODES
        and _UNMODELLED.isdisjoint(op.modifiers)
        and not any(map(ptx.is_float, op.types))
    )


def _is_exact(op: ptx.InstructionOp) -> bool:
    """Whether the op's model needs neither a block's lanes nor the absence of overflow."""
    if op.guard is not None:
        return False
    if op.opcode == "mov":
        return not any(len(ptx.items(arg)) > 1 for arg in op.args)
    if op.mnemonic == "and.b64":
        return (1 << 32) - 1 not in op.sources
    return op.opcode not in ("shfl", "elect", "selp", "bfi", "prmt", "shf", "lop3")


def as_read(op: ptx.InstructionOp, operand: ptx.Operand, value: Expression) -> Expression:
    """Wrap an operand into its type's range, unless the op only needs it modulo its width."""
    modular = op.opcode in ("add", "sub", "neg", "not", "shl", "mov", "cvta", "ld")
    is_addend = op.opcode == "mad" and operand is op.sources[2] and operand not in op.sources[:2]
    if modular or is_addend or op.mnemonic.startswith(("mul.lo", "mad.lo")) or "pred" in op.types:
        return value
    signed = op.types[-1][0] == "s" or op.opcode in ("and", "or", "xor")
    return in_range(value, ptx.TYPE_BITS[op.types[-1]], signed)


def field(value: Expression, start: int, length: int, bits: int) -> Expression:
    """Bits of a value, as an unsigned number."""
    moved = shift_right(value, Expression.of(start), bits, signed=False)
    if start + length >= bits and start:
        return moved
    return bitwise("and", moved, Expression.of((1 << length) - 1), bits if length < bits else 64)


def results(
    op: ptx.InstructionOp, read: Callable[[ptx.Operand], Expression], block: ThreadBlock
) -> list[Expression | None]:
    """One for each member of the destination, as far as they are known. Guards are ignored."""
    if op.opcode == "elect":
        return _elected(read(op.sources[0]), block)
    bits, signed = ptx.TYPE_BITS[op.types[-1]], op.types[-1][0] == "s"
    if op.opcode == "mov":
        return _moved(op, read, bits)
    operands = [read(source) for source in op.sources]
    if op.opcode == "setp":
        holds = compare(op.modifiers[0], operands[0], operands[1], bits, signed)
        both = [holds, ONE - holds]
        joiner = next((m for m in op.modifiers if m in ("and", "or", "xor")), None)
        return [bitwise(joiner, p, operands[-1], 1) if joiner else p for p in both]
    if isinstance(op, ptx.ShflOp):
        return [_shuffled(op, operands, block)]
    return [_result(op, operands, bits, signed)]


def _elected(members: Expression, block: ThreadBlock) -> list[Expression | None]:
    """Cards elect the lowest lane."""
    if not (mask := members.integer):
        return []
    leader = (mask & -mask).bit_length() - 1
    return [Expression.of(leader), Expression.of((block.lanes == leader).astype(np.int64))]


def _moved(
    op: ptx.InstructionOp, read: Callable[[ptx.Operand], Expression], bits: int
) -> list[Expression | None]:
    parts = [read(item) for item in ptx.items(op.sources[0])]
    size = bits // len(parts)
    whole = parts[0]
    if len(parts) > 1:
        whole = total(
            extend(part, size, signed=False) * Expression.of(1 << (size * n))
            for n, part in enumerate(parts)
        )
    count = len(ptx.items(op.args[0]))
    size = bits // count
    return [shift_right(whole, Expression.of(size * n), bits, False) for n in range(count)]


def shuffle_lanes(
    op: ptx.ShflOp, operand: Expression, clamp: Expression, block: ThreadBlock
) -> Vector | None:
    """Return the lane that each thread reads, if no unknown value decides that."""
    if operand.terms or clamp.terms:
        return None
    return shuffle_route(op, operand.constant, clamp.constant, block)[0]


def shuffle_route(
    op: ptx.ShflOp, operand: int | Vector, clamp: int | Vector, block: ThreadBlock
) -> tuple[Vector, Mask]:
    """Return the lane that each thread reads, and the shuffle's predicate."""
    lanes, lane, segment = block.lanes, operand & 31, clamp >> 8 & 31
    limit = (lanes & segment) | (clamp & 31 & ~segment)
    source = {"up": lanes - lane, "down": lanes + lane, "bfly": lanes ^ lane}.get(
        op.mode or "", (lanes & segment) | (lane & ~segment)
    )
    in_range = source >= limit if op.mode == "up" else source <= limit
    return np.where(in_range, source, lanes), in_range


def _shuffled(op: ptx.ShflOp, operands: list[Expression], block: ThreadBlock) -> Expression | None:
    value, lanes = operands[0], shuffle_lanes(op, operands[1], operands[2], block)
    if lanes is None or not all(is_uniform(Expression.of(t), block.everyone) for t in value.terms):
        return None
    source = np.minimum(block.numbers // WARP * WARP + lanes, block.count - 1)
    return value.mapped(lambda n: n if isinstance(n, int) else n[source])


def _result(
    op: ptx.InstructionOp, operands: list[Expression], bits: int, signed: bool
) -> Expression | None:
    match op.opcode, operands:
        case "add", [a, b]:
            return a + b
        case "sub", [a, b]:
            return a - b
        case "mul" | "mad" | "mul24" | "mad24", [a, b, *addend]:
            if "hi" in op.modifiers:
                if "24" in op.opcode:
                    return None
                return derive("mulhi", a, b, bits=bits, signed=signed) + total(addend)
            if "wide" in op.modifiers or "24" in op.opcode:
                used = 24 if "24" in op.opcode else bits
                a, b = extend(a, used, signed), extend(b, used, signed)
            return a * b + total(addend)
        case "neg", [a]:
            return -a
        case "abs", [a]:
            return derive("max", a, -a, bits=bits)
        case "not", [a]:
            return ONE - a if bits == 1 else -a - 1
        case "cnot", [a]:
            return compare("eq", a, ZERO, bits, signed)
        case "shl", [a, b]:
            return shift_left(a, b, bits)
        case name, [_, _] if name in _BINARY:
            return apply(name, operands, bits, signed)
        case "selp", [a, b, predicate]:
            return select(predicate, a, b, bits)
        case "cvt", [a]:
            to = op.types[0]
            return extend(extend(a, bits, signed), ptx.TYPE_BITS[to], to[0] == "s")
        case "cvta", [a]:
            return a
        case "mapa", [a, rank]:
            return a + derive("remote", rank, bits=32)
        case "popc", [a]:
            return derive("popc", a, bits=bits, signed=False)
        case "clz", [a]:
            return -derive("bit_length", a, bits=bits, signed=False) + bits
        case _:
            return _bit_fields(op, operands, bits, signed)


def _bit_fields(
    op: ptx.InstructionOp, operands: list[Expression], bits: int, signed: bool
) -> Expression | None:
    """Model `lop3`, and the instructions that move groups of bits which constants name."""
    if op.opcode == "lop3":
        if len(operands) != 4 or (table := operands[3].integer) is None:
            return None
        rows = [row for row in range(8) if table >> row & 1]
        inputs = list(zip(operands[:3], (4, 2, 1), strict=True))
        picked = [[x if row & n else -x - 1 for x, n in inputs] for row in rows]
        return total(bitwise("and", bitwise("and", x, y, 32), z, 32) for x, y, z in picked)
    constants = {x: value.integer for x, value in zip(op.sources, operands, strict=True)}
    if not (moves := bit_moves(op, constants.get)):
        return None
    parts: list[Expression] = []
    if op.opcode == "bfi":
        # What stays in place is one mask, which simplifies better than two shifts.
        moves = [move for move in moves if move.source == 0]
        hole = (1 << moves[0].length) - 1 << moves[0].position
        parts.append(bitwise("and", operands[1], Expression.of(~hole), bits))
    if signed and op.opcode == "bfe":
        found = field(operands[0], moves[0].start, length := moves[0].length, bits)
        return derive("wrap", found, bits=length) if length > 1 else -found
    if any(move.is_sign for move in moves):
        return None
    parts += (field(operands[n], start, size, bits) * (1 << at) for n, start, size, at, _ in moves)
    return total(parts)
