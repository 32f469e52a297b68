"""The two commands as users run them, on small kernels."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from xdsl_ptx import lift
from xdsl_ptx.analyses.gemm.gemms import find_gemms
from xdsl_ptx.analyses.gemm.phases import find_phases
from xdsl_ptx.dialects import ptx
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.runtime.taps import Tap
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.nvcc import find_cuda_tool
from xdsl_ptx.tools.runner import Runner

KERNELS = Path(__file__).parents[1] / "kernels/ptx"

# Every width of register goes in and comes out, and there are three ways on.
MIXED = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry mixed(.param .u64 data) .reqntid 64 {
  .reg .pred %p<4>;
  .reg .b16 %h<2>;
  .reg .b32 %r<3>;
  .reg .f32 %f<2>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd0, [data];
  mov.u32 %r0, %tid.x;
  mad.wide.u32 %rd1, %r0, 16, %rd0;
  ld.global.u64 %rd2, [%rd1];
  ld.global.u16 %h0, [%rd1+8];
  ld.global.f32 %f0, [%rd1+12];
  setp.gt.f32 %p0, %f0, 0.0;
  xor.b64 %rd3, %rd2, 0x100000001;
  selp.b16 %h1, %h0, 77, %p0;
  add.f32 %f1, %f0, %f0;
  setp.lt.u16 %p1, %h0, 30000;
  setp.lt.u16 %p2, %h0, 9000;
  @%p2 ret;
  @%p0 bra other;
  st.global.u64 [%rd1], %rd3;
other:
  st.global.u16 [%rd1+8], %h1;
  @%p1 st.global.f32 [%rd1+12], %f1;
  ret;
}
"""
LAUNCH = """
grid = 1
block = 64
[[args]]
name = "data"
type = "f32"
shape = [64, 4]
random = { seed = 1 }
"""
CUDA = """
#include "mine.cuh"
__device__ void mine_body(const mine_in &in, mine_out &out) {
  out.rd3 = in.rd2 ^ 0x100000001;
  out.h1 = in.p0 ? in.h0 : 77;
  out.f1 = 2 * in.f0;
  out.p1 = in.h0 < 30000;
  out.exit = in.h0 < 9000 ? 1 : in.p0 ? 2 : 0;
}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """In a folder with k.ptx, k.toml and a cut named `mine`; gives the status and all output."""

    def run(command: str) -> tuple[int, str]:
        status = main(command.split())
        return status, "".join(capsys.readouterr())

    folder = tmp_path / "a $b `c`"
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("k.ptx").write_text(MIXED)
    Path("k.toml").write_text(LAUNCH)
    Path("mine.cu").write_text(CUDA)
    assert run("cut k.ptx --statements 8-14 --name mine -o .")[0] == 0
    return run


def edit(name: str, old: str, new: str) -> None:
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_the_starting_point_works(run):
    status, output = run("splice k.ptx --recipe mine.toml --launch k.toml -o out.ptx")
    assert (status, output.split()[0]) == (0, "identical")
    text = Path("out.ptx").read_text()
    assert "call" not in text and "mov.b16 %mine$h0, %h0;" in text


def test_json(run):
    found = json.loads(run("cut k.ptx --lines 18-24 --format json")[1])
    assert found["statements"] == [8, 14]
    assert [(port["register"], port["type"]) for port in found["outputs"]] == [
        ("%rd3", "b64"),
        ("%h1", "b16"),
        ("%f1", "f32"),
        ("%p1", "pred"),
    ]
    assert found["result_words"] == 6
    assert found["exits"] == [{"line": 25}, {"line": None}, {"line": 27}]


@pytest.mark.parametrize("options", ["", "--extern mine", "--extern mine --returns shared"])
def test_cuda_bodies(run, options):
    command = f"splice k.ptx --recipe mine.toml --with mine.cu {options} --launch k.toml -o out.ptx"
    status, output = run(command)
    assert status == 0, output
    steps = ["ptxas -c -arch=sm_80 out.ptx -o out.o"]
    if options:
        assert ".extern .func" in Path("out.ptx").read_text()
        macro = "-DXDSL_PTX_RETURNS_SHARED" * ("shared" in options)
        steps += [
            f"nvcc -rdc=true -cubin -arch=sm_80 {macro} mine.cu -o mine.cubin",
            "nvlink -arch=sm_80 out.o mine.cubin -o linked.cubin",
        ]
    for tool, *arguments in map(str.split, steps):
        subprocess.run([find_cuda_tool(tool), *arguments], check=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "status", "message"),
    [
        ("mine.ptx", "mine_results[24]", "mine_results[20]", 2, "returns 20 bytes"),
        ("mine.ptx", "\n)", ", .param .b32 more)", 2, "takes 5 parameters"),
        ("mine.ptx", "results+12]", "results+8]", 2, "never returns %f1, at byte 12"),
        ("mine.ptx", ", 77,", ", 78,", 1, "statements 8-14 gives wrong results in 1 of its 5"),
        ("mine.ptx", "\tret;", "trap;", 1, "the spliced kernel fails at 'trap;'"),
        ("mine.ptx", "sm_80", "sm_90", 2, "the body is for sm_90"),
        ("k.ptx", "30000", "30001", 2, "mine.toml:4:1: error: sha256: the recipe is for another"),
        ("k.ptx", "mixed", "other", 2, "the recipe is for the kernel 'mixed'"),
        ("mine.toml", "format = 1", "format = 2", 2, "reads only format 1"),
    ],
)
def test_failures_write_nothing(run, file, old, new, status, message):
    edit(file, old, new)
    Path("out.ptx").write_text("precious")
    found = run("splice k.ptx --recipe mine.toml --launch k.toml -o out.ptx")
    assert found[0] == status and message in found[1], found
    assert Path("out.ptx").read_text() == "precious"


def test_a_recipe_outlives_comments_and_line_ends(run):
    Path("k.ptx").write_bytes(b"// a note\r\n" + MIXED.replace("\n", "\r\n").encode())
    assert run("splice k.ptx --recipe mine.toml")[0] == 0


def test_cut_keeps_an_edited_body(run):
    edit("mine.ptx", ", 77,", ", 78,")
    status, output = run("cut k.ptx --statements 8-14 --name mine -o .")
    assert status == 2 and "--force" in output
    assert ", 78," in Path("mine.ptx").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "name a cut"),
        ("--statements 8", "needs one of"),
        ("--statements 8-9 --tap --statements 9 --tap", "overlap"),
        ("--statements 9-8 --tap", "expected statements"),
        ("--statements 8-99 --tap", "has statements 1 to 19"),
        ("--statements 8 --extern 3d", "cannot name a function"),
        ("--statements 8 --extern mixed", "already stands for"),
        ("--recipe mine.toml --returns shared", "only a call"),
        ("--recipe mine.toml --with k.ptx", "no device function"),
        ("--recipe mine.toml --with absent.cu", "absent.cu"),
    ],
)
def test_bad_requests(run, options, message):
    status, output = run(f"splice k.ptx {options} -o out.ptx")
    assert status == 2 and message in output
    assert not Path("out.ptx").exists()


def test_an_untested_cut_is_reported(run):
    edit("k.ptx", "9000", "65535")
    edit("k.toml", "random = { seed = 1 }", "fill = 1")
    output = run("splice k.ptx --statements 15 --extern f --launch k.toml -o out.ptx")[1]
    assert "no thread of this launch comes through statement 15" in output


def test_a_tap_in_a_loop_gives_the_emulators_matrices(run):
    kernel, launch = KERNELS / "tl_flash_mma.ptx", KERNELS / "tl_flash_mma.toml"
    shutil.copy(kernel, "k.ptx")
    shutil.copy(launch, "k.toml")
    module = lift(kernel.read_text())
    function = ptx.find_entry(module)
    phase = find_phases(function)[0].multiplies
    steps = [step for step in find_gemms(function)[0].steps if step.op in phase]
    Runner().run(module, read_launch(launch), observer := Tap(steps))
    seen = observer.matrices(steps)

    assert run("splice k.ptx --phases 1 --tap --launch k.toml -o out.ptx")[0] == 0
    tapped = np.load("out.taps.npz")
    trips = int(tapped["phase_1/passes"].max())
    found = tapped["phase_1/phase_1_d"]
    assert trips > 1 and np.isnan(found[trips:]).all()
    np.testing.assert_array_equal(found[:trips].swapaxes(0, 1).reshape(seen.d.shape), seen.d)

    output = run("splice k.ptx --phases 1 --tap --trips 1 --launch k.toml -o out.ptx")[1]
    assert f"holds only the first 1 of {trips} passes" in output


def test_regenerate(run):
    shutil.copy(KERNELS / "cu_softmax_mma_half2.ptx", "k.ptx")
    shutil.copy(KERNELS / "cu_softmax_mma_half2.toml", "k.toml")
    status, output = run("splice k.ptx --phases 1 --epilogue --regenerate --launch k.toml -o o.ptx")
    assert status == 0 and re.search(r"regenerated [1-9]\d* of \d+ instructions\nidentical", output)
