"""The steps of the rewrite, for one kernel."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from xdsl.ir import Operation

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.gemm.gemms import find_gemms
from ...analyses.symbolic.thread_block import Shape, ThreadBlock
from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ..cleanup.common_values import share_values
from ..cleanup.contraction import bring_together, keep_apart
from ..cleanup.dead_code import remove_unused
from ..cleanup.flatten import flatten_branches
from ..cleanup.inline import inline_calls
from ..lowering.lower_tiles import lower_function
from ..raising.recognise_phases import raise_function
from .decisions import assumptions, decide, describe
from .options import Options, Outcome, Refusal
from .pipeline import Pipeline
from .plan import Plan
from .planner import Planner
from .prepack import ImagePart, divide_image, make_prepack_kernel
from .producers import BulkProducer, Producer, spin_on_waits
from .profit import outgrows_instruction_cache, transposing_pays
from .resources import require_hopper
from .rolling import roll_up
from .target import SM90
from .transposition import transpose

_SHARED_SIZES = frozenset(map(ptx.Special, ("total_smem_size", "aggr_smem_size")))


def retarget(function: ptx.FuncOp, options: Options) -> Outcome:
    """Replace the kernel in its module. If no GEMM can be retargeted, change nothing."""
    lower_function(function)
    whole = _with_callees(function)
    if not any(isinstance(op, ptx.MatrixOp) for op in whole.operations()):
        return Outcome()
    try:
        block = _block_of(function, options.block)
        _check_kernel(function, block)
    except Refusal as refusal:
        return Outcome([decide(gemm, {}, {}, str(refusal)) for gemm in find_gemms(whole)])

    module, outcome = function.module, None
    for transposing in (True, False):
        draft = function.clone()
        module.body.block.insert_op_after(draft, function)
        with collector_paused():
            outcome = _rewrite(draft, replace(options, block=block), transposing)
        module.body.block.erase_op(function if outcome and outcome.changed else draft)
        if outcome is not None:
            break
    assert outcome is not None
    if outcome.changed:
        require_hopper(module)
    return outcome


def _with_callees(function: ptx.FuncOp) -> ptx.FuncOp:
    """Return the kernel, or if it makes calls, an inlined copy in which to look for GEMMs."""
    if not any(isinstance(op, ptx.CallOp) for op in function.operations()):
        return function
    functions = list(function.module.clone().functions)
    for other in functions:
        lower_function(other)
    copy = next(other for other in functions if other.symbol == function.symbol)
    inline_calls(copy)
    return copy


def _block_of(function: ptx.FuncOp, given: Shape | None) -> Shape:
    declared = ThreadBlock.of(function)
    required = declared.shape if declared.origin == "reqntid" else None
    if (shape := given or required) is None:
        raise Refusal("the block's shape is unknown; give --block")
    if required not in (None, shape):
        sizes = ",".join(map(str, declared.shape))
        raise ptx.error_at(function, f"the kernel requires the block {sizes}")
    limits = [x for x in function.signature.data.directive("maxntid") or () if isinstance(x, int)]
    if limits and math.prod(shape) > math.prod(limits):
        raise ptx.error_at(function, f"the kernel allows {math.prod(limits)} threads in a block")
    return shape


def _check_kernel(function: ptx.FuncOp, block: Shape) -> None:
    if math.prod(block) > (most := SM90.most_threads):
        raise Refusal(f"a block of over {most} threads leaves wgmma too few registers")
    target = function.module.header.data.architecture
    if int("".join(filter(str.isdecimal, target)) or 0) > 90:
        raise Refusal(f"the kernel is for {target}, which has no wgmma")
    if not ControlFlow(function).is_reducible:
        raise Refusal("the kernel has a loop with several entries")
    for op in function.operations():
        if op.dialect_name() != "ptx":
            raise Refusal(f"the effects of '{op.name}' are unknown")
        if isinstance(op, ptx.WgmmaOp):
            raise Refusal("the kernel uses wgmma already")
        if not isinstance(op, ptx.InstructionOp):
            continue
        if isinstance(op, ptx.CallOp):
            # Inlining would change which products ptxas fuses with sums.
            raise Refusal(f"the kernel makes a call on line {op.line}")
        if op.effects == ptx.Effect.ANY:
            raise Refusal(f"the effects of '{op.opcode}' on line {op.line} are unknown")
        if op.opcode == "setmaxnreg":
            raise Refusal(f"setmaxnreg on line {op.line} counts on the registers of the old code")
        if not _SHARED_SIZES.isdisjoint(op.form.leaves):
            raise Refusal(f"line {op.line} reads the size of shared memory, which would change")


def _simplify(function: ptx.FuncOp) -> None:
    share_values(function)
    remove_unused(function)


def _rewrite(function: ptx.FuncOp, options: Options, transposing: bool) -> Outcome | None:
    """Rewrite in place. Return None if a transposed product could not be retargeted after all."""
    keep_apart(function)
    if outgrows_instruction_cache(function):
        # Regenerated epilogues are shorter. In a small kernel that gains nothing.
        raise_function(function, options.block)
        lower_function(function)
    flatten_branches(function)
    _simplify(function)

    planner = Planner(function, options)
    gemms = find_gemms(function, planner.chains)
    transposed: dict[ptx.MatrixOp, ptx.MatrixOp] = {}
    too_small: list[ptx.MatrixOp] = []
    for region, panels in [(x, planner.transposable(x)) for x in planner.regions if transposing]:
        for panel in panels:
            if options.force or transposing_pays(panel, options.numerics):
                transposed.update(transpose(panel, region))
            else:
                too_small += panel.ops
    if transposed:
        _simplify(function)
        planner = Planner(function, options)

    plans = list(planner.plans(known_to_pay={*transposed.values()}))
    parts = divide_image(plans, planner.memory) if options.prepare else {}
    done = {op: text for plan in plans for op, text in describe(plan, plan in parts)}
    if any(new not in done for new in transposed.values() if new.parent):
        return None
    done |= {old: f"transposed, {done[new]}" for old, new in transposed.items() if new in done}
    unpaid = "would not pay: the warps share only A, and the transposed product is too small"
    refusals = planner.refusals | dict.fromkeys(too_small, unpaid)
    otherwise = "only mma.sync is retargeted"
    outcome = Outcome([decide(gemm, done, refusals, otherwise) for gemm in gemms])
    if plans:
        outcome.assumptions += assumptions(plans, planner.resources)
        outcome.prepared_bytes = max((part.end for part in parts.values()), default=0)
        _apply(planner, plans, parts)
    return outcome


def _apply(planner: Planner, plans: list[Plan], parts: dict[Plan, ImagePart]) -> None:
    resources, block = planner.resources, planner.addresses.block.shape
    function = resources.function
    if parts:
        function.module.body.block.insert_op_after(
            make_prepack_kernel(function, parts, block), function
        )
    mbarriers = {plan: resources.add_mbarrier() for plan in parts}
    barriers: list[list[Operation]] = []
    for plan in plans:
        common = (plan, block, resources.reservations[plan.groups])
        producer = partial(Producer, *common)
        if plan in parts:
            producer = partial(BulkProducer, *common, parts[plan], mbarriers[plan])
        barriers.append(Pipeline(plan, producer).rewrite())
    resources.declare(block)
    remove_unused(function)
    bring_together(function)
    remove_unused(function)
    for cuts in barriers:
        roll_up(cuts)
    spin_on_waits(function, {*mbarriers.values()})
