"""Asynchronous copies, paired with their groups or mbarriers, waits and first readers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ...dialects import ptx
from ..symbolic.addresses import Addresses
from ..symbolic.arithmetic import SHARED_ADDRESS_LIMIT, Derived
from ..symbolic.expressions import Mask, Vector
from .accesses import Access
from .sample_run import SMALL, Launch, SampleRun
from .shared_layouts import TENSOR_MAP_TYPES

_WORD = 4
_ELEMENT_BYTES: dict[int | None, int] = {
    number: ptx.TYPE_BITS[name] // 8 for number, name in enumerate(TENSOR_MAP_TYPES)
}
_REMOTE = ("multicast", "cta_group::2")


def barrier_operand(copy: ptx.InstructionOp) -> ptx.Address | None:
    """The mbarrier that a bulk copy reports to."""
    places = [source for source in copy.sources if isinstance(source, ptx.Address)]
    return places[2] if len(places) > 2 else None


@dataclass(eq=False)
class Flight:
    """One run of a copy."""

    op: ptx.InstructionOp
    box_bytes: int | None = None
    """Of a tensor copy whose map the kernel has made itself."""
    barrier: int | None = None
    commit: ptx.InstructionOp | None = None
    wait: ptx.InstructionOp | None = None
    reader: ptx.InstructionOp | None = None


@dataclass
class BarrierUse:
    """Byte counts are over the whole run; `copied` is None if some copy's size is not known."""

    init: ptx.InstructionOp | None = None
    arrivals: int | None = None
    expects: list[ptx.InstructionOp] = field(default_factory=list[ptx.InstructionOp])
    copies: list[ptx.InstructionOp] = field(default_factory=list[ptx.InstructionOp])
    waits: list[ptx.InstructionOp] = field(default_factory=list[ptx.InstructionOp])
    expected: int = 0
    copied: int | None = 0
    first_phase: tuple[int, int | None] | None = None
    by_one_thread: bool = True

    def end_phase(self) -> None:
        if self.first_phase is None and (self.expects or self.copies):
            self.first_phase = (self.expected, self.copied)


@dataclass(frozen=True)
class EarlyRead:
    read: ptx.InstructionOp
    flight: Flight
    certain: bool


