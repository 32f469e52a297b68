"""Decides whether two kernels agree: fingerprints show that they do, a witness that they don't."""

import math
import secrets
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from ...analyses.proof.bits import BitFingerprints
from ...analyses.proof.fields import HASH_BITS, MOST_LEVELS
from ...analyses.proof.reals import RealFingerprints
from ...analyses.ranges import spell_numbers, union
from ...analyses.trace.graph import Array
from ...runtime.trace.concrete import TooLarge
from ..comparison import bits_of
from ..runner import Runner
from .background import survey_in_background
from .cells import Cells, focus_on, line_up
from .explanation import explain
from .subjects import Over, Subject
from .survey import Model, Survey
from .verdict import Proof, Verdict
from .witness import Focus, Search, Witness

_MOST_INPUTS = 200
_FIRST_INPUTS = 2
"""Tried before any further way to prove, as most differences show at once."""
_MASKED_INPUTS = 24


def _models(subjects: tuple[Subject, Subject]) -> list[Model]:
    """Return the ways to make fingerprints, the cheapest first."""
    seed, opcodes = secrets.randbits(64), subjects[0].opcodes | subjects[1].opcodes
    sets, powers = not opcodes.isdisjoint(("min", "max", "and", "or", "redux")), "ex2" in opcodes
    exact = Model("bits", seed, thorough=True)
    if subjects[0].over == "bits":
        return [Model("bits", seed), *[exact] * sets]
    deep = Model("reals", seed, MOST_LEVELS if powers else 1, thorough=True)
    rounded = deep._replace(rounds_constants=True)
    return [Model("reals", seed, 1 + powers), *[deep] * (sets or powers), rounded, exact]


def _are_far_apart(a: Array, b: Array) -> bool:
    """Return whether many floats differ by half their size, which rounding hardly explains."""
    x, y = a.astype(np.float64), b.astype(np.float64)
    finite = np.isfinite(x) & np.isfinite(y)
    if a.dtype.kind in "iu" or finite.sum() < 16:
        return False
    x, y = x[finite], y[finite]
    return bool(np.abs(x - y).sum() > np.maximum(np.abs(x), np.abs(y)).sum() / 2)


