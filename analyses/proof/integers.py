"""
Fingerprints of integer and predicate steps, which are the same in bits and over the reals.

A fingerprint stands for an integer of which the register holds the low bits, so sums and products
are the field's. A predicate is zero or one. A note may bound the integer itself.
"""

from collections.abc import Callable

import numpy as np

from ...dialects.fragments import Multiply
from ..trace.graph import ACCESS, Array
from .fingerprints import (
    UNDEFINED,
    Fingerprints,
    Step,
    Value,
    as_signed,
    noted,
    read_notes,
    width_of,
)

_BOUND_BITS = 26
_LIMIT = 1 << _BOUND_BITS - 1
_UNSIGNED_NAMES = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _bounded(low: Array | int, high: Array | int) -> Array:
    low, high = np.asarray(low), np.asarray(high)
    fits = (low > -_LIMIT) & (high < _LIMIT)
    return np.where(fits, noted("bounds", low + _LIMIT << _BOUND_BITS | high + _LIMIT), 0)


def bounds(model: Fingerprints, references: Array, width: int) -> tuple[Array, Array]:
    """Return the least and greatest integer that each fingerprint stands for, if they are small."""
    known, payload = read_notes(model.notes_of(references, "b32"), "bounds")
    low = np.where(known, (payload >> _BOUND_BITS) - _LIMIT, -_LIMIT)
    high = np.where(known, payload % 2**_BOUND_BITS - _LIMIT, _LIMIT)
    if width <= 16:
        loaded = _are_loaded(references)
        low, high = np.where(loaded, 0, low), np.where(loaded, (1 << width) - 1, high)
    constants = as_signed(~references, width)
    small = (references < 0) & (constants > -_LIMIT) & (constants < _LIMIT)
    return np.where(small, constants, low), np.where(small, constants, high)


def extended(model: Fingerprints, references: Array, numbers: Array, ptx_type: str) -> Value:
    """Return the integer that the low bits of each fingerprint are in a signed or unsigned type."""
    width, signed = width_of(ptx_type), ptx_type[0] == "s"
    least, most = (-(1 << width - 1), (1 << width - 1) - 1) if signed else (0, (1 << width) - 1)
    least, most = max(least, -_LIMIT), min(most, _LIMIT)
    low, high = bounds(model, references, width)
    fits = (low >= least) & (high <= most) & (low > -_LIMIT) & (high < _LIMIT)
    if signed:
        found = model.fields.symbol(f"signed {width}", numbers[-1])
    else:
        found = _field(model, numbers, 0, width)
    if (constant := references < 0).any():
        bits = as_signed(~references, width) if signed else ~references
        found = np.where(constant, model.fields.integers(bits), found)
    notes = _bounded(np.where(fits, low, least), np.where(fits, high, most))
    return Value(np.where(fits | (numbers[-1] < 0), numbers, found), notes)


def _field(model: Fingerprints, numbers: Array, start: Array | int, length: Array | int) -> Array:
    return model.fields.symbol("bit field", numbers[-1], start, length)


def _extended_arg(s: Step, position: int) -> Value:
    return extended(s.model, s.args[position], s.arg(position), s.type(position))


def _convert(s: Step) -> Value:
    kind = s.operator
    if kind.modifiers:
        return s.hashed()
    if width_of(kind.result) > width_of(kind.source):
        return _extended_arg(s, 0)
    return Value(s.arg(0), _bounded(*bounds(s.model, s.args[0], width_of(kind.source))))


def _sum(s: Step) -> Value:
    if s.operator.modifiers:
        return s.hashed()
    fields, width = s.model.fields, width_of(s.operator.result)
    (a, b), (c, d) = (bounds(s.model, arg, width) for arg in s.args)
    known = (a > -_LIMIT) & (c > -_LIMIT)
    if s.operator.opcode == "add":
        return Value(fields.add(*s.all_args()), _bounded(a + c, b + d) * known)
    return Value(fields.sub(*s.all_args()), _bounded(a - d, b - c) * known)


