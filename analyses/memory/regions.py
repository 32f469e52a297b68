"""Shared memory as regions: which stores or copies each read finds, and who wrote which word."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from xdsl.ir import Operation

from ..cfg.control_flow import terminator
from ..ranges import merged, union
from ..symbolic.closed_forms import fit
from ..symbolic.expressions import Symbol, Trip, Vector
from ..symbolic.thread_block import WARP
from ..union_find import grouped
from .accesses import Access, lines_of
from .facts import SharedRegion
from .footprints import SAMPLED_ITERATIONS, Footprint, bits_of
from .kernel import KernelMemory


@dataclass(eq=False)
class Region:
    """Stores to one variable between two barriers, or copies from one buffer."""

    writes: list[Access]
    reads: list[Access] = field(default_factory=list[Access])


@dataclass(frozen=True)
class Writers:
    """For each byte: the store, by order of address (-1 for none), the thread, and its byte."""

    stores: list[Access]
    store: Vector
    thread: Vector
    position: Vector

    def cover(self, offsets: Vector) -> bool:
        inside = offsets.min() >= 0 and offsets.max() < len(self.store)
        return bool(inside and (self.store[offsets] >= 0).all())


def spell_map(indices: Mapping[str, Vector], results: Mapping[str, Vector]) -> str | None:
    """`row = m, column = 2*(k/4) + (k%2)`, if each result has a closed form."""
    forms = {name: fit(indices, values) for name, values in results.items()}
    if None in forms.values():
        return None
    return ", ".join(f"{name} = {form}" for name, form in forms.items())


class SharedMemory:
    def __init__(self, kernel: KernelMemory):
        self.kernel, self.addresses = kernel, kernel.addresses
        shared = [a for a in kernel.accesses if a.space == "shared" and a.kind != "mbarrier"]
        self._other_end = {a.op: a for a in kernel.accesses if a.op.opcode == "cp" and not a.writes}
        self._landmarks = [
            a for a in kernel.accesses if a.space == "shared" and a.kind in ("tensor", "mbarrier")
        ]
        self._writers: dict[Region, Writers | None] = {}
        self._iterations: dict[Access, list[int]] = {}
        self.prints = {access: self._footprint(access) for access in shared}
        writes = [access for access in shared if access.writes]
        self.regions = [Region(group) for group in grouped(writes, self._region_key)]
        self._bits = {
            region: bits_of(span for w in region.writes for span in self.prints[w].ranges)
            for region in self.regions
        }
        self.read_from: dict[Access, list[int]] = defaultdict(list)
        """Regions are numbered from 1."""
        for read in (access for access in shared if access.reads):
            for number in self._suppliers(read):
                self.read_from[read].append(number + 1)
                self.regions[number].reads.append(read)

    def _region_key(self, write: Access) -> object:
        source = self._other_end.get(write.op)
        epoch, loops = self.kernel.epochs[write.op], self.addresses.loops_around(write.op)
        if source is not None:
            # The copies that fill one loop's pipeline are apart from those that fill the next's.
            order = self.addresses.order
            ended = sum(order[op] < order[write.op] for op in self._loops_that_read)
            return write.base, self.kernel.buffer(source), tuple(loops), 0 if loops else ended
        return write.base, epoch, self.kernel.gemms_of(self.kernel.stored_from(write))

    @cached_property
    def _loops_that_read(self) -> set[Operation]:
        """The last op of the header of each loop that reads shared memory."""
        reads = (access for access in self.prints if access.reads)
        return {terminator(x.header) for a in reads for x in self.addresses.loops_around(a.op)}

    def _footprint(self, access: Access) -> Footprint:
        """A tensor copy is taken to fill its tile up to the next tile or mbarrier."""
        if access.size is not None:
            return self.kernel.footprint(access)
        size = 16
        if access.kind == "tensor":
            mine = self.kernel.footprint(replace(access, size=1)).ranges
            gaps = [s - start for start, _ in mine[:1] for s in self._tensor_starts if s > start]
            size = min([*gaps, self.kernel.staging.most_expected or 1 << 14])
        return replace(self.kernel.footprint(replace(access, size=size)), exact=False)

    @cached_property
    def _tensor_starts(self) -> set[int]:
        prints = (self.kernel.footprint(replace(access, size=1)) for access in self._landmarks)
        return {start for found in prints for start, _ in found.ranges}

    def _suppliers(self, read: Access) -> list[int]:
        """The latest writes of each byte, and those that a loop or other warps may make later."""
        order, loops = self.addresses.order, set(self.addresses.loops_around(read.op))
        wanted = everything = self.prints[read].bits
        found: list[int] = []
        for number, region in reversed(list(enumerate(self.regions))):
            write, bits = region.writes[0], self._bits[region]
            if write.base is not read.base or not bits & everything:
                continue
            in_loop = not loops.isdisjoint(self.addresses.loops_around(write.op))
            apart = not (write.threads & read.threads).any()
            if order[write.op] >= order[read.op]:
                if in_loop or (apart and not self._leads_to(read, write)):
                    found.append(number)
            elif bits & wanted and (apart or self._leads_to(write, read)):
                if not in_loop and not bits & wanted & ~self._refilled(read):
                    continue
                found.append(number)
                if self._is_certain(write, read) and write.op not in self._other_end:
                    wanted &= ~bits
                    if in_loop and not wanted:
                        return sorted(n for n in found if n <= number)
                elif self._is_certain(write, read) and not in_loop:
                    wanted &= ~bits
        return sorted(found)

    def _refilled(self, read: Access) -> int:
        """Return the bytes that a read's own loop certainly writes before it first reads them."""
        loops = self.addresses.loops_around(read.op)
        if len(loops) != 1 or not (reads := self._by_iteration(read)):
            return 0
        writes = [
            self._by_iteration(write)
            for region in self.regions
            for write in region.writes
            if write.base is read.base and self.addresses.loops_around(write.op) == loops
            if set(self.addresses.conditions(write.op)) <= set(self.addresses.conditions(read.op))
        ]
        seen = refilled = 0
        for iteration, bits in enumerate(reads):
            seen |= bits
            for written in filter(None, writes):
                refilled |= written[iteration] & ~seen
        return refilled

    def _by_iteration(self, access: Access) -> list[int]:
        """Return an access's bytes in the first iterations of its loop, if only they decide."""
        if access not in self._iterations:
            counter = self.addresses.leaves.trip(self.addresses.loops_around(access.op)[0])
            self._iterations[access] = found = list[int]()
            if access.size and access.offset.leaves <= {counter}:
                for iteration in range(SAMPLED_ITERATIONS):
                    offsets = access.offset.evaluate({counter: iteration})
                    starts = self.kernel.block.spread(offsets)[access.threads]
                    found.append(bits_of(merged(starts, starts + access.size)))
        return self._iterations[access]

    def _leads_to(self, first: Access, second: Access) -> bool:
        assert first.op.parent is not None
        return second.op.parent in self.addresses.reachable_from(first.op.parent)

    def _is_certain(self, write: Access, read: Access) -> bool:
        open_ = set(self.addresses.conditions(write.op)) - set(self.addresses.conditions(read.op))
        return all(isinstance(leaf, Trip) for condition in open_ for leaf in condition.leaves)

    def offsets(self, access: Access, step: int) -> tuple[Vector, Vector, Vector] | None:
        """Thread, position and offset of every `step`th byte of the registers, where known."""
        block, start = self.kernel.block, access.offset.known
        if start is None or access.kind not in ("load", "store", "matrix"):
            return None
        threads = block.numbers[self.addresses.threads(access.op)]
        at = np.arange(0, self.kernel.data_bytes(access), step, dtype=np.int64)
        thread, at = np.repeat(threads, len(at)), np.tile(at, len(threads))
        reached = self.kernel.reach(access, thread % WARP, at)
        if reached is None or not at.size:
            return None
        holder = np.minimum(thread // WARP * WARP + reached[0], block.count - 1)
        return thread, at, block.spread(start)[holder] + reached[1]

    def writers(self, region: Region) -> Writers | None:
        if region not in self._writers:
            self._writers[region] = None
            size = self._bits[region].bit_length()
            stores = self._by_address(region.writes)
            table = np.full((3, size), -1, np.int64)
            for store in region.writes:
                if (found := self.offsets(store, 1)) is None:
                    return None
                thread, at, offsets = found
                if offsets.min() < 0 or offsets.max() >= size:
                    return None
                table[:, offsets] = np.full_like(at, stores.index(store)), thread, at
            self._writers[region] = Writers(stores, table[0], table[1], table[2])
        return self._writers[region]

    def _by_address(self, accesses: list[Access]) -> list[Access]:
        return sorted(accesses, key=lambda access: self.prints[access].ranges[:1])

    def _permutation(self, region: Region) -> str | None:
        writers = self.writers(region) if region.reads else None
        if writers is None:
            return None
        intervals = grouped(region.reads, lambda read: self.kernel.epochs[read.op])
        found = {self._permutation_of(reads, writers) for reads in intervals}
        return found.pop() if len(found) == 1 else None

    def _permutation_of(self, reads: list[Access], writers: Writers) -> str | None:
        rows = list[Vector]()
        for number, read in enumerate(self._by_address(reads)):
            if (found := self.offsets(read, 4)) is None or not writers.cover(found[2]):
                return None
            rows.append(np.stack([*found, np.full_like(found[0], number)]))
        thread, at, offsets, load = np.concatenate(rows, axis=1)
        writer = writers.thread[offsets]
        return spell_map(
            {"warp": thread // WARP, "lane": thread % WARP, "load": load, "word": at // 4},
            {
                "warp": writer // WARP,
                "lane": writer % WARP,
                "store": writers.store[offsets],
                "word": writers.position[offsets] // 4,
            },
        )

    @cached_property
    def _inexact_reads(self) -> list[Access]:
        return [access for access, found in self.prints.items() if access.reads and not found.exact]

    def _may_read_unseen(self, read: Access, region: Region) -> bool:
        write = region.writes[0]
        same_variable = read.base is write.base or not isinstance(read.base, Symbol)
        return same_variable and self._leads_to(write, read)

    def describe(self, region: Region, to_gemms: tuple[int, ...]) -> SharedRegion:
        kernel, writes, reads = self.kernel, region.writes, region.reads
        producers = [op for write in writes for op in kernel.stored_from(write)]
        sources = [kernel.loads[op] for op in producers if op in kernel.loads]
        sources += [self._other_end[w.op] for w in writes if w.op in self._other_end]
        lines = [access.op.line for access in (*writes, *reads)]
        read_bits = bits_of(span for read in reads for span in self.prints[read].ranges)

        def threads(accesses: list[Access]) -> str:
            masks = [self.addresses.threads(access.op) for access in accesses]
            return kernel.block.describe(np.logical_or.reduce([~kernel.block.everyone, *masks]))

        return SharedRegion(
            buffer=kernel.buffer(writes[0]),
            kind="copies" if writes[0].op in self._other_end else "stores",
            ranges=union(span for write in writes for span in self.prints[write].ranges),
            exact=all(self.prints[write].exact for write in writes),
            live=(min(lines), max(lines)),
            write_lines=lines_of(writes),
            read_lines=lines_of(reads),
            writers=threads(writes),
            readers=threads(reads),
            write_address=kernel.place(writes[0]),
            read_address=kernel.place(reads[0]) if reads else None,
            bytes_written=self._bits[region].bit_count(),
            bytes_read=(self._bits[region] & read_bits).bit_count(),
            permutation=self._permutation(region),
            from_gemms=kernel.gemms_of(producers),
            from_buffers=tuple(dict.fromkeys(map(kernel.buffer, sources))),
            to_gemms=to_gemms,
            reads_known=not any(
                self._may_read_unseen(read, region) for read in self._inexact_reads
            ),
        )
