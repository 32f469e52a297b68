"""Moves, addresses, loads, stores and atomics."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from ....dialects import ptx
from ..floats import F64, Array, encode, propagate_nan
from ..machine import Execution
from ..memory import FIRST_BUFFER, RANK_SHIFT, SEGMENT_BITS, WINDOWS, element_type
from ..threads import Fault, Unsupported
from .decoder import (
    SCOPES,
    Behaviour,
    Elementwise,
    Instruction,
    dtype_of,
    implements,
    reader,
    writer,
)
from .floating import Arithmetic, extreme_of
from .integer import LOGIC

CACHE_HINTS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "L1::", "L2::")
ORDERINGS = ("volatile", "relaxed", "acquire", "release", "acq_rel", "mmio")
VECTORS = ("v2", "v4", "v8")


def join(values: list[Array]) -> Array:
    """Each thread's values as one, the first in the lowest bits."""
    if len(values) == 1:
        return values[0]
    size = len(values) * values[0].itemsize
    return np.stack(values, axis=1).view(element_type(size)).reshape(-1)


def split(values: Array, ptx_type: str) -> Array:
    """The inverse of `join`, as the rows of one array."""
    return np.ascontiguousarray(values.view(dtype_of(ptx_type)).reshape(len(values), -1).T)


@implements("mov")
def move(i: Instruction) -> Behaviour:
    name, vector = i.type(), i.take(*VECTORS)
    targets, source = i.targets(), i.arg(1)
    sources = ptx.items(source)
    if vector and isinstance(source, ptx.Special):
        sources = tuple(ptx.Special(f"{source.name}.{axis}") for axis in "xyzw")
    if len(targets) == len(sources):
        pairs = [(write, reader(item, name)) for write, item in zip(targets, sources, strict=True)]

        def copy(x: Execution) -> None:
            for write, read in pairs:
                write(x, read(x))

        return Behaviour(copy)

    part = f"b{ptx.TYPE_BITS[name] // (len(targets) * len(sources))}"
    if part not in ptx.TYPE_BITS or min(len(targets), len(sources)) > 1:
        raise Unsupported("its operands differ in size")
    if len(targets) == 1:
        parts = i.sources(1, part)
        return Behaviour(lambda x: targets[0](x, join([read(x) for read in parts])))
    whole = i.source(1, name)

    def unpack(x: Execution) -> None:
        for write, values in zip(targets, split(whole(x), part), strict=True):
            write(x, values)

    return Behaviour(unpack)


@implements("cvta")
def convert_address(i: Instruction) -> Behaviour:
    to_space, space, name = i.flag("to"), i.space(), i.type("u32", "u64")
    source, write, window = i.address(1, space), i.target(), WINDOWS.get(space or "", 0)
    if name == "u32":
        raise Unsupported("an H100's generic addresses have 64 bits")
    if not window:
        return Behaviour(lambda x: write(x, source(x)))
    return Behaviour(lambda x: write(x, source(x) & 0xFFFFFFFF | (0 if to_space else window)))


@implements("isspacep")
def is_in_space(i: Instruction) -> Behaviour:
    in_cluster = "shared::cluster" in i.left
    space, source, write = i.space(), i.address(1, None), i.target()

    def run(x: Execution) -> None:
        address = source(x)
        segment = address >> SEGMENT_BITS
        if space not in WINDOWS:
            write(x, (segment >= FIRST_BUFFER) | (segment == 0))
        elif space == "shared" and not in_cluster:
            write(x, address >> RANK_SHIFT == (WINDOWS[space] >> RANK_SHIFT) + x.threads.rank)
        else:
            write(x, segment == WINDOWS[space] >> SEGMENT_BITS)

    return Behaviour(run)


_RANK_FIELD = 0xFF << RANK_SHIFT


@implements("mapa")
def map_address(i: Instruction) -> Behaviour:
    space, _ = i.space(), i.type("u32", "u64")
    address, rank, write = i.address(1, space), i.source(2, "s64"), i.target()
    return Behaviour(lambda x: write(x, address(x) & ~_RANK_FIELD | rank(x) << RANK_SHIFT))


@implements("getctarank")
def rank_of_address(i: Instruction) -> Behaviour:
    space, _ = i.space(), i.type("u32", "u64")
    address, write = i.address(1, space), i.target()
    return Behaviour(lambda x: write(x, (address(x) & _RANK_FIELD) >> RANK_SHIFT))


def _access(i: Instruction, data: int) -> tuple[str | None, str, bool]:
    """The state space, the type, and whether the access is one that synchronises."""
    strong = any(ordering in i.left for ordering in ORDERINGS)
    i.ignore("weak", *ORDERINGS, *SCOPES, *CACHE_HINTS)
    if len(ptx.items(i.arg(data))) != int((i.take(*VECTORS) or "v1")[1:]):
        raise Unsupported("its vector has the wrong length")
    return i.space(), i.type(), strong


