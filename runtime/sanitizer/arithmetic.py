"""How marks pass through the instructions that touch only registers, and where they begin."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...dialects import ptx
from ...dialects.ptx.operands import In, Out
from ..emulator.floats import FORMATS, Array, Format, decode
from ..emulator.instructions import behaviour_of
from ..emulator.instructions.decoder import cast
from ..emulator.instructions.lanes import source_lanes
from ..emulator.threads import lane_flags
from .marks import BITS, LOGISTIC, UNDEFINED, Flow, bytes_in, either, whole

_BITWISE = frozenset({
    "mov", "selp", "and", "or", "xor", "not", "lop3", "shl", "shr", "shf", "prmt", "bfe", "bfi",
    "brev",
})  # fmt: skip
_MAY_OVERFLOW = frozenset({
    "add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos",
    "cvt",
})  # fmt: skip
_FLOATING = _MAY_OVERFLOW | {"min", "max", "abs", "neg", "tanh", "setp", "testp"}


def format_of(ptx_type: str) -> Format | None:
    return FORMATS.get(ptx_type.removesuffix("x2"))


def not_finite(bits: Array, format: Format) -> Array:
    return bits & format.sign - 1 >= format.largest + (1 << format.padding)


@lru_cache(maxsize=1 << 14)
def may_overflow(form: ptx.Form) -> bool:
    return form.opcode in _MAY_OVERFLOW and format_of(form.types[0]) is not None


def overflows(form: ptx.Form, results: Array) -> bool:
    """Return whether a result of an instruction that may overflow is a NaN or an infinity."""
    format = format_of(form.types[0])
    assert format is not None
    return bool(not_finite(np.ascontiguousarray(results).view(format.bits), format).any())


def mark_new_specials(f: Flow, results: Array, all_finite: Array, any_nan: Array) -> Array:
    """Return marks for the results, `[thread, …]`, that are further from finite than operands."""
    marks = np.zeros(results.shape, np.int64)
    name = f.form.mnemonic
    for made, cause in (
        (np.isinf(results) & all_finite, "an infinity from finite values"),
        (np.isnan(results) & all_finite, "a NaN from finite values"),
        (np.isnan(results) & ~all_finite & ~any_nan, "a NaN from an infinity"),
    ):
        if made.any():
            new = f.origins.new("not_finite", f.x.op, f.x.threads, f"makes {cause} in '{name}'")
            marks = np.where(made, new.reshape(-1, *[1] * (results.ndim - 1)), marks)
    return marks


def follow_registers(f: Flow) -> None:
    form = f.form
    on_floats = any(map(format_of, form.types))
    if exchange := EXCHANGES.get(form.opcode):
        exchange(f)
    elif form.opcode in _BITWISE or (form.opcode == "cvt" and not on_floats):
        _follow_bits(f)
    elif on_floats and form.opcode in _FLOATING:
        _follow_floats(f)
    elif form.opcode in ("mul", "mad") and not form.implicit:
        name, (a, b, *rest) = form.types[-1], form.args[1:]
        marked = [f.any_of(a), f.any_of(b)]
        # Unlike a float, any integer times zero is zero.
        zero = [
            (f.values(factor, name) == 0) & (marks is None or marks == 0)
            for factor, marks in zip((a, b), marked, strict=True)
        ]
        for marks in marked:
            f.taint(None if marks is None else marks * ~(zero[0] | zero[1]))
        f.taint(f.any_of(*rest))
    else:
        f.taint(f.any_of(*map(In, range(form.guard_index))))


def _follow_floats(f: Flow) -> None:
    """Follow each half of a packed instruction on its own."""
    form, count = f.form, f.x.threads.count
    result, source = form.types[0], form.types[-1]
    lanes = 2 if result.endswith("x2") else 1
    args = form.args[1:3] if form.opcode == "setp" else form.args[1:]
    marks = [whole(f.read(arg, bytes_in(source)).reshape(count, -1, _size(source))) for arg in args]
    values = [_decoded(f.values(arg, source), source) for arg in args]
    if lanes == 2 and not source.endswith("x2"):
        # The first operand goes to the upper half.
        marks, values = [np.hstack(marks[::-1])], [np.hstack(values[::-1])]
    merged = np.maximum.reduce(_without_harmless(f, marks, values))
    if form.opcode in ("setp", "testp"):
        targets = ptx.items(form.args[0])
        for number, target in enumerate(targets):
            f.write(target, merged[:, [number % lanes]])
        return f.taint(f.any_of(*form.args[3:]))
    if may_overflow(form) and f.x.results and overflows(form, f.x.results[0]):
        results = _decoded(cast(f.x.results[0], np.dtype(f"u{bytes_in(result)}")), result)
        finite, nan = np.isfinite(values).min(axis=0), np.isnan(values).max(axis=0)
        merged = np.maximum(merged, mark_new_specials(f, results, finite, nan))
        if form.opcode in ("add", "fma") and any((v == 1).all() for v in values):
            merged |= LOGISTIC * (merged != 0) * (merged < UNDEFINED)
    f.write(form.args[0], merged.repeat(_size(result), axis=1), signed=result[0] == "s")


def _without_harmless(f: Flow, marks: list[Array], values: list[Array]) -> list[Array]:
    """Drop the marks of infinities that act as the true value would, or are tested for."""
    form, harmless = f.form, [np.zeros(1, np.bool_)] * len(marks)
    opcode, words = form.opcode, form.modifiers
    if opcode == "testp" or "nan" in words or "num" in words:
        harmless = [np.ones(1, np.bool_)] * len(marks)
    elif opcode == "setp":
        a, b = f.x.op.args[1:3]
        limit = [np.isinf(v) & (m == 0) for m, v in zip(marks, values, strict=True)]
        harmless = [(v == -np.inf) | limit[0] | limit[1] | (a is b) for v in values]
    elif opcode == "max":
        harmless = [(v == -np.inf) & (np.fmax.reduce(values) > v) for v in values]
    elif opcode == "ex2" or "sat" in words:
        harmless = [v == -np.inf for v in values]
    elif opcode in ("rcp", "div"):
        # 1 / (1 + exp(x)) is right to be zero.
        harmless[-1] = (values[-1] == np.inf) & (marks[-1] & LOGISTIC != 0)
    elif opcode == "tanh":
        harmless = [np.isinf(values[0])]
    return [m * (~drop | (m >= UNDEFINED)) for m, drop in zip(marks, harmless, strict=True)]


def _size(ptx_type: str) -> int:
    return bytes_in(ptx_type.removesuffix("x2"))


def _decoded(bits: Array, ptx_type: str) -> Array:
    """Return numbers as `[thread, half]`."""
    format = format_of(ptx_type)
    values = decode(np.ascontiguousarray(bits).view(format.bits), format) if format else bits
    return values.reshape(len(bits), -1)


def _follow_bits(f: Flow) -> None:
    """Run the instruction again with the marked bits flipped, and mark the bits that change."""
    form, x = f.form, f.x
    match form.args:
        case (Out(result), In(source)) if form.opcode == "mov":
            if (marks := f.operands[source]) is not None and marks.shape[1] == x.results[
                0
            ].itemsize:
                f.results[result] = marks
                return
        case _:
            pass
    marked = {n: marks for n, marks in enumerate(f.operands[: form.reads]) if marks is not None}
    for chosen in [*([n] for n in marked), *([[*marked]] if len(marked) > 1 else [])]:
        operands = list(x.operands)
        for n in chosen:
            flips = (marked[n] & (1 if operands[n].dtype == np.bool_ else BITS)).astype(np.uint8)
            operands[n] = (_bytes(operands[n]) ^ flips).view(operands[n].dtype)[:, 0]
        again = replace(x, operands=operands, results=list(x.results))
        behaviour_of(form).run(again)
        origin = np.hstack([marked[n] for n in chosen]).max(axis=1, keepdims=True) & ~BITS
        for index, (old, new) in enumerate(zip(x.results, again.results, strict=True)):
            changed = _bytes(old) ^ _bytes(cast(new, old.dtype))
            marks = (origin | changed) * (changed != 0)
            known: Array = f.results.setdefault(index, marks)
            # Flipping all operands finds more bits, but says less about their origin.
            f.results[index] = (
                either(known, marks)
                if len(chosen) == 1
                else np.where(known, known, marks) | changed
            )


def _bytes(values: Array) -> Array:
    return np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1)


def _members(f: Flow, position: int) -> Array:
    if "sync" in f.form.modifiers:
        return f.values(f.form.args[position], "b32")
    return f.x.threads.active


def _shuffle(f: Flow) -> None:
    form, threads = f.form, f.x.threads
    members = _members(f, 4)
    taking_part = members & f.x.machine.exchanges.present
    if not f.is_marked and (taking_part == 0xFFFFFFFF).all():
        return
    mode = next(word for word in form.modifiers if word in ("up", "down", "bfly", "idx"))
    lanes, _ = source_lanes(mode, threads.lane, *(f.values(arg, "s32") for arg in form.args[2:4]))
    wanted = threads.ids - threads.lane + lanes
    rows = np.searchsorted(threads.ids, wanted).clip(max=threads.count - 1)
    marks = f.read(form.args[1], 4)[rows] * (threads.ids[rows] == wanted)[:, None]
    named, met = members >> lanes & 1 != 0, taking_part >> lanes & 1 != 0
    for absent, cause in (
        (named & ~met, "shuffles from a lane that has exited or does not exist"),
        (~named, "shuffles from a lane that is not in the member mask"),
        (members >> threads.lane & 1 == 0, "shuffles with a member mask that it is not in"),
    ):
        if absent.any():
            marks[absent] = f.origins.new("absent_lane", f.x.op, threads, cause)[absent, None]
    f.write(ptx.items(form.args[0])[0], marks)
    f.taint(f.any_of(*form.args[2:]))


def _across_members(f: Flow) -> Array:
    """Return the marks of each thread's members as `[thread, lane]`."""
    threads, own = f.x.threads, f.any_of(f.form.args[1])
    if own is None:
        return np.zeros((threads.count, 32), np.int64)
    return threads.by_warp(own)[threads.row] * lane_flags(_members(f, 2))