class Staging:
    """What happens in a `SampleRun`. Barriers go by their address in that run."""

    def __init__(self, addresses: Addresses, accesses: list[Access], launch: Launch = SMALL):
        self.flights: list[Flight] = []
        self.barriers: dict[int, BarrierUse] = {}
        self.early_reads: list[EarlyRead] = []
        self.counts_are_whole = True
        """Whether every byte that is expected or arrives on any barrier has been seen."""
        self.run = SampleRun(addresses, accesses, launch)
        self._solved = addresses
        self._owner = np.full(SHARED_ADDRESS_LIMIT // _WORD, -1, np.int64)
        self._maps: dict[int | None, dict[tuple[str | int | None, ...], int | None]] = {}
        self._pending: list[Flight] = []
        self._groups: dict[bool, list[list[Flight]]] = {False: [], True: []}
        if any(access.op.opcode in ("cp", "mbarrier") for access in accesses):
            for op, threads in self.run:
                self._visit(op, threads)
        for use in self.barriers.values():
            use.end_phase()
        self.counts_are_whole &= self.run.finished

    @property
    def most_expected(self) -> int:
        return max((u.first_phase[0] for u in self.barriers.values() if u.first_phase), default=0)

    def name(self, address: int) -> str:
        below = [(start, name) for name, start in self.run.layout.items() if start <= address]
        start, name = max(below, default=(0, "shared"))
        return f"{name} + {address - start}" if address != start else name

    def _numbers(self, operand: ptx.Operand, threads: Mask) -> Vector | None:
        value = self.run.addresses.value(operand)
        if any(isinstance(term, Derived) and term.name == "remote" for term in value.terms):
            return None
        found = self.run.evaluate(value)
        return None if found is None else found[threads]

    def _visit(self, op: ptx.InstructionOp, threads: Mask) -> None:
        accesses = self.run.accesses(op)
        for access in accesses:
            if access.space == "shared" and access.reads and access.kind != "mbarrier":
                self._read(access, threads)
            elif access.space == "shared" and access.kind in ("store", "matrix"):
                self._overwrite(access, threads)
        if op.opcode == "mbarrier":
            self._mbarrier(op, threads)
        elif op.opcode == "tensormap":
            self._tensor_map(op, threads)
        elif op.opcode == "cp":
            self._copy(op, accesses, threads)
        elif op.opcode == "call" or isinstance(op, ptx.UnknownOp):
            self.counts_are_whole = False
            self._land(self._pending, op)
        elif op.opcode in ("st", "red") and "async" in op.modifiers:
            self.counts_are_whole = False

    def _words(self, access: Access, threads: Mask, size: int) -> Vector | None:
        block, threads = self._solved.block, threads & access.threads
        if not block.is_certain:
            # Warps that a real launch may lack must not be blamed.
            threads = block.first_warp(threads)
        descriptor = access.descriptor
        if (
            starts := self.run.evaluate(descriptor.start if descriptor else access.address)
        ) is None:
            return None
        starts = np.unique(starts[threads])[:, None]
        if descriptor is None:
            words = (starts + np.arange(0, min(size, SHARED_ADDRESS_LIMIT), _WORD)).ravel() // _WORD
        else:
            words = descriptor.swizzled((starts + descriptor.chunks).ravel()) // _WORD
        return words[(words >= 0) & (words < len(self._owner))]

    def _read(self, access: Access, threads: Mask) -> None:
        if not self.flights or (words := self._words(access, threads, access.size or 16)) is None:
            return
        for number in map(int, np.unique(self._owner[words])):
            if number >= 0:
                flight = self.flights[number]
                flight.reader = flight.reader or access.op
                if flight.wait is None:
                    self.early_reads.append(EarlyRead(access.op, flight, not self.run.guessed))

    def _overwrite(self, store: Access, threads: Mask) -> None:
        """What a later read finds there is no longer a finished copy's data."""
        if self.flights and (words := self._words(store, threads, store.size or 16)) is not None:
            landed = [n for n, flight in enumerate(self.flights) if flight.wait is not None]
            self._owner[words[np.isin(self._owner[words], landed)]] = -1

    def _land(self, flights: list[Flight], wait: ptx.InstructionOp) -> None:
        for flight in flights:
            flight.wait = flight.wait or wait
        self._pending = [flight for flight in self._pending if flight.wait is None]

    def _uses(self, operand: ptx.Operand, threads: Mask) -> list[tuple[int, BarrierUse, Mask]]:
        """Each barrier that the threads name, and which of them name it."""
        if (named := self._numbers(operand, threads)) is None:
            return []
        return [
            (address, self.barriers.setdefault(address, BarrierUse()), named == address)
            for address in np.unique(named).tolist()
        ]

    def _mbarrier(self, op: ptx.InstructionOp, threads: Mask) -> None:
        action, uses = op.modifiers[0], self._uses(op.sources[0], threads)
        if action == "pending_count":
            return
        counts = "expect_tx" in op.modifiers or action in ("complete_tx", "init")
        amounts = self._numbers(op.sources[1], threads) if counts and op.sources[1:] else None
        self.counts_are_whole &= not counts or (bool(uses) and amounts is not None)
        if "wait" in action:
            named = {address for address, _, _ in uses} | {None}
            on_barrier = [
                f for f in self._pending if f.barrier is not None or barrier_operand(f.op)
            ]
            self._land([f for f in on_barrier if not uses or f.barrier in named], op)
        for _, use, mine in uses:
            if "wait" in action:
                use.waits.append(op)
                use.end_phase()
            elif amounts is not None and action == "init":
                use.init, use.arrivals = use.init or op, use.arrivals or int(amounts[mine][0])
            elif amounts is not None and action == "complete_tx":
                use.copied = None
            elif amounts is not None:
                if use.copies and use.expects:
                    use.end_phase()
                use.expects.append(op)
                use.expected += int(amounts[mine].sum())
                use.by_one_thread &= mine.sum() == 1

    def _copy(self, op: ptx.InstructionOp, accesses: list[Access], threads: Mask) -> None:
        bulk, words = "bulk" in op.modifiers, op.modifiers
        groups = self._groups[bulk]
        mine = [f for f in self._pending if ("bulk" in f.op.modifiers) == bulk]
        mine = [flight for flight in mine if not barrier_operand(flight.op)]
        if "commit_group" in words:
            groups.append([flight for flight in mine if flight.commit is None])
            for flight in groups[-1]:
                flight.commit = op
        elif "wait_all" in words:
            self._land(mine, op)
        elif "wait_group" in words:
            allowed = op.sources[0] if op.sources and isinstance(op.sources[0], int) else 0
            while len(groups) > max(allowed, 0):
                self._land(groups.pop(0), op)
        elif "arrive" in words:
            for address, use, _ in self._uses(op.sources[0], threads):
                for flight in (flight for flight in mine if flight.barrier is None):
                    flight.barrier = address
                    use.copies.append(flight.op)
        elif len(accesses) == 2:
            self._issue(op, accesses[0], threads)

    def _tensor_map(self, op: ptx.InstructionOp, threads: Mask) -> None:
        numbers = [self._numbers(source, threads) for source in op.sources]
        place, *rest = (None if found is None else int(found[0]) for found in numbers)
        if place is None:
            self._maps.clear()
        elif op.modifiers[0] == "replace" and rest:
            self._maps.setdefault(place, {})[op.modifiers[2], *rest[:-1]] = rest[-1]
        elif rest:
            self._maps[place] = dict(self._maps.get(rest[0], {}))

    def _box_bytes(self, op: ptx.InstructionOp, threads: Mask) -> int | None:
        tensor = next((s for s in op.sources if isinstance(s, ptx.Address) and s.extra), None)
        place = tensor and self._numbers(tensor, threads)
        if tensor is None or place is None or "im2col" in op.mnemonic or "gather" in op.mnemonic:
            return None
        fields, axes = self._maps.get(int(place[0]), {}), range(len(ptx.items(tensor.extra[0])))
        if any(fields.get(("element_stride", axis)) != 1 for axis in axes):
            return None
        element = _ELEMENT_BYTES.get(fields.get(("elemtype",)), 0)
        return element * math.prod(fields.get(("box_dim", axis)) or 0 for axis in axes) or None

    def _issue(self, op: ptx.InstructionOp, destination: Access, threads: Mask) -> None:
        flight = Flight(op)
        if destination.kind == "tensor":
            flight.box_bytes = self._box_bytes(op, threads)
            sizes = np.full(threads.sum(), flight.box_bytes) if flight.box_bytes else None
        else:
            sizes = self._numbers(op.sources[2], threads)
        if barrier := barrier_operand(op):
            uses = self._uses(barrier, threads)
            remote = any(word in op.mnemonic for word in _REMOTE)
            self.counts_are_whole &= bool(uses) and not remote
            flight.barrier = uses[0][0] if len(uses) == 1 else None
            for _, use, mine in uses:
                use.copies.append(op)
                use.by_one_thread &= mine.sum() == 1
                if sizes is None or use.copied is None:
                    use.copied = None
                else:
                    use.copied += int(sizes[mine].sum())
        if destination.space == "shared":
            size = 16 if sizes is None else int(sizes.min())
            if (words := self._words(destination, threads, size)) is not None:
                self._owner[words] = len(self.flights)
        self.flights.append(flight)
        self._pending.append(flight)
