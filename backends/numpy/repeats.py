"""
Rolls repeated statements into `for` loops.

This works on printed statements, since a Python loop may do what an `scf.for` may not: change the
shapes of its variables, and slice by its counter.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..program.names import Names
from ..program.printer import Line

_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*"|(?<![\w.])(?:(?P<name>[A-Za-z_]\w*)(?!\w|=[^=])'
    r"|(?P<number>0x\w+|\d+(?:\.\d*)?(?:e[-+]?\d+)?))"
)
_TARGETS = re.compile(r"(?:for )?(\w+(?:, \w+)*)(?: in| ([+*]?)=) ")
_LONGEST_PERIOD = 400
_FEWEST_SAVED = 6
_FEWEST_SAVED_BY_TWO = 20
_MOST_TABLES = 3
_MOST_ATTEMPTS = 32
_MOST_VISITS = 200_000
"""The statements that one function's search may look at. What is left then stays unrolled."""
_REBUILDING = 10
"""Tokenising a statement costs about as much as so many visits."""

_Definition = tuple[int, str]
"""A statement's number and a name that it assigns."""


def _renamed(line: Line, new: Callable[[re.Match[str]], str | None]) -> Line:
    return line._replace(text=_TOKEN.sub(lambda token: new(token) or token[0], line.text))


class _Slot(NamedTuple):
    """A variable or a number in a statement."""

    text: str
    role: str
    """`number`, `read` for a value from before the statement, or `own`."""


@dataclass(frozen=True)
class _Statement:
    """A line, with those that it governs."""

    lines: tuple[Line, ...]
    variables: Collection[str]

    def _is_slot(self, token: re.Match[str]) -> bool:
        return bool(token["number"]) or token["name"] in self.variables

    @cached_property
    def skeleton(self) -> tuple[tuple[int, str], ...]:
        blanked = (_renamed(x, lambda token: "?" * self._is_slot(token)) for x in self.lines)
        return tuple((line.depth, line.text) for line in blanked)

    @cached_property
    def stores(self) -> list[str]:
        found = filter(None, (_TARGETS.match(line.text) for line in self.lines))
        return list(dict.fromkeys(name for targets in found for name in targets[1].split(", ")))

    @cached_property
    def slots(self) -> list[_Slot]:
        found, own = list[_Slot](), set[str]()
        for line in self.lines:
            targets = _TARGETS.match(line.text)
            end = targets.end(1) if targets and not targets[2] else 0
            for token in filter(self._is_slot, _TOKEN.finditer(line.text)):
                is_own = token.end() <= end or token[0] in own
                role = "number" if token["number"] else "own" if is_own else "read"
                found.append(_Slot(token[0], role))
            own.update(targets[1].split(", ") if targets else ())
        return found

    @cached_property
    def reads(self) -> set[str]:
        return {slot.text for slot in self.slots if slot.role == "read"}

    def filled(self, texts: Sequence[str]) -> list[Line]:
        """Return the lines with other texts in the slots."""
        left = iter(texts)

        def fill(token: re.Match[str]) -> str | None:
            if not self._is_slot(token):
                return None
            before, after = token.string[: token.start()].rstrip(), token.string[token.end() :]
            free = before[-1:] in "([,:=+" and after.lstrip()[:1] in ")],:+"
            return text if " " not in (text := next(left)) or free else f"({text})"

        return [_renamed(line, fill) for line in self.lines]


def _statements(lines: Sequence[Line], variables: Collection[str]) -> list[_Statement]:
    starts = [n for n, x in enumerate(lines) if x.depth == lines[0].depth and x.text != "else:"]
    return [_Statement(tuple(lines[a:b]), variables) for a, b in pairwise([*starts, len(lines)])]


def _affine(values: Sequence[str], counter: Sequence[str], name: str) -> str | None:
    """Write integers as a multiple of a counter plus a constant, if they are."""
    if not all(text.isdigit() for text in (*values, *counter)):
        return None
    y, x = [*map(int, values)], [*map(int, counter)]
    step = (y[1] - y[0]) // (x[1] - x[0]) if x[1] != x[0] else 0
    base = y[0] - step * x[0]
    if not step or y != [base + step * n for n in x]:
        return None
    term = name if abs(step) == 1 else f"{abs(step)} * {name}"
    if step < 0:
        return f"{base} - {term}"
    return f"{term} {'+-'[base < 0]} {abs(base)}" if base else term


