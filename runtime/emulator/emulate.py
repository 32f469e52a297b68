"""Runs the ptx dialect on the CPU, bit for bit as an H100 does. See docs/emulator.md."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from xdsl.ir import Operation

from ...analyses.limits import (
    MAX_CLUSTER_BLOCKS,
    Dimensions,
    block_shape,
    check_shared_bytes,
    cluster_shape,
    grid_shape,
)
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import PtxError
from ..arguments import Argument, Resource, array_of, pack_arguments
from .floats import Array
from .machine import Machine
from .memory import Memory
from .observer import Follower, Observer
from .program import Program
from .races import Races
from .scheduler import Scheduler
from .threads import Batch, coordinates
from .variables import check_variables

MAX_STEPS = 1_000_000
BATCH_THREADS = 8192
_BATCH_BYTES = 8 << 20


def emulate(
    module: Operation,
    entry: str | None,
    grid: Dimensions,
    block: Dimensions,
    args: Sequence[Argument],
    shared_bytes: int = 0,
    *,
    cluster: Dimensions | None = None,
    blocks: Iterable[int] | None = None,
    variables: Mapping[str, Array] | None = None,
    observer: Observer | None = None,
    progress: Callable[[int, int], None] | None = None,
    max_steps: int = MAX_STEPS,
    check_races: bool = True,
    check_bounds: bool = True,
    names: Mapping[str, Array] | None = None,
    output: Callable[[str], object] | None = None,
) -> None:
    """Run a kernel and update the buffers in `args`.

    `blocks` chooses the blocks to run by their numbers in the grid, with x fastest; the other
    blocks of their clusters run too. `variables` gives the contents of `.global` and `.const`
    variables of the module, and its arrays are updated like buffers.

    `max_steps` limits the instructions of each batch of blocks. `progress` is called often, with
    the number of blocks that are done and their total. `names` names buffers in error messages.
    Without `check_bounds`, stray global loads give zero and stray global stores are dropped.
    `output` takes the text of each `printf`, which is otherwise dropped.
    """
    kernel = ptx.find_entry(module, entry)
    grid, block = grid_shape(grid), block_shape(block)
    check_shared_bytes(shared_bytes)
    cluster = check_kernel(kernel, grid, block, cluster)
    clusters = clusters_of(blocks, grid, cluster)
    check_variables(kernel, variables or {})
    memory = Memory(kernel, shared_bytes, variables or {})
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

    follower = observer if isinstance(observer, Follower) else None

    def races_of(batch: Batch, shared_bytes: int) -> Races:
        own = follower.race_check(batch, shared_bytes) if follower else None
        return own or Races(batch, shared_bytes, check_races)

    one = Batch(grid, block, cluster, range(1))
    footprint = memory.shared_size * one.blocks + memory.frame_bytes[kernel] * one.size
    most = (follower and follower.batch_threads) or BATCH_THREADS
    step = max(min(most // one.size, _BATCH_BYTES // max(footprint, 1)), 1)
    total = len(clusters) * one.blocks
    with np.errstate(all="ignore"):
        for first in range(0, len(clusters), step):
            tick = partial(progress, first * one.blocks, total) if progress else lambda: None
            tick()
            batch = Batch(grid, block, cluster, clusters[first : first + step])
            machine = Machine(batch, memory, races_of, check_bounds, output)
            if follower:
                follower.started(machine, kernel, names or {})
            Scheduler(machine, program_of, max_steps, tick, follower).run(kernel)


def check_kernel(
    kernel: ptx.FuncOp, grid: Shape, block: Shape, cluster: Dimensions | None = None
) -> Shape:
    """Refuse a launch that the kernel's directives forbid, and return its cluster's shape."""
    required, limit = _sizes(kernel, "reqntid"), _sizes(kernel, "maxntid")
    if required and required != block:
        raise ptx.error_at(kernel, f"the kernel needs a block of {required}, not {block}")
    if limit and math.prod(block) > math.prod(limit):
        raise ptx.error_at(kernel, f"the kernel's blocks have at most {math.prod(limit)} threads")

    required, limit = _sizes(kernel, "reqnctapercluster"), _sizes(kernel, "maxclusterrank")
    shape = required if cluster is None else cluster_shape(cluster)
    if shape is None:
        if kernel.signature.data.directive("explicitcluster") is not None:
            raise ptx.error_at(kernel, "the kernel is .explicitcluster: its launch needs a cluster")
        return 1, 1, 1
    if required and required != shape:
        raise ptx.error_at(kernel, f"the kernel needs a cluster of {required}, not {shape}")
    most = min(limit[0], MAX_CLUSTER_BLOCKS) if limit else MAX_CLUSTER_BLOCKS
    if not 1 <= math.prod(shape) <= most:
        raise ptx.error_at(kernel, f"a cluster has 1 to {most} blocks")
    if any(size % step for size, step in zip(grid, shape, strict=True)):
        raise ptx.error_at(kernel, f"the grid {grid} is not a multiple of the cluster {shape}")
    return shape


def clusters_of(blocks: Iterable[int] | None, grid: Shape, cluster: Shape) -> Sequence[int]:
    """Return the numbers of the clusters that hold these blocks, in order; for None, of all."""
    total = math.prod(grid)
    if blocks is None:
        return range(total // math.prod(cluster))
    found: set[int] = set()
    for number in blocks:
        if not 0 <= number < total:
            raise PtxError(f"there is no block {number}: the grid has blocks 0 to {total - 1}")
        x, y, z = map(int, np.array(coordinates(np.array(number), grid)) // cluster)
        found.add(x + grid[0] // cluster[0] * (y + grid[1] // cluster[1] * z))
    if not found:
        raise PtxError("no block was chosen to run")
    return sorted(found)


def _sizes(kernel: ptx.FuncOp, directive: str) -> Shape | None:
    sizes = kernel.signature.data.directive(directive)
    if not sizes:
        return None
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z
