"""Shadows of the instructions that load, store and copy, matrix fragments aside."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...analyses.memory.shared_layouts import CHUNK
from ...analyses.trace.graph import FALSE, TRUE, Array, Kind
from ...dialects import ptx
from ...dialects.ptx.operands import In
from ..arguments import Texture
from ..emulator.instructions.copies import box_in_shared, box_of, load_tensor_maps
from ..emulator.instructions.decoder import address_reader
from ..emulator.instructions.movement import UPDATES
from .issue import Issue
from .memory import Accesses, ShadowMemory, constant_accesses
from .shadows import as_bytes, as_whole, full


def accesses(i: Issue, position: int, space: str | None) -> Accesses:
    """Return each thread's access through the address operand at `position`."""
    operand = i.arg(position)
    at = constant_accesses(i.x.threads, address_reader(operand, generic=space is None)(i.x))
    base = operand.base if isinstance(operand, ptx.Address) else operand
    if isinstance(base, In) and not i.is_constant(base):
        size = i.size(base, "s64")
        values = i.values(base, f"s{8 * size}").astype(np.int64)
        at = at._replace(references=i.element(base, f"s{8 * size}"), reference_values=values)
    return at._replace(mask=i.guard())


def with_step(i: Issue, at: Accesses, count: Array, values: Array, step: Array | int) -> Accesses:
    """Note that the addresses hold `step` times `count`, 32-bit references with these values."""
    if (count < 0).all():
        return at
    steps = np.broadcast_to(np.asarray(step, np.int64), count.shape).copy()
    total = at.reference_values + values.astype(np.int64) * steps
    factor = i.record.constants(steps.astype(np.int32))
    references = i.record.step("mad.wide.s32", 8, count, factor, at.references, values=total)
    return at._replace(references=references, reference_values=total)


def _receive(i: Issue, data: Array, name: str) -> None:
    targets = ptx.items(i.arg(0))
    for target, part in zip(targets, np.split(data, len(targets), axis=1), strict=True):
        i.write(target, as_whole(part), part.shape[1], signed=name[0] == "s")


