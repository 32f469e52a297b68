"""Barriers and mbarriers."""

from collections.abc import Iterator

import numpy as np

from ..barriers import MBarrier
from ..floats import Array
from ..machine import Execution
from ..threads import Fault, Threads
from .decoder import SCOPES, Behaviour, Instruction, implements
from .movement import ORDERINGS

_MAX_COUNT = 2**20 - 1


def _released(x: Execution) -> Array:
    return ~x.machine.barriers.held[x.threads.ids]


@implements("bar barrier")
def barrier(i: Instruction) -> Behaviour:
    kind = i.need("sync", "arrive", "red")
    i.ignore("cta", "aligned")
    reduces = kind == "red"
    number = i.source(reduces, "u32")
    count = i.source(reduces + 1, "u32") if len(i.args) > 1 + 2 * reduces else None
    predicate = i.source(len(i.args) - 1, "pred") if reduces else None

    def arrive(x: Execution) -> None:
        vote = predicate(x) if predicate else np.zeros(1, np.bool_)
        size = count(x) if count else None
        x.machine.barriers.arrive(x.threads, number(x), size, kind != "arrive", vote)

    if not reduces:
        return Behaviour(lambda x: None, _released, arrive)
    operation, write, _ = i.need("popc", "and", "or"), i.target(), i.type("u32", "pred")

    def count_votes(x: Execution) -> None:
        barriers, ids = x.machine.barriers, x.threads.ids
        true_votes = barriers.true_votes[ids]
        write(
            x,
            {"popc": true_votes, "and": true_votes == barriers.voters[ids], "or": true_votes > 0}[
                operation
            ],
        )

    return Behaviour(count_votes, _released, arrive)


@implements("bar.warp.sync")
def warp_barrier(i: Instruction) -> Behaviour:
    members = i.source(0, "b32")
    return Behaviour(
        lambda x: x.machine.races.converge(x.op, x.threads, members(x)),
        _released,
        lambda x: x.machine.barriers.sync_warp(x.threads, members(x)),
    )


