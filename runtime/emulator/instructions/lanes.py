"""Instructions in which the lanes of a warp exchange values."""

from collections.abc import Callable

import numpy as np

from ..exchanges import Offers
from ..floats import Array
from ..machine import Execution
from ..threads import lane_flags, lane_mask
from .decoder import Action, Behaviour, Instruction, Reader, implements


def convergent(run: Action, members: Reader | None = None) -> Behaviour:
    """`run`, once all live lanes of the member mask, by default the whole warp, are at it."""

    def ready(x: Execution) -> Array:
        threads = x.threads
        if threads.whole_warps:
            return np.ones(threads.count, np.bool_)
        absent = lane_mask(x.machine.alive)[threads.warp] & ~threads.active
        return (absent & members(x) if members else absent) == 0

    def converged(x: Execution) -> None:
        x.machine.races.converge(x.op, x.threads, members(x) if members else None)
        run(x)

    return Behaviour(converged, ready)


def _members(i: Instruction, position: int) -> Reader:
    """The member mask; the forms without `.sync` take the lanes that happen to be here."""
    return i.source(position, "b32") if i.flag("sync") else lambda x: x.threads.active


def source_lanes(mode: str, lanes: Array, operand: Array, control: Array) -> tuple[Array, Array]:
    """Return the lane that each lane of a shuffle reads, and whether it is the one asked for."""
    lane, b = lanes.view(np.int32), operand & 31
    segment = control >> 8 & 31
    last = lane & segment | control & 31 & ~segment
    if mode == "idx":
        source = lane & segment | b & ~segment
    else:
        source = lane ^ b if mode == "bfly" else lane - b if mode == "up" else lane + b
    valid = source >= last if mode == "up" else source <= last
    return np.where(valid, source, lane), valid


def _exchange(
    i: Instruction, position: int, value: Reader, finish: Callable[[Execution, Offers, Array], None]
) -> Behaviour:
    """Call `finish` with the lanes' values and the member mask, which is at `position`."""
    members = _members(i, position)

    def ready(x: Execution) -> Array:
        if x.machine.exchanges.is_trivial(x.threads):
            return np.ones(x.threads.count, np.bool_)
        return x.machine.exchanges.arrive(x.threads, i.form.mnemonic, members(x), value(x))

    def run(x: Execution) -> None:
        x.machine.races.converge(x.op, x.threads, masks := members(x))
        finish(x, x.machine.exchanges.take(x.threads, value(x)), masks)

    return Behaviour(run, ready)


@implements("shfl")
def shuffle(i: Instruction) -> Behaviour:
    mode, name = i.need("up", "down", "bfly", "idx"), i.type("b32")
    (write, *flag), value = i.targets(), i.source(1, name)
    operand, control = i.source(2, "s32"), i.source(3, "s32")

    def finish(x: Execution, offers: Offers, members: Array) -> None:
        source, valid = source_lanes(mode, x.threads.lane, operand(x), control(x))
        write(x, offers.table.take(32 * offers.rows + source))
        for write_flag in flag:
            write_flag(x, valid)

    return _exchange(i, 4, value, finish)


@implements("vote")
def vote(i: Instruction) -> Behaviour:
    mode, _, write = i.need("all", "any", "uni", "ballot"), i.type("pred", "b32"), i.target()

    def finish(x: Execution, offers: Offers, members: Array) -> None:
        voters = members & offers.present
        ballot = lane_mask(offers.table)[offers.rows] & voters
        everyone, nobody = ballot == voters, ballot == 0
        write(
            x, {"all": everyone, "any": ~nobody, "uni": everyone | nobody, "ballot": ballot}[mode]
        )

    return _exchange(i, 2, i.source(1, "pred"), finish)


@implements("activemask")
def active_mask(i: Instruction) -> Behaviour:
    write, _ = i.target(), i.type("b32")
    return Behaviour(lambda x: write(x, x.threads.active))


@implements("match")
def match(i: Instruction) -> Behaviour:
    every, value = i.need("any", "all") == "all", i.source(1, i.type("b32", "b64"))
    write, *flag = i.targets()

    def finish(x: Execution, offers: Offers, members: Array) -> None:
        voters = members & offers.present
        equal = lane_mask(offers.table[offers.rows] == value(x)[:, None]) & voters
        write(x, np.where(equal == voters, voters, 0) if every else equal)
        for write_flag in flag:
            write_flag(x, equal == voters)

    return _exchange(i, 2, value, finish)


_REDUCTIONS: dict[str, tuple[np.ufunc, Callable[["np.iinfo[np.int32]"], int]]] = {
    "add": (np.add, lambda limits: 0),
    "min": (np.minimum, lambda limits: limits.max),
    "max": (np.maximum, lambda limits: limits.min),
    "and": (np.bitwise_and, lambda limits: limits.max),
    "or": (np.bitwise_or, lambda limits: 0),
    "xor": (np.bitwise_xor, lambda limits: 0),
}


@implements("redux")
def reduce(i: Instruction) -> Behaviour:
    combine, identity = _REDUCTIONS[i.need(*_REDUCTIONS)]
    write, value = i.target(), i.source(1, i.type("u32", "s32", "b32"))

    def finish(x: Execution, offers: Offers, members: Array) -> None:
        neutral = identity(np.iinfo(offers.table.dtype))
        table = np.where(lane_flags(members & offers.present), offers.table[offers.rows], neutral)
        write(x, combine.reduce(table, axis=1))

    return _exchange(i, 2, value, finish)


@implements("elect")
def elect(i: Instruction) -> Behaviour:
    members, (*leader, flag) = _members(i, 1), i.targets()

    def run(x: Execution) -> None:
        voters = members(x) & x.threads.active
        lowest = np.bitwise_count(~voters & (voters - 1))
        flag(x, lowest == x.threads.lane)
        for write in leader:
            write(x, lowest)

    return convergent(run, members)
