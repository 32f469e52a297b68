"""`decompile` and `report --launch` on compiled kernels, as a user runs them."""

import json
import re
import runpy
import time
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl_ptx import PtxError, read_launch
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.tools import decompile as command
from xdsl_ptx.tools import run_options
from xdsl_ptx.tools.cli import main

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "test" / "kernels" / "ptx"
FORMULAS = {
    "cu_flash_mma": "out[32, 32] = softmax(scale * q @ k.T) @ vt.T",
    "cu_flash_wgmma": "out[64, 16] = softmax(0.25 * q @ k.T) @ vt.T",
    "cu_gelu_tanh_wmma": "out[32, 16] = gelu_tanh(alpha * a @ b.T)",
    "cu_relu_in_pack": "out[32, 16] = relu(x @ w1.T + bias) @ w2.T",
    "cu_rms_norm_bf16": "y[2, 512] = rms_norm(x) * gain",
    "cu_silu_gate": "y[2, 150] = silu(x#1) * x#2",
    "cu_softmax_block": "y[2, 256] = softmax(scale * x)",
    "tl_flash_wgmma": "out[128, 16] = softmax(scale * q @ k.T + causal_mask) @ v",
    "tl_sigmoid_tf32": "out[16, 16] = sigmoid(a @ b + bias[:, None])",
    "tl_miss_sigmoid_sign": "y[2, 128] = 1 / (1 - exp(-x))",
}
CHASE = """.version 8.0
.target sm_80
.address_size 64
.entry chase(.param .u64 x) {
    .reg .pred p; .reg .b32 i; .reg .b64 a;
    ld.param.u64 a, [x];
    atom.global.exch.b32 i, [a], 1;
    st.global.u32 [a + 4], i;
}
"""


def files(name):
    return [str(KERNELS / f"{name}.ptx"), "--launch", str(KERNELS / f"{name}.toml")]


def decompiled(path, to="numpy"):
    module = xdsl_ptx.lift(path.with_suffix(".ptx").read_text())
    return xdsl_ptx.decompile(module, path.with_suffix(".toml"), to)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_kernel_becomes_a_page_with_its_formula(name):
    result = decompiled(KERNELS / name)
    assert FORMULAS[name] in result.formula.split("; ")
    assert result.text.count("\n") <= 90
    assert max(map(len, result.text.splitlines())) <= 100
    assert max(result.errors.values()) < 1e-3


def test_the_file_holds_for_other_sizes_and_asserts_the_rest(tmp_path, capsys):
    assert main(["decompile", *files("tl_pipelined_matmul"), "-o", str(tmp_path / "k.py")]) == 0
    assert re.search(r"fresh data in every block: relative error \d", capsys.readouterr().err)
    program = runpy.run_path(str(tmp_path / "k.py"))["run"]
    a, b = np.random.default_rng(0).normal(size=(2, 208, 208)).astype(np.float16)
    a, out = a[:80].copy(), np.zeros((80, 208), np.float16)
    args = {"a": a, "b": b, "out": out, "m": 80, "n": 208, "k": 208}
    program(args, (8, 1, 1))
    np.testing.assert_allclose(out, a.astype(float) @ b, atol=0.05)
    for broken in {"k": 203}, {"m": -16}:
        with pytest.raises(AssertionError):
            program(args | broken, (8, 1, 1))


def test_the_readme_quotes_the_example_and_its_program():
    readme, example = (ROOT / "README.md").read_text(), ROOT / "examples" / "linear.ptx"
    source, python = re.search(r"```\n(cp.*?)```.*?```python\n(.*?)```", readme, re.S).groups()
    words = " ".join(example.read_text().split())
    assert [line for line in source.splitlines() if line.rstrip("…") not in words] == []
    lines = decompiled(example).text.splitlines()
    assert [line for line in python.splitlines() if line not in lines] == []


def test_the_mlir_parses_and_keeps_the_order_of_sums(parse_program):
    program = parse_program(decompiled(KERNELS / "cu_flash_wgmma", "mlir").text)
    sums = [op.reduction.data for op in program.walk() if isinstance(op, tile.ReduceOp)]
    assert program.signature.data.exact and any(x.combiner == "add" and x.order for x in sums)


