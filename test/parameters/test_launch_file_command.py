"""`xdsl-ptx launch-file`: what it tells from PTX, and what it leaves marked."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.dialects.ptx import find_entry
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.launch_file import parameters_of

KERNELS = Path(__file__).with_name("kernels.ptx")
SAVED = Path(__file__).parents[1] / "kernels" / "ptx"


def written(entry=None, path=KERNELS):
    return xdsl_ptx.launch_file(xdsl_ptx.lift(path.read_text(), entry=entry))


def kinds(tables):
    """Spell a buffer as `f16*`, a number as `s32`, and a struct as a dict of those."""
    return [
        dict(zip([field["offset"] for field in t["fields"]], kinds(t["fields"]), strict=True))
        if "fields" in t
        else t["type"] + "*" * ("shape" in t)
        for t in tables
    ]


@pytest.mark.parametrize(
    ("entry", "wanted"),
    [
        (
            "rows",
            [
                {0: "bf16*", 8: "s64", 16: "s16", 18: "u8", 20: "f32", 24: "f16*", 32: "s64"},
                "s32",
                "u64",
            ],
        ),
        (
            "table",
            [
                dict.fromkeys([0, 8, 16, 40, 48, 56], "f32*")
                | dict.fromkeys([24, 28, 32, 36], "u32")
            ],
        ),
        ("staged", ["f16*", "u32*"]),
        ("unclear", ["TODO", "TODO", "TODO"]),
        ("declared", ["f16*", "f16*", "s64", "TODO*"]),
    ],
)
def test_pointers_numbers_and_their_types(entry, wanted):
    assert kinds(tomllib.loads(written(entry))["args"]) == wanted


@pytest.mark.parametrize(
    "name",
    [
        "cu_pipelined_gemm",
        "cu_requantise_int8",
        "cu_gelu_tanh_wmma",
        "cu_rms_norm_bf16",
        "tl_flash_wgmma",
        "tl_pipelined_matmul",
        "tl_requantise_fp8",
        "tl_sigmoid_tf32",
    ],
)
def test_types_agree_with_launch_files_that_work(name):
    true = tomllib.loads((SAVED / f"{name}.toml").read_text())["args"]
    found = tomllib.loads(written(path=SAVED / f"{name}.ptx"))["args"]
    used = [index for index, table in enumerate(found) if table.get("value") != 0]
    assert kinds(found[i] for i in used) == kinds(true[i] for i in used)
    assert all("value" in table for index, table in enumerate(true) if index not in used)


@pytest.mark.parametrize(
    ("entry", "wanted"),
    [
        ("rows", {"grid": ["TODO"], "block": [64]}),
        ("table", {"grid": ["TODO", 1, "TODO"], "block": ["TODO", "TODO"]}),
        ("staged", {"grid": ["TODO"], "block": ["TODO"], "shared_bytes": "TODO"}),
    ],
)
def test_settings(entry, wanted):
    found = tomllib.loads(written(entry))
    assert found == {"format": 1, "entry": entry, **wanted, "args": found["args"]}


@pytest.mark.parametrize(
    ("entry", "comment"),
    [
        ("rows", r"stride per iteration in param_0_24\. \{ offset = 32,"),
        ("rows", r'bounds the loop at line \d+[^[]*\[\[args\]\] name = "param_1"'),
        ("table", r"compared with null at line \d+\. \{ offset = 56,"),
        ("images", r"16 bytes of the variable gains.*texture = true.*surface = true"),
        ("unclear", r"A pointer or a number that is stored at line"),
        ("declared", r"holds pointers"),
    ],
)
def test_comments(entry, comment):
    assert re.search(comment, " ".join(written(entry).replace("#", "").split()))


def test_marks_are_named_until_the_file_is_filled_in(tmp_path, capsys):
    path = tmp_path / "k.toml"
    write = ["launch-file", str(KERNELS), "--entry", "rows", "-o", str(path)]
    run = ["run", str(KERNELS), "--launch", str(path), "-o", str(tmp_path), "--save-inputs"]
    assert main(write) == main(write) == 0
    for value in (1, 8, 8, 4, 1, 2.0, 8, 8, 2):
        assert main(run) == 2
        line = int(re.search(r'k\.toml:(\d+):\d+: .*"TODO"', capsys.readouterr().err)[1])
        lines = path.read_text().split("\n")
        assert "TODO" in lines[line - 1]
        lines[line - 1] = lines[line - 1].replace('"TODO"', str(value))
        path.write_text("\n".join(lines))
    assert main(run) == 0
    given = (np.load(tmp_path / "inputs/param_0_0.npy").astype(np.uint32) << 16).view(np.float32)
    assert np.array_equal(np.load(tmp_path / "param_0_24.npy"), (-2 * given).astype(np.float16))
    assert main(write) == 2 and "--force" in capsys.readouterr().err
    assert main([*write, "--force"]) == 0 and path.read_text() == written("rows")


def test_no_pointer_is_loaded_through_a_null_pointer():
    parameters = parameters_of(find_entry(xdsl_ptx.lift(KERNELS.read_text()), "declared"))
    assert len(parameters.loaded_pointers(["param_0"])) == 1
    assert parameters.loaded_pointers(["param_3"]) == []


def test_a_float_that_is_only_stored_has_the_type_of_its_load():
    module = xdsl_ptx.lift("""
        .version 8.0
        .target sm_80
        .address_size 64
        .entry fill (.param .align 8 .b8 p[16]) {
            .reg .b32 %x;
            .reg .b64 %at;
            ld.param.u64 %at, [p];
            ld.param.f32 %x, [p+8];
            st.global.f32 [%at], %x;
        }
    """)
    assert kinds(tomllib.loads(xdsl_ptx.launch_file(module))["args"]) == [{0: "f32*", 8: "f32"}]
