"""`cut --phases` takes the numbers and sets that a report prints, also of a raised file."""

import json

import pytest
import xdsl_ptx
from xdsl_ptx.analyses.cuts.regions import split_phases
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.raising.recognise_phases import raise_function
from xdsl_ptx.tools.cli import main

MMA = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"


def kernel(cells):
    """One phase for each MMA, given as its accumulator and its k-step."""
    lines = ["ld.param.u64 %rd, [p];"]
    lines += [f"ld.global.b32 %r{n}, [%rd+{4 * n}];" for n in range(16)]
    lines += [f"mov.f32 %f{n}, 0.0;" for n in range(8)]
    for column, k in cells:
        d = ", ".join(f"%f{4 * column + n}" for n in range(4))
        lines.append(
            f"{MMA} {{{d}}}, {{%r{2 * k}, %r{2 * k + 1}}}, {{%r{8 + 2 * k + column}}}, {{{d}}};"
        )
        lines.append("add.s64 %rd, %rd, 64;")
    lines += [f"st.global.f32 [%rd+{4 * n}], %f{n};" for n in range(8)]
    head = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) {\n"
    return head + "\n".join([".reg .b32 %r<16>; .reg .f32 %f<8>; .reg .b64 %rd;", *lines, "}"])


@pytest.fixture
def cut(tmp_path, capsys):
    def run(text, phases, *options, suffix=".ptx", status=0):
        (path := tmp_path / f"k{suffix}").write_text(text)
        words = ["cut", path, "--phases", phases, "--format", "json", *options]
        assert main(list(map(str, words))) == status
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    return run


def raised(text):
    module = xdsl_ptx.lift(text)
    raise_function(ptx.find_entry(module))
    return str(module)


def test_sets_are_split_as_reports_spell_them():
    assert split_phases("1-2,5,7..11") == ["1-2", "5", "7", "9", "11"]
    assert split_phases("13-20,22,24..28") == ["13-20", "22", "24", "26", "28"]
    for text in ("1,3..8", "3,1..7", "1,2..999999999"):
        with pytest.raises(xdsl_ptx.PtxError):
            split_phases(text)


def test_each_cut_of_a_set_is_what_it_would_be_alone(cut, tmp_path):
    text = kernel([(column, k) for k in range(4) for column in range(2)])
    together = cut(text, "1,3..7", "-o", tmp_path / "out")
    assert together == [cut(text, phase) for phase in "1357"]
    assert len(list((tmp_path / "out").glob("phase_[1357].*"))) == 12
    assert "are 4" in cut(text, "1,3..7", "--name", "f", status=2)


def test_a_raised_file_keeps_its_phases(cut):
    text = kernel([(column, k) for k in range(2) for column in range(2)])
    for phase in (1, 2, 3, 4):
        ours, theirs = cut(raised(text), phase, suffix=".mlir"), cut(text, phase)
        assert (ours["phases"], ours["lines"]) == ([phase], theirs["lines"])


def test_phases_that_raising_has_interleaved_are_cut_together(cut):
    text = raised(kernel([(column, k) for column in range(2) for k in range(2)]))
    assert "--phases 1-3" in cut(text, "1-2", suffix=".mlir", status=2)
    assert cut(text, "1-3", suffix=".mlir")["phases"] == [1, 2, 3]
