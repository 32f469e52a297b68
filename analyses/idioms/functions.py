"""
The activation functions that have names, and a numerical test of which one some code computes.

Nothing here knows how the code is represented: a caller evaluates it at `SAMPLES`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Samples: TypeAlias = NDArray[np.float64]

X: Samples = np.linspace(-6.0, 6.0, 97)
"""Where smooth functions are compared. These are exact in every float type of 16 bits or more."""

SAMPLES: Samples = np.concatenate([X, [7.0, 8.0]])
"""`X`, and two points that tell ReLU6 from ReLU."""

COMPARISONS = ("min", "max", "setp", "set")
"""The opcodes whose constants say where a function has a corner or a jump."""


@dataclass(frozen=True)
class Activation:
    """
    An elementwise function to look for. Code has its name if it computes `function`, perhaps scaled
    and shifted by what follows, to within the precision of its types.
    """

    kind: str
    function: Callable[[Samples], Samples]
    formula: str = ""


@dataclass(frozen=True)
class Match:
    """Says that some code computes `scale * activation.function(x) + shift`."""

    activation: Activation
    scale: float = 1.0
    shift: float = 0.0
    parameters: Mapping[str, float] = field(default_factory=dict[str, float])
    """Those already built into `activation`: a leaky ReLU's `slope`, for example."""

    @property
    def kind(self) -> str:
        return self.activation.kind


def number(value: float) -> str:
    """Write a value in full if 16 bits hold it, or else in the fewest digits that fix an f32."""
    short = float(np.float16(value)) == value if abs(value) < 65504 else False
    return repr(float(value) if short else float(str(np.float32(value)))).removesuffix(".0")


def tolerance_of(types: Collection[str]) -> float:
    """Return the error, relative to 1 + |x|, to expect of code that rounds to these PTX types."""
    return 1.2e-2 if "bf16" in types else 2e-3 if "f16" in types else 6e-5


def sigmoid(x: Samples) -> Samples:
    return (1 + np.tanh(x / 2)) / 2


RELU = Activation("relu", lambda x: np.maximum(x, 0), "max(x, 0)")
RELU6 = Activation("relu6", lambda x: np.clip(x, 0, 6), "min(max(x, 0), 6)")
GELU_TANH = Activation(
    "gelu_tanh",
    lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715*x^3)))",
)
GELU_ERF = Activation(
    "gelu_erf",
    lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "x/2 * (1 + erf(x / sqrt(2)))",
)
QUICK_GELU = Activation("quick_gelu", lambda x: x * sigmoid(1.702 * x), "x / (1 + exp(-1.702*x))")
SILU = Activation("silu", lambda x: x * sigmoid(x), "x / (1 + exp(-x))")

_SMOOTH = (GELU_TANH, GELU_ERF, QUICK_GELU, SILU)
BUILT_IN_KINDS = frozenset(
    {"leaky_relu", "sigmoid", "clamped_cubic", *(a.kind for a in (RELU, RELU6, *_SMOOTH))}
)


@dataclass(frozen=True)
class Fit:
    coefficients: Samples
    """One for each basis function, and then the constant."""
    worst: float
    """The largest error relative to 1 + |x|, in units of the first coefficient."""
    typical: float
    """The root mean square of the same errors, which rounding disturbs less."""


def fit(y: Samples, *basis: Samples) -> Fit:
    """Fit values at `X` or `SAMPLES` by least squares, as a sum of the basis and a constant."""
    weights: Samples = 1 / (1 + np.abs(SAMPLES[: len(y)]))
    matrix = np.stack([*basis, np.ones_like(y)], axis=1) * weights[:, None]
    coefficients = np.linalg.lstsq(matrix, y * weights)[0].astype(np.float64)
    if not 1e-6 < abs(coefficients[0]) < 1e6:
        return Fit(coefficients, math.inf, math.inf)
    errors = np.abs(np.dot(matrix, coefficients) - y * weights) / abs(coefficients[0])
    return Fit(coefficients, float(errors.max()), float(np.linalg.norm(errors)) / len(y) ** 0.5)


@cache
def _values(activation: Activation) -> Samples:
    return activation.function(X)


