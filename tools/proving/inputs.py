"""Invents inputs on which two kernels may differ: ordinary ones first, then rarer and rarer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import TypeAlias

import numpy as np

from ...analyses.number_formats import FORMATS, encode
from ...analyses.proof.fingerprints import as_floats, as_signed, width_of
from ...analyses.trace.graph import Array
from ...dialects.ptx import is_float
from ..launch_writer import type_name

_PERIOD = 262_139
"""A large buffer repeats after so many elements: a prime, so that no stride is likely to match."""

Recipe: TypeAlias = Callable[[Array], Array]
"""Makes values from those of a buffer, both as float64."""


def compared_values(constants: Sequence[tuple[str, int]]) -> list[float]:
    """Return the finite numbers that these types and bits stand for, once each."""
    values: list[float] = []
    for ptx_type, bits in constants:
        array = np.array([bits])
        signed = as_signed(array, width_of(ptx_type)) if ptx_type[0] == "s" else array
        values.append(float((as_floats(array, ptx_type) if is_float(ptx_type) else signed)[0]))
    return [value for value in dict.fromkeys(values) if np.isfinite(value)]


class Inputs:
    """
    Iterating gives new contents for some buffers, without end; the first gives none. `thresholds`
    are the numbers that the kernels compare with. Without `exotic`, all values are finite.
    """

    def __init__(self, buffers: Mapping[str, Array], thresholds: Sequence[float], exotic: bool):
        self._buffers = buffers
        self._thresholds = thresholds
        self._exotic = exotic
        self._random = np.random.default_rng(0)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        yield {}
        floats = [name for name, data in self._buffers.items() if data.dtype.kind not in "iu"]
        integers = [name for name in self._buffers if name not in floats]
        # Integers may be indices, which most changes would make invalid.
        groups = [group for group in (floats, list(self._buffers)) if group]
        groups = groups if floats and integers else groups[:1]
        for recipe in self._recipes():
            for names in groups:
                yield {name: self._made(name, recipe) for name in names}
        recipes: list[Recipe] = [*self._recipes(), np.positive]
        for turn in count():
            names = list(self._buffers)
            chosen = [names[turn // 2 % len(names)]] if turn % 2 else floats or names
            picks = self._random.integers(len(recipes), size=len(chosen))
            yield {
                n: self._made(n, recipes[int(pick)]) for n, pick in zip(chosen, picks, strict=True)
            }

    def _normal(self, x: Array) -> Array:
        return self._random.normal(size=len(x))

    def _varied(self, x: Array) -> Array:
        """Return the launch's values, unless they are all the same."""
        return x if np.nanmin(x) < np.nanmax(x) else self._normal(x)

    def _sprinkled(self, values: Sequence[float], share: float) -> Recipe:
        def recipe(x: Array) -> Array:
            chosen = self._random.random(len(x)) < share
            return np.where(chosen, self._random.choice(values, len(x)), self._varied(x))

        return recipe

    def _scaled(self, factor: float) -> Recipe:
        return lambda x: self._varied(x) * factor

    def _recipes(self) -> Iterator[Recipe]:
        yield self._varied
        for threshold in self._thresholds[:6]:
            size = abs(threshold)
            near = [threshold * factor for factor in (1, 1, -1, 0.5, 0.99, 1.01, 2)]
            near += [threshold + step for step in (-1, 1, -(2.0**-10), 2.0**-10)]
            yield self._sprinkled(near, 0.5)
            if size:
                yield lambda x, size=size: self._normal(x) * 2 * size
                yield lambda x, size=size: self._normal(x) * 2 * size**0.5
        yield self._normal
        yield from map(self._scaled, (16, 2.0**-10))
        yield self._sprinkled([0.0, -0.0], 0.5)
        yield self._sprinkled([-2, -1, 0, 1, 2], 1)
        if self._exotic:
            yield self._sprinkled([np.nan, np.inf, -np.inf, -0.0], 0.02)
            yield from (self._sprinkled([value], 1) for value in (-0.0, np.nan))
        yield from (self._sprinkled([0], share) for share in (1, 0.97))
        yield lambda x: 4 * np.abs(self._normal(x))
        yield lambda x: -4 * np.abs(self._normal(x))
        yield lambda x: np.where(np.arange(len(x)) // 16 % 16 < 11, 0, self._varied(x))
        yield lambda x: self._normal(x) * 2 ** self._random.uniform(-24, 24, len(x))
        yield from map(self._scaled, (256, 2.0**12, 2.0**20, 2.0**32, 2.0**-20, 2.0**-64))
        if self._exotic:
            yield from map(self._scaled, (2.0**-130, 2.0**126))
            yield self._sprinkled([np.nan, np.inf, -np.inf], 0.5)

    def _made(self, name: str, recipe: Recipe) -> Array:
        data = self._buffers[name]
        with np.errstate(all="ignore"):
            values = recipe(data.reshape(-1)[:_PERIOD].astype(np.float64))
            if data.dtype.kind in "iu":
                made = np.nan_to_num(np.rint(values)).clip(-(2**62), 2**62).astype(np.int64)
                return np.resize(made.astype(data.dtype), data.shape)
            format = FORMATS[type_name(data.dtype)]
            bits = encode(values, format, finite=not (self._exotic or np.isinf(values).any()))
        return np.resize(bits, data.shape).view(data.dtype)
