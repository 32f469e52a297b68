"""printf, assert, module variables and source lines, in optimised and in debug builds."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.frontends.binaries import find_cuda_tool
from xdsl_ptx.runtime.launch_file import Launch
from xdsl_ptx.tools.comparison import compare

SOURCE = Path(__file__).with_name("debugging.cu")
X = (np.arange(256).reshape(16, 16) % 7 - 3).astype(np.float16)
SQUARE = X.astype(np.float32) @ X.astype(np.float32)


@pytest.fixture(scope="module", params=["-lineinfo", "-G"])
def text(request):
    command = [find_cuda_tool("nvcc"), "-ptx", "-arch=sm_80", request.param, "-o", "/dev/stdout"]
    done = subprocess.run([*command, SOURCE.name], cwd=SOURCE.parent, stdout=subprocess.PIPE)
    return done.stdout.decode()


def run(text, y, rows=16):
    xdsl_ptx.launch(xdsl_ptx.lift(text), "square", 1, 32, [X, y, np.int32(rows)])


def test_results_and_printed_text(text, capsys):
    run(text, y := np.zeros_like(SQUARE))
    np.testing.assert_array_equal(y, SQUARE)
    assert capsys.readouterr().out.splitlines() == [
        f"32 lanes: {SQUARE[:2].min():g} to {SQUARE[:2].max():.1f}",
        "[   ab|-7  |+0042|0xff|010|-1099511627776|-1|z|005|%]",
        "[1.234500e+03|-0003.14|1E-10|-inf|  0.2|xy]",
    ]


def test_a_failed_assertion_gives_its_text(text):
    with pytest.raises(xdsl_ptx.PtxError, match=r"`rows == 16` failed at debugging.cu:23"):
        run(text, np.zeros_like(SQUARE), rows=8)


def test_an_error_names_the_source_line(text):
    with pytest.raises(xdsl_ptx.PtxError, match=r"out-of-bounds.*debugging.cu:34\)"):
        run(text, np.zeros(100, np.float32))


def test_compare_covers_module_variables(text):
    y = np.zeros_like(SQUARE)
    launch = Launch("square", (1, 1, 1), (32, 1, 1), [X, y, np.int32(16)], {"x": X, "y": y})
    changed = text.replace("launches;", "launches = 5;", 1)
    comparison = compare(xdsl_ptx.lift(text), xdsl_ptx.lift(changed), launch)
    assert [(b.name, b.equal) for b in comparison.buffers] == [("y", 256), ("launches", 0)]
