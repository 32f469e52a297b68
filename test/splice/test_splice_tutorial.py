"""Runs the commands of docs/tutorial.md, and looks for the output that it shows."""

import re
import subprocess
from pathlib import Path

from xdsl_ptx.dialects.bulk import collector_paused
from xdsl_ptx.tools.cli import main

ROOT = Path(__file__).parents[2]


@collector_paused()
def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    steps = "".join(blocks).replace("\\\n", "").split("$ ")[1:]
    assert len(steps) == 8
    for step in steps:
        command, *shown = step.splitlines()
        if not command.startswith("xdsl-ptx"):
            subprocess.run(command, shell=True, check=True)
            continue
        assert main(command.split()[1:]) == ("nothing was written" in shown)
        printed = iter("".join(capsys.readouterr()).splitlines())
        assert [line for line in shown if line != "..." and line not in printed] == []
    assert "activation$" in Path("mine.ptx").read_text()
