"""Finds what a loop leaves in its carried values: sums, maxima, and sums that are rescaled."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects import scf

from .steps import maximum
from .terms import (
    ONE,
    ZERO,
    Span,
    Term,
    add,
    addends,
    make,
    power,
    product,
    scaled,
    split,
    substituted,
    subtract,
)  # fmt: skip


@dataclass
class Recurrences:
    """Solves the carried values of one loop, which are numbered as its `iter_args` are."""

    loop: scf.ForOp
    swept: Mapping[Hashable, Span]
    """The axes that the loop moves along, each as a whole."""
    carried: Sequence[Term]
    initial: Sequence[Term]
    yielded: Sequence[Term]
    maxima: list[int] = field(default_factory=list[int])
    rescaled: list[int] = field(default_factory=list[int])
    """The sums whose terms are relative to a running maximum."""
    unsolved: list[int] = field(default_factory=list[int])

    def results(self) -> list[Term]:
        found = {n: term for n in range(len(self.carried)) if (term := self._extreme(n))}
        self.maxima = list(found)
        finals = {self.yielded[n]: found[n] for n in self.maxima}
        others = [n for n in range(len(self.carried)) if n not in found]
        found |= {n: term for n in others if (term := self._sum(n, finals))}
        # A weighted mean may be kept divided by the sum of its weights so far.
        finals = {self.yielded[n]: found[n] for n in (*self.maxima, *self.rescaled)}
        for n in others:
            found[n] = found.get(n) or self._sum(n, finals) or self._opaque(n)
        return [found[n] for n in range(len(self.carried))]

    def _is_free(self, term: Term) -> bool:
        return term.marks.isdisjoint(self.carried)

    def _varies(self, term: Term) -> bool:
        return self.loop in term.axes or not term.axes.isdisjoint(self.swept)

    def _closed(self, term: Term, heads: Sequence[str]) -> Term:
        """Combine a product over all iterations, by the first of `heads` if need be."""
        coefficient, factors = split(term)
        varying = {x: n for x, n in factors.items() if self._varies(x)}
        fixed = product(*(power(x, n) for x, n in factors.items() if x not in varying))
        inner = product(*map(power, varying, varying.values()))
        axis = next((axis for axis in self.swept if axis in inner.axes), None)
        axes = inner.axes - {self.loop}
        if inner.head in heads and (axis is None or inner.data.partial):
            whole = self.swept.get(inner.data.axis)
            span = replace(inner.data, count=whole.count) if whole else inner.data
            closed = make(inner.head, *inner.args, data=span, axes=axes)
        elif axis is not None:
            closed = make(heads[0], inner, data=replace(self.swept[axis], partial=True), axes=axes)
        else:
            closed = make(f"{heads[0]}_over_steps", inner, data=self.loop, axes=axes)
        return scaled(product(fixed, closed), coefficient)

    def _extreme(self, n: int) -> Term | None:
        new, old = self.yielded[n], self.carried[n]
        others = [arg for arg in new.args if arg is not old]
        if (
            new.head not in ("maximum", "minimum")
            or old not in new.args
            or not all(map(self._is_free, others))
        ):
            return None
        return maximum(
            new.head, [self.initial[n], *(self._closed(x, [new.head[:3]]) for x in others)]
        )

    def _sum(self, n: int, finals: Mapping[Term, Term]) -> Term | None:
        """Solve new = old * g(old maximum) / g(new maximum) + term / g(new maximum)."""
        old, parts = self.carried[n], addends(self.yielded[n])
        own = [part for part in parts if old in part.marks]
        if len(own) != 1 or parts[own[0]] != 1:
            return None
        fade = split(product(own[0], power(old, -1)))[1]
        solved = [m for m, new in enumerate(self.yielded) if new in finals]
        olds = {self.carried[m]: self.yielded[m] for m in solved}
        news = {x: e for x, e in fade.items() if not finals.keys().isdisjoint(x.walk())}
        after = product(*(power(x, -e) for x, e in news.items()))
        before = product(*(power(x, e) for x, e in fade.items() if x not in news))
        steps = addends(subtract(self.yielded[n], own[0]))
        terms = [product(scaled(step, c), after) for step, c in steps.items()]
        if substituted(before, olds) is not after or not all(map(self._is_free, terms)):
            return None
        if after is not ONE:
            self.rescaled.append(n)
        start = self.initial[n]
        if start is not ZERO:
            start = product(
                start, substituted(before, {self.carried[m]: self.initial[m] for m in solved})
            )
        scale = power(substituted(after, finals), -1)
        total = [
            *(scaled(x, c) for x, c in addends(start).items()),
            *(self._closed(t, ("sum", "matmul")) for t in terms),
        ]
        return add(*(product(part, scale) for part in total))

    def _opaque(self, n: int) -> Term:
        self.unsolved.append(n)
        inputs = {
            x for term in (self.initial[n], *self.yielded) for x in term.walk() if x.head == "array"
        }
        ordered = sorted(inputs, key=lambda x: x.serial)
        return make(
            "recurrence", *ordered, data=(self.loop, n), axes=self.carried[n].axes - {self.loop}
        )
