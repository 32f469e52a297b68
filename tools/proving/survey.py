"""Traces one kernel, and keeps what a proof needs of it: fingerprints, obstacles and constants."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ...analyses.proof.bits import BitFingerprints
from ...analyses.proof.fields import Fields
from ...analyses.proof.fingerprints import Fingerprints
from ...analyses.proof.hazards import Hazards, Obstacle
from ...analyses.proof.outputs import Outputs
from ...analyses.proof.reals import RealFingerprints
from ...analyses.trace.graph import Array, Trace, depends_on_data
from ...dialects import ptx
from ...dialects.diagnostics import source_file
from ...dialects.tile.formula import operator
from ...runtime.sanitizer.findings import Findings
from ...runtime.trace.concrete import TooLarge
from ..runner import Runner
from .boundaries import compares
from .subjects import Over, Subject

_BATCH_THREADS = 4096
_KEPT_ELEMENTS = 48 << 20
"""Traces up to this size are kept, so that a second look at them needs no second run."""


class Model(NamedTuple):
    """One way to make fingerprints. Agreement under any that suits a proof is enough."""

    over: Over
    seed: int
    levels: int = 1
    thorough: bool = False
    rounds_constants: bool = False

    def fingerprints(self, subject: Subject) -> Fingerprints:
        fields = Fields(self.seed, self.levels)
        if self.over == "bits":
            return BitFingerprints(fields, subject.types, self.thorough)
        found = RealFingerprints(fields, subject.types, self.thorough)
        found.rounds_constants = self.rounds_constants
        found.infinite_buffers = subject.infinite_buffers
        return found


class _Covered(Exception):
    """The blocks so far have written all that is wanted."""


class Survey:
    """
    The traces of some blocks of a subject; by default, of all. With `until`, tracing stops after
    the first batch for which it is true. More than `budget` elements in all are `TooLarge`.
    """

    def __init__(
        self,
        subject: Subject,
        runner: Runner,
        model: Model,
        budget: float = math.inf,
        until: Callable[["Survey"], bool] | None = None,
    ):
        self.subject, self.runner, self._until = subject, runner, until
        self._budget, self.batch_threads = budget, _BATCH_THREADS
        while True:
            try:
                return self._run(model)
            except TooLarge:
                alone = self.batch_threads <= math.prod(subject.launch.block)
                if alone or self.blocks_run == 1 or budget < math.inf:
                    raise
                self.batch_threads //= 4

    @property
    def blocks_run(self) -> int:
        blocks = self.runner.blocks
        return self.subject.block_count if blocks is None else len(set(blocks))

    def _run(self, model: Model) -> None:
        self.traces: list[Trace] | None = []
        self.elements = 0
        self.gaps: list[Obstacle] = []
        self._hazards = Hazards()
        self.constants: set[tuple[str, int]] = set()
        """The types and bits of those that data is compared with."""
        self.results: dict[str, Array] = {}
        """The written buffers after the run, if it ran to its end."""
        self.used: list[Fingerprints] = []
        self._last_block = 0
        self._start(model)
        races = self._races = Findings() if self.runner.check_races else None
        try:
            results = self._trace(self._consume)
            self.results = {name: results[name] for name in self.outputs.buffers}
        except _Covered:
            self.runner = replace(self.runner, blocks=range(self._last_block + 1))
        self.gaps[:0] = (Obstacle(x.line, x.message) for x in (races.all() if races else ()))
        self.blocks_talk = False
        """Whether one block reads or overwrites what another has stored."""
        for name in self.outputs.buffers:
            size = self.cell_size(name)
            if hazard := self._hazards.find(name, self.outputs.contents(name, size).writes, size):
                self.gaps.append(hazard)
                self.blocks_talk = True

    def _trace(self, consume: Callable[[Trace], None]) -> dict[str, Array]:
        subject = self.subject
        return subject.trace(
            self.runner, subject.traced_launch, consume, self.batch_threads, self._races
        )

    def _start(self, model: Model) -> None:
        sizes = {name: data.nbytes for name, data in self.subject.launch.buffers.items()}
        self.model = model
        for earlier in self.used:
            earlier.evaluate(Trace())  # To free its memory.
        self.fingerprints = model.fingerprints(self.subject)
        self.used.append(self.fingerprints)
        self.outputs = Outputs(self.fingerprints, Fields(model.seed), sizes)
        self.branches: list[Obstacle] = []

    def _consume(self, trace: Trace) -> None:
        self.elements += trace.element_count
        if self.elements > self._budget:
            raise TooLarge(f"the launch computes over {self._budget} values; use 'xdsl-ptx prove'")
        if self.traces is not None:
            self.traces = [*self.traces, trace] if self.elements <= _KEPT_ELEMENTS else None
        self.gaps += (Obstacle(*gap) for gap in trace.gaps[:1])
        for store in trace.stores:
            self._last_block = max(self._last_block, int(store.threads.max(initial=0)) >> 10)
            if depends_on_data(store.address).any():
                self.gaps.append(Obstacle(store.op, "the address of a store depends on data"))
        self._hazards.collect(trace)
        self._note_constants(trace)
        self._evaluate(trace)
        if self._until and self._until(self):
            raise _Covered

    def _note_constants(self, trace: Trace) -> None:
        seen = set[object]()
        for node in filter(compares, trace.nodes):
            if node.op not in seen:
                seen.add(node.op)
                for arg in node.args:
                    found = np.unique(~arg[arg < 0])[:8].tolist()
                    self.constants.update((operator(node.name).source, bits) for bits in found)

    def _evaluate(self, trace: Trace) -> None:
        self.fingerprints.evaluate(trace)
        self.outputs.collect()
        for condition in trace.conditions:
            predicates = condition.predicates[depends_on_data(condition.predicates)]
            if not predicates.size or self.branches:
                continue
            if (self.fingerprints.fetch(predicates, "pred")[-1] != condition.holds).any():
                name = condition.op.name
                if name in ("ptx.st", "ptx.stmatrix", "ptx.cp", "ptx.wmma"):
                    cause = "threads may store different values to the same bytes"
                else:
                    cause = "the path that a thread takes depends on data"
                self.branches.append(Obstacle(condition.op, cause))

    def detached(self) -> "Survey":
        """Drop the traces and all else that refers to ops, so that the rest can be pickled."""
        self.fingerprints.evaluate(Trace())
        self.traces, self._hazards = None, Hazards()
        del self.subject, self.runner
        return self

    def remodel(self, model: Model) -> None:
        """Make the fingerprints again in another way."""
        followed = not self.branches
        self._start(model)
        if self.traces is None:
            self._trace(self._evaluate)
        for trace in self.traces or ():
            self._evaluate(trace)
        self.branches = [] if followed else self.branches

    def evaluated(self, batch: int, model: Model) -> Fingerprints:
        """Return the fingerprints of the whole trace of one batch, counted from 0."""
        found, traces = model.fingerprints(self.subject), self.traces
        if batch == self.outputs.batches - 1 and model == self.model:
            return self.fingerprints
        if traces is not None:
            found.evaluate(traces[batch])
            return found
        remaining = iter(range(batch, -1, -1))

        def consume(trace: Trace) -> None:
            if not next(remaining):
                found.evaluate(trace)
                raise _Covered

        with suppress(_Covered):
            self._trace(consume)
        return found

    def cell_size(self, buffer: str) -> int:
        """Return the bytes of an element, or of a narrower store."""
        item = self.subject.launch.buffers[buffer].itemsize
        return int(self.outputs.writes(buffer).sizes.min(initial=item))

    def written(self, buffer: str) -> Array:
        """Return the indices of the elements that are written."""
        writes, item = self.outputs.writes(buffer), self.subject.launch.buffers[buffer].itemsize
        steps = np.arange(0, int(writes.sizes.max(initial=1)), item)
        return np.unique((writes.offsets[:, None] + steps)[steps < writes.sizes[:, None]] // item)

    def place(self, op: Operation | int | None) -> str:
        """Return the file and line of an op, or of a line's number."""
        file = source_file(self.subject.prepared) or f"the {self.subject.ordinal} kernel"
        return (
            file if op is None else f"{file}:{op if isinstance(op, int) else ptx.position(op).line}"
        )

    def spelled(self, obstacles: Sequence[Obstacle]) -> list[str]:
        return [f"{self.place(op)}: {cause}" for op, cause in obstacles]
