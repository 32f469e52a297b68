"""
A kernel that lays the weights out once, stage by stage, so that the main kernel fetches each stage
with one bulk copy. Both kernels take the image's address as one more, last parameter.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue

from ...analyses.cfg.control_flow import incoming
from ...analyses.cfg.slices import backward_slice
from ...analyses.symbolic.addresses import Addresses
from ...analyses.symbolic.arithmetic import Derived
from ...analyses.symbolic.expressions import (
    ONE,
    Expression,
    Parameter,
    Register,
    Symbol,
    Term,
    Trip,
)
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from ..cleanup.common_values import is_repeatable
from .copier import Copier, Resolve, finish_copies
from .dependences import Dependences
from .plan import Plan
from .resources import SLOT_ALIGNMENT
from .threads import ThreadValues

PARAMETER = "wgmma_weights"
_BUFFER = "wgmma_stage"
_MOST_STAGES = 256

Condition = tuple[SSAValue, bool]
"""A predicate of the kernel, and the value that it must have."""


@dataclass(frozen=True)
class ImagePart:
    """A region's part of the image: a slot's worth for each stage of each iteration."""

    start: int
    trip_count: int
    end: int
    conditions: Sequence[Condition]
    """What must hold for the kernel to read these weights."""


def divide_image(plans: Sequence[Plan], memory: Dependences) -> dict[Plan, ImagePart]:
    """Divide the image among the regions whose B is the same in every block."""
    parts: dict[Plan, ImagePart] = {}
    start = 0
    for plan in plans:
        trip_count = _trip_count(plan, memory.addresses)
        if (
            not trip_count
            or trip_count * len(plan.stages) > _MOST_STAGES
            or not _is_constant(plan, memory)
        ):
            continue
        if (conditions := _conditions(plan, memory.addresses)) is not None:
            end = start + trip_count * len(plan.stages) * plan.slot_bytes
            parts[plan], start = ImagePart(start, trip_count, end, conditions), end
    return parts


def _trip_count(plan: Plan, addresses: Addresses) -> int | None:
    if (loop := addresses.flow.loop_of(plan.region.block)) is None:
        return 1
    alone = plan.prefetches and loop.parent is None and len(loop.blocks) == 1
    trip_count = addresses.trips(loop) if alone else None
    return None if trip_count is None else trip_count.integer


def _is_constant(plan: Plan, memory: Dependences) -> bool:
    addresses = memory.addresses
    inputs = [value for stage in plan.stages for value in stage.inputs]
    loads = [load for stage in plan.stages for load in stage.loads]
    reads = [memory.accesses(load)[0] for load in loads]
    values = (*map(addresses.value, inputs), *(read.address for read in reads))
    return (
        plan.groups.count == 1
        and all(_is_visible(leaf, addresses) for value in values for leaf in value.leaves)
        and all(read.space == "global" and not memory.writers(read.op) for read in reads)
        and _can_repeat(inputs, plan.region.block)
    )


def _is_visible(leaf: Term, addresses: Addresses) -> bool:
    """Return whether the prepack kernel has the same term."""
    if isinstance(leaf, Symbol):
        return any(leaf.name == x.name for x in addresses.function.module.variables)
    return isinstance(leaf, Parameter | Trip)


def _can_repeat(values: Iterable[SSAValue], loop: Block | None) -> bool:
    """Return whether the values are plain arithmetic, on arguments of this one block at most."""
    return all(
        value.block is loop and len([*incoming(value)]) == 2
        if isinstance(value, BlockArgument)
        else isinstance(value.owner, ptx.InstructionOp) and is_repeatable(value.owner)
        for value in backward_slice(values, is_repeatable, through_blocks=True)
    )


def _conditions(plan: Plan, addresses: Addresses) -> list[Condition] | None:
    """
    Return the tests under which some block runs the region, or None if one block cannot make them.

    If no block runs a GEMM, its weights may be absent, and the prepack kernel must not read them.
    """
    flow, block = addresses.flow, plan.region.block
    before = [b for b in flow.order if b is not block and block in addresses.reachable_from(b)]
    own = takewhile(lambda op: op not in plan.region.position, block.ops)
    tests: list[tuple[Operation, SSAValue, bool]] = []
    for op in (*(op for earlier in before for op in earlier.ops), *own):
        if isinstance(op, ptx.InstructionOp) and ptx.Effect.EXIT in op.effects:
            if op.guard is None:
                return None
            tests.append((op, op.guard, not op.form.guard))
        elif not all(leads := [block in addresses.reachable_from(x) for x in op.successors]):
            if not isinstance(op, ptx.CondBraOp):
                return None
            tests.append((op, op.operands[0], op.taken_when == leads[0]))

    conditions: list[Condition] = []
    for op, predicate, wanted in tests:
        holds = addresses.value(predicate) if wanted else ONE - addresses.value(predicate)
        if addresses.must_hold(holds)[plan.groups.members].all():
            continue
        assert op.parent is not None
        always_made = flow.dominates(op.parent, block) and flow.loop_of(op.parent) is None
        if not (always_made and _can_repeat([predicate], None) and _favours_first_block(holds)):
            return None
        conditions.append((predicate, wanted))
    return conditions


def _favours_first_block(holds: Expression) -> bool:
    """Return whether a predicate is true in block 0 if it is in any, as `64 * ctaid.x < m` is."""

    def is_fixed(value: Expression) -> bool:
        return all(isinstance(leaf, Parameter) for leaf in value.leaves)

    def grows(value: Expression) -> bool:
        indices = all(isinstance(x, Register) and x.name.startswith("ctaid") for x in value.terms)
        return indices and all(np.all(factor >= 0) for factor in value.parts.values())

    for test, (low, high) in ((holds.term, (0, 1)), ((ONE - holds).term, (1, 0))):
        if isinstance(test, Derived) and test.name == "lt" and not is_fixed(holds):
            return grows(test.operands[low]) and is_fixed(test.operands[high])
    return is_fixed(holds)


def _in_each_iteration(build: ptx.Builder, loop: Block, trip_count: int) -> Iterator[Resolve]:
    def in_iteration(before: Resolve | None) -> Resolve:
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
    for _ in range(trip_count):
        yield (resolve := in_iteration(resolve))


def image_address(build: ptx.Builder) -> SSAValue:
    address = build.value("ld.param.u64", 64, ptx.Address(ptx.Symbol(PARAMETER)))
    return build.value("cvta.to.global.u64", 64, address)


def make_prepack_kernel(
    function: ptx.FuncOp, parts: dict[Plan, ImagePart], block: Shape
) -> ptx.FuncOp:
    """
    Return the kernel that writes the image, and add the image's parameter to `function`.

    This reads the original loads, so it must come before the rewrite.
    """
    name = f"{function.symbol}_prepare"
    if any(isinstance(op, ptx.FuncOp) and op.symbol == name for op in function.module.body.ops):
        raise ptx.error_at(function, f"the weights cannot be prepared, since '{name}' exists")
    image = ptx.VariableAttr(ptx.Variable(PARAMETER, "param", "u64"))
    function.inputs = ArrayAttr((*function.inputs, image))
    size = max(plan.slot_bytes for plan in parts)
    buffer = ptx.Variable(_BUFFER, "shared", "b8", (size,), align=SLOT_ALIGNMENT)
    blocks = [Block([ptx.VarOp(buffer)])]
    for plan, part in parts.items():
        # The threads that stage this region in the kernel do so here, and the others skip it.
        test, build = ptx.Builder(), ptx.Builder()
        thread = ThreadValues(test, block, plan.groups).thread
        ours = test.value("setp.lt.u32", 1, thread, plan.groups.size)
        resolve = next(_in_each_iteration(test, plan.region.block, 1))
        for predicate, wanted in part.conditions:
            holds = resolve(predicate) if wanted else test.value("not.pred", 1, resolve(predicate))
            ours = test.value("and.pred", 1, ours, holds)
        body, after = Block(), Block([ptx.Builder().emit("bar.sync", 0)])
        blocks[-1].add_ops([*test.ops, ptx.CondBraOp.to((body, ()), (after, ()), selector=ours)])
        _write_part(ThreadValues(build, block, plan.groups), plan, part)
        body.add_ops([*build.ops, ptx.BraOp.to((after, ()))])
        blocks += [body, after]
    blocks[-1].add_ops([ptx.Builder().emit("ret"), ptx.EndOp.to()])
    signature = replace(function.signature.data, name=name, directives=(("reqntid", *block),))
    return ptx.FuncOp(signature, function.params, (), Region(blocks))


def _write_part(threads: ThreadValues, plan: Plan, part: ImagePart) -> None:
    build, copier, start = threads.build, Copier(threads), part.start
    slot = build.value("mov.u32", 32, ptx.Symbol(_BUFFER))
    image, leader = image_address(build), threads.among_first(1)
    for resolve in _in_each_iteration(build, plan.region.block, part.trip_count):
        for stage in plan.stages:
            copier.begin(stage, slot, resolve)()
            finish_copies(build, stage)
            build.emit("bar.sync", 1, plan.groups.size)
            ends = (ptx.Address(image, start), ptx.Address(slot))
            copy = "cp.async.bulk.global.shared::cta.bulk_group"
            build.emit(copy, *ends, stage.size, guard=leader)
            build.emit("cp.async.bulk.commit_group")
            build.emit("cp.async.bulk.wait_group", 0)
            build.emit("bar.sync", 1, plan.groups.size)
            start += plan.slot_bytes
