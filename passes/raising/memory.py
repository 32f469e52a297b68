"""Finds which loads, and which stores, can be one `tile.load` or `tile.store`, and builds it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from xdsl.ir import Operation, SSAValue

from ...analyses.cfg.barriers import Boundary, number_intervals
from ...analyses.gemm.chains import uncopied
from ...analyses.symbolic.expressions import wrapped
from ...analyses.symbolic.swizzles import Addend, Swizzles, summands
from ...analyses.symbolic.values import block_of
from ...dialects import ptx, tile
from ...dialects.tile.origin import Site, strides_between
from ..lowering.pieces import pieces_of
from .plan import Plan
from .shapes import fitted

Spot = tuple[SSAValue, int]
"""A register, and the offset in bits of an element in it."""

_FARTHEST = 1 << 30
"""The limit on offsets, which must fit an instruction's immediate."""


@dataclass(frozen=True)
class Transfer:
    """An unguarded, unordered load or store of registers, at a constant offset from a base."""

    op: ptx.InstructionOp
    data: tuple[SSAValue, ...]
    base: SSAValue
    offset: int
    stride: int | SSAValue


@dataclass(frozen=True)
class Addressing:
    """How one op reaches the addresses of some transfers, in their order."""

    transfers: Sequence[Transfer]
    base: SSAValue
    offsets: tuple[int, ...]
    swizzle: tuple[int, ...] = ()
    index: Addend | None = None
    """The term of `base` that the swizzle changes."""

    def build(self, builder: ptx.Builder, data: SSAValue | tile.Tile) -> tile.TileOp:
        """Add a store of this tile, or a load of a tile of this type, to the builder's ops."""
        first, address = self.transfers[0], [self.base]
        at = ptx.PositionAttr(min(ptx.position(transfer.op) for transfer in self.transfers))
        if self.index is not None:
            parts, width = list(summands(self.base)), ptx.width(self.base)
            builder.at, index = at, self.index.register
            if self.index.factor > 1:
                index = builder.value(f"mul.lo.s{width}", width, index, self.index.factor)
            rest = [x for x in parts if x is not index and isinstance(x, SSAValue)]
            if index not in parts or len(rest) != 1:
                rest = [builder.value(f"sub.s{width}", width, self.base, index)]
            address = [rest[0], index]
        if isinstance(stride := first.stride, SSAValue):
            address, stride = [*address, stride], 0
        access = tile.Access(first.op.mnemonic, self.offsets, len(first.data), stride, self.swizzle)
        if isinstance(data, SSAValue):
            op = tile.StoreOp.of([data, *address], [], access, at=at)
        else:
            op = tile.LoadOp.of(address, [tile.TileType(data)], access, at=at)
        if len(self.transfers) > 1:
            sites = [Site(*ptx.position(x)) for x in (op, *(t.op for t in self.transfers))]
            op.raised_from = tile.OriginAttr(tile.Origin(strides=strides_between(sites)))
        builder.ops.append(op)
        return op


