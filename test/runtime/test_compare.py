"""`compare` and `run`, from Python and from the command line."""

import sys
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.analyses.gemm.phases import find_phases
from xdsl_ptx.dialects import ptx
from xdsl_ptx.runtime.launch_file import Launch, read_launch
from xdsl_ptx.tools import run_options
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.comparison import compare

EXAMPLES = Path(__file__).parents[2] / "examples"
KERNELS = Path(__file__).parents[1] / "kernels" / "ptx"

UNARY = """.version 8.0 .target sm_90 .address_size 64
.entry k(.param .u64 data) {{
.reg .pred %p; .reg .b32 %t, %x; .reg .b64 %at; ld.param.u64 %at, [data]; mov.u32 %t, %tid.x;
mad.wide.u32 %at, %t, 4, %at; ld.global.f32 %x, [%at]; {}; st.global.f32 [%at], %x; ret; }}"""


def compare_bodies(first, second, outputs=()):
    data = np.arange(1, 9, dtype=np.float32).reshape(2, 4)
    launch = Launch(None, (1, 1, 1), (8, 1, 1), [data], {"x": data}, outputs=frozenset(outputs))
    return compare(*(xdsl_ptx.lift(UNARY.format(body)) for body in (first, second)), launch)


def test_equal_by_other_means():
    comparison = compare_bodies("add.f32 %x, %x, %x", "mul.f32 %x, %x, 2.0")
    assert str(comparison) == "identical\n  x: all 8 elements equal"


def test_share_largest_error_and_first_difference():
    comparison = compare_bodies("neg.f32 %x, %x", "min.f32 %x, %x, 6.0; neg.f32 %x, %x")
    (buffer,) = comparison.buffers
    assert not comparison.identical
    assert (buffer.equal, buffer.largest_error, buffer.first_difference) == (6, 2.0, (1, 2))
    assert "75.00% equal" in str(buffer) and "-7.0 (0xc0e00000) against -6.0" in str(buffer)


@pytest.mark.parametrize(("bits", "error"), [("0x80000000", 0), ("0x7fffffff", np.inf)])
def test_bits_are_compared_and_not_values(bits, error):
    comparison = compare_bodies("mov.b32 %x, 0", f"mov.b32 %x, {bits}")
    assert not comparison.identical and comparison.buffers[0].largest_error == error


@pytest.mark.parametrize(
    ("body", "outputs", "warning"),
    [
        ("mov.b32 %t, 0", (), "change no buffer"),
        ("mov.b32 %t, 0", ("x",), "'x' is unwritten"),
        ("mov.f32 %x, 0.5", (), "'x' is the constant 0.5"),
        ("mov.b32 %x, -1", (), "'x' receives only NaN"),
    ],
)
def test_vacuous_comparisons(body, outputs, warning):
    comparison = compare_bodies(body, body, outputs)
    assert comparison.identical and warning in str(comparison)


def test_a_difference_is_not_blamed_on_an_earlier_phase():
    text, launch = (EXAMPLES / "mlp_fp8.ptx").read_text(), read_launch(EXAMPLES / "mlp_fp8.toml")
    broken = "min.f32".join(text.rsplit("max.f32", 1))
    line = text[: text.rindex("max.f32")].count("\n")
    phases = find_phases(ptx.find_entry(xdsl_ptx.lift(text)))
    following = next(phase.index for phase in phases if phase.first.line > line)
    comparison = compare(xdsl_ptx.lift(text), xdsl_ptx.lift(broken), launch)
    assert comparison.phase == following > 1 and "A already differs" in comparison.diagnosis


def command(name, *args):
    files = EXAMPLES / "banded.ptx", *args
    return main([name, *map(str, files), "--launch", str(EXAMPLES / "banded.toml")])


def test_exit_statuses(tmp_path, capsys):
    text = (EXAMPLES / "banded.ptx").read_text()
    other = tmp_path / "other.ptx"
    other.write_text(text.replace(".f32.f16.f16.f32", ".f32.bf16.bf16.f32"))
    assert command("compare", EXAMPLES / "banded.ptx") == 0
    assert command("compare", other) == 1
    assert command("compare", tmp_path / "absent.ptx") == 2
    assert command("run", "--tap", 99, "-o", tmp_path / "out") == 2
    assert not (tmp_path / "out").exists()
    out, err = capsys.readouterr()
    assert out.startswith("identical") and "first difference in phase 1" in out
    assert "absent.ptx" in err and "there is no phase 99" in err


@pytest.mark.parametrize("kernel", [EXAMPLES / "mlp_f16", KERNELS / "cu_softmax_wgmma"])
def test_taps_are_plain_matrices(tmp_path, kernel):
    launch = ["--launch", f"{kernel}.toml", "-o", str(tmp_path)]
    assert main(["run", f"{kernel}.ptx", *launch, "--tap", "1"]) == 0
    a, b, c, d, where = (np.load(tmp_path / f"phase1.{name}.npy") for name in [*"abcd", "where"])
    assert len(np.unique(where, axis=0)) == len(d) and d.std() > 0.1
    np.testing.assert_allclose(a @ b + c, d, atol=0.02)


def test_run_saves_outputs_and_spares_inputs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_options, "_QUIET_SECONDS", 0)
    Path("k.ptx").write_text(UNARY.format("neg.f32 %x, %x"))
    Path("k.toml").write_text('grid = 1\nblock = 2\nargs = [{name="x", type="f32", file="x.npy"}]')
    np.save("x.npy", np.float32([1, 2]))
    assert main(["run", "k.ptx", "--launch", "k.toml"]) == 0
    assert main(["run", "k.ptx", "--launch", "k.toml", "-o", "."]) == 2
    assert np.load("out/x.npy").tolist() == [-1, -2] and np.load("x.npy").tolist() == [1, 2]
    assert "0 of 1 blocks done" in capsys.readouterr().err


def test_cuda_without_its_bindings(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    assert command("run", "--device", "cuda") == 2
    assert "xdsl-ptx[cuda]" in capsys.readouterr().err


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a card")
def test_cuda_without_a_card(capsys):
    pytest.importorskip("cuda.bindings")
    assert command("run", "--device", "cuda") == 2
    assert "no CUDA card" in capsys.readouterr().err
