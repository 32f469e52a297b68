"""
Evaluates a trace at a random point of a finite field: equal fingerprints mean equal functions.

Each byte range of a buffer is an independent variable. An operation is either computed in the
field, if the field obeys all of its laws that are used, or hashed, which assumes nothing about it.
This file holds what does not depend on how floats are read: storage, loads and selects.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Operator, operator
from ..number_formats import FORMATS, decode
from ..trace.elements import argument_type
from ..trace.graph import ACCESS, BYTE, DATA, ELEMENT_SHIFT, TRUE, Array, Kind, Trace
from .fields import Fields
from .schedule import Batch, batches

UNDEFINED, MINUS_INFINITY, INFINITY = -1, -2, -3
"""Fingerprints outside the field. An undefined one equals nothing, not even itself."""

FLOAT_TYPES = ("", *FORMATS)
"""The types in which a fingerprint can stand for a real number; the first is for plain bits."""

_NOTE_BITS = 52
_LITERAL = 255
_MOST_MEMBERS = 1 << 25
_NOTE_KINDS: dict[str, int] = {}


def noted(kind: str, payload: Array | int) -> Array:
    """Return notes, which tell an element's users more about it than its fingerprint does."""
    number = _NOTE_KINDS.setdefault(kind, len(_NOTE_KINDS) + 1)
    return np.asarray(payload, np.int64) | number << _NOTE_BITS


def read_notes(notes: Array, kind: str) -> tuple[Array, Array]:
    """Return which notes are of this kind, and the payloads."""
    return notes >> _NOTE_BITS == noted(kind, 0) >> _NOTE_BITS, notes & (1 << _NOTE_BITS) - 1


def width_of(ptx_type: str) -> int:
    return 8 if ptx_type in ("e4m3", "e5m2") else TYPE_BITS[ptx_type]


def as_floats(bits: Array, ptx_type: str) -> Array:
    format = FORMATS[ptx_type]
    return decode(bits.astype(format.bits), format)


def as_signed(bits: Array, width: int) -> Array:
    return bits << 64 - width >> 64 - width if width > 1 else bits


class Value(NamedTuple):
    numbers: Array
    """`[level, element]`."""
    notes: Array | None = None
    types: Array | int | None = None
    """Indices into `FLOAT_TYPES`; by default that of the step's result."""


@dataclass
class Step:
    """One operation on many elements."""

    model: "Fingerprints"
    operator: Operator
    args: list[Array]
    special: Array | None = None
    """Where an argument that was fetched lies outside the field."""
    fetched: dict[int, Array] = field(default_factory=dict[int, Array])

    def type(self, position: int) -> str:
        return argument_type(self.operator.mnemonic, position)

    def arg(self, position: int, ptx_type: str | None = None) -> Array:
        numbers = self.model.fetch(self.args[position], ptx_type or self.type(position))
        if numbers[-1].min() < 0:
            outside = numbers[-1] < 0
            self.special = outside if self.special is None else self.special | outside
        self.fetched[position] = numbers
        return numbers

    def all_args(self) -> list[Array]:
        return [self.arg(position) for position in range(len(self.args))]

    def notes(self, position: int) -> Array:
        return self.model.notes_of(self.args[position], self.type(position))

    def constant(self, position: int) -> int | None:
        """Return the bits of an argument that is one constant in all elements."""
        references = self.args[position]
        return ~int(references[0]) if references[0] < 0 and not np.ptp(references) else None

    def hashed(self) -> Value:
        parts = (numbers[-1] for numbers in self.all_args())
        return Value(self.model.fields.symbol(self.operator.mnemonic, *parts))


