"""
Builds numbers that were unpacked from a few bits, such as 4-bit weights.

Kernels do this with magic constants that differ from nibble to nibble. The steps are tried on every
value of the field, and if they only convert it and add a whole number, the program says that.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...analyses.number_formats import FORMATS, decode, encode
from ...analyses.trace.elements import HOLE, sized
from ...analyses.trace.graph import Array
from ...analyses.trace.numbering import mix
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile import formula
from .builder import Builder, Request
from .loops import Scope, counts
from .values import Value, broadcast, indexed, mapped, splat

_MOST_STEPS = 8
_Step: TypeAlias = tuple[str, list[int | None]]
"""A mnemonic and its constant arguments; None is the variable one."""


class _Field(NamedTuple):
    """The number `(bits >> shift) % 2**width + bias`, with the top bit negative if `signed`."""

    shift: int
    width: int
    signed: bool
    bias: int


def _apply(mnemonic: str, args: Sequence[Array]) -> Array | None:
    kind = formula.operator(mnemonic)
    opcode, bits = kind.opcode, TYPE_BITS[kind.source]
    if not {"rn", "ftz"} >= {*kind.modifiers} or max(bits, TYPE_BITS[kind.result]) > 32:
        return None
    if is_float(kind.source):
        x = [
            decode(arg.astype(f"u{bits // 8}"), FORMATS[kind.source]).astype(float) for arg in args
        ]
    else:
        x = [arg - (arg >> bits - 1 << bits) * (kind.source[0] == "s") for arg in args]
    match opcode, x:
        case "cvt", [found]:
            pass
        case "add" | "sub", [a, b]:
            found = a + b if opcode == "add" else a - b
        case "mul" | "fma", [a, b, *c]:
            found = sum(c, a * b)
        case "and" | "or" | "xor", [a, b]:
            found = {"and": a & b, "or": a | b, "xor": a ^ b}[opcode]
        case "shl" | "shr", [a, _]:
            found = a << args[1] if opcode == "shl" else a >> args[1]
        case "bits", [a, _, mask]:
            shift = args[1].astype(np.int32)
            found = a << shift.clip(min=0) >> (-shift).clip(min=0) & mask
        case _:
            return None
    if is_float(kind.result):
        return encode(found.astype(float), FORMATS[kind.result]).astype(np.int64)
    return None if is_float(kind.source) else found % (1 << TYPE_BITS[kind.result])


def _run(steps: Sequence[_Step], bits: Array, element: str) -> Array | None:
    for mnemonic, constants in steps:
        args = [bits if x is None else np.full_like(bits, x) for x in constants]
        if (found := _apply(mnemonic, args)) is None:
            return None
        bits = found
    return decode(bits.astype(f"u{TYPE_BITS[element] // 8}"), FORMATS[element]).astype(float)


def _field(steps: Sequence[_Step], element: str) -> _Field | None:
    """Return the field that these steps convert, if that is all that they do."""
    bits = TYPE_BITS[formula.operator(steps[0][0]).source]
    probes = _run(steps, np.append(1 << np.arange(bits), 0), element)
    used = np.flatnonzero(probes[:-1] != probes[-1]) if probes is not None else list[int]()
    if not 0 < len(used) <= 8 or used[0] // 8 != used[-1] // 8:
        return None
    shift, count = int(used[0]), 1 << len(used)
    values, others = np.arange(count), (1 << bits) - 1 ^ count - 1 << shift
    found = [_run(steps, values << shift | rest, element) for rest in (0, others)]
    for signed in (False, True):
        plain = values - count * (values >= count // 2) * signed
        if found[0] is not None and all((x == plain + found[0][0]).all() for x in found):
            bias = found[0][0]
            return _Field(shift, len(used), signed, int(bias)) if bias in range(-128, 1) else None
    return None


def _chains(
    builder: Builder, references: Array, scope: Scope
) -> tuple[list[tuple[Array, list[Array]]], Array] | None:
    """Follow steps with one variable argument down to loads. Return each level, and the loads."""
    cones, levels = builder.cones, list[tuple[Array, list[Array]]]()
    known = references != HOLE
    for _ in range(_MOST_STEPS if known.any() else 0):
        labels = cones.labels(references)
        if (loads := cones.loads[labels])[known].all():
            return levels, references[known]
        args = [cones.arg(references, n) for n in range(3)]
        if ((sum(x >= 0 for x in args) != 1) & ~loads)[known].any():
            return None
        levels.insert(0, (np.where(loads, 0, labels)[known], [x[known].clip(max=0) for x in args]))
        references = builder.resolved(np.where(loads, references, np.maximum.reduce(args)), scope)
    return None


def unpacked(builder: Builder, request: Request) -> Value | None:
    element, scope = request.element, request.scope
    last = request.references.reshape(*counts(scope), -1)[..., -1:]
    one = _chains(builder, last, scope) if element in ("f16", "bf16", "f32") else None
    if not one or not one[0] or is_float(builder.setting.buffers[_name(builder, one[1])].element):
        return None
    if (chains := _chains(builder, request.references, scope)) is None:
        return None
    (levels, loads), fields = chains, list[_Field]()
    hashes = mix(*(x for labels, args in levels for x in (labels, *args)))
    _, examples, which = np.unique(hashes, return_index=True, return_inverse=True)
    for n in examples.tolist():
        steps: list[_Step] = [
            (
                builder.elements.kinds[labels[n]][1],
                [~int(x[n]) if x[n] else None for x in args if x[n] != HOLE],
            )
            for labels, args in levels
            if labels[n]
        ]
        if not steps or (field := _field(steps, element)) is None:
            return None
        fields.append(field)
    if len({field[1:] for field in fields}) > 1:
        return None
    places, shifts = np.full(request.references.shape, HOLE), np.zeros(request.known.shape, int)
    starts = np.array([field.shift for field in fields])[which]
    places[request.known], shifts[request.known] = sized(loads + starts // 8, 1), starts % 8
    builder.settle(request)
    return _converted(builder, request, places, shifts, fields[0])


def _name(builder: Builder, loads: Array) -> str:
    return builder.elements.kinds[int(builder.cones.labels(loads)[0])][1]


def _converted(
    builder: Builder, request: Request, places: Array, shifts: Array, field: _Field
) -> Value:
    element, shape = request.element, request.shape
    value, kind = builder.request(places, "u8", request.scope), "s8" if field.signed else "u8"
    if field.width < 8:
        fit = builder.generaliser(request.scope, shape).fit
        value, kind = mapped(f"cvt.{kind[0]}32.u8", [value], "u32", value.shape), f"{kind[0]}32"
        amounts = indexed(fit.numbers(shifts, request.known), "s32", shape)
        value = mapped("shr.u32", [value, amounts], "u32", shape)
        value = mapped("and.b32", [value, splat((1 << field.width) - 1, "u32", ())], "u32", shape)
        for name in ("xor.b32", "sub.s32") if field.signed else ():
            value = mapped(name, [value, splat(1 << field.width - 1, "s32", ())], "s32", shape)
    value = mapped(f"cvt.rn.{element}.{kind}", [value], element, shape)
    if field.bias:
        bias = splat(formula.encode(-field.bias, element) or 0, element, ())
        value = mapped(f"sub.rn.{element}", [value, bias], element, shape)
    return broadcast(value, shape)
