"""
Out of SSA: a register for each value.

A value goes to the register that its name hint remembers, so lifted code needs no copies. A value
without a hint joins those that it is tied to. Where passes have made two values of one register
live at once, one of them moves out, and the writer copies wherever a tie then does not hold.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block, Operation, OpResult, SSAValue

from ..analyses.cfg.control_flow import ControlFlow, terminator
from ..analyses.cfg.liveness import Liveness
from ..analyses.union_find import UnionFind, grouped
from ..dialects import ptx
from ..dialects.ptx.table import SPECIAL_REGISTER
from ..dialects.ptx.types import storage_bits


@dataclass(eq=False, slots=True)
class Register:
    name: str
    width: int
    declared: bool = False
    """By the function's signature."""


FLAG = Register("", 1, declared=True)
"""The carry flag itself. If its values overlap, each is saved to a register of its own instead."""

_TYPES = tuple(ptx.REGISTER_TYPES.values())
_USUAL_TYPES = frozenset(map(id, _TYPES))
"""Comparing attributes is slow, and most values have one of these very objects."""


def is_undefined(value: SSAValue) -> bool:
    return type(value.owner) is ptx.UndefOp


class Allocation:
    def __init__(self, function: ptx.FuncOp, taken: set[str]):
        """No register gets a name that is `taken`."""
        self.flow = ControlFlow(function)
        self.of: dict[SSAValue, Register] = {}
        self.scratch: list[Register] = []
        self._by_hint: dict[tuple[str, int], Register] = {}
        self._names = set(taken)
        self._fresh = 0
        self.inputs = self._signature_registers(function.params)
        self.outputs = self._signature_registers(function.returns)

        self._ties: list[tuple[SSAValue, SSAValue]] = []
        self._accumulators: list[SSAValue] = []
        unnamed: list[SSAValue] = []
        carries: list[SSAValue] = []
        for value in self._definitions():
            if type(value.type) is ptx.CarryType:
                self.of[value] = FLAG
                carries.append(value)
            elif id(value.type) not in _USUAL_TYPES and value.type not in _TYPES:
                owner = value.owner if isinstance(value, OpResult) else function
                raise ptx.error_at(owner, f"{value.type} is not the type of a register")
            elif hint := value.name_hint:
                self.of[value] = self._named(hint, ptx.width(value))
            else:
                unnamed.append(value)
        if unnamed:
            self._join_tied(unnamed)
        self._join_accumulators()
        self._separate(carries)

    def _signature_registers(self, params: list[ptx.Variable]) -> list[Register]:
        registers: list[Register] = []
        for param in params:
            for name in param.registers:
                registers.append(Register(name, storage_bits(param.type), declared=True))
                hint = ptx.hint_for(param.name) + name.removeprefix(param.name)
                self._by_hint[hint, registers[-1].width] = registers[-1]
        return registers

    def _definitions(self) -> Iterator[SSAValue]:
        for block in self.flow.blocks:
            yield from block.args
            for op in block.ops:
                yield from op.results
                if isinstance(op, ptx.InstructionOp):
                    for result, old in op.form.ties.items():
                        self._ties.append((op.operands[old], op.results[result]))
                    if type(op) is ptx.WgmmaOp:
                        self._accumulators += op.results
            for successor, values in terminator(block).edges:
                self._ties += zip(values, successor.args, strict=True)

    def _named(self, hint: str, width: int) -> Register:
        register = self._by_hint.get((hint, width))
        if register is None:
            name = hint if hint.isidentifier() else re.sub(r"[.-]", "$", hint.removesuffix("-"))
            while f"%{name}" in self._names or SPECIAL_REGISTER.fullmatch(name):
                name += "$"
            self._names.add(f"%{name}")
            register = self._by_hint[hint, width] = Register(f"%{name}", width)
        return register

    def fresh(self, width: int) -> Register:
        """A register that nothing else uses."""
        while (name := f"%t{width}_{self._fresh}") in self._names:
            self._fresh += 1
        self._fresh += 1
        self.scratch.append(Register(name, width))
        return self.scratch[-1]

    def _join_tied(self, unnamed: list[SSAValue]) -> None:
        neighbours: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        claimed: set[tuple[SSAValue, object]] = set()
        for old, new in self._ties:
            # One value can become only one result of an op, or one argument of a block.
            if (old, new.owner) not in claimed and not _fans_out(old):
                claimed.add((old, new.owner))
                neighbours[old].append(new)
                neighbours[new].append(old)

        def spread(start: SSAValue) -> None:
            work = [start]
            while work:
                for other in neighbours.get(work.pop(), ()):
                    if other not in self.of:
                        self.of[other] = self.of[start]
                        work.append(other)

        for value in [value for value in neighbours if value in self.of]:
            spread(value)
        for value in unnamed:
            if value not in self.of:
                self.of[value] = self.fresh(ptx.width(value))
                spread(value)

    def _join_accumulators(self) -> None:
        """A result of wgmma may not be copied before the wait, whatever names it goes by."""
        if not self._accumulators:
            return
        becomes: dict[SSAValue, dict[object, SSAValue]] = defaultdict(dict)
        for old, new in self._ties:
            becomes[old].setdefault(new.owner, new)
        work, seen = self._accumulators.copy(), dict.fromkeys(self._accumulators)
        webs = UnionFind[SSAValue]()
        while work:
            for new in becomes[old := work.pop()].values():
                webs.join(old, new)
                if new not in seen:
                    seen[new] = None
                    work.append(new)
        for web in grouped(seen, webs.find):
            self.of.update(dict.fromkeys(web, self.of[web[0]]))

    def _separate(self, carries: list[SSAValue]) -> None:
        members: dict[Register, list[SSAValue]] = defaultdict(list)
        for value, register in self.of.items():
            if not is_undefined(value):
                members[register].append(value)
        shared = {v: None for values in members.values() if len(values) > 1 for v in values}
        liveness = Liveness(self.flow, shared)
        for attempt in range(len(shared) + 1):
            clashes = [c for b in self.flow.order for c in self._clashes(b, liveness, shared)]
            if not clashes:
                return
            # Moving a whole web of ties keeps a copy from landing between wgmma and its wait.
            webs = self._webs() if attempt == 0 else {}
            for live, defined in clashes:
                register = self.of[live]
                if register is FLAG:
                    self.of.update((carry, self.fresh(32)) for carry in carries)
                elif register is self.of[defined]:
                    web = webs.get(defined, [defined])
                    moved = web if webs.get(live) is not web else [live]
                    self.of.update(dict.fromkeys(moved, self.fresh(register.width)))

    def _webs(self) -> dict[SSAValue, list[SSAValue]]:
        """For each value, all that share its register through ties."""
        held = [(old, new) for old, new in self._ties if self.of[old] is self.of[new]]
        sets = UnionFind[SSAValue]()
        for tie in held:
            sets.join(*tie)
        webs = grouped(dict.fromkeys(value for tie in held for value in tie), sets.find)
        return {value: web for web in webs for value in web}

    def _clashes(
        self, block: Block, liveness: Liveness, shared: dict[SSAValue, None]
    ) -> list[tuple[SSAValue, SSAValue]]:
        """Pairs of a live value and another that is put into its register."""
        of = self.of
        clashes: list[tuple[SSAValue, SSAValue]] = []
        live: dict[Register, SSAValue] = {}

        def hold(value: SSAValue) -> None:
            if value in shared and (other := live.setdefault(of[value], value)) is not value:
                clashes.append((other, value))

        def define(values: tuple[SSAValue, ...]) -> None:
            for value in values:
                hold(value)
            for value in values:
                if live.get(of[value]) is value:
                    del live[of[value]]

        for value in liveness.live_out[block]:
            hold(value)
        last_reads = _asynchronous_reads(block) if self._accumulators else {}
        for op in reversed(block.ops):
            define(op.results)
            for value in (*op.operands, *last_reads.get(op, ())):
                hold(value)
            if isinstance(op, ptx.InstructionOp):
                for result, old in op.form.ties.items():
                    # The copy that makes a tie hold comes before the op has read its operands.
                    if of[op.operands[old]] is not of[op.results[result]]:
                        define((op.results[result],))
        define(block.args)
        return clashes


