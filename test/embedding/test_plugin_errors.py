"""A faulty plugin is named. test/packaging installs a sound one."""

import pytest
from xdsl_ptx import PtxError
from xdsl_ptx.tools.plugins import installed_activations


@pytest.mark.parametrize(
    ("target", "fault"),
    [("math:tanh", "is not an xdsl_ptx.Activation"), ("math:mish", "does not load")],
)
def test_a_faulty_entry_point_is_named(tmp_path, monkeypatch, target, fault):
    (metadata := tmp_path / "faulty-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[xdsl_ptx.activations]\nmine = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(PtxError, match=f"'mine = {target}' .* {fault}"):
        installed_activations()
