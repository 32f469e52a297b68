"""Whole block programs: their NumPy, their idioms and their formulas."""

import re
from pathlib import Path

import numpy as np
import pytest
from xdsl_ptx.backends.numpy import print_numpy
from xdsl_ptx.backends.program.summary import summarise
from xdsl_ptx.passes.idioms import name_idioms

INPUTS = Path(__file__).parents[1] / "filecheck" / "program" / "Inputs"


def normal(dtype, *shape):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def linear():
    x, w, bias = normal("f2", 70, 40), normal("f2", 44, 40), normal("f4", 44)
    z = x.astype(float) @ w.T + bias
    args = {"x": x, "w": w, "bias": bias, "y": np.zeros((70, 44), "f2"), "m": 70, "n": 44, "k": 40}
    return args, {"y": z / (1 + np.exp(-z))}


def attention():
    q, k, v = normal("f2", 3, 2, 90, 16)
    scores = 0.25 * q.astype(float) @ k.mT
    weights = np.exp(scores) * np.tri(90)
    total = weights.sum(-1)
    outputs = {"out": np.zeros_like(q), "lse": np.zeros((2, 90), "f4")}
    args = {"q": q, "k": k, "v": v, "length": 90, "scale": 0.25, **outputs}
    return args, {"out": weights @ v / total[..., None], "lse": np.log(total)}


def layer_norm():
    x, (gain, offset) = normal("f4", 3, 100), normal("f4", 2, 100)
    y = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * gain + offset
    outputs = {"y": np.zeros_like(x), "means": np.zeros(3, "f4")}
    args = {"x": x, "gain": gain, "offset": offset, "n": 100, "eps": 1e-5, **outputs}
    return args, {"y": y, "means": x.mean(1)}


def int4():
    x, scales = normal("f2", 16, 64), normal("f2", 2, 16)
    w = np.random.default_rng(0).integers(0, 256, (16, 32), np.uint8)
    codes = np.stack([w & 15, w >> 4], -1).reshape(16, 64) - 8.0
    y = x @ (codes.T * scales.repeat(32, 0))
    return {"x": x, "w": w, "scales": scales, "y": np.zeros((16, 16), "f4")}, {"y": y}


def rope():
    q, angles = normal("f4", 5, 4, 16), normal("f4", 9, 8)
    positions = np.array([3, 0, 8, 8, 1], np.int32)
    turned = (q[..., :8] + 1j * q[..., 8:]) * np.exp(1j * angles[positions, None])
    args = {"q": q, "positions": positions, "cos": np.cos(angles), "sin": np.sin(angles)}
    return args, {"q": np.concatenate([turned.real, turned.imag], -1)}


CASES = {
    linear: ("y[70, 44] = silu(x @ w.T + bias)", {"bias", "silu"}),
    attention: (
        "out[2, 90, 16] = softmax(scale * q @ k.T + causal_mask) @ v; "
        "lse[2, 90] = log(sum(exp(scale * q @ k.T + causal_mask)))",
        {"online_softmax", "causal_mask"},
    ),
    layer_norm: ("means[3] = mean(x); y[3, 100] = layer_norm(x) * gain + offset", {"layer_norm"}),
    int4: ("y[16, 16] = x @ dequantise(w, scales).T", {"dequantise"}),
    rope: ("q[...] = rope(q, cos[...], sin[...])", {"rope"}),
}


@pytest.fixture
def named(parse_program):
    """The summary of an input after some of its text has been replaced."""

    def summary(name, *changes):
        text = (INPUTS / f"{name}.mlir").read_text()
        for old, new in changes:
            text, count = re.subn(old, new, text)
            assert count, old
        name_idioms(program := parse_program(text))
        program.verify()
        return summarise(program)

    return summary


def kinds(summary):
    return {idiom.kind for idiom in summary.idioms}


@pytest.mark.parametrize("case", CASES)
def test_the_numpy_is_right_and_naming_changes_no_bit(case, parse_program, run_numpy):
    program, (args, expected) = parse_program(case.__name__), case()
    plain = run_numpy(program, args)
    name_idioms(program)
    after = run_numpy(program, case()[0])
    for name, wanted in expected.items():
        assert np.linalg.norm(plain[name] - wanted) < 1e-3 * np.linalg.norm(wanted)
        assert plain[name].tobytes() == after[name].tobytes()


