"""Whether a total covers exactly one row (or column), and that of the thread that uses it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...dialects import ptx
from ...dialects.layout import COLUMN, ROW, Layout
from ..elements.coordinates import Place
from ..elements.exchange import Exchange, byte_offset
from ..elements.nodes import Node, cone
from ..elements.reductions import Term, Total
from ..symbolic.expressions import Expression, Mask, Opaque, Parameter, Trip

OTHER_ROW = "a row is scaled by another row's sum"
NARROWEST = 8
"""A norm over fewer elements is more likely the length of a vector, and so few are no head."""

_Reach = dict[Term, NDArray[np.intp]]
"""For each term of one thread's total, the threads that it is taken from."""


@dataclass(frozen=True)
class Cover:
    axis: int = COLUMN
    width: int | None = None
    fault: str = ""
    partial: bool = False
    is_head: bool = False
    """Whether it is over a run of adjacent elements in a longer row, as one head's are."""
    unconfirmed: bool = False
    """Whether a lost shuffle would give the same run, and nothing else has shown its width."""

    def confirmed(self, width: float | None) -> Cover:
        """Return this cover, given the width that a divisor or a maximum shows, if any."""
        if not self.unconfirmed or self.fault or abs((width or 0) - (self.width or 0)) <= 1:
            return self
        short = part_of_row(self.width or 0).fault
        return Cover(fault=f"{short}, unless each {self.width} are a head")


def part_of_row(covered: int, width: int | None = None) -> Cover:
    extent = f"{covered} of a row's {width}" if width else f"only {covered} of a row's"
    return Cover(fault=f"the reduction covers {extent} elements", partial=True)


def _reach(total: Total) -> NDArray[np.bool_]:
    """Return a table whose entry [t, s] says whether thread t includes a term of thread s."""
    distinct = {id(counts): counts for counts in total.terms.values()}.values()
    return np.logical_or.reduce([counts > 0 for counts in distinct])


def _first(total: Total, users: Mask) -> int:
    """Return the first of the users in which a total has any terms."""
    return int(np.argmax(users & _reach(total).any(axis=1)))


def _count(total: Total, thread: int) -> int:
    return sum(int(np.count_nonzero(counts[thread])) for counts in total.terms.values())


def _is_head(positions: Collection[int], step: int = 1) -> bool:
    """Return whether there are enough positions for a head, with no gap between them."""
    return NARROWEST <= len(positions) == (max(positions) - min(positions)) // step + 1


