"""Runs the ptx dialect on the CPU, bit for bit as an H100 does. See docs/emulator.md."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from xdsl.ir import Operation

from ...analyses.limits import Dimensions, block_shape, check_shared_bytes, grid_shape
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import PtxError
from ..arguments import Argument, Resource, array_of, pack_arguments
from .floats import Array
from .machine import Machine
from .memory import Memory
from .observer import Observer
from .program import Program
from .scheduler import Scheduler
from .threads import Batch

MAX_STEPS = 1_000_000
BATCH_THREADS = 8192
_BATCH_BYTES = 8 << 20
_MAX_CLUSTER_BLOCKS = 16


def emulate(
    module: Operation,
    entry: str | None,
    grid: Dimensions,
    block: Dimensions,
    args: Sequence[Argument],
    shared_bytes: int = 0,
    *,
    observer: Observer | None = None,
    progress: Callable[[int, int], None] | None = None,
    max_steps: int = MAX_STEPS,
    check_races: bool = True,
    check_bounds: bool = True,
    names: Mapping[str, Array] | None = None,
) -> None:
    """Run a kernel and update the buffers in `args`.

    `max_steps` limits the instructions of each batch of blocks. `progress` is called often, with
    the number of blocks that are done and their total. `names` names buffers in error messages.
    Without `check_bounds`, stray global loads give zero and stray global stores are dropped.
    """
    kernel = ptx.find_entry(module, entry)
    grid, block = grid_shape(grid), block_shape(block)
    check_shared_bytes(shared_bytes)
    check_kernel(kernel, grid, block)
    memory = Memory(kernel, shared_bytes)
    named = {id(array): f"'{name}'" for name, array in (names or {}).items()}

    def place(resource: Resource, where: str) -> bytes:
        return memory.place(resource, named.get(id(array_of(resource)), where))

    try:
        memory.set_parameters(pack_arguments(args, [p.size for p in kernel.params], place))
    except PtxError as error:
        raise ptx.error_at(kernel, error.message) from None

    @cache
    def program_of(function: ptx.FuncOp) -> Program:
        with collector_paused():
            return Program(function, observer)

    cluster, total = _sizes(kernel, "reqnctapercluster") or (1, 1, 1), math.prod(grid)
    one = Batch(grid, block, cluster, range(1))
    footprint = memory.shared_size * one.blocks + memory.frame_bytes[kernel] * one.size
    step = max(min(BATCH_THREADS // one.size, _BATCH_BYTES // max(footprint, 1)), 1)
    clusters = range(total // one.blocks)
    with np.errstate(all="ignore"):
        for first in clusters[::step]:
            tick = partial(progress, first * one.blocks, total) if progress else lambda: None
            tick()
            batch = Batch(grid, block, cluster, clusters[first : first + step])
            machine = Machine(batch, memory, check_races, check_bounds)
            Scheduler(machine, program_of, max_steps, tick).run(kernel)


def check_kernel(kernel: ptx.FuncOp, grid: Shape, block: Shape) -> None:
    """Refuse a launch that the kernel's directives forbid, as the driver does."""
    required, limit = _sizes(kernel, "reqntid"), _sizes(kernel, "maxntid")
    cluster = _sizes(kernel, "reqnctapercluster")
    if required and required != block:
        raise ptx.error_at(kernel, f"the kernel needs a block of {required}, not {block}")
    if limit and math.prod(block) > math.prod(limit):
        raise ptx.error_at(kernel, f"the kernel's blocks have at most {math.prod(limit)} threads")
    if cluster and not 1 <= math.prod(cluster) <= _MAX_CLUSTER_BLOCKS:
        raise ptx.error_at(kernel, f"a cluster has 1 to {_MAX_CLUSTER_BLOCKS} blocks")
    if cluster and any(size % step for size, step in zip(grid, cluster, strict=True)):
        raise ptx.error_at(kernel, f"the grid {grid} is not a multiple of the cluster {cluster}")


def _sizes(kernel: ptx.FuncOp, directive: str) -> Shape | None:
    sizes = kernel.signature.data.directive(directive)
    if not sizes:
        return None
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z
