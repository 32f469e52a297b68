"""Inlined calls compute the same bits, assemble, and show their GEMMs to the kernel."""

import subprocess
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl.context import Context
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.passes.cleanup.inline import InlinePass, inline_calls
from xdsl_ptx.passes.raising.recognise_phases import RecognisePhasesPass

HERE = Path(__file__).parent
HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


@pytest.fixture(scope="module", params=["-O3", "-G"])
def compiled(request, tmp_path_factory):
    nvcc = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc")
    output = tmp_path_factory.mktemp("calls") / "k.ptx"
    options = ["-ptx", "-arch=sm_80", request.param]
    subprocess.run([nvcc, *options, HERE / "calls.cu", "-o", output], check=True)
    return output.read_text()


def result(module, entry):
    data = np.random.default_rng(0).normal(size=1024).astype(np.float16)
    xdsl_ptx.launch(module, entry, 1, 32, [data])
    return data.tobytes()


def callees(function):
    return {op.sources[0].name for op in function.walk() if isinstance(op, ptx.CallOp)}


def test_compiled_functions(compiled, reparsed, machine_code):
    module = xdsl_ptx.lift(compiled)
    InlinePass().apply(Context(), module)
    text = xdsl_ptx.emit(reparsed(module))
    machine_code(text)
    for entry, recursive in (("mixed", {"_Z9fibonaccii"}), ("layer", set())):
        assert callees(ptx.find_entry(module, entry)) == recursive
        assert result(xdsl_ptx.lift(text), entry) == result(xdsl_ptx.lift(compiled), entry)


def test_recognition_follows_calls(compiled):
    module = xdsl_ptx.lift(compiled)
    RecognisePhasesPass().apply(Context(), module)
    ops = list(ptx.find_entry(module, "layer").walk())
    depths = [op.grid[2] for op in ops if isinstance(op, tile.ProductOp)]
    assert sum(depths) == 2
    if "debug" not in compiled:
        assert depths == [2]
        assert [op.meaning.data.kind for op in ops if isinstance(op, tile.ActivationOp)] == ["relu"]
    assert result(module, "layer") == result(xdsl_ptx.lift(compiled), "layer")


def test_registers_guards_and_partial_accesses(machine_code):
    source = f"""{HEADER}
    .func (.reg .b32 r) odd(.reg .b32 x, .param .b64 y) {{
        .reg .pred p; .reg .b32 h;
        ld.param.s8 r, [y+1]; setp.lt.u32 p, x, 9; @p ret;
        ld.param.u16 h, [y+6]; setp.lt.u32 p, x, 20; @p ld.param.b32 h, [y]; add.s32 r, h, x; }}
    .func (.param .b32 r) bytes(.param .b32 x) {{
        .reg .pred p; .reg .b32 v;
        ld.param.b32 v, [x]; st.param.b32 [r], -1; setp.lt.s32 p, v, 0;
        @!p bra done; st.param.b8 [r+2], v;
        done: ret; }}
    .entry k(.param .u64 data) {{
        .reg .pred p; .reg .b32 t, a, b; .reg .b64 at, w;
        ld.param.u64 at, [data]; mov.u32 t, %tid.x; mad.wide.u32 at, t, 8, at;
        ld.global.b64 w, [at]; setp.ne.u32 p, t, 12; mov.b32 a, 7;
        @p call (a), odd, (t, w);
        call (b), bytes, (a);
        st.global.v2.b32 [at], {{a, b}}; }}"""
    module = xdsl_ptx.lift(source)
    assert inline_calls(ptx.find_entry(module))
    module.verify()
    assert not callees(ptx.find_entry(module)) and not ptx.find_entry(module).variables
    machine_code(xdsl_ptx.emit(module))
    assert result(module, "k") == result(xdsl_ptx.lift(source), "k")


def test_calls_that_stay(machine_code):
    module = xdsl_ptx.lift((HERE.parent / "ptx/constructs/calls.ptx").read_text())
    kernel = ptx.find_entry(module)
    inline_calls(kernel)
    module.verify()
    machine_code(xdsl_ptx.emit(module), "-c")
    targets = [op.sources[0] for op in kernel.walk() if isinstance(op, ptx.CallOp)]
    assert {x.name for x in targets if isinstance(x, ptx.Symbol)} == {"factorial", "vprintf"}
    assert sum(not isinstance(x, ptx.Symbol) for x in targets) == 3


def test_a_name_of_the_kernel_does_not_capture_one_of_the_callee():
    module = xdsl_ptx.lift(f"""{HEADER}
    .global .b32 x;
    .func f() {{ st.global.b32 [x], 1; }}
    .entry k(.param .b32 x) {{ call f; }}""")
    assert not inline_calls(ptx.find_entry(module))
