"""Activations from entry points. test/packaging installs a real package of them."""

from pathlib import Path

import pytest
from xdsl_ptx import PtxError, report
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.plugins import installed_activations

STEEP = Path(__file__).parents[1] / "kernels/ptx/cu_miss_gelu_constant.ptx"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def add_entry_point(target):
        (metadata := tmp_path / "mine-1.dist-info").mkdir()
        (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[xdsl_ptx.activations]\nmine = {target}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return add_entry_point


@pytest.mark.parametrize(
    ("target", "fault"),
    [("math:tanh", "is not an xdsl_ptx.Activation"), ("math:mish", "does not load")],
)
def test_a_faulty_entry_point_is_named(install, target, fault):
    install(target)
    with pytest.raises(PtxError, match=f"'mine = {target}' .* {fault}"):
        installed_activations()


def test_check_and_report_know_the_same_activations(install, tmp_path):
    assert main(["check", "--strict", str(STEEP)]) == 1
    (tmp_path / "steep_activation.py").write_text(
        "import numpy, xdsl_ptx\n"
        "f = lambda x: x / 2 * (1 + numpy.tanh(0.7978846 * (x + 0.44715 * x**3)))\n"
        "STEEP = xdsl_ptx.Activation('steep', f, '')\n"
    )
    install("steep_activation:STEEP")
    (kernel,) = report(STEEP.read_text())["kernels"]
    assert ([idiom["kind"] for idiom in kernel["idioms"]], kernel["findings"]) == (["steep"], [])
    assert main(["check", "--strict", str(STEEP)]) == 0
