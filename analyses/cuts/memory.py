"""The memory that a region touches, and the shared bytes that nobody needs while it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation

from ...dialects import ptx
from ..cfg.barriers import barrier_intervals, is_named_barrier
from ..memory.accesses import Access, accesses_of, find_accesses
from ..ranges import ranges_where
from ..symbolic.addresses import Addresses
from ..symbolic.expressions import Mask, Symbol
from .interface import Region

_FARTHEST = 1 << 31
"""A bound this large comes from a register's width, and says nothing."""
_SYNCHRONOUS = ("load", "store", "atomic", "matrix")


@dataclass(frozen=True)
class Traffic:
    """A region's reads of one buffer, or its writes."""

    space: str
    base: str | None
    writes: bool
    lines: list[int]
    extent: range | None
    """The bytes from the base that enclose them all, if they are the same for every block."""


@dataclass(frozen=True)
class SharedBytes:
    variable: ptx.Variable
    extent: range


def _spans(addresses: Addresses, access: Access) -> set[tuple[int, int]] | None:
    """What the threads may touch, in bytes from the base."""
    if access.size is None or access.base is None or access.coordinates:
        return None
    bounds = access.offset.bounds_with(addresses.limits(access.offset))
    low, high = (np.broadcast_to(b, access.threads.shape)[access.threads] for b in bounds)
    if low.min() <= -_FARTHEST or high.max() >= _FARTHEST - 1:
        return None
    return {(int(a), int(b) + access.size) for a, b in zip(low, high, strict=True)}


def traffic(addresses: Addresses, region: Region) -> list[Traffic]:
    groups: dict[tuple[str, str | None, bool], list[Access]] = defaultdict(list)
    for access in (a for op in region.instructions() for a in accesses_of(addresses, op)):
        if access.space != "param" and access.threads.any():
            base = str(access.base) if access.base is not None and access.base.depth == 0 else None
            for writes in [False] * access.reads + [True] * access.writes:
                groups[access.space, base, writes].append(access)
    found: list[Traffic] = []
    for key, accesses in groups.items():
        spans = [_spans(addresses, access) for access in accesses]
        ends = [end for some in spans for span in some or () for end in span]
        fixed = all(spans) and all(
            a.offset.leaves <= addresses.limits(a.offset).keys() for a in accesses
        )
        extent = range(min(ends), max(ends)) if fixed else None
        found.append(Traffic(*key, [access.op.line for access in accesses], extent))
    return found


def is_barrier(op: Operation) -> bool:
    return isinstance(op, ptx.InstructionOp) and op.opcode in ("bar", "barrier", "mbarrier")


def shared_variables(function: ptx.FuncOp) -> list[ptx.Variable]:
    """Those that the function declares or names."""
    ops = (op for op in function.operations() if isinstance(op, ptx.InstructionOp))
    named = {leaf.name for op in ops for leaf in op.form.leaves if isinstance(leaf, ptx.Symbol)}
    outer = [variable for variable in function.module.variables if variable.name in named]
    return [variable for variable in outer + function.variables if variable.space == "shared"]


def _block_barriers(addresses: Addresses) -> set[Operation]:
    """The barriers for all threads, on numbers that no barrier for fewer uses."""
    by_number: dict[ptx.Operand, dict[Operation, bool]] = defaultdict(dict)
    for op in addresses.function.operations():
        if is_named_barrier(op):
            number, *count = op.sources[: -1 if "red" in op.modifiers else None]
            if (known := addresses.value(number).integer) is None:
                return set()
            everyone = all(addresses.value(n).integer == addresses.block.count for n in count)
            by_number[known][op] = everyone and "arrive" not in op.modifiers
    return {op for ops in by_number.values() if all(ops.values()) for op in ops}


def _footprint(
    addresses: Addresses, access: Access, variables: Sequence[ptx.Variable]
) -> Iterator[tuple[str, int, int]]:
    base = access.base
    spans = _spans(addresses, access) if isinstance(base, Symbol) else None
    for variable in variables:
        if not isinstance(base, Symbol) or base.name == variable.name:
            for start, end in spans or [(0, variable.size)]:
                yield variable.name, max(start, 0), max(end, 0)


def dead_shared_bytes(addresses: Addresses, regions: Sequence[Region]) -> list[SharedBytes] | None:
    """
    Bytes that no thread touches between the barriers around any of the regions, and that are not
    both written earlier and read later. None if the block's shape, and so the proof, is unsure.
    """
    variables = [variable for variable in shared_variables(addresses.function) if variable.size]
    if not variables:
        return []
    if not addresses.block.is_certain:
        return None
    intervals, repeat = barrier_intervals(addresses.function, _block_barriers(addresses))
    inside = {op for region in regions for block in region.blocks for op in block.ops}
    numbers = [n for n, interval in enumerate(intervals) if not interval.isdisjoint(inside)]
    first, last = min(numbers[0], repeat), numbers[-1] if numbers[-1] < repeat else len(intervals)
    during = set[Operation]().union(*(intervals[n] for n in numbers))
    earlier = set[Operation]().union(*intervals[: last + 1])
    later = set[Operation]().union(*intervals[first:])

    def masks() -> dict[str, Mask]:
        return {variable.name: np.zeros(variable.size, np.bool_) for variable in variables}

    busy, written, read = masks(), masks(), masks()
    for access in find_accesses(addresses):
        if access.space not in ("shared", "generic") or not access.threads.any():
            continue
        # A barrier ends neither an asynchronous access nor one from another block.
        lasting = access.kind not in _SYNCHRONOUS and access.op in earlier
        remote = "cluster" in access.op.mnemonic or access.kind == "unknown"
        marks = [busy] * (access.op in during or lasting or remote)
        marks += [written] * (access.writes and access.op in earlier)
        marks += [read] * (access.reads and access.op in later)
        for name, start, end in _footprint(addresses, access, variables):
            for mark in marks:
                mark[name][start:end] = True
    dead: list[SharedBytes] = []
    for variable in variables:
        live = busy[variable.name] | (written[variable.name] & read[variable.name])
        dead += [SharedBytes(variable, range(*span)) for span in ranges_where(~live)]
    return dead
