"""The examples, run in the emulator from their launch files, against plain NumPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.runtime.launch_file import read_launch

EXAMPLES = Path(__file__).parents[2] / "examples"
ENC4 = runpy.run_path(str(EXAMPLES / "enc4_model.py"))
ENC4_SHIFT = (2, 4)


def run(kernel, launch_name=None):
    launch = read_launch(EXAMPLES / f"{launch_name or kernel}.toml")
    args, buffers = launch.instantiate()
    module = xdsl_ptx.lift((EXAMPLES / f"{kernel}.ptx").read_text())
    xdsl_ptx.launch(module, launch.entry, launch.grid, launch.block, args, launch.shared_bytes)
    return buffers


def relative_error(actual, expected, axis=None):
    difference = actual.astype(np.float64) - expected
    return np.linalg.norm(difference, axis=axis) / np.linalg.norm(expected, axis=axis)


@pytest.fixture(scope="module")
def enc4():
    return run("enc4")


# A last-bit difference in f16 can flip a rounding to e4m3, and six such roundings compound.
def test_enc4_tokens(enc4):
    tokens = ENC4["from_planes"](enc4["tokens"])
    expected = ENC4["encode"](enc4, ENC4_SHIFT)
    assert relative_error(tokens, expected) < 0.06
    assert relative_error(tokens, expected, axis=-1).max() < 0.1


# The later stages start from the kernel's own tokens, which allows a much tighter bound.
def test_enc4_merge(enc4):
    expected = ENC4["merge"](enc4, ENC4["from_planes"](enc4["tokens"]))
    assert relative_error(ENC4["from_planes"](enc4["merged"]), expected) < 0.015


@pytest.mark.parametrize("surface", ["filtered", "detail", "coarse"])
def test_enc4_surfaces(enc4, surface):
    expected = ENC4["filter_colour"](enc4, ENC4["from_planes"](enc4["tokens"]))
    np.testing.assert_allclose(enc4[surface], expected[surface], rtol=0, atol=0.004)


def test_opgrad():
    buffers = run("opgrad")
    expected = runpy.run_path(str(EXAMPLES / "opgrad_model.py"))["opgrad"](buffers)
    for name in ("ux", "uy", "uz"):
        np.testing.assert_allclose(buffers[name], expected[name], rtol=0, atol=1e-13)


def tiles(mask):
    return np.kron(mask, np.ones((16, 16)))


TRIDIAGONAL = tiles(np.tri(6, k=1) - np.tri(6, k=-2))
PRUNED = tiles([[1, 0, 1, 1, 0, 1], [1, 1, 0, 0, 1, 0], [0, 1, 1, 0, 0, 1], [1, 0, 0, 1, 1, 0]])


@pytest.mark.parametrize(
    ("entry", "keep_a", "keep_b", "keep_c"),
    [
        ("banded", TRIDIAGONAL, 1, 1),
        ("causal", 1, 1, tiles(np.tri(4))),
        ("block_sparse", 1, PRUNED, 1),
    ],
)
def test_skipped_tiles(entry, keep_a, keep_b, keep_c):
    buffers = run("banded", entry)
    a, b = (buffers[name].astype(np.float64) for name in "ab")
    expected = keep_c * ((keep_a * a) @ (keep_b * b).mT)
    np.testing.assert_allclose(buffers["c"], expected, rtol=0, atol=1e-4)


def relu(x):
    return np.maximum(x, 0)


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("kernel", "activation", "tolerance"), [("mlp_fp8", relu, 0.005), ("mlp_f16", gelu, 0.001)]
)
def test_mlp(kernel, activation, tolerance):
    buffers = run(kernel)
    x, w1, b1, w2, b2 = (buffers[name].astype(np.float32) for name in ("x", "w1", "b1", "w2", "b2"))
    hidden = activation(x @ w1.T + b1).astype(buffers["x"].dtype).astype(np.float32)
    assert relative_error(buffers["y"], hidden @ w2.T + b2) < tolerance


def test_linear():
    found = run("linear")
    x, w = (found[name].astype(np.float64) for name in "xw")
    assert relative_error(found["y"], np.maximum(x @ w.T + found["bias"], 0)) < 1e-3
