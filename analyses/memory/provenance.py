"""Where A, B and C come from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from xdsl.ir import Block, Operation

from ..gemm.chains import discards_accumulator
from ..ranges import spell_bytes
from ..symbolic.thread_block import WARP
from ..union_find import grouped
from .accesses import Access, lines_of
from .facts import Operands, Placement, Role, Source
from .kernel import KernelMemory
from .operands import (
    AXES,
    Loaded,
    Piece,
    Traced,
    in_all_warps,
    indices_of,
    joined,
    loaded,
    tile_corners,
    trace,
)
from .origins import Step
from .placements import in_first_iteration, place
from .regions import SharedMemory, spell_map
from .strides import spell_strides


class Provenance:
    def __init__(self, kernel: KernelMemory, shared: SharedMemory):
        self.kernel, self.shared, self.addresses = kernel, shared, kernel.addresses
        self._known: dict[frozenset[Operation], Operands] = {}

    def operands(self, multiplies: Sequence[Operation]) -> Operands:
        """Of a GEMM or a phase. Indices are those of the GEMM that each multiply belongs to."""
        kernel, key = self.kernel, frozenset(multiplies)
        if key not in self._known:
            found: dict[Role, list[Source]] = {"a": [], "b": [], "c": []}
            placed = [kernel.steps[op] for op in multiplies if op in kernel.steps]
            for part in grouped(placed, lambda entry: entry[0]):
                number, steps = part[0][0], [step for _, step in part]
                for role, sources in found.items():
                    corners = tile_corners(kernel, kernel.gemms[number - 1], role)
                    # Of steps that share a tile, the first speaks for all.
                    tiles = [(s[0], corners[s[0]]) for s in grouped(steps, corners.__getitem__)]
                    if role == "c":
                        tiles = [tile for tile in tiles if not discards_accumulator(tile[0].op)]
                    traced = trace(kernel, role, tiles)
                    sources += list(self._sources(number, role, traced)) or [Source("zero", "zero")]
            self._known[key] = Operands(*(tuple(dict.fromkeys(s)) for s in found.values()))
        return self._known[key]

    def _sources(self, own: int, role: Role, traced: Traced) -> Iterator[Source]:
        kernel = self.kernel
        bits = kernel.gemms[own - 1].multiply.element_bits(role)
        exact = {piece.op for piece in traced.pieces}
        mixed = [op for op in kernel.origins.producers(traced.mixed) if op not in exact]
        loop = kernel.gemms[own - 1].loop
        body = loop.blocks if loop else set[Block]()
        # Buffers that are loaded before the loop, and then in each iteration for the next.
        prefetched = {self._group(op) for op in exact if op.parent not in body}
        prefetched &= {self._group(op) for op in mixed if op.parent in body and op in kernel.loads}
        for pieces in grouped(traced.pieces, lambda piece: self._group(piece.op)):
            steps = Step(0)
            for piece in pieces:
                steps |= traced.steps[piece.op]
            if pieces[0].op in kernel.steps:
                yield self._from_gemm(own, role, [p.op for p in pieces], pieces, steps)
                continue
            elements = [found for piece in pieces if (found := loaded(kernel, piece))]
            accesses = [kernel.loads[piece.op] for piece in pieces]
            size = None if steps & (Step.CONVERT | Step.ARITHMETIC) else max(bits // 8, 1)
            once = self._group(pieces[0].op) in prefetched
            yield self._from_memory(role, accesses, elements, steps, size, once)
        for elements in grouped(traced.descriptors, lambda found: found.access.base):
            accesses = [found.access for found in elements]
            yield self._from_memory(role, accesses, elements, Step(0), max(bits // 8, 1))
        computed = Step.ARITHMETIC & traced.mixed_steps
        for ops in grouped(mixed, self._group):
            if ops[0] not in kernel.steps:
                accesses = [kernel.loads[op] for op in ops]
                source = self._from_memory(role, accesses, [], computed, None)
                ahead = "; loaded an iteration ahead" * (self._group(ops[0]) in prefetched)
                yield replace(source, description=source.description + ahead)
            elif kernel.steps[ops[0]][0] not in kernel.gemms_of(exact):
                yield self._from_gemm(own, role, ops, [], computed)
        if traced.undecoded:
            yield Source("unresolved", "unresolved: its descriptor is not constant", direct=False)
        values = [self.addresses.value(register) for register in traced.unsourced]
        if unset := [t for value in values for t in value.unresolved if "never" in t.reason]:
            yield Source("unresolved", f"unresolved: {unset[0].reason}", direct=False)
        elif any(value.integer is None for value in values):
            yield Source("constant", "made in registers, with no load or multiply", direct=False)
        elif any(value.integer for value in values):
            yield Source("constant", "a constant")

    def _group(self, op: Operation) -> object:
        access = self.kernel.loads.get(op)
        return self.kernel.steps[op][0] if access is None else (access.space, access.base)

    def _from_gemm(
        self, own: int, role: Role, ops: list[Operation], pieces: list[Piece], steps: Step
    ) -> Source:
        number, permutation = self.kernel.steps[ops[0]][0], None
        if pieces:
            places = [self.kernel.result_places(piece.tags) for piece in pieces]
            results = {
                "row": joined([p[0] for p in places]),
                "column": joined([p[1] for p in places]),
            }
            indices = indices_of(role, pieces)
            in_place = all(map(np.array_equal, indices.values(), results.values()))
            permutation = _identity(role) if in_place else spell_map(indices, results)
        return _result_of(number, number == own, permutation, steps, role)

    def _from_memory(
        self,
        role: Role,
        accesses: list[Access],
        elements: list[Loaded],
        steps: Step,
        size: int | None,
        first_iteration_only: bool = False,
    ) -> Source:
        access = accesses[0]
        if access.base is None and (unknown := access.address.unresolved):
            reason = f"its address at line {access.op.line} is not known, as {unknown[0].reason}"
            return Source("unresolved", f"unresolved: {reason}", direct=False)
        placement, used = place(self.kernel, role, accesses, elements, size)
        placement = in_first_iteration(placement) if first_iteration_only else placement
        source = Source("memory", f"{placement.space} {placement.buffer}", placement=placement)
        if access.space == "shared":
            regions = sorted({n for read in accesses for n in self.shared.read_from[read]})
            source = replace(source, kind="shared", regions=tuple(regions))
            if len(regions) == 1 and elements:
                source = self._through_shared(source, role, elements)
        elif role != "b" and len(used) == 1:
            axis = "row" if "m" in used else "column"
            kind = "row_table" if "m" in used else "column_table"
            source = replace(source, kind=kind, description=f"a {axis} table in {placement.buffer}")
        text = f"{source.description}, {_spelled(role, placement)}"
        if source.regions:
            writes = [w for n in source.regions for w in self.shared.regions[n - 1].writes]
            lines = lines_of(writes)
            text += f"; {', '.join(f'S{n}' for n in source.regions)}"
            text += f", written at line {lines[0]}" + f" to {lines[-1]}" * (len(lines) > 1)
            text += "" if source.gemm is None else f" from the result of G{source.gemm}"
        return _finished(replace(source, description=text), steps, role)

    def _through_shared(self, source: Source, role: Role, elements: list[Loaded]) -> Source:
        """Finds the GEMM whose result was stored, and which of its elements each one is."""
        kernel = self.kernel
        writers = self.shared.writers(self.shared.regions[source.regions[0] - 1])
        if any(
            found.access.offset.terms or found.access.kind == "descriptor" for found in elements
        ):
            return source
        elements = in_all_warps(kernel, elements)
        offsets = joined([found.coefficient(kernel, ()) for found in elements])
        if writers is None or not writers.cover(offsets):
            return source
        thread, keys = (
            writers.thread[offsets],
            writers.store[offsets] << 16 | writers.position[offsets],
        )
        rows, columns, gemms = np.empty_like(offsets), np.empty_like(offsets), set[int]()
        for key in map(int, np.unique(keys)):
            store = writers.stores[key >> 16]
            held = kernel.stored(store)
            size = kernel.data_bytes(store) // len(held)
            origin = kernel.origins.of(held[(key & 0xFFFF) // size], size)[(key & 0xFFFF) % size]
            if len(tags := [tag for tag in origin.tags if tag.op in kernel.steps]) != 1:
                return source
            gemms.add(kernel.steps[tags[0].op][0])
            row, column = kernel.result_places(tags)
            mine = keys == key
            rows[mine], columns[mine] = row[0, thread[mine] % WARP], column[0, thread[mine] % WARP]
        if len(gemms) != 1:
            return source
        results = {"warp": thread // WARP, "row": rows, "column": columns}
        permutation = spell_map(indices_of(role, elements, by_warp=True), results)
        return replace(source, gemm=gemms.pop(), permutation=permutation)


def _spelled(role: Role, where: Placement) -> str:
    if where.ranges:
        text = f"bytes {spell_bytes(where.ranges, 3)}"
        moves = " + ".join(
            filter(None, (spell_strides(where.strides) if where.strides else "", where.start))
        )
        text += f" + {moves}".replace(" + -", " - ") if moves else ""
    else:
        text = f"from {where.address}"
    if where.element:
        text += f"; ({', '.join(AXES[role])}) at {where.element}"
    return text + (f"; only in {' and '.join(where.only_in)}" if where.only_in else "")


def _identity(role: Role) -> str:
    return "row = {}, column = {}".format(*AXES[role])


@lru_cache(1 << 12)
def _result_of(gemm: int, is_own: bool, permutation: str | None, steps: Step, role: Role) -> Source:
    """Along a residual chain, each GEMM is a source of all that follow."""
    text = "its own accumulators" if is_own else f"the result of G{gemm}"
    source = Source("accumulator" if is_own else "gemm", text, gemm=gemm, permutation=permutation)
    return _finished(source, steps, role)


def _finished(source: Source, steps: Step, role: Role) -> Source:
    direct = Step.ARITHMETIC not in steps
    through = tuple((step.name or "").lower() for step in steps)
    text = source.description if direct else f"computed from {source.description}"
    if source.permutation and source.permutation != _identity(role):
        text += f" ({source.permutation})"
    if moves := [word for word in through if word != "arithmetic"]:
        text += f", through {', '.join(moves)}"
    return replace(source, description=text, direct=direct, through=through)
