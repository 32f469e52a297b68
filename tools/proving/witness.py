"""Searches for an input on which two kernels differ, and confirms it on the emulator."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...analyses.trace.graph import Array, Trace
from ...dialects.diagnostics import PtxError
from ...runtime.launch_file import Launch
from ...runtime.trace.concrete import TooLarge
from ...runtime.trace.unrounded import Unrounded, Written
from ..comparison import bits_of, spell_element
from ..launch_writer import write_launch
from .boundaries import comparisons_in, near_boundary
from .inputs import Inputs, compared_values
from .survey import Survey

_MARGIN = 32
"""A difference over the reals is so many times what rounding explains."""
_BEFORE_BOUNDARIES = 10
_MOST_BOUNDARIES = 3


@dataclass(frozen=True)
class Witness:
    """An input on which the kernels differ, and the first element that shows it."""

    launch: Launch
    launch_b: Launch
    """The second kernel's, with the same data."""
    buffer: str
    index: tuple[int, ...]
    values: tuple[str, str]
    """What the emulator gives there."""

    def save(self, path: str | Path, path_b: str | Path | None = None) -> None:
        """Write the launch file, with its data in a folder beside it, and maybe the second one."""
        first, second = self.values
        header = [f"On this input, {self.buffer}{list(self.index)} is {first} against {second}."]
        write_launch(self.launch, path, header)
        if path_b is not None:
            write_launch(self.launch_b, path_b, header)


class Focus(NamedTuple):
    """Some blocks of each kernel, and for each buffer the elements that these alone decide."""

    blocks: tuple[Sequence[int] | None, Sequence[int] | None]
    elements: Mapping[str, Array | None]
    """None stands for all."""