@pytest.mark.parametrize("case", CASES)
def test_formula_and_idioms(case, named):
    summary = named(case.__name__)
    assert (summary.formula, kinds(summary)) == CASES[case]


@pytest.mark.parametrize("case", CASES)
def test_naming_twice_gives_the_same_program(case, parse_program):
    name_idioms(program := parse_program(case.__name__))
    once = print_numpy(program)
    name_idioms(program)
    assert print_numpy(program) == once


def test_sizes_and_views(named):
    summary = named("linear")
    (gemm,) = summary.gemms
    assert (gemm.block_tile, gemm.problem, gemm.line) == ((32, 16, 16), (70, 44, 40), 60)
    views = {view.name: (view.use, view.shape, view.strides) for view in summary.buffers}
    assert views["w"] == ("read", (44, 40), (40, 1))
    assert views["y"] == ("written", (70, 44), (44, 1))


@pytest.mark.parametrize(
    "name, change, lost",
    [
        # The accumulator, or the sum, is not rescaled when the maximum grows.
        (
            "attention",
            (r'mul.f32\(x0, x1\)(">.*\n.*cvt.rn.f16.f32\(x0\))', r"mul.f32(x0, 1.0)\1"),
            "softmax",
        ),
        ("attention", (r"fma.rn.f32\(x0, x1, x2\)", "add.f32(x0, x2)"), "softmax"),
        ("attention", (r"x0 \+ i1 <= x1 \+ i0", "(x0 + i1) % 7 <= x1 + i0"), "causal_mask"),
        ("attention", ("-inf", "0.0"), "causal_mask"),
        ("layer_norm", ('<"x0">', '<"x0 + 28">'), "layer_norm"),
        ("layer_norm", (r"sqrt.rn.f32", "abs.f32"), "norm"),
        ("linear", (r"t0, -1.442695", "t0, -1.3"), "silu"),
        ("linear", (r"t0 = add.f32", "t0 = mul.f32"), "bias"),
        ("rope", (r"neg.f32", "abs.f32"), "rope"),
    ],
)
def test_a_near_miss_has_no_name(named, name, change, lost):
    summary = named(name, change)
    assert not any(lost in kind for kind in kinds(summary))
    assert f"{lost}(" not in summary.formula and f"+ {lost}" not in summary.formula


def test_a_band_is_a_window(named):
    band = r"x0 \+ i1 <= x1 \+ i0", "(x0 + i1 <= x1 + i0) & (x0 + i1 > x1 + i0 - 9)"
    summary = named("attention", band, ('<"2 \\* x0">', '<"0 * x0">'))
    (mask,) = (idiom for idiom in summary.idioms if idiom.kind == "window_mask")
    assert mask.formula == "keeps row - 8 <= column <= row"


def test_operands_that_are_out_of_step_are_not_called_a_product_of_the_buffers(named):
    summary = named("linear", (r"read\(%12, %3, %9\)", "read(%12, %3, %c0)"))
    assert "x @ w.T" not in summary.formula


def test_an_assumption_is_asserted(parse_program, run_numpy):
    with pytest.raises(AssertionError):
        run_numpy(parse_program("linear"), linear()[0] | {"k": 36})


def test_names_stay_text(parse_program, run_numpy):
    names = {"x": 'a"""\\', "w": "np", "bias": "größe 😀", "m": "for", "n": "\n1/0", "k": "silu"}
    text, (args, expected) = (INPUTS / "linear.mlir").read_text(), linear()
    for old, new in names.items():
        text = text.replace(f'"{old}"', '"{}"'.format("".join(f"\\{x:02X}" for x in new.encode())))
    name_idioms(program := parse_program(text))
    y = run_numpy(program, {names.get(name, name): value for name, value in args.items()})["y"]
    np.testing.assert_allclose(y, expected["y"], atol=0.02)
