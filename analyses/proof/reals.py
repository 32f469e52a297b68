"""
Fingerprints that are equal only if the results are, as functions of real numbers.

Sums, products and quotients are the field's, a conversion between floats changes nothing, and `ex2`
turns sums into products. Every other function is a hash of its arguments. Infinite constants are
values of their own.
"""

from collections.abc import Collection
from itertools import product

import numpy as np

from ...dialects.fragments import multiply_of
from ...dialects.ptx import is_float
from ...dialects.tile.formula import operator
from ..exact_functions import EXPONENT_OF_ONE
from ..number_formats import FORMATS
from ..trace.graph import ELEMENT_SHIFT, Array, Kind, Trace, depends_on_data
from .arithmetic import function_of, meaning_of, rounds_on_purpose
from .fingerprints import (
    FLOAT_TYPES,
    INFINITY,
    MINUS_INFINITY,
    UNDEFINED,
    Fingerprints,
    Step,
    Value,
    as_floats,
    as_signed,
    float_index,
    noted,
    read_notes,
    width_of,
)
from .integers import extended, integer_product, integer_step, matrix_product
from .schedule import Batch
from .signs import Signs

_NAN = MINUS_INFINITY + INFINITY
_EXPONENT_IN_LOW_BITS = 0x4B400001
"""`expf` adds this to put a biased exponent in an f32's low bits, which it then shifts left."""
_REST_OF_LOG2_E = 0x32A57060
"""`expf` adds what the f32 of log2(e) lacks. Without it, `expf` equals `__expf`."""


def _is_data(references: Array) -> bool:
    return bool(depends_on_data(references[:1])[0] or depends_on_data(references).any())