def _product(s: Step) -> Value:
    fields = s.model.fields
    if s.operator.modifiers == ("lo",):
        found = fields.mul(s.arg(0), s.arg(1))
    elif s.operator.modifiers == ("wide",):
        found = fields.mul(_extended_arg(s, 0).numbers, _extended_arg(s, 1).numbers)
    else:
        return s.hashed()
    return Value(fields.add(found, s.arg(2)) if len(s.args) > 2 else found)


def _shift_left(s: Step) -> Value:
    counts, fields = ~s.args[1], s.model.fields
    if counts.min() < 0 or counts.max() >= min(width_of(s.operator.result), 63):
        return s.hashed()
    return Value(fields.mul(s.arg(0), fields.integers(1 << counts)))


def _bits(s: Step) -> Value:
    """A run of bits is one symbol wherever it is put, and from whatever width it is taken."""
    model, width = s.model, width_of(s.operator.result)
    shift, mask = as_signed(~s.args[1], 32), ~s.args[2]
    lowest = mask & -mask
    if mask.min() <= 0 or (mask + lowest & mask).any():
        return s.hashed()
    position, length = (np.bitwise_count(x).astype(np.int64) for x in (lowest - 1, mask))
    start, references, source = position - shift, s.args[0], s.arg(0)
    in_one_byte = _are_loaded(references) & (start % 8 + length <= 8)
    if in_one_byte.all():
        references, start, width = references + start // 8, start % 8, 8
        source = model.fetch(references, "b8")
    low, high = bounds(model, references, width)
    whole = (start == 0) & (low >= 0) & (high < _LIMIT) & (high <= mask >> position)
    found = np.where(whole, source, _field(model, source, start, length))
    return Value(model.fields.mul(found, model.fields.integers(lowest)), _bounded(0, mask))


def _logic(s: Step) -> Value:
    kind, model = s.operator, s.model
    fields, (a, b) = model.fields, s.all_args()
    if kind.result == "pred":
        both = np.where(a == b, a, fields.mul(a, b))
        either = fields.sub(fields.add(a, b), both)
        return Value({"and": both, "or": either, "xor": fields.sub(either, both)}[kind.opcode])
    found = associative(s, f"{kind.opcode}.b{width_of(kind.result)}", [a[-1], b[-1]])
    if kind.opcode != "or" or s.args[1].max() >= 0:
        return found
    # Above a small number, a constant is added; that is how compilers turn nibbles into floats.
    (low, high), constant = bounds(model, s.args[0], width_of(kind.result)), ~s.args[1]
    apart = (low >= 0) & (high < _LIMIT) & (high < constant & -constant) & (constant < 2**32)
    notes = noted("offset", constant % 2**32 << 8 | np.frexp(high)[1])
    return Value(np.where(apart, fields.add(a, b), found.numbers), notes * apart)


def associative(s: Step, family: str, atoms: list[Array]) -> Value:
    digests, _ = s.model.union(s, family, atoms)
    return Value(s.model.fields.symbol(family + " of", digests), noted(family, digests))


def _extreme(s: Step) -> Value:
    if s.operator.modifiers:
        return s.hashed()
    return associative(s, s.operator.mnemonic, [numbers[-1] for numbers in s.all_args()])


def _not(s: Step) -> Value:
    fields = s.model.fields
    return Value(fields.sub(fields.integers(1 if s.operator.result == "pred" else -1), s.arg(0)))


def _compare(s: Step) -> Value:
    kind, fields, (a, b) = s.operator, s.model.fields, s.all_args()
    relation = _UNSIGNED_NAMES.get(kind.modifiers[0], kind.modifiers[0])
    if relation in ("eq", "ne"):
        difference = fields.sub(a, b)
        found = fields.symbol(
            f"zero {width_of(kind.source)}", fields.mul(difference, difference)[-1]
        )
        found = np.where(difference[-1] == 0, 1, found)
    else:
        signed = kind.source[0] == "s" and kind.modifiers[0] not in _UNSIGNED_NAMES
        ordered = (a[-1], b[-1]) if relation in ("lt", "ge") else (b[-1], a[-1])
        found = fields.symbol(f"less {signed} {width_of(kind.source)}", *ordered)
    return Value(fields.sub(fields.integers(1), found) if relation in ("ne", "le", "ge") else found)


