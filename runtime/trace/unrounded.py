"""
Evaluates a trace on given data without its roundings, to tell a real difference from a rounding.

Each element is computed in float64 several times over. All but the first of these *samples* shake
every result by about an f32's rounding, so their spread shows how much rounding can explain.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from ...analyses.number_formats import FORMATS, encode
from ...analyses.proof.arithmetic import function_of
from ...analyses.proof.fingerprints import (
    FLOAT_TYPES,
    as_floats,
    as_signed,
    float_index,
    width_of,
)
from ...analyses.proof.schedule import Batch, batches
from ...analyses.trace.elements import argument_type
from ...analyses.trace.graph import ACCESS, BYTE, ELEMENT_SHIFT, Array, Kind, Store, Trace
from ...dialects import ptx
from ...dialects.fragments import multiply_of
from ...dialects.ptx.form import Form
from ...dialects.ptx.operands import In, Out
from ...dialects.tile.formula import Operator, operator
from ..arguments import bytes_of
from ..emulator.instructions import behaviour_of
from ..emulator.machine import Execution
from ..emulator.threads import Fault, Threads

SAMPLES = 4
_SHAKE = 2.0**-24
_EXACT = frozenset(("cvt", "neg", "abs", "min", "max", "copysign", "setp"))


class Written(NamedTuple):
    """The elements of a buffer that a trace stores, as `[sample, element]`."""

    indices: Array
    values: Array
    known: Array
    """False where the value rests on something that the trace does not describe."""


class Unrounded:
    """`buffers` holds the data before the launch, and `types` the PTX type of each."""

    def __init__(self, trace: Trace, buffers: Mapping[str, Array], types: Mapping[str, str]):
        count = trace.element_count
        self._trace, self._buffers, self._buffer_types = trace, buffers, types
        self._held = np.zeros((SAMPLES, count), np.int64)
        """The bits of a float64 where `_types` names a float, else plain bits or an offset."""
        self._types = np.zeros(count, np.uint8)
        self._sources = np.zeros(count, np.int16)
        self._known = np.ones(count, np.bool_)
        self._names = ["", *buffers]
        self._random = np.random.default_rng(0)
        self.overflows = False
        """Whether a step has made an infinity or a NaN from finite arguments."""
        with np.errstate(all="ignore"):
            for batch in batches(trace):
                self._evaluate(batch)

    def _shaken(self, values: Array, by: float = _SHAKE) -> Array:
        values = np.array(values, np.float64)
        values[1:] *= 1 + by * self._random.uniform(-2, 2, values[1:].shape)
        return values

    def bits(self, references: Array, ptx_type: str) -> Array:
        elements, size = references >> ELEMENT_SHIFT, max(width_of(ptx_type) // 8, 1)
        found, variable = self._held.take(elements, axis=1, mode="clip"), references >= 0
        types = self._types.take(elements, mode="clip") * variable
        for index in np.flatnonzero(np.bincount(types)[1:]).tolist():
            rows, format = types == index + 1, FORMATS[FLOAT_TYPES[index + 1]]
            values = found[:, rows].copy().view(np.float64)
            values = self._shaken(values, 2.0 ** -(format.fraction_bits + 1))
            found[:, rows] = encode(values, format).astype(np.int64)
        sources = self._sources.take(elements, mode="clip") * (
            variable & (references & ACCESS != 0)
        )
        for index in np.flatnonzero(np.bincount(sources)[1:]).tolist():
            rows, data = sources == index + 1, bytes_of(self._buffers[self._names[index + 1]])
            offsets = found[:, rows] + (references[rows] & BYTE)
            inside = (offsets >= 0) & (offsets + size <= len(data))
            items = data[: len(data) // size * size].view(f"u{size}")
            found[:, rows] = items.take(offsets // size, mode="clip").astype(np.int64) * inside
        return np.where(variable, found, ~references)

    def floats(self, references: Array, ptx_type: str) -> Array:
        elements, index = references >> ELEMENT_SHIFT, float_index(ptx_type)
        found = self._held.take(elements, axis=1, mode="clip").view(np.float64)
        others = (references < 0) | (self._types.take(elements, mode="clip") != index)
        if others.any():
            found[:, others] = as_floats(
                self.bits(references[others], ptx_type), FLOAT_TYPES[index]
            )
        return found

    def numbers(self, references: Array, ptx_type: str) -> Array:
        if ptx.is_float(ptx_type):
            return self.floats(references, ptx_type)
        bits = self.bits(references, ptx_type)
        return as_signed(bits, width_of(ptx_type)) if ptx_type[0] == "s" else bits

    def _are_known(self, references: Array) -> Array:
        return (references < 0) | self._known.take(references >> ELEMENT_SHIFT, mode="clip")

    def _evaluate(self, batch: Batch) -> None:
        elements, args, known = batch.elements, batch.args, np.True_
        if batch.kind is Kind.LOAD:
            offsets, bias = batch.joined("values"), batch.joined("bias")
            assert offsets is not None and bias is not None
            found = np.where(args[0] < 0, offsets, self.bits(args[0], "b64") + bias)
            found = np.where(self.bits(args[1], "pred"), found, -(2**40))
            self._sources[elements] = self._names.index(batch.name)
        elif batch.kind is Kind.PRODUCT:
            found, known = self._product(batch)
        elif batch.kind is Kind.STEP and (made := self._step(batch)) is not None:
            found = made
        elif batch.kind is Kind.CONSTANT and (bits := batch.joined("values")) is not None:
            found = bits
        else:
            found, known = np.zeros(1, np.int64), np.False_
        for arg in args if batch.kind is not Kind.PRODUCT else ():
            known = known & self._are_known(arg)
        self._held[:, elements], self._known[elements] = found.view(np.int64), known

    def _product(self, batch: Batch) -> tuple[Array, Array]:
        multiply = multiply_of(batch.name)
        assert multiply is not None
        names = (multiply.a_type, multiply.b_type, multiply.c_type)
        a, b, c = (
            self.numbers(x.ravel(), name.replace("4", "8") if name[0] in "su" else name)
            for x, name in zip(batch.args, names, strict=True)
        )
        a, b = (x.reshape(SAMPLES, *arg.shape) for x, arg in zip((a, b), batch.args, strict=False))
        rows, columns, addends = map(self._are_known, batch.args)
        lines = rows.all(axis=2, keepdims=True) & columns.all(axis=1, keepdims=True)
        known = np.ravel(lines & addends)
        if not ptx.is_float(multiply.d_type):
            return (a @ b).reshape(c.shape) + c & 0xFFFFFFFF, known
        self._types[batch.elements] = float_index(multiply.d_type)
        shaken = self._shaken(a) @ b
        return self._shaken(shaken.reshape(c.shape) + c), known

    def _step(self, batch: Batch) -> Array | None:
        kind, args = operator(batch.name), batch.args
        if kind.opcode == "selp":
            return self._select(batch, width_of(kind.result))
        if function := function_of(kind):
            values = [self.floats(arg, kind.source) for arg in args]
            found = function(*values)
            if kind.opcode == "setp":
                return found.astype(np.int64)
            if not np.isfinite(found).all():
                finite = np.logical_and.reduce([np.isfinite(x) for x in values])
                self.overflows |= bool((finite & ~np.isfinite(found)).any())
            self._types[batch.elements] = float_index(kind.result)
            return np.ascontiguousarray(found) if kind.opcode in _EXACT else self._shaken(found)
        to_float = ptx.is_float(kind.result) and not ptx.is_float(kind.source)
        if kind.opcode == "cvt" and to_float and "sat" not in kind.modifiers:
            self._types[batch.elements] = float_index(kind.result)
            return self.numbers(args[0], kind.source).astype(np.float64)
        return _on_bits(
            kind, [self.bits(x, argument_type(kind.mnemonic, n)) for n, x in enumerate(args)]
        )

    def _select(self, batch: Batch, width: int) -> Array:
        *sides, predicates = batch.args
        made_as = (self._types.take(x >> ELEMENT_SHIFT, mode="clip") * (x >= 0) for x in sides)
        types, takes = np.maximum(*made_as), self.bits(predicates, "pred") != 0
        found = np.zeros(takes.shape, np.int64)
        for index in np.unique(types).tolist():
            rows, name = types == index, FLOAT_TYPES[int(index)] or f"b{max(width, 8)}"
            a, b = (self.numbers(side[rows], name) for side in sides)
            found[:, rows] = np.where(takes[:, rows], a, b).view(np.int64)
        self._types[batch.elements] = types
        return found

    def written(self, buffer: str, before: Written | None = None) -> Written:
        """Return what the buffer's written elements hold, after `before` and then this trace."""
        data, ptx_type = self._buffers[buffer].reshape(-1), self._buffer_types[buffer]
        stores = [store for store in self._trace.stores if store.buffer == buffer]
        touched = [_indices(store, data.itemsize).ravel() for store in stores]
        indices = np.unique(
            np.concatenate([*touched, before.indices if before else np.zeros(0, np.int64)])
        )
        indices = indices[(indices >= 0) & (indices < len(data))]
        values = np.tile(data[indices].astype(np.float64), (SAMPLES, 1))
        known = np.ones(len(indices), np.bool_)
        if before:
            rows = np.searchsorted(indices, before.indices)
            values[:, rows], known[rows] = before.values, before.known
        for store in stores:
            covered = _indices(store, data.itemsize)
            inside = (covered[:, 0] >= 0) & (covered[:, -1] < len(data))
            rows, references = np.searchsorted(indices, covered[inside]), store.elements[inside]
            adds = store.combiner.startswith("add")
            if store.size != data.itemsize or (store.combiner and not adds):
                known[rows] = False
                continue
            rows, new = rows[:, 0], self.numbers(references, ptx_type)
            enabled = self.bits(store.mask[inside], "pred") != 0
            for sample, chosen in enumerate(enabled):
                if adds:
                    np.add.at(values[sample], rows[chosen], new[sample, chosen])
                else:
                    values[sample, rows[chosen]] = new[sample, chosen]
            known[rows[~(self._are_known(references) & self._are_known(store.mask[inside]))]] = (
                False
            )
        return Written(indices, values, known)