def test_the_report_has_the_program(capsys):
    assert main(["report", *files("cu_relu_in_pack"), "--format", "json"]) == 0
    program = json.loads(capsys.readouterr().out)["kernels"][0]["program"]
    assert program["formula"] == FORMULAS["cu_relu_in_pack"]
    assert [gemm["block_tile"][0] for gemm in program["gemms"]] == [32, 32]
    assert {idiom["kind"] for idiom in program["idioms"]} == {"bias", "relu"}
    assert [x["buffer"] for x in program["buffers"] if x["use"] == "written"] == ["out"]


def test_what_cannot_be_raised_is_refused_with_its_line(tmp_path, capsys):
    (tmp_path / "k.ptx").write_text(CHASE)
    launch = 'grid = [1]\nblock = [1]\nargs = [{ name = "x", type = "u32", shape = [2] }]'
    (tmp_path / "k.toml").write_text(launch)
    given = [str(tmp_path / "k.ptx"), "--launch", str(tmp_path / "k.toml")]
    assert main(["decompile", *given, "-o", str(tmp_path / "k.py")]) == 2
    assert re.search(r"k\.ptx:7: error: cannot decompile", capsys.readouterr().err)
    assert not (tmp_path / "k.py").exists()
    (kernel,) = xdsl_ptx.report(CHASE, launch=read_launch(tmp_path / "k.toml"))["kernels"]
    assert kernel["program"] is None and kernel["program_error"].startswith("line 7: ")


def test_a_wrongly_raised_program_is_not_written(monkeypatch, tmp_path, capsys):
    text = (KERNELS / "cu_leaky_relu.ptx").read_text()
    other = xdsl_ptx.lift(text.replace("0f3C23D70A", "0f3CA3D70A"))  # A slope of 0.02 for 0.01.
    honest = command.candidate_programs
    monkeypatch.setattr(
        command, "candidate_programs", lambda _, launch: honest(ptx.find_entry(other, None), launch)
    )
    assert main(["decompile", *files("cu_leaky_relu"), "-o", str(tmp_path / "k.py")]) == 2
    assert re.search(r"relu\.ptx:\d+: error: .* fails its check", capsys.readouterr().err)
    assert not (tmp_path / "k.py").exists()


def test_a_program_that_is_wrong_for_other_sizes_asserts_its_own(monkeypatch):
    honest = command.candidate_programs

    def without_the_last_edge(*given):
        program = next(honest(*given))
        (write,) = (op for op in program.walk() if isinstance(op, tile.WriteOp))
        view, rows = write.view.owner, arith.ConstantOp.from_int_and_width(112, IndexType())
        Rewriter.insert_op(rows, InsertPoint.before(view))
        view.operands[2] = rows.result
        return [program]

    assert "Smaller sizes match too" in decompiled(KERNELS / "tl_pipelined_matmul").text.replace(
        "\n", " "
    )
    monkeypatch.setattr(command, "candidate_programs", without_the_last_edge)
    assert (
        "assert m == 112 and n == 96 and k == 144"
        in decompiled(KERNELS / "tl_pipelined_matmul").text
    )


def test_bad_requests(capsys):
    given = files("cu_leaky_relu")
    assert main(["decompile", *given, "-o", given[-1]]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert main(["report", *given, "--block", "96"]) == 2
    assert "the launch has a block of" in capsys.readouterr().err
    with pytest.raises(PtxError, match="not 'cuda'"):
        decompiled(KERNELS / "cu_leaky_relu", "cuda")


def test_long_work_shows_its_stage(monkeypatch, capsys):
    monkeypatch.setattr(run_options, "_QUIET_SECONDS", 0)
    shown, deadline = "", time.monotonic() + 30
    with run_options.stages("reading") as stage:
        stage("tracing")
        while not shown and time.monotonic() < deadline:
            time.sleep(0.05)
            shown = capsys.readouterr().err
    assert shown.startswith("tracing, ")