@implements("barrier.cluster")
def cluster_barrier(i: Instruction) -> Behaviour:
    i.ignore("aligned", *ORDERINGS)
    if i.need("arrive", "wait") == "arrive":
        return Behaviour(lambda x: x.machine.barriers.arrive_cluster(x.threads))

    def wait(x: Execution) -> None:
        races, warps = x.machine.races, x.threads.warps
        races.acquire(warps, x.machine.barriers.cluster_clocks[warps // races.warps])

    return Behaviour(wait, lambda x: x.machine.barriers.cluster_has_arrived(x.threads))


@implements("nanosleep")
def sleep(i: Instruction) -> Behaviour:
    i.type("u32")

    def run(x: Execution) -> None:
        x.machine.polled = True

    return Behaviour(run)


def mbarriers_at(
    x: Execution, space: str | None, addresses: Array
) -> Iterator[tuple[MBarrier, Array, Threads]]:
    """Each mbarrier that the threads name, with the indices of its threads and those threads."""
    offsets = x.shared_offsets(space, addresses, 8)
    x.machine.races.signal(x.op, x.threads, offsets)
    order = np.argsort(offsets, kind="stable")
    for which in np.split(order, np.flatnonzero(np.diff(offsets[order])) + 1):
        found = x.machine.mbarriers.get(int(offsets[which[0]]))
        if found is None:
            raise Fault("the mbarrier is not initialised", int(x.threads.ids[which[0]]))
        yield found, which, x.threads[which]


def release_to(x: Execution, threads: Threads, mbarrier: MBarrier) -> None:
    """Whoever sees this phase of the mbarrier complete comes after what `threads` have done."""
    warps = threads.warps
    x.machine.races.release(warps, mbarrier.clock[None], np.zeros_like(warps))


def _modifiers(i: Instruction) -> str | None:
    i.ignore("b64", *ORDERINGS, *SCOPES)
    return i.space()


@implements("mbarrier.init")
def initialise(i: Instruction) -> Behaviour:
    space = _modifiers(i)
    address, count = i.address(0, space), i.source(1, "u32")

    def run(x: Execution) -> None:
        counts, clock = count(x), x.machine.races.new_clock
        x.threads.require((counts > 0) & (counts <= _MAX_COUNT), f"the count is 1 to {_MAX_COUNT}")
        offsets = x.shared_offsets(space, address(x), 8)
        for offset, expected in dict(zip(offsets.tolist(), counts.tolist(), strict=True)).items():
            x.machine.mbarriers[offset] = MBarrier(expected, expected, clock(), clock())

    return Behaviour(run)


@implements("mbarrier.inval")
def invalidate(i: Instruction) -> Behaviour:
    """Compilers invalidate while other warps may still be about to look, and the card allows it."""
    space = _modifiers(i)
    address = i.address(0, space)

    def run(x: Execution) -> None:
        x.shared_offsets(space, address(x), 8)

    return Behaviour(run)


@implements("mbarrier.expect_tx mbarrier.complete_tx")
def count_transactions(i: Instruction) -> Behaviour:
    space, sign = _modifiers(i), 1 if "expect_tx" in i.form.modifiers else -1
    address, count = i.address(0, space), i.source(1, "u32")

    def run(x: Execution) -> None:
        counts = count(x)
        for mbarrier, which, threads in mbarriers_at(x, space, address(x)):
            mbarrier.update(int(threads.ids[0]), transactions=sign * int(counts[which].sum()))

    return Behaviour(run)


@implements("mbarrier.arrive mbarrier.arrive.expect_tx")
@implements("mbarrier.arrive_drop mbarrier.arrive_drop.expect_tx")
def arrive(i: Instruction) -> Behaviour:
    space = _modifiers(i)
    i.ignore("noComplete")
    expects, drops = "expect_tx" in i.form.modifiers, "arrive_drop" in i.form.modifiers
    first = int(i.form.has_destination)
    address, operand = i.address(first, space), i.optional_source(first + 1, "u32")
    write = i.target() if first else None

    def run(x: Execution) -> None:
        amounts = operand(x) if operand else np.ones(x.threads.count, np.uint32)
        states = np.zeros(x.threads.count, np.int64)
        for mbarrier, which, threads in mbarriers_at(x, space, address(x)):
            release_to(x, threads, mbarrier)
            total = int(amounts[which].sum())
            # Threads arrive one by one only if the phase may complete among them.
            singly = (len(which) if expects else total) > mbarrier.pending
            for group in np.split(which, len(which) if singly else 1):
                amount = int(amounts[group].sum())
                arrivals, transactions = (len(group), amount) if expects else (amount, 0)
                states[group] = mbarrier.phase << 32 | mbarrier.pending
                mbarrier.expected -= arrivals * drops
                mbarrier.update(int(x.threads.ids[group[0]]), arrivals, transactions)
        if write:
            write(x, states)

    return Behaviour(run)


@implements("mbarrier.pending_count")
def pending_count(i: Instruction) -> Behaviour:
    return i.computes(lambda state: state & 0xFFFFFFFF, i.type("b64"))


@implements("mbarrier.test_wait mbarrier.try_wait")
def wait(i: Instruction) -> Behaviour:
    """A thread sits here until the phase is complete, or until nothing else can run."""
    space, by_parity = _modifiers(i), i.flag("parity")
    write, address, operand = i.target(), i.address(1, space), i.source(2, "s64")

    def complete(x: Execution, acquire: bool = False) -> Array:
        phases, done = operand(x) >> (0 if by_parity else 32), np.zeros(x.threads.count, np.bool_)
        for mbarrier, which, threads in mbarriers_at(x, space, address(x)):
            done[which] = (phases[which] ^ mbarrier.phase) & 1
            if acquire and done[which].any():
                x.machine.races.acquire(threads[done[which]].warps, mbarrier.completed_clock)
                while mbarrier.completed_copies:
                    x.machine.races.land(mbarrier.completed_copies.pop(), 16, writes=True)
        return done

    def run(x: Execution) -> None:
        done = complete(x, acquire=True)
        x.machine.polled |= not done.all()
        write(x, done)

    return Behaviour(run, lambda x: complete(x) | x.machine.timed_out)
