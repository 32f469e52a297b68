"""Knows which reals are positive for all data, as a softmax's sum is. Kernels test it for zero."""

import numpy as np

from ...dialects.tile.formula import operator
from ..trace.graph import ELEMENT_SHIFT, Array, Kind
from .arithmetic import function_of, meaning_of
from .fingerprints import Fingerprints, as_floats, float_index, width_of
from .schedule import Batch


class Signs:
    """Call `note` on each batch after the model has evaluated it."""

    def __init__(self, model: Fingerprints, count: int):
        self._model = model
        self._positive = np.zeros(count, np.bool_)

    def are_positive(self, references: Array, ptx_type: str) -> Array:
        found = self._positive.take(references >> ELEMENT_SHIFT, mode="clip")
        found &= self._model.types_of(references, width_of(ptx_type)) == float_index(ptx_type)
        known, bits = self._model.known_bits(references)
        values = as_floats(bits, ptx_type)
        return np.where(known, (values > 0) & (values < np.inf), found)

    def note(self, batch: Batch, bounded: Array) -> None:
        """`bounded` marks the results that no data makes infinite, nor their arguments."""
        if batch.kind is not Kind.STEP:
            return
        kind = operator(batch.name)
        if kind.opcode not in ("ex2", "add", "mul", "fma", "cvt") or not function_of(kind):
            return
        if meaning_of(kind):
            return
        positive = [self.are_positive(arg, kind.source) for arg in batch.args]
        numbers = [self._model.fetch(arg, kind.source)[-1] for arg in batch.args]
        zero = [x == 0 for x in numbers]
        if kind.opcode in ("mul", "fma"):
            positive[:2], zero[:2] = [positive[0] & positive[1]], [zero[0] | zero[1]]
        if kind.opcode == "ex2":
            found = numbers[0] >= 0
        elif len(positive) == 2:
            found = positive[0] & (positive[1] | zero[1]) | zero[0] & positive[1]
        else:
            found = positive[0]
        self._positive[batch.elements] = found & bounded
