"""What reports say of the examples, and the command's files and errors."""

import json
import re
import runpy
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import xdsl_ptx
from xdsl_ptx.backends.report.render import render
from xdsl_ptx.tools.common import load
from xdsl_ptx.tools.report import report

ROOT = Path(__file__).parents[2]
SMALL = ROOT / "test" / "kernels" / "ptx" / "cu_flash_mma.ptx"
SCHEMA = json.loads(files("xdsl_ptx.backends.report").joinpath("schema.json").read_text())


def rows(text, section):
    """A section's lines, with single spaces."""
    body = text.partition(f"\n{section}\n")[2].split("\n")
    end = next(n for n, line in enumerate([*body, "end"]) if line[:1].strip())
    return [" ".join(line.split()) for line in body[:end] if line]


def test_the_schema_is_that_of_the_descriptor():
    made = runpy.run_path(Path(__file__).with_name("make_schema.py"))["schema"]()
    assert made == SCHEMA, "run test/report/make_schema.py"
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"schema": 1, "kernels": [{"name": "k"}]}, SCHEMA)


def test_enc4_json(enc4):
    data = json.loads(render(enc4, "json"))
    jsonschema.validate(data, SCHEMA)
    (kernel,) = data["kernels"]
    assert [phase["index"] for phase in kernel["phases"]] == list(range(1, 63))
    assert sum(phase["mma"] for phase in kernel["phases"]) == 1386
    shapes = {(g["m"], g["n"], g["k"], *g["phases"]) for g in kernel["gemms"]}
    assert shapes == {
        (96, 32, 160, 1, 3, 5, 7, 9),
        (96, 32, 160, 2, 4, 6, 8, 10),
        (64, 96, 32, 11),
        (64, 32, 96, 12),
        (16, 160, 256, *range(13, 21)),
        *((16, 32, 160, phase) for phase in range(21, 60, 2)),
        (16, 160, 640, *range(22, 61, 2)),
        (16, 32, 640, 61),
        (16, 16, 160, 62),
    }
    assert {(gemm["scope"], gemm["structure"]) for gemm in kernel["gemms"]} == {("warp", "dense")}
    banded = [phase["index"] for phase in kernel["phases"] if phase["grid"]["kind"] == "banded"]
    assert banded == [12, *range(21, 62, 2), 62]


def test_enc4_phases_tile_its_statements_and_name_their_lines(enc4):
    (kernel,) = enc4.kernels
    lines = (ROOT / "examples" / "enc4.ptx").read_text().split("\n")
    statement = kernel.prologue.size
    for phase in kernel.phases:
        assert phase.statements == (statement + 1, statement + phase.mma)
        assert all("mma.sync" in lines[line - 1] for line in phase.lines)
        statement += phase.mma + sum(phase.epilogue.opcodes.values())
        assert phase.epilogue.statements == (phase.statements[1] + 1, statement)
    assert statement == kernel.statements


def test_enc4_weights(enc4):
    """The first and last word that lane 0 loads of each phase's weights and biases."""
    weights = {1 + 2 * n: 320 + 1024 * n for n in range(5)}
    weights |= {2 + 2 * n: 5440 + 1024 * n for n in range(5)}
    weights = {phase: (start, start + 524) for phase, start in weights.items()}
    starts = {13 + n: 22848 + 27648 * n for n in range(8)} | {21: 222144, 22: 227328}
    starts |= {23 + 2 * n: 232768 + 10304 * n for n in range(19)}
    starts |= {24 + 2 * n: 237952 + 10304 * n for n in range(19)}
    weights |= {phase: (start, start + 4620) for phase, start in starts.items()}
    weights |= {61: (428544, 448524), 62: (531264, 533324)}
    biases = {phase: (starts[phase] + 5120, starts[phase] + 5168) for phase in range(21, 60, 2)}
    biases |= {11: (10560, 22348), 61: (530944, 530992), 62: (533824, 533840)}
    for role, expected in (("b", weights), ("c", biases)):
        assert expected == {
            phase.index: source.placement.words
            for phase in enc4.kernels[0].phases
            for source in getattr(phase.operands, role)
            if source.placement and source.direct
        }


def test_enc4_text(enc4):
    text = render(enc4, "text")
    phases = [row.split()[0] for row in rows(text, "Phases") if row[0].isdigit()]
    assert phases == [
        "1-9",
        "10",
        "11",
        "12",
        "13-19",
        "20",
        "21",
        "22,24..58",
        "23,25..59",
        "60",
        "61",
        "62",
    ]
    gemms = rows(text, "GEMMs")
    assert sum(row.startswith("G") for row in gemms[1:]) == 9
    assert "20 alike, together 16x640x160" in " ".join(gemms)
    loads = rows(text, "Operand bytes")
    assert "1,3..9 B param_0[40] 320..1344 320-844 1024 per phase, 27648 per tid.z" in loads
    assert any(row.startswith("61 B") and "81920 per trip@" in row for row in loads)
    assert "G27 2 in warp 0; 1 in warps 1-3" in " ".join(rows(text, "Loops"))
    assert any(row.endswith("0..533856; no gaps") for row in rows(text, "Buffers"))
    shared = " ".join(rows(text, "Shared memory"))
    assert "from G4 for G5; 16384 bytes written, 16384 of them read" in shared
    assert "warp = load, lane = lane, store = warp, word = word" in shared
    assert "from G7 for G27; 10240 bytes written, 10240 of them read" in shared
    assert max(map(len, text.replace(str(ROOT), "").split("\n"))) <= 120


