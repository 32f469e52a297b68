"""Our passes as another compiler uses them: through the public names, in its own context."""

import dataclasses
import gc
import subprocess
import sys
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.context import Context
from xdsl.dialects import arith, func, scf, test
from xdsl.dialects.builtin import Builtin, IntegerAttr, ModuleOp, UnitAttr, i32
from xdsl.ir import Block, Dialect, Region
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.passes import PassPipeline
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure
from xdsl_ptx import (
    ConvertTileToLinalgPass,
    CutPass,
    LowerTilesPass,
    PtxError,
    RecognisePhasesPass,
    RetargetWgmmaPass,
    SplicePass,
)
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.universe import UNIVERSE

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "test" / "kernels" / "ptx"
SOFTMAX = KERNELS / "cu_softmax_mma_half2.ptx"
MLP = ROOT / "examples" / "mlp_f16.ptx"
VARIED = [
    KERNELS / f"{name}.ptx"
    for name in ("cu_flash_mma", "cu_gelu_tanh_wmma", "cu_softmax_block", "tl_layer_norm_relu")
]

RAISE, LOWER = RecognisePhasesPass(), LowerTilesPass()
RETARGET = RetargetWgmmaPass(block=(128,))
PIPELINES = {
    "raise": (RAISE,),
    "lower": (RAISE, LOWER),
    "retarget": (RETARGET,),
    "cut": (CutPass(phases=1),),
    "splice": (SplicePass(phases=1, regenerate=True),),
    "export": (RAISE, ConvertTileToLinalgPass()),
}


@irdl_op_definition
class CopyOp(IRDLOperation):
    """Only the host knows that it gives its operand."""

    name = "host.copy"
    source = operand_def()
    result = result_def()
    traits = traits_def(Pure())


class RemoveCopies(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CopyOp, rewriter):
        rewriter.replace(op, [], [op.source])


def context():
    ctx = Context()
    ours = (xdsl_ptx.PTX, xdsl_ptx.TILE)
    for dialect in (Builtin, arith.Arith, func.Func, scf.Scf, test.Test, *ours):
        ctx.load_dialect(dialect)
    ctx.load_dialect(Dialect("host", [CopyOp]))
    return ctx


def lift(path):
    return xdsl_ptx.lift(path.read_bytes(), str(path))


def run(passes, module):
    PassPipeline(tuple(passes), lambda _, module, __: module.verify()).apply(context(), module)
    module.verify()
    return module


def outputs(module, path):
    launch = read_launch(path.with_suffix(".toml"))
    args, buffers = launch.instantiate()
    xdsl_ptx.launch(module, None, launch.grid, launch.block, args, launch.shared_bytes)
    return {name: buffer.tobytes() for name, buffer in buffers.items()}


def count(module, kind):
    return sum(isinstance(op, kind) for op in module.walk())


HOST_FUNCTION = """
func.func @host(%x: f32, %p: i1) -> f32 {
  %unused = arith.constant 7 : i32
  %y = scf.if %p -> (f32) {
    %twice = arith.addf %x, %x : f32
    scf.yield %twice : f32
  } else {
    scf.yield %x : f32
  }
  func.return %y : f32
}
"""


@pytest.mark.parametrize("name", PIPELINES)
def test_ops_beside_a_ptx_module_stay_as_they_are(name):
    module = lift(MLP)
    before = str(module)
    function = Parser(context(), HOST_FUNCTION).parse_op()
    copy = function.clone()
    Rewriter.insert_op(function, InsertPoint.at_start(module.body.block))
    module.attributes["host.mark"] = UnitAttr()
    run(PIPELINES[name], module)
    assert function.parent_op() is module
    assert function.is_structurally_equivalent(copy)
    assert "host.mark" in module.attributes
    del module.attributes["host.mark"]
    function.detach()
    assert str(module) != before
    assert str(module) == str(run(PIPELINES[name], lift(MLP)))


@pytest.mark.parametrize("step", [RAISE, LOWER, RETARGET, ConvertTileToLinalgPass()], ids=str)
def test_a_module_without_ptx_is_left_alone(step):
    module = Parser(context(), HOST_FUNCTION).parse_module()
    before = str(module)
    assert str(run([step], module)) == before


def test_a_ptx_module_is_found_at_any_depth():
    inner = lift(SOFTMAX)
    run([RAISE], ModuleOp([test.TestOp(regions=[Region(Block([inner, test.TestTermOp()]))])]))
    assert str(inner.clone()) == str(run([RAISE], lift(SOFTMAX)))


def interleave_copies(module, period):
    """Passes the results of every so many instructions through the host's op."""
    copies = []
    for op in [op for op in module.walk() if isinstance(op, ptx.InstructionOp)][::period]:
        for result in op.results:
            copies.append(copy := CopyOp.create(operands=[result], result_types=[result.type]))
            result.replace_uses_with_if(copy.result, lambda use, c=copy: use.operation is not c)
            Rewriter.insert_op(copy, InsertPoint.after(op))
    return copies


