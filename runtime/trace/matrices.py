"""Shadows of the matrix instructions. An MMA is one node over matrices of references."""

from collections.abc import Callable

import numpy as np

from ...analyses.memory.shared_layouts import CHUNK
from ...analyses.trace.graph import FALSE, TRUE, Array, Kind
from ...dialects import ptx
from ...dialects.fragments import Multiply, Role, multiply_of
from ..emulator.matrices import Fragment, fragment_of
from ..emulator.memory import RANK_SHIFT, SHARED_START
from .issue import Issue
from .memory import ShadowMemory, constant_accesses
from .shadows import as_bytes, full, has_data
from .transfers import accesses, with_step


def _write_registers(i: Issue, data: Array) -> None:
    targets = ptx.items(i.arg(0))
    for target, part in zip(targets, np.split(data, len(targets), axis=1), strict=True):
        i.write(target, part, part.shape[1])


def transposed_tiles(data: Array) -> Array:
    """Transpose the 8x8 matrices of 16-bit elements that each column of registers holds."""
    count = data.shape[1] // 4
    matrices = data.reshape(-1, 8, 4, count, 2, 2).transpose(0, 3, 1, 2, 4, 5)
    matrices = matrices.reshape(-1, count, 8, 8, 2).swapaxes(2, 3).reshape(-1, count, 32, 4)
    return np.reshape(matrices.swapaxes(1, 2), data.shape)


def transpose(i: Issue, memory: ShadowMemory) -> None:
    _write_registers(i, transposed_tiles(i.bytes_at(1)))