def _asynchronous_reads(block: Block) -> dict[Operation, list[SSAValue]]:
    """Map each wait, or else the block's end, to the A registers that wgmma reads until then."""
    reads: dict[Operation, list[SSAValue]] = {}
    groups: list[list[SSAValue]] = [[]]
    for op in block.ops:
        if type(op) is not ptx.WgmmaOp:
            continue
        if "mma_async" in op.modifiers and len(op.a) > 1:
            groups[-1] += [x for x in op.a if isinstance(x, SSAValue)]
        elif "commit_group" in op.modifiers:
            groups.append([])
        elif "wait_group" in op.modifiers and isinstance(pending := op.sources[0], int):
            reads[op] = [x for group in groups[: -1 - pending] for x in group]
            del groups[: -1 - pending]
    reads[terminator(block)] = [x for group in groups for x in group]
    return reads


def _fans_out(value: SSAValue) -> bool:
    """Whether the value seeds several tied results, as one zero does a row of accumulators."""
    seeded = (
        use
        for use in value.uses
        if isinstance(use.operation, ptx.InstructionOp)
        and use.index in use.operation.form.ties.values()
    )
    return next(seeded, None) is not None and next(seeded, None) is not None


def sequence(
    moves: list[tuple[Register, Register]], allocation: Allocation
) -> Iterator[tuple[Register, Register]]:
    """Orders copies (to, from) that are meant to happen at once, breaking cycles."""
    source = {to: origin for to, origin in moves if to is not origin}
    readers: dict[Register, int] = defaultdict(int)
    for origin in source.values():
        readers[origin] += 1
    ready = [to for to in reversed(source) if not readers[to]]
    saved: dict[Register, Register] = {}
    while source:
        if not ready:
            blocked = next(iter(source))
            saved[blocked] = allocation.fresh(blocked.width)
            yield saved[blocked], blocked
            ready.append(blocked)
        to = ready.pop()
        origin = source.pop(to)
        yield to, saved.get(origin, origin)
        readers[origin] -= 1
        if not readers[origin] and origin in source:
            ready.append(origin)
