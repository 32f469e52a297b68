"""Each bug in the CUDA files is found at its line, and its fixed twin has no finding."""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.frontends.binaries import find_cuda_tool
from xdsl_ptx.runtime.emulator import emulate
from xdsl_ptx.runtime.launch_file import Launch
from xdsl_ptx.runtime.sanitizer import races, timeline

HERE = Path(__file__).parent
TWINS = re.compile(r"^TWINS\((\w+), (\w+), (\d+), (\d+), (\d+)\).*?^}", re.MULTILINE | re.DOTALL)
CASES = {
    match[1]: (path, match)
    for path in HERE.glob("*.cu")
    for match in TWINS.finditer(path.read_text())
}


@cache
def compiled(path):
    command = [find_cuda_tool("nvcc"), "-ptx", "-arch=compute_90a", "-lineinfo", path]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "-o", output := Path(folder, "twins.ptx")], check=True)
        return output.read_text()


def findings(name, twin):
    path, match = CASES[name]
    grid, block, cluster = ((int(size), 1, 1) for size in match.groups()[2:])
    buffers = {
        "x": np.random.default_rng(0).uniform(1, 2, 8192).astype(np.float32),
        "y": np.zeros(1024, np.float32),
        "work": np.zeros(1024, np.uint32),
    }
    args, entry = [*buffers.values(), np.int32(20)], f"{name}_{twin}"
    launch = Launch(entry, grid, block, args, buffers, cluster=cluster)
    return xdsl_ptx.check(xdsl_ptx.lift(compiled(path), entry=entry), launch)


def source_lines(path, ptx_line):
    """The lines of the file in the chain of inlined calls that a line of PTX came from."""
    text, places = compiled(path), {}
    number = re.search(rf'\.file\s+(\d+) ".*{path.name}"', text)[1]
    for line in text.splitlines()[:ptx_line]:
        if line.lstrip().startswith(".loc\t"):
            place, *caller = re.findall(r"(\d+) (\d+) (\d+)", line)
            chain = places[place] = [place, *(places.get(caller[0], caller) if caller else [])]
    return {int(line) for file, line, _ in chain if file == number}


@pytest.mark.parametrize("name", sorted(CASES))
def test_twins(name):
    path, match = CASES[name]
    assert findings(name, "fixed") == []
    found = [f for f in findings(name, "bug") if f["kind"] == match[2]]
    assert found and all("thread (" in f["message"] for f in found)
    first = match.string.count("\n", 0, match.start()) + 1
    if marked := {n for n, line in enumerate(match[0].split("\n"), first) if "// here" in line}:
        assert any(marked & source_lines(path, f["line"]) for f in found)


@pytest.mark.parametrize(
    "name",
    ["stencil_in_place", "tiles_overlap", "atomic_of_a_block", "volatile_parts", "spin_lock"],
)
def test_blocks_in_different_batches(name, monkeypatch):
    monkeypatch.setattr(emulate, "BATCH_THREADS", 1)
    monkeypatch.setattr(timeline, "_MESSAGES_BETWEEN_SWEEPS", 0)
    assert findings(name, "fixed") == []
    assert CASES[name][1][2] in {f["kind"] for f in findings(name, "bug")}


def test_a_buffer_that_is_written_after_many_reads(monkeypatch):
    monkeypatch.setattr(races, "_MAX_READS_OF_INPUT", 1)
    assert [f["kind"] for f in findings("stencil_in_place", "bug")] == ["global_race"]
