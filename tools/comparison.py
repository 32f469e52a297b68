"""Whether two kernels give the same bytes and, if not, where they first part."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ..analyses.gemm.phases import find_phases, is_multiply
from ..analyses.ranges import spell_numbers, union
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..runtime.emulator.floats import Array
from ..runtime.emulator.observer import Observer, Product
from ..runtime.launch_file import Launch
from ..runtime.taps import TripCounter
from .runner import Outcome, Runner, same_bytes

TRACED_BLOCKS = 32
"""After a difference on a card, the blocks that are emulated to find its phase."""


@dataclass(frozen=True)
class BufferComparison:
    name: str
    elements: int
    equal: int
    """Elements with the same bits."""
    largest_error: float = 0.0
    """Infinite where a number meets a NaN."""
    relative_error: float = 0.0
    """The norm of the difference over the norm of the first kernel's finite values."""
    first_difference: tuple[int, ...] | None = None
    values: tuple[str, str] = ("", "")
    """Of the two kernels at `first_difference`."""

    def __str__(self) -> str:
        if self.first_difference is None:
            return f"{self.name}: all {self.elements} elements equal"
        # Rounded down, so that a difference never reads as 100%.
        share = self.equal * 10000 // self.elements / 100
        return (
            f"{self.name}: {share:.2f}% equal ({self.elements - self.equal} of {self.elements} "
            f"differ), largest error {self.largest_error:.4g}, relative {self.relative_error:.3g}; "
            f"first at {list(self.first_difference)}: {self.values[0]} against {self.values[1]}"
        )


@dataclass(frozen=True)
class Comparison:
    buffers: list[BufferComparison]
    """The outputs of either kernel, module variables included."""
    warnings: list[str]
    """Reasons why the comparison may prove less than it seems to."""
    phase: int | None = None
    """The first kernel's first phase whose results the second does not reproduce."""
    diagnosis: str = ""
    milliseconds: tuple[float, float] | None = None
    coverage: str = ""
    """A sentence that says which blocks ran, unless all did."""

    @property
    def identical(self) -> bool:
        return all(buffer.first_difference is None for buffer in self.buffers)

    def __str__(self) -> str:
        lines = ["identical" if self.identical else "different"]
        lines += [f"  {buffer}" for buffer in self.buffers]
        lines += [self.coverage] if self.coverage else []
        lines += [self.diagnosis] if self.diagnosis else []
        if self.milliseconds:
            first, second = self.milliseconds
            lines.append(f"time: {first:.4f} ms against {second:.4f} ms")
        return "\n".join(lines + [f"warning: {warning}" for warning in self.warnings])


def compare(
    first: Operation, second: Operation, launch: Launch, device: str | Runner = "cpu"
) -> Comparison:
    """Run two modules in the ptx dialect on the same arguments."""
    runner = Runner(device) if isinstance(device, str) else device
    comparison = compare_outcomes(runner.run(first, launch), runner.run(second, launch), launch)
    return diagnosed(comparison, first, second, launch, runner)


def compare_outcomes(a: Outcome, b: Outcome, launch: Launch) -> Comparison:
    outputs = [
        _Output(name, before, a.buffers[name], b.buffers[name])
        for name, before in launch.buffers.items()
        if name in a.outputs or name in b.outputs
    ]
    variables, warnings = _variables(a, b)
    outputs += variables
    with np.errstate(all="ignore"):
        buffers = [_compare_buffer(name, ours, theirs) for name, _, ours, theirs in outputs]
        warnings += [
            f"'{buffer.name}' {reason}, so its comparison is vacuous"
            for buffer, output in zip(buffers, outputs, strict=True)
            if buffer.first_difference is None and (reason := _vacuity(output.first, output.before))
        ]
    if not outputs:
        warnings.append("the kernels change no buffer, so the comparison is vacuous")
    times = (median(a.milliseconds), median(b.milliseconds)) if a.milliseconds else None
    return Comparison(buffers, warnings, milliseconds=times, coverage=a.coverage)


def diagnosed(
    comparison: Comparison, first: Operation, second: Operation, launch: Launch, runner: Runner
) -> Comparison:
    """Add the first phase that differs, if any output does."""
    if comparison.identical:
        return comparison
    phase, diagnosis = _diagnose(first, second, launch, runner)
    return replace(comparison, phase=phase, diagnosis=diagnosis)


class _Output(NamedTuple):
    name: str
    before: Array
    first: Array
    second: Array


def _variables(a: Outcome, b: Outcome) -> tuple[list[_Output], list[str]]:
    """Pair the module variables that either kernel changes, and warn of those without a partner."""
    outputs: list[_Output] = []
    warnings: list[str] = []
    for name in a.changed_variables | b.changed_variables:
        ours, theirs = a.variables.get(name), b.variables.get(name)
        if ours and theirs and ours[1].nbytes == theirs[1].nbytes:
            outputs.append(_Output(name, *ours, theirs[1].view(ours[1].dtype)))
        else:
            warnings.append(
                f"the variable '{name}' is written but not compared, as the two modules do not "
                "both declare it with one size"
            )
    return outputs, warnings


def bits_of(data: Array) -> Array:
    return data.reshape(-1).view(f"u{data.itemsize}")


def spell_element(data: Array, index: int) -> str:
    """Return the value and the bits of one element of a flat array."""
    return f"{data[index]} ({int(bits_of(data)[index]):#0{2 + 2 * data.itemsize}x})"