def _vote(f: Flow) -> None:
    form, threads, members = f.form, f.x.threads, _members(f, 2)
    absent = members & ~f.x.machine.exchanges.present
    outside = members >> threads.lane & 1 == 0
    if not f.is_marked and not absent.any() and not outside.any():
        return
    marks = _across_members(f)
    for lanes, cause in (
        (lane_flags(absent), "votes with a lane that has exited or does not exist"),
        (outside[:, None], "votes with a member mask that it is not in"),
    ):
        if lanes.any():
            new = f.origins.new("absent_lane", f.x.op, threads, cause)
            marks = np.where(lanes, new[:, None], marks)
    if "ballot" in form.modifiers:
        bits = np.packbits(marks != 0, axis=1, bitorder="little")
        return f.write(form.args[0], marks.reshape(-1, 4, 8).max(axis=2) & ~BITS | bits)
    # One lane can settle the vote, whatever the others say.
    votes = threads.by_warp(f.values(form.args[1], "pred"))[threads.row]
    sure = (marks == 0) & lane_flags(members & threads.active)
    yes, no = (sure & votes).any(axis=1), (sure & ~votes).any(axis=1)
    settled = yes if "any" in form.modifiers else no if "all" in form.modifiers else yes & no
    f.taint(whole(marks) * ~settled)


def _combine(f: Flow) -> None:
    if f.is_marked:
        f.taint(whole(_across_members(f)))


EXCHANGES: dict[str, Callable[[Flow], None]] = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _combine,
    "redux": _combine,
}
