"""Raising the examples to tiles and lowering them again changes no bit of their results."""

from dataclasses import replace
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl_ptx.passes.raising.recognise_phases import RecognisePhasesPass
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.common import context, lowered
from xdsl_ptx.tools.comparison import compare

EXAMPLES = Path(__file__).parents[2] / "examples"


def regenerated(text):
    module = xdsl_ptx.lift(text)
    RecognisePhasesPass().apply(context(), module)
    assert not any(op.name == "ptx.mma" for op in module.walk())
    return xdsl_ptx.lift(xdsl_ptx.emit(lowered(module)))


@pytest.mark.parametrize("entry", ["banded", "causal", "block_sparse"])
def test_banded(entry):
    text, launch = (EXAMPLES / "banded.ptx").read_text(), read_launch(EXAMPLES / f"{entry}.toml")
    comparison = compare(xdsl_ptx.lift(text), regenerated(text), launch)
    assert comparison.identical and not comparison.warnings, str(comparison)


@pytest.fixture(scope="module")
def enc4():
    text = (EXAMPLES / "enc4.ptx").read_text()
    return text, regenerated(text), read_launch(EXAMPLES / "enc4.toml")


def test_enc4(enc4):
    text, module, launch = enc4
    comparison = compare(xdsl_ptx.lift(text), module, launch)
    assert comparison.identical and not comparison.warnings, str(comparison)


def test_a_broken_weight_stride_is_traced_to_its_phase(enc4):
    text, module, launch = enc4
    # Phase 24 reads ten blocks of weights, 512 bytes apart, from byte 237952.
    for block in range(1, 10):
        text = text.replace(f", {237952 + 512 * block};", f", {237952 + 256 * block};")
    comparison = compare(xdsl_ptx.lift(text), module, replace(launch, grid=(1, 1, 1)))
    assert (comparison.identical, comparison.phase) == (False, 24)
    assert "B already differs" in comparison.diagnosis
