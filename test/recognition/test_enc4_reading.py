"""What recognition makes of enc4."""

import io
from collections import Counter
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.printer import Printer
from xdsl_ptx.analyses.gemm.gemms import find_gemms
from xdsl_ptx.analyses.gemm.phases import find_phases
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.passes.raising.recognise_phases import raise_function


@pytest.fixture(scope="module")
def enc4():
    module = xdsl_ptx.lift((Path(__file__).parents[2] / "examples" / "enc4.ptx").read_text())
    function = ptx.find_entry(module)
    return function, len(find_phases(function)), find_gemms(function), raise_function(function)


def test_phases_and_gemms(enc4):
    _, phases, gemms, _ = enc4
    assert phases == 62
    assert Counter((gemm.m, gemm.n, gemm.k) for gemm in gemms) == {
        (96, 32, 160): 2,
        (64, 96, 32): 1,
        (64, 32, 96): 1,
        (16, 160, 256): 1,
        (16, 32, 160): 20,
        (16, 160, 640): 1,
        (16, 32, 640): 1,
        (16, 16, 160): 1,
    }
    assert {sum(part.n for part in gemm.siblings) for gemm in gemms} == {0, 640}


def test_idioms_and_their_constants(enc4):
    reading = enc4[-1]
    assert not reading.near_misses
    kinds = Counter(idiom.kind for idiom in reading.idioms)
    assert kinds == {"rms_norm": 2, "softmax": 2, "clamped_cubic": 20, "sigmoid": 1}
    for idiom in reading.idioms:
        facts = {fact.name: fact.value for fact in idiom.facts}
        if idiom.kind == "rms_norm":
            assert (idiom.width, float(facts["epsilon"])) == (160, 2**-13)
            assert (facts["divisor"], facts["gain"], facts["bias"]) == ("1", "yes", "no")
        elif idiom.kind == "clamped_cubic":
            assert idiom.formula == (
                "x * (0.5 + y*(0.412109375 - 0.0810546875*|y|)), y = clamp(x, -2, 2)"
            )
        elif idiom.width == 96:
            assert facts["exponential"].startswith("not exp") and facts["maximum"] == "none"
            constants = "-0.55615234375, 0.017181396484375, 0.55615234375, 0.92724609375, 1.375"
            assert facts["constants"] == constants
        elif idiom.kind == "softmax":
            assert (idiom.width, facts["exponential"], facts["maximum"]) == (9, "exp", "subtracted")


def test_nearly_all_arithmetic_is_raised(enc4):
    reading = enc4[-1]
    assert reading.raised >= 0.95 * reading.floating


def test_the_score_epilogue_is_a_softmax_a_transpose_and_two_packs(enc4):
    softmax = next(op for op in enc4[0].walk() if isinstance(op, tile.SoftmaxOp))
    names = sorted(op.name for op in softmax.parent.ops)
    assert names == ["tile.pack", "tile.pack", "tile.softmax", "tile.transpose", "tile.yield"]


def test_phases_1_to_60_are_short(enc4):
    text = io.StringIO()
    Printer(text).print_op(enc4[0])
    lines = text.getvalue().splitlines()
    first, last = (
        next(n for n, line in enumerate(lines) if f"{{phase = {phase} " in line)
        for phase in (1, 60)
    )
    assert last - first < 600