@pytest.mark.parametrize("period", [7, 23])
@pytest.mark.parametrize("path", VARIED, ids=lambda path: path.stem)
def test_foreign_ops_in_a_kernels_dataflow_survive_raising_and_lowering(path, period):
    module = lift(path)
    copies = interleave_copies(module, period)
    run([RAISE], module)
    assert count(module, tile.TileOp)
    run([LOWER], module)
    assert all(module.is_ancestor(copy) for copy in copies)
    PatternRewriteWalker(RemoveCopies()).rewrite_module(module)
    assert outputs(module, path) == outputs(lift(path), path)


@pytest.mark.parametrize("name", ["lower", "retarget"])
def test_foreign_ops_in_a_kernel_are_kept_even_if_unused(name):
    module = lift(MLP)
    first = ptx.find_entry(module).body.blocks[0]
    foreign = [arith.ConstantOp(IntegerAttr(7, i32)), test.TestOp(result_types=[i32])]
    Rewriter.insert_op(foreign, InsertPoint.before(first.last_op))
    run(PIPELINES[name], module)
    assert [op for op in module.walk() if op.dialect_name() in ("arith", "test")] == foreign


@pytest.mark.parametrize("name", ["lower", "retarget"])
def test_a_value_that_only_a_foreign_region_uses_is_kept(name):
    module = lift(MLP)
    multiply = next(op for op in module.walk() if isinstance(op, ptx.MmaOp))
    user = test.TestTermOp(operands=[multiply.results[0]])
    Rewriter.insert_op(test.TestOp(regions=[Region(Block([user]))]), InsertPoint.after(multiply))
    run(PIPELINES[name], module)
    assert module.is_ancestor(user)
    assert module.is_ancestor(user.operands[0].owner)


@pytest.mark.parametrize("name", ["cut", "splice"])
def test_cuts_refuse_a_kernel_with_foreign_ops_and_change_nothing(name):
    module = lift(MLP)
    interleave_copies(module, 23)
    before = str(module)
    with pytest.raises(PtxError, match=r"host\.copy"):
        run(PIPELINES[name], module)
    assert str(module) == before


def test_emitting_a_foreign_op_names_it():
    module = lift(SOFTMAX)
    interleave_copies(module, 23)
    with pytest.raises(PtxError, match=r"host\.copy"):
        xdsl_ptx.emit(module)


@pytest.mark.parametrize("name", ["raise", "lower", "retarget", "export"])
def test_passes_are_idempotent(name):
    for path in [MLP] if name in ("retarget", "export") else VARIED:
        module = run(PIPELINES[name], lift(path))
        once = str(module)
        assert str(run(PIPELINES[name][-1:], module)) == once


def test_results_do_not_depend_on_what_ran_before():
    for path in VARIED:
        run([RecognisePhasesPass(block=(64,)), LOWER], lift(path))
    pipeline = "recognise-phases,lower-tiles,retarget-wgmma{block=128}"
    command = [Path(sys.executable).with_name("xdsl-opt"), "-p", pipeline, "-t", "ptx", MLP]
    fresh = subprocess.check_output(command, text=True)
    assert xdsl_ptx.emit(run([RAISE, LOWER, RETARGET], lift(MLP))).strip() == fresh.strip()


@pytest.mark.parametrize("name", PIPELINES)
def test_passes_hold_on_to_no_ir(name):
    def functions():
        gc.collect()
        gc.collect()  # What a suspended generator held goes only in the second round.
        return sum(isinstance(each, ptx.FuncOp) for each in gc.get_objects())

    before = functions()
    run(PIPELINES[name], lift(MLP))
    assert functions() <= before


@pytest.mark.parametrize("collecting", [True, False])
def test_the_interpreters_settings_are_restored(collecting):
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    (gc.enable if collecting else gc.disable)()
    try:
        xdsl_ptx.emit(run([RAISE, LOWER], lift(SOFTMAX)))
        with pytest.raises(PtxError):
            xdsl_ptx.lift(".version 8.0 .target sm_80 .entry k() {")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
    assert (sys.getrecursionlimit(), gc.get_threshold()) == (limit, thresholds)


@pytest.mark.parametrize(
    ("spec", "step"),
    [
        ("recognise-phases{block=32,1,8}", RecognisePhasesPass(block=(32, 1, 8))),
        ("lower-tiles", LOWER),
        (
            "retarget-wgmma{block=128 numerics=fast shared-bytes=1024 force=true}",
            RetargetWgmmaPass((128,), "fast", shared_bytes=1024, force=True),
        ),
        ('ptx-cut{phases="2-3" function=f}', CutPass(phases="2-3", function="f")),
        ("ptx-splice{phases=8 regenerate=true}", SplicePass(phases=8, regenerate=True)),
        ("convert-tile-to-linalg", ConvertTileToLinalgPass()),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_options_are_frozen_fields_that_a_pipeline_string_sets(spec, step):
    assert PassPipeline.parse_spec(UNIVERSE.all_passes, spec).passes == (step,)
    assert PassPipeline.parse_spec(UNIVERSE.all_passes, str(step)).passes == (step,)
    with pytest.raises(dataclasses.FrozenInstanceError):
        step.name = "other"


def test_a_refusal_is_an_ordinary_exception():
    with pytest.raises(Exception, match="1024") as caught:
        run([RecognisePhasesPass(block=(2048,))], lift(SOFTMAX))
    assert isinstance(caught.value, PtxError)
