"""Asynchronous copies. Data moves at once; using it before the wait is reported as a race."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....analyses.memory.shared_layouts import CHUNK, TENSOR_MAP_TYPES, swizzled
from ....dialects import ptx
from .. import tensor_maps
from ..floats import FORMATS, Array
from ..machine import Execution
from ..memory import RANK_SHIFT, element_type
from ..threads import Fault, Threads, Unsupported
from .decoder import (
    SCOPES,
    Behaviour,
    Instruction,
    Reader,
    address_reader,
    dtype_of,
    implements,
    reader,
)
from .lanes import convergent
from .movement import CACHE_HINTS, ORDERINGS, UPDATES, VECTORS, apply_atomically, join
from .synchronisation import mbarriers_at, release_to

_NAN_FILL = 0x7FF77FF7


def await_later(x: Execution, kind: str, offsets: Array, size: int, writes: bool) -> None:
    """Put a shared-memory access in the threads' open group of this kind."""
    races, op = x.machine.races, x.op

    def finish(threads: Threads, offsets: Array) -> None:
        races.finish(op, threads, offsets, size, writes)

    if races.enabled:
        x.machine.groups[kind].issue(x.threads, offsets, finish)


@implements("cp.async")
def copy(i: Instruction) -> Behaviour:
    has_policy = "L2::cache_hint" in i.left
    i.ignore(*CACHE_HINTS)
    if (i.space(), i.space()) != ("shared", "global") or i.constant(2) not in (4, 8, 16):
        raise Unsupported("it copies 4, 8 or 16 bytes from global to shared memory")
    target, source, size = i.address(0, "shared"), i.address(1, "global"), i.constant(2)
    limit = i.source(3, "u32") if len(i.args) - has_policy > 3 else None

    def run(x: Execution) -> None:
        lengths = limit(x) if limit else np.full(x.threads.count, size)
        if limit and any(v.dtype == np.bool_ for v in x.operands[: i.form.reads]):
            lengths = np.where(lengths, 0, size)
        x.threads.require(lengths <= size, "the source size exceeds the copy's size")
        addresses, data = source(x), np.zeros((x.threads.count, size), np.uint8)
        whole = lengths == size
        if whole.any():
            loaded = x.by(x.threads[whole]).load("global", addresses[whole], size)
            data.view(element_type(size))[whole, 0] = loaded
        owner, byte = np.nonzero(np.arange(size) < (lengths * ~whole)[:, None])
        if len(owner):
            data[owner, byte] = x.by(x.threads[owner]).load("global", addresses[owner] + byte, 1)
        x.store("shared", target(x), data.view(element_type(size))[:, 0], in_flight=True)
        await_later(x, "cp", x.shared_offsets("shared", target(x), size), size, writes=True)

    return Behaviour(run)


@implements("cp.async.commit_group cp.async.bulk.commit_group")
def commit(i: Instruction) -> Behaviour:
    kind = "bulk" if "bulk" in i.form.modifiers else "cp"
    return Behaviour(lambda x: x.machine.groups[kind].commit(x.threads))


@implements("cp.async.wait_group cp.async.wait_all cp.async.bulk.wait_group")
def wait(i: Instruction) -> Behaviour:
    kind, keep = "bulk" if "bulk" in i.form.modifiers else "cp", i.constant(0) if i.args else -1
    i.ignore("read")
    return Behaviour(lambda x: x.machine.groups[kind].wait(x.threads, keep))


@implements("cp.async.mbarrier.arrive")
def arrive_when_copied(i: Instruction) -> Behaviour:
    counts, space, _ = i.flag("noinc"), i.space(), i.type("b64")
    address = i.address(0, space)

    def run(x: Execution) -> None:
        x.machine.groups["cp"].wait(x.threads, -1)
        for mbarrier, _, threads in mbarriers_at(x, space, address(x)):
            release_to(x, threads, mbarrier)
            mbarrier.update(int(threads.ids[0]), threads.count * counts)

    return Behaviour(run)


def _repeated(x: Execution, index: int, count: int) -> Execution:
    return x.by(x.threads[np.full(count, index)])


def _deliver(x: Execution, index: int, targets: Array, data: Array, barrier: int) -> None:
    """One thread's copy writes pieces of shared memory and counts them on an mbarrier."""
    copier = _repeated(x, index, len(targets))
    copier.store("shared", targets, data, in_flight=True)
    issuer = _repeated(x, index, 1)
    for mbarrier, _, threads in mbarriers_at(issuer, "shared", np.array([barrier])):
        release_to(x, threads, mbarrier)
        mbarrier.copies.append(copier.shared_offsets("shared", targets, CHUNK))
        mbarrier.update(int(threads.ids[0]), transactions=-data.nbytes)


