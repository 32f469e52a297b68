"""
Where B lies in shared memory, and which thread copies which part of it there.

One register of a B fragment, across a warp, is a *core matrix* of wgmma: 8 rows of 16 bytes, with
lane l holding word l. So the copy follows from the addresses of the original loads, whatever the
layout of the weights.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import OpResult, SSAValue

from ...analyses.cfg.slices import backward_slice
from ...analyses.symbolic.expressions import Expression, Symbol
from ...analyses.symbolic.thread_block import WARP
from ...analyses.union_find import grouped
from ...dialects import ptx
from .dependences import Dependences
from .panels import Panel
from .sources import FragmentSlice, data_operands
from .threads import PerThread, ThreadGroups, is_computable

ROW_BYTES = 16
FRAGMENT_BYTES = 256
_CORE_BYTES = 128


@dataclass(eq=False)
class Tile:
    """All of a panel's columns, for some of its steps."""

    panel: Panel
    steps: range
    widened: bool
    """Whether each fp8 fragment is held as two f16 *parts*: its words' low halves, and the high."""
    swizzle: int = 0
    """The bytes in a swizzled row; zero if whole core matrices follow each other."""
    start: int = 0

    @property
    def parts(self) -> int:
        return 1 + self.widened

    @property
    def size(self) -> int:
        return self.parts * self.panel.columns * len(self.steps) * FRAGMENT_BYTES

    @property
    def column_stride(self) -> int:
        return 8 * self.swizzle or self.parts * FRAGMENT_BYTES

    @property
    def part_stride(self) -> int:
        return self.size // self.parts if self.swizzle else FRAGMENT_BYTES

    def offset(self, column: int, step: int, part: int = 0) -> int:
        """Return a fragment's offset from the start of the stage, before any swizzle."""
        along = step - self.steps.start
        band, within = divmod(2 * ROW_BYTES * along, self.swizzle) if self.swizzle else (along, 0)
        before = (band * self.panel.columns + column) * self.column_stride
        return self.start + part * self.part_stride + before + within

    def descriptor_fields(self) -> int:
        """Return the matrix descriptor without its start address (ISA 9.7.15.5.1.2)."""
        mode = (0, 128, 64, 32).index(self.swizzle)
        leading = 1 if self.swizzle else _CORE_BYTES >> 4
        return leading << 16 | self.column_stride >> 4 << 32 | mode << 62

    def mmas(self) -> Iterator[tuple[int, int, ptx.MmaOp]]:
        for step in self.steps:
            for column, chain in enumerate(self.panel.rows[0]):
                yield column, step, chain[step]


@dataclass(frozen=True, eq=False)
class Anchor:
    """The address of an original load. Loads that differ from it by a constant are made from it."""

    base: ptx.Operand
    constant: int
    """The constant part of `base` in the group's first thread."""
    lanes: PerThread | None
    """What each lane adds to the constant, if that is the same in all groups."""


@dataclass(frozen=True)
class ThreadAddresses:
    """An address for each thread: its warp's anchor plus its own offset."""

    anchors: tuple[Anchor, ...]
    offsets: PerThread


@dataclass(frozen=True)
class RowCopy:
    """Each of the first `threads` threads copies one row of a core matrix."""

    tile: Tile
    load: ptx.MemoryOp
    source: ThreadAddresses
    start: int
    threads: int


@dataclass(frozen=True)
class FragmentCopy:
    """Each of the first `warps` warps runs `ops` at other addresses, and stores the fragments."""

    ops: list[ptx.InstructionOp]
    sources: Mapping[ptx.InstructionOp, ThreadAddresses]
    tile: Tile
    fragments: list[tuple[tuple[ptx.Operand, ...], int]]
    """Each fragment's registers, and its offset from the warp's entry in `starts`."""
    starts: list[int]
    warps: int


