"""Checks a block program by running its NumPy and the emulator on the same fresh data."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np

from ..analyses.number_formats import Array
from ..analyses.program.dataflow import Drift, Write, buffer_of, element_moved, output_drifts
from ..analyses.symbolic.thread_block import Shape
from ..analyses.union_find import grouped
from ..backends.numpy import print_numpy
from ..dialects import ptx, tile
from ..dialects.diagnostics import PtxError
from ..runtime.arguments import DTYPES, Image, Pointer, Resource, TensorMap, array_of, bytes_of
from ..runtime.emulator.emulate import check_kernel
from ..runtime.launch_file import Launch
from .fresh_data import with_fresh_data, with_smaller_sizes
from .runner import Runner

SAMPLED_BLOCKS = 8
_MARGIN = 8
"""How many times its estimated drift an output may be off."""
_LOOSEST = 0.1
_RARE = 1e-3
"""The share of elements that may fall on the other side of a comparison."""
_SEEDS = 1009, 2003


def sample_blocks(grid: Shape) -> list[int]:
    """Return the numbers of a few blocks, with x fastest: the corners, and some in between."""
    total = math.prod(grid)
    if total <= SAMPLED_BLOCKS:
        return list(range(total))
    corners = product(*({0, size - 1} for size in grid))
    found = {x + grid[0] * (y + grid[1] * z) for x, y, z in corners}
    rng, wanted = random.Random(total), min(max(SAMPLED_BLOCKS, len(found) + 2), total)
    while len(found) < wanted:
        found.add(rng.randrange(total))
    return sorted(found)


@dataclass(frozen=True)
class Check:
    """How closely a program matched the emulator. `str()` says so in a sentence."""

    errors: dict[str, float]
    """For each output, the norm of the difference over the norm of what the kernel wrote."""
    blocks: int
    total_blocks: int
    kept: tuple[str, ...]
    """The inputs that kept the launch's data, such as indices."""
    resized: bool | None = None
    """Whether it matched for smaller sizes too, if any could be tried."""

    def __str__(self) -> str:
        whole = self.blocks == self.total_blocks
        scope = "every block" if whole else f"{self.blocks} of {self.total_blocks} blocks"
        data = f"fresh data (but for {', '.join(self.kept)})" if self.kept else "fresh data"
        worst = max(self.errors.values())
        verdict = f"relative error {worst:.1e}" if worst else "the same values"
        sizes = {None: "", True: " Smaller sizes match too.", False: " Only these sizes match."}
        return f"Checked against the emulator on {data} in {scope}: {verdict}.{sizes[self.resized]}"


class _Stopped(Exception):
    """The program gave no result to compare."""


class _Difference(NamedTuple):
    buffer: str
    op: Write | None
    error: float
    tolerance: float
    finite: int
    """How many numbers were compared."""
    outliers: dict[int, tuple[Any, Any]]
    """By place, the kernel's and the program's value where they are too far apart."""
    by_chance: bool
    """Whether the outliers may be elements that fell on the other side of a comparison."""

    @property
    def is_plausible(self) -> bool:
        return self.error <= self.tolerance and (self.by_chance or not self.outliers)

    def __str__(self) -> str:
        for place, (theirs, ours) in self.outliers.items():
            return f"element {place} of '{self.buffer}' is {ours}, where the kernel has {theirs}"
        return f"'{self.buffer}' is off by {self.error:.1e}; rounding explains {self.tolerance:.1e}"


def named_arguments(launch: Launch, buffers: Mapping[str, Array]) -> dict[str, Any]:
    """Return what a decompiled `run` takes, with these arrays for the launch's own."""
    copies = {id(launch.buffers[name]): data for name, data in buffers.items()}
    found: dict[str, Any] = dict(buffers)
    for position, name in launch.names.items():
        value: Any = launch.args
        for index in position:
            value = value[index]
        if isinstance(value, np.ndarray | Pointer | Image | TensorMap):
            found[name] = copies[id(array_of(cast(Resource, value)))]
        elif not isinstance(value, Mapping):
            found[name] = int(value) if value.dtype.kind in "iu" else float(value)
    return found