def _receiver(i: Instruction, position: int) -> Callable[[Execution, int, Array, Array], None]:
    """How a copy to shared memory ends, in one block or in those of a multicast."""
    i.need("mbarrier::complete_tx::bytes")
    barrier = i.address(position, "shared")
    ranks = i.source(position + 1, "u16") if i.flag("multicast::cluster") else None

    def receive(x: Execution, index: int, targets: Array, data: Array) -> None:
        address, within = int(barrier(x)[index]), (1 << RANK_SHIFT) - 1
        if ranks is None:
            return _deliver(x, index, targets, data, address)
        for rank in range(16):
            if ranks(x)[index] >> rank & 1:
                block = rank << RANK_SHIFT
                _deliver(x, index, targets & within | block, data, address & within | block)

    return receive


def _read_for_store(x: Execution, index: int, addresses: Array) -> Array:
    copier = _repeated(x, index, len(addresses))
    data = copier.load("shared", addresses, CHUNK, in_flight=True)
    await_later(copier, "bulk", copier.shared_offsets("shared", addresses, CHUNK), CHUNK, False)
    return data


def _write_global(
    x: Execution, index: int, addresses: Array, values: Array, operation: str | None, name: str
) -> None:
    copier = _repeated(x, index, len(addresses))
    if operation and len(addresses):
        apply_atomically(copier, "global", addresses, operation, name, values)
    elif len(addresses):
        copier.store("global", addresses, values)


def _reduction(i: Instruction) -> str | None:
    i.ignore("noftz", "L2::cache_hint")
    return i.need(*UPDATES) if i.flag("reduce") else None


@implements("cp.async.bulk")
def bulk_copy(i: Instruction) -> Behaviour:
    to, origin, operation = i.space(), i.space(), _reduction(i)
    target, source, size = i.address(0, to), i.address(1, origin), i.source(2, "u32")
    name = i.type() if operation else "b128"
    if to == "shared" and operation:
        raise Unsupported("reductions to shared memory are not implemented")
    receive = _receiver(i, 3) if to == "shared" else None
    i.ignore("bulk_group")

    def run(x: Execution) -> None:
        targets, sources, sizes = target(x), source(x), size(x)
        x.threads.require((sizes | targets | sources) % CHUNK == 0, "misaligned bulk copy")
        x.threads.require(sizes <= x.machine.memory.shared_size, "out-of-bounds bulk copy")
        for index in np.flatnonzero(sizes).tolist():
            steps = np.arange(0, int(sizes[index]), CHUNK)
            if receive:
                data = _repeated(x, index, len(steps)).load(origin, sources[index] + steps, CHUNK)
                receive(x, index, targets[index] + steps, data)
            else:
                values = _read_for_store(x, index, sources[index] + steps).view(dtype_of(name))
                addresses = targets[index] + np.arange(len(values)) * values.itemsize
                _write_global(x, index, addresses, values, operation, name)

    return Behaviour(run)


def load_tensor_maps(x: Execution, space: str | None, addresses: Array) -> Array:
    pieces = [x.load(space, addresses + at, CHUNK) for at in range(0, tensor_maps.SIZE, CHUNK)]
    return np.stack(pieces, axis=1).view(tensor_maps.LAYOUT)[:, 0]


def _store_tensor_maps(x: Execution, space: str | None, addresses: Array, maps: Array) -> None:
    for number, piece in enumerate(maps.view(element_type(CHUNK)).reshape(len(maps), -1).T):
        x.store(space, addresses + number * CHUNK, np.ascontiguousarray(piece))


def _check_box(tensor: Any, corner: list[int], strides: list[int]) -> None:
    """Refuse what `cuTensorMapEncodeTiled` would, since `tensormap.replace` checks nothing."""
    sizes, steps = (tensor[field][: len(corner)] for field in ("box_dim", "element_stride"))
    row, width = int(sizes[0]) * strides[0], tensor_maps.SWIZZLES[int(tensor["swizzle_mode"]) & 3]
    if sizes.min() < 1 or sizes.max() > 256:
        raise Fault(f"the tensor map's box is {sizes.tolist()}, but its sizes must be 1 to 256")
    if steps.max() > 8:
        raise Fault(f"the tensor map's element stride is {steps.max()}, but at most 8 is allowed")
    if 0 < width < row:
        raise Fault(f"the box's rows have {row} bytes, more than its swizzle of {width}")
    if any(number % CHUNK for number in (tensor["global_address"], row, *strides[1:])):
        raise Fault("the tensor map's address, strides and box rows must be multiples of 16 bytes")
    if (start := corner[0] * strides[0]) % CHUNK:
        raise Fault(f"the box starts {start} bytes into a row, which is no multiple of 16")


