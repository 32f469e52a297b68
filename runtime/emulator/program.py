"""A function as a flat list of steps, ordered so that threads that diverge meet again."""

import heapq
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ptx
from ...dialects.dominance import Dominators
from .calls import Call
from .instructions import Behaviour, behaviour_of
from .memory import element_type
from .observer import Observer
from .rewrites import rewrites_of
from .threads import Unsupported


def register_type(value: SSAValue) -> np.dtype[Any]:
    return _REGISTER_TYPES[ptx.width(value)]


_REGISTER_TYPES = {
    bits: np.dtype(np.bool_) if bits == 1 else element_type(bits // 8)
    for bits in ptx.REGISTER_TYPES
}


@dataclass(slots=True)
class Step:
    op: Operation
    """One of the function's, or one that ptxas puts in its place (see rewrites.py)."""
    operands: tuple[SSAValue, ...]
    """The op's operands, followed by any that only `behaviour` reads."""
    results: tuple[SSAValue, ...] = ()
    behaviour: Behaviour | None = None
    """None for what changes control flow, and for `ptx.undef`."""
    observer: Observer | None = None
    dying: list[SSAValue] = field(default_factory=list[SSAValue])
    """Values that nothing reads after this step."""


class Program:
    def __init__(self, function: ptx.FuncOp, observer: Observer | None):
        self.steps: list[Step] = []
        self.starts: dict[Block, int] = {}
        self._defined = {other.symbol for other in function.module.functions}
        rewrites = rewrites_of(function)
        for block in _in_flow_order(list(function.body.blocks)):
            self.starts[block] = len(self.steps)
            for op in block.ops:
                if op not in rewrites:
                    self._add(op, observer)
                    continue
                for new in rewrites[op]:
                    watcher = observer if observer and observer.watches(new.op) else None
                    self.steps.append(Step(*new, watcher))
        self._find_last_uses()

    def _add(self, op: Operation, observer: Observer | None) -> None:
        if isinstance(op, ptx.LabelOp | ptx.VarOp | ptx.DirectiveOp):
            return
        step = Step(op, tuple(op.operands), tuple(op.results))
        if isinstance(op, ptx.InstructionOp):
            step.observer = observer if observer and observer.watches(op) else None
            if op.opcode == "call":
                step.behaviour = _system_call(op, self._defined)
            elif op.opcode not in ("ret", "exit"):
                step.behaviour = behaviour_of(op.form)
                if step.behaviour.arrive:
                    arrival = Behaviour(step.behaviour.arrive)
                    self.steps.append(Step(op, step.operands, behaviour=arrival))
        elif not isinstance(op, ptx.TerminatorOp | ptx.UndefOp):
            raise ptx.error_at(op, f"the emulator runs only the ptx dialect, not '{op.name}'")
        self.steps.append(step)

    def _find_last_uses(self) -> None:
        """Only values that stay in their block are freed; the others are few."""
        last: dict[SSAValue, Step] = {}
        escaping: set[SSAValue] = set()
        home: dict[SSAValue, Block | None] = {}
        for step in self.steps:
            block = step.op.parent
            for value in step.operands:
                last[value] = step
                if home.get(value) is not block:
                    escaping.add(value)
            for value in step.results:
                last[value], home[value] = step, block
        for value, step in last.items():
            if value not in escaping:
                step.dying.append(value)


def _system_call(op: ptx.InstructionOp, defined: set[str]) -> Behaviour | None:
    """Return what the call does if its callee is the driver's, and not the module's."""
    try:
        call = Call(op)
    except Unsupported:
        return None
    is_system = call.system_call and call.system_call not in defined
    return Behaviour(call.call_system) if is_system else None


def _in_flow_order(blocks: list[Block]) -> list[Block]:
    """The reachable blocks in source order, but each after all that lead to it, loops aside."""
    number = {block: index for index, block in enumerate(blocks)}
    successors = [[number[s] for s in b.last_op.successors] if b.last_op else [] for b in blocks]
    rank = {node: index for index, node in enumerate(reversed(Dominators(successors).postorder))}
    forward = {node: {s for s in successors[node] if rank[s] > rank[node]} for node in rank}
    unplaced = [0] * len(blocks)
    for targets in forward.values():
        for target in targets:
            unplaced[target] += 1
    order: list[Block] = []
    ready = [0]
    while ready:
        node = heapq.heappop(ready)
        order.append(blocks[node])
        for target in forward[node]:
            unplaced[target] -= 1
            if not unplaced[target]:
                heapq.heappush(ready, target)
    return order