def _select(s: Step) -> Value:
    a, b, predicates = s.all_args()
    return Value(s.model.fields.choose(predicates, a, b))


def _are_loaded(references: Array) -> Array:
    return (references >= 0) & (references & ACCESS != 0)


def _loaded_byte(s: Step, position: int, byte: int, ptx_type: str) -> Value:
    references = s.args[position] + byte
    return extended(s.model, references, s.model.fetch(references, ptx_type), ptx_type)


def _signed_byte(s: Step) -> Value:
    """A signed byte of a loaded word is the same whichever instruction takes it out."""
    constants = [s.constant(n) for n in range(1, len(s.args))]
    known: dict[str, list[list[int | None] | None]] = {
        "bfe.s32": [[8 * byte, 8] for byte in range(4)],
        "shr.s32": [None, None, None, [24]],
        "prmt.b32": [[*constants[:1], 0x8880 + 0x1111 * byte] for byte in range(4)],
    }
    ways, found = known.get(s.operator.mnemonic, []), s.hashed()
    if constants in ways and _are_loaded(s.args[0]).all():
        return _loaded_byte(s, 0, ways.index(constants), "s8")
    return found


def _dot(s: Step) -> Value:
    kind, fields, hashed = s.operator, s.model.fields, s.hashed()
    if not (_are_loaded(s.args[0]) & _are_loaded(s.args[1])).all():
        return hashed
    total = s.arg(2)
    for byte in range(4):
        a, b = (
            _loaded_byte(s, n, byte, f"{t[0]}8") for n, t in enumerate((kind.result, kind.source))
        )
        total = fields.add(total, fields.mul(a.numbers, b.numbers))
    return Value(total)


_RULES: dict[str, Callable[[Step], Value]] = {
    **dict.fromkeys(("add", "sub"), _sum),
    **dict.fromkeys(("mul", "mad"), _product),
    **dict.fromkeys(("and", "or", "xor"), _logic),
    **dict.fromkeys(("min", "max"), _extreme),
    "neg": lambda s: Value(s.model.fields.neg(s.arg(0))),
    **dict.fromkeys(("bfe", "shr", "prmt"), _signed_byte),
    "dp4a": _dot,
    "not": _not,
    "cvt": _convert,
    "shl": _shift_left,
    "bits": _bits,
    "setp": _compare,
    "selp": _select,
}


def integer_step(s: Step) -> Value:
    return _RULES.get(s.operator.opcode, Step.hashed)(s)


def matrix_product(model: Fingerprints, a: Array, b: Array, shape: tuple[int, ...]) -> Array:
    """Multiply flat fingerprints, for `shape = (w, m, k, n)`. A special one undefines its line."""
    w, m, k, n = shape
    a, b = a.reshape(-1, w, m, k), b.reshape(-1, w, k, n)
    found = model.fields.matmul(a, b)
    if a[-1].min() < 0 or b[-1].min() < 0:
        rows, columns = (a[-1] < 0).any(axis=2), (b[-1] < 0).any(axis=1)
        found[:, (rows[:, :, None] | columns[:, None, :]).ravel()] = UNDEFINED
    return found


def integer_product(model: Fingerprints, multiply: Multiply, a: Array, b: Array, c: Array) -> Array:
    """Return the fingerprints of an MMA on integers that wraps around."""
    factors: list[Array] = []
    for references, name in ((a.ravel(), multiply.a_type), (b.ravel(), multiply.b_type)):
        held = f"{name[0]}8"
        factors.append(extended(model, references, model.fetch(references, held), held).numbers)
    found = matrix_product(model, factors[0], factors[1], (*a.shape, b.shape[2]))
    addend = model.fetch(c.ravel(), "s32")
    return np.where((found < 0) | (addend < 0), UNDEFINED, model.fields.add(found, addend))
