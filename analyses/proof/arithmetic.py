"""What float steps compute on NumPy's floats, apart from their rounding."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ...dialects.ptx import is_float
from ...dialects.tile.formula import Operator
from ..exact_functions import EXACT_FUNCTIONS
from ..trace.graph import Array

Function = Callable[..., Array]

_ROUNDINGS = frozenset(("rn", "rna", "rz", "rm", "rp", "ftz", "approx", "full", "satfinite", "NaN"))
_RELATIONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _compare(word: str, a: Array, b: Array) -> Array:
    unordered = np.isnan(a) | np.isnan(b)
    if word in ("num", "nan"):
        return unordered == (word == "nan")
    return np.where(unordered, word[2:] == "u", _RELATIONS[word[:2]](a, b))


def _clamped(function: Function, most: int | None, *args: Array) -> Array:
    return np.clip(function(*args), 0, most)


def meaning_of(kind: Operator) -> list[str]:
    """Return the modifiers that say more than how a result is rounded."""
    return [word for word in kind.modifiers if word not in _ROUNDINGS]


def rounds_on_purpose(kind: Operator) -> bool:
    """Return whether a step rounds down or up, which libraries do to split off an integer."""
    return kind.opcode != "cvt" and not {"rm", "rp"}.isdisjoint(kind.modifiers)


@cache
def function_of(kind: Operator) -> Function | None:
    """Return the function of a step from floats to a float or a predicate, if it has one."""
    words = meaning_of(kind)
    if not is_float(kind.source) or rounds_on_purpose(kind):
        return None
    if kind.opcode == "setp":
        return partial(_compare, words[0])
    function = EXACT_FUNCTIONS.get(kind.opcode)
    if not function or not is_float(kind.result) or set(words) - {"sat", "relu"}:
        return None
    return partial(_clamped, function, 1 if "sat" in words else None) if words else function
