"""Runs the commands of the README and the tutorial, and follows the manual's links."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from xdsl_ptx import lift, read_launch
from xdsl_ptx.dialects.bulk import collector_paused
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.runner import Runner

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    found = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub("`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
    assert set(PAGES) - {target for target, _ in links(PAGES[0])} == set()


@collector_paused()
def test_the_readme(empty_folder, capsys):
    Path("examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text(), re.S)
    install, *commands = (shlex.split(x, comments=True) for x in "".join(blocks).splitlines())
    assert install[:2] == ["pip", "install"]
    for program, *words in commands:
        if program == "xdsl-ptx":
            assert main(words) == 0, words
        else:
            subprocess.run([Path(sys.executable).with_name(program), *words], check=True)
    printed = capsys.readouterr().out
    assert "gelu_tanh" in printed and "equal in bits" in printed and "identical" in printed
    for name, text in {
        "linear.html": "relu(x @ w.T + bias)",
        "linear.py": "tl.dot",
        "mlp.mlir": "linalg.matmul",
        "linear_sm90.ptx": "wgmma",
        "enc4_sm90.ptx": "wgmma",
    }.items():
        assert text in Path(name).read_text("utf-8"), name


@collector_paused()
def test_the_tutorial(empty_folder, capsys):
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
