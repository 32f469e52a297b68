"""wgmma. A multiply takes effect at once; its reads of shared memory last until the wait."""

from collections.abc import Callable

import numpy as np

from ....analyses.memory.shared_layouts import CHUNK, DescriptorFields, swizzled, tile_offsets
from ....dialects import ptx
from ..floats import Array
from ..machine import Execution
from ..matrices import Fragment, fragment_of, unpack
from ..memory import RANK_SHIFT
from ..observer import Product
from .copies import await_later
from .decoder import Behaviour, Instruction, implements
from .matrix import bits_reader, bits_writer, by_whole_warps, densifier, product_of


def _shared_reader(
    i: Instruction, position: int, fragment: Fragment, transposed: bool
) -> Callable[[Execution], Array]:
    """Reads the matrix of each warpgroup's descriptor, as `[warpgroup, m or n, k]`."""
    multiply, descriptor = fragment.multiply, i.source(position, "s64")
    is_a = fragment.role == "a"
    across, depth = multiply.m if is_a else multiply.n, multiply.k >> (is_a and multiply.sparse)
    lines, length = (depth, across) if transposed else (across, depth)
    line, byte = np.arange(lines)[:, None], np.arange(0, length * fragment.bits // 8, CHUNK)

    def read(x: Execution) -> Array:
        words = descriptor(x).reshape(-1, 128)
        x.threads.require(words == words[:, :1], "the warpgroup's descriptors differ")
        fields = DescriptorFields.of(words[:, :1, None])
        offsets = tile_offsets(line, byte, fields.leading, fields.stride, fields.width, transposed)
        addresses = swizzled(fields.start + offsets, fields.width, fields.base_offset).reshape(-1)

        owners = x.by(x.threads[np.arange(len(addresses)) * x.threads.count // len(addresses)])
        addresses = addresses | owners.threads.rank << RANK_SHIFT
        pieces = owners.load("shared", addresses, CHUNK, in_flight=True, warpgroup=True)
        await_later(
            owners, "wgmma", owners.shared_offsets("shared", addresses, CHUNK), CHUNK, False
        )
        bits = unpack(pieces.view(np.uint8), fragment.bits).reshape(-1, lines, length)
        return bits.transpose(0, 2, 1) if transposed else bits

    return read


def _warpgroup_is_here(x: Execution) -> Array:
    threads = x.threads
    first = threads.ids - threads.tid % 128
    last = np.minimum(first + 127, (threads.block + 1) * threads.batch.stride - 1)
    live = np.concatenate(([0], np.cumsum(x.machine.alive)))
    here = np.searchsorted(threads.ids, last, "right") - np.searchsorted(threads.ids, first)
    return here == live[last + 1] - live[first]


@implements("wgmma.mma_async")
def multiply_accumulate(i: Instruction) -> Behaviour:
    multiply, product = product_of(i)
    i.ignore("sync", "aligned")
    a, b, d = (fragment_of(multiply, role) for role in ("a", "b", "d"))
    first_option = 5 if multiply.sparse else 3
    keeps = i.source(first_option, "pred")
    options = [i.constant(n) for n in range(first_option + 1, len(i.args))]
    sign_a, sign_b, *transposes = options if len(options) >= 2 else (1, 1)
    *_, transposed_a, transposed_b = 0, 0, *transposes
    if isinstance(i.arg(1), ptx.Vector):
        read_a = bits_reader(i, 1, a)
    else:
        read_a = _shared_reader(i, 1, a, bool(transposed_a))
    read_b = _shared_reader(i, 2, b, bool(transposed_b))
    read_d, write, dense = bits_reader(i, 0, d), bits_writer(i, d), densifier(i, 3, a)

    def run(x: Execution) -> None:
        threads = x.threads
        whole = (
            threads.count % 128 == 0 and (threads.tid.reshape(-1, 128)[:, -1] % 128 == 127).all()
        )
        threads.require(np.full(threads.count, whole), "it needs all 128 threads of the warpgroup")
        x.machine.races.converge(x.op, threads, None)
        left, stored = dense(x, a.values(read_a(x)) * sign_a)
        right = b.values(read_b(x)).transpose(0, 2, 1) * sign_b
        kept = np.repeat(keeps(x)[::32].reshape(-1, 4, 1), 16, axis=1)
        addend = d.values(read_d(x) * kept)
        result = product(left, stored, right, addend)
        write(x, result)
        if x.observer:
            x.observer.multiplied(Product(x.op, threads, left, right, addend, d.values(result)))

    return Behaviour(run, _warpgroup_is_here)


@implements("wgmma.fence")
def fence(i: Instruction) -> Behaviour:
    return by_whole_warps(i, lambda x: None)


@implements("wgmma.commit_group")
def commit(i: Instruction) -> Behaviour:
    return by_whole_warps(i, lambda x: x.machine.groups["wgmma"].commit(x.threads))


@implements("wgmma.wait_group")
def wait(i: Instruction) -> Behaviour:
    keep = i.constant(0)
    i.ignore("sync", "aligned")

    def run(x: Execution) -> None:
        x.machine.groups["wgmma"].wait(x.threads, keep)
        x.machine.races.finish_warpgroup_reads(x.threads.warps)

    return Behaviour(run, _warpgroup_is_here)
