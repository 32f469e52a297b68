"""
A kernel that lays the weights out once, stage by stage, so that the main kernel fetches each stage
with one bulk copy. Both kernels take the image's address as one more, last parameter.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Block, BlockArgument, OpResult, Region, SSAValue

from ...analyses.cfg.control_flow import incoming
from ...analyses.symbolic.addresses import Addresses
from ...analyses.symbolic.expressions import Parameter, Symbol, Trip
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from ..cleanup.common_values import is_repeatable
from .copier import Copier, Resolve, finish_copies
from .plan import Plan
from .resources import SLOT_ALIGNMENT
from .sources import Memory
from .threads import ThreadValues

PARAMETER = "wgmma_weights"
_BUFFER = "wgmma_stage"
_MOST_STAGES = 256


@dataclass(frozen=True)
class Share:
    """A stretch's part of the image: a slot's worth for each stage of each trip."""

    start: int
    trips: int
    end: int


def share_out(plans: Sequence[Plan], memory: Memory) -> dict[Plan, Share]:
    """Among the stretches whose B is the same in every block."""
    shares: dict[Plan, Share] = {}
    start = 0
    for plan in plans:
        trips = _trips(plan, memory.addresses)
        if trips and trips * len(plan.stages) <= _MOST_STAGES and _is_constant(plan, memory):
            end = start + trips * len(plan.stages) * plan.slot_bytes
            shares[plan], start = Share(start, trips, end), end
    return shares


def _trips(plan: Plan, addresses: Addresses) -> int | None:
    if (loop := addresses.flow.loop_of(plan.stretch.block)) is None:
        return 1
    trips = addresses.trips(loop) if plan.looks_ahead and loop.parent is None else None
    return None if trips is None else trips.integer


def _is_constant(plan: Plan, memory: Memory) -> bool:
    inputs = [value for stage in plan.stages for value in stage.inputs]
    leaves = (leaf for value in inputs for leaf in memory.addresses.value(value).leaves)
    loads = (load for stage in plan.stages for load in stage.loads)
    return (
        plan.teams.count == 1
        and all(isinstance(leaf, Parameter | Symbol | Trip) for leaf in leaves)
        and all(memory.accesses(x)[0].space == "global" and not memory.writers(x) for x in loads)
        and _can_repeat(inputs, plan.stretch.block)
    )


def _can_repeat(values: Iterable[SSAValue], loop: Block) -> bool:
    """Whether they are plain arithmetic, on arguments of this one block at most."""
    work, seen = list(values), set[SSAValue]()
    while work:
        if (value := work.pop()) in seen:
            continue
        seen.add(value)
        if isinstance(value, BlockArgument):
            passed = [x for _, x in incoming(value)]
            if value.block is not loop or len(passed) != 2:
                return False
            work += passed
        elif isinstance(op := value.owner, ptx.InstructionOp) and is_repeatable(op):
            work += op.operands
        else:
            return False
    return True


def _in_each_trip(build: ptx.Builder, loop: Block, trips: int) -> Iterator[Resolve]:
    def in_trip(before: Resolve | None) -> Resolve:
        made: dict[SSAValue, SSAValue] = {}

        def resolve(value: SSAValue) -> SSAValue:
            if value not in made and isinstance(value, OpResult):
                copy = build.repeat(value.op, [resolve(x) for x in value.op.operands])
                made.update(zip(value.op.results, copy.results, strict=True))
            elif value not in made and isinstance(value, BlockArgument):
                passed = {source is loop: x for source, x in incoming(value)}
                made[value] = resolve(passed[False]) if before is None else before(passed[True])
            return made[value]

        return resolve

    resolve = None
    for _ in range(trips):
        yield (resolve := in_trip(resolve))


def image_address(build: ptx.Builder) -> SSAValue:
    address = build.value("ld.param.u64", 64, ptx.Address(ptx.Symbol(PARAMETER)))
    return build.value("cvta.to.global.u64", 64, address)


def make_companion(function: ptx.FuncOp, shares: dict[Plan, Share], block: Shape) -> ptx.FuncOp:
    """Adds the parameter to the kernel too. It reads the kernel as it is before the rewrite."""
    image = ptx.VariableAttr(ptx.Variable(PARAMETER, "param", "u64"))
    function.inputs = ArrayAttr((*function.inputs, image))
    size = max(plan.slot_bytes for plan in shares)
    buffer = ptx.Variable(_BUFFER, "shared", "b8", (size,), align=SLOT_ALIGNMENT)
    blocks = [Block([ptx.VarOp(buffer)])]
    for plan, share in shares.items():
        # The threads that stage this stretch in the kernel do so here, and the others skip it.
        test, build = ptx.Builder(), ptx.Builder()
        thread = ThreadValues(test, block, plan.teams).thread
        ours = test.value("setp.lt.u32", 1, thread, plan.teams.size)
        body, after = Block(), Block([ptx.Builder().emit("bar.sync", 0)])
        blocks[-1].add_ops([*test.ops, ptx.CondBraOp.to((body, ()), (after, ()), selector=ours)])
        _write_share(ThreadValues(build, block, plan.teams), plan, share)
        body.add_ops([*build.ops, ptx.BraOp.to((after, ()))])
        blocks += [body, after]
    blocks[-1].add_ops([ptx.Builder().emit("ret"), ptx.EndOp.to()])
    signature = replace(
        function.signature.data,
        name=f"{function.symbol}_prepare",
        directives=(("reqntid", *block),),
    )
    return ptx.FuncOp(signature, function.params, (), Region(blocks))


def _write_share(threads: ThreadValues, plan: Plan, share: Share) -> None:
    build, copier, start = threads.build, Copier(threads), share.start
    slot = build.value("mov.u32", 32, ptx.Symbol(_BUFFER))
    image, leader = image_address(build), threads.among_first(1)
    for resolve in _in_each_trip(build, plan.stretch.block, share.trips):
        for stage in plan.stages:
            copier.begin(stage, slot, resolve)()
            finish_copies(build, stage)
            build.emit("bar.sync", 1, plan.teams.size)
            ends = (ptx.Address(image, start), ptx.Address(slot))
            copy = "cp.async.bulk.global.shared::cta.bulk_group"
            build.emit(copy, *ends, stage.size, guard=leader)
            build.emit("cp.async.bulk.commit_group")
            build.emit("cp.async.bulk.wait_group", 0)
            build.emit("bar.sync", 1, plan.teams.size)
            start += plan.slot_bytes
