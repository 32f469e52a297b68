"""The analyses that maps of memory and checks share, each run once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import ptx
from ...dialects.fragments import Multiply, Role, fragment
from ..cfg.barriers import Boundary, number_intervals
from ..gemm.chains import Chains
from ..gemm.gemms import Step, find_gemms
from ..symbolic.addresses import Addresses
from ..symbolic.expressions import Expression, Opaque, Symbol, Vector
from ..symbolic.thread_block import WARP, Shape
from ..union_find import grouped
from .accesses import Access, find_accesses, wmma_tile
from .footprints import Footprint, footprint
from .origins import Origins, Tag, located, member_bytes
from .sample_run import SampledAddresses
from .staging import Staging


class KernelMemory:
    def __init__(self, function: ptx.FuncOp, block: Shape | None = None):
        self.function = function
        self.addresses = Addresses(function, block)
        self.block = self.addresses.block
        self.chains = Chains(function, self.addresses.flow)
        self.gemms = find_gemms(function, self.chains)
        self.steps: dict[Operation, tuple[int, Step]] = {
            step.op: (number, step)
            for number, gemm in enumerate(self.gemms, 1)
            for step in gemm.steps
        }
        """Each multiply's GEMM, numbered from 1, and its place there."""
        self._footprints: dict[Access, Footprint] = {}

    @cached_property
    def accesses(self) -> list[Access]:
        """Those that some thread may make."""
        return [access for access in find_accesses(self.addresses) if access.threads.any()]

    @cached_property
    def made_by(self) -> dict[Operation, list[Access]]:
        return {group[0].op: group for group in grouped(self.accesses, lambda access: access.op)}

    @cached_property
    def loads(self) -> dict[Operation, Access]:
        """The accesses that bring data into registers."""
        return {
            access.op: access
            for access in self.accesses
            if access.reads and access.op.results and access.space != "param"
            if access.kind not in ("descriptor", "mbarrier")
        }

    @cached_property
    def origins(self) -> Origins:
        groups: dict[Operation, Hashable] = {op: (a.space, a.base) for op, a in self.loads.items()}
        groups.update({op: number for op, (number, _) in self.steps.items()})
        return Origins(self.addresses, groups)

    @cached_property
    def staging(self) -> Staging:
        return Staging(self.addresses, self.accesses)

    @cached_property
    def epochs(self) -> dict[Operation, int]:
        """For each op, the barriers and waits above it in the source."""
        return number_intervals(self.function.operations(), Boundary.SYNCHRONISATION)

    def footprint(self, access: Access) -> Footprint:
        if access not in self._footprints:
            self._footprints[access] = footprint(self.addresses, access, self._sampled_offsets)
        return self._footprints[access]

    def _sampled_offsets(self, access: Access) -> Vector:
        return self._sample.offsets(access)

    @cached_property
    def _sample(self) -> SampledAddresses:
        return SampledAddresses(self.addresses, self.accesses)

    def buffer(self, access: Access) -> str:
        """Each of the tensor maps that lie together counts as a buffer."""
        place = access.offset.constant if access.kind == "tensor" and access.coordinates else 0
        return self._base_name(access) + (f"+{place}" if isinstance(place, int) and place else "")

    def _base_name(self, access: Access) -> str:
        base = access.base
        if isinstance(base, Symbol):
            return self.addresses.leaves.short_name(base.name)
        if isinstance(base, Opaque):
            return f"pointer@{base.line}"
        if base is None:
            return f"({access.space} memory)"
        return self.addresses.spell(Expression.of(base))

    def place(self, access: Access) -> str:
        """The offset, or the coordinates."""
        words = [self.addresses.spell(e, access.threads) for e in access.coordinates]
        return (
            f"({', '.join(words)})"
            if words
            else self.addresses.spell(access.offset, access.threads)
        )

    def stored(self, access: Access) -> list[ptx.Operand]:
        """The registers that a store writes out."""
        sources = access.op.sources
        return list(ptx.items(sources[1])) if access.op.opcode != "cp" and sources[1:] else []

    def stored_from(self, access: Access) -> list[Operation]:
        """The loads and multiplies that a store's data is computed from."""
        origins = self.origins
        found = (byte for register in self.stored(access) for byte in origins.of(register))
        return list(origins.producers(origins.bits(*found)))

    def gemms_of(self, ops: Iterable[Operation]) -> tuple[int, ...]:
        return tuple(sorted({self.steps[op][0] for op in ops if op in self.steps}))

    def reach(self, access: Access, lanes: Vector, at: Vector) -> tuple[Vector, Vector] | None:
        """For bytes of the lanes' registers: whose address leads to each, and how far on it is."""
        op = access.op
        if access.kind in ("load", "store", "atomic"):
            return lanes, at
        if access.kind != "matrix":
            return None
        if op.opcode != "wmma":
            if "m8n8" not in op.modifiers:
                return None
            if "trans" in op.modifiers:
                return at // 4 * 8 + lanes % 4 * 2 + at // 2 % 2, lanes // 4 * 2 + at % 2
            return at // 4 * 8 + lanes // 4, lanes % 4 * 4 + at % 4
        tile = wmma_tile(self.addresses, op)
        assert tile is not None
        kind = op.types[-1]
        multiply = Multiply(op.mnemonic, "wmma", *tile.shape, kind, kind, kind, kind)
        row, column = coordinates(multiply, tile.role, lanes, at * 8 // tile.element_bits)
        row, column = (column, row) if tile.column_major else (row, column)
        return row % WARP, column * tile.element_bits // 8 + at % max(tile.element_bits // 8, 1)

    def data_bytes(self, access: Access) -> int:
        """Of each thread's registers."""
        op = access.op
        registers = self.stored(access) if access.writes else ptx.items(op.args[0])
        first = next((r for r in registers if isinstance(r, SSAValue)), None)
        return (access.size or 0) if first is None else len(registers) * member_bytes(op, first)

    def result_places(self, tags: list[Tag]) -> tuple[Vector, Vector]:
        """The rows and columns [tag, lane] in its GEMM of tags of one multiply and route."""
        step = self.steps[tags[0].op][1]
        multiply = self.chains.links[step.op].multiply
        lanes, at = located(tags[0].route, [tag.position for tag in tags])
        row, column = coordinates(multiply, "d", lanes, at * 8 // multiply.element_bits("d"))
        return row + step.row * multiply.m, column + step.column * multiply.n


def coordinates(
    multiply: Multiply, role: Role, lanes: Vector, elements: Vector
) -> tuple[Vector, Vector]:
    layout = fragment(multiply, role)
    by_lane, by_element = np.array(layout.lane_offsets), np.array(layout.element_offsets)
    found = by_lane[lanes] + by_element[elements % layout.count]
    return found[..., 0], found[..., 1]
