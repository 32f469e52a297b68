"""Binaries as input, listing kernels, and choosing one by a part of its name."""

import gzip
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx import PtxError
from xdsl_ptx.dialects import ptx
from xdsl_ptx.dialects.ptx.names import choose_kernel, parameter_types, short_name
from xdsl_ptx.frontends import binaries
from xdsl_ptx.frontends.outline import only_kernel, outline
from xdsl_ptx.tools.cli import main

TEST = Path(__file__).parents[1]
SOURCE = r"""
namespace demo {
__device__ __noinline__ float twice(float x) { return x + x; }
template <int N> __global__ void scale(float *x) { x[threadIdx.x] = twice(x[threadIdx.x]) * N; }
template __global__ void scale<2>(float *);
template __global__ void scale<3>(float *);
__global__ void product(const unsigned *a, float *d) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, "
        "{%0,%1,%2,%3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(*a));
}
}
"""
LAUNCH = """entry = "scale<3>"
grid = 1
block = 2
args = [{ name = "x", type = "f32", values = [1, 2] }]
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, nvcc = tmp_path_factory.mktemp("binaries"), binaries.find_cuda_tool("nvcc")
    (folder / "k.cu").write_text(SOURCE)
    (folder / "k.toml").write_text(LAUNCH)
    targets = "-gencode arch=compute_80,code=compute_80 -gencode arch=compute_90,code=compute_90"
    for command in (
        f"{nvcc} -c -Xcompiler -fPIC {targets} k.cu -o k.o",
        "g++ -shared k.o -o libk.so",
        "ar rc libk.a k.o",
    ):
        subprocess.run(command.split(), cwd=folder, check=True)
    text = xdsl_ptx.emit(ptx.modules_in(xdsl_ptx.lift((folder / "k.o").read_bytes()))[0])
    (folder / "k.ptx").write_text(text)
    for command in (
        "-fatbin -arch=sm_80 --no-compress k.ptx -o k.fatbin",
        "-fatbin -gencode arch=compute_80,code=[sm_80,sm_89] k.ptx -o machine.fatbin",
        "-cubin -arch=sm_80 k.ptx -o k.cubin",
    ):
        subprocess.run([nvcc, *command.split()], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", ["libk.so", "libk.a", "k.o", "k.fatbin", "k.ptx"])
def test_every_container_runs(built, name, tmp_path):
    assert main(["run", f"{built / name}", "--launch", f"{built}/k.toml", "-o", f"{tmp_path}"]) == 0
    assert np.load(tmp_path / "x.npy").tolist() == [6, 12]


def test_list(built, capsys):
    assert main(["list", str(built / "libk.so")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6
    wanted = r"sm_90 +[\d.]+ kB  1 mma.m16n8k8.f16  demo::product\(unsigned int const\*, float\*\)"
    assert sum(bool(re.fullmatch(wanted, line)) for line in lines) == 1
    (kernel,) = xdsl_ptx.list(built / "libk.so", "scale<2>@sm_80")
    assert (kernel.name, kernel.target) == ("void demo::scale<2>(float*)", "sm_80")


def test_one_kernel_is_lifted_with_its_callees_and_still_assembles(built, machine_code):
    module = xdsl_ptx.lift((built / "libk.so").read_bytes(), entry="scale<3>@sm_80")
    assert sorted(short_name(f.symbol) for f in ptx.functions_in(module)) == ["scale", "twice"]
    assert machine_code(xdsl_ptx.emit(module))


@pytest.mark.parametrize("name", ["libk.so", "k.ptx"])
def test_lines_are_those_of_the_text_that_list_prints(built, name, capsys):
    options = [str(built / name), "--entry", "product@sm_80"]
    assert main(["list", *options, "--ptx"]) == 0
    lines = capsys.readouterr().out.split("\n")
    assert main(["report", *options, "--format", "json"]) == 0
    (kernel,) = json.loads(capsys.readouterr().out)["kernels"]
    first = kernel["lines"][0] - 1
    assert ".entry _ZN4demo7product" in lines[first]
    if name == "k.ptx":
        assert (built / name).read_text().split("\n")[first] == lines[first]


def test_xdsl_opt_reads_a_library(built):
    opt = [Path(sys.executable).with_name("xdsl-opt"), "-t", "ptx"]
    whole = subprocess.check_output([*opt, built / "libk.so"], text=True)
    with (built / "libk.so").open("rb") as stream:
        one = subprocess.check_output([*opt, "-f", "ptx{entry=product}"], stdin=stream, text=True)
    assert (whole.count(".entry"), one.count(".entry")) == (6, 2)


@pytest.mark.parametrize(
    ("name", "share", "message"),
    [
        ("machine.fatbin", 1, "only machine code, for sm_80, sm_89, and no PTX"),
        ("k.cubin", 1, "only machine code, for sm_80,"),
        *((name, 0.6, "truncated") for name in ("libk.so", "libk.a", "k.cubin", "k.fatbin")),
        (sys.executable, 1, "holds no CUDA code"),
    ],
)
def test_binaries_without_usable_ptx(built, name, share, message):
    data = (built / name).read_bytes()
    with pytest.raises(PtxError, match=f"^f:1:1: error: .*{message}"):
        xdsl_ptx.lift(data[: int(len(data) * share)], "f")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b".version 8.0"), "a compressed file; unpack it"),
        (b"PK\3\4\x14\0", "a zip archive"),
        (b"\xcf\xfa\xed\xfe\7\0\0\1", "a Mach-O binary"),
        (b"!<thin>\n//", "a thin archive"),
        (bytes(range(1, 99)), "neither PTX text nor"),
    ],
)
def test_foreign_files_are_named(data, message):
    with pytest.raises(PtxError, match=f"^f:1:1: error: this is {message}"):
        xdsl_ptx.lift(data, "f")


def test_a_missing_cuobjdump_is_named(built, monkeypatch):
    monkeypatch.setattr(binaries, "find_cuda_tool", lambda name: None)
    with pytest.raises(PtxError, match=r"pip install 'xdsl-ptx\[binaries\]'"):
        xdsl_ptx.list_kernels(built / "libk.so")


KERNELS = [
    ("_Z5scalePf", "sm_80"),
    ("_Z10scale_rowsPf", "sm_80"),
    ("_ZN4demo4gemmILi128ELi64EEEvPK6__halfi", "sm_80"),
    ("_ZN4demo4gemmILi128ELi32EEEvPK6__halfi", "sm_80"),
    ("_Z5scalePf", "sm_90"),
    ("_Znot_mangled", "sm_90"),
]


@pytest.mark.parametrize(
    ("wanted", "index"),
    [("scale", 4), ("scale@sm_80", 0), ("rows", 1), ("gemm<128,64>", 2), ("Li32", 3), ("not_", 5)],
)
def test_a_part_of_a_name_chooses_a_kernel(wanted, index):
    assert choose_kernel(KERNELS, wanted, None) == index


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("gemm", r"part of 2 names: \n  demo::gemm<128, 64>.*\n  demo::gemm<128, 32>"),
        ("scael_rows", r"no kernel 'scael_rows': the nearest are \n  scale_rows\("),
        ("scale@sm_70", "no PTX for 'sm_70': the input has sm_80, sm_90"),
        (None, "name the kernel.*and 17 more"),
    ],
)
def test_a_miss_lists_names(wanted, message):
    with pytest.raises(PtxError, match=f"(?s){message}"):
        choose_kernel([*KERNELS, *((f"filler{n}", "sm_90") for n in range(20))], wanted, None)


def test_parameter_types():
    assert parameter_types("_Z1kPK6__half4PairIifEi") == [
        "__half const*",
        "Pair<int, float>",
        "int",
    ]
    assert parameter_types("plain") == parameter_types("_Z1kv") == []


def test_the_outline_agrees_with_the_parser():
    files = sorted([*TEST.glob("ptx/constructs/*.ptx"), *TEST.glob("cases/*.ptx")])
    random.Random(0).shuffle(files)
    text = "".join(path.read_text() for path in files)
    lifted = ptx.functions_in(xdsl_ptx.lift(text))
    found = [f for module in outline(text, "f") for f in module.functions if f.has_body]
    assert [(f.symbol, f.is_entry) for f in found] == [(f.symbol, f.is_entry) for f in lifted]
    for symbol in {function.symbol for function in lifted}:
        alone = ptx.functions_in(xdsl_ptx.lift(only_kernel(text, "f", symbol)))
        assert {str(f) for f in alone} & {str(f) for f in lifted if f.symbol == symbol}
