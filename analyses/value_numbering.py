"""Global value numbering: finds instructions that repeat an earlier computation."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import ptx
from .cfg.control_flow import ControlFlow

_Item = TypeVar("_Item")


class AvailableExpressions(Generic[_Item]):
    """
    A table from the key of a computation to what has already computed it.

    With a `flow`, an entry is only available in the blocks that its own block dominates, so that
    it may replace a later one. Without, it is available everywhere, which only shows equality.
    """

    def __init__(self, flow: ControlFlow | None = None):
        self._flow = flow
        self._entries: dict[Hashable, list[tuple[Block | None, _Item]]] = {}

    def find(self, key: Hashable, block: Block | None) -> _Item | None:
        if (entries := self._entries.get(key)) is None:
            return None
        flow = self._flow
        for home, item in reversed(entries):
            if home is block or flow is None or (home and block and flow.dominates(home, block)):
                return item
        return None

    def add(self, key: Hashable, block: Block | None, item: _Item) -> None:
        self._entries.setdefault(key, []).append((block, item))


class ValueNumbering:
    """
    Maps each value to its leader: the first value that is known to hold the same bits.

    The client visits, definitions first, the instructions that it regards as repeatable.
    """

    def __init__(self, flow: ControlFlow | None = None):
        self._leaders: dict[ptx.Operand, SSAValue] = {}
        self._available = AvailableExpressions[Operation](flow)

    def leaders(self, operands: Iterable[ptx.Operand]) -> tuple[ptx.Operand, ...]:
        leaders = self._leaders
        return tuple([leaders.get(x, x) if isinstance(x, SSAValue) else x for x in operands])

    def visit(self, op: ptx.InstructionOp, memory: Hashable = None) -> tuple[SSAValue, ...] | None:
        """
        Return the leaders of the op's results if it is a copy or a repetition, and otherwise None.

        Two loads are only taken to be equal if they are given the same version of `memory`.
        """
        if isinstance(op, ptx.MovOp) and (source := op.copied) is not None:
            same = (self._leaders.get(source, source),)
        else:
            inputs, leader = op.inputs, self._leaders.get
            key = (op.form, memory, *map(leader, inputs, inputs), *map(ptx.width, op.results))
            if (first := self._available.find(key, op.parent)) is None:
                self._available.add(key, op.parent, op)
                return None
            same = tuple(first.results)
        self._leaders.update(zip(op.results, same, strict=True))
        return same