@implements("ld ldu")
def load(i: Instruction) -> Behaviour:
    space, name, strong = _access(i, 0)
    address, targets = i.address(1, space), i.targets()
    size = len(targets) * dtype_of(name).itemsize

    def run(x: Execution) -> None:
        x.machine.polled |= strong
        loaded = x.load(space, address(x), size, strong=strong)
        for write, values in zip(targets, split(loaded, name), strict=True):
            write(x, values)

    return Behaviour(run)


@implements("st")
def store(i: Instruction) -> Behaviour:
    space, name, strong = _access(i, 1)
    address, sources = i.address(0, space), i.sources(1, name)
    return Behaviour(
        lambda x: x.store(space, address(x), join([read(x) for read in sources]), strong=strong)
    )


_UPDATES: dict[str, Elementwise] = {
    **LOGIC,
    "add": operator.add,
    "min": np.minimum,
    "max": np.maximum,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}
UPDATES = tuple(_UPDATES)


def update_function(operation: str, name: str, space: str) -> Callable[..., Array]:
    """What an atomic makes of the old value and its operands."""
    if not ptx.is_float(name) or operation in ("exch", "cas"):
        return _UPDATES[operation]
    mode = Arithmetic(name, ftz=name == "f32" and space == "global")
    combine = np.add if operation == "add" else partial(extreme_of, largest=operation == "max")

    def update(old: Array, operand: Array) -> Array:
        result = combine(mode.read(old), mode.read(operand))
        if mode.format is F64:
            order = (old, operand) if space == "global" else (operand, old)
            return encode(propagate_nan(result, *order, quiet=space != "global"), F64)
        return mode.write(result)

    return update


def apply_atomically(
    x: Execution, space: str | None, addresses: Array, operation: str, name: str, *operands: Array
) -> Array:
    """Update memory in the order of the threads, and return the values that they found."""
    dtype = dtype_of(name)
    found = np.zeros(len(addresses), dtype)
    for which, threads, where, region, offsets in x.locate(space, addresses, dtype.itemsize, True):
        if x.machine.races.covers(where):
            changed = np.ones(threads.count, np.bool_)
            x.machine.races.access(
                x.op, threads, region, offsets, dtype.itemsize, changed, strong=True
            )
        cells, update = (
            region.elements(dtype.itemsize).view(dtype),
            update_function(operation, name, where),
        )
        order = np.argsort(offsets, kind="stable")
        index, values = offsets[order] // dtype.itemsize, [v[which][order] for v in operands]
        first = np.searchsorted(index, index)
        old = np.empty(len(index), dtype)
        if update is operator.add:
            before = np.cumsum(values[0], dtype=dtype) - values[0]
            old[order] = cells[index] + before - before[first]
            np.add.at(cells, index, values[0])
        else:
            # Round n serves the nth thread at every address.
            turn = np.arange(len(index)) - first
            for now in np.split(np.argsort(turn, kind="stable"), np.bincount(turn).cumsum()[:-1]):
                old[order[now]] = seen = cells[index[now]]
                cells[index[now]] = update(seen, *(value[now] for value in values))
        found[which] = old
    return found


@implements("atom red")
def atomic(i: Instruction) -> Behaviour:
    returns = i.opcode == "atom"
    operation = i.need(*_UPDATES)
    i.ignore("noftz")
    space, name, _ = _access(i, 1 + returns)
    address = i.address(returns, space)
    sources = [i.sources(returns + n, name) for n in range(1, 2 + (operation == "cas"))]
    targets = i.targets() if returns else [writer(ptx.Sink())] * len(sources[0])
    if len({len(targets), *map(len, sources)}) > 1:
        raise Unsupported("its vectors differ in length")

    def run(x: Execution) -> None:
        x.machine.polled |= returns
        for lane, write in enumerate(targets):
            at = address(x) + lane * dtype_of(name).itemsize
            write(
                x, apply_atomically(x, space, at, operation, name, *(s[lane](x) for s in sources))
            )

    return Behaviour(run)


@implements("prefetch prefetchu applypriority cp.async.bulk.prefetch cp.async.bulk.prefetch.tensor")
@implements("pmevent setmaxnreg griddepcontrol")
@implements("membar fence")
def hint(i: Instruction) -> Behaviour:
    """Memory is always coherent here, and there are no caches or register files to manage."""
    i.left.clear()
    return Behaviour(lambda x: None)


@implements("createpolicy")
def create_policy(i: Instruction) -> Behaviour:
    i.left.clear()
    write = i.target()
    return Behaviour(lambda x: write(x, np.zeros(x.threads.count, np.uint64)))


@implements("trap brkpt")
def trap(i: Instruction) -> Behaviour:
    def run(x: Execution) -> None:
        raise Fault("the kernel aborts")

    return Behaviour(run)
