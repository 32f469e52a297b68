"""Kernels unlike those that the raising was written against, and the examples."""

from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx

KERNELS = Path(__file__).with_name("kernels")
EXAMPLES = Path(__file__).parents[2] / "examples"
FORMULAS = {
    "batched_sgemm": "c[2, 70, 100] = alpha * a @ w + beta * c",
    "decode_attention": "out[3, 16] = sum(v.T * softmax(0.25 * sum(k * q)))",
    "double_buffered": "c[70, 64] = a @ b + bias",
    "int4_gemv": "y[6] = sum(dequantise(w, scales) * x)",
    "lane_moments": "y[3, 600] = layer_norm(x)",
    "lane_softmax": "y[3, 600] = softmax(x)",
    "norm_after_matmul": "y[128, 16] = x @ w / sqrt(mean(x^2) + 1e-05)",
    "running_mean_attention": "out[128, 16] = softmax(q @ k.T) @ v",
    "updated_and_read_back": "x[3, 640] = 3 * x",
    "paired_layer_norm": "y[3, 128] = layer_norm(x)",
    "recomputed_softmax": "y[3, 128] = softmax(x)",
    "residual_rms_norm": "x[3, 1024] = rms_norm(x + residual) * gain",
    "running_softmax": "y[6, 256] = softmax(x)",
    "wmma_attention": "out[48, 16] = softmax(where(index, 0.25 * q @ k.T, -inf)) @ v",
    "dp4a_gemv": "y[22] += sum(dp4a(",
    "expert_int8": "y[...] = x[...] @ dequantise(w",
    "window_attention": "out[2, 220, 64] = softmax(scale * q @ k.T + window_mask",
    "paged_attention": "out[3, 8, 64] = softmax(",
    "persistent_tf32": "c[112, 144] = relu6(a.T @ b + residual)",
    "transpose_quantise": "y[192, 128] = 448 * x.T / maximum(max(abs(x[...])), 0.0001)",
}


def decompiled(kernel, launch):
    return xdsl_ptx.decompile(xdsl_ptx.lift(kernel.read_text()), launch)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_kernel_of_another_style(name):
    result = decompiled(KERNELS / f"{name}.ptx", KERNELS / f"{name}.toml")
    assert FORMULAS[name] in result.formula
    assert result.text.count("\n") <= 100 and "Only these sizes" not in result.text


@pytest.mark.parametrize("name", ["window_attention", "wmma_attention"])
def test_a_running_maximum_takes_each_row_in_one_reduction(name):
    text = decompiled(KERNELS / f"{name}.ptx", KERNELS / f"{name}.toml").text
    assert text.count("np.nanmax(") == text.count("np.fmax(") == 1


def test_the_tile_after_a_pipelined_loop_is_read_at_any_depth():
    stem, names = KERNELS / "double_buffered", {}
    exec(decompiled(stem.with_suffix(".ptx"), stem.with_suffix(".toml")).text, names)
    random, (m, n, k) = np.random.default_rng(0), (40, 32, 112)
    a, b, bias, c = (random.normal(size=x).astype("f") for x in [(m, k), (k, n), n, (m, n)])
    names["run"]({"a": a, "b": b, "bias": bias, "c": c, "m": m, "n": n, "k": k}, (1, 2, 1))
    np.testing.assert_allclose(c, a @ b + bias, atol=1e-4)


def test_a_loop_stays_one_where_the_compiler_has_simplified_its_first_iteration():
    stem = KERNELS / "strided_convolution"
    assert " in range(9):" in decompiled(stem.with_suffix(".ptx"), stem.with_suffix(".toml")).text


@pytest.mark.parametrize(
    "kernel, launch, bound",
    [
        ("opgrad", "opgrad", 1e-13),
        ("banded", "banded", 1e-3),
        ("banded", "causal", 1e-3),
        ("banded", "block_sparse", 1e-3),
    ],
)
def test_an_example(kernel, launch, bound):
    result = decompiled(EXAMPLES / f"{kernel}.ptx", EXAMPLES / f"{launch}.toml")
    assert result.text.count("\n") <= 120 and max(result.errors.values()) <= bound


def test_enc4_is_as_close_as_its_model():
    result = decompiled(EXAMPLES / "enc4.ptx", EXAMPLES / "enc4.toml")
    assert result.text.count("\n") <= 400 and result.errors["tokens"] < 0.06
    for idiom in "rms_norm", "softmax", "clamped_cubic":
        assert f"def {idiom}(" in result.text
