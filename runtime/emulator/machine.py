"""The state of one batch of blocks, and an instruction's view of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...analyses.ranges import align
from ...dialects import ptx
from .barriers import AsyncGroups, Barriers, MBarrier
from .exchanges import Exchanges
from .floats import Array
from .memory import (
    BUFFER_START,
    CONST_START,
    FIRST_BUFFER,
    LOCAL_START,
    MAX_LOCAL_BYTES,
    PARAM_START,
    RANK_SHIFT,
    SEGMENT_BITS,
    SHARED_START,
    WINDOWS,
    Memory,
    Place,
    Region,
    element_type,
)
from .observer import Access, Observer
from .races import Races
from .threads import Batch, Fault, Threads, Unsupported


class Machine:
    def __init__(
        self,
        batch: Batch,
        memory: Memory,
        races: Callable[[Batch, int], Races],
        check_bounds: bool,
        output: Callable[[str], object] | None = None,
    ):
        self.batch = batch
        self.output = output
        """Takes the text of each `printf`."""
        self.check_bounds = check_bounds
        self.memory = memory
        self.alive = np.arange(batch.size) % batch.stride < math.prod(batch.block)
        self.shared_stride = align(memory.shared_size, 128)
        self.shared = Region("shared memory", np.zeros(batch.blocks * self.shared_stride, np.uint8))
        self.local_stride = 0
        self.local = Region("local memory", np.zeros(0, np.uint8))
        self.races = races(batch, len(self.shared.data))
        self.barriers = Barriers(batch, self.alive, self.races)
        self.exchanges = Exchanges(self.alive)
        self.mbarriers: dict[int, MBarrier] = {}
        self.groups = {kind: AsyncGroups(batch) for kind in ("cp", "bulk", "wgmma")}
        self.steps = 0
        self.polled = False
        """The running threads may be spinning, and should let others run."""
        self.timed_out = False
        """Nothing else can run, so waits on mbarriers return false."""

    def reserve_local(self, size: int) -> None:
        if size > MAX_LOCAL_BYTES:
            raise Fault(f"the stack exceeds {MAX_LOCAL_BYTES >> 10} KiB")
        if size > self.local_stride:
            stride = align(max(size, 2 * self.local_stride), 32)
            data = np.zeros((self.batch.size, stride), np.uint8)
            data[:, : self.local_stride] = self.local.data.reshape(len(data), self.local_stride)
            self.local, self.local_stride = Region(self.local.name, data.reshape(-1)), stride


@dataclass(eq=False)
class Frame:
    """The registers and local memory of a function, for all threads that reach it the same way."""

    function: ptx.FuncOp
    base: int
    top: int
    caller: "Frame | None" = None
    path: tuple[int, ...] = ()
    """The step of each call on the way here."""
    registers: dict[SSAValue, Array] = field(default_factory=dict[SSAValue, Array])


class Target(NamedTuple):
    """Accesses that fall into one region."""

    which: Array | slice
    threads: Threads
    space: str
    region: Region
    offsets: Array


@dataclass(slots=True)
class Execution:
    """One instruction, as some threads run it."""

    machine: Machine
    frame: Frame
    op: ptx.InstructionOp
    threads: Threads
    operands: Sequence[Array]
    results: list[Array]
    observer: Observer | None

    def by(self, threads: Threads) -> "Execution":
        """The same instruction, for memory accesses by other or repeated threads."""
        return Execution(self.machine, self.frame, self.op, threads, (), [], self.observer)

    def find(self, name: str) -> Place:
        place = self.machine.memory.find(self.frame.function, name)
        if place is None:
            raise Unsupported(f"'{name}' is not defined in this module")
        return place

    def address_of(self, name: str, generic: bool = False) -> Array:
        place = self.find(name)
        address = place.address + (self.frame.base if place.space == "local" else 0)
        address += WINDOWS.get(place.space, 0) if generic else 0
        if place.space == "shared":
            return address + (self.threads.rank << RANK_SHIFT)
        return np.full(self.threads.count, address, np.int64)

    def load(self, space: str | None, addresses: Array, size: int, **ordering: bool) -> Array:
        """`size` bytes for each thread. `ordering` is as for `Races.access`."""
        values, races = np.zeros(len(addresses), element_type(size)), self.machine.races
        for which, threads, found, region, offsets in self.locate(space, addresses, size, False):
            values[which] = region.elements(size).take(offsets // size)
            if races.covers(found):
                races.access(self.op, threads, region, offsets, size, None, **ordering)
        return values

    def store(self, space: str | None, addresses: Array, values: Array, **ordering: bool) -> None:
        size, races = values.itemsize, self.machine.races
        values = values.view(element_type(size))
        for which, threads, found, region, offsets in self.locate(space, addresses, size, True):
            elements, index, new = region.elements(size), offsets // size, values[which]
            if checked := races.covers(found):
                changed = _differ(elements.take(index), new)
                races.access(self.op, threads, region, offsets, size, changed, **ordering)
            elements[index] = new
            if checked and (lost := _differ(elements.take(index), new)).any():
                races.overwritten(self.op, threads[lost], region, ordering.get("strong", False))

    def shared_offsets(self, space: str | None, addresses: Array, size: int) -> Array:
        """Offsets into `Machine.shared` of addresses that must be shared ones."""
        if space is None:
            shared = addresses >> SEGMENT_BITS == WINDOWS["shared"] >> SEGMENT_BITS
            self.threads.require(shared, "the address is not in shared memory")
        return self._resolve(self.threads, "shared", addresses, size)[1]

    def locate(
        self, space: str | None, addresses: Array, size: int, writes: bool
    ) -> Iterator[Target]:
        if space in (None, "global"):
            kinds = addresses >> SEGMENT_BITS
        elif space == "param":
            kinds = addresses & PARAM_START
        else:
            kinds = addresses[:1]
        uniform = (kinds == kinds[0]).all()
        for kind in (kinds[:1] if uniform else np.unique(kinds)).tolist():
            which = slice(None) if uniform else kinds == kind
            threads, found = self.threads if uniform else self.threads[which], space
            if found is None:
                found = next((s for s in WINDOWS if WINDOWS[s] == kind << SEGMENT_BITS), "global")
            elif found == "param" and not kind:
                found = "local"
            if found == "global" and not self.machine.check_bounds:
                which = (kinds == kind) & self.machine.memory.contains(addresses, size)
                if not which.any():
                    continue
                threads = self.threads[which]
            region, offsets, relative = self._resolve(threads, found, addresses[which], size)
            if writes and (found in ("const", "param") or not region.data.flags.writeable):
                raise Fault(f"it writes to {region.name}, which is read-only", int(threads.ids[0]))
            target = Target(which, threads, found, region, offsets)
            if self.observer:
                self._report(self.observer, target, relative, size, writes)
            yield target

    def _resolve(
        self, threads: Threads, space: str, addresses: Array, size: int
    ) -> tuple[Region, Array, Array]:
        """The region, the offsets in it, and the offsets in the thread's own part of it."""
        machine, memory = self.machine, self.machine.memory
        start: Array | int = 0
        if space == "global":
            number = int(addresses[0] >> SEGMENT_BITS) - FIRST_BUFFER
            if not 0 <= number < len(memory.buffers):
                message = (
                    f"out-of-bounds access: address {int(addresses[0]) % 2**64:#x} is in no buffer"
                )
                raise Fault(message, int(threads.ids[0]), "out_of_bounds")
            region = memory.buffers[number]
            relative, limit = (addresses & (2 * BUFFER_START - 1)) - BUFFER_START, len(region.data)
        elif space == "shared":
            region, limit, block = machine.shared, memory.shared_size, threads.block
            relative = (addresses & 0xFFFFFFFF) - SHARED_START
            if machine.batch.cluster_size > 1:
                rank = np.clip(relative >> RANK_SHIFT, 0, machine.batch.cluster_size - 1)
                relative, block = relative - (rank << RANK_SHIFT), block - threads.rank + rank
            start = block * machine.shared_stride
        elif space == "local":
            region, limit = machine.local, self.frame.top - LOCAL_START
            relative = (addresses & 0xFFFFFFFF) - LOCAL_START
            start = threads.ids * machine.local_stride
        else:
            region = memory.const if space == "const" else memory.param
            relative = (addresses & 0xFFFFFFFF) - (CONST_START if space == "const" else PARAM_START)
            limit = len(region.data)

        outside = relative.view(np.uint64) >= max(limit - size + 1, 0)
        for wrong, kind in ((outside, "out-of-bounds"), (relative & (size - 1), "misaligned")):
            if wrong.any():
                index = np.flatnonzero(wrong)[0]
                where = f"offset {relative[index]} of {region.name} ({limit} bytes)"
                message = f"{kind} access of {size} bytes at {where}"
                raise Fault(message, int(threads.ids[index]), kind.replace("-", "_"))
        return region, relative + start, relative

    def _report(
        self, observer: Observer, target: Target, offsets: Array, size: int, writes: bool
    ) -> None:
        memory = self.machine.memory
        visible = memory.module_symbols | memory.symbols[self.frame.function]
        shared = {n: p.address - SHARED_START for n, p in visible.items() if p.space == "shared"}
        _, threads, space, region, places = target
        observer.accessed(
            Access(self.op, threads, space, region, places, offsets, size, writes, shared)
        )


def _differ(a: Array, b: Array) -> Array:
    if a.itemsize <= 8:
        return a != b
    unequal = (a.view(np.uint64) != np.ascontiguousarray(b).view(np.uint64)).reshape(len(a), -1)
    return unequal[:, 0] | unequal[:, 1] if a.itemsize == 16 else unequal.any(axis=1)
