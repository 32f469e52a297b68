"""Replays what the recorder wrote for program.py on a card; record.py makes that again."""

from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.recording import convert

RECORDING = Path(__file__).with_name("recording")


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    return {x.launch.stem: x for x in convert(RECORDING, tmp_path_factory.mktemp("captured"))}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["linear", "blend", "amplify"])
def test_the_emulator_gives_the_cards_bytes(captured, name, tmp_path):
    found = captured[name]
    assert main(["run", str(found.ptx), "--launch", str(found.launch), "-o", str(tmp_path)]) == 0
    assert contents(tmp_path) == contents(found.results) != {}
    assert found.warnings == ()


@pytest.mark.parametrize("name", ["linear", "blend", "amplify"])
def test_a_captured_launch_decompiles(captured, name):
    found = captured[name]
    result = xdsl_ptx.decompile(xdsl_ptx.lift(found.ptx.read_text()), found.launch)
    assert max(result.errors.values()) < 1e-3
    assert ("x @ w" in result.formula) == (name == "linear")


def test_tritons_arguments_have_their_names_types_and_shapes(captured):
    launch = xdsl_ptx.read_launch(captured["linear"].launch)
    assert list(launch.names.values())[:5] == ["x", "w", "y", "depth", "scale"]
    assert [(a.dtype, a.shape) for a in launch.args[:2]] == [("f2", (64, 96)), ("f2", (96, 32))]
    assert launch.args[3:5] == [96, np.float32(0.1)]
    assert "stride per ctaid.x in x" in captured["linear"].launch.read_text()


def test_a_struct_has_two_pointers_into_one_tensor(captured):
    ((columns, weight, even, odd, stride, out),) = (
        fields.values() for fields in xdsl_ptx.read_launch(captured["blend"].launch).args
    )
    assert (columns, weight, stride, out.dtype) == (32, np.float32(0.3), 64, "f4")
    assert (odd.data is even, odd.offset) == (True, 64)
    assert np.array_equal(even, np.load(captured["linear"].results / "y.npy"))
