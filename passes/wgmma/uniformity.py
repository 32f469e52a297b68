"""Whether the warps of a team take the same paths and hold the same values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import TypeAlias

import numpy as np
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ...analyses.cfg.barriers import is_named_barrier
from ...analyses.cfg.control_flow import incoming
from ...analyses.symbolic.addresses import Addresses
from ...analyses.symbolic.arithmetic import Derived
from ...analyses.symbolic.expressions import Expression, Opaque, Term, Trip
from ...dialects import ptx
from .threads import Teams

_Claim: TypeAlias = tuple[Expression | Term | Block, bool]
"""That a value agrees or a block is run together; with True, only lane by lane."""


class Agreement:
    """Takes the kernel to be free of races, so that loads from one address give one value."""

    def __init__(self, addresses: Addresses, teams: Teams):
        self.addresses = addresses
        self.teams = teams
        self._proved: set[_Claim] = set()
        self._refuted: set[_Claim] = set()
        self._exits: dict[Block, list[Expression]] = {}

    def in_all_threads(self, value: Expression) -> bool:
        return self._prove((value, False))

    def lane_by_lane(self, operand: ptx.Operand) -> bool:
        return self._prove((self.addresses.value(operand), True))

    def reach_together(self, op: ptx.InstructionOp) -> bool:
        assert op.parent is not None
        exits = self._exit_guards(takewhile(lambda other: other is not op, op.parent.ops))
        return self._prove((op.parent, False)) and all(map(self.in_all_threads, exits))

    def kept_in_step(self, op: ptx.InstructionOp) -> bool:
        """Whether no earlier barrier may hold some warps back until others have passed the op."""
        addresses = self.addresses
        assert op.parent is not None
        blocks = {op.parent, *_blocks_before(addresses, op.parent)}
        return all(
            self.reach_together(barrier)
            and self.in_all_threads(addresses.guard(barrier))
            and self.in_all_threads(addresses.value(barrier.sources[0]))
            for block in blocks
            for barrier in block.ops
            if is_named_barrier(barrier)
        )

    def _prove(self, goal: _Claim) -> bool:
        """A claim that rests on itself round a loop holds by induction."""
        work, assumed = [goal], {goal}
        while work:
            claim = work.pop()
            if claim in self._proved:
                continue
            for ground in [None] if claim in self._refuted else self._grounds(*claim):
                if ground is None:
                    self._refuted |= {claim, goal}
                    return False
                if ground not in assumed:
                    assumed.add(ground)
                    work.append(ground)
        self._proved |= assumed
        return True

    def _grounds(self, what: Expression | Term | Block, by_lane: bool) -> Iterator[_Claim | None]:
        """The claims that this one follows from; None is a false one."""
        if isinstance(what, Block):
            yield from ((condition, False) for condition in self._deciding(what))
            yield from ((block, False) for block in self.addresses.flow.controllers(what))
        elif isinstance(what, Expression):
            for product, factor in what.parts.items():
                numbers = self.teams.split(self.addresses.block.spread(factor))
                if np.any(numbers != (numbers[:, :1] if by_lane else numbers[:, :1, :1])):
                    yield None
                if numbers.any():
                    yield from ((term, by_lane) for term in product)
        elif isinstance(what, Derived):
            yield from ((operand, by_lane) for operand in what.operands)
        elif isinstance(what, Opaque):
            yield from self._grounds_of_value(what.value, by_lane)
        else:
            yield from ((x.loop.header, False) for x in what.leaves if isinstance(x, Trip))

    def _deciding(self, block: Block) -> Iterator[Expression]:
        """The predicates of the branches that decide on a block, and of the exits before it."""
        addresses, flow = self.addresses, self.addresses.flow
        for controller in flow.controllers(block):
            yield from (condition for _, condition in addresses.edge_conditions(controller))
        for earlier in _blocks_before(addresses, block):
            if earlier not in self._exits:
                self._exits[earlier] = self._exit_guards(earlier.ops)
            yield from self._exits[earlier]

    def _exit_guards(self, ops: Iterable[Operation]) -> list[Expression]:
        return [self.addresses.guard(op) for op in ops if op.name in ("ptx.ret", "ptx.exit")]

    def _grounds_of_value(self, value: SSAValue | None, by_lane: bool) -> Iterator[_Claim | None]:
        read = self.addresses.value
        if isinstance(value, BlockArgument):
            for source, passed in incoming(value):
                yield from ((source, False), (read(passed), by_lane))
                edges = self.addresses.edge_conditions(source)
                yield from ((condition, False) for _, condition in edges)
        elif isinstance(value, OpResult) and _is_determined(op := value.op):
            assert isinstance(op, ptx.InstructionOp) and op.parent is not None
            across = ptx.Effect.LANES in op.effects
            specials = [x for x in op.form.leaves if isinstance(x, ptx.Special)]
            if across and not by_lane and op.opcode not in ("shfl", "vote"):
                yield None
            yield from ((read(x), by_lane) for x in (*op.operands, *specials))
            if self.addresses.flow.loop_of(op.parent):
                yield op.parent, False
        else:
            yield None


def _is_determined(op: object) -> bool:
    """Whether the op's results follow from its operands and from memory that threads share."""
    if not isinstance(op, ptx.InstructionOp) or op.form.space == "local":
        return False
    return not op.effects & ~(ptx.Effect.READ | ptx.Effect.LANES)


def _blocks_before(addresses: Addresses, block: Block) -> set[Block]:
    """Those from whose end control may come to this one."""
    found: set[Block] = set()
    work = addresses.flow.predecessors(block)
    while work:
        if (earlier := work.pop()) not in found:
            found.add(earlier)
            work += addresses.flow.predecessors(earlier)
    return found
