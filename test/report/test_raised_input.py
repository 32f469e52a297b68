"""A raised file reports and checks as its PTX does, and follows edits."""

from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.context import Context
from xdsl_ptx.passes.raising.recognise_phases import RecognisePhasesPass
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.common import load
from xdsl_ptx.tools.report import report

KERNELS = Path(__file__).parents[1] / "kernels" / "ptx"
FIELDS = {
    "phases": ("index", "mma", "lines", "statements", "gemms"),
    "gemms": ("m", "n", "k", "phases", "lines", "steps", "structure", "loop"),
}
CALLER = """
.version 8.0
.target sm_80
.address_size 64
.func multiply(.param .u64 q) {
  .reg .b32 %r<3>; .reg .f32 %f<4>; .reg .b64 %rd;
  ld.param.u64 %rd, [q];
  ld.global.v2.b32 {%r0, %r1}, [%rd];
  ld.global.b32 %r2, [%rd+8];
  ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%rd+16];
  mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, {%r0, %r1}, {%r2},
    {%f0, %f1, %f2, %f3};
  st.global.v4.f32 [%rd+16], {%f0, %f1, %f2, %f3};
  ret;
}
.entry k(.param .u64 p) {
  .reg .b64 %rd;
  ld.param.u64 %rd, [p];
  { .param .u64 a; st.param.u64 [a], %rd; call.uni multiply, (a); }
  ret;
}
"""


def raised(name, folder, edit=lambda text: text):
    module = load(KERNELS / f"{name}.ptx")
    RecognisePhasesPass().apply(Context(), module)
    (path := folder / "k.mlir").write_text(edit(str(module)))
    return path


@pytest.mark.parametrize(
    "name", ["tl_pipelined_matmul", "cu_flash_mma", "cu_flash_wgmma", "cu_miss_other_row"]
)
def test_the_reports_agree(name, tmp_path):
    (ours,) = report(load(raised(name, tmp_path), keep_tiles=True))["kernels"]
    (theirs,) = report(load(KERNELS / f"{name}.ptx"))["kernels"]
    for part, fields in FIELDS.items():
        rows = [[[row[field] for field in fields] for row in k[part]] for k in (ours, theirs)]
        assert rows[0] == rows[1]
    for part in (
        "idioms",
        "near_misses",
        "epilogues",
        "coverage",
        "findings",
        "dataflow",
        "copies",
    ):
        assert ours[part] == theirs[part], part


def test_an_edited_name_is_reported_unless_it_is_a_known_and_wrong_one(tmp_path):
    def kinds(kind):
        path = raised("tl_relu_matmul", tmp_path, lambda text: text.replace('"relu"', f'"{kind}"'))
        (kernel,) = report(load(path, keep_tiles=True))["kernels"]
        return [idiom["kind"] for idiom in kernel["idioms"]]

    assert (kinds("my_ramp"), kinds("silu")) == (["my_ramp"], ["relu"])


def test_check_gives_the_source_lines(tmp_path, capsys):
    said = []
    for path in (KERNELS / "cu_miss_partial_row.ptx", raised("cu_miss_partial_row", tmp_path)):
        assert main(["check", str(path)]) == 1
        said.append(capsys.readouterr().out.replace(str(path), ""))
    assert said[0] == said[1] and "partial_reduction" in said[0]


def test_a_kernel_has_the_gemms_of_the_functions_that_it_calls():
    module = xdsl_ptx.lift(CALLER)
    before = xdsl_ptx.emit(module)
    (kernel,) = report(module, "k")["kernels"]
    (gemm,) = kernel["gemms"]
    assert (gemm["m"], gemm["n"], gemm["k"], gemm["cut"]) == (16, 8, 8, None)
    assert [buffer["name"] for buffer in kernel["buffers"]] == ["p"]
    assert xdsl_ptx.emit(module) == before
