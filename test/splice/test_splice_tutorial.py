"""Runs the commands of docs/tutorial.md, and looks for the output that it shows."""

import re
import subprocess
from pathlib import Path

import numpy as np
from xdsl_ptx import lift, read_launch
from xdsl_ptx.dialects.bulk import collector_paused
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.runner import Runner

ROOT = Path(__file__).parents[2]


@collector_paused()
def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    steps = "".join(blocks).replace("\\\n", "").split("$ ")[1:]
    assert len(steps) == 11
    for step in steps:
        command, *shown = step.splitlines()
        if not command.startswith("xdsl-ptx"):
            subprocess.run(command, shell=True, check=True)
            continue
        assert main(command.split()[1:]) == ("nothing was written" in shown)
        printed = iter("".join(capsys.readouterr()).splitlines())
        assert [line for line in shown if line != "..." and line not in printed] == []
    assert "activation$" in Path("mine.ptx").read_text()

    edited, launch = lift(Path("linear_silu.ptx").read_text()), read_launch("linear.toml")
    found = Runner().run(edited, launch).buffers
    linear = found["x"].astype(float) @ found["w"].astype(float).T + found["bias"]
    np.testing.assert_allclose(found["y"], linear / (1 + np.exp(-linear)), atol=2e-3, rtol=2e-3)
