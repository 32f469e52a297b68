"""Which loads, and which stores, can be one `tile.load` or `tile.store`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...analyses.cfg.barriers import Boundary, number_intervals
from ...analyses.gemm.chains import uncopied
from ...analyses.symbolic.values import block_of
from ...dialects import ptx, tile
from ...dialects.tile.origin import Site, strides_between
from .plan import Plan

_ADDITIONS = ("add.s32", "add.u32", "add.s64", "add.u64")
_DEEPEST = 12


class _Sum(NamedTuple):
    """An integer as a constant and the rest. Unlike `Addresses`, it assumes no block shape."""

    rest: Hashable
    constant: int = 0
    bits: int = -1
    """Those that may be set."""


@dataclass(frozen=True)
class Transfer:
    """A plain load or store of registers, at a constant offset from a base."""

    op: ptx.InstructionOp
    data: tuple[SSAValue, ...]
    base: SSAValue
    offset: int
    """From the base less its constant part."""
    stride: int | SSAValue


def record_sites(op: tile.TileOp, transfers: Sequence[Transfer]) -> None:
    if len(transfers) > 1:
        sites = [Site(*ptx.position(x)) for x in (op, *(transfer.op for transfer in transfers))]
        op.raised_from = tile.OriginAttr(tile.Origin(strides=strides_between(sites)))


def _split(address: SSAValue) -> tuple[SSAValue, int]:
    offset = 0
    while isinstance(op := address.owner, ptx.InstructionOp) and op.guard is None:
        if isinstance(op, ptx.MovOp) and op.copied:
            address = op.copied
        elif op.mnemonic in _ADDITIONS:
            first, second = sorted(map(uncopied, op.sources), key=lambda x: isinstance(x, int))
            if not (isinstance(first, SSAValue) and isinstance(second, int)):
                break
            address, offset = first, offset + second
        else:
            break
    return address, offset


class Transfers:
    def __init__(self, plan: Plan):
        self.plan = plan
        self._sums: dict[SSAValue, _Sum] = {}
        self._alike: dict[Hashable, list[SSAValue]] = defaultdict(list)
        self._era = number_intervals(plan.kernel.position, Boundary.ANY)
        """Memory does not change within one of these intervals, and control does not leave it."""

    def _sum(self, value: SSAValue, depth: int = 0) -> _Sum:
        if value not in self._sums:
            op, found = value.owner, _Sum(value)
            if isinstance(op, ptx.InstructionOp) and not op.effects and depth < _DEEPEST:
                inputs = [self._sum(operand, depth + 1) for operand in op.operands]
                found = self._computed(op, op.results.index(value), inputs)
            self._sums[value] = found
        return self._sums[value]

    def _computed(self, op: ptx.InstructionOp, result: int, inputs: list[_Sum]) -> _Sum:
        number = self.plan.kernel.number
        immediate = next((leaf for leaf in op.form.leaves if isinstance(leaf, int)), None)
        mnemonic = op.mnemonic if op.guard is None and inputs else ""
        if mnemonic in _ADDITIONS and len(inputs) + (immediate is not None) == 2:
            terms = sorted(number(part.rest) for part in inputs)
            constant = sum(part.constant for part in inputs) + (immediate or 0)
            return _Sum(inputs[0].rest if len(inputs) == 1 else number(("+", *terms)), constant)
        if mnemonic == "or.b32" and immediate is not None and not immediate & inputs[0].bits:
            return _Sum(inputs[0].rest, inputs[0].constant + immediate, immediate | inputs[0].bits)
        if mnemonic == "cvt.u64.u32" and inputs[0].bits >= 0:
            return _Sum(number((mnemonic, inputs[0].rest)), inputs[0].constant)
        masks = mnemonic == "and.b32" and immediate is not None and immediate >= 0
        rest = number((op.form, result, *(part[:2] for part in inputs)))
        return _Sum(rest, 0, immediate if masks and immediate else -1)

    def _earliest(self, base: SSAValue, user: Operation) -> SSAValue:
        """Compilers repeat address arithmetic, with another constant each time."""
        kernel, alike = self.plan.kernel, self._alike[self._sum(base).rest]
        for other in alike[-8:]:
            home, op = block_of(other), other.owner
            near = abs(self._sum(other).constant - self._sum(base).constant) < 1 << 30
            above = not isinstance(op, Operation) or kernel.position[op] < kernel.position[user]
            if near and above and home and user.parent and kernel.flow.dominates(home, user.parent):
                return other
        alike.append(base)
        return base

    def of(self, op: object, effect: ptx.Effect) -> Transfer | None:
        if not isinstance(op, ptx.MemoryOp | ptx.WmmaOp) or op.guard or op.form.space == "param":
            return None
        if op.effects & ~ptx.Effect.LANES != effect:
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
        if rest and not (
            isinstance(op, ptx.WmmaOp) and isinstance(stride, int | SSAValue) and stride
        ):
            return None
        base, offset = _split(address.base)
        plan = self.plan
        if not isinstance(stride, int | SSAValue):
            return None
        if any(isinstance(v, SSAValue) and plan.is_replaced(v.owner) for v in (base, stride)):
            return None
        offset += address.offset + self._sum(base).constant
        return Transfer(op, registers, base, offset, stride) if abs(offset) < 1 << 30 else None

    def _family(self, transfer: Transfer) -> Hashable:
        data = transfer.data
        shape = (transfer.op.mnemonic, len(data), data[0].type, transfer.stride)
        return self._sum(transfer.base).rest, shape

    def loads(self, registers: Sequence[SSAValue]) -> list[Transfer] | None:
        """The loads of these registers, in order of address, if they can all be made at once."""
        found = [self.of(op, ptx.Effect.READ) for op in dict.fromkeys(r.owner for r in registers)]
        loads = [load for load in found if load]
        kinds = {(self._family(load), self._era[load.op]) for load in loads}
        if len(loads) < len(found) or len(kinds) != 1:
            return None
        return sorted(loads, key=lambda load: load.offset)

    def store_runs(self) -> Iterator[list[Transfer]]:
        """Stores of raised values with nothing but arithmetic between them."""
        run: list[Transfer] = []
        for op in self.plan.kernel.position:
            effects = op.effects & ~ptx.Effect.LANES if isinstance(op, ptx.InstructionOp) else None
            if not effects and not isinstance(op, ptx.TerminatorOp):
                continue
            store = self.of(op, ptx.Effect.WRITE)
            if store and not all(map(self.plan.from_tiles, store.data)):
                store = None
            if run and (store is None or self._family(store) != self._family(run[0])):
                if len(run) > 1 or run[0].op.opcode != "st":
                    yield run
                run = []
            run += [store] if store else []

    def describe(self, transfers: Sequence[Transfer]) -> tuple[list[SSAValue], tile.Access]:
        """The address operands and the properties of the op that replaces these."""
        first = min(transfers, key=lambda transfer: self.plan.kernel.position[transfer.op])
        address, stride = [self._earliest(first.base, first.op)], first.stride
        if isinstance(stride, SSAValue):
            address, stride = [*address, stride], 0
        offsets = tuple(t.offset - self._sum(address[0]).constant for t in transfers)
        return address, tile.Access(first.op.mnemonic, offsets, len(first.data), stride)