class _Run(NamedTuple):
    start: int
    period: int
    trips: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.trips


@dataclass
class _Budget:
    left: int = _MOST_VISITS


class _Body:
    """The statements of one body. A run's first iteration becomes the body of its loop."""

    def __init__(self, statements: list[_Statement], live_after: Collection[str], budget: _Budget):
        self.statements, self.budget = statements, budget
        budget.left -= _REBUILDING * len(statements)
        self.reaching: list[dict[str, int]] = []
        """For each statement, the one that assigned each name it reads, or -1."""
        self.last_read: dict[_Definition, int] = {}
        latest: dict[str, int] = {}
        for number, statement in enumerate(statements):
            self.reaching.append({name: latest.get(name, -1) for name in statement.reads})
            self.last_read |= {(at, name): number for name, at in self.reaching[-1].items()}
            latest |= dict.fromkeys(statement.stores, number)
        self.latest = latest
        self.last_read |= {(latest.get(name, -1), name): len(statements) for name in live_after}

    def _source(self, number: int, slot: _Slot, start: int) -> tuple[int, int] | None:
        """Return how far back a slot's value was assigned and as which target, if after `start`."""
        at = self.reaching[number][slot.text] if slot.role == "read" else number
        if slot.role == "number" or at < start:
            return None
        return number - at, self.statements[at].stores.index(slot.text)

    def _repeats(self, start: int, period: int, trip: int) -> bool:
        """Return whether an iteration takes its values from where the one before it does."""
        for number in range(start + trip * period, start + (trip + 1) * period):
            new, old = self.statements[number], self.statements[number - period]
            self.budget.left -= 1
            if new.skeleton != old.skeleton:
                return False
            for slot, before in zip(new.slots, old.slots, strict=True):
                source = self._source(number, slot, start)
                earlier = self._source(number - period, before, start)
                lag = trip - (number - source[0] - start) // period if source else 0
                enters = trip == lag == 1 and earlier is None
                if slot.role != before.role or lag > 1 or (source != earlier and not enters):
                    return False
                if (slot.text in new.stores) != (before.text in old.stores):
                    return False
        return True

    def runs(self) -> list[_Run]:
        """Return the runs that are worth a loop, those that save most first."""
        kinds: dict[object, int] = {}
        ids = np.array([kinds.setdefault(x.skeleton, len(kinds)) for x in self.statements])
        lines = np.cumsum([0, *(len(x.lines) for x in self.statements)]).tolist()
        found: dict[_Run, int] = {}
        for period in range(1, min(len(ids) // 2, _LONGEST_PERIOD) + 1):
            edges = np.flatnonzero(np.diff(ids[period:] == ids[:-period], prepend=0, append=0))
            for low, high in edges.reshape(-1, 2).tolist():
                start = low
                while (most := (high - start) // period + 1) > 1 and self.budget.left > 0:
                    failed = (n for n in range(1, most) if not self._repeats(start, period, n))
                    run = _Run(start, period, next(failed, most))
                    saved = lines[run.end] - lines[start + period]
                    if saved >= (_FEWEST_SAVED if run.trips > 2 else _FEWEST_SAVED_BY_TWO):
                        found[run] = saved
                    # Other phases of a run differ only in what they carry round.
                    late = run.trips > 2 and (start - low) % period == period - 1
                    start = max(run.end - period, start + 1) if late else start + 1
        return sorted(found, key=lambda run: (-found[run], len(self._carried(run)), run))

    def _carried(self, run: _Run) -> dict[tuple[int, int], _Definition]:
        """For each slot that reads the previous iteration, the first one's definition of that."""
        found: dict[tuple[int, int], _Definition] = {}
        for number in range(run.start + run.period, run.start + 2 * run.period):
            for place, slot in enumerate(self.statements[number].slots):
                at = self.reaching[number][slot.text] if slot.role == "read" else -1
                if run.start <= at < run.start + run.period:
                    found[number - run.period, place] = at, slot.text
        return found

    def _copies(self, run: _Run, at: int, name: str) -> list[_Definition]:
        """Return each iteration's counterpart of a definition of the first."""
        place = self.statements[at].stores.index(name)
        return [(n, self.statements[n].stores[place]) for n in range(at, run.end, run.period)]

    def rolled(self, run: _Run, names: Names) -> list[Line] | None:
        """Return the whole body with a loop for the run, or None if its variables allow none."""
        first = range(run.start, run.start + run.period)
        texts = {n: [slot.text for slot in self.statements[n].slots] for n in first}
        stored = [(n, name) for n in first for name in self.statements[n].stores]
        final = {name: n for n, name in stored}
        carried, before, after = self._carried(run), list[str](), list[str]()
        new_names: dict[str, str] = {}
        for at, name in dict.fromkeys(carried.values()):
            slots = [slot for slot, definition in carried.items() if definition == (at, name)]
            initial, *others = {texts[n][place] for n, place in slots}
            if others or final[name] != at or (initial in final and initial != name):
                return None
            if initial == name:
                continue
            uses = sum(x.count(initial) for x in texts.values())
            source = self.reaching[slots[0][0]][initial], initial
            dies = self.last_read[source] < first.stop and uses == len(slots)
            variable = initial if dies else names.fresh(initial)
            before += [] if dies else [f"{variable} = {initial}"]
            for n, place in slots:
                texts[n][place] = variable
            born = min(n for n, own in stored if own == name)
            reader = slots[-1][0]
            if reader < born or (reader == born and not self.statements[born].lines[1:]):
                new_names[name] = variable
            else:
                after.append(f"{variable} = {name}")
        header = self._counters(run, texts, carried, names)
        later = self._results(run, stored, new_names, names)
        if header is None or later is None:
            return None
        depth = self.statements[0].lines[0].depth
        body = [
            line
            for n in first
            for line in self.statements[n].filled([new_names.get(x, x) for x in texts[n]])
        ]
        body += [Line(depth, f"{rows}.append({name})") for rows, name in later.lists.items()]
        body += [_renamed(Line(depth, text), lambda x: new_names.get(x[0])) for text in after]
        before += [f"{rows} = []" for rows in later.lists]
        return [
            *(line for x in self.statements[: run.start] for line in x.lines),
            *(Line(depth, text) for text in (*before, header)),
            *(line._replace(depth=line.depth + 1) for line in body),
            *later.lines,
        ]

    def _counters(
        self, run: _Run, texts: Mapping[int, list[str]], carried: Collection[object], names: Names
    ) -> str | None:
        """Put a loop variable in each slot that varies, and return the loop's first line."""
        varying: dict[tuple[int, int], tuple[str, ...]] = {}
        for number in texts:
            copies = self.statements[number : run.end : run.period]
            for place, slots in enumerate(zip(*(x.slots for x in copies), strict=True)):
                outside = self._source(number, slots[0], run.start) is None
                if outside and (number, place) not in carried and len(set(slots)) > 1:
                    if slots[0].text in copies[0].stores:
                        return None
                    varying[number, place] = tuple(slot.text for slot in slots)
        counting = tuple(map(str, range(run.trips)))
        drivers = {counting: names.fresh("part", "piece")}
        spelled: dict[tuple[str, ...], str] = {}
        for values in sorted(set(varying.values()), key=lambda x: (len("".join(x)), x)):
            fits = (_affine(values, counter, name) for counter, name in drivers.items())
            if not (text := next(filter(None, fits), None)):
                wish = "size" if values[0].isdigit() else "each"
                text = drivers[values] = names.fresh(wish)
            spelled[values] = text
        for (number, place), values in varying.items():
            texts[number][place] = spelled[values]
        counter = drivers.pop(counting)
        counted = any(counter in text.split() for text in spelled.values())
        if not drivers:
            return f"for {counter if counted else '_'} in range({run.trips}):"
        tables = [f"range({run.trips})"] * counted + [f"({', '.join(x)})" for x in drivers]
        targets = ", ".join([counter] * counted + [*drivers.values()])
        listed = f"zip({', '.join(tables)})" if tables[1:] else tables[0]
        return f"for {targets} in {listed}:" if len(drivers) <= _MOST_TABLES else None

    def _results(
        self, run: _Run, stored: Sequence[_Definition], new_names: Mapping[str, str], names: Names
    ) -> _Later | None:
        """Make what follows a run read the loop's variables, or lists of their values."""
        later, spelled = _Later({}, []), dict[_Definition, str]()
        for at, name in stored:
            copies, variable = self._copies(run, at, name), new_names.get(name, name)
            live = [x for x in copies if self.last_read.get(x, 0) >= run.end]
            if live and any(n > at for n, own in stored if own == name):
                return None
            if live == copies[-1:] and live[0][1] == variable:
                continue
            for definition in live:
                reads = range(run.end, self.last_read[definition] + 1)
                if reads.stop > len(self.statements) or (
                    definition[1] in self.statements[reads[-1]].stores
                ):
                    return None
            if live == copies[-1:] and self.latest.get(variable, -1) < run.end:
                spelled[live[0]] = variable
            elif live:
                later.lists[rows := names.fresh(f"{_stem(name)}_parts")] = variable
                spelled |= {x: f"{rows}[{trip}]" for trip, x in enumerate(copies)}
        for number, statement in enumerate(self.statements[run.end :], run.end):
            reaching = self.reaching[number]
            own = {x: spelled.get((at, x)) for x, at in reaching.items()}
            for line in statement.lines:
                text = _renamed(line, lambda token, own=own: own.get(token[0])).text
                for rows in later.lists:
                    every = ", ".join(f"{rows}[{trip}]" for trip in range(run.trips))
                    text = text.replace(f"([{every}]", f"({rows}")
                later.lines.append(line._replace(text=text))
        return later


class _Later(NamedTuple):
    lists: dict[str, str]
    """The variable that each list collects."""
    lines: list[Line]


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _nested(statement: _Statement) -> Iterator[tuple[Line, Sequence[Line]]]:
    """Yield each head of a statement with its body."""
    lines = statement.lines
    heads = [n for n, line in enumerate(lines) if line.depth == lines[0].depth]
    for head, end in pairwise([*heads, len(lines)]):
        yield lines[head], lines[head + 1 : end]


def _variables(lines: Sequence[Line]) -> list[str]:
    return _Statement(tuple(lines), ()).stores


def _roll(
    lines: Sequence[Line], live_after: set[str], known: set[str], names: Names, budget: _Budget
) -> list[Line]:
    while True:
        known = known | {*_variables(lines)}
        body = _Body(_statements(lines, known), live_after, budget)
        attempts = (body.rolled(run, _trial(names, known)) for run in body.runs()[:_MOST_ATTEMPTS])
        if (shorter := next(filter(None, attempts), None)) is None:
            break
        lines = shorter
        names.taken.update(_variables(lines))
    found: list[Line] = []
    for number, statement in enumerate(body.statements):
        live = {x for x in statement.stores if (number, x) in body.last_read} | statement.reads
        for head, inner in _nested(statement):
            found += [head, *(_roll(inner, live, known, names, budget) if inner else ())]
    return found


def _trial(names: Names, known: set[str]) -> Names:
    return Names(names.taken | known)


def _renumbered(lines: Sequence[Line], reserved: Collection[str]) -> list[Line]:
    """Close the gaps that rolling leaves in names such as `acc_2`, `acc_41`."""
    numbered = [x for x in _variables(lines) if x != _stem(x) and x not in reserved]
    used = {token[0] for line in lines for token in _TOKEN.finditer(line.text)}
    names = Names({*reserved, *used.difference(numbered)})
    new = {name: names.fresh(_stem(name)) for name in numbered}
    return [_renamed(line, lambda token: new.get(token[0])) for line in lines]


def rolled(lines: Sequence[Line], reserved: Collection[str]) -> list[Line]:
    """Return a function's body with loops for its repeats. `reserved` names stay as they are."""
    names = Names({*reserved, *_variables(lines)})
    found = _roll(lines, set(), set(), names, _Budget()) if lines else []
    return found if len(found) == len(lines) else _renumbered(found, reserved)
