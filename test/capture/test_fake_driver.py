"""Recording, with fake_driver.c in place of a card. test_recording.py replays a real one."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.tools.cli import main

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    library, wheel = folder / "libcuda.so.1", folder / "nvidia/fake/lib"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "fake_driver.c", "-o", library], check=True)
    wheel.mkdir(parents=True)
    (wheel / "libcupti.so.1").symlink_to(library)
    (folder / "sitecustomize.py").write_text("print('their own hook')")
    return folder


@pytest.fixture
def capture(driver, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.setenv("PYTHONPATH", str(driver))

    def run(steps, *options, status=0):
        program = [sys.executable, str(HERE / "fake_program.py"), *steps.split()]
        assert main(["capture", "-o", "got", *options, "--", *program]) == status
        return capfd.readouterr()

    return run


def test_a_launch_replays_and_the_program_runs_as_it_would_have(capture):
    said = capture("scale fail", status=7)
    assert said.out == "their own hook\n[0.0, 16.0, 20.0, 24.0, 4.0, 5.0, 6.0, 7.0]\n"
    assert said.err == "got/scale.toml: recorded, with scale.ptx\n"
    assert sorted(os.listdir("got")) == ["scale", "scale.card", "scale.ptx", "scale.toml"]
    launch = xdsl_ptx.read_launch("got/scale.toml")
    (rows,) = launch.args
    assert (rows[0], rows[8].offset, rows[16].offset, rows[28]) == (3, 16, 4, 2**32 - 5)
    assert rows[8].data is rows[16].data and launch.buffers["gain"].tolist() == [2]
    assert launch.globals == ("gain",)
    assert "other" not in Path("got/scale.ptx").read_text()
    assert main(["run", "got/scale.ptx", "--launch", "got/scale.toml"]) == 0
    for folder in ("out", "got/scale.card"):
        assert np.load(f"{folder}/memory_0.npy").tolist() == [0, 8, 10, 12, 4, 5, 6, 7]


def test_without_ptx_the_bytes_are_kept(capture):
    assert "no PTX for it" in capture("machine_code").err
    launch = xdsl_ptx.read_launch("got/closed.toml")
    tensor, end, number = launch.args
    assert (launch.grid, launch.cluster, tensor.box, tensor.swizzle) == (
        *[(2, 1, 1)] * 2,
        (2, 4),
        32,
    )
    assert tensor.view[3].tolist() == list(range(48, 56))
    assert (end.data is tensor.data, end.offset, number.tobytes()) == (True, 256, b"\7\0")


def test_choosing_launches_and_keeping_earlier_ones(capture):
    capture("scale machine_code", "--kernel", r"demo::scale\(")
    capture("scale", "--skip", "1", "--per-kernel", "5")
    stems = ["scale", "scale-2", "scale-3"]
    assert sorted(path.stem for path in Path("got").glob("*.toml")) == stems
    assert [np.load(f"got/{stem}/gain.npy")[0] for stem in stems] == [2, 3, 4]


@pytest.mark.parametrize(
    ("steps", "options", "kept", "message"),
    [
        ("scale machine_code", "--max-launches 1", ["scale"], "closed: not recorded, as the limit"),
        ("machine_code scale", "--max-bytes 99", ["scale"], "is 256 bytes and the limit leaves 99"),
        ("graph scale", "", ["scale"], "in_graph: a launch into a CUDA graph is not recorded"),
        ("scale", "--kernel gemm", [], "launch a kernel that matches 'gemm'"),
    ],
)
def test_what_is_left_out_is_named(capture, steps, options, kept, message):
    assert message in capture(steps, *options.split()).err
    assert [path.stem for path in Path("got").glob("*.toml")] == kept


def test_the_launch_that_ends_a_program_is_kept(capture):
    assert "did not finish" in capture("crash", status=128 + 9).err
    assert os.listdir("got") == ["fatal.toml"]


def heed_interrupts():
    """A shell's background jobs inherit that they ignore them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_what_ran_before_an_interrupt_is_kept(capture):
    program = [sys.executable, HERE / "fake_program.py", "scale", "interrupt"]
    command = [Path(sys.executable).with_name("xdsl-ptx"), "capture", "-o", "got", "--", *program]
    # The program interrupts its whole group, as Ctrl-C does, so it gets a group of its own.
    done = subprocess.run(command, start_new_session=True, preexec_fn=heed_interrupts)
    assert done.returncode == 128 + 2
    assert Path("got/scale.toml").exists()


def test_the_context_manager(capture, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(HERE)]))
    program = """
import fake_program, xdsl_ptx
fake_program.machine_code()
with xdsl_ptx.capture("got") as captured:
    fake_program.scale()
fake_program.machine_code()
print(*((found.name, found.ptx.name, found.warnings) for found in captured))
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.endswith("('demo::scale(Rows)', 'scale.ptx', ())\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--kernel ( -- true", "no regular expression"),
        ("--skip -1 -- true", "negative"),
        ("--", "give the program"),
        ("-- ./missing", "missing: error: No such file"),
    ],
)
def test_bad_requests(tmp_path, capsys, words, message):
    assert main(["capture", "-o", str(tmp_path), *words.split()]) == 2
    assert message in capsys.readouterr().err and not os.listdir(tmp_path)
