"""Shared memory and barrier numbers: what a kernel has left, and what the rewrite takes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from ...analyses.cfg.barriers import is_named_barrier
from ...analyses.limits import MAX_SHARED_BYTES, MAX_STATIC_SHARED_BYTES
from ...analyses.symbolic.expressions import Symbol
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from .dependences import Dependences
from .options import Refusal
from .threads import ThreadGroups

SLOT_ALIGNMENT = 1024
_BARRIERS = 16
_LEAST_VERSION = (8, 4)


@dataclass
class Reservation:
    """The slots and barriers of some thread groups, which their regions use in turn."""

    symbol: str
    barrier: int
    """The first group's barrier number. The other groups take those that follow."""
    group_bytes: int = 0
    reused: bool = False
    """Whether a warp may still be reading a slot, so that a barrier must precede filling it."""


class Resources:
    def __init__(self, memory: Dependences, dynamic_bytes: int | None):
        self.memory = memory
        self.function = memory.addresses.function
        self.dynamic_bytes = dynamic_bytes
        self.reservations: dict[ThreadGroups, Reservation] = {}
        self._mbarriers: list[str] = []
        self._names: list[str] = []

    @cached_property
    def _instructions(self) -> list[ptx.InstructionOp]:
        return [op for op in self.function.operations() if isinstance(op, ptx.InstructionOp)]

    @cached_property
    def _shared(self) -> list[ptx.Variable]:
        named = {x for op in self._instructions for x in op.form.leaves}
        variables = self.memory.addresses.leaves.variables.values()
        return [v for v in variables if v.space == "shared" and ptx.Symbol(v.name) in named]

    @cached_property
    def launch_bytes(self) -> int:
        """The bytes of dynamic shared memory in the launch."""
        if self.dynamic_bytes is not None:
            return self.dynamic_bytes
        names = {variable.name for variable in self._shared if not variable.size}
        addresses, end = self.memory.addresses, 0.0
        for op in self._instructions if names else ():
            for access in self.memory.accesses(op):
                static = isinstance(access.base, Symbol) and access.base.name not in names
                if access.space == "shared" and not static and access.threads.any():
                    high = access.offset.bounds_with(addresses.limits(access.offset))[1]
                    highest = np.broadcast_to(high, access.threads.shape)[access.threads].max()
                    end = max(end, highest + (access.size or np.inf))
        if end > MAX_SHARED_BYTES:
            raise Refusal("the size of the dynamic shared memory is unknown; give --shared-bytes")
        return int(end)

    @cached_property
    def _absolute_access(self) -> ptx.InstructionOp | None:
        """An access to shared memory at a fixed address, where the slots might come to lie."""
        accesses = (access for op in self._instructions for access in self.memory.accesses(op))
        fixed = (x for x in accesses if x.space == "shared" and x.address.known is not None)
        return next((access.op for access in fixed if access.threads.any()), None)

    def room_for(self, groups: ThreadGroups) -> int:
        """Return the bytes of shared memory that each of these groups can have."""
        if self._absolute_access is not None:
            raise Refusal(f"line {self._absolute_access.line} uses a fixed shared address")
        used = self.launch_bytes + sum(v.size + -v.size % v.alignment for v in self._shared)
        # A launch with dynamic shared memory gets the lower limit unless the host asks for more.
        limit = (
            MAX_STATIC_SHARED_BYTES
            if self.launch_bytes and used <= MAX_STATIC_SHARED_BYTES
            else MAX_SHARED_BYTES
        )
        used += sum(t.count * r.group_bytes for t, r in self.reservations.items() if t != groups)
        # This leaves room for alignment and for mbarriers.
        return max(limit - used - 2 * SLOT_ALIGNMENT, 0) // groups.count

    @cached_property
    def _barriers_in_use(self) -> set[int]:
        addresses, used = self.memory.addresses, {0}
        for op in self._instructions:
            if is_named_barrier(op):
                low, high = addresses.value(op.sources[0]).bounds
                first, last = max(np.min(low), 0), min(np.max(high), _BARRIERS - 1)
                used.update(range(int(first), int(last) + 1))
        return used

    def reserve(self, groups: ThreadGroups, group_bytes: int, repeats: bool) -> Reservation:
        if (reservation := self.reservations.get(groups)) is not None:
            reservation.reused = True
        else:
            used = self._barriers_in_use
            runs = (range(n, n + groups.count) for n in range(_BARRIERS - groups.count + 1))
            if (barriers := next(filter(used.isdisjoint, runs), None)) is None:
                raise Refusal("no barrier number is free")
            used.update(barriers)
            symbol = self._fresh_name("wgmma_stages")
            reservation = self.reservations[groups] = Reservation(symbol, barriers[0])
        reservation.group_bytes = max(reservation.group_bytes, group_bytes)
        reservation.reused |= repeats
        return reservation

    def _fresh_name(self, stem: str) -> str:
        taken = {*self.memory.addresses.leaves.variables, *self._names}
        self._names.append(next(x for n in count() if (x := f"{stem}{n or ''}") not in taken))
        return self._names[-1]

    def add_mbarrier(self) -> str:
        self._mbarriers.append(self._fresh_name("wgmma_arrived"))
        return self._mbarriers[-1]

    @cached_property
    def _relies_on_alignment(self) -> bool:
        """Whether the kernel may count on more alignment than it declares, as Triton's do."""
        copies = any("tensor" in op.modifiers for op in self._instructions)
        return copies or any(not variable.size for variable in self._shared)

    def declare(self, block: Shape) -> None:
        """Declare the slots and mbarriers, and pin the block's shape."""
        function, entry = self.function, self.function.body.blocks[0]
        assert entry.first_op is not None
        mbarriers = [ptx.Variable(name, "shared", "b64") for name in self._mbarriers]
        if mbarriers and self._relies_on_alignment:
            # The kernel's own arrays then move by a multiple of the slots' alignment.
            words = SLOT_ALIGNMENT // 8 - len(mbarriers) + 1
            mbarriers[0] = ptx.Variable(mbarriers[0].name, "shared", "b64", (words,))
        for mbarrier in mbarriers:
            entry.insert_op_before(ptx.VarOp(mbarrier), entry.first_op)
        for groups, reservation in self.reservations.items():
            size = (groups.count * reservation.group_bytes,)
            slots = ptx.Variable(reservation.symbol, "shared", "b8", size, align=SLOT_ALIGNMENT)
            entry.insert_op_before(ptx.VarOp(slots), entry.first_op)
        signature = function.signature.data
        # Limits on registers were chosen for the old code, and would serialise the new.
        outdated = ("maxntid", "reqntid", "maxnreg", "minnctapersm")
        kept = [found for found in signature.directives if found[0] not in outdated]
        pinned = replace(signature, directives=(("reqntid", *block), *kept))
        function.signature = ptx.SignatureAttr(pinned)


def require_hopper(module: ptx.ModuleOp) -> None:
    header = module.header.data
    version = max(tuple(map(int, header.version.split("."))), _LEAST_VERSION)
    target = (
        "sm_90a",
        *(word for word in header.target if not word.startswith(("sm_", "compute_"))),
    )
    header = replace(header, version=".".join(map(str, version)), target=target)
    module.header = ptx.HeaderAttr(header)
