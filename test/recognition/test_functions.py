"""Naming a function from its values alone."""

import math

import ml_dtypes
import numpy as np
import pytest
from xdsl_ptx.analyses.idioms.functions import Activation, match_activation, tolerance_of

erf = np.vectorize(math.erf)
FUNCTIONS = {
    "relu": lambda x: (x + abs(x)) / 2,
    "relu6": lambda x: np.minimum(np.maximum(x, 0), 6),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "gelu_erf": lambda x: x * (1 + erf(x * 0.5**0.5)) / 2,
    "quick_gelu": lambda x: x / (1 + np.exp(-1.702 * x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("element", TYPES)
def test_a_function_is_named_at_each_precision(kind, element):
    found = match_activation(
        lambda x: FUNCTIONS[kind](x).astype(TYPES[element]), tolerance_of([element])
    )
    assert found.kind[:4] == kind[:4] if element == "bf16" and "erf" in kind else found.kind == kind
    assert (found.scale, found.shift) == (1, 0)
    assert found.parameters.get("slope", 0.01) == 0.01


def test_a_scale_and_a_shift_are_given_apart():
    found = match_activation(lambda x: 3 * FUNCTIONS["silu"](x) + 0.25)
    assert (found.kind, found.scale, found.shift) == ("silu", 3, 0.25)


@pytest.mark.parametrize(
    "function",
    [
        np.tanh,
        np.abs,
        np.exp,
        lambda x: 2 * x,
        lambda x: 252 * x + 12582913,
        lambda x: 1 + x / 100,
        lambda x: np.clip(x, 0, 1),
        lambda x: np.where(x > 0, x, np.expm1(x)),
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        lambda x: np.maximum(x, 0) ** 2,
    ],
)
@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_other_functions_get_no_name(function, element):
    assert match_activation(function, tolerance_of([element])) is None


def test_extra_functions_are_tried():
    assert match_activation(np.tanh, extra=[Activation("tanh", np.tanh)]).kind == "tanh"
