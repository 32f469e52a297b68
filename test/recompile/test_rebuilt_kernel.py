"""A rebuilt kernel gives the original's bytes, by its new body only where its assumptions hold."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.dialects.ptx import find_entry
from xdsl_ptx.passes.refit.fit import protect_register_operands
from xdsl_ptx.runtime.arguments import Pointer
from xdsl_ptx.runtime.emulator.observer import Observer
from xdsl_ptx.tools.runner import Runner

EXAMPLES = Path(__file__).parents[2] / "examples"


class Bodies(Observer):
    """Notes with which instruction each block multiplies."""

    def __init__(self):
        self.opcodes = {}

    def watches(self, op):
        return op.opcode in ("mma", "wgmma")

    def multiplied(self, product):
        self.opcodes |= dict.fromkeys(product.threads.grid_block.tolist(), product.op.opcode)


@pytest.fixture(scope="module")
def linear():
    pytest.importorskip("triton")
    original = xdsl_ptx.lift((EXAMPLES / "linear.ptx").read_text())
    launch = xdsl_ptx.read_launch(EXAMPLES / "linear.toml")
    result = xdsl_ptx.optimise(original, launch=launch)
    return original, launch, result, xdsl_ptx.lift(xdsl_ptx.emit(result.module))


def test_the_account(linear):
    _, _, result, _ = linear
    assert result.changed and result.comparison.identical
    assert result.rebuilt.startswith("3 stages, 2 steps of k to an iteration")
    assert "chosen because the kernel streams tiles through shared memory" in str(result)


def test_a_kernel_that_gives_registers_back_is_not_rebuilt(linear):
    text = (EXAMPLES / "linear.ptx").read_text().replace(".target sm_80", ".target sm_90a")
    text = text.replace("ret;", "setmaxnreg.dec.sync.aligned.u32 96;\nret;")
    result = xdsl_ptx.optimise(xdsl_ptx.lift(text), launch=linear[1])
    assert not result.changed and "not rebuilt: setmaxnreg on line" in str(result)


@pytest.mark.parametrize(
    "changes, opcodes",
    [
        pytest.param({"k": 64}, ["wgmma", "wgmma"], id="another depth"),
        pytest.param({"k": 64, "m": 201}, ["wgmma", "mma"], id="an edge block"),
        pytest.param({"k": 96}, ["mma", "mma"], id="an odd number of steps"),
        pytest.param({"k": 64, "n": 126}, ["mma"], id="an unaligned stride"),
        pytest.param({"k": 64, "y": 4}, ["mma"], id="an unaligned pointer"),
        pytest.param({"k": 64, "m": 1 << 30}, ["mma"], id="a huge size"),
        pytest.param({"k": 64, "grid": (1 << 20, 2, 1)}, ["mma"], id="a huge grid"),
        pytest.param({"k": 64, "block": (64, 2, 1)}, ["mma"], id="another block"),
    ],
)
def test_a_broken_assumption_gives_the_original(linear, changes, opcodes):
    original, launch, _, rebuilt = linear
    args = dict(zip(launch.names.values(), launch.args, strict=True))
    args |= {name: np.int32(changes[name]) for name in "mnk" if name in changes}
    args["y"] = Pointer(args["y"], changes.get("y", 0))
    shapes = {name: changes[name] for name in ("grid", "block") if name in changes}
    launch, bodies = replace(launch, args=[*args.values()], **shapes), Bodies()
    # With another block the original reads stages that it has only half filled.
    runner = Runner(blocks=range(len(opcodes)), check_races="block" not in changes)
    expected, found = runner.run(original, launch), runner.run(rebuilt, launch, bodies)
    assert [bodies.opcodes[n] for n in runner.blocks] == opcodes
    assert expected.buffers["y"].any()
    assert found.buffers["y"].tobytes() == expected.buffers["y"].tobytes()


SCALE = """
.version 8.0
.target sm_80
.address_size 64
.entry scale(.param .u64 x, .param .u64 y, .param .f32 factor) {
  .reg .pred %p; .reg .b32 %t, %s, %v; .reg .b64 %x, %y;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.f32 %s, [factor];
  mov.u32 %t, %tid.x; mad.wide.u32 %x, %t, 4, %x; mad.wide.u32 %y, %t, 4, %y;
  setp.eq.f32 %p, %s, 0f00000000;
  @%p bra ZERO;
  bar.sync 0;
  ld.global.f32 %v, [%x]; mul.f32 %v, %v, %s; st.global.f32 [%y], %v;
  ret;
ZERO:
  st.global.f32 [%y], 0f3F800000;
  ret;
}
"""
SCALE_LAUNCH = """
format = 1
grid = [1]
block = [32]
args = [
  { name = "x", type = "f32", shape = 32, random = { seed = 1 } },
  { name = "y", type = "f32", shape = 32, output = true },
  { name = "factor", type = "f32", value = 3.0 },
]
"""


def test_an_assumption_about_a_float_is_tested(tmp_path):
    (path := tmp_path / "scale.toml").write_text(SCALE_LAUNCH)
    launch = xdsl_ptx.read_launch(path)
    result = xdsl_ptx.optimise(xdsl_ptx.lift(SCALE), launch=launch, method="rebuild", force=True)
    assert result.rebuilt, result
    x, rebuilt = launch.buffers["x"], xdsl_ptx.lift(xdsl_ptx.emit(result.module))
    for factor, expected in (2, 2 * x), (0, np.ones_like(x)):
        y = np.zeros_like(x)
        xdsl_ptx.launch(rebuilt, "scale", 1, 32, [x, y, np.float32(factor)])
        assert (y == expected).all()


@pytest.mark.parametrize("a, waits", [("{%a, %a, %a, %a}", ["0"]), ("%desc", ["1", "1"])])
def test_no_operand_in_registers_stays_in_flight(a, waits):
    transposes = "0" if "{" in a else "0, 0"
    step = f"""
      wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16
        {{%d0, %d1}}, {a}, %desc, 1, 1, 1, {transposes};
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;"""
    module = xdsl_ptx.lift(f"""
    .version 8.0
    .target sm_90a
    .entry k() {{
      .reg .pred %p; .reg .b32 %a, %d<2>; .reg .b64 %desc;
      AGAIN: wgmma.fence.sync.aligned; {step} {step}
      @%p bra AGAIN;
      ret;
    }}""")
    protect_register_operands(find_entry(module))
    assert re.findall(r"wait_group\S* (\d)", xdsl_ptx.emit(module)) == waits
