"""The values of `%tid.x` and its kind."""

import math
from collections.abc import Callable

import numpy as np

from .floats import Array
from .machine import Execution
from .threads import Unsupported, coordinates

_Vector = Callable[[Execution], tuple[Array | int, ...] | Array]
_SM_COUNT = 132


def _cluster_id(x: Execution) -> tuple[Array, ...]:
    batch = x.threads.batch
    return coordinates(np.array(batch.clusters)[x.threads.cluster], batch.cluster_grid)


def _lanes_below(x: Execution, inclusive: bool) -> Array:
    return (np.uint32(1 + inclusive) << x.threads.lane) - np.uint32(1)


_VECTORS: dict[str, _Vector] = {
    "tid": lambda x: coordinates(x.threads.tid, x.threads.batch.block),
    "ntid": lambda x: x.threads.batch.block,
    "ctaid": lambda x: x.threads.batch.block_coordinates[:, x.threads.block],
    "nctaid": lambda x: x.threads.batch.grid,
    "clusterid": _cluster_id,
    "nclusterid": lambda x: x.threads.batch.cluster_grid,
    "cluster_ctaid": lambda x: coordinates(x.threads.rank, x.threads.batch.cluster),
    "cluster_nctaid": lambda x: x.threads.batch.cluster,
}

_SCALARS: dict[str, Callable[[Execution], Array | int]] = {
    "laneid": lambda x: x.threads.lane,
    "warpid": lambda x: x.threads.tid >> 5,
    "nwarpid": lambda x: 64,
    "smid": lambda x: x.threads.grid_block % _SM_COUNT,
    "nsmid": lambda x: _SM_COUNT,
    "gridid": lambda x: 1,
    "cluster_ctarank": lambda x: x.threads.rank,
    "cluster_nctarank": lambda x: math.prod(x.threads.batch.cluster),
    "is_explicit_cluster": lambda x: x.threads.batch.cluster_size > 1,
    "lanemask_eq": lambda x: np.uint32(1) << x.threads.lane,
    "lanemask_lt": lambda x: _lanes_below(x, False),
    "lanemask_le": lambda x: _lanes_below(x, True),
    "lanemask_ge": lambda x: ~_lanes_below(x, False),
    "lanemask_gt": lambda x: ~_lanes_below(x, True),
    "dynamic_smem_size": lambda x: x.machine.memory.dynamic_shared_bytes,
    **dict.fromkeys(
        (f"reserved_smem_offset_{suffix}" for suffix in ("begin", "0", "1")),
        lambda x: x.machine.memory.reserved_shared,
    ),
    # Time is counted in steps.
    **dict.fromkeys(
        ("clock", "clock64", "globaltimer", "globaltimer_lo"), lambda x: x.machine.steps
    ),
    **dict.fromkeys(("clock_hi", "globaltimer_hi"), lambda x: x.machine.steps >> 32),
}


def special_register(name: str) -> Callable[[Execution], Array]:
    stem, _, component = name.partition(".")
    if name not in _SCALARS and (stem not in _VECTORS or len(component) != 1):
        raise Unsupported(f"%{name} has no value here")

    def read(x: Execution) -> Array:
        if component:
            value = (*_VECTORS[stem](x), 0)["xyzwrgba".index(component) % 4]
        else:
            value = _SCALARS[name](x)
        return np.full(x.threads.count, value, np.uint64)

    return read
