"""
Fingerprints that are equal only if the bits are.

Float steps are hashed, after the few rewrites that change no bit. They see an operand through its
*view*: a hash of its number, whatever its format, which changes sign when the number does.
"""

import numpy as np

from ...dialects.fragments import FP8, multiply_of
from ...dialects.ptx import is_float
from ...dialects.tile.formula import Operator
from ..number_formats import FORMATS
from ..trace.graph import Array
from .fingerprints import UNDEFINED, Fingerprints, Step, Value, as_floats, noted, read_notes
from .integers import associative, integer_product, integer_step, matrix_product

_NEGATED = {
    "geu": "lt",
    "gtu": "le",
    "leu": "gt",
    "ltu": "ge",
    "neu": "eq",
    "equ": "ne",
    "nan": "num",
}


def _is_widening(kind: Operator) -> bool:
    source, result = FORMATS.get(kind.source), FORMATS.get(kind.result)
    if not source or not result or set(kind.modifiers) - {"rn"}:
        return False
    return (
        source.fraction_bits < result.fraction_bits and source.min_exponent >= result.min_exponent
    )


class BitFingerprints(Fingerprints):
    has_doubles = False
    """Whether there is f64 arithmetic, whose NaNs depend on the order of its operands."""

    def type_index(self, ptx_type: str) -> int:
        return 0

    def depends_on_order(self, mnemonic: str) -> bool:
        return mnemonic.startswith("add.") and is_float(mnemonic[4:])

    def _number(self, values: Array | float) -> Array:
        """Return the views of constants. That of one is one, so that a sum is an `fma`."""
        values = np.atleast_1d(values)
        found = self.fields.symbol("number", np.abs(values).view(np.int64))
        found = np.where(np.abs(values) == 1, 1, found)
        return np.where(np.signbit(values), self.fields.neg(found), found)

    def _view(self, references: Array, numbers: Array, ptx_type: str) -> Array:
        found = self.fields.symbol(f"{ptx_type} number", numbers[-1])
        derived, views = read_notes(self.notes_of(references, ptx_type), f"{ptx_type} view")
        found = np.where(derived, views, found)
        known, bits = self.known_bits(references)
        if known.any():
            found[:, known] = self._number(as_floats(bits[known], ptx_type))
        return found

    def _views(self, s: Step) -> list[Array]:
        return [self._view(s.args[n], s.arg(n), s.type(n)) for n in range(len(s.args))]

    def step(self, s: Step) -> Value:
        kind, fields = s.operator, self.fields
        if not is_float(kind.source):
            return s.hashed() if is_float(kind.result) else integer_step(s)
        self.has_doubles |= kind.result == "f64" and kind.opcode != "cvt"
        modifiers = sorted(set(kind.modifiers) - {"rn"})
        name = ".".join([*modifiers, kind.result])
        match kind.opcode:
            case "add" | "sub" | "fma" | "mad":
                return self._sum(s, name)
            case "mul" if "rm" not in modifiers:
                return Value(self._rounded(name, fields.mul(*self._views(s)), self._number(-0.0)))
            case "min" | "max" if "xorsign" not in modifiers:
                return associative(s, f"{kind.opcode}.{name}", [x[-1] for x in self._views(s)])
            case "setp":
                return Value(self._compare(s))
            case "neg" if not modifiers:
                return self._viewed(s, fields.neg(*self._views(s)))
            case "cvt" if _is_widening(kind):
                return self._viewed(s, *self._views(s))
            case _:
                return s.hashed()

    def _viewed(self, s: Step, views: Array) -> Value:
        """Return results with these views. Their bits are not a function of those: NaNs differ."""
        return Value(s.hashed().numbers, noted(f"{s.operator.result} view", views[-1]))

    def _rounded(self, name: str, a: Array, b: Array) -> Array:
        """Return the rounded sum of two exact terms, in either order."""
        return self.fields.symbol(f"sum {name}", np.minimum(a, b)[-1], np.maximum(a, b)[-1])

    def _sum(self, s: Step, name: str) -> Value:
        *factors, addend = self._views(s)
        if s.operator.opcode == "sub":
            addend = self.fields.neg(addend)
        term = self.fields.mul(*factors) if len(factors) == 2 else factors[0]
        found = self._rounded(name, term, addend)
        for position, other in ((0, addend), (1, term)) if len(factors) == 1 else ():
            # A tensor core gives neither minus zero nor a NaN that an addition would change.
            plain = read_notes(s.notes(position), f"{name} product")[0] & self._is_zero(other)
            if plain.any() and (position, s.operator.opcode) != (1, "sub"):
                found = np.where(plain, s.fetched[position], found)
        return Value(found)

    def _is_zero(self, views: Array) -> Array:
        zeros = self._number(np.array([0.0, -0.0]))[-1]
        return (views[-1] == zeros[0]) | (views[-1] == zeros[1])

    def _compare(self, s: Step) -> Array:
        (a, b), words = (x[-1] for x in self._views(s)), set(s.operator.modifiers)
        (word,) = words - {"ftz"}
        relation = _NEGATED.get(word, word)
        if relation in ("gt", "ge"):
            a, b, relation = b, a, "l" + relation[1]
        elif relation not in ("lt", "le"):
            a, b = np.minimum(a, b), np.maximum(a, b)
        found = self.fields.symbol(f"{relation} {s.operator.source} {'ftz' in words}", a, b)
        return self.fields.sub(self.fields.integers(1), found) if word in _NEGATED else found

    def product(self, mnemonic: str, a: Array, b: Array, c: Array) -> Value:
        """Follow Hopper's tensor cores, as `runtime/emulator/tensor_core.py` does."""
        multiply, fields = multiply_of(mnemonic), self.fields
        assert multiply is not None
        if not is_float(multiply.a_type):
            if "satfinite" not in mnemonic:
                return Value(integer_product(self, multiply, a, b, c))
            terms = integer_product(self, multiply, a, b, np.full_like(c, ~0))
            addend = self.fetch(c.ravel(), "s32")
            found = fields.symbol("saturated sum", terms[-1], addend[-1])
            return Value(np.where((terms < 0) | (addend < 0), UNDEFINED, found))

        self.has_doubles |= multiply.a_type == "f64"

        def factor(references: Array, ptx_type: str) -> Array:
            numbers = self.fetch(references.ravel(), ptx_type)
            found = fields.symbol("factor", self._view(references.ravel(), numbers, ptx_type)[-1])
            return np.where(numbers < 0, UNDEFINED, found).reshape(references.shape)

        left, right = factor(a, multiply.a_type), factor(b, multiply.b_type)
        result, addend = multiply.d_type, self.fetch(c.ravel(), multiply.c_type)
        views = self._view(c.ravel(), addend, multiply.c_type)
        undefined, k = addend[-1] < 0, np.arange(multiply.k)
        inputs, groups = sorted({multiply.a_type, multiply.b_type}), [k]
        if adds_last := multiply.a_type in FP8 and multiply.family != "wgmma":
            inputs, groups = ["f16"], [k[k & 2 == 0], k[k & 2 != 0]]
        elif multiply.a_type == "f64":
            groups = np.split(k, len(k))
        elif (multiply.family, multiply.a_type) == ("wmma", "tf32"):
            groups = np.split(k, 2)
        name = " ".join([*inputs, result, multiply.c_type, mnemonic * (result == "f64")])
        if len(inputs) > 1:
            name += multiply.a_type
        found, total = addend, self._number(0.0) if adds_last else views
        zero = fields.symbol("factor", self._number(0.0)[-1])
        settled = read_notes(self.notes_of(c.ravel(), result), f"{result} product")[0] & (
            len(groups) == 1
        )
        for group in groups:
            # The products of one group are summed exactly, so their order does not matter.
            shape = (*a.shape[:2], len(group), b.shape[2])
            terms = matrix_product(self, left[:, :, group], right[:, group], shape)
            undefined = undefined | (terms[-1] < 0)
            # Padding along k leaves the result of an earlier multiply as it is.
            padding = terms == fields.mul(fields.mul(zero, zero), fields.integers(len(group)))
            unchanged = padding & settled & (multiply.a_type not in FP8) & (result != "f64")
            found = np.where(unchanged, found, fields.symbol(name, terms[-1], total[-1]))
            total = fields.symbol(f"{result} number", found[-1])
        notes = noted(f"{result} product", 0) * (result != "f64")
        if adds_last:
            plain = self._is_zero(views)
            found, notes = (
                np.where(plain, found, self._rounded(result, total, views)),
                notes * plain,
            )
        return Value(np.where(undefined, UNDEFINED, found), notes)