def move_rows(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    loads = form.opcode == "ldmatrix"
    count, turn = len(ptx.items(i.arg(not loads))), "trans" in form.modifiers
    at = accesses(i, loads, form.space).take(np.flatnonzero(i.x.threads.lane < 8 * count))
    if loads:
        data = memory.read(i, form.space, at, CHUNK).reshape(-1, count, 32, 4)
        data = data.swapaxes(1, 2).reshape(-1, 4 * count)
        _write_registers(i, transposed_tiles(data) if turn else data)
    else:
        data = transposed_tiles(i.bytes_at(1)) if turn else i.bytes_at(1)
        rows = data.reshape(-1, 32, count, 4).swapaxes(1, 2).reshape(-1, CHUNK)
        memory.write(i, form.space, at, rows)


def as_matrices(fragment: Fragment, held: Array) -> Array:
    """Arrange `[thread, element, …]` as `[warp, row, column, …]`."""
    rows, columns = fragment.coordinates.transpose(2, 0, 1)
    held = held.reshape(-1, *rows.shape, *held.shape[2:])
    found = np.empty((len(held), *fragment.shape[1:], *held.shape[3:]), held.dtype)
    found[:, rows, columns] = held
    return found


def as_held(fragment: Fragment, matrices: Array) -> Array:
    """Invert `as_matrices`, giving a row for each thread."""
    rows, columns = fragment.coordinates.transpose(2, 0, 1)
    return matrices[:, rows, columns].reshape(len(matrices) * len(rows), -1)


def _move_fragment(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    loads, name, words = "load" in form.modifiers, form.types[-1], form.modifiers
    shape = next(m for m in words if m[0] == "m")
    multiply = multiply_of(f"wmma.mma.{shape}.{name}.{name}.{name}.{name}")
    roles: tuple[Role, ...] = ("a", "b", "c", "d")
    assert multiply is not None
    fragment = fragment_of(multiply, next(role for role in roles if role in words))
    if fragment.bits < 8:
        i.lose("wmma on less than a byte is not traced")
        return i.give_up("wmma.load gives it")
    size, by_rows = fragment.bits // 8, "row" in words
    lines, length = fragment.shape[1:] if by_rows else fragment.shape[:0:-1]
    leaders = np.arange(0, i.x.threads.count, 32).repeat(lines)
    line = np.tile(np.arange(lines), len(leaders) // lines)
    stride = i.arg(2) if len(form.args) > 2 else length
    pitch = i.values(stride, "s32")[leaders]
    at = accesses(i, loads, form.space).take(leaders)
    at = at._replace(addresses=at.addresses + line * size * pitch)
    at = with_step(i, at, i.element(stride, "s32")[leaders], pitch, line * size)
    chunk = min(CHUNK, length * size)
    at = at.spread(np.arange(0, length * size, chunk))
    if loads:
        data = memory.read(i, form.space, at, chunk).reshape(-1, lines, length, size)
        _write_registers(i, as_held(fragment, data if by_rows else data.swapaxes(1, 2)))
        i.zero_if_disabled = form.space == "global"
    else:
        held = i.bytes_at(1, fragment.register_type).reshape(i.x.threads.count, -1, size)
        data = as_matrices(fragment, held)
        memory.write(
            i, form.space, at, (data if by_rows else data.swapaxes(1, 2)).reshape(-1, chunk)
        )


def _elements(i: Issue, data: Array, fragment: Fragment) -> Array:
    """Split rows of bytes into a fragment's elements; those of four bits become whole bytes."""
    record = i.record
    if fragment.bits >= 8:
        return record.elements(data, data.shape[1], fragment.bits // 8)
    pairs = record.elements(data, data.shape[1], 1).reshape(-1).repeat(2)
    shifts = record.constants(np.tile(np.array([0, -4], np.int32), len(pairs) // 2))
    nibbles = record.step("bits.b8", 1, pairs, shifts, full(len(pairs), ~15))
    for step in ("xor.b8", "sub.s8") if fragment.type == "s4" else ():
        nibbles = record.step(step, 1, nibbles, full(len(pairs), ~8))
    return nibbles.reshape(len(data), -1)


def _from_registers(i: Issue, position: int, fragment: Fragment) -> Array:
    name, items = fragment.register_type, ptx.items(i.arg(position))
    if fragment.bits < 8:
        return as_matrices(fragment, _elements(i, i.bytes_at(position), fragment))
    held = [i.elements(item, name, fragment.bits // 8) for item in items]
    return as_matrices(fragment, np.concatenate(held, axis=1))


def _from_shared(i: Issue, memory: ShadowMemory, fragment: Fragment, transposed: bool) -> Array:
    """Return an operand of wgmma as `[warpgroup, m or n, k]`, from the emulator's next read."""
    read, multiply = i.shared_reads.pop(0), fragment.multiply
    addresses = read.offsets + SHARED_START | read.threads.rank << RANK_SHIFT
    data = memory.read(i, "shared", constant_accesses(read.threads, addresses), CHUNK)
    across, elements = (
        multiply.m if fragment.role == "a" else multiply.n,
        _elements(i, data, fragment),
    )
    if transposed:
        return elements.reshape(-1, multiply.k, across).swapaxes(1, 2)
    return elements.reshape(-1, across, multiply.k)


def _warpgroup_operands(i: Issue, memory: ShadowMemory, multiply: Multiply) -> list[Array]:
    a, b, d = (fragment_of(multiply, role) for role in ("a", "b", "d"))
    options = i.x.op.form.args[4:]
    signs, (*_, turn_a, turn_b) = options[:2], (0, 0, *options[2:])
    if isinstance(i.arg(1), ptx.Vector):
        left = _from_registers(i, 1, a)
    else:
        left = _from_shared(i, memory, a, bool(turn_a))
    factors = [left, _from_shared(i, memory, b, bool(turn_b)).swapaxes(1, 2)]
    if not {1, -1}.issuperset(signs):
        i.lose("an operand of wgmma is scaled by neither 1 nor -1")
    for n, fragment in enumerate((a, b)):
        if signs and signs[n] == -1:
            negated = i.record.step(f"neg.{fragment.type}", fragment.bits // 8, factors[n].ravel())
            factors[n] = negated.reshape(factors[n].shape)
    keeps, addend = i.shadow(i.arg(3), "pred"), _from_registers(i, 0, d)
    if (keeps != TRUE).any():
        keeps = keeps[::32].repeat(addend.size // len(keeps[::32]))
        zeros = full(addend.size, FALSE)
        addend = i.record.select(keeps, addend.ravel(), zeros, d.bits // 8, True).reshape(
            addend.shape
        )
    return [*factors, addend]


def multiply_accumulate(i: Issue, memory: ShadowMemory) -> None:
    form = i.x.op.form
    multiply = multiply_of(form.mnemonic)
    if multiply is None:
        return _move_fragment(i, memory) if form.opcode == "wmma" else None
    if multiply.sparse or multiply.is_volta or multiply.a_type == "b1":
        return i.give_up(f"'{form.mnemonic}' is not traced")
    if multiply.family != "wgmma":
        roles: tuple[Role, ...] = ("a", "b", "c")
        args = [_from_registers(i, n, fragment_of(multiply, r)) for n, r in enumerate(roles, 1)]
    elif i.shared_reads:
        descriptors = (i.arg(n) for n in (1, 2) if not isinstance(i.arg(n), ptx.Vector))
        if any(has_data(i.shadow(descriptor, "b64"), 8) for descriptor in descriptors):
            i.lose("a descriptor depends on data")
        args = _warpgroup_operands(i, memory, multiply)
    else:
        return i.give_up("a wgmma is skipped by a guard on sizes")
    d = fragment_of(multiply, "d")
    size, values = d.bits // 8, d.gather(i.x.results).ravel()
    made = i.record.node(
        Kind.PRODUCT, form.mnemonic, args, len(values), size, data=True, values=values
    )
    held, targets = as_held(d, made.reshape(args[2].shape)), ptx.items(i.arg(0))
    if size < 4:
        return _write_registers(i, as_bytes(held.ravel(), size).reshape(len(held), -1))
    for target, column in zip(targets, held.T, strict=True):
        i.write(target, column, size)


MATRICES: dict[str, Callable[[Issue, ShadowMemory], None]] = {
    **dict.fromkeys(("mma", "wmma", "wgmma"), multiply_accumulate),
    **dict.fromkeys(("ldmatrix", "stmatrix"), move_rows),
    "movmatrix": transpose,
}