def _compare_buffer(name: str, a: Array, b: Array) -> BufferComparison:
    differing = np.flatnonzero(bits_of(a) != bits_of(b))
    if not len(differing):
        return BufferComparison(name, a.size, a.size)
    x, y = a.reshape(-1)[differing], b.reshape(-1)[differing]
    if a.dtype.kind in "iu":
        errors = bits_of(np.maximum(x, y) - np.minimum(x, y)).astype(np.float64)
    else:
        errors = np.abs(x.astype(np.float64) - y.astype(np.float64))
        errors = np.where(np.isnan(x) & np.isnan(y), 0, np.where(np.isnan(errors), np.inf, errors))
    scale = np.linalg.norm(np.nan_to_num(a.astype(np.float64), posinf=0, neginf=0))
    return BufferComparison(
        name,
        a.size,
        a.size - len(differing),
        float(errors.max()),
        float(np.linalg.norm(errors) / scale) if errors.any() else 0.0,
        tuple(map(int, np.unravel_index(int(differing[0]), a.shape))),
        (spell_element(x, 0), spell_element(y, 0)),
    )


def _vacuity(data: Array, before: Array) -> str | None:
    if same_bytes(data, before):
        return "is unwritten"
    written = data.reshape(-1)[bits_of(data) != bits_of(before)]
    if not np.isfinite(written).any():
        return "receives only NaN" if np.isnan(written).all() else "receives only NaN and infinity"
    if data.size > 1 and (bits_of(data) == bits_of(data)[0]).all():
        return f"is the constant {written[0]}"
    if len(written) > 16 and (bits_of(written) == bits_of(written)[0]).all():
        return f"receives only the constant {written[0]}"
    return None


class _Enough(Exception):
    """The trace has all the blocks that it needs."""


@cache
def _weights(count: int) -> Array:
    return np.random.RandomState(count).randint(0, 2**64, count, np.uint64) | 1


class _Trace(Observer):
    """A digest of A, B, C and D for each trip of each multiply, over all the warps that run it.

    Digests of values say nothing of instructions, so they match however the multiplies have been
    reordered, unrolled or moved into functions.
    """

    def __init__(self, blocks: int | None):
        self.blocks = blocks
        self.trips = TripCounter()
        self.digests: dict[tuple[Operation, int], Array] = {}

    def watches(self, op: ptx.InstructionOp) -> bool:
        return is_multiply(op)

    def multiplied(self, product: Product) -> None:
        block, warp, trips = self.trips(product).T
        hashes: list[Array] = []
        for matrix in (product.a, product.b, product.c, product.d):
            bits = matrix.reshape(len(matrix), -1).view(np.uint64)
            hashes.append((bits ^ bits >> 37) @ _weights(bits.shape[1]))
        mixed = np.stack(hashes) + (32 * block + warp).view(np.uint64) * _weights(1)
        mixed = (mixed ^ mixed >> 29) * _weights(1)
        mixed ^= mixed >> 32
        counted = block < (self.blocks or np.inf)
        for trip in np.unique(trips[counted]).tolist():
            total = self.digests.setdefault((product.op, trip), np.zeros(4, np.uint64))
            total += mixed[:, counted & (trips == trip)].sum(axis=1)

    def record(self, module: Operation, launch: Launch, runner: Runner) -> "_Trace":
        def progress(done: int, total: int) -> None:
            if self.blocks and done >= self.blocks:
                raise _Enough
            if runner.progress:
                runner.progress(done, total)

        with suppress(_Enough):
            replace(runner, device="cpu", progress=progress, output=None).run(module, launch, self)
        return self


def _diagnose(
    first: Operation, second: Operation, launch: Launch, runner: Runner
) -> tuple[int | None, str]:
    phases = find_phases(ptx.find_entry(first, launch.entry))
    if not phases:
        return None, ""
    blocks = None if runner.device == "cpu" else TRACED_BLOCKS
    scope = f" (emulating up to {blocks} blocks)" if blocks else ""
    try:
        ours, theirs = (_Trace(blocks).record(module, launch, runner) for module in (first, second))
    except PtxError as error:
        return None, f"the phases could not be compared: {error}"
    seen = {
        (role, x) for digest in theirs.digests.values() for role, x in enumerate(digest.tolist())
    }
    phase_of: dict[Operation, int] = {op: p.index for p in phases for op in p.multiplies}
    missing = [
        (op, trip, digest.tolist())
        for (op, trip), digest in ours.digests.items()
        if op in phase_of and (3, int(digest[3])) not in seen
    ]
    if not missing:
        return None, (
            f"every phase's multiplies give the same results{scope}: the difference arises in "
            f"other code, such as the epilogue of phase {len(phases)}"
        )

    op, trip, digest = missing[0]
    operands = [name for role, name in enumerate("ABC") if (role, digest[role]) not in seen]
    place = f"line {ptx.position(op).line}" + (f", trip {trip + 1}" if trip else "")
    if len(operands) == 3 or not operands:
        cause = "the second kernel makes no such multiply"
    else:
        cause = f"{' and '.join(operands)} already differ{'s' * (len(operands) == 1)}"
    ranges = spell_numbers(union((phase_of[op], phase_of[op] + 1) for op, _, _ in missing))
    return phase_of[op], (
        f"first difference in phase {phase_of[op]}{scope}: at {place}, {cause}\n"
        f"phases that differ: {ranges}"
    )