def _indices(store: Store, item: int) -> Array:
    return store.offsets[:, None] // item + np.arange(max(store.size // item, 1))


class _Op(NamedTuple):
    form: Form


@cache
def _form(kind: Operator, count: int) -> Form:
    return Form(kind.mnemonic, (Out(0), *map(In, range(count))))


def _on_bits(kind: Operator, args: list[Array]) -> Array | None:
    """Run a step on bits, in the emulator if it is an instruction; None if that cannot."""
    width = width_of(kind.result)
    match kind.opcode:
        case "bits":
            shift, source = as_signed(args[1], 32), args[0].view(np.uint64)
            left, right = (np.maximum(x, 0).view(np.uint64) for x in (shift, -shift))
            return (source << left >> right).view(np.int64) & args[2]
        case "whole":
            return (args[0] == args[1]).astype(np.int64)
        case "xor" | "or" | "sub" if width == 8:
            function = {"xor": np.bitwise_xor, "or": np.bitwise_or, "sub": np.subtract}
            return function[kind.opcode](*args) & 255
        case _:
            pass
    widths = (width_of(argument_type(kind.mnemonic, n)) for n in range(len(args)))
    operands = [
        x.ravel().astype(f"u{w // 8}" if w > 1 else "?") for x, w in zip(args, widths, strict=True)
    ]
    form, nothing = _form(kind, len(args)), cast(Any, None)
    threads = Threads(nothing, np.arange(args[0].size))
    x = Execution(nothing, nothing, cast(Any, _Op(form)), threads, operands, [args[0]], None)
    try:
        behaviour_of(form).run(x)
    except Fault:
        return None
    (result,) = x.results
    return result.view(f"u{result.itemsize}").astype(np.int64).reshape(args[0].shape)
