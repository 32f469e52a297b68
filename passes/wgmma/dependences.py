"""Which writes a load depends on. Whatever is not known to be apart is taken to overlap."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

from xdsl.ir import Operation

from ...analyses.cfg.barriers import Boundary, is_boundary, number_intervals
from ...analyses.memory.accesses import Access, accesses_of, may_overlap
from ...analyses.symbolic.addresses import Addresses
from ...analyses.symbolic.expressions import Parameter, Symbol
from ...dialects import ptx
from ..cleanup.common_values import is_repeatable


def is_read_only(op: ptx.InstructionOp) -> bool:
    """Return whether the instruction itself promises that nothing writes what it reads."""
    return is_repeatable(op) or "nc" in op.modifiers or op.opcode == "ldu"


class Dependences:
    """The memory accesses of a function, each as it was when it was first asked for."""

    def __init__(self, addresses: Addresses):
        self.addresses = addresses
        self._accesses: dict[Operation, list[Access]] = {}
        self._aliases: dict[Hashable, bool] = {}
        self._writers: dict[Hashable, list[ptx.InstructionOp]] = {}
        self._paths: dict[Hashable, list[ptx.InstructionOp]] = {}

    def accesses(self, op: Operation) -> list[Access]:
        if op not in self._accesses:
            self._accesses[op] = accesses_of(self.addresses, op)
        return self._accesses[op]

    def buffer_of(self, op: Operation) -> Parameter | Symbol | None:
        base = next((access.base for access in self.accesses(op)), None)
        return base if isinstance(base, Parameter | Symbol) else None

    def alias_class(self, op: Operation) -> Hashable:
        """Return a key that is equal for ops that `may_alias` does not tell apart."""
        return tuple((x.space, x.base, x.kind == "tensor", x.writes) for x in self.accesses(op))

    def may_alias(self, load: Operation, write: Operation, distinct_parameters: bool) -> bool:
        """Return whether both may touch one buffer, at whatever offsets and in whatever blocks."""
        key = (self.alias_class(load), self.alias_class(write), distinct_parameters)
        if key not in self._aliases:
            everyone = self.addresses.block.everyone
            reads = [replace(x, size=None, threads=everyone) for x in self.accesses(load)]
            writes = [replace(x, threads=everyone) for x in self.accesses(write) if x.writes]
            self._aliases[key] = not (reads and writes) or any(
                may_overlap(self.addresses, a, b, distinct_parameters)
                for a in reads
                for b in writes
            )
        return self._aliases[key]

    @cached_property
    def writes(self) -> list[ptx.InstructionOp]:
        return [
            op
            for op in self.addresses.function.operations()
            if isinstance(op, ptx.InstructionOp) and ptx.Effect.WRITE in op.effects
            if any(access.writes for access in self.accesses(op))
        ]

    def writers(self, load: ptx.InstructionOp) -> list[ptx.InstructionOp]:
        """Return the writes that may touch what a load reads, if parameters' buffers are apart."""
        if is_read_only(load):
            return []
        if (key := self.alias_class(load)) not in self._writers:
            self._writers[key] = [x for x in self.writes if self.may_alias(load, x, True)]
        return self._writers[key]

    def may_overwrite(self, write: Operation, load: Operation) -> bool:
        """Refine one of `writers` by offsets, which is possible in a block's own shared memory."""
        read = self.accesses(load)[0]
        written = (access for access in self.accesses(write) if access.writes)
        return read.space != "shared" or any(may_overlap(self.addresses, read, x) for x in written)

    def obstacle_to_delay(
        self, load: ptx.InstructionOp, until: Operation, whole_block: bool
    ) -> ptx.InstructionOp | None:
        """
        Return an op that may change what a load reads, if the load is put off until a later op.

        After a barrier a kernel may overwrite what it has read, through any parameter, or tell
        another block to. Unless the `whole_block` meets at `until`, other warps may be anywhere.
        """
        passed = self._effects_between(load, until)
        if not any(ptx.Effect.ORDER in op.effects for op in passed):
            return None  # Several warps make the load, so a write would race with one of them.
        writes = set(self.writes)
        for op in passed if whole_block else (*passed, *self.writes):
            if self._signals(op) or (op in writes and self.may_alias(load, op, False)):
                return op
        return None

    def _signals(self, op: ptx.InstructionOp) -> bool:
        """Return whether another block or grid may be waiting for this op."""
        spaces = {access.space for access in self.accesses(op) if access.writes}
        remote = op.opcode == "griddepcontrol" or ("cluster" in op.mnemonic and op.opcode != "cp")
        return ptx.Effect.ORDER in op.effects and (remote or bool(spaces & {"global", "generic"}))

    @cached_property
    def _intervals(self) -> dict[Operation, int]:
        return number_intervals(self.addresses.function.operations(), Boundary.ANY)

    def _effects_between(self, start: Operation, end: Operation) -> list[ptx.InstructionOp]:
        """Return the writes and ordered ops that can be reached from `start` without `end`."""
        if (key := (self._intervals[start], end)) not in self._paths:
            reached: dict[Operation, None] = {}
            work = [start.next_op]
            while work:
                if (op := work.pop()) is not None and op is not end and op not in reached:
                    reached[op] = None
                    work += [op.next_op, *(block.first_op for block in op.successors)]
            instructions = (op for op in reached if isinstance(op, ptx.InstructionOp))
            self._paths[key] = [op for op in instructions if is_boundary(op, Boundary.ANY)]
        return self._paths[key]