def _run_numpy(
    program: tile.ProgramOp, launch: Launch, blocks: Sequence[Shape]
) -> dict[str, Array]:
    """Return the buffers after some blocks. Those that the program only reads are not copied."""
    given = named_arguments(launch, launch.buffers)
    written = {id(given[name]) for name in output_drifts(program)}
    buffers = {n: x.copy() if id(x) in written else x for n, x in launch.buffers.items()}
    names: dict[str, Any] = {}
    exec(compile(print_numpy(program), "<decompiled>", "exec"), names)
    args = named_arguments(launch, buffers)
    for block in blocks:
        try:
            names["block"](args, launch.grid, *block)
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
            cause = "an assumption fails" if isinstance(error, AssertionError) else repr(error)
            raise _Stopped(f"in block {block}, {cause}") from error
    return buffers


def _typed(data: Array, element: str) -> Array:
    """View a buffer as what a write puts there, unless it is declared as floats of that size."""
    dtype = DTYPES.get("f32" if element == "tf32" else element, data.dtype)
    if dtype.kind in "iu" and (data.dtype.kind not in "iu" or data.itemsize == dtype.itemsize):
        dtype = data.dtype
    return bytes_of(data)[: data.nbytes // dtype.itemsize * dtype.itemsize].view(dtype)


def _differs(a: Array, b: Array) -> Array:
    return a.view(f"u{a.itemsize}") != b.view(f"u{a.itemsize}")


def _difference(
    name: str, op: Write | None, places: Array, theirs: Array, ours: Array, drift: Drift
) -> _Difference:
    a, b = theirs[places].astype(np.float64), ours[places].astype(np.float64)
    same = (theirs[places] == ours[places]) | (np.isnan(a) & np.isnan(b))
    gaps = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
    sizes = np.where(np.isfinite(a), np.abs(a), 0)
    tolerance = min(_MARGIN * drift.typical, _LOOSEST)
    far = ~same if not tolerance else gaps > (4 * drift.step + tolerance) * sizes.max(initial=0)
    if theirs.dtype.kind in "iu" and tolerance:
        far &= gaps > 1
    gaps[far], scale = 0, float(np.linalg.norm(sizes)) or 1
    # In a small output, a few roundings to the other side are a large share.
    tolerance += 4 * drift.step * float(sizes.max(initial=0)) / scale
    outliers = {int(n): (theirs[n], ours[n]) for n in places[far][:64]}
    rare = drift.jumps and bool(far.sum() <= max(_RARE * len(places), 1))
    error = float(np.linalg.norm(gaps)) / scale
    return _Difference(name, op, error, tolerance, int(np.isfinite(a).sum()), outliers, rare)


def _only_writing(program: tile.ProgramOp, element: str) -> tile.ProgramOp:
    copy = program.clone()
    for op in [op for op in copy.walk() if isinstance(op, Write) and element_moved(op) != element]:
        op.detach()
        op.erase()
    return copy


def _differences(
    kernel: ptx.FuncOp, program: tile.ProgramOp, launch: Launch, runner: Runner
) -> Iterator[_Difference]:
    assert runner.blocks is not None
    width, height, _ = launch.grid
    blocks = [(n % width, n // width % height, n // width // height) for n in runner.blocks]
    outcome = runner.run(kernel.module, launch)
    ours = _run_numpy(program, launch, blocks)
    for name in outcome.changed_variables:
        raise _Stopped(f"the kernel also writes '{name}', which the launch file does not name")
    given, drifts = named_arguments(launch, launch.buffers), output_drifts(program)
    names = program.signature.data.names
    writes = [(op, names[buffer_of(op).index]) for op in program.walk() if isinstance(op, Write)]
    for name, before in launch.buffers.items():
        own = [(op, drifts[target]) for op, target in writes if given[target] is before]
        if not own and name not in outcome.outputs:
            continue
        kinds = grouped(own, lambda write: element_moved(write[0]))
        claimed = np.zeros(before.nbytes if kinds[1:] else 0, np.bool_)
        for number, kind in enumerate(kinds or [[]], 1):
            op = kind[0][0] if kind else None
            element = element_moved(op) if op else ""
            old, a, b = (_typed(x, element) for x in (before, outcome.buffers[name], ours[name]))
            changed = _differs(old, a) | _differs(old, b)
            if kinds[1:]:  # Each type has the places that its own writes reach; the last, the rest.
                taken = claimed[: old.nbytes].reshape(-1, old.itemsize)
                if number < len(kinds):
                    alone = _run_numpy(_only_writing(program, element), launch, blocks)[name]
                    changed = _differs(old, _typed(alone, element))
                    taken[changed] = True
                else:
                    changed &= ~taken.any(axis=1)
            drift = Drift.of(drift for _, drift in kind)
            yield _difference(name, op, np.flatnonzero(changed), a, b, drift)


def _with_clusters(blocks: Sequence[int], grid: Shape, cluster: Shape) -> list[int]:
    places = np.array(np.unravel_index(blocks, grid, order="F")).T // cluster * cluster
    members = (places[:, None] + np.array(list(np.ndindex(*cluster)))).reshape(-1, 3)
    return np.unique(np.ravel_multi_index(tuple(members.T), grid, order="F")).tolist()


def _holds_for_smaller_sizes(
    kernel: ptx.FuncOp, program: tile.ProgramOp, launch: Launch, runner: Runner
) -> bool | None:
    """Return None if the program or the kernel takes no such sizes."""
    smaller, ends = with_smaller_sizes(launch, program)
    if not ends:
        return None
    cluster = check_kernel(kernel, launch.grid, launch.block, launch.cluster)
    runner = replace(runner, blocks=_with_clusters(ends, launch.grid, cluster))
    try:
        with np.errstate(all="ignore"):
            return all(x.is_plausible for x in _differences(kernel, program, smaller, runner))
    except _Stopped as error:
        return None if isinstance(error.__cause__, AssertionError) else False
    except PtxError:
        return None


def check_program(
    kernel: ptx.FuncOp,
    program: tile.ProgramOp,
    launch: Launch,
    progress: Callable[[int, int], None] | None = None,
) -> Check:
    """Return how closely a program matches its kernel, or raise `PtxError` if it does not."""
    cluster = check_kernel(kernel, launch.grid, launch.block, launch.cluster)
    blocks = _with_clusters(sample_blocks(launch.grid), launch.grid, cluster)
    runner = Runner(blocks=blocks, check_races=False, progress=progress)

    def refusal(cause: object, op: Write | None = None) -> PtxError:
        line = ptx.position(op or kernel).line or ptx.position(kernel).line
        message = f"the decompiled program fails its check on fresh data: {cause}"
        return PtxError(message, ptx.error_at(kernel, "").file, line)

    def compared(fresh: Launch, runner: Runner) -> list[_Difference]:
        try:
            with np.errstate(all="ignore"):
                return list(_differences(kernel, program, fresh, runner))
        except _Stopped as error:
            raise refusal(error) from None

    fresh, kept = with_fresh_data(launch, program, _SEEDS[0])
    found = compared(fresh, runner)
    for difference in found:
        if not difference.is_plausible:
            raise refusal(difference, difference.op)
    if not any(difference.finite for difference in found):
        raise refusal("the sampled blocks write no finite number, which shows nothing")
    resized = _holds_for_smaller_sizes(kernel, program, fresh, runner)
    if any(difference.outliers for difference in found):
        del fresh  # Large buffers are not held twice.
        again = compared(with_fresh_data(launch, program, _SEEDS[1])[0], runner)
        for first, second in zip(found, again, strict=True):
            if not second.is_plausible or first.outliers.keys() & second.outliers.keys():
                raise refusal(second, second.op)
    errors = {x.buffer: x.error for x in sorted(found, key=lambda x: x.error)}
    return Check(errors, len(blocks), math.prod(launch.grid), tuple(kept), resized)
