"""Activations from entry points. test/packaging installs a real package of them."""

from pathlib import Path

import pytest
from xdsl_ptx import PtxError, report
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.plugins import installed_activations

LEAKY = Path(__file__).parents[1] / "kernels/ptx/cu_miss_leaky_relu.ptx"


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
    assert main(["check", "--strict", str(LEAKY)]) == 1
    (tmp_path / "leaky_activation.py").write_text(
        "import numpy, xdsl_ptx\n"
        "LEAKY = xdsl_ptx.Activation('leaky', lambda x: numpy.maximum(x, x / 100), '')\n"
    )
    install("leaky_activation:LEAKY")
    (kernel,) = report(LEAKY.read_text())["kernels"]
    assert ([idiom["kind"] for idiom in kernel["idioms"]], kernel["findings"]) == (["leaky"], [])
    assert main(["check", "--strict", str(LEAKY)]) == 0
