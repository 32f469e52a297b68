"""The emulator against what an H100 gave. record_vectors.py makes the data."""

import json
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from record_vectors import RECORDED_EXAMPLES, VECTORS, example_digest, probe_sets

PROBES = probe_sets()
CASES = Path(__file__).parents[1] / "cases"
CASE_RESULTS = json.loads((CASES / "h100.json").read_text())


def emulate(text, *launch):
    xdsl_ptx.launch(xdsl_ptx.lift(text), *launch)


def each_probe(*sets):
    cases = [pytest.param(name, probe, id=probe.name) for name in sets for probe in PROBES[name]]
    return pytest.mark.parametrize(("name", "probe"), cases)


def recorded(name, key):
    with np.load(VECTORS / f"{name}.npz") as vectors:
        return vectors[key]


@each_probe("scalar", "tensor", "memory", "approximate", "contraction")
def test_every_bit(name, probe):
    expected, actual = recorded(name, probe.name), probe.run(emulate)
    for label, card, emulator in zip(probe.labels or [""], expected, actual, strict=True):
        np.testing.assert_array_equal(emulator, card, err_msg=label)


@each_probe("filtering")
def test_linear_filtering(name, probe):
    dtype = np.float16 if ".f16.f32" in probe.name else np.float32
    card, emulator = recorded(name, probe.name).view(dtype), probe.run(emulate).view(dtype)
    assert (card == emulator).mean() > 0.97
    # One step of a weight, between texels of a standard normal distribution.
    np.testing.assert_allclose(emulator, card, rtol=0, atol=6 / 256)


@pytest.mark.parametrize("name", RECORDED_EXAMPLES)
def test_examples(name):
    np.testing.assert_array_equal(example_digest(name, emulate), recorded("examples", name))


@pytest.mark.parametrize("name", CASE_RESULTS)
def test_cases(name):
    case = CASE_RESULTS[name]
    out = np.zeros(len(case["out"]), np.uint32)
    args = [np.uint32(7), out, np.uint64(0)] if name == "param_ptr_align.ptx" else [out]
    emulate((CASES / name).read_text(), None, 1, case["block"], args)
    assert out.tolist() == case["out"]