def load(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    name = form.types[-1]
    size = len(ptx.items(i.arg(0))) * ptx.TYPE_BITS[name] // 8
    _receive(i, memory.read(i, form.space, accesses(i, 1, form.space), size), name)
    i.zero_if_disabled = form.space == "global"


def store(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    memory.write(i, form.space, accesses(i, 0, form.space), i.bytes_at(1, form.types[-1]))


def _update(i: Issue, name: str) -> str | None:
    """Return the step of an atomic or of a reducing copy, if the trace has one."""
    operation = next((m for m in i.x.op.modifiers if m in UPDATES), None)
    if operation not in ("add", "min", "max", "and", "or", "xor"):
        return None
    return f"{operation}.{name.removesuffix('x2')}"


def atomic(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    returns, name = form.opcode == "atom", form.types[-1]
    if (step := _update(i, name)) is None:
        i.lose(f"'{form.mnemonic}' is not traced")
        return i.give_up("an atomic gives it")
    size, data = ptx.TYPE_BITS[name.removesuffix("x2")] // 8, i.bytes_at(1 + returns, name)
    at = accesses(i, returns, form.space).spread(np.arange(0, int(data.shape[1]), size))
    found = memory.update(i, form.space, at, step, data.reshape(-1, size))
    if returns:
        _receive(i, found.reshape(data.shape), name)


def _copy_async(i: Issue, memory: ShadowMemory) -> None:
    form, record, size = i.x.op.form, i.record, i.arg(2)
    assert isinstance(size, int)
    source, pieces = accesses(i, 1, "global"), 1
    if len(form.args) - ("L2::cache_hint" in form.modifiers) > 3:
        limit = i.arg(3)
        if isinstance(limit, In) and i.x.operands[limit.index].dtype == np.bool_:
            valid = record.negated(i.shadow(limit, "pred"))
        else:
            lengths, given = i.values(limit, "u32"), i.element(limit, "u32")
            if (lengths % size == 0).all():
                whole = full(len(given), ~size)
                valid = record.step("whole.u32", 1, given, whole, values=lengths == size)
            else:
                pieces = size // int(np.gcd.reduce(lengths, initial=size))
                starts = np.arange(0, size, size // pieces)
                source, places = source.spread(starts), np.tile(starts, len(given))
                given, flags = given.repeat(pieces), lengths.repeat(pieces) > places
                valid = record.step("setp.gt.u32", 1, given, ~places, values=flags)
        source = source._replace(mask=record.both(source.mask, valid))
    data = memory.read(i, "global", source, size // pieces).reshape(-1, size)
    memory.write(i, "shared", accesses(i, 0, "shared"), data)


def _issuers(i: Issue) -> list[int]:
    """Return the threads that make a bulk copy in this run."""
    form = i.x.op.form
    if form.guard is None:
        return list(range(i.x.threads.count))
    return np.flatnonzero(i.x.operands[form.guard_index] == form.guard).tolist()


def _deliver(i: Issue, memory: ShadowMemory, row: int, at: Accesses, data: Array) -> None:
    """Write one thread's bulk copy to shared memory, in each block of a multicast."""
    form, at = i.x.op.form, at._replace(mask=full(at.threads.count, TRUE))
    if "multicast::cluster" not in form.modifiers:
        return memory.write(i, "shared", at, data)
    ranks = int(i.values(i.arg(3 if "tensor" in form.modifiers else 4), "u16")[row])
    for rank in (rank for rank in range(16) if ranks >> rank & 1):
        memory.write(i, "shared", memory.in_block(at, rank), data)


def _write_global(i: Issue, memory: ShadowMemory, at: Accesses, data: Array, name: str) -> None:
    if "reduce" not in i.x.op.modifiers:
        memory.write(i, "global", at, data)
    elif step := _update(i, name):
        memory.write(i, "global", at, data, step)
    else:
        i.lose(f"'{i.x.op.mnemonic}' is not traced")


def _copy_bulk(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    spaces = [m.partition("::")[0] for m in form.modifiers if m.startswith(("shared", "global"))]
    target, source = (accesses(i, n, spaces[n]) for n in (0, 1))
    name = form.types[-1] if "reduce" in form.modifiers else "b128"
    size, sizes = ptx.TYPE_BITS[name.removesuffix("x2")] // 8, i.values(i.arg(2), "u32")
    if not i.is_constant(i.arg(2)):
        given = i.element(i.arg(2), "u32")
        memory.require(i, i.record.step("setp.eq.u32", 1, given, i.record.constants(sizes)), True)
    for row in _issuers(i):
        steps, rows = np.arange(0, int(sizes[row]), size), np.array([row])
        data = memory.read(i, spaces[1], source.take(rows).spread(steps), size)
        if spaces[0] == "shared":
            _deliver(i, memory, row, target.take(rows).spread(steps), data)
        else:
            _write_global(i, memory, target.take(rows).spread(steps), data, name)


def _box_accesses(
    i: Issue, row: int, tensor: Any, corner: list[ptx.Operand]
) -> tuple[str, Accesses]:
    """Return the element type of one thread's box, and an access for each of its elements."""
    record, values = i.record, [int(i.values(operand, "s32")[row]) for operand in corner]
    name, addresses, _ = box_of(tensor, values)
    at = constant_accesses(i.x.threads[np.full(len(addresses), row)], addresses)
    at = at._replace(mask=full(len(addresses), int(i.guard()[row])))
    strides, run = [ptx.TYPE_BITS[name] // 8, *map(int, tensor["global_stride"])], 1
    for axis, operand in enumerate(corner):
        step = max(int(tensor["element_stride"][axis]), 1) if axis else 1
        places = np.arange(0, int(tensor["box_dim"][axis]), step, dtype=np.int32)
        which, run = np.arange(len(addresses)) // run % len(places), run * len(places)
        start, index = full(len(places), int(i.element(operand, "s32")[row])), places + values[axis]
        moved = record.step("add.s32", 4, start, record.constants(places), values=index)
        size = int(tensor["global_dim"][axis])
        inside = (index >= 0) & (index < size)
        inside = record.step("setp.lt.u32", 1, moved, full(len(places), ~size), values=inside)
        at = with_step(i, at, moved[which], index[which], strides[axis])
        at = at._replace(mask=record.both(at.mask, inside[which]))
    return name, at


def _copy_tensor(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    loads = next(m for m in form.modifiers if m.startswith(("shared", "global"))) != "global"
    operand, shared = i.arg(loads), accesses(i, not loads, "shared")
    assert isinstance(operand, ptx.Address)
    rank = next(int(m[0]) for m in form.modifiers if m[1:] == "d")
    descriptors = address_reader(operand, generic=True)(i.x)
    for row in _issuers(i):
        issuer = i.x.by(i.x.threads[np.array([row])])
        issuer.observer = None
        (tensor,) = load_tensor_maps(issuer, None, descriptors[[row]])
        name, at = _box_accesses(i, row, tensor, list(ptx.items(operand.extra[0])[:rank]))
        size, start = ptx.TYPE_BITS[name] // 8, int(shared.addresses[row])
        places = box_in_shared(tensor, start, size * at.threads.count, size)
        pieces = shared.take(np.array([row])).spread(places - start)
        if tensor["fill_mode"]:
            i.lose("a tensor map that fills with NaN is not traced")
        if loads:
            _deliver(i, memory, row, pieces, memory.read(i, "global", at, size).reshape(-1, CHUNK))
        else:
            data = memory.read(i, "shared", pieces, CHUNK).reshape(-1, size)
            _write_global(i, memory, at, data, name)


def copy(i: Issue, memory: ShadowMemory) -> None:
    words = i.x.op.modifiers
    if {"commit_group", "wait_group", "wait_all", "mbarrier", "prefetch"}.isdisjoint(words):
        bulk = _copy_tensor if "tensor" in words else _copy_bulk
        (bulk if "bulk" in words else _copy_async)(i, memory)


def _image_accesses(
    i: Issue, operand: ptx.Address, column_bytes: int, data: Array, clamps: bool
) -> Accesses:
    """Return the accesses at two integer coordinates; the addresses are offsets in the image."""
    record, count = i.record, i.x.threads.count
    at = constant_accesses(i.x.threads, full(count, 0))._replace(mask=i.guard())
    sizes = (data[0].nbytes // column_bytes, len(data))
    steps = (column_bytes, data[0].nbytes)
    for item, size, step in zip(ptx.items(operand.extra[0]), sizes, steps, strict=True):
        place, values = i.element(item, "s32"), i.values(item, "s32")
        if clamps:
            for name, bound, pick in (("max", 0, np.maximum), ("min", size - 1, np.minimum)):
                values = pick(values, bound)
                place = record.step(f"{name}.s32", 4, place, full(count, ~bound), values=values)
        else:
            flags = (values >= 0) & (values < size)
            inside = record.step("setp.lt.u32", 1, place, full(count, ~size), values=flags)
            at = at._replace(mask=record.both(at.mask, inside))
        at = at._replace(addresses=at.addresses + values.astype(np.int64) * step)
        at = with_step(i, at, place, values, step)
    return at


def image(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    loads = form.opcode != "sust"
    operand = i.arg(loads)
    assert isinstance(operand, ptx.Address)
    handles, images = i.values(operand.base, "u64"), i.x.machine.memory.images
    found = images[int(handles[0]) - 1] if 0 < handles[0] <= len(images) else None
    buffer = found and memory.buffers.get(id(found.data))
    name, floats = form.types[0], form.opcode == "tex" and form.types[-1] == "f32"
    converts = "p" in form.modifiers and (not found or found.data.itemsize != 4)
    if not found or not buffer or (handles != handles[0]).any() or floats or converts:
        i.lose("only one image at integer coordinates, without conversion, is traced")
        return i.give_up("an image gives it")
    texel = found.texels[0, 0].nbytes
    by_texels = form.opcode == "tex" or "p" in form.modifiers
    at = _image_accesses(
        i, operand, texel if by_texels else 1, found.data, "clamp" in form.modifiers
    )
    if not loads:
        data = i.bytes_at(1, name)[:, : texel if by_texels else None]
        live = np.flatnonzero(at.mask != FALSE)
        if live.size:
            memory.write_buffer(i, buffer, at.take(live), at.addresses[live], data[live])
        return
    size = len(ptx.items(i.arg(0))) * ptx.TYPE_BITS[name] // 8
    data = memory.read_buffer(buffer, at, at.addresses, texel if by_texels else size)
    if isinstance(found, Texture):
        data = _channels(i, found, data, size // 4)
    _receive(i, data, "b")


def _channels(i: Issue, texture: Texture, texels: Array, size: int) -> Array:
    """Convert a texture's texels to four channels of `size` bytes."""
    record, dtype = i.record, texture.data.dtype
    channels = record.elements(texels, texels.shape[1], dtype.itemsize).reshape(-1)
    stored = f"{dtype.kind.replace('i', 's')}{8 * dtype.itemsize}"
    if texture.read == "normalized":
        reason = "a texture that is read as normalized is not traced"
        channels = record.node(Kind.OPAQUE, reason, [channels], len(channels), size)
    elif size != dtype.itemsize:
        rounding = "rn." if size < dtype.itemsize else ""
        channels = record.step(f"cvt.{rounding}{stored[0]}{8 * size}.{stored}", size, channels)
    data = as_bytes(channels, size).reshape(len(texels), -1)
    return np.pad(data, ((0, 0), (0, 4 * size - data.shape[1])), constant_values=FALSE)


TRANSFERS: dict[str, Callable[[Issue, ShadowMemory], None]] = {
    **dict.fromkeys(("ld", "ldu"), load),
    "st": store,
    **dict.fromkeys(("atom", "red"), atomic),
    "cp": copy,
    **dict.fromkeys(("tex", "suld", "sust"), image),
}