def box_of(tensor: Any, corner: list[int]) -> tuple[str, Array, Array]:
    """The element type, and the address of each element of a box with whether it exists."""
    if tensor["rank"] + 1 != len(corner) or not tensor["global_address"]:
        raise Fault(f"the operand is not a tensor map of {len(corner)} dimensions")
    if tensor["elemtype"] >= TENSOR_MAP_TYPES.index("tf32") or tensor["interleave_layout"]:
        raise Unsupported("interleaved and tf32 tensor maps are not implemented")
    name = TENSOR_MAP_TYPES[int(tensor["elemtype"])]
    strides = [dtype_of(name).itemsize, *tensor["global_stride"]]
    _check_box(tensor, corner, strides[: len(corner)])
    addresses, inside = np.array([tensor["global_address"]]), np.ones(1, np.bool_)
    for axis in reversed(range(len(corner))):
        step = max(int(tensor["element_stride"][axis]), 1) if axis else 1
        index = corner[axis] + np.arange(0, int(tensor["box_dim"][axis]), step)
        addresses = np.add.outer(addresses, index * strides[axis]).reshape(-1)
        inside = np.outer(inside, (index >= 0) & (index < tensor["global_dim"][axis])).reshape(-1)
    return name, addresses, inside


def box_in_shared(tensor: Any, start: int, size: int, element: int) -> Array:
    """The addresses of a box's 16-byte pieces; a swizzle pads each row to its width."""
    row = int(tensor["box_dim"][0]) * element
    width = tensor_maps.SWIZZLES[int(tensor["swizzle_mode"]) & 3]
    if start % 128:
        raise Fault("misaligned tensor copy: its shared address is no multiple of 128")
    rows, within = np.divmod(np.arange(0, size, CHUNK), row)
    return swizzled(start + rows * max(row, width) + within, width or CHUNK)


@implements("cp.async.bulk.tensor")
def tensor_copy(i: Instruction) -> Behaviour:
    rank = int(i.need("1d", "2d", "3d", "4d", "5d")[0])
    loads, _, operation = i.space() == "shared", i.space(), _reduction(i)
    i.ignore("tile", "bulk_group")
    operand, shared = i.arg(loads), i.address(not loads, "shared")
    if not isinstance(operand, ptx.Address) or len(operand.extra) != 1:
        raise Unsupported("it needs a tensor map and coordinates")
    descriptor = address_reader(operand, generic=True)
    corner: list[Reader] = [reader(item, "s32") for item in ptx.items(operand.extra[0])][:rank]
    receive = _receiver(i, 2) if loads else None

    def run(x: Execution) -> None:
        corners, starts = np.stack([read(x) for read in corner], axis=1).tolist(), shared(x)
        for index, tensor in enumerate(load_tensor_maps(x, None, descriptor(x))):
            name, addresses, inside = box_of(tensor, corners[index])
            size = dtype_of(name).itemsize
            pieces = box_in_shared(tensor, int(starts[index]), size * len(addresses), size)
            addresses = addresses[inside]
            if receive:
                fill = _NAN_FILL * 0x100000001 if tensor["fill_mode"] and name in FORMATS else 0
                data = np.full(len(inside), fill, np.uint64).astype(element_type(size))
                if len(addresses):
                    data[inside] = _repeated(x, index, len(addresses)).load(
                        "global", addresses, size
                    )
                receive(x, index, pieces, data.view(element_type(CHUNK)))
            else:
                values = _read_for_store(x, index, pieces).view(dtype_of(name))[inside]
                _write_global(x, index, addresses, values, operation, name)

    return Behaviour(run)


@implements("tensormap.replace")
def replace_field(i: Instruction) -> Behaviour:
    field, space = i.need(*(tensor_maps.LAYOUT.names or ())), i.space()
    i.ignore("tile", "b1024")
    address, value = i.address(0, space), i.source(len(i.args) - 1, i.type("b32", "b64"))
    ordinal = i.constant(1) if tensor_maps.LAYOUT[field].shape else 0
    if not 0 <= ordinal < (tensor_maps.LAYOUT[field].shape or (1,))[0]:
        raise Unsupported(f"there is no {field} {ordinal}")

    def run(x: Execution) -> None:
        maps = load_tensor_maps(x, space, address(x))
        maps[field].reshape(len(maps), -1)[:, ordinal] = value(x)
        _store_tensor_maps(x, space, address(x), maps)

    return Behaviour(run)


@implements("tensormap.cp_fenceproxy")
def publish_tensor_map(i: Instruction) -> Behaviour:
    i.ignore("global", "shared::", "tensormap::generic", "sync", "aligned", *ORDERINGS, *SCOPES)
    target, source = i.address(0, "global"), i.address(1, "shared")
    return convergent(
        lambda x: _store_tensor_maps(
            x, "global", target(x), load_tensor_maps(x, "shared", source(x))
        )
    )


@implements("st.async")
def store_and_count(i: Instruction) -> Behaviour:
    i.ignore("weak", "mbarrier::complete_tx::bytes", *VECTORS)
    space = i.space()
    target, sources, barrier = i.address(0, space), i.sources(1, i.type()), i.address(2, space)

    def run(x: Execution) -> None:
        values = join([read(x) for read in sources])
        x.store(space, target(x), values)
        for mbarrier, _, threads in mbarriers_at(x, space, barrier(x)):
            release_to(x, threads, mbarrier)
            mbarrier.update(int(threads.ids[0]), transactions=-threads.count * values.itemsize)

    return Behaviour(run)