class Coverage:
    def __init__(self, exchange: Exchange):
        self.kernel, self.addresses = exchange.kernel, exchange.addresses
        self.assumed = self.kernel.addresses.block.origin == "assumed"
        self._placed: dict[tuple[int, str], list[Place]] = defaultdict(list)
        for node, place in self.kernel.places.items():
            if node.users or node.escapes:
                self._placed[self.kernel.sort(node), node.opcode].append(place)

    def of(self, total: Total, users: Mask, scales_own_terms: bool) -> Cover | None:
        """Return what a reduction covers in `users`, or None if it runs along no axis."""
        distinct = {id(counts): counts for counts in total.terms.values()}.values()
        reach = _reach(total)
        users = users & reach.any(axis=1)  # Other warps of the block may have other jobs.
        first = int(np.argmax(users))
        mine = {t: np.flatnonzero(c[first]) for t, c in total.terms.items() if c[first].any()}
        count = sum(map(len, mine.values()))
        if not mine:
            return None
        if any(counts[users].max() > 1 for counts in distinct) and not total.loops:
            return Cover(fault="the reduction counts some elements twice")
        term = max(mine, key=lambda term: term[-1].number)
        placed = any(factor in self.kernel.places for factor in term)
        source = None if placed else self._source(term)
        strangers = users & ~reach.diagonal()
        if source is not None and strangers.any():
            # A thread that holds a copy of another's elements is left out on purpose.
            start = self.addresses.block.spread(source[0].constant)
            strangers &= ~(reach & (start[:, None] == start[None, :])).any(axis=1)
        if scales_own_terms and strangers.any() and not (placed and total.shared):
            summed_elsewhere = reach[:, strangers].any(axis=0).all()
            whole = count + len(mine) * int((strangers & (reach == reach[first]).all(axis=1)).sum())
            return Cover(fault=OTHER_ROW) if summed_elsewhere else part_of_row(count, whole)
        if (reach[users & reach[first]] != reach[first]).any() and scales_own_terms:
            return Cover(fault="the threads of one row get different sums", partial=True)
        guessed = total.shared and self.assumed
        width = None if total.loops or total.rescaled or guessed else count
        if placed:
            return self._in_tile(mine, term, width)
        return self._in_memory(mine, reach[first], width)

    def narrower_than(self, total: Total, other: Total, users: Mask) -> Cover | None:
        """Return a fault if a row's maximum or mean is over more lanes than its sum."""
        first = _first(total, users)
        summed, compared = (int(_reach(t)[first].sum()) for t in (total, other))
        placed = any(factor in self.kernel.places for term in total.terms for factor in term)
        if (placed and other.shared) or not 1 < summed < compared:
            return None
        return part_of_row(summed * len(total.terms), compared * len(total.terms))

    def shortfall(
        self, name: str, totals: Collection[Total], elements: set[Term], row: Total, users: Mask
    ) -> Cover | None:
        """
        Return a fault if a maximum or mean, given as `totals`, leaves out a part of the row that
        another total covers. `elements` are those that it is subtracted from.
        """
        sort = self.kernel.sort
        taken = {term for total in totals for term in total.terms}
        sorts = {tuple(sorted(map(sort, term))) for term in taken}
        elements = {term for term in elements if tuple(sorted(map(sort, term))) in sorts}
        if len(sorts) != 1 or not elements:
            return None  # It was not followed all the way back to the elements.
        first = _first(row, users)
        if any(total.garbage is not None and total.garbage[first] for total in totals):
            return None
        threads = np.logical_or.reduce([_reach(total)[first] for total in totals])
        covered, width = (sum(_count(t, first) for t in some) for some in (totals, [row]))
        # Elements that are loaded again can only be counted, and different loops not even that.
        in_step = [total.loops for total in totals] == [row.loops]
        if (_reach(row)[first] & ~threads).any():
            extent = "leaves out some of the threads that share a row"
        elif taken < elements or (in_step and len(taken) < len(elements) and covered < width):
            extent = "leaves out elements that it is subtracted from"
        else:
            return None
        if in_step and covered < width and not row.loops:
            extent = f"covers {covered} of a row's {width} elements"
        return Cover(fault=f"the {name} {extent}", partial=True)

    def _source(self, term: Term) -> tuple[Expression, int] | None:
        """Return the address and size of the first loaded element that a term is made from."""
        for node in cone(term, lambda node: node in self.kernel.folded, 200) or ():
            if isinstance(op := node.op, ptx.LdOp) and op.space != "param" and not node.args:
                return self.addresses.value(op.address) + byte_offset(node, op), max(
                    node.width // 8, 1
                )
        return None

    def lie_elsewhere(self, copies: Iterable[Term], terms: Iterable[Term]) -> bool:
        """Return whether what seem to be terms loaded again certainly have other addresses."""
        summed, loaded = (
            {s[0] for t in some if (s := self._source(t))} for some in (terms, copies)
        )
        settled = all(not isinstance(t, Trip | Opaque) for a in summed | loaded for t in a.leaves)
        block = self.addresses.block

        def spots(addresses: set[Expression]) -> set[tuple[Expression, int]]:
            return {(a.symbolic, n) for a in addresses for n in block.spread(a.constant).tolist()}

        return settled and bool(summed and loaded) and not spots(loaded) <= spots(summed)

    def _in_tile(self, mine: _Reach, sample: Term, width: int | None) -> Cover | None:
        places = self.kernel.places
        factor: Node = next(node for node in reversed(sample) if node in places)
        origin = places[factor]
        lanes = Layout(origin.lanes, ()).lane_offsets
        covered = {
            (place.row + row, place.column + column)
            for term, threads in mine.items()
            for node in term
            if (place := places.get(node)) and place.matrix == origin.matrix
            for row, column in (lanes[int(thread) % len(lanes)] for thread in threads)
        }
        for axis in (COLUMN, ROW):
            lines = {spot[1 - axis] for spot in covered}
            if len(lines) == 1:
                everywhere = {
                    (place.row + row, place.column + column)
                    for place in self._placed[self.kernel.sort(factor), factor.opcode]
                    if place.matrix == origin.matrix
                    for row, column in lanes
                }
                line = {spot for spot in everywhere if spot[1 - axis] in lines}
                if line <= covered:
                    return Cover(axis, width)
                # A lost shuffle leaves gaps, since neighbouring lanes hold neighbouring elements.
                along = {spot[axis] for spot in covered}
                if _is_head(along) and len(line) % len(covered) == 0 and width == len(covered):
                    return Cover(axis, width, is_head=True)
                return part_of_row(len(covered), len(line))
        return None

    def _is_plain(self, address: Expression) -> bool:
        """Return whether an address depends on the thread only through its coefficients."""
        terms = (Expression.of(term) for term in address.terms if not isinstance(term, Trip))
        return all(self.addresses.is_uniform(t, self.addresses.block.everyone) for t in terms)

    def _in_memory(self, mine: _Reach, group: Mask, width: int | None) -> Cover:
        """Judge by addresses. Rows that lie end to end look like one, so only some gaps show."""
        block, count = self.addresses.block, sum(map(len, mine.values()))
        sources = {t: s for t in mine if (s := self._source(t)) and self._is_plain(s[0])}
        if not sources:
            return Cover(COLUMN, width)
        address, size = next(iter(sources.values()))
        alike, pitched = ~group, False
        for product, factor in address.symbolic.parts.items():
            factors = block.spread(factor)
            alike = alike & np.isin(factors, factors[group])
            pitched |= len(product) > 1 and any(isinstance(t, Parameter) for t in product)
        starts = {
            term: block.spread(source.constant)
            for term, (source, _) in sources.items()
            if source.symbolic == address.symbolic
        }
        covered = np.unique(np.concatenate([start[mine[term]] for term, start in starts.items()]))
        others = np.setdiff1d(np.concatenate([start[alike] for start in starts.values()]), covered)
        if len(covered) == 1:
            across = any(np.ptp(block.spread(f)[group]) for f in address.symbolic.parts.values())
            return Cover(ROW if pitched and across else COLUMN, width)
        if np.diff(covered).min() > 4 * size:
            return Cover(ROW, width)
        # With a pitch that is known only at run time, what lies near is in the same row.
        if self.assumed:
            alike = alike & np.isin(block.numbers // 32, block.numbers[group] // 32)
        between = ((covered[0] < others) & (others < covered[-1])).any()
        longer = pitched and alike.any() and len(others)
        if longer and width and _is_head(covered.tolist(), size):
            return Cover(COLUMN, width, is_head=True, unconfirmed=True)
        if longer or (between and alike.any()):
            return part_of_row(count)
        return Cover(COLUMN, width)