def test_enc4_idioms_and_epilogues(enc4):
    text = render(enc4, "text")
    idioms = " ".join(rows(text, "Idioms"))
    assert re.findall(r"\b([a-z_]+(?: x\d+)?) \d+-\d+", idioms.partition("Raised")[0]) == [
        "rms_norm",
        "softmax",
        "rms_norm",
        "clamped_cubic x20",
        "softmax",
        "sigmoid",
    ]
    assert "rows of 96" in idioms and "not exp" in idioms and "epsilon: 0.0001220703125" in idioms
    coverage = enc4.kernels[0].coverage
    assert f"Raised: {coverage.raised} of {coverage.floating} floating-point" in idioms
    assert all(str(first) in idioms for first, _ in coverage.unraised)
    epilogues = " ".join(rows(text, "Epilogues"))
    for words in ("64x96 f16 from G3", "0.92724609375", "64x96 e4m3 to A of G4", "A of G6,8-26"):
        assert words in epilogues
    brief = render(enc4, "text", brief=True)
    assert text.startswith(brief) and "Idioms" in brief and "Epilogues" not in brief


def test_a_near_miss_is_explained_and_not_named(command):
    path = SMALL.with_name("cu_miss_other_row.ptx")
    assert "another row's sum" in " ".join(rows(command(path), "Idioms"))
    (kernel,) = report(path.read_text())["kernels"]
    assert (kernel["idioms"], [miss["kind"] for miss in kernel["near_misses"]]) == ([], ["softmax"])


def test_unfolded_has_a_row_for_each(enc4):
    text = render(enc4, "text", folded=False)
    assert re.findall(r"(?m)^  (\d+) .* (?:full|banded) ", text) == [str(n) for n in range(1, 63)]
    assert sum(row.startswith("G") for row in rows(text, "GEMMs")[1:]) == 28


def test_opgrad(command):
    text = command("examples/opgrad.ptx", "--block", "128")
    assert [row.split()[:2] for row in rows(text, "GEMMs")[1:]] == [
        [f"G{n}", "8x64x8"] for n in (1, 2, 3)
    ]
    staging = rows(text, "Asynchronous copies")
    assert [row.split()[1:4] for row in staging[1:3]] == [[n, "bulk", "4096"] for n in "19"]
    # Of 14 cubes of 4096 bytes and three matrices of 512.
    assert [row.split()[2:6] for row in staging[-2:]] == [
        ["1", "4096", "4096", f"{4096 / 58880:.1%}"],
        ["9", "36864", "36864", f"{36864 / 58880:.1%}"],
    ]
    assert "param_0-2 global written 4096 each 7.0% each" in " ".join(rows(text, "Buffers"))


def test_structure(command):
    kernels = json.loads(command("examples/banded.ptx", "--format", "json"))["kernels"]
    assert [[g["structure"] for g in k["gemms"]] for k in kernels] == [[k["name"]] for k in kernels]
    text = command("examples/banded.ptx", "--entry", "banded")
    assert "banded in A (64 of 144 tiles, 1 left and 1 right" in " ".join(rows(text, "GEMMs"))
    assert "causal" not in text


def test_markdown_keeps_names_as_text(command, tmp_path):
    path = shutil.copy(SMALL, tmp_path / "[a](b)|<i>_*x*_`\x1b.ptx")
    text = command(path, "--format", "markdown")
    assert r"\[a\](b)\|\<i\>\_\*x\*\_\`\\x1b.ptx" in text
    assert "| G1 | 16x16x32 | warp |" in text
    assert "\x1b" not in command(path)


def test_the_python_call_equals_the_command_and_changes_nothing(command):
    module = load(SMALL)
    before = xdsl_ptx.emit(module)
    written = command(SMALL, "--format", "json", "--block", "32")
    assert report(module, block=32) == json.loads(written)
    assert xdsl_ptx.emit(module) == before
    assert report(SMALL.read_text())["kernels"][0]["name"] == SMALL.stem
    with pytest.raises(xdsl_ptx.PtxError, match="at most 1024 threads"):
        report(module, block=(64, 64))


def test_mlir_gives_the_report_of_its_ptx(command, tmp_path):
    path = tmp_path / "k.mlir"
    path.write_text(str(load(SMALL)))
    assert command(path).split() == command(SMALL).replace(str(SMALL), str(path)).split()


def test_a_folder_goes_on_past_a_bad_file(command, tmp_path):
    for name in ("a", "b"):
        (tmp_path / "in" / name).mkdir(parents=True)
        shutil.copy(SMALL, tmp_path / "in" / name / "k.ptx")
    (tmp_path / "in" / "a" / "cut.ptx").write_text(SMALL.read_text()[:2000])
    (tmp_path / "in" / "bare.ptx").write_text(".version 8.0\n.target sm_80\n")
    data = json.loads(command(tmp_path / "in", "--format", "json", status=2))
    assert [Path(kernel["file"]).parent.name for kernel in data["kernels"]] == ["a", "b"]
    assert "cut.ptx:" in command.errors and "Traceback" not in command.errors
    command(tmp_path / "in", "--format", "html", "-o", f"{tmp_path}/out/", status=2)
    pages = {page.relative_to(tmp_path / "out").as_posix() for page in tmp_path.rglob("*.html")}
    assert pages == {"a/k.ptx.html", "b/k.ptx.html", "bare.ptx.html"}


def test_a_failure_loses_no_file(command, tmp_path):
    path = Path(shutil.copy(SMALL, tmp_path))
    command(path, "-o", path, status=2)
    assert "would overwrite" in command.errors
    command(SMALL, "--entry", "other", "-o", path, status=2)
    assert "there is no kernel 'other': the input has cu_flash_mma" in command.errors
    assert path.read_text() == SMALL.read_text()
