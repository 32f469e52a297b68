"""
Which load or multiply each byte of each register comes from.

Packs, conversions, transposes and elementwise arithmetic keep a byte's exact origin, so that an
operand's element (n, k) can be traced to an address. Where elements are mixed, as in a reduction,
only the producers are kept.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import IntFlag, auto
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ptx
from ..bit_moves import Move, bit_moves
from ..cfg.control_flow import incoming
from ..symbolic.addresses import Addresses
from ..symbolic.expressions import Vector
from ..symbolic.integer_instructions import shuffle_lanes
from ..symbolic.thread_block import WARP

MOST_TAGS = 4


class Step(IntFlag):
    CONVERT = auto()
    PACK = auto()
    TRANSPOSE = auto()
    SHUFFLE = auto()
    MASK = auto()
    ARITHMETIC = auto()


class Route(NamedTuple):
    """For each lane, the lane that its byte was made in, and how much later it lay there."""

    lanes: tuple[int, ...]
    shifts: tuple[int, ...]


IN_PLACE = Route(tuple(range(WARP)), (0,) * WARP)


class Tag(NamedTuple):
    op: Operation
    position: int
    """Bytes into the data that the op makes, its registers taken one after another."""
    route: Route | None = None


class Origin(NamedTuple):
    tags: tuple[Tag, ...] = ()
    mixed: int = 0
    """A bit for each producer whose elements are mixed in."""
    steps: int = 0


NOTHING = Origin()
Bytes = tuple[Origin, ...]
# Plain integers are many times faster than flags.
_CONVERT, _PACK, _TRANSPOSE, _SHUFFLE, _MASK, _ARITHMETIC = map(int, Step)


def located(tag_route: Route | None, positions: Sequence[int]) -> tuple[Vector, Vector]:
    """The lane and the position of tags that share a route, as tables [tag, lane]."""
    route = tag_route or IN_PLACE
    at = np.array(positions, np.int64)[:, None] + np.array(route.shifts, np.int64)
    return np.broadcast_to(np.array(route.lanes, np.int64), at.shape), at


def member_bytes(op: ptx.InstructionOp, register: SSAValue) -> int:
    """A narrow load fills only part of its register."""
    narrow = op.opcode in ("ld", "ldu", "st") and op.types
    return ptx.TYPE_BITS[op.types[-1]] // 8 if narrow else ptx.width(register) // 8


class Origins:
    def __init__(self, addresses: Addresses, groups: Mapping[Operation, Hashable]):
        """`groups` holds the producers, each with its GEMM or buffer."""
        self._addresses, self._groups = addresses, groups
        self._producers = list(groups)
        self._bit = {op: 1 << number for number, op in enumerate(groups)}
        self._bytes: dict[SSAValue, Bytes] = {}
        flow = addresses.flow
        first_loop = next((n for n, b in enumerate(flow.order) if flow.loop_of(b)), len(flow.order))
        # The second round brings in what loops carry.
        for block in (*flow.order, *flow.order[first_loop:]):
            self._enter(block)
            for op in block.ops:
                if isinstance(op, ptx.InstructionOp) and op.results:
                    self._visit(op)

    def of(self, operand: ptx.Operand, size: int = 0) -> Bytes:
        """Cut or filled to `size` bytes, if that is given."""
        found = self._bytes.get(operand, ()) if isinstance(operand, SSAValue) else ()
        return found if size in (0, len(found)) else (*found, *(NOTHING,) * size)[:size]

    def producers(self, bits: int) -> Iterator[Operation]:
        while bits:
            yield self._producers[(bits & -bits).bit_length() - 1]
            bits &= bits - 1

    def bits(self, *origins: Origin) -> int:
        """All their producers."""
        found = 0
        for origin in origins:
            found |= origin.mixed
            for tag in origin.tags:
                found |= self._bit[tag.op]
        return found

    def _merge(self, a: Origin, b: Origin, first_wins: bool = False) -> Origin:
        if a is NOTHING or b is NOTHING or a is b:
            return b if a is NOTHING else a
        tags, mixed = list(a.tags), a.mixed | b.mixed
        for tag in b.tags:
            group = self._groups[tag.op]
            rival = next((other for other in tags if self._groups[other.op] == group), None)
            if rival is None and len(tags) < MOST_TAGS:
                tags.append(tag)
            elif rival != tag:
                mixed |= self._bit[tag.op]
                if rival is not None and not first_wins:
                    tags.remove(rival)
                    mixed |= self._bit[rival.op]
        steps = [o.steps if o.tags else o.steps & _ARITHMETIC for o in (a, b)]
        return Origin(tuple(tags), mixed, steps[0] | steps[1])

    def _either(self, choices: Sequence[Bytes], step: int, carried: bool = False) -> Bytes:
        real = [choice for choice in choices if any(byte is not NOTHING for byte in choice)]
        found = tuple(
            reduce(lambda a, b: self._merge(a, b, carried), column)
            for column in zip(*real, strict=True)
        )
        return _marked(found, step) if len(real) < len(choices) else found

    def _enter(self, block: Block) -> None:
        flow = self._addresses.flow
        for argument in block.args:
            edges = [
                (flow.dominates(block, b), v) for b, v in incoming(argument) if flow.reachable(b)
            ]
            edges.sort(key=lambda edge: edge[0])
            size = ptx.width(argument) // 8
            choices = [self.of(value, size) for _, value in edges]
            if found := self._either(choices, 0, carried=any(back for back, _ in edges)):
                self._bytes[argument] = found

    def _visit(self, op: ptx.InstructionOp) -> None:
        produces = op in self._groups
        if not produces and not any(operand in self._bytes for operand in op.operands):
            return
        made = self._made(op) if produces else self._computed(op)
        for result, found in zip(op.results, made, strict=False):
            size = ptx.width(result) // 8
            found = found if len(found) == size else (*found, *(NOTHING,) * size)[:size]
            if op.guard is not None:
                found = self._either([found, self.of(op.old_value(result.index), size)], _MASK)
            if found:
                self._bytes[result] = found

    def _made(self, op: ptx.InstructionOp) -> list[Bytes]:
        size = member_bytes(op, op.results[0])
        multiply = op.multiply if isinstance(op, ptx.MatrixOp) else None
        unit = multiply.element_bits("d") // 8 if multiply else 1
        members = [n for n, m in enumerate(ptx.items(op.args[0])) if not isinstance(m, ptx.Sink)]
        return [
            tuple(Origin((Tag(op, n * size + byte // unit * unit),)) for byte in range(size))
            for n in members
        ]

    def _computed(self, op: ptx.InstructionOp) -> list[Bytes]:
        sources, size = op.sources, ptx.width(op.results[0]) // 8
        if isinstance(op, ptx.MovOp) and op.types:
            parts, members = ptx.items(sources[0]), ptx.items(op.args[0])
            size = ptx.TYPE_BITS[op.types[-1]] // 8
            whole = tuple(byte for part in parts for byte in self.of(part, size // len(parts)))
            whole = _marked(whole, _PACK) if len(parts) > 1 else whole
            size //= len(members)
            real = [n for n, member in enumerate(members) if isinstance(member, SSAValue)]
            return [whole[n * size : (n + 1) * size] for n in real]
        if not size or not op.form.has_destination or not sources:
            return []
        if (moved := self._moved(op, size)) is not None:
            return [moved]
        if op.types and op.effects == ptx.Effect.NONE and op.form.writes == 1:
            return [self._elementwise(op)]
        everything = self.bits(*(byte for operand in op.operands for byte in self.of(operand)))
        return [(Origin((), everything, _ARITHMETIC),) * 16] * len(op.results)

    def _moved(self, op: ptx.InstructionOp, size: int) -> Bytes | None:
        """The instructions that move whole bytes."""
        sources, opcode = op.sources, op.opcode
        first = self.of(sources[0], size)
        if opcode == "selp":
            return self._either([first, self.of(sources[1], size)], _MASK)
        if opcode == "movmatrix":
            return tuple(self._transposed(first[byte % 2 :: 2], byte // 2) for byte in range(4))
        if isinstance(op, ptx.ShflOp):
            operand, clamp = map(self._addresses.value, sources[1:3])
            lanes = shuffle_lanes(op, operand, clamp, self._addresses.block)
            if lanes is None or len(lanes) < WARP or (lanes[WARP:] != lanes[:-WARP]).any():
                return None
            route = Route(tuple(lanes[:WARP].tolist()), IN_PLACE.shifts)
            return tuple(_routed(byte, route, _SHUFFLE) for byte in first)
        if opcode != "cvt" and (moves := bit_moves(op, self._constant)) is not None:
            return self._after_moves(op, moves, size)
        if opcode not in ("and", "or", "xor"):
            return None
        pairs = list(zip(first, self.of(sources[1], size), strict=True))
        packs = opcode == "or" and not self._constant(sources[1])
        packs = packs and all(NOTHING in pair for pair in pairs)
        return _marked(tuple(self._merge(a, b) for a, b in pairs), _PACK if packs else _ARITHMETIC)

    def _constant(self, operand: ptx.Operand) -> int | None:
        return None if operand in self._bytes else self._addresses.value(operand).integer

    def _after_moves(self, op: ptx.InstructionOp, moves: Sequence[Move], size: int) -> Bytes:
        """A move that splits bytes counts as arithmetic on the nearest byte."""
        found, step = [NOTHING] * size, _PACK * (op.opcode in ("prmt", "bfi"))
        for source, start, length, position, _ in (move for move in moves if not move.is_sign):
            data, distance = self.of(op.sources[source], size), int((start - position) / 8)
            step |= _ARITHMETIC * bool((start | length | position) % 8)
            for byte in range(position // 8, (position + length + 7) // 8):
                found[byte] = self._merge(found[byte], data[byte + distance])
        return _marked(tuple(found), step) if step else tuple(found)

    def _transposed(self, halves: Bytes, half: int) -> Origin:
        low, high = halves
        if [(t.op, t.route) for t in low.tags] != [(t.op, t.route) for t in high.tags]:
            return Origin((), self.bits(low, high), low.steps | _TRANSPOSE)
        tags = (
            Tag(a.op, a.position, _composed(a.route, _transposing(half, b.position - a.position)))
            for a, b in zip(low.tags, high.tags, strict=True)
        )
        return Origin(tuple(tags), low.mixed | high.mixed, low.steps | _TRANSPOSE)

    def _elementwise(self, op: ptx.InstructionOp) -> Bytes:
        converts = isinstance(op, ptx.CvtOp)
        count, size = _elements(op.types[0])
        given, given_size = _elements(op.types[-1]) if converts else (count, size)
        columns = [
            [self._element(found[n * given_size : (n + 1) * given_size]) for n in range(given)]
            for source in op.sources
            if (found := self.of(source, given * given_size))
        ]
        if converts and not any(map(ptx.is_float, op.types)) and len(op.sources) == 1:
            return self.of(op.sources[0])[: min(size, given_size)]
        if converts:
            # The first source of a packing conversion goes to the high end.
            elements = [element for column in reversed(columns) for element in column][-count:]
            step = _CONVERT | (_ARITHMETIC if "relu" in op.modifiers else 0)
        else:
            elements = [reduce(self._merge, column) for column in zip(*columns, strict=True)]
            step = _ARITHMETIC
        return tuple(
            byte for element in _marked(tuple(elements), step) for byte in (element,) * size
        )

    def _element(self, parts: Bytes) -> Origin:
        """An element goes by its first byte."""
        real = [part for part in parts if part is not NOTHING]
        if not real:
            return NOTHING
        first, last = real[0], real[-1]
        if first is last or not (others := self.bits(last) & ~self.bits(first)):
            return first
        return Origin(first.tags, first.mixed | others, first.steps)


@lru_cache
def _elements(ptx_type: str) -> tuple[int, int]:
    """How many elements a type holds, and the bytes of each."""
    count = int(ptx_type[-1]) if ptx_type[-2:] in ("x2", "x4") else 1
    return count, max(ptx.TYPE_BITS[ptx_type] // 8 // count, 1)


def _marked(origins: Bytes, step: int) -> Bytes:
    return tuple(
        [
            o if o is NOTHING or o.steps & step == step else Origin(o.tags, o.mixed, o.steps | step)
            for o in origins
        ]
    )


def _routed(origin: Origin, route: Route, step: int) -> Origin:
    if origin is NOTHING:
        return origin
    tags = tuple(Tag(tag.op, tag.position, _composed(tag.route, route)) for tag in origin.tags)
    return Origin(tags, origin.mixed, origin.steps | step)


@lru_cache
def _transposing(half: int, distance: int) -> Route:
    lanes = range(WARP)
    return Route(
        tuple(4 * (2 * (lane % 4) + half) + lane // 8 for lane in lanes),
        tuple(lane // 4 % 2 * distance for lane in lanes),
    )


@lru_cache
def _composed(first: Route | None, then: Route) -> Route:
    first = first or IN_PLACE
    shifts = zip(then.lanes, then.shifts, strict=True)
    return Route(
        tuple(first.lanes[lane] for lane in then.lanes),
        tuple(first.shifts[lane] + shift for lane, shift in shifts),
    )
