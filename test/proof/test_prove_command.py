import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.launch_writer import write_launch
from xdsl_ptx.tools.proving import prover, subjects, survey

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(kernels, tmp_path, monkeypatch, capsys):
    """Run a command in a folder with `NAME.ptx` and `NAME.toml` for the kernels that it names."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        for name in re.findall(r"(\w+)\.ptx", command):
            if not Path(f"{name}.ptx").exists():
                Path(f"{name}.ptx").write_text(xdsl_ptx.emit(kernels.module(name)))
                write_launch(replace(kernels.launch(name), entry=None), f"{name}.toml")
        status = main(command.split())
        return status, "".join(capsys.readouterr())

    return run


def line_of(place):
    file, line = place.split(":")
    return Path(file).read_text().splitlines()[int(line) - 1]


def test_equal_states_its_scope(run):
    status, said = run("prove relu.ptx relu_by_abs.ptx --launch relu.toml --over reals")
    assert status == 0
    assert "equal over the reals\n  for all finite data" in said
    assert "in every block\n  y: all 512 elements\n  chance of error: about 1e-" in said


def test_a_witness_is_a_launch_file_that_shows_the_difference(run):
    assert run("compare relu.ptx relu6.ptx --launch relu.toml")[0] == 0
    status, said = run("prove relu.ptx relu6.ptx --launch relu.toml -o rare.toml")
    assert status == 1
    assert "min.f32" in line_of(re.search(r"(\S+) computes min.f32\(_, 6.0\)", said)[1])
    assert "input: rare.toml" in said
    assert run("run relu.ptx --launch rare.toml -o a")[0] == 0
    second = "rare_b.toml" if "rare_b" in said else "rare.toml"
    assert run(f"run relu6.ptx --launch {second} -o b")[0] == 0
    index = int(re.search(r"y\[(\d+)\] is", said)[1])
    assert np.flatnonzero(np.load("a/y.npy") != np.load("b/y.npy"))[0] == index


@pytest.mark.parametrize(
    ("name", "cause", "instruction"),
    [
        ("reverse_racing", "race in shared memory", ".shared"),
        ("scatter", "the address of a store depends on data", "st.global"),
        ("halve_while_huge", "the path that a thread takes depends on data", "bra"),
        ("plus_unwritten", "it uses what nothing has written", "fma"),
    ],
)
def test_undecided_names_the_cause_and_its_line(run, name, cause, instruction, monkeypatch):
    monkeypatch.setattr(prover, "_MOST_INPUTS", 0)
    status, said = run(f"prove {name}.ptx {name}.ptx --launch {name}.toml")
    assert status == 3
    assert instruction in line_of(re.search(rf"(\S+): {cause}", said)[1])


def test_chosen_blocks_are_found_in_another_tiling(run):
    command = "prove copy_each.ptx copy_but_last.ptx --launch copy_each.toml"
    status, said = run(f"{command} --blocks 0-2")
    assert (status, "in only 3 of 4 blocks" in said) == (0, True)
    assert run(f"{command} --blocks 3")[0] == 1
    pair = "product_serial.ptx product_wmma.ptx --launch product_serial.toml"
    status, said = run(f"prove {pair} --launch-b product_wmma.toml --over reals --blocks 2")
    assert (status, "y: the 64 of 512 elements" in said) == (0, True)


def test_batches_and_traces_that_are_not_kept_give_the_same_verdicts(kernels, monkeypatch):
    monkeypatch.setattr(survey, "_BATCH_THREADS", 32)
    monkeypatch.setattr(survey, "_KEPT_ELEMENTS", 0)
    assert kernels.prove("max_serial", "max_by_warp").verdict == "equal"
    assert kernels.prove("sum_by_warp", "sum_by_atomics", "reals").verdict == "equal"
    assert "computes min.f32" in str(kernels.prove("relu", "relu6", "reals"))
    racing = ("sum_by_racing_blocks",) * 2
    assert "that another block" in str(kernels.prove(*racing, allow_races=True))


def test_a_trace_past_the_limit_is_undecided(kernels, monkeypatch):
    monkeypatch.setattr(subjects, "MOST_ELEMENTS", 100)
    assert "has over 100 values" in kernels.prove("relu", "relu").details[0]


def test_buffers_are_matched_by_name(kernels):
    module, launch = kernels.module("copy"), kernels.launch("copy")

    def renamed(old, new):
        return replace(launch, buffers={k.replace(old, new): x for k, x in launch.buffers.items()})

    proof = xdsl_ptx.prove(module, module, launch, renamed("w", "spare"))
    assert proof.verdict == "equal"
    assert "only the second launch has 'spare', so it is not compared" in proof.notes
    assert xdsl_ptx.prove(module, module, launch, renamed("y", "out")).verdict == "undecided"
    assert xdsl_ptx.prove(module, module, launch, renamed("x", "in")).verdict == "different"
    swapped = dict(zip("xnwy", launch.buffers.values(), strict=True))
    with pytest.raises(xdsl_ptx.PtxError, match="'w' holds f32 for the first kernel, but s32"):
        xdsl_ptx.prove(module, module, launch, replace(launch, buffers=swapped))


def test_a_witness_never_overwrites_an_input(run):
    status, said = run("prove relu.ptx relu6.ptx --launch relu.toml -o relu.toml")
    assert (status, "would overwrite an input" in said) == (2, True)


def test_splice_and_optimise_say_what_they_proved(run):
    for suffix in ("ptx", "toml"):
        shutil.copy(EXAMPLES / f"mlp_fp8.{suffix}", f"k.{suffix}")
    Path("k.toml").write_text(re.sub(r"grid = .*", "grid = 1", Path("k.toml").read_text()))
    splice = "splice k.ptx --phases 1 --epilogue --regenerate --launch k.toml -o /dev/null"
    assert "proved equal in bits for all data" in run(splice)[1]
    said = run("optimise k.ptx --launch k.toml -o /dev/null")[1]
    assert "retargeted" in said
    assert "proved equal in bits for all data" in said
