"""Shadows of the instructions that touch only registers: moves, bit fields and arithmetic."""

from collections.abc import Callable

import numpy as np

from ...analyses.trace.graph import FALSE, TRUE, Array
from ...dialects import ptx
from ...dialects.ptx.operands import Out
from ...dialects.tile.formula import operator
from ..emulator.instructions.integer import LOGIC, byte_selectors
from ..emulator.instructions.lanes import source_lanes
from .issue import Issue
from .shadows import as_bits, as_bytes, full, has_data, is_bits

_STEPS = frozenset({
    "abs", "neg", "not", "cnot", "popc", "clz", "brev", "bfind", "rcp", "sqrt", "rsqrt", "sin",
    "cos", "lg2", "ex2", "tanh", "testp", "cvt", "add", "sub", "mul", "mul24", "div", "rem", "min",
    "max", "and", "or", "xor", "shl", "shr", "copysign", "szext", "bmsk", "mad", "mad24", "fma",
    "sad", "slct", "prmt", "shf", "bfe", "bfi", "lop3", "dp2a", "dp4a",
})  # fmt: skip


def trace_registers(i: Issue) -> None:
    form = i.x.op.form
    if form.opcode in _SPECIAL:
        _SPECIAL[form.opcode](i)
    elif form.opcode not in _STEPS or form.result_count != 1 or "pack" in form.modifiers:
        i.give_up(f"'{form.mnemonic}' is not traced")
    elif form.mnemonic == "and.pred":
        i.write(i.arg(0), i.record.both(*(i.shadow(i.arg(n), "pred") for n in (1, 2))), 1)
    elif (moved := _moved_bits(i)) is not None:
        i.write(i.arg(0), moved, ptx.TYPE_BITS[form.types[0]] // 8)
    else:
        _arithmetic(i)


def _bytes(ptx_type: str) -> int:
    return max(ptx.TYPE_BITS[ptx_type] // 8, 1)


def _move(i: Issue) -> None:
    name = i.x.op.form.types[-1]
    targets, sources, size = ptx.items(i.arg(0)), ptx.items(i.arg(1)), _bytes(name)
    if len(targets) == len(sources):
        for target, source in zip(targets, sources, strict=True):
            i.write(target, i.shadow(source, name), size)
        return
    part = size // (len(targets) * len(sources))
    if len(targets) == 1:
        parts = [i.shadow(source, f"b{8 * part}") for source in sources]
        form = as_bits if any(is_bits(shadow, part) for shadow in parts) else as_bytes
        i.write(targets[0], np.concatenate([form(p, part) for p in parts], axis=1), size)
        return
    whole = as_bytes(i.shadow(sources[0], name), size)
    for target, shadow in zip(targets, np.split(whole, len(targets), axis=1), strict=True):
        i.write(target, shadow, part)


def _convert_address(i: Issue) -> None:
    """Add the distance between two windows, which is a constant."""
    source, result = i.element(i.arg(1), "u64"), i.x.results[0]
    distance = i.record.constants(result - i.values(i.arg(1), "u64"))
    same = (distance == FALSE).all()
    i.write(i.arg(0), source if same else i.record.step("add.s64", 8, source, distance), 8)


def _select(i: Issue) -> None:
    name = i.x.op.form.types[-1]
    a, b, size = i.shadow(i.arg(1), name), i.shadow(i.arg(2), name), _bytes(name)
    whole = ptx.is_float(name) or not (has_data(a, size) or has_data(b, size))
    i.write(i.arg(0), i.record.select(i.shadow(i.arg(3), "pred"), a, b, size, whole), size)


def _compare(i: Issue) -> None:
    form, record = i.x.op.form, i.record
    name, combiner = form.types[-1], next((m for m in form.modifiers if m in LOGIC), None)
    words = [m for m in form.modifiers if m not in (combiner, *form.types)]
    single, targets = name.removesuffix("x2"), ptx.items(i.arg(0))
    a, b = (i.elements(i.arg(n), name, _bytes(single)) for n in (1, 2))
    plain = form.opcode == "setp" and not combiner and len(targets) == 1
    mnemonic, values = ".".join(["setp", *words, single]), i.x.results[0] if plain else None
    flags = [record.step(mnemonic, 1, x, y, values=values) for x, y in zip(a.T, b.T, strict=True)]
    if len(flags) < len(targets):
        flags.append(record.negated(flags[0]))
    if combiner:
        other = i.shadow(i.arg(3), "pred")
        flags = [record.step(f"{combiner}.pred", 1, flag, other) for flag in flags]
    if form.opcode == "setp":
        for target, flag in zip(targets, flags, strict=False):
            i.write(target, flag, 1)
        return
    size, count = _bytes(form.types[0]) // len(flags), len(a)
    ones = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}
    true = full(count, ~ones.get(form.types[0].removesuffix("x2"), (1 << 8 * size) - 1))
    parts = [as_bytes(record.select(p, true, full(count, FALSE), size), size) for p in flags]
    i.write(i.arg(0), np.concatenate(parts, axis=1), size * len(flags))


def _shuffle(i: Issue) -> None:
    threads, form = i.x.threads, i.x.op.form
    if not (i.is_constant(i.arg(2)) and i.is_constant(i.arg(3))):
        return i.give_up("a shuffle's lane depends on data or on a size")
    operand, control = (i.values(i.arg(n), "s32") for n in (2, 3))
    mode = next(m for m in form.modifiers if m in ("up", "down", "bfly", "idx"))
    wanted = threads.ids - threads.lane + source_lanes(mode, threads.lane, operand, control)[0]
    rows = np.searchsorted(threads.ids, wanted).clip(max=threads.count - 1)
    shadow = i.shadow(i.arg(1), "b32")[rows]
    if (absent := threads.ids[rows] != wanted).any():
        missing = i.record.unwritten("a lane that is not at the shuffle", 4 * threads.count)
        shadow = i.record.select(~absent.astype(np.int64), missing.reshape(-1, 4), shadow, 4)
    i.write(ptx.items(i.arg(0))[0], shadow, 4)


def _reduce_lanes(i: Issue) -> None:
    form, threads = i.x.op.form, i.x.threads
    if not threads.whole_warps or (i.values(i.arg(2), "s32") != -1).any():
        return i.give_up("a reduction over part of a warp is not traced")
    mnemonic = ".".join(m for m in form.modifiers if m != "sync")
    total = i.element(i.arg(1), form.types[-1])
    for bit in (1, 2, 4, 8, 16):
        total = i.record.step(mnemonic, 4, total, total[np.arange(threads.count) ^ bit])
    i.write(i.arg(0), total, 4)


_SPECIAL: dict[str, Callable[[Issue], None]] = {
    "mov": _move,
    "cvta": _convert_address,
    "selp": _select,
    "set": _compare,
    "setp": _compare,
    "shfl": _shuffle,
    "redux": _reduce_lanes,
}


def _arithmetic(i: Issue) -> None:
    """Make a node with an element for each result, or for each half of a packed result."""
    form, target = i.x.op.form, i.arg(0)
    assert isinstance(target, Out)
    kind, values = operator(form.mnemonic), i.x.results[target.index]
    words = [word.removesuffix("x2") for word in form.modifiers]
    mnemonic, size = ".".join([form.opcode, *words]), values.itemsize
    if not kind.packed:
        types = [operator(form.mnemonic).argument(n) for n in range(len(form.args) - 1)]
        args = [i.element(arg, name) for arg, name in zip(form.args[1:], types, strict=True)]
        if form.opcode == "cvt" and _bytes(kind.result) < size:
            size = _bytes(kind.result)
            values = values.astype(f"u{size}")
        made = i.record.step(mnemonic, size, *args, values=values)
        return i.write(target, made, size, signed=kind.result[0] == "s")
    if kind.packed_sources:
        piece = _bytes(kind.source)
        args = [i.elements(arg, form.types[-1], piece).reshape(-1) for arg in form.args[1:]]
    else:
        # The first operand goes to the upper half.
        args = [np.stack([i.element(i.arg(n), kind.source) for n in (2, 1)], axis=1).reshape(-1)]
    piece = _bytes(kind.result)
    halves = np.ascontiguousarray(values.astype(f"u{2 * piece}")).view(f"u{piece}")
    made = i.record.step(mnemonic, piece, *args, values=halves)
    i.write(target, as_bytes(made, piece).reshape(-1, 2 * piece), 2 * piece)


def _moved_bits(i: Issue) -> Array | None:
    """Return the result's shadow if the instruction only moves bits of data about."""
    form = i.x.op.form
    opcode, name = form.opcode, form.types[-1]
    if opcode not in ("and", "or", "xor", "lop3", "shl", "shr", "bfe", "bfi", "prmt", "shf", "cvt"):
        return None
    if name == "pred" or ptx.is_float(name) or ptx.is_float(form.types[0]):
        return None
    sources = {"lop3": 3, "shl": 1, "shr": 1, "bfe": 1, "cvt": 1}.get(opcode, 2)
    if not all(map(i.is_constant, form.args[1 + sources :])):
        return None
    size = _bytes(name)
    shadows = [i.shadow(arg, name) for arg in form.args[1 : 1 + sources]]
    if not any(has_data(shadow, size) for shadow in shadows):
        return None
    numbers = [i.values(arg, "u32").astype(np.int64)[:, None] for arg in form.args[1 + sources :]]
    if opcode == "prmt":
        selectors = byte_selectors(form.modifiers, numbers[0])
        nibbles = selectors >> 4 * np.arange(4)
        both = np.concatenate([i.record.bytes_of(shadow, 4) for shadow in shadows], axis=1)
        picked = np.take_along_axis(both, nibbles & 7, axis=1)
        return _sign_extended(i, picked, nibbles & 15) if (nibbles & 8).any() else picked
    bits = [as_bits(shadow, size) for shadow in shadows]
    if opcode in LOGIC or opcode == "lop3":
        table = {"and": 0xC0, "or": 0xFC, "xor": 0x3C}.get(opcode) or int(numbers[0][0, 0])
        return _logic(table, [*bits, np.full_like(bits[0], FALSE)][:3])
    width, place = 8 * size, np.arange(8 * size)
    match opcode:
        case "cvt" if "sat" not in form.modifiers:
            result = ptx.TYPE_BITS[form.types[0]]
            extends = result > width or result < 8 * i.x.results[0].itemsize
            if extends and "s" in (name[0], form.types[0][0]):
                return None
            source = np.arange(result)[None, :]
        case "shl":
            source = place - numbers[0]
        case "shr" if name[0] != "s":
            source = place + numbers[0]
        case "bfe" if name[0] != "s":
            source = np.where(place < numbers[1], place + numbers[0], -1)
        case "bfi":
            inside = (place >= numbers[0]) & (place < numbers[0] + numbers[1])
            source = np.where(inside, place - numbers[0], width + place)
        case "shf":
            amount = numbers[0].clip(max=32) if "clamp" in form.modifiers else numbers[0] & 31
            source = place + (32 - amount if "l" in form.modifiers else amount)
        case _:
            return None
    pool = np.concatenate([*bits, np.full((len(bits[0]), 1), FALSE)], axis=1)
    source = np.where((source >= 0) & (source < width * len(bits)), source, -1)
    return np.take_along_axis(pool, np.broadcast_to(source, (len(pool), source.shape[1])), axis=1)


def _sign_extended(i: Issue, picked: Array, nibbles: Array) -> Array | None:
    """Return the shadow of a `prmt` that follows each of one or two bytes by its sign."""
    for size in (4, 2):
        parts = nibbles.reshape(-1, size)
        if (parts[:, 0] < 8).all() and (parts[:, 1:] == parts[:, :1] | 8).all():
            low = i.record.elements(picked.reshape(-1, size)[:, :1], 1, 1)[:, 0]
            wide = i.record.step(f"cvt.s{8 * size}.s8", size, low)
            return as_bytes(wide, size).reshape(-1, 4)
    return None


def _logic(table: int, inputs: list[Array]) -> Array | None:
    """Apply a truth table, if each bit of the result is a constant or a copy of an input's bit."""
    variable = np.maximum.reduce(inputs)
    if any(((bits >= 0) & (bits != variable)).any() for bits in inputs):
        return None

    def result(assumed: int) -> Array:
        a, b, c = (np.where(bits >= 0, assumed, ~bits) for bits in inputs)
        return table >> (4 * a + 2 * b + c) & 1

    low, high = result(0), result(1)
    if (low > high).any():
        return None
    return np.where(low < high, variable, np.where(low == 1, TRUE, FALSE))
