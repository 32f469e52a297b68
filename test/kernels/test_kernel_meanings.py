"""Each kernel, run in the emulator, computes the formula that its label claims.

The formulas are in f64 and share nothing with the kernels, so this checks the labels, the launch
files and the emulator against one another.
"""

import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.runtime.launch_file import read_launch

HERE = Path(__file__).parent
EXPECTED = tomllib.loads((HERE / "expected.toml").read_text())
# Of the largest output. Intermediate values are often rounded to the output's type too.
TOLERANCE = {
    "float32": 4e-3,
    "float16": 4e-3,
    "bfloat16": 2e-2,
    "float8_e4m3fn": 7e-2,
    "int8": 1e-2,
}


def row_sum(x):
    return x.sum(-1, keepdims=True)


def row_mean(x):
    return x.mean(-1, keepdims=True)


def softmax(x):
    return np.exp(x) / row_sum(np.exp(x))


def causal(scores):
    return np.where(np.tri(*scores.shape), scores, -np.inf)


def rms_norm(x, epsilon):
    return x / np.sqrt(row_mean(x * x) + epsilon)


def layer_norm(x, epsilon):
    return rms_norm(x - row_mean(x), epsilon)


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def gelu_tanh(x, cubic=0.044715):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def gelu_erf(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def cubic_mlp(x, w1, w2):
    # One step of e4m3 is far outside the tolerance, so what feeds the pack rounds as in the kernel.
    def half(value):
        return np.float16(value).astype(float)

    hidden = half(x @ w1.T)
    y = hidden.clip(-3, 3)
    hidden = half(hidden * half(0.5 + y * half(half(1 / 3) - abs(y) * half(1 / 18))))
    hidden = hidden.astype("float8_e4m3fn").astype(float)
    # Column (half, tile, lane, pair) of the accumulators is packed as k = (half, lane, tile, pair).
    return hidden.reshape(16, 2, 2, 4, 2).swapaxes(2, 3).reshape(16, 32) @ w2.T


def half_row_softmax(q, k):
    e = np.exp(q @ k.T).reshape(16, 2, 2, 4)
    return (e / e.sum((1, 3), keepdims=True)).reshape(16, 16)


def stale_sum_attention(q, k, v, keys):
    scores = q @ k.T / 4
    top = np.maximum.accumulate(scores.reshape(16, -1, 16).max(-1), axis=1)
    return np.exp(scores - top[:, -1:]) @ v / row_sum(np.exp(scores - top.repeat(16, axis=1)))


# The first output, from the launch file's inputs in order.
FORMULAS = {
    "cu_softmax_warp": softmax,
    "cu_softmax_block": lambda x, scale: softmax(x * scale),
    "cu_softmax_strided": lambda x, _: softmax(x),
    "cu_softmax_mma_causal": lambda q, k, vt: softmax(causal(q @ k.T / 32**0.5)) @ vt.T,
    "cu_softmax_mma_half2": lambda q, k: softmax(q @ k.T / 4),
    "cu_softmax_wgmma": lambda q, k, mask: softmax(q @ k.T / 8 + mask),
    "cu_flash_mma": lambda q, k, vt, _, scale: softmax(q @ k.T * scale) @ vt.T,
    "cu_flash_wgmma": lambda q, k, vt, _: softmax(q @ k.T / 4) @ vt.T,
    "cu_rms_norm_bf16": lambda x, gain, epsilon: rms_norm(x, epsilon) * gain,
    "cu_rms_norm_prologue": lambda x, w: x / np.sqrt(row_sum(x * x) + 1e-3) @ w.T,
    "cu_layer_norm_two_pass": lambda x, gain, bias, _: layer_norm(x, 1e-5) * gain + bias,
    "cu_layer_norm_branch": lambda a, w, b, r, gain, _: layer_norm(a @ w.T + b + r, 1e-6) * gain,
    "cu_relu_in_pack": lambda x, w1, bias, w2: relu(x @ w1.T + bias) @ w2.T,
    "cu_gelu_tanh_wmma": lambda a, b, alpha: gelu_tanh(alpha * a @ b.T),
    "cu_gelu_tanh_half2": lambda x, bias: gelu_tanh(x + bias),
    "cu_gelu_erf_bf16": lambda a, b, bias: gelu_erf(a @ b.T + bias[:, None]),
    "cu_silu_gate": lambda x, _: silu(x[:, :150]) * x[:, 150:],
    "cu_sigmoid_half": lambda x, _: sigmoid(x),
    "cu_clamped_cubic": cubic_mlp,
    "cu_requantise_int8": lambda a, w, r, c, b, s: ((a @ w.T * np.outer(r, c) + b) * s).clip(
        0, 127
    ),
    "cu_unnamed_snake": lambda a, w, f: a @ w.T + np.sin(f * (a @ w.T)) ** 2 / f,
    "cu_miss_partial_row": half_row_softmax,
    "cu_miss_other_row": lambda q, k: (e := np.exp(q @ k.T / 4)) / np.roll(row_sum(e), 8),
    "cu_miss_lost_warp": lambda x: x / np.sqrt(row_sum(x[:, :192] ** 2) / 256 + 1e-5),
    "cu_miss_gelu_constant": lambda x: gelu_tanh(x, cubic=0.44715),
    "cu_leaky_relu": lambda a, w: np.maximum(a @ w.T, 0.01 * a @ w.T),
    "tl_softmax_row": lambda x, _: softmax(x),
    "tl_softmax_exp2": lambda x: softmax(x / 2),
    "tl_softmax_columns": lambda x: softmax(x.T).T,
    "tl_softmax_dot": lambda q, k, s, n: softmax(np.where(np.arange(32) < n, q @ k.T * s, -np.inf)),
    "tl_softmax_wgmma": lambda q, k, v: softmax(q @ k.T / 4) @ v,
    "tl_flash_mma": lambda q, k, v, _, scale: softmax(q @ k.T * scale) @ v,
    "tl_flash_wgmma": lambda q, k, v, scale: softmax(causal(q @ k.T * scale)) @ v,
    "tl_rms_norm_row": lambda x, gain, _, epsilon: rms_norm(x, epsilon) * (1 + gain),
    "tl_rms_norm_prologue": lambda x, gain, w: rms_norm(x, 1e-6) * gain @ w,
    "tl_rms_norm_branch": lambda x, w, _: x @ w / np.sqrt(row_sum((x @ w) ** 2)),
    "tl_layer_norm_loops": lambda x, gain, bias, _, epsilon: layer_norm(x, epsilon) * gain + bias,
    "tl_layer_norm_moments": lambda x, residual: layer_norm(x + residual, 1e-5),
    "tl_layer_norm_relu": lambda x, w, gain, bias: relu(layer_norm(x @ w, 1e-5) * gain + bias),
    "tl_relu_matmul": lambda a, b, bias, _: relu(a @ b + bias),
    "cu_pipelined_gemm": lambda a, b, *_: relu(a @ b),
    "cu_pipelined_fragments": lambda a, b, *_: a @ b,
    "tl_pipelined_matmul": lambda a, b, *_: a @ b,
    "tl_gelu_tanh": lambda a, b, bias: gelu_tanh(a @ b + bias),
    "tl_gelu_erf": lambda x, _: gelu_erf(x),
    "tl_silu_gate": lambda x, w_gate, w_up: silu(x @ w_gate) * (x @ w_up),
    "tl_sigmoid_tf32": lambda a, b, bias: sigmoid(a @ b + bias[:, None]),
    "tl_requantise_fp8": lambda a, w, c, r, s: ((a @ w.T * c + r) * s).clip(-448, 448),
    "tl_unnamed_mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "tl_miss_row_sum": lambda a, b: (a @ b).sum(-1),
    "tl_miss_l1_norm": lambda x: x / row_sum(abs(x)),
    "tl_miss_temperature": lambda x: softmax(x) * np.exp((x.max(-1, keepdims=True) - x) / 2),
    "tl_miss_other_squares": lambda x, other: x / np.sqrt(row_mean(other**2)),
    "tl_miss_variance_sign": lambda x: (x - (m := row_mean(x))) / np.sqrt(row_mean(x * x) + m * m),
    "tl_miss_sigmoid_sign": lambda x: 1 / (1 - np.exp(-x)),
    "tl_miss_stale_sum": stale_sum_attention,
}


def test_every_kernel_is_labelled():
    assert {path.stem for path in HERE.glob("ptx/*.ptx")} == EXPECTED.keys() == FORMULAS.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_kernel_computes_its_formula(name):
    path = HERE / "ptx" / f"{name}.toml"
    launch = read_launch(path)
    args, buffers = launch.instantiate()
    declared = tomllib.loads(path.read_text())["args"]
    inputs = [
        buffers[arg["name"]].astype(float) if "shape" in arg else arg["value"]
        for arg in declared
        if "output" not in arg and not arg["name"].endswith("_scratch")
    ]
    module = xdsl_ptx.lift(path.with_suffix(".ptx").read_text())
    xdsl_ptx.launch(module, name, launch.grid, launch.block, args, launch.shared_bytes)

    actual = next(buffers[arg["name"]] for arg in declared if "output" in arg)
    expected = FORMULAS[name](*inputs)
    tolerance = TOLERANCE[actual.dtype.name] * abs(expected).max()
    np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance)