class Prover:
    """
    `stage` is told what is being done. The search for a witness takes about `seconds`, and the
    traces of a kernel have at most `budget` elements in all.
    """

    def __init__(
        self,
        subjects: tuple[Subject, Subject],
        runner: Runner,
        stage: Callable[[str], None],
        seconds: float,
        budget: float = math.inf,
    ):
        self._subjects, self._stage, self._seconds, self._budget = subjects, stage, seconds, budget
        self._runner = replace(runner, device="cpu", repeat=0, output=None, progress=self._progress)
        self._over: Over = subjects[0].over
        self._shared = [name for name in subjects[0].types if name in subjects[1].types]
        self._first_model, *self._other_models = _models(subjects)
        self._doing = ""
        self._wanted: dict[str, Array] = {}
        """With chosen blocks, the elements that they write."""
        self._notes = [
            f"only the {subject.ordinal} launch has '{name}', so it is not compared"
            for subject in subjects
            for name in subject.types
            if name not in self._shared
        ]

    def _begin(self, doing: str) -> None:
        self._doing = doing
        self._stage(doing)

    def _progress(self, done: int, total: int) -> None:
        if total > 1:
            self._stage(f"{self._doing}: {done} of {total} blocks done")

    def _proof(self, verdict: Verdict, *details: str, witness: Witness | None = None) -> Proof:
        return Proof(verdict, self._over, details, tuple(self._notes), witness=witness)

    @np.errstate(all="ignore")
    def run(self, may_fork: bool = False) -> Proof:
        """With `may_fork`, the second kernel is first traced in a process of its own."""
        try:
            first, second = self._survey_first(may_fork and self._runner.blocks is None)
            if second:
                self._surveys = first, second
                self._cells = self._line_up()
                if self._is_settled() and not self._overrun():
                    return self._equal()
            self._surveys = self._survey_second(first)
        except TooLarge as error:
            return self._proof("undecided", str(error))
        self._cells = self._line_up()
        if name := self._overrun():
            return self._proof(
                "undecided", f"one kernel writes past the end of the other's '{name}'"
            )
        if self._is_settled():
            return self._equal()

        focus = None if self._obstacles() else focus_on(self._surveys, self._cells)
        search = Search(self._surveys, focus or self._whole(), self._whole())
        if witness := self._look(search, _FIRST_INPUTS):
            return self._different(witness)
        if not any(survey.gaps for survey in self._surveys) and self._try_other_models():
            return self._equal()
        if witness := self._look(search, _MOST_INPUTS):
            return self._different(witness)
        return self._undecided(search.tried)

    def _survey_first(self, forks: bool) -> tuple[Survey, Survey | None]:
        (first, second), model = self._subjects, self._first_model
        background = survey_in_background(second, self._runner, model)
        with background if forks else nullcontext(lambda: None) as wait:
            self._begin("tracing the first kernel")
            survey = Survey(first, self._runner, model, self._budget)
            self._begin("tracing the second kernel")
            return survey, None if survey.gaps or survey.branches else wait()

    def _survey_second(self, first: Survey) -> tuple[Survey, Survey]:
        chosen, second = self._runner.blocks, self._subjects[1]
        blocks = chosen and ([number for number in chosen if number < second.block_count] or [0])
        runner = replace(self._runner, blocks=blocks)
        surveys = [first, Survey(second, runner, self._first_model, self._budget)]
        if chosen is None:
            return surveys[0], surveys[1]

        # Where the kernels tile differently, other blocks write the same elements.
        alike = len({(x.launch.grid, x.launch.block) for x in self._subjects}) == 1
        for name in self._shared:
            written = [survey.written(name) for survey in surveys[: 1 + alike]]
            self._wanted[name] = np.unique(np.concatenate(written))
        whole = replace(self._runner, blocks=None)
        for side, subject in enumerate(self._subjects):
            if not self._covers(surveys[side]) and surveys[side].blocks_run < subject.block_count:
                self._begin(f"looking for those elements in the {subject.ordinal} kernel")
                surveys[side] = Survey(
                    subject, whole, self._first_model, self._budget, self._covers
                )
        return surveys[0], surveys[1]

    def _covers(self, survey: Survey) -> bool:
        """Return whether the wanted elements are written, and not by atomics of any block."""
        return all(
            np.isin(elements, survey.written(name)).all()
            and not survey.outputs.writes(name).combiners.any()
            for name, elements in self._wanted.items()
        )

    def _line_up(self) -> dict[str, Cells]:
        return {
            name: line_up(self._surveys, name, self._wanted.get(name))
            for name in self._shared
            if any(name in survey.outputs.buffers for survey in self._surveys)
        }

    def _overrun(self) -> str | None:
        """Return a buffer that is written beyond the shorter of its two lengths."""
        for name, cells in self._cells.items():
            if cells.offsets.max(initial=0) // cells.item >= min(self._lengths(name)):
                return name
        return None

    def _obstacles(self) -> list[str]:
        """Return the reasons why the traces may not hold for all data, the gravest first."""
        gaps = [line for survey in self._surveys for line in survey.spelled(survey.gaps)]
        return gaps + [line for survey in self._surveys for line in survey.spelled(survey.branches)]

    def _is_settled(self) -> bool:
        return not (self._obstacles() or any(len(x.unequal) for x in self._cells.values()))

    def _try_other_models(self) -> bool:
        """Strike off the cells that any other model shows equal, and return whether all are."""
        must_run_again = any(survey.traces is None for survey in self._surveys)
        for model in self._other_models[: 1 if must_run_again else None]:
            self._begin("trying another way to prove it")
            for survey in self._surveys:
                survey.remodel(model)
            for name, found in self._line_up().items():
                left = np.intersect1d(self._cells[name].unequal, found.unequal)
                self._cells[name] = self._cells[name]._replace(unequal=left)
            if self._is_settled():
                return True
        return False

    def _lengths(self, name: str) -> list[int]:
        return [subject.launch.buffers[name].size for subject in self._subjects]

    def _whole(self) -> Focus:
        """Return all that the verdict is about."""
        elements: dict[str, Array | None] = {}
        for name in self._shared:
            ours, theirs = self._lengths(name)
            common = None if ours == theirs else np.arange(min(ours, theirs))
            elements[name] = self._wanted.get(name, common)
        a, b = self._surveys
        return Focus((a.runner.blocks, b.runner.blocks), elements)

    def _look(self, search: Search, most: int) -> Witness | None:
        self._begin("looking for an input on which they differ")
        return search.run(most, self._seconds)

    def _runs_differ(self) -> bool:
        """Return whether the traced runs refute a proof: in any bit, or over the reals by far."""
        a, b = (survey.results for survey in self._surveys)
        for name in a.keys() & b.keys() & self._cells.keys():
            cells = self._cells[name]
            x, y = (data[name].reshape(-1)[cells.elements(cells.offsets)] for data in (a, b))
            if (bits_of(x) != bits_of(y)).any() if self._over == "bits" else _are_far_apart(x, y):
                return True
        return False

    def _scope(self) -> str:
        chosen, total = self._runner.blocks, self._subjects[0].block_count
        if chosen is None:
            return "every block"
        listed = spell_numbers(union((number, number + 1) for number in chosen))
        return f"only {len(set(chosen))} of {total} blocks ({listed})"

    def _equal(self) -> Proof:
        a, b = self._surveys
        if not self._cells and (a.outputs.buffers or b.outputs.buffers):
            return self._proof("undecided", "the launches name no output alike")
        models = [x for x in (*a.used, *b.used) if isinstance(x, RealFingerprints)]
        exact = [x for x in (*a.used, *b.used) if isinstance(x, BitFingerprints)]
        # Fingerprints do not show where a mask of minus infinity makes a NaN.
        masked = any(model.has_masks for model in models)
        if (refuted := self._runs_differ()) or masked:
            search = Search(self._surveys, self._whole(), self._whole())
            if witness := self._look(search, _MASKED_INPUTS):
                return self._different(witness)
            if refuted:
                return self._proof("undecided", "the traces agree, but the runs gave other results")
        caveats = {
            "the kernels write no buffer, so the proof is vacuous": not self._cells,
            "races were not looked for; this holds if neither kernel has one": (
                not self._runner.check_races
            ),
            "some data gives infinities; this holds where they make no NaN": any(
                model.has_unbounded for model in models
            ),
            "the sign and payload of an f64 NaN are not covered": self._over == "bits"
            and any(x.has_doubles for x in exact),
        }
        self._notes += (note for note, applies in caveats.items() if applies)
        data = "all data" if self._over == "bits" else "all finite data"
        details = [f"for {data}, with the launch's sizes and scalars, in {self._scope()}"]
        for name, cells in self._cells.items():
            count, total = len(cells.elements(cells.offsets)), self._lengths(name)[0]
            some = f"the {count} of {total} elements that are written"
            details.append(f"{name}: {f'all {total} elements' if count == total else some}")
        chance = 10.0 ** math.ceil(math.log10((a.elements + b.elements) / 2**HASH_BITS))
        proof = self._proof("equal", *details, f"chance of error: about {chance:.0e} at most")
        return replace(proof, chance_of_error=chance)

    def _explain(self, cells: Cells, offset: int) -> list[str]:
        self._begin("looking for the place where they part")
        return explain(self._surveys, self._first_model, cells, offset)

    def _different(self, witness: Witness) -> Proof:
        name, (first, second) = witness.buffer, witness.values
        element = np.ravel_multi_index(witness.index, witness.launch.buffers[name].shape)
        causes, cells = self._obstacles()[:2], self._cells.get(name)
        if cells and (offsets := cells.unequal[cells.unequal // cells.item == element]).size:
            causes = self._explain(cells, int(offsets[0]))
        if self._wanted:
            self._notes.append(f"{self._scope()} were looked at")
        difference = f"{name}{list(witness.index)} is {first} against {second}"
        return self._proof("different", difference, *causes, witness=witness)

    def _undecided(self, tried: int) -> Proof:
        reasons = self._obstacles()[:1]
        unequal = [name for name, cells in self._cells.items() if len(cells.unequal)]
        if not reasons:
            name, cells = unequal[0], self._cells[unequal[0]]
            offset, shape = int(cells.unequal[0]), self._subjects[0].launch.buffers[name].shape
            index = [int(n) for n in np.unravel_index(offset // cells.item, shape)]
            reasons = [f"{name}{index} could not be shown equal", *self._explain(cells, offset)]
        elif not unequal and not any(survey.gaps for survey in self._surveys):
            reasons.append("they agree on all data that takes the paths that were traced")
        searched = [f"none of {tried} inputs shows a difference"] if tried else []
        return self._proof("undecided", *reasons, *searched)
