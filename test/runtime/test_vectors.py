"""The emulator against what an H100 gave. record_vectors.py makes the data."""

import json
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from record_vectors import RECORDED_EXAMPLES, VECTORS, example_digest, probe_sets
from xdsl_ptx.runtime.emulator.floats import FORMATS, decode

PROBES = probe_sets()
CASES = Path(__file__).parents[1] / "cases"
CASE_RESULTS = json.loads((CASES / "h100.json").read_text())

# The bounds of docs/emulator.md: units in the last place, or else an error relative to max(1, |x|).
ULPS = {"ex2.approx.f32": 2, "div.approx.f32": 2, "div.full.f32": 2, "tanh.approx.f32": 256}
ERRORS = {"lg2": 2**-21, "sin": 2**-20.5, "cos": 2**-20.5}


def emulate(text, *launch):
    xdsl_ptx.launch(xdsl_ptx.lift(text), *launch)


def each_probe(*sets):
    cases = [pytest.param(name, probe, id=probe.name) for name in sets for probe in PROBES[name]]
    return pytest.mark.parametrize(("name", "probe"), cases)


def recorded(name, key):
    with np.load(VECTORS / f"{name}.npz") as vectors:
        return vectors[key]


@each_probe("scalar", "tensor", "memory")
def test_every_bit(name, probe):
    expected, actual = recorded(name, probe.name), probe.run(emulate)
    for label, card, emulator in zip(probe.labels or [""], expected, actual, strict=True):
        np.testing.assert_array_equal(emulator, card, err_msg=label)


@each_probe("approximate")
def test_approximate_functions(name, probe):
    format = FORMATS[probe.name.rpartition(".")[2]]
    rows = zip(probe.labels, recorded(name, probe.name), probe.run(emulate), strict=True)
    for label, card, emulator in rows:
        mnemonic = label.split()[0]
        if bound := ERRORS.get(mnemonic[:3]):
            with np.errstate(invalid="ignore"):
                card, emulator = (decode(x.astype(format.bits), format) for x in (card, emulator))
                scale = np.nan_to_num(np.maximum(np.abs(card), 1), nan=1, posinf=1)
            np.testing.assert_allclose(emulator / scale, card / scale, 0, bound, err_msg=label)
        else:
            bound = 2**32 if "ftz.f64" in mnemonic else ULPS.get(mnemonic.replace(".ftz", ""), 1)
            assert (np.maximum(card, emulator) - np.minimum(card, emulator)).max() <= bound, label


@each_probe("filtering")
def test_linear_filtering(name, probe):
    dtype = np.float16 if ".f16.f32" in probe.name else np.float32
    card, emulator = recorded(name, probe.name).view(dtype), probe.run(emulate).view(dtype)
    assert (card == emulator).mean() > 0.97
    # One step of a weight, between texels of a standard normal distribution.
    np.testing.assert_allclose(emulator, card, rtol=0, atol=6 / 256)


@pytest.mark.parametrize("name", RECORDED_EXAMPLES)
def test_examples_without_approximations(name):
    np.testing.assert_array_equal(example_digest(name, emulate), recorded("examples", name))


@pytest.mark.parametrize("name", CASE_RESULTS)
def test_cases(name):
    case = CASE_RESULTS[name]
    out = np.zeros(len(case["out"]), np.uint32)
    args = [np.uint32(7), out, np.uint64(0)] if name == "param_ptr_align.ptx" else [out]
    emulate((CASES / name).read_text(), None, 1, case["block"], args)
    assert out.tolist() == case["out"]