def _rounded(value: float, tolerance: float) -> float:
    """Return the shortest decimal that is within a relative tolerance of a fitted value."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 9))
    return next((c for c in candidates if abs(c - value) <= tolerance * abs(value)), value)


def _match(activation: Activation, found: Fit, tolerance: float, **parameters: float) -> Match:
    scale, shift = (float(c) for c in found.coefficients[[0, -1]])
    shift = 0.0 if abs(shift) < tolerance * abs(scale) else shift
    return Match(
        activation, _rounded(scale, tolerance / 4), _rounded(shift, tolerance / 4), parameters
    )


def smooth_matches(y: Samples, tolerance: float, extra: Sequence[Activation] = ()) -> list[Match]:
    """Return the fixed functions that values at `SAMPLES` fit, the closest first."""
    fits = [(fit(y[: len(X)], _values(a)), a) for a in (*extra, *_SMOOTH)]
    # A plugin's name is preferred to a built-in one for the same function.
    fits.sort(key=lambda entry: entry[0].typical * (0.9 if entry[1] in extra else 1))
    return [_match(a, found, tolerance) for found, a in fits if found.worst < tolerance]


def _rectifier(y: Samples, tolerance: float, bounds: Collection[float]) -> Match | None:
    # The samples cannot tell a corner at some epsilon from one at zero.
    if any(0 < abs(bound) < X[1] - X[0] for bound in bounds):
        return None
    if np.ptp(y[SAMPLES <= 0]) == 0:
        activation = RELU6 if y[-1] == y[-2] else RELU
        found = fit(y, activation.function(SAMPLES))
        return _match(activation, found, tolerance) if found.worst < tolerance else None
    found = fit(y, np.maximum(SAMPLES, 0), np.minimum(SAMPLES, 0))
    if found.worst >= tolerance:
        return None
    # The negative half is small, so it is held to a line on its own scale.
    rise = y[X.size // 2] - y[0]
    slope = _rounded(float(rise / -X[0] / found.coefficients[0]), tolerance / 2)
    line = y[0] + rise * np.linspace(0, 1, X.size // 2 + 1)
    if not 0 < slope < 0.9 or np.abs(y[: len(line)] - line).max() > 0.02 * abs(rise):
        return None
    leaky = Activation(
        "leaky_relu", lambda x: np.where(x > 0, x, slope * x), f"x > 0 ? x : {number(slope)}*x"
    )
    return _match(leaky, found, tolerance, slope=slope)


def _sigmoid(y: Samples, tolerance: float) -> Match | None:
    middle = len(X) // 2
    height = 2 * float(y[middle])
    ratio = y[middle + 4] / height if height else 0.0
    if not 0 < ratio < 1 or ratio == 0.5 or not 0 < y[middle - 4] / height < 1:
        return None
    rough = math.log(ratio / (1 - ratio)) / float(X[middle + 4])
    steepness = min((1.0, -1.0, rough), key=lambda s: abs(s - rough) + 0.02 * (s == rough))
    curve, tangent = sigmoid(steepness * SAMPLES), 0.5 + steepness * SAMPLES / 4
    # Any line that lies far enough from zero fits the middle of a wide sigmoid.
    if np.abs(y / height - curve).max() > 4 * tolerance or np.abs(curve - tangent).max() < 0.1:
        return None
    argument = {1.0: "-x", -1.0: "x"}.get(steepness, f"{-steepness:.4g}*x")
    activation = Activation(
        "sigmoid", lambda x: sigmoid(steepness * x), f"1 / (1 + exp({argument}))"
    )
    return Match(activation, height, 0.0, {"steepness": steepness})


def _clamped_cubics(
    y: Samples, tolerance: float, bounds: Collection[float], constants: Collection[float]
) -> Iterator[Match]:
    """Yield each way in which this is x times a ramp from 0 to 1, a polynomial of x clamped."""
    y = y[: len(X)]
    if abs(y[4] - y[0]) > 0.02 * abs(y[-1] - y[-5]):
        return
    sizes = sorted({abs(c) for c in (*bounds, *constants)})
    for limit in sorted({abs(bound) for bound in bounds if 0 < abs(bound) < X[-1]}):
        for power, bend in ((1, "|y|"), (2, "y^2")):
            clamped = np.clip(X, -limit, limit)
            found = fit(y, X, X * clamped, X * clamped * np.abs(clamped) ** power)
            fitted = [float(c) for c in found.coefficients[:3] * (1, 1, -1)]
            if found.worst >= 3 * tolerance or abs(fitted[2]) * limit <= 0.05 * abs(fitted[1]):
                continue
            written = [min(sizes, key=lambda size, v=v: abs(size - abs(v))) for v in fitted]
            a, b, c = written if np.allclose(written, fitted, rtol=0.1) else fitted
            ramp = f"{number(a)} + y*({number(b)} - {number(c)}*{bend})"
            formula = f"x * ({ramp}), y = clamp(x, -{number(limit)}, {number(limit)})"
            activation = Activation("clamped_cubic", _cubic(a, b, c, limit, power), formula)
            parameters = {"limit": limit, "a": a, "b": b, "c": c, "power": power}
            yield replace(_match(activation, found, tolerance), scale=1.0, parameters=parameters)


def _cubic(a: float, b: float, c: float, limit: float, power: int) -> Callable[[Samples], Samples]:
    def function(x: Samples) -> Samples:
        y = np.clip(x, -limit, limit)
        return x * (a + y * (b - c * np.abs(y) ** power))

    return function


def match_activation(
    function: Callable[[Samples], Samples],
    tolerance: float = 6e-5,
    extra: Sequence[Activation] = (),
    bounds: Collection[float] = (),
    constants: Collection[float] = (),
) -> Match | None:
    """
    Return the activation that `function` computes, up to a scale and a shift, or None.

    `tolerance` is best taken from `tolerance_of`, and `extra` are tried beside the built-in ones.
    `bounds` are the constants that the code passes to its `COMPARISONS`. A clamped cubic is found
    only if they have its limit, and its coefficients are then replaced by the nearest `constants`.
    """
    with np.errstate(all="ignore"):
        y = np.asarray(function(SAMPLES.copy()), np.float64)
    if y.shape != SAMPLES.shape or not np.isfinite(y).all() or np.ptp(y) == 0:
        return None
    smooth = next(iter(smooth_matches(y, tolerance, extra)), None)
    if smooth and smooth.activation in extra:
        return smooth
    return (
        _rectifier(y, tolerance, bounds)
        or smooth
        or next(_clamped_cubics(y, tolerance, bounds, constants), None)
        or _sigmoid(y, tolerance)
    )
