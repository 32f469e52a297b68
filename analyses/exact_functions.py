"""What PTX's floating-point opcodes compute where nothing is rounded or approximated."""

from collections.abc import Callable

import numpy as np

from .number_formats import Array

EXPONENT_OF_ONE = 12583039
"""CUDA's `expf` makes 2^n by shifting the low bits of the float `n + this` into an exponent."""


def _fma(a: Array, b: Array, c: Array) -> Array:
    return a * b + c


def _rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def _copysign(sign: Array, magnitude: Array) -> Array:
    return np.copysign(magnitude, sign)


EXACT_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "fma": _fma,
    "mad": _fma, "neg": np.negative, "abs": np.abs, "min": np.fmin, "max": np.fmax,
    "copysign": _copysign, "cvt": np.positive, "rcp": np.reciprocal, "sqrt": np.sqrt,
    "rsqrt": _rsqrt, "ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh,
}  # fmt: skip
EXACT_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal, "lo": np.less, "ls": np.less_equal, "hi": np.greater,
    "hs": np.greater_equal, "na": lambda a, b: np.isnan(a + b), "nu": lambda a, b: ~np.isnan(a + b),
}  # fmt: skip
"""By the first two letters of the modifier of `setp`."""