class RealFingerprints(Fingerprints):
    """
    An element that is infinite only for some data is *unbounded*. It counts as a variable, which is
    right wherever no step makes a NaN from it.
    """

    infinite_buffers: Collection[str] = ()
    """Those whose data may be infinite."""
    rounds_constants = False
    """Whether arithmetic on constants alone is rounded, as a compiler that folds it does."""
    has_unbounded = False
    has_masks = False
    """Whether an unbounded element is an exponent, as a masked score is."""

    def evaluate(self, trace: Trace) -> None:
        self._unbounded = np.zeros(trace.element_count, np.bool_)
        self._known_signs = Signs(self, trace.element_count) if self.thorough else None
        super().evaluate(trace)

    def _are_unbounded(self, references: Array) -> Array:
        return self._unbounded.take(references >> ELEMENT_SHIFT, mode="clip")

    def _evaluate(self, batch: Batch) -> None:
        self._makes_unbounded = batch.kind is Kind.LOAD and batch.name in self.infinite_buffers
        super()._evaluate(batch)
        if self._makes_unbounded:
            self.has_unbounded, self._unbounded[batch.elements] = True, True
        elif self.has_unbounded and batch.args and not batch.name.startswith("setp"):
            found = [self._are_unbounded(arg) for arg in batch.args]
            if batch.kind is Kind.PRODUCT:
                found = [found[2].ravel() | found[0].any() | found[1].any()]
            self._unbounded[batch.elements] = np.logical_or.reduce(found)
            self.has_masks |= batch.name.startswith("ex2") and bool(found[0].any())
        if self._known_signs:
            self._known_signs.note(batch, ~self._unbounded[batch.elements])

    def type_index(self, ptx_type: str) -> int:
        return float_index(ptx_type)

    def is_literal(self, batch: Batch) -> bool:
        return self.rounds_constants or batch.kind is Kind.CONSTANT

    def reinterpreted(self, references: Array, numbers: Array, types: Array, to: str) -> Array:
        found = super().reinterpreted(references, numbers, types, to)
        offset, payload = read_notes(self.notes_of(references, "b32"), "offset")
        if not is_float(to) or not offset.any():
            return found
        # Within the fraction, a float is linear in its bits.
        fields, bits, to = self.fields, payload >> 8, FLOAT_TYPES[float_index(to)]
        base, following = as_floats(bits, to), as_floats(bits + 1, to)
        offset &= (payload & 255 <= FORMATS[to].fraction_bits) & np.isfinite(base)
        steps = fields.sub(numbers, fields.integers(as_signed(bits, width_of(to))))
        linear = fields.add(self.reals(base), fields.mul(steps, self.reals(following - base)))
        return np.where(offset, linear, found)

    def apply(self, mnemonic: str, args: list[Array]) -> Value:
        kind = operator(mnemonic)
        if kind.opcode == "selp":
            return self._select(args, width_of(kind.result))
        if not function_of(kind):
            return super().apply(mnemonic, args)
        s = Step(self, kind, args)
        numbers, notes, _ = self._function(s)
        for word in meaning_of(kind) if kind.opcode != "setp" else ():
            numbers, notes = self._extreme_of_two(numbers, self.fields.integers(0), True), None
            if word == "sat":
                numbers = self._extreme_of_two(numbers, self.fields.integers(1), False)
        if s.special is not None:
            numbers, notes = self._at_infinity(s, s.special, numbers, notes)
        if "sat" in kind.modifiers:
            notes = noted("unit", 0)
        return Value(numbers, notes, float_index(kind.result))

    def step(self, s: Step) -> Value:
        kind = s.operator
        if is_float(kind.source):
            return self._symmetric_clamp(s) or self._opaque(s)
        if not is_float(kind.result):
            return self._on_float_bits(s) or integer_step(s)
        if kind.opcode != "cvt" or meaning_of(kind):
            return s.hashed()
        return Value(extended(self, s.args[0], s.arg(0), kind.source).numbers)

    def _symmetric_clamp(self, s: Step) -> Value | None:
        """Evaluate `min.xorsign.abs(x, c)`, which compilers for Hopper write for a clamp to ±c."""
        kind = s.operator
        if kind.opcode != "min" or "xorsign" not in kind.modifiers or not (bits := s.constant(1)):
            return None
        x, limit = s.all_args()
        if s.special is not None or not as_floats(np.array([bits]), kind.source)[0] > 0:
            return None
        floored = self._extreme_of_two(x, self.fields.neg(limit), True)
        return Value(self._extreme_of_two(floored, limit, False))

    def _opaque(self, s: Step) -> Value:
        """Hash a function of reals under a name that does not depend on their format."""
        kind, parts = s.operator, [numbers[-1] for numbers in s.all_args()]
        words = kind.modifiers if rounds_on_purpose(kind) else meaning_of(kind)
        same = is_float(kind.result) and not rounds_on_purpose(kind) and kind.opcode == "cvt"
        types = "" if same else kind.result if kind.opcode == "cvt" else kind.result + kind.source
        found = self.fields.symbol(" ".join([kind.opcode, *words, types]), *parts)
        if (
            kind.mnemonic.replace(".ftz", "") == "fma.rm.f32"
            and s.constant(2) == _EXPONENT_IN_LOW_BITS
        ):
            unit = read_notes(s.notes(0), "unit")[0] & (s.constant(1) == 0x437C0000)
            return Value(found, noted("exponent", 0) * unit)
        return Value(found)

    def _on_float_bits(self, s: Step) -> Value | None:
        """Evaluate an integer step that changes the sign of a float, or makes a power of two."""
        kind, fields, width = s.operator, self.fields, width_of(s.operator.source)
        if kind.opcode not in ("bits", "xor") or width < 16:
            return None
        types, sign = self.types_of(s.args[0], width), 1 << width - 1
        if not types[0] or np.ptp(types):
            return None
        name, constants = FLOAT_TYPES[int(types[0])], [s.constant(n) for n in range(1, len(s.args))]
        if constants == [sign]:
            return self.apply(f"neg.{name}", s.args[:1])
        if constants == [0, sign - 1]:
            return self.apply(f"abs.{name}", s.args[:1])
        exponent = read_notes(self.notes_of(s.args[0], name), "exponent")[0].all()
        if exponent and constants == [23, 0xFF800000]:
            exponents = fields.sub(s.arg(0, name), self.reals(np.array([float(EXPONENT_OF_ONE)])))
            return Value(fields.exp2(exponents), types=types)
        return None

    def _function(self, s: Step) -> Value:
        fields, opcode, args = self.fields, s.operator.opcode, s.all_args()
        a, b = args[0], args[-1]
        match opcode:
            case "add" | "sub":
                return Value(fields.add(a, b) if opcode == "add" else fields.sub(a, b))
            case "mul":
                scaled = [x for x, other in ((a, s.args[1]), (b, s.args[0])) if not _is_data(other)]
                return Value(fields.mul(a, b), noted("multiple", scaled[0][-1]) if scaled else None)
            case "fma" if s.operator.source == "f32" and s.constant(1) == _REST_OF_LOG2_E:
                return Value(b)
            case "fma" | "mad":
                return Value(fields.add(fields.mul(a, args[1]), b))
            case "neg":
                return Value(fields.neg(a))
            case "cvt":
                return Value(a, s.notes(0))
            case "div":
                return Value(fields.mul(a, self._inverse(s, b)))
            case "rcp":
                return Value(self._inverse(s, b))
            case "rsqrt":
                return Value(self._inverse(s, fields.symbol("sqrt", a[-1])))
            case "ex2":
                return Value(fields.exp2(a))
            case "abs":
                return Value(self._magnitude(a))
            case "min" | "max":
                return self._extreme(s, a, b, opcode)
            case "setp":
                return self._compare(s, fields.sub(a, b))
            case _:
                return Value(fields.symbol(opcode, *(numbers[-1] for numbers in args)))

    def _inverse(self, s: Step, numbers: Array) -> Array:
        if (zero := (numbers == 0).any(axis=0)).any():
            s.special = zero if s.special is None else s.special | zero
        return self.fields.inverse(np.where(numbers <= 0, 1, numbers))

    def _signs(self, numbers: Array) -> Array:
        """Return an odd function of the numbers."""
        fields, last = self.fields, numbers[-1]
        return fields.sub(*(fields.symbol("sign", x) for x in (last, -last % fields.primes[-1])))

    def _magnitude(self, numbers: Array) -> Array:
        return self.fields.mul(numbers, self._signs(numbers))

    def _extreme_of_two(self, a: Array, b: Array, largest: bool) -> Array:
        fields = self.fields
        combine = fields.add if largest else fields.sub
        return fields.halved(combine(fields.add(a, b), self._magnitude(fields.sub(a, b))))

    def _extreme(self, s: Step, a: Array, b: Array, opcode: str) -> Value:
        digests, only_two = self.union(s, opcode, [a[-1], b[-1]])
        pairs = self._extreme_of_two(a, b, opcode == "max")
        numbers = np.where(only_two, pairs, self.fields.symbol(f"{opcode} of", digests))
        notes = noted(opcode, digests)
        for position, side in enumerate((a, b)):
            same = (a[-1] == b[-1]) | (s.notes(position) == notes)
            numbers, notes = np.where(same, side, numbers), np.where(same, s.notes(position), notes)
        return Value(numbers, notes)

    def _compare(self, s: Step, difference: Array) -> Value:
        fields, (word,) = self.fields, meaning_of(s.operator)
        relation, one = word[:2], fields.integers(1)
        unbounded = self._are_unbounded(s.args[0]) | self._are_unbounded(s.args[1])
        if word in ("num", "nan"):
            return Value(np.where(unbounded, s.hashed().numbers, int(word == "num")))
        above, below = (self._exceeds_zero(s, side) for side in (0, 1))
        if relation in ("eq", "ne"):
            found = fields.symbol("zero", fields.mul(difference, difference)[-1])
            # Only a NaN differs from itself.
            found = np.where((difference[-1] == 0) & ~unbounded, 1, found)
            found = np.where(above | below, 0, found)
            return Value(found if relation == "eq" else fields.sub(one, found))
        excess = difference if relation[0] == "g" else fields.neg(difference)
        strict = excess if relation[1] == "t" else fields.neg(excess)
        found = np.where(strict[-1] == 0, 0, fields.symbol("positive", strict[-1]))
        found = found if relation[1] == "t" else fields.sub(one, found)
        found = np.where(above | below, above if relation[0] == "g" else below, found)
        return Value(found, noted("holds above", excess[-1]))

    def _exceeds_zero(self, s: Step, side: int) -> Array:
        """Return where this side of a comparison is known to be positive, and the other is zero."""
        zero = s.fetched[1 - side][-1] == 0
        signs = self._known_signs
        return zero & (signs.are_positive(s.args[side], s.operator.source) if signs else False)

    def _select(self, args: list[Array], width: int) -> Value:
        """Select in the type that the two sides were made as."""
        types = np.maximum(*(self.types_of(arg, width) for arg in args[:2]))
        if width == 32:
            # Between two constants, a float is the likelier meaning of a large one.
            large = np.maximum(*(np.abs(as_signed(~arg, 32)) for arg in args[:2])) >= 1 << 23
            types[(args[0] < 0) & (args[1] < 0) & large] = float_index("f32")
        numbers, notes = (
            np.zeros((self.fields.levels, len(types)), np.int64),
            np.zeros(len(types), np.int64),
        )
        for index in np.unique(types).tolist():
            rows = types == index
            some = [arg[rows] for arg in args]
            if index:
                numbers[:, rows], notes[rows] = self._select_floats(some, FLOAT_TYPES[int(index)])
            else:
                mnemonic = f"selp.b{width}" if width > 1 else "selp.pred"
                numbers[:, rows] = super().apply(mnemonic, some).numbers
        return Value(numbers, notes, types)

    def _select_floats(self, args: list[Array], ptx_type: str) -> tuple[Array, Array]:
        fields, predicates = self.fields, self.fetch(args[2], "pred")
        a, b = (self.fetch(arg, ptx_type) for arg in args[:2])
        for side, references in zip((a, b), args, strict=False):
            # Libraries choose a NaN for arguments outside a function's domain.
            side[:, (side[-1] == UNDEFINED) & (references < 0) & (predicates[-1] > 1)] = _NAN
        takes_a, takes_b = predicates[-1] == 1, predicates[-1] == 0
        takes_a |= (a[-1] == b[-1]) & (a[-1] != _NAN)
        if ((np.minimum(a[-1], b[-1]) < UNDEFINED) & ~takes_a & ~takes_b).any():
            self._makes_unbounded = True
        sides = (np.where(x < UNDEFINED, fields.symbol("infinity", x[-1]), x) for x in (a, b))
        found, notes = fields.choose(predicates, *sides), np.zeros(len(takes_a), np.int64)
        ordered, excess = read_notes(self.notes_of(args[2], "pred"), "holds above")
        ordered &= (a[-1] >= 0) & (b[-1] >= 0)
        if (rows := ordered & self._meet_at_zero(args, (a, b), excess, ptx_type)).any():
            # Either side may be taken at the corner, so the sign alone decides.
            signs = self._signs(excess[rows][None])
            halves = fields.halved(fields.add(signs, fields.integers(1)))
            found[:, rows] = fields.choose(halves, a[:, rows], b[:, rows])
        for opcode, difference in (("max", fields.sub(a, b)), ("min", fields.sub(b, a))):
            if (rows := ordered & (excess == difference[-1])).any():
                extreme = self.apply(f"{opcode}.{ptx_type}", [arg[rows] for arg in args[:2]])
                assert extreme.notes is not None
                found[:, rows], notes[rows] = extreme.numbers, extreme.notes
        found[:, (a[-1] == UNDEFINED) | (b[-1] == UNDEFINED) | (predicates[-1] < 0)] = UNDEFINED
        for takes, side, references in ((takes_a, a, args[0]), (takes_b, b, args[1])):
            found = np.where(takes, side, found)
            notes = np.where(takes, self.notes_of(references, ptx_type), notes)
        return found, notes

    def _meet_at_zero(
        self, args: list[Array], sides: tuple[Array, Array], excess: Array, ptx_type: str
    ) -> Array:
        """Return where both sides of a select are multiples of the number whose sign it tests."""
        found, opposite = np.ones(len(excess), np.bool_), -excess % self.fields.primes[-1]
        for references, side in zip(args, sides, strict=False):
            scaled, factor = read_notes(self.notes_of(references, ptx_type), "multiple")
            factor = np.where(
                scaled & (side[-1] != excess) & (side[-1] != opposite), factor, side[-1]
            )
            found &= (factor == excess) | (factor == opposite) | (factor == 0)
        return found

    def _at_infinity(
        self, s: Step, special: Array, numbers: Array, notes: Array | None
    ) -> tuple[Array, Array]:
        """Correct the results of a step where an argument is infinite or undefined."""
        kind, function = s.operator, function_of(s.operator)
        assert function is not None
        args = [s.fetched[n][:, special] for n in range(len(s.args))]
        choices: list[tuple[Array, Array]] = []
        for references, arg in zip(s.args, args, strict=True):
            known, bits = self.known_bits(references[special])
            cases = [arg[-1] == INFINITY, arg[-1] == MINUS_INFINITY, arg[-1] == 0, known]
            values = [np.inf, -np.inf, 0.0, as_floats(bits, kind.source)]
            choices.append((np.select(cases, values, 1.0), np.select(cases, values, -2.0)))
        # A result that is the same for either sign of each finite argument is the limit.
        first, *others = (function(*values) * 1.0 for values in product(*choices))
        agree = np.logical_and.reduce([first == other for other in others])
        agree &= np.minimum.reduce([arg[-1] for arg in args]) < 0
        found, kept = np.where(agree, self.reals(first), UNDEFINED), np.zeros(len(first), np.int64)
        if kind.opcode in ("min", "max"):
            neutral = INFINITY if kind.opcode == "min" else MINUS_INFINITY
            for side in (0, 1):
                takes = args[1 - side][-1] == neutral
                found = np.where(takes, args[side], found)
                kept = np.where(takes, s.notes(side)[special], kept)
        unknown = np.logical_or.reduce([self._are_unbounded(x[special]) for x in s.args])
        if kind.opcode in ("mul", "fma", "div"):
            # An infinity with the sign of some data.
            signed = np.logical_or.reduce([np.isinf(x) for x in (first, *others)]) & ~agree
            unknown = signed & (np.minimum.reduce([arg[-1] for arg in args]) < 0)
            self._makes_unbounded |= bool(unknown.any())
        if kind.opcode in ("mul", "fma", "div", "setp"):
            opaque = self.fields.symbol(kind.mnemonic, *(arg[-1] for arg in args))
            found = np.where(unknown, opaque, found)
        found[:, np.logical_or.reduce([arg[-1] == UNDEFINED for arg in args])] = UNDEFINED
        numbers, notes = (
            numbers.copy(),
            np.zeros(len(special), np.int64) if notes is None else notes,
        )
        numbers[:, special], notes[special] = found, kept
        return numbers, notes

    def product(self, mnemonic: str, a: Array, b: Array, c: Array) -> Value:
        multiply = multiply_of(mnemonic)
        assert multiply is not None
        if not is_float(multiply.a_type):
            return Value(integer_product(self, multiply, a, b, c))
        factors = self.fetch(a.ravel(), multiply.a_type), self.fetch(b.ravel(), multiply.b_type)
        terms = matrix_product(self, *factors, (*a.shape, b.shape[2]))
        addend = self.fetch(c.ravel(), multiply.c_type)
        found = np.where(addend < 0, addend, self.fields.add(terms, addend))
        return Value(np.where(terms < 0, UNDEFINED, found), types=float_index(multiply.d_type))
