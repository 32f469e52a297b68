"""The marks of memory, and how loads, stores and copies move them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...dialects import ptx
from ..emulator.floats import Array, decode
from ..emulator.instructions.copies import box_of, load_tensor_maps
from ..emulator.instructions.decoder import address_reader
from ..emulator.machine import Machine
from ..emulator.memory import Region
from ..emulator.observer import Access
from ..trace.matrices import transposed_tiles
from .arithmetic import format_of, mark_new_specials, not_finite
from .marks import BITS, Flow, Origins, bytes_in, either, whole
from .matrices import (
    bytes_of,
    elements_of,
    moved_fragment,
    multiply_accumulate,
    read_matrices,
    write_matrices,
)


@dataclass
class Shadow:
    """The marks of a region. A byte that is flagged and has no mark has never been written."""

    flagged: Array
    marks: Array

    @staticmethod
    def of(size: int, written: bool) -> "Shadow":
        flagged = np.zeros(size, np.bool_) if written else np.ones(size, np.bool_)
        return Shadow(flagged, np.zeros(size, np.int64))


def _rows(values: Array, size: int) -> Array:
    return values[: len(values) // size * size].reshape(-1, size)


class MarkedMemory:
    def __init__(self, origins: Origins):
        self._origins = origins
        self.buffers: dict[int, tuple[Region, Shadow]] = {}
        """Only those to which a mark has been stored."""
        self.stores: dict[tuple[int, int], tuple[ptx.InstructionOp, str]] = {}
        """The first store of each origin to each buffer, by their ids, and the storing thread."""
        self.steering: Array | None = None
        """For each thread of the batch, a mark on which all that it does depends."""
        self.before: list[Array] = []
        """What the running instruction's atomics have found."""

    def start(self, machine: Machine) -> None:
        self._machine = machine
        self._shared = Shadow.of(len(machine.shared.data), written=False)
        self._local = Shadow.of(0, written=False)

    def _shadow(self, access: Access) -> Shadow | None:
        if access.space == "shared":
            return self._shared
        if access.space != "local":
            return self.buffers.get(id(access.region), (None, None))[1]
        if len(self._local.marks) != len(access.region.data):
            old, self._local = self._local, Shadow.of(len(access.region.data), written=False)
            count = self._machine.batch.size
            width = len(old.marks) // count
            for new, kept in ((self._local.flagged, old.flagged), (self._local.marks, old.marks)):
                new.reshape(count, -1)[:, :width] = kept.reshape(count, width)
        return self._local

    def read(self, access: Access) -> Array | None:
        """Return the marks as `[access, byte]`, or None if all is clean."""
        shadow, size = self._shadow(access), access.size
        if shadow is None:
            return None
        flagged = _rows(shadow.flagged, size).take(index := access.places // size, axis=0)
        if not flagged.any():
            return None
        marks = _rows(shadow.marks, size).take(index, axis=0) * flagged
        if (unwritten := flagged & (marks == 0)).any():
            cause = f"reads {access.region.name} that nothing has written"
            new = self._origins.new("unwritten_memory", access.op, access.threads, cause)
            marks = np.where(unwritten, new[:, None], marks)
        return marks

    def write(self, access: Access, marks: Array | None) -> None:
        size, index = access.size, access.places // access.size
        if self.steering is not None and (steering := self.steering[access.threads.ids]).any():
            spread = steering[:, None].repeat(size, axis=1)
            marks = spread if marks is None else either(marks, spread)
        if marks is not None and not marks.any():
            marks = None
        if marks is not None and access.space == "global":
            region = access.region
            if id(region) not in self.buffers:
                self.buffers[id(region)] = region, Shadow.of(len(region.data), written=True)
            numbers, first = np.unique(Origins.numbers(marks), return_index=True)
            for number, thread in zip(numbers, access.threads.ids[first // size], strict=True):
                who = access.threads.batch.describe(int(thread))
                self.stores.setdefault((id(region), int(number)), (access.op, who))
        if shadow := self._shadow(access):
            _rows(shadow.flagged, size)[index] = False if marks is None else marks != 0
            if marks is not None:
                _rows(shadow.marks, size)[index] = marks


def _rows_of(f: Flow, access: Access) -> Array:
    return np.searchsorted(f.x.threads.ids, access.threads.ids)


def _load(f: Flow, memory: MarkedMemory) -> None:
    loaded: Array | None = None
    for access in f.accesses:
        if (marks := memory.read(access)) is not None:
            if loaded is None:
                loaded = np.zeros((f.x.threads.count, access.size), np.int64)
            loaded[_rows_of(f, access)] = marks
    if loaded is not None:
        f.write(f.form.args[0], loaded, signed=f.form.types[-1][0] == "s")


def _store(f: Flow, memory: MarkedMemory) -> None:
    marks = f.read(f.form.args[1], bytes_in(f.form.types[-1])) if f.is_marked else None
    for access in f.accesses:
        memory.write(access, None if marks is None else marks[_rows_of(f, access)])


def _update(f: Flow, memory: MarkedMemory, access: Access, given: Array | None) -> Array | None:
    """Merge the marks of each access's operand into memory's, and return what those were."""
    old, size, words = memory.read(access), access.size, f.form.modifiers
    merged = _overflows(f, access, memory.before.pop(0))
    merged = merged if given is None else np.maximum(merged, whole(given))
    if old is None and not merged.any():
        return memory.write(access, None)
    places, inverse = np.unique(access.places, return_inverse=True)
    np.maximum.at(totals := np.zeros(len(places), np.int64), inverse, merged)
    marks = totals[inverse, None].repeat(size, axis=1)
    if old is not None and f.form.opcode != "cp" and ("and" in words or "or" in words):
        # Cooperative groups set up their words in this way, a bit at a time.
        operand = _operands(f)[_rows_of(f, access)].view(np.uint8)
        kept = np.full((len(places), size), BITS, np.uint8)
        np.bitwise_and.at(kept, inverse, operand if "and" in words else ~operand)
        bits = old & kept[inverse]
        marks = either(marks, (old & ~BITS | bits) * (bits != 0))
    elif old is not None and "exch" not in words:
        marks = np.maximum(marks, whole(old)[:, None])
    memory.write(access, marks)
    return old


def _operands(f: Flow) -> Array:
    """Return the first operand of an atomic as `[thread, element]`."""
    items = ptx.items(data_operands(f.form)[0])
    return np.stack([f.values(item, f.form.types[-1]) for item in items], axis=1)


def _overflows(f: Flow, access: Access, before: Array) -> Array:
    """Return a mark for each access whose atomic sum of finite floats is not finite."""
    format, count = format_of(f.form.types[-1]), access.threads.count
    after = access.region.elements(access.size)[access.places // access.size]
    if format is None or not not_finite(after.view(format.bits), format).any():
        return np.zeros(count, np.int64)
    finite = ~not_finite(before.view(format.bits), format).reshape(count, -1)
    if f.form.opcode == "cp" or not_finite(_operands(f).view(format.bits), format).any():
        finite[:] = False
    sums = decode(after.view(format.bits), format).reshape(count, -1)
    owners = Flow(f.x.by(access.threads), f.origins, [], [], None)
    return mark_new_specials(owners, sums, finite, ~finite).max(axis=1)


def _atomic(f: Flow, memory: MarkedMemory) -> None:
    given, found = f.any_of(*data_operands(f.form)), None
    for access in f.accesses:
        rows = _rows_of(f, access)
        old = _update(f, memory, access, None if given is None else given[rows, None])
        if old is not None and f.form.opcode == "atom":
            if found is None:
                found = np.zeros((f.x.threads.count, access.size), np.int64)
            found[rows] = either(found[rows], old)
    if found is not None:
        f.write(f.form.args[0], np.tile(found, len(ptx.items(f.form.args[0]))))


def _move_rows(f: Flow, memory: MarkedMemory) -> None:
    form, (access,) = f.form, f.accesses
    loads = form.opcode == "ldmatrix"
    count, turns = len(ptx.items(form.args[not loads])), "trans" in form.modifiers
    if not loads:
        marks = f.read(form.args[1], 4)
        marks = (transposed_tiles(marks) if turns else marks).reshape(-1, 32, count, 4)
        memory.write(access, marks.swapaxes(1, 2).reshape(-1, 16))
    elif (marks := memory.read(access)) is not None:
        marks = marks.reshape(-1, count, 32, 4).swapaxes(1, 2).reshape(-1, 4 * count)
        f.write(form.args[0], transposed_tiles(marks) if turns else marks)


def _transpose(f: Flow, memory: MarkedMemory) -> None:
    if f.is_marked:
        f.write(f.form.args[0], transposed_tiles(f.read(f.form.args[1], 4)))


def _matrix(f: Flow, memory: MarkedMemory) -> None:
    if f.product:
        return multiply_accumulate(f, [memory.read(access) for access in f.accesses])
    if len(f.accesses) != 1:
        return _clean(f, memory)
    (access,), (fragment, lines) = f.accesses, moved_fragment(f.form)
    by_rows, warps = "row" in f.form.modifiers, len(f.x.threads.warps)
    if access.writes:
        matrices = read_matrices(f, f.form.args[1], fragment)
        marks = bytes_of(matrices if by_rows else matrices.swapaxes(1, 2), fragment.bits)
        memory.write(access, marks.reshape(-1, access.size))
    elif (marks := memory.read(access)) is not None:
        matrices = elements_of(marks.reshape(warps, lines, -1), fragment.bits)
        write_matrices(f, fragment, matrices if by_rows else matrices.swapaxes(1, 2))


def _copy(f: Flow, memory: MarkedMemory) -> None:
    """Carry the marks of shared memory. Those of global memory are reported where they lie."""
    carried: Array | None = None
    for access in f.accesses:
        if not access.writes:
            carried = memory.read(access) if access.space == "shared" else None
            continue
        marks = None if carried is None else carried.reshape(-1, access.size)
        if marks is not None and len(marks) != access.threads.count:
            marks = marks[_inside_tensor(f, access)]
        if "reduce" in f.form.modifiers:
            _update(f, memory, access, marks)
        else:
            memory.write(access, marks)


def _inside_tensor(f: Flow, access: Access) -> Array:
    """Return which elements of its box a tensor store writes."""
    operand, row = f.form.args[0], _rows_of(f, access)[:1]
    assert isinstance(operand, ptx.Address)
    rank = next(int(word[0]) for word in f.form.modifiers if word[1:] == "d")
    corner = [int(f.values(item, "s32")[row[0]]) for item in ptx.items(operand.extra[0])[:rank]]
    descriptor = address_reader(operand, generic=True)(f.x)[row]
    (tensor,) = load_tensor_maps(f.x.by(f.x.threads[row]), None, descriptor)
    return box_of(tensor, corner)[2]


def _clean(f: Flow, memory: MarkedMemory) -> None:
    for access in f.accesses:
        if access.writes:
            memory.write(access, None)


def data_operands(form: ptx.Form) -> tuple[ptx.Operand, ...]:
    """Return the operands whose marks a transfer carries. The others say where or how much."""
    match form.opcode:
        case "st" | "stmatrix" | "movmatrix":
            return form.args[1:2]
        case "atom" | "red":
            return form.args[1 + (form.opcode == "atom") :]
        case "mma" | "wmma" if "load" not in form.modifiers:
            return form.args[1:2] if "store" in form.modifiers else form.args[1:4]
        case "wgmma":
            return tuple(arg for arg in form.args[:2] if isinstance(arg, ptx.Vector))
        case _:
            return ()


TRANSFERS: dict[str, Callable[[Flow, MarkedMemory], None]] = {
    **dict.fromkeys(("ld", "ldu"), _load),
    "st": _store,
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("ldmatrix", "stmatrix"), _move_rows),
    "movmatrix": _transpose,
    **dict.fromkeys(("mma", "wmma", "wgmma"), _matrix),
    "cp": _copy,
    **dict.fromkeys(("tensormap", "mbarrier", "sust", "suld", "tex"), _clean),
}