@dataclass(eq=False)
class Stage:
    """The tiles that are in shared memory at one time."""

    tiles: list[Tile] = field(default_factory=list[Tile])
    copies: list[RowCopy | FragmentCopy] = field(default_factory=list[RowCopy | FragmentCopy])

    @property
    def size(self) -> int:
        return self.tiles[-1].start + self.tiles[-1].size if self.tiles else 0

    @property
    def loads(self) -> list[ptx.InstructionOp]:
        """Original loads that stand for all that the copies read."""
        rows = [copy.load for copy in self.copies if isinstance(copy, RowCopy)]
        return [*rows, *(x for c in self.copies if isinstance(c, FragmentCopy) for x in c.sources)]

    @property
    def inputs(self) -> list[SSAValue]:
        """The values that the copies take from the kernel."""
        found: list[ptx.Operand] = []
        for copy in self.copies:
            places = [copy.source] if isinstance(copy, RowCopy) else copy.sources.values()
            found += [anchor.base for place in places for anchor in place.anchors]
            if isinstance(copy, FragmentCopy):
                found += FragmentSlice(copy.ops).given
        return [x for x in dict.fromkeys(found) if isinstance(x, SSAValue)]


class Stager:
    """Lays out the tiles of one region in stages, and plans their copies."""

    def __init__(
        self, memory: Dependences, groups: ThreadGroups, slices: Mapping[ptx.MmaOp, FragmentSlice]
    ):
        self.memory = memory
        self.uniformity = memory.addresses.uniformity(groups.members)
        self.groups = groups
        self.slices = slices
        self._anchors: dict[Hashable, Anchor] = {}

    def stages(self, tiles: Sequence[Tile], most_bytes: int) -> list[Stage]:
        stages = [Stage()]
        for tile in tiles:
            if (found := self._row_sources(tile)) is not None:
                tile.swizzle = found[0]
            alignment = 8 * tile.swizzle or FRAGMENT_BYTES
            tile.start = -(-stages[-1].size // alignment) * alignment
            if tile.start + tile.size > most_bytes:
                stages.append(Stage())
                tile.start = 0
            stages[-1].tiles.append(tile)
            if found is not None:
                stages[-1].copies += self._row_copies(tile, found[1])
        for stage in stages:
            stage.copies += self._fragment_copies([t for t in stage.tiles if not t.swizzle])
        return stages

    def _locate(self, load: ptx.MemoryOp) -> tuple[Anchor, int]:
        addresses = self.memory.addresses
        address = addresses.value(load.address)
        constants = self.groups.split(addresses.block.spread(address.constant))
        first = int(constants[0, 0, 0])
        # Distances from an anchor must fit in 32 bits.
        key = (address.symbolic, (constants - first).tobytes(), load.space, round(first / 2**29))
        if (anchor := self._anchors.get(key)) is None:
            lanes = constants[:, 0] - constants[:, 0, :1]
            same_lanes = lanes[0] if np.all(lanes == lanes[0]) else None
            anchor = Anchor(load.address.base, first - load.address.offset, same_lanes)
            if not _may_be_undefined(anchor.base):
                self._anchors[key] = anchor
        return anchor, first - anchor.constant

    def _word_load(self, register: ptx.Operand) -> ptx.MemoryOp | None:
        """Return the plain load of one word of global memory that fills the register, if any."""
        load = register.op if isinstance(register, OpResult) else None
        if not isinstance(load, ptx.LdOp) or load.guard is not None or len(load.sources) > 1:
            return None
        # A row's copy would go through the L1 cache, which these loads ask to bypass.
        if not {"cg", "cv", "v2", "v4"}.isdisjoint(load.modifiers):
            return None
        access = self.memory.accesses(load)[0]
        return load if access.space == "global" and access.size == 4 else None

    def _row_sources(self, tile: Tile) -> tuple[int, list[tuple[ThreadAddresses, int]]] | None:
        """Return a swizzle and each copy's rows, if every four lanes read 16 aligned bytes."""
        starts = np.zeros((tile.panel.columns, len(tile.steps), 2), np.int64)
        loads: dict[Anchor, ptx.MemoryOp] = {}
        for column, step, op in tile.mmas():
            for index, register in enumerate(op.b):
                if (load := self._word_load(register)) is None:
                    return None
                anchor, starts[column, step - tile.steps.start, index] = self._locate(load)
                loads[anchor] = load
        (anchor, load), *others = loads.items()
        if others or anchor.lanes is None:
            return None
        quads = anchor.lanes.reshape(8, 4)
        buffer = self.memory.buffer_of(load)
        access = self.memory.accesses(load)[0]
        first_words = access.offset - Expression.of(4 * (self.memory.addresses.block.lanes % 4))
        if (
            np.any(np.diff(quads) != 4)
            or np.any((starts - starts[0, 0, 0]) % ROW_BYTES)
            or buffer is None
            or (isinstance(buffer, Symbol) and buffer.alignment < ROW_BYTES)
            or first_words.zeros < 4
            or not self.uniformity.is_uniform(access.address.symbolic)
        ):
            return None

        swizzle = next(w for w in (128, 64, 32) if 2 * ROW_BYTES * len(tile.steps) % w == 0)
        bands = starts.reshape(tile.panel.columns, -1, 1, swizzle // ROW_BYTES)
        rows = (bands + quads[:, :1]).transpose(1, 0, 2, 3).ravel()
        copies: list[tuple[ThreadAddresses, int]] = []
        for first in range(0, len(rows), self.groups.size):
            ours = rows[first : first + self.groups.size]
            # Threads without a row of their own repeat another's load.
            offsets = np.resize(ours, (self.groups.warps, WARP)) - anchor.lanes
            if len(ours) % WARP or not is_computable(offsets):
                return None
            copies.append((ThreadAddresses((anchor,) * self.groups.warps, offsets), len(ours)))
        return swizzle, copies

    def _row_copies(self, tile: Tile, sources: list[tuple[ThreadAddresses, int]]) -> list[RowCopy]:
        load = self.slices[next(tile.mmas())[2]].loads[0]
        return [
            RowCopy(tile, load, place, tile.start + index * self.groups.size * ROW_BYTES, threads)
            for index, (place, threads) in enumerate(sources)
        ]

    def _fragment_copies(self, tiles: list[Tile]) -> Iterator[FragmentCopy]:
        fragments = [
            (tile, op, tile.offset(column, step))
            for tile in tiles
            for column, step, op in tile.mmas()
        ]
        jobs = [
            self._job(alike)
            for alike in grouped(fragments, lambda x: (x[0].panel, self.slices[x[1]].loads))
        ]
        warps = self.groups.warps
        for alike in grouped(jobs, _pattern):
            for first in range(0, len(alike), warps):
                yield _together(alike[first : first + warps], warps)

    def _job(self, fragments: list[tuple[Tile, ptx.MmaOp, int]]) -> FragmentCopy:
        """Return one warp's copy of the fragments that come from the same loads."""
        tile, first, start = fragments[0]
        ops = list({x: None for _, op, _ in fragments for x in self.slices[op].ops})
        sources: dict[ptx.InstructionOp, ThreadAddresses] = {}
        for load in self.slices[first].loads:
            anchor, offset = self._locate(load)
            sources[load] = ThreadAddresses((anchor,), np.full((1, WARP), offset))
        stored = [(op.b, offset - start) for _, op, offset in fragments]
        return FragmentCopy(ops, sources, tile, stored, [start], 1)


def _may_be_undefined(address: ptx.Operand) -> bool:
    """Return whether an address may only be computed under its own load's guard or branch."""
    pure = backward_slice([address], lambda op: not op.effects, through_blocks=True)
    return any(isinstance(value.owner, ptx.UndefOp) for value in pure)


def _pattern(job: FragmentCopy) -> Hashable:
    """Return a key that is equal for copies that differ only in their addresses."""
    wires = {r: (index, r.index) for index, op in enumerate(job.ops) for r in op.results}

    def wired(operands: Sequence[ptx.Operand]) -> Hashable:
        return tuple(wires.get(x, x) if isinstance(x, OpResult) else x for x in operands)

    def shape(op: ptx.InstructionOp) -> Hashable:
        if op not in job.sources:
            return op.form
        base = job.sources[op].anchors[0].base
        kind = base.type if isinstance(base, SSAValue) else None
        return op.mnemonic, op.form.guard, op.form.args[0], kind

    return (
        job.tile.widened and job.tile.panel.multiply.b_type,
        tuple((shape(op), wired(data_operands(op))) for op in job.ops),
        tuple((wired(registers), offset) for registers, offset in job.fragments),
    )


def _together(jobs: list[FragmentCopy], warps: int) -> FragmentCopy:
    """Merge like copies, one for each warp. Spare warps repeat the last one's loads."""
    padded = jobs + jobs[-1:] * (warps - len(jobs))
    first = jobs[0]
    sources = {
        load: ThreadAddresses(
            tuple(place.anchors[0] for place in places),
            np.concatenate([place.offsets for place in places]),
        )
        for load, *places in zip(first.sources, *(j.sources.values() for j in padded), strict=True)
    }
    starts = [job.starts[0] for job in padded]
    return FragmentCopy(first.ops, sources, first.tile, first.fragments, starts, len(jobs))
