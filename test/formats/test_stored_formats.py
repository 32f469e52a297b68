"""
Files that released versions wrote must still open, and mean the same. Those in the numbered folders
are never changed; what a later version adds goes into a folder of its own.

    NAME.ptx, NAME.toml            a kernel and its launch file
    NAME.mlir, NAME.generic.mlir   that kernel after recognise-phases; every_op is only lifted
    phase_1.toml, phase_1.ptx      the recipe and body of a cut of cu_relu_in_pack
    report.json, cut.json, taps.json   of cu_relu_in_pack
    2/clustered.toml               the keys that launch files have gained, for clustered.ptx
    2/captured, 2/list.json        a launch as `capture` wrote it, and the list of its PTX
    2/report.json, 2/*.triton.py   of cu_relu_in_pack with its launch
"""

import json
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl.parser import Parser
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.common import context

HERE = Path(__file__).parent
FIRST = HERE / "1"
GENERIC = sorted(HERE.glob("*/*.generic.mlir"))
KERNEL = FIRST / "cu_relu_in_pack.ptx"


def beside(generic, suffix):
    return generic.with_suffix("").with_suffix(suffix)


def parse(path):
    module = Parser(context(), path.read_text(), str(path)).parse_module()
    module.verify()
    return module


def stored(name):
    return json.loads((FIRST / name).read_text())


def lost(old, new, path=""):
    """The places of `old` that `new` lacks, or fills with another type."""
    if old is not None and type(old) is not type(new):
        return [path]
    if isinstance(old, dict):
        missing = [f"{path}.{key}" for key in old.keys() - new.keys()]
        return missing + [x for k in old.keys() & new for x in lost(old[k], new[k], f"{path}.{k}")]
    if isinstance(old, list) and old:
        return min((lost(old[0], item, f"{path}[]") for item in new), key=len, default=[path])
    return []


def test_every_op_is_stored():
    found = {op.name for path in GENERIC for op in parse(path).walk()}
    wanted = {op.name for dialect in (xdsl_ptx.PTX, xdsl_ptx.TILE) for op in dialect.operations}
    assert wanted - found == set()


@pytest.mark.parametrize("generic", GENERIC, ids=lambda path: path.name)
def test_both_syntaxes_give_the_same_module(generic):
    assert str(parse(generic)) == str(parse(beside(generic, ".mlir")))


def test_stored_instructions_emit_what_their_source_does():
    source = xdsl_ptx.lift((FIRST / "every_op.ptx").read_text())
    assert xdsl_ptx.emit(parse(FIRST / "every_op.mlir")) == xdsl_ptx.emit(source)


@pytest.mark.parametrize(
    "generic", [path for path in GENERIC if beside(path, ".toml").exists()], ids=lambda p: p.name
)
def test_stored_tiles_compute_what_their_source_does(generic, capsys):
    source, raised, launch = (str(beside(generic, s)) for s in (".ptx", ".mlir", ".toml"))
    assert main(["compare", source, raised, "--launch", launch]) == 0
    assert "warning" not in "".join(capsys.readouterr())


def test_a_launch_file_gives_the_same_data():
    launch = read_launch(FIRST / "transpose.toml")
    _, buffers = launch.instantiate()
    assert (launch.entry, launch.grid, launch.block) == ("transpose", (1, 1, 1), (32, 1, 1))
    assert buffers["x"].view(np.uint16)[[0, -1], [0, -1]].tolist() == [15999, 48174]


def test_clusters_variables_and_offsets_mean_the_same(tmp_path):
    kernel, launch = (str(HERE / f"2/clustered.{suffix}") for suffix in ("ptx", "toml"))
    assert main(["run", kernel, "--launch", launch, "-o", str(tmp_path)]) == 0
    assert np.load(tmp_path / "pool.npy").tolist() == [9, 9, 0, 7, 0, 7]


def test_a_captured_launch_still_gives_the_cards_bytes(tmp_path):
    kernel, launch, card = (HERE / f"2/captured/blend.{end}" for end in ("ptx", "toml", "card"))
    assert main(["run", str(kernel), "--launch", str(launch), "-o", str(tmp_path)]) == 0
    (result,) = card.iterdir()
    assert (tmp_path / result.name).read_bytes() == result.read_bytes()


def test_no_field_of_a_list_has_gone(capsys):
    assert main(["list", str(HERE / "2/captured/blend.ptx"), "--format", "json"]) == 0
    old, new = (HERE / "2/list.json").read_text(), capsys.readouterr().out
    assert lost(json.loads(old), json.loads(new)) == []


def test_no_field_of_the_findings_has_gone(capsys):
    kernel, launch = (str(HERE / f"2/findings.{end}") for end in ("ptx", "toml"))
    assert main(["check", kernel, "--launch", launch, "--format", "json"]) == 1
    old, new = (HERE / "2/findings.json").read_text(), capsys.readouterr().out
    assert lost(json.loads(old), json.loads(new)) == []


def test_a_recipe_still_fits_its_kernel():
    module, recipe = xdsl_ptx.lift(KERNEL.read_text()), FIRST / "phase_1.toml"
    launch = KERNEL.with_suffix(".toml")
    result = xdsl_ptx.splice(module, xdsl_ptx.Splice(recipe=recipe), launch=launch)
    assert any("identical" in note for note in result.notes)


def test_no_field_of_a_report_has_gone():
    assert lost(stored("report.json"), xdsl_ptx.report(KERNEL.read_text(), block=64)) == []


def test_no_field_of_a_launchs_report_has_gone():
    found = xdsl_ptx.report(KERNEL.read_text(), launch=KERNEL.with_suffix(".toml"))
    assert lost(json.loads((HERE / "2/report.json").read_text()), found) == []


def test_a_decompiled_triton_file_still_builds_its_kernel(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    options = ["--launch", KERNEL.with_suffix(".toml"), "-o", tmp_path / "built.ptx"]
    options += ["--with", HERE / "2/cu_relu_in_pack.triton.py"]
    assert main(["optimise", *map(str, [KERNEL, *options])]) == 0
    assert "identical" in capsys.readouterr().out


def test_no_field_of_a_cut_has_gone():
    found = xdsl_ptx.cut(xdsl_ptx.lift(KERNEL.read_text()), phases=1, block=64)
    assert lost(stored("cut.json"), json.loads(json.dumps(found.interface))) == []


def test_a_stored_description_of_taps_reads_a_dump():
    (tap,) = (taps := stored("taps.json"))["taps"]
    words = np.arange(32 * tap["record_bytes"] // 4, dtype=np.uint32).reshape(32, -1)
    arrays = xdsl_ptx.read_taps(taps, words)
    first = tap["registers"][0]
    assert np.array_equal(arrays["phase_1/passes"], words[:, 0])
    assert np.array_equal(arrays[f"phase_1/{first['name']}"][0], words[:, 4 + first["word"]])