class Fingerprints(ABC):
    """The fingerprints of one trace. `buffers` gives the PTX type of each buffer's elements."""

    def __init__(self, fields: Fields, buffers: Mapping[str, str], thorough: bool = False):
        self.fields = fields
        self.buffers = buffers
        self.thorough = thorough
        """Whether to spend more, so that fewer equal functions get different fingerprints."""

    def evaluate(self, trace: Trace) -> None:
        count = trace.element_count
        self.trace = trace
        self._numbers = np.zeros((self.fields.levels, count), np.int64)
        self._types = np.zeros(count, np.uint8)
        self._notes = np.zeros(count, np.int64)
        self._bits = np.zeros(count, np.int64)
        """Of the elements that do not depend on data."""
        self._masks: Array | None = None
        self._sets: dict[int, frozenset[int]] = {}
        self._members = 0
        with np.errstate(all="ignore"):
            for batch in batches(trace):
                self._evaluate(batch)

    @abstractmethod
    def type_index(self, ptx_type: str) -> int:
        """Return the index in `FLOAT_TYPES` of what a fingerprint of this type stands for."""

    @abstractmethod
    def step(self, s: Step) -> Value: ...

    @abstractmethod
    def product(self, mnemonic: str, a: Array, b: Array, c: Array) -> Value:
        """Evaluate an MMA on references of shapes `[w, m, k]`, `[w, k, n]` and `[w, m, n]`."""

    def is_literal(self, batch: Batch) -> bool:
        """Return whether elements that do not depend on data count as their rounded bits."""
        return True

    def _evaluate(self, batch: Batch) -> None:
        elements = batch.elements
        if not batch.data and (bits := batch.joined("values")) is not None:
            self._bits[elements] = bits
            if self.is_literal(batch):
                self._types[elements] = _LITERAL
                return
        if batch.kind is Kind.LOAD:
            value = self._load(batch)
        elif batch.kind is Kind.PRODUCT:
            value = self.product(batch.name, *batch.args)
        elif batch.kind is Kind.STEP:
            value = self.apply(batch.name, batch.args)
            if self.depends_on_order(batch.name):
                ops = [n.op for n in batch.nodes if n.op and n.op.name in ("ptx.atom", "ptx.red")]
                value = Value(np.full_like(value.numbers, UNDEFINED)) if ops else value
        else:
            value = Value(np.full((1, 1), UNDEFINED))
        for row, numbers in enumerate(
            np.broadcast_to(value.numbers, (self.fields.levels, len(elements)))
        ):
            self._numbers[row][elements] = numbers
        if value.notes is not None:
            self._notes[elements] = value.notes
        if value.types is not None:
            self._types[elements] = value.types

    def depends_on_order(self, mnemonic: str) -> bool:
        """Return whether atomics with this step give results that depend on their order."""
        return False

    def apply(self, mnemonic: str, args: list[Array]) -> Value:
        s = Step(self, operator(mnemonic), args)
        numbers, notes, types = self.step(s)
        if s.special is not None:
            numbers = np.where(s.special, UNDEFINED, numbers)
            notes = None if notes is None else np.where(s.special, 0, notes)
        return Value(numbers, notes, self.type_index(s.operator.result) if types is None else types)

    def _load(self, batch: Batch) -> Value:
        """Give each access the number of its first byte, from which `fetch` makes variables."""
        (addresses, masks), fields = batch.args, self.fields
        offsets, bias = batch.joined("values"), batch.joined("bias")
        assert offsets is not None and bias is not None
        places = self.place(batch.name, offsets)
        if (gathers := (addresses >= 0) & (addresses & DATA != 0)).any():
            base = self.fetch(addresses, "b64")
            found = self.place(batch.name, fields.add(base, fields.integers(bias))[-1])
            places = np.where(gathers, np.where(base[-1] < 0, UNDEFINED, found), places)
        if (masks != TRUE).any():
            if self._masks is None:
                self._masks = np.full(len(self._types), TRUE)
            self._masks[batch.elements] = masks
        ptx_type = self.buffers[batch.name]
        return Value(places[None], types=self.type_index(ptx_type))

    def place(self, buffer: str, offsets: Array) -> Array:
        """Return numbers for bytes of a buffer, which are consecutive where the bytes are."""
        high, low = (self.fields.digest(f"{half} of {buffer}") for half in ("high", "low"))
        return (high << 14 ^ low) + offsets

    def variables(self, places: Array, width: int) -> Array:
        return self.fields.symbol(f"{width} bits", places)

    def types_of(self, references: Array, width: int) -> Array:
        """Return the index of the type that each element was made as; 0 for constants."""
        types = self._types.take(references >> ELEMENT_SHIFT, mode="clip")
        return np.where((references >= 0) & (_widths()[types] == width), types, 0)

    def notes_of(self, references: Array, ptx_type: str) -> Array:
        """Return the notes of the elements that were made as this type."""
        # The first element, to which constants are clipped, has no note.
        elements = references >> ELEMENT_SHIFT
        fits = self._types.take(elements, mode="clip") == self.type_index(ptx_type)
        return self._notes.take(elements, mode="clip") * fits

    def known_bits(self, references: Array) -> tuple[Array, Array]:
        """Return which elements do not depend on data, and the bits that those have in a run."""
        bits = self._bits.take(references >> ELEMENT_SHIFT, mode="clip")
        constant = references < 0
        return constant | (references & DATA == 0) & (bits != 0), np.where(
            constant, ~references, bits
        )

    def fetch(self, references: Array, ptx_type: str) -> Array:
        """Return the fingerprints of a flat array of references, read as this type."""
        if references.max() < 0:
            return self.constants(~references, ptx_type)
        elements, width = references >> ELEMENT_SHIFT, width_of(ptx_type)
        numbers = self._numbers.take(elements, axis=1, mode="clip")
        types, wanted = self._types.take(elements, mode="clip"), self.type_index(ptx_type)
        if (accesses := references & ACCESS != 0).any():
            places = numbers[-1]
            loaded = self.variables(places + (references & BYTE), width)
            if self._masks is not None:
                loaded = self._masked(loaded, self._masks.take(elements, mode="clip"))
            numbers = np.where(accesses & (places >= 0), loaded, numbers)
        if (others := (types != wanted) | (references < 0)).any():
            rows = np.flatnonzero(others)
            numbers[:, rows] = self._converted(references[rows], numbers[:, rows], ptx_type)
        return numbers

    def _masked(self, loaded: Array, masks: Array) -> Array:
        if (masks == TRUE).all():
            return loaded
        enabled = self.fetch(masks, "pred")
        return np.where(enabled[-1] < 0, UNDEFINED, self.fields.mul(enabled, loaded))

    def _converted(self, references: Array, numbers: Array, ptx_type: str) -> Array:
        """Read constants, and elements that were made as another type."""
        literal = references < 0
        literal |= self._types.take(references >> ELEMENT_SHIFT, mode="clip") == _LITERAL
        if not literal.all():
            types = self.types_of(references, width_of(ptx_type))
            found = self.reinterpreted(references, numbers, types, ptx_type)
            numbers = np.where(
                (numbers[-1] == UNDEFINED) | (types == self.type_index(ptx_type)), numbers, found
            )
        if literal.any():
            numbers[:, literal] = self.constants(self.known_bits(references[literal])[1], ptx_type)
        return numbers

    def reinterpreted(self, references: Array, numbers: Array, types: Array, to: str) -> Array:
        return self.fields.symbol(f"as type {self.type_index(to)}", types, numbers[-1])

    def constants(self, bits: Array, ptx_type: str) -> Array:
        if len(bits) > 1 and not np.ptp(bits):
            return np.repeat(self.constants(bits[:1], ptx_type), len(bits), axis=1)
        if not self.type_index(ptx_type):
            return self.fields.integers(as_signed(bits, width_of(ptx_type)))
        return self.reals(as_floats(bits, FLOAT_TYPES[float_index(ptx_type)]))

    def reals(self, values: Array) -> Array:
        finite = np.isfinite(values)
        special = np.select([values > 0, values < 0], [INFINITY, MINUS_INFINITY], UNDEFINED)
        return np.where(finite, self.fields.floats(np.where(finite, values, 0)), special)

    def union(self, s: Step, family: str, atoms: list[Array]) -> tuple[Array, Array]:
        """
        Return a digest of all operands of a tree of one commutative and associative operation, and
        whether that is just these two. A thorough one counts each operand once.
        """
        digests: list[Array] = []
        leaves = np.ones(len(atoms[0]), np.bool_)
        for position, atom in enumerate(atoms):
            inner, digest = read_notes(s.notes(position), family)
            digests.append(np.where(inner, digest, self.fields.digest(family, atom)))
            leaves &= ~inner
        if not self.thorough or s.operator.opcode == "xor":
            return sum(digests[1:], digests[0]) % 2**_NOTE_BITS, leaves
        distinct, which = np.unique(np.stack(digests, axis=1), axis=0, return_inverse=True)
        return np.array([self._merge(parts) for parts in distinct.tolist()])[which.ravel()], leaves

    def _merge(self, digests: list[int]) -> int:
        members = frozenset[int]().union(*(self._sets.get(x, (x,)) for x in digests))
        digest = sum(members) % 2**_NOTE_BITS
        if self._members < _MOST_MEMBERS and digest not in self._sets:
            self._sets[digest] = members
            self._members += len(members)
        return digest


@cache
def _widths() -> Array:
    widths = np.zeros(256, np.int64)
    widths[1 : len(FLOAT_TYPES)] = [width_of(name) for name in FLOAT_TYPES[1:]]
    return widths


@cache
def float_index(ptx_type: str) -> int:
    return FLOAT_TYPES.index("f32" if ptx_type == "tf32" else ptx_type) if is_float(ptx_type) else 0
