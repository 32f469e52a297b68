"""Where A, B and C come from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from xdsl.ir import Operation

from ..gemm.chains import discards_accumulator
from ..ranges import Range, merged, spell_bytes
from ..symbolic.closed_forms import fit, fit_tiles, linear
from ..symbolic.expressions import Expression, Product, Vector
from ..symbolic.formulas import multiple
from ..symbolic.thread_block import WARP
from ..union_find import grouped
from .accesses import Access
from .facts import Operands, Placement, Role, Source, Stride
from .footprints import run_time_strides, spell_strides
from .kernel import KernelMemory
from .operands import AXES, Loaded, Piece, Traced, loaded, tile_corners, trace
from .origins import Step
from .regions import SharedMemory, lines_of, spell_map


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
            yield self._from_memory(role, accesses, elements, steps, size)
        for elements in grouped(traced.descriptors, lambda found: found.access.base):
            accesses = [found.access for found in elements]
            yield self._from_memory(role, accesses, elements, Step(0), max(bits // 8, 1))
        computed = Step.ARITHMETIC & traced.mixed_steps
        for ops in grouped(mixed, self._group):
            if ops[0] not in kernel.steps:
                accesses = [kernel.loads[op] for op in ops]
                yield self._from_memory(role, accesses, [], computed, None)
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
                "row": _joined([p[0] for p in places]),
                "column": _joined([p[1] for p in places]),
            }
            indices = _indices(role, pieces)
            in_place = all(map(np.array_equal, indices.values(), results.values()))
            permutation = _identity(role) if in_place else spell_map(indices, results)
        text = "its own accumulators" if number == own else f"the result of G{number}"
        source = Source("accumulator" if number == own else "gemm", text, gemm=number)
        return _finished(replace(source, permutation=permutation), steps, role)

    def _from_memory(
        self,
        role: Role,
        accesses: list[Access],
        elements: list[Loaded],
        steps: Step,
        size: int | None,
    ) -> Source:
        access = accesses[0]
        if access.base is None and (unknown := access.address.unresolved):
            reason = f"its address at line {access.op.line} is not known, as {unknown[0].reason}"
            return Source("unresolved", f"unresolved: {reason}", direct=False)
        placement, used = self._placement(role, accesses, elements, size)
        source = Source("memory", f"{placement.space} {placement.buffer}", placement=placement)
        if access.space == "shared":
            regions = sorted({n for read in accesses for n in self.shared.read_from[read]})
            source = replace(source, kind="shared", regions=tuple(regions))
            if len(regions) == 1 and elements:
                source = self._through_shared(source, role, elements)
        elif role != "b" and len(used) == 1:
            axis = "row" if used == {"m"} else "column"
            kind = "row_table" if used == {"m"} else "column_table"
            source = replace(source, kind=kind, description=f"a {axis} table in {placement.buffer}")
        text = source.description
        if placement.ranges:
            text += f", bytes {spell_bytes(placement.ranges, 3)}"
            text += f" + {spell_strides(placement.strides)}" if placement.strides else ""
        else:
            text += f", from {placement.address}"
        if placement.element:
            text += f"; ({', '.join(AXES[role])}) at {placement.element}"
        if source.regions:
            writes = [w for n in source.regions for w in self.shared.regions[n - 1].writes]
            lines = lines_of(writes)
            text += f"; {', '.join(f'S{n}' for n in source.regions)}"
            text += f", written at line {lines[0]}" + f" to {lines[-1]}" * (len(lines) > 1)
            text += "" if source.gemm is None else f" from the result of G{source.gemm}"
        return _finished(replace(source, description=text), steps, role)

    def _placement(
        self, role: Role, accesses: list[Access], elements: list[Loaded], size: int | None
    ) -> tuple[Placement, set[str]]:
        """Also the indices that an element's address depends on."""
        kernel, first = self.kernel, accesses[0]
        warp = kernel.block.first_warp(first.threads)
        alike = all(access.offset.symbolic == first.offset.symbolic for access in accesses)
        alike = alike and self.addresses.is_uniform(first.offset.symbolic, warp, in_one_trip=True)
        ranges: tuple[Range, ...] = ()
        words = None
        if alike and elements and size:
            starts = _joined([found.coefficient(kernel, ()) for found in elements])
            ranges = merged(starts, starts + size)
        elif alike and not first.coordinates:
            spans = [(self._first_warp(a), a.size or 1) for a in accesses]
            ranges = merged(_joined([s for s, _ in spans]), _joined([s + n for s, n in spans]))
        if alike and elements and first.kind == "load":
            mine = [f.coefficient(kernel, ()).reshape(-1, WARP)[:, 0] for f in elements]
            words = (int(_joined(mine).min()) // 4 * 4, int(_joined(mine).max()) // 4 * 4)
        element, used = self._element(role, elements) if elements else (None, set[str]())
        strides = (*self._warp_strides(accesses), *self._shared_strides(accesses))
        address = kernel.place(first)
        lines = lines_of(accesses)
        where = Placement(
            kernel.buffer(first), first.space, lines, ranges, words, strides, element, address
        )
        return where, used

    def _first_warp(self, access: Access) -> Vector:
        block = self.kernel.block
        return block.spread(access.offset.constant)[block.first_warp(access.threads)]

    def _element(self, role: Role, elements: list[Loaded]) -> tuple[str | None, set[str]]:
        kernel, indices = self.kernel, _indices(role, elements)
        warp = kernel.block.first_warp(elements[0].access.threads)
        products: list[Product] = list({p: 0 for f in elements for p in f.access.offset.parts if p})
        parts: list[tuple[int, str]] = []
        used: set[str] = set()
        for product in (*products, ()):
            term = Expression({product: 1})
            values = _joined([found.coefficient(kernel, product) for found in elements])
            form = fit(indices, values)
            if form is None and not product and (tiled := fit_tiles(indices, values)):
                form, starts = tiled
                parts.append((1, starts))
                used.update(indices)
            if form is None or not self.addresses.is_uniform(term, warp, in_one_trip=True):
                return None, set()
            used.update(field.index for field in form.fields)
            if not product:
                parts += form.parts
            elif form.fields:
                parts.append(multiple(form, [self.addresses.spell(term, warp)]))
        descriptor = elements[0].access.descriptor
        if descriptor is not None and descriptor.swizzle:
            return f"swizzle{descriptor.swizzle}({linear(parts)})", used
        return linear(parts), used

    def _warp_strides(self, accesses: list[Access]) -> list[Stride]:
        """Where each warp's addresses are the first one's, moved as a whole."""
        block, threads = self.kernel.block, accesses[0].threads
        twin = np.minimum(int(threads.argmax()) // WARP * WARP + block.lanes, block.count - 1)
        moves = {
            access.offset.mapped(lambda n: 0 if isinstance(n, int) else n - n[twin])
            for access in accesses
        }
        by_field: dict[str, Expression] = {}
        for product, factor in moves.pop().parts.items() if len(moves) == 1 else ():
            form = block.form(factor, threads)
            if (
                form is None
                or form.swizzle is not None
                or any(f.index == "lane" for f in form.fields)
            ):
                return []
            for field in form.fields:
                step = Expression({product: field.stride})
                by_field[field.variable] = step + by_field.get(field.variable, 0)
        return [Stride(name, s.integer or self.addresses.spell(s)) for name, s in by_field.items()]

    def _shared_strides(self, accesses: list[Access]) -> list[Stride]:
        """Per block and per trip, as far as all the accesses agree."""
        offsets = {access.offset.symbolic: access.threads for access in accesses}
        first, *others = (run_time_strides(self.addresses, *entry) for entry in offsets.items())
        return [stride for stride in first if all(stride in other for other in others)]

    def _through_shared(self, source: Source, role: Role, elements: list[Loaded]) -> Source:
        """Finds the GEMM whose result was stored, and which of its elements each one is."""
        kernel = self.kernel
        writers = self.shared.writers(self.shared.regions[source.regions[0] - 1])
        offsets = _joined([found.coefficient(kernel, ()) for found in elements])
        if any(
            found.access.offset.terms or found.access.kind == "descriptor" for found in elements
        ):
            return source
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
        permutation = spell_map(_indices(role, elements), results)
        return replace(source, gemm=gemms.pop(), permutation=permutation)


def _joined(tables: list[Vector]) -> Vector:
    return np.concatenate([table.ravel() for table in tables])


def _indices(role: Role, parts: Sequence[Piece | Loaded]) -> dict[str, Vector]:
    first, second = AXES[role]
    return {first: _joined([p.first for p in parts]), second: _joined([p.second for p in parts])}


def _identity(role: Role) -> str:
    return "row = {}, column = {}".format(*AXES[role])


def _finished(source: Source, steps: Step, role: Role) -> Source:
    direct = Step.ARITHMETIC not in steps
    through = tuple((step.name or "").lower() for step in steps)
    text = source.description if direct else f"computed from {source.description}"
    if source.permutation and source.permutation != _identity(role):
        text += f" ({source.permutation})"
    if moves := [word for word in through if word != "arithmetic"]:
        text += f", through {', '.join(moves)}"
    return replace(source, description=text, direct=direct, through=through)
