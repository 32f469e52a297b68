"""Which statements a cut names, whether they can be cut out, and if not, which nearby can."""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xdsl.ir import Block, Operation

from ...dialects import ptx
from ...dialects.diagnostics import PtxError, source_file
from ..cfg.control_flow import ControlFlow, terminator
from ..gemm.phases import find_phases, is_multiply, is_statement

_MAX_CANDIDATES = 5000
"""The search for the nearest valid cut ends after this many ranges."""
_MOST_CUTS = 1000
_SERIES = re.compile(r"(\d{1,9}),(\d{1,9})\.\.(\d{1,9})")


@dataclass(frozen=True)
class Selection:
    """A range of phases, statements or lines, with both ends."""

    unit: str
    first: int
    last: int
    epilogue: bool = False

    @staticmethod
    def of(
        phases: int | str | None = None,
        statements: int | str | None = None,
        lines: int | str | None = None,
        epilogue: bool = False,
    ) -> Selection:
        """Parse the one range that is given, such as `8` or `21-60`."""
        ranges = {"phases": phases, "statements": statements, "lines": lines}
        given = [(unit, str(text)) for unit, text in ranges.items() if text is not None]
        if len(given) != 1:
            raise PtxError("a cut is named by exactly one of phases, statements and lines")
        unit, text = given[0]
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", text)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if "," in text and unit == "phases":
            raise PtxError(f"'{text}' is several cuts: name each by itself, such as 8 or 21-60")
        if not 1 <= first <= last:
            raise PtxError(f"expected {unit} such as 8 or 21-60, counted from 1; found '{text}'")
        if epilogue and unit != "phases":
            raise PtxError(f"only phases have an epilogue, not {unit}")
        return Selection(unit, first, last, epilogue)

    @property
    def range(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"

    def __str__(self) -> str:
        unit = self.unit[:-1] if self.first == self.last else self.unit
        return f"{unit} {self.range}{' with epilogue' * self.epilogue}"

    @property
    def identifier(self) -> str:
        return re.sub(r"\W", "_", str(self))


def split_phases(text: str) -> list[str]:
    """Split a set as reports print it into ranges: `1-2,5,7..11` gives 1-2, 5, 7, 9 and 11."""

    def expanded(match: re.Match[str]) -> str:
        first, second, last = map(int, match.groups())
        numbers = range(first, last + 1, max(second - first, 1))
        if not first < second <= last or numbers[-1] != last:
            raise PtxError(f"in '{match[0]}', equal steps do not lead to {last}")
        if len(numbers) > _MOST_CUTS:
            raise PtxError(f"'{match[0]}' is more than {_MOST_CUTS} cuts")
        return ",".join(map(str, numbers))

    return _SERIES.sub(expanded, text.replace(" ", "")).split(",")


class Span(NamedTuple):
    """Indices into `Statements.ops`, with both ends."""

    first: int
    last: int


class _Obstacle(NamedTuple):
    op: Operation
    reason: str
    alternatives: tuple[Span, ...]
    """Spans that avoid this obstacle, or are a step closer to that."""


_Hold = tuple[Operation, str]
"""An op that has begun something which no edge of a cut may interrupt, and what that is."""


class Statements:
    """A function's statements in source order, and what ties them together."""

    def __init__(self, function: ptx.FuncOp):
        self.function = function
        self.flow = ControlFlow(function)
        self.ops = list(filter(is_statement, function.operations()))
        self.index = {op: number for number, op in enumerate(self.ops)}
        self._jumps = self._find_jumps()
        self._held_before: dict[int, _Hold] = {}
        self._held_after: dict[int, _Hold] = {}
        self._hold_asynchronous()
        self._hold_sequences()

    def _find_jumps(self) -> list[tuple[float, int, Operation]]:
        """List each edge's source, target and branch. An implicit branch has a half index."""
        starts: dict[Block, int] = {}
        sources: dict[Block, float] = {}
        count = 0
        for block in self.flow.blocks:
            starts[block] = count
            count += sum(op in self.index for op in block.ops)
            sources[block] = self.index.get(terminator(block), count - 0.5)
        return [
            (source, starts[target], terminator(block))
            for block, source in sources.items()
            for target in terminator(block).successors
        ]

    def _hold_asynchronous(self) -> None:
        """Registers that the tensor cores still own cannot be copied."""
        entering: dict[Block, _Hold | None] = dict.fromkeys(self.flow.order)
        work = [block for block in entering if any(map(_starts_flight, block.ops))]
        while work:
            hold = entering[block := work.pop()]
            for op in filter(is_statement, block.ops):
                if hold:
                    self._held_before[self.index[op]] = hold
                hold = None if _ends_flight(op) else _starts_flight(op) or hold
                if hold:
                    self._held_after[self.index[op]] = hold
            for successor in terminator(block).successors:
                if hold and not entering[successor]:
                    entering[successor] = hold
                    work.append(successor)

    def _hold_sequences(self) -> None:
        """Carry flags, and the parameters of calls, cannot be passed."""
        parameters = {v.name for v in self.function.variables if v.space == "param"}
        latest: dict[object, int] = {}
        for number, op in enumerate(self.ops):
            if not isinstance(op, ptx.InstructionOp):
                continue
            links: list[tuple[object, str]] = [
                (leaf.name, "a call's parameter is in use")
                for leaf in op.form.leaves
                if isinstance(leaf, ptx.Symbol) and leaf.name in parameters
            ]
            if op.form.rule.reads_carry:
                links.append((op.implicit[0], "the carry flag is live"))
            for link, reason in links:
                start = latest.get(link, number)
                for between in range(start, number):
                    hold = (self.ops[start], reason)
                    self._held_after[between] = self._held_before[between + 1] = hold
                latest[link] = number
            if op.form.rule.writes_carry:
                latest[op.results[-1]] = number

    def _obstacle(self, span: Span) -> _Obstacle | None:
        first, last = span
        moved_starts = (Span(first - 1, last), Span(first + 1, last))
        block = self.ops[first].parent
        if block is None or not self.flow.reachable(block):
            return _Obstacle(self.ops[first], "nothing reaches its first statement", moved_starts)
        if hold := self._held_before.get(first):
            return _Obstacle(hold[0], f"{hold[1]} across its start", moved_starts)
        if hold := self._held_after.get(last):
            moved_ends = (Span(first, last + 1), Span(first, last - 1))
            return _Obstacle(hold[0], f"{hold[1]} across its end", moved_ends)
        for source, target, branch in self._jumps:
            if first <= source <= last:
                hold = self._held_after.get(int(source))
                if hold and not first <= target <= last:
                    grown = Span(min(first, target), max(last, target))
                    reason = f"{hold[1]} across its exit at line {ptx.position(branch).line}"
                    return _Obstacle(hold[0], reason, (grown, Span(first, int(source) - 1)))
            elif first < target <= last:
                grown = Span(min(first, math.floor(source)), max(last, math.ceil(source)))
                line = ptx.position(self.ops[target]).line
                reason = f"this branch jumps into its middle, at line {line}"
                return _Obstacle(
                    branch, reason, (grown, Span(first, target - 1), Span(target, last))
                )
        return None

    def _nearest(self, wanted: Span, covering: bool = False) -> Span | None:
        queue, seen = [(0, wanted)], {wanted}
        while queue and len(seen) < _MAX_CANDIDATES:
            _, span = heapq.heappop(queue)
            if (obstacle := self._obstacle(span)) is None:
                return span
            for other in obstacle.alternatives:
                first, last = max(other.first, wanted.first), min(other.last, wanted.last)
                overlaps = (first, last) == wanted if covering else first <= last
                if (
                    overlaps
                    and 0 <= other.first <= other.last < len(self.ops)
                    and other not in seen
                ):
                    seen.add(other)
                    distance = abs(other.first - wanted.first) + abs(other.last - wanted.last)
                    heapq.heappush(queue, (distance, other))
        return None

    @cached_property
    def _phase_places(self) -> dict[int, list[int]]:
        """The indices of each phase's MMAs."""
        phases = find_phases(self.function)
        return {phase.index: [self.index[op] for op in phase.multiplies] for phase in phases}

    @cached_property
    def _phase_at(self) -> dict[int, int]:
        return {n: phase for phase, places in self._phase_places.items() for n in places}

    def _around(self, first: int, last: int) -> tuple[Span, tuple[int, int]]:
        """Return the span of these phases' MMAs, and the first and last phase that lie in it."""
        places = [n for phase in range(first, last + 1) for n in self._phase_places.get(phase, ())]
        span = Span(min(places), max(places))
        inside = [self._phase_at[n] for n in range(span[0], span[1] + 1) if n in self._phase_at]
        return span, (min(inside), max(inside))

    def _of_phases(self, selection: Selection) -> Span:
        numbers = set(self._phase_places)
        if not numbers >= {selection.first, selection.last}:
            found = f"phases 1 to {max(numbers)}" if numbers else "no tensor-core multiplies"
            if numbers and selection.last <= max(numbers):
                found = f"lost phase {min({selection.first, selection.last} - numbers)} to an edit"
            if any(isinstance(op, ptx.CallOp) for op in self.ops):
                found += " outside its calls"
            raise self._outside(selection, found)
        (first, least), inside = self._around(selection.first, selection.last)
        if inside != (selection.first, selection.last):
            while (wider := self._around(*inside)[1]) != inside:
                inside = wider
            advice = "cut the .ptx file, or --phases {}-{}".format(*inside)
            raise self._outside(selection, f"merged these MMAs with others in raising; {advice}")
        later = range(least + 1, len(self.ops) if selection.epilogue else 0)
        stop = next((n for n in later if is_multiply(self.ops[n])), later.stop)
        # What follows may be shared with other paths, or be the next phase's loop or fence.
        ends = range(stop - 1, least, -1)
        return Span(first, next((n for n in ends if not self._obstacle(Span(first, n))), least))

    def option(self, ranges: Sequence[tuple[int, int]], spelled: str) -> str | None:
        """Return the option of `cut` that takes these ranges of phases, or the nearest one."""
        around = [self._around(*pair) for pair in ranges]
        if [inside for _, inside in around] != list(ranges):
            return None
        if not any(self._obstacle(span) for span, _ in around):
            return f"--phases {spelled}"
        whole = Span(around[0][0].first, around[-1][0].last)
        nearest = self._nearest(whole, covering=True)
        places = self._places(nearest) if nearest else []
        if not places or [place.statement for place in places] != sorted(
            {place.statement for place in places}
        ):
            return None  # Lowered instructions have no statement numbers of their own.
        return f"--statements {places[0].statement}-{places[-1].statement}"

    def _places(self, span: Span) -> list[ptx.Position]:
        places = map(ptx.position, self.ops[span.first : span.last + 1])
        return [place for place in places if place.statement]

    def _named(self, selection: Selection) -> Span:
        if selection.unit == "phases":
            return self._of_phases(selection)
        field = ptx.Position._fields.index(selection.unit[:-1])
        numbers = [ptx.position(op)[field] for op in self.ops]
        chosen = [i for i, n in enumerate(numbers) if selection.first <= n <= selection.last]
        if not chosen or (selection.unit == "statements" and selection.last > max(numbers)):
            extent = f"{min(filter(None, numbers), default=0)} to {max(numbers, default=0)}"
            found = (
                f"statements {extent}" if field else f"no statement there, only in lines {extent}"
            )
            raise self._outside(selection, found)
        return Span(chosen[0], chosen[-1])

    def _outside(self, selection: Selection, found: str) -> PtxError:
        message = f"cannot cut {selection}: '{self.function.symbol}' has {found}"
        return PtxError(message, source_file(self.function))

    def span(self, selection: Selection) -> Span:
        """Return the statements of a cut, or fail if they are not a single-entry region."""
        span = self._named(selection)
        if (obstacle := self._obstacle(span)) is None:
            return span
        message = f"cannot cut {selection}: {obstacle.reason}"
        if (nearest := self._nearest(span)) and (places := self._places(nearest)):
            first, last = places[0], places[-1]
            message += (
                f"; the nearest cut that works is --statements {first.statement}-"
                f"{last.statement} (lines {first.line} to {last.line})"
            )
        raise ptx.error_at(obstacle.op, message)


def _starts_flight(op: Operation) -> _Hold | None:
    if isinstance(op, ptx.WgmmaOp) and "mma_async" in op.modifiers:
        return op, "this wgmma is in flight"
    if isinstance(op, ptx.WgmmaOp) and "fence" in op.modifiers:
        return op, "the wgmma that this fence begins is in flight"
    if isinstance(op, ptx.Tcgen05Op) and "ld" in op.modifiers:
        return op, "this load from tensor memory is in flight"
    return None


def _ends_flight(op: Operation) -> bool:
    if isinstance(op, ptx.WgmmaOp):
        return "wait_group" in op.modifiers and op.sources == (0,)
    return isinstance(op, ptx.Tcgen05Op) and "wait::ld" in op.modifiers