class Transfers:
    """Relies on no block shape, since what it finds decides which memory the kernel touches."""

    def __init__(self, plan: Plan):
        self.plan, self.position = plan, plan.kernel.position
        self._addresses = plan.kernel.addresses.for_any_block()
        self._swizzles = Swizzles(self._addresses)
        self._bases: dict[Hashable, list[SSAValue]] = defaultdict(list)
        self._split: dict[Hashable, tuple[SSAValue, list[Addend], int]] = {}
        self._interval = number_intervals(plan.kernel.with_effects, Boundary.ANY)
        """Memory does not change within one of these intervals, and control does not leave it."""

    def of(self, op: object, effect: ptx.Effect) -> Transfer | None:
        """Return the op as a transfer, if it is a load or store that a tile op can do."""
        if not isinstance(op, (ptx.MemoryOp, ptx.WmmaOp)) or op.guard or op.form.space == "param":
            return None
        if op.effects & ~ptx.Effect.LANES != effect or op not in self.position:
            return None
        address, *rest = op.sources
        data = ptx.items(op.args[0] if effect is ptx.Effect.READ else rest.pop(0))
        registers = tuple(member for member in data if isinstance(member, SSAValue))
        if not isinstance(address, ptx.Address) or not isinstance(address.base, SSAValue):
            return None
        widths = {ptx.width(register) for register in registers}
        if len(registers) != len(data) or len(widths) != 1 or max(widths) not in (8, 16, 32, 64):
            return None
        stride = uncopied(rest[0]) if rest else 0
        if not isinstance(stride, int | SSAValue):
            return None
        if rest and not (isinstance(op, ptx.WmmaOp) and stride):
            return None
        base, offset = _without_constant(address.base)
        offset += address.offset
        if any(isinstance(v, SSAValue) and self.plan.is_replaced(v.owner) for v in (base, stride)):
            return None
        return Transfer(op, registers, base, offset, stride) if abs(offset) < _FARTHEST else None

    def _kind(self, transfer: Transfer) -> Hashable:
        data = transfer.data
        return transfer.op.mnemonic, len(data), data[0].type, transfer.base.type, transfer.stride

    def _base(self, transfer: Transfer) -> Hashable:
        return self._addresses.value(transfer.base).symbolic

    def family(self, transfer: Transfer) -> Hashable:
        """Return a key that is equal for transfers that one op may be able to do."""
        if transfer.op.form.space == "shared":
            return self._kind(transfer), *(addend.variables for addend in self._terms(transfer)[0])
        return self._kind(transfer), self._base(transfer)

    def _terms(self, transfer: Transfer) -> tuple[list[Addend], int]:
        """Split an address for swizzles. Addresses a constant apart all get the same addends."""
        key = (self._base(transfer), transfer.base.type)
        if key not in self._split:
            self._split[key] = (transfer.base, *self._swizzles.addends(transfer.base))
        like, addends, constant = self._split[key]
        return addends, constant + self._distance(transfer.base, like) + transfer.offset

    def load_family(self, load: Transfer) -> Hashable:
        return self.family(load), self._interval[load.op]

    def _distance(self, value: SSAValue, start: SSAValue) -> int:
        """Return the difference of two registers whose symbolic parts are equal."""
        value_of = self._addresses.value
        distance = 0 if value is start else (value_of(value) - value_of(start)).integer
        assert distance is not None
        return wrapped(distance, ptx.width(value))

    def _earliest(self, transfer: Transfer) -> SSAValue:
        """Find the first register like the base: compilers repeat it with another constant."""
        base, user, alike = transfer.base, transfer.op, self._bases[self._base(transfer)]
        for other in alike[-8:]:
            home, op = block_of(other), other.owner
            above = not isinstance(op, Operation) or self.position[op] < self.position[user]
            if not (above and home and user.parent and other.type == base.type):
                continue
            near = abs(self._distance(base, other)) < _FARTHEST
            if near and self.plan.kernel.flow.dominates(home, user.parent) and other.first_use:
                return other
        alike += [base] * (base.owner in self.position or not isinstance(base.owner, Operation))
        return base

    def addressing(self, transfers: Sequence[Transfer]) -> Addressing | None:
        """Express the addresses of one family's transfers from that of the first to run."""
        first = min(transfers, key=lambda transfer: self.position[transfer.op])
        if len(set(map(self._base, transfers))) > 1:
            return self._swizzled(transfers, first)
        base = self._earliest(first)
        offsets = tuple(t.offset + self._distance(t.base, base) for t in transfers)
        return Addressing(transfers, base, offsets) if max(map(abs, offsets)) < _FARTHEST else None

    def _swizzled(self, transfers: Sequence[Transfer], first: Transfer) -> Addressing | None:
        start, constant = self._swizzles.addends(first.base)
        changed: set[int] = set()
        places: list[tuple[int, int]] = []
        for transfer in transfers:
            addends, total = self._terms(transfer)
            if [a.variables for a in addends] != [a.variables for a in start]:
                return None
            masks = [a.mask ^ b.mask for a, b in zip(addends, start, strict=True)]
            changed.update(number for number, mask in enumerate(masks) if mask)
            offset = wrapped(total - constant, ptx.width(first.base))
            places.append((max(masks, default=0), offset))
        runs = [(mask, tuple(x[1] for x in run)) for mask, run in groupby(places, lambda x: x[0])]
        offsets = runs[0][1]
        if len(changed) > 1 or any(other != offsets for _, other in runs):
            return None
        index = start[min(changed)] if changed else None
        if index and self.plan.is_replaced(index.register.owner):
            return None
        if max(map(abs, offsets)) >= _FARTHEST:
            return None
        swizzle = tuple(mask for mask, _ in runs) if changed else ()
        return Addressing(transfers, first.base, offsets, swizzle, index)

    def _by_address(self, load: Transfer, first: Transfer) -> tuple[int, ...]:
        """Return a sort key within a family: the masks of the swizzle, and then the offset."""
        if load.op.form.space != "shared":
            return (load.offset + self._distance(load.base, first.base),)
        (addends, total), (start, _) = self._terms(load), self._terms(first)
        return *(a.mask ^ b.mask for a, b in zip(addends, start, strict=True)), total

    def load(self, spots: Sequence[Spot], wanted: tile.Tile) -> dict[SSAValue, SSAValue] | None:
        """
        Insert a `tile.load` for the loads that give exactly these elements, if one op can do them.
        Return what stands for each of their results: the registers of a cast of the new tile.
        """
        owners = dict.fromkeys(register.owner for register, _ in spots)
        loads = [load for op in owners if (load := self.of(op, ptx.Effect.READ))]
        where = dict(zip(spots, wanted.layout.element_offsets, strict=True))
        if len(loads) < len(owners) or len(where) < len(spots) or wanted.bits < 4:
            return None
        results = (result for load in loads for result in load.data)
        if {(r, p.offset) for r in results for p in pieces_of(r, wanted.bits)} != where.keys():
            return None
        if len(set(map(self.load_family, loads))) > 1:
            return None
        corner = min(loads, key=lambda load: where[load.data[0], 0])
        for order in (
            sorted(loads, key=lambda load: self._by_address(load, corner)),
            sorted(loads, key=lambda load: where[load.data[0], 0]),
            sorted(loads, key=lambda load: where[load.data[0], 0][::-1]),
        ):
            results = [result for load in order for result in load.data]
            offsets = [where[r, p.offset] for r in results for p in pieces_of(r, wanted.bits)]
            layout = fitted(wanted.layout.lanes, offsets) if offsets[0] == (0, 0) else None
            if layout and (addressing := self.addressing(order)):
                builder = ptx.Builder()
                op = addressing.build(builder, tile.Tile(wanted.element, layout))
                cast = tile.ToRegistersOp.of(op.results, [r.type for r in results], at=op.at)
                first = min((load.op for load in loads), key=self.position.__getitem__)
                assert first.parent is not None
                first.parent.insert_ops_before([*builder.ops, cast], first)
                return dict(zip(results, cast.results, strict=True))
        return None

    def store_runs(self) -> Iterator[list[Transfer]]:
        """Yield runs of one family's stores of raised values, with only arithmetic between them."""
        run: list[Transfer] = []
        for op in self.plan.kernel.with_effects:
            if isinstance(op, ptx.InstructionOp):
                if op.effects is ptx.Effect.LANES:
                    continue
            elif not isinstance(op, ptx.TerminatorOp):
                continue
            store = self.of(op, ptx.Effect.WRITE)
            if store and not all(map(self.plan.from_tiles, store.data)):
                store = None
            if run and (store is None or self.family(store) != self.family(run[0])):
                if len(run) > 1 or run[0].op.opcode != "st":
                    yield run
                run = []
            run += [store] if store else []

    def prefixes(self, run: Sequence[Transfer]) -> Iterator[Sequence[Transfer]]:
        """Yield ever shorter starts of a run, down to the transfers that need no swizzle."""
        plain = len(list(next(groupby(run, self._base))[1]))
        if len(run) > plain:
            yield run
        lengths = (plain << shift for shift in range(len(run).bit_length(), 0, -1))
        yield from (run[:length] for length in lengths if length < len(run))
        yield run[:plain]


def _without_constant(address: SSAValue) -> tuple[SSAValue, int]:
    """Strip the constants that were added last, so that those additions can go."""
    offset = 0
    while parts := list(map(uncopied, summands(address))):
        registers = [part for part in parts if not isinstance(part, int)]
        if len(registers) != 1 or not isinstance(registers[0], SSAValue):
            break
        address, offset = registers[0], offset + sum(x for x in parts if isinstance(x, int))
    return address, wrapped(offset, ptx.width(address))