class Search:
    """Tries inputs on the blocks of `focus`, and confirms one on those of `whole`."""

    def __init__(self, surveys: tuple[Survey, Survey], focus: Focus, whole: Focus):
        self._surveys, self._focus, self._whole = surveys, focus, whole
        a, b = surveys
        self._over_reals = a.subject.over == "reals"
        constants = sorted(a.constants ^ b.constants) + sorted(a.constants & b.constants)
        buffers = b.subject.launch.buffers | a.subject.launch.buffers
        inputs = Inputs(buffers, compared_values(constants), not self._over_reals)
        invented = islice(inputs, None if buffers else 1)
        self._inputs = chain(islice(invented, _BEFORE_BOUNDARIES), self._boundaries(), invented)
        if self._over_reals and any(x.blocks_talk and x.outputs.batches > 1 for x in surveys):
            self._inputs = iter(())  # A batch's trace lacks what the others have stored.
        self.tried = 0

    def _boundaries(self) -> Iterator[dict[str, Array]]:
        """Yield inputs at the edges of the comparisons that only one of the kernels makes."""
        pairs = zip(self._surveys, self._focus.blocks, strict=True)
        found = [comparisons_in(survey.traces or (), blocks) for survey, blocks in pairs]
        for survey, own, others in zip(self._surveys, found, reversed(found), strict=True):
            subject, shared = survey.subject, {comparison.key for comparison in others}
            for comparison in [x for x in own if x.key not in shared][:_MOST_BOUNDARIES]:
                yield from near_boundary(comparison, subject.launch.buffers, subject.types)

    def run(self, most: int, seconds: float) -> Witness | None:
        """Try further inputs, until either limit is reached. Time is the processor's."""
        deadline = time.process_time() + seconds
        for data in islice(self._inputs, most):
            self.tried += 1
            a, b = (survey.subject.given(data) for survey in self._surveys)
            try:
                if found := self._try(a, b):
                    return found
            except (PtxError, TooLarge):
                pass  # The input is not valid for one of the kernels.
            if time.process_time() > deadline:
                break
        return None

    def _try(self, *launches: Launch) -> Witness | None:
        among = self._whole.elements
        if self._over_reals:
            among = self._real_differences(launches)
        elif self._focus.blocks != self._whole.blocks and not self._emulate(launches, self._focus):
            return None
        return self._emulate(launches, self._whole._replace(elements=among)) if among else None

    def _emulate(self, launches: Sequence[Launch], focus: Focus) -> Witness | None:
        results = [
            replace(survey.runner, blocks=blocks).run(survey.subject.module, launch).buffers
            for survey, launch, blocks in zip(self._surveys, launches, focus.blocks, strict=True)
        ]
        for name, elements in focus.elements.items():
            count = min(buffers[name].size for buffers in results)
            a, b = (buffers[name].reshape(-1)[:count] for buffers in results)
            differing = np.flatnonzero(bits_of(a) != bits_of(b))
            if elements is not None:
                differing = np.intersect1d(differing, elements)
            if self._over_reals:
                differing = differing[
                    (a[differing] != b[differing]) & ((a == a) | (b == b))[differing]
                ]
            if differing.size:
                first = int(differing[0])
                index = tuple(map(int, np.unravel_index(first, results[0][name].shape)))
                values = spell_element(a, first), spell_element(b, first)
                return Witness(launches[0], launches[1], name, index, values)
        return None

    def _unrounded(self, side: int, launch: Launch) -> tuple[dict[str, Written], bool]:
        """Return what one kernel writes if nothing is rounded, and whether anything overflows."""
        survey, blocks = self._surveys[side], self._focus.blocks[side]
        written: dict[str, Written] = {}
        overflows: list[bool] = []

        def consume(trace: Trace) -> None:
            values = Unrounded(trace, launch.buffers, survey.subject.types)
            for name in self._focus.elements:
                written[name] = values.written(name, written.get(name))
            overflows.append(values.overflows)

        holds_for_all_data = not (survey.gaps or survey.branches)
        is_focused = blocks != survey.runner.blocks and survey.blocks_run > 2
        if holds_for_all_data and survey.traces and not is_focused:
            for trace in survey.traces:
                consume(trace)
        else:
            runner = replace(survey.runner, blocks=blocks)
            survey.subject.trace(runner, launch, consume, survey.batch_threads)
        return written, any(overflows)

    def _real_differences(self, launches: Sequence[Launch]) -> dict[str, Array | None]:
        (ours, overflows), (theirs, too) = (self._unrounded(*x) for x in enumerate(launches))
        found: dict[str, Array | None] = {}
        for name, elements in self._focus.elements.items():
            indices = np.union1d(ours[name].indices, theirs[name].indices)
            indices = indices if elements is None else np.intersect1d(indices, elements)
            initial = launches[0].buffers[name].reshape(-1)[indices].astype(np.float64)
            (a, known_a), (b, known_b) = (_at(x[name], indices, initial) for x in (ours, theirs))
            with np.errstate(all="ignore"):
                noise = np.ptp(a, axis=0) + np.ptp(b, axis=0)
                noise += 2.0**-24 * np.minimum(np.abs(a[0]), np.abs(b[0]))
                differs = np.abs(a[0] - b[0]) > _MARGIN * noise
            if not (overflows or too):
                # Only an infinite mask or constant can have made these.
                differs |= np.isfinite(a).all(axis=0) & ~np.isfinite(b).any(axis=0)
                differs |= np.isfinite(b).all(axis=0) & ~np.isfinite(a).any(axis=0)
            if (differs := differs & known_a & known_b).any():
                found[name] = indices[differs]
        return found


def _at(written: Written, indices: Array, initial: Array) -> tuple[Array, Array]:
    """Return the samples of these elements, and which of them are known."""
    values, known = np.tile(initial, (len(written.values), 1)), np.ones(len(indices), np.bool_)
    _, wanted, rows = np.intersect1d(indices, written.indices, return_indices=True)
    values[:, wanted], known[wanted] = written.values[:, rows], written.known[rows]
    return values, known
