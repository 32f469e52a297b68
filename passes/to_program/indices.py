"""
The polynomials of a trace's integers, and the value numbers that follow from them.

The elements of one node mostly differ by a constant, so an array of polynomials is kept as the
numbers of their terms and their constants, and each distinct case is worked out once.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from ...analyses.trace.elements import HOLE, Elements, argument_type, byte_of, element_of, sized
from ...analyses.trace.graph import Array, Kind, Node
from ...analyses.trace.numbering import Numbering, mix
from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import operator
from .choices import Choices
from .polynomials import (
    ZERO,
    Atom,
    Poly,
    Terms,
    assuming,
    at_least_zero,
    can_simplify,
    is_zero,
    leaf,
    number,
    remainder,
)
from .setting import Setting
from .steps import Steps, is_index_step

_MOST_TERMS = 96
_MOST_WORK = 400_000
_UNKNOWN, _OPAQUE = -1, -2


class Polys(NamedTuple):
    """An array of polynomials."""

    terms: Array
    """Indices into `Indices.terms`; 0 for a constant."""
    constants: Array

    def at(self, index: Any) -> "Polys":
        return Polys(self.terms[index], self.constants[index])


class Requirement(NamedTuple):
    """A condition that the program relies on, and the instruction that made it."""

    condition: Poly
    op: Operation | None


def _signed(bits: Array, width: int) -> Array:
    spare = 64 - width if width > 1 else 0
    return bits.astype(np.int64) << spare >> spare


class Indices(Numbering):
    def __init__(self, elements: Elements, setting: Setting, block: int, choices: Choices):
        super().__init__(elements)
        self.setting, self.choices = setting, choices
        self.terms: list[Terms] = [()]
        self.values: dict[Atom, Any] = setting.values(block)
        """What the atoms were in this run."""
        self.requirements: dict[Poly, Requirement] = {}
        self.data: dict[Atom, tuple[int, str]] = {}
        """A reference and a type for each atom that is an element of data."""
        self._numbers_of: dict[Terms, int] = {(): 0}
        self._known: list[int | None] = [0]
        count = elements.trace.element_count
        self._terms, self._constants = np.full(count, _UNKNOWN, np.int32), np.zeros(count, np.int64)
        self._steps = Steps(self._is_negative, self.is_multiple)
        self._results: dict[tuple[Any, ...], tuple[int, int]] = {}
        self._work, self._is_uniform = 0, False
        self._op: Operation | None = None
        self._is_index = np.zeros(len(elements.nodes), np.bool_)
        self._from_lengths, self._has_constants = self._is_index.copy(), self._is_index.copy()
        for node in elements.nodes:
            self.number(node)
            if twins := choices.twins.get(node.time):
                self.copy(np.array([*twins]), np.array([*twins.values()]))

    def intern(self, p: Poly) -> tuple[int, int]:
        if (found := self._numbers_of.get(p.terms)) is None:
            found = self._numbers_of[p.terms] = len(self.terms)
            self.terms.append(p.terms)
            self._known.append(self.value_of(Poly(p.terms)))
        return found, (p.constant + (1 << 63)) % (1 << 64) - (1 << 63)

    def value_of(self, p: Poly, values: dict[Atom, Any] | None = None) -> int | None:
        """Return a polynomial's value in this run, unless it depends on data."""
        try:
            with np.errstate(all="ignore"):
                return int(p.evaluate(values or self.values))
        except (KeyError, OverflowError, TypeError):
            return None

    def array(self, polys: Iterable[Poly]) -> Polys:
        return Polys(*np.array([*map(self.intern, polys)], np.int64).reshape(-1, 2).T)

    def distinct(self, polys: Polys) -> tuple[list[Poly], Array]:
        """Return the different polynomials of an array, and which of them each entry is."""
        _, first, inverse = np.unique(mix(*polys).ravel(), return_index=True, return_inverse=True)
        pairs = zip(*(part.ravel()[first].tolist() for part in polys), strict=True)
        return [Poly(self.terms[int(n)], c) for n, c in pairs], inverse.reshape(polys.terms.shape)

    def require(self, condition: Poly, op: Operation | None = None) -> None:
        if condition.terms:
            self.requirements.setdefault(condition, Requirement(condition, op or self._op))

    def _is_negative(self, p: Poly) -> bool:
        # Of data, only a number that all threads share, such as a length, is worth an assumption.
        if not self._is_uniform if (value := self.value_of(p)) is None else value < 0:
            return True
        self.require(at_least_zero(p))
        return False

    def is_multiple(self, p: Poly, step: int) -> bool:
        """Return whether the launch's arguments make this a multiple, and if so require them to."""
        needed: list[Poly] = []
        for monomial, factor in (item for item in p.items if item[1] % step):
            missing = step // int(np.gcd(factor, step))
            aligned = (x for x in monomial if x.op == "argument" and self.values[x] % missing == 0)
            if (argument := next(aligned, None)) is None:
                return False
            needed.append(is_zero(remainder(argument.poly, number(missing))))
        for condition in needed:
            self.require(condition)
        return True

    def is_index(self, references: Array) -> Array:
        """Return which references are constants, or polynomials in the sizes and the block's id."""
        own = self._is_index[self.elements.node_of(references)]
        terms = self._terms[element_of(references)]
        return (references < 0) | (terms == 0) | (own & (terms > 0))

    def folded(self, references: Array, bits: int) -> Array:
        """Replace the elements that pinned arguments make constant by constants."""
        places = element_of(references)
        value = self._constants[places] & ((1 << bits) - 1 if bits < 64 else -1)
        constant = (references >= 0) & (self._terms[places] == 0) & (value >= 0)
        return np.where(constant, ~value, references)

    def polys(self, references: Array, element: str) -> Polys:
        """Return the polynomials of integers or predicates of a type. A hole gives zero."""
        places, width = element_of(references), TYPE_BITS[element]
        if (waiting := (references >= 0) & (self._terms[places] == _UNKNOWN)).any():
            self._evaluate_data(references[waiting])
        constant = references < 0
        terms = np.where(constant, 0, self._terms[places]).astype(np.int64)
        constants = np.where(constant, _signed(~references, width), self._constants[places])
        constants[references == HOLE] = 0
        if (opaque := terms < 0).any():
            terms[opaque], constants[opaque] = self._atoms(references[opaque], element), 0
        return Polys(terms, constants)

    def _atoms(self, references: Array, element: str) -> Array:
        width = TYPE_BITS[element]
        references = sized(references, max(width // 8, 1))
        numbers, first, inverse = np.unique(self.of(references), True, True)
        unsigned = width == 1 or (element[0] != "s" and width < 32)
        bounds = (0, (1 << width) - 1) if unsigned else (-(1 << width - 1), (1 << width - 1) - 1)
        name = "pred" if width == 1 else f"{'u' if unsigned else 's'}{width}"
        labels = self.elements.labels(references[first]).tolist()
        found: list[int] = []
        for key, label, reference in zip(numbers.tolist(), labels, references[first], strict=True):
            p = leaf("data", (label, key), *bounds)
            self.data.setdefault(next(p.atoms()), (int(reference), name))
            found.append(self.intern(p)[0])
        return np.array(found)[inverse]

    def _evaluate_data(self, references: Array) -> None:
        """Follow an address that depends on data back through its integer arithmetic."""
        nodes, wanted = self.elements.nodes, set[int]()
        work = [node.time for node in self.elements.nodes_in(references)]
        while work:
            node = nodes[work.pop()]
            if node.time in wanted or self._terms[node.start] != _UNKNOWN:
                continue
            if node.kind is Kind.STEP and _is_address_step(node.name):
                wanted.add(node.time)
                work += self.elements.inputs[node.time]
            else:
                self._terms[node.start : node.start + node.count] = _OPAQUE
        for time in sorted(wanted):
            self._store(nodes[time], self._step(nodes[time]))

    def _store(self, node: Node, polys: Polys) -> None:
        span = slice(node.start, node.start + node.count)
        self._terms[span], self._constants[span] = polys

    def _step(self, node: Node) -> Polys:
        kind, self._op = operator(node.name), node.op
        args = [
            self.polys(arg, argument_type(node.name, position))
            for position, arg in enumerate(self.elements.args[node.time])
        ]
        offsets = 0
        if kind.opcode == "add" and not (args[0].terms.any() and args[1].terms.any()):
            return Polys(args[0].terms + args[1].terms, args[0].constants + args[1].constants)
        # A constant that is only added need not make another case.
        for position in {"add": (0, 1), "sub": (0,), "mad": (2,)}.get(kind.opcode, ()):
            offsets = offsets + args[position].constants
            args[position] = Polys(args[position].terms, np.zeros(node.count, np.int64))
        found = self.combine(node.name, lambda *polys: self._steps.apply(kind, [*polys]), *args)
        return Polys(found.terms, found.constants + offsets)

    def combine(self, name: str, apply: Callable[..., Poly], *args: Polys) -> Polys:
        """Apply a function to each distinct case. Equal names must mean the same function."""
        columns = [part.ravel() for arg in args for part in arg]
        _, first, inverse = np.unique(mix(*columns), return_index=True, return_inverse=True)
        found: list[tuple[int, int]] = []
        self._is_uniform = len(first) == 1
        for case in zip(*(column[first].tolist() for column in columns), strict=True):
            if (result := self._results.get((name, case))) is None:
                pairs = zip(case[::2], case[1::2], strict=True)
                if min(case[::2]) < 0:
                    made = None
                else:
                    made = apply(*(Poly(self.terms[int(n)], constant) for n, constant in pairs))
                self._charge(made)
                usable = made is not None and len(made.terms) <= _MOST_TERMS
                result = self.intern(made) if made and usable else (_OPAQUE, 0)
                self._results[name, case] = result
            found.append(result)
        return Polys(*np.array(found)[inverse].T.reshape(2, *args[0].terms.shape))

    def _charge(self, made: Poly | None) -> None:
        """Give up on open arguments once their polynomials have grown too much."""
        self._work += len(made.terms) if made else 0
        if self._work > _MOST_WORK:
            symbols = self.setting.symbols.items()
            self.choices.pin(p for name, p in symbols if name not in self.choices.pinned)

    def _input(self, node: Node) -> Poly:
        assert node.values is not None
        if node.name not in self.setting.symbols:  # What a loop leaves in its counters.
            loop = node.iterations[-1][0]
            symbol = (
                ZERO
                if loop in self.choices.frozen | self.choices.unrolled
                else leaf("exit", loop, 0, 0)
            )
            self.values |= dict.fromkeys(symbol.atoms(), 0)
            return symbol
        symbol = self.setting.symbols[node.name]
        value = int(_signed(node.values, 8 * node.size)[0])
        size = node.name.replace("%ctaid", "%nctaid")
        alone = size in self.choices.pinned and self.value_of(self.setting.symbols[size]) == 1
        return number(value) if node.name in self.choices.pinned or alone else symbol

    def _checked(self, node: Node, polys: Polys) -> Polys:
        """Compare with the values of this run, since the polynomials take it that nothing wraps."""
        if node.values is None:
            return polys
        width = 1 if node.values.dtype == np.bool_ else 8 * node.size
        values, (terms, constants) = _signed(node.values, width), polys
        numbers, inverse = np.unique(terms, return_inverse=True)
        known = [self._known[n] if n >= 0 else None for n in map(int, numbers)]
        sums = np.array([x if x and abs(x) < 1 << 63 else 0 for x in known])[inverse] + constants
        wrong = np.array([x is not None for x in known])[inverse] & (sums != values) & (terms != 0)
        return Polys(np.where(wrong, _OPAQUE, terms), np.where(terms == 0, values, constants))

    def _index(self, node: Node) -> Polys | None:
        if node.kind is Kind.INPUT:
            return self.array([self._input(node)])
        if node.kind is Kind.STEP and is_index_step(operator(node.name)):
            return self._checked(node, self._step(node))
        if node.values is None:
            return None
        constant = np.ones(node.count, np.bool_)
        for arg in node.args:
            constant &= (arg < 0) | (self._terms[element_of(arg)] == 0)
        return Polys(np.where(constant, 0, _OPAQUE), _signed(node.values, 8 * node.size))

    def _test_of_lengths(self, node: Node) -> Polys | None:
        """Treat a comparison as an index if its only data are integers that all threads read."""
        if node.kind is Kind.LOAD:
            assert node.values is not None
            self._from_lengths[node.time] = not np.ptp(node.values)
        elif node.kind is Kind.STEP and _is_address_step(node.name):
            inputs = self.elements.inputs[node.time]
            self._from_lengths[node.time] = all(
                self._from_lengths[n] or self._is_index[n] for n in inputs
            )
            if self._from_lengths[node.time] and operator(node.name).result == "pred":
                return self._step(node)
        return None

    def _fold_elements(self, node: Node) -> None:
        """Note the constants in a node that is data in other threads."""
        inputs = self.elements.inputs[node.time]
        if node.kind is Kind.STEP and node.values is not None and self._has_constants[inputs].any():
            args = self.elements.args[node.time]
            constant = np.all([(x < 0) | (self._terms[element_of(x)] == 0) for x in args], axis=0)
            places = node.start + np.flatnonzero(constant)
            self._terms[places] = 0
            self._constants[places] = _signed(node.values, 8 * node.size)[constant]
            self._has_constants[node.time] = len(places) > 0

    def number(self, node: Node) -> None:
        polys = self._test_of_lengths(node) if node.data else self._index(node)
        if polys is None:
            super().number(node)
            return self._fold_elements(node)
        self._store(node, polys)
        self._is_index[node.time] = self._has_constants[node.time] = True
        own = np.arange(node.start, node.start + node.count) << 9
        if (polys.terms < 0).any():
            super().number(node)
        constants = self.folded(own, 8 * node.size)
        numbers = np.where(constants < 0, mix(constants), mix(*polys))
        self.assign(node, np.where(polys.terms < 0, self.of(own), numbers))

    def addresses(self, bases: Array, bias: Array, mask: Polys) -> Polys:
        """Return the byte offsets of accesses, as they are where their masks hold."""
        base = self.polys(bases, "s64")
        found = Polys(base.terms, np.zeros_like(base.constants))
        if any(can_simplify(Poly(self.terms[n])) for n in map(int, np.unique(base.terms))):
            found = self.combine("assuming", assuming, mask, found)
        return Polys(found.terms, found.constants + base.constants + bias)

    def loaded(self, loads: Array) -> tuple[Polys, Polys]:
        """Return the byte offsets and the masks of loaded elements."""
        bases, masks, bias = (self.elements.arg(loads, n) for n in range(3))
        mask = self.polys(masks, "pred")
        return self.addresses(bases, np.where(loads < 0, 0, bias + byte_of(loads)), mask), mask

    def evaluated(self, polys: Polys, otherwise: Array) -> Array:
        """
        Return numbers to sort addresses by: their values in this run, with an index that is data
        replaced by its own place in its buffer. If other data is in them, return `otherwise`.
        """
        numbers, which = np.unique(polys.terms, return_inverse=True)
        known = [self._known[n] for n in map(int, numbers)]
        if None in known:
            values = dict(self.values)
            for atom in {x for n in numbers.tolist() for x in Poly(self.terms[int(n)]).leaves}:
                if atom.op == "data" and self.elements.kinds[atom.label[0]][0] is Kind.LOAD:
                    load = np.array(self.data[atom][0])
                    values[atom] = int(self.elements.arg(load, 3) + byte_of(load))
            known = [self.value_of(Poly(self.terms[int(n)]), values) for n in numbers.tolist()]
        return otherwise if None in known else np.array(known)[which] + polys.constants

    def place(self, node: Node) -> tuple[Array, Array]:
        address, mask, bias, _ = self.elements.args[node.time]
        base = self.polys(address, "s64")
        if node.own_mask is not None and self.choices.may_guess:
            # Threads that read one place then share a read, with the mask of the first of them.
            mask, self.choices.has_guessed = node.own_mask, True
        # Loads of different loops stay apart, so that each is used in the loop that made it.
        loops = hash(tuple(x for x, _ in node.iterations if x not in self.choices.unrolled))
        return mix(base.terms, *self.polys(mask, "pred"), loops), base.constants + bias


def _is_address_step(mnemonic: str) -> bool:
    kind = operator(mnemonic)
    return is_index_step(kind) and (kind.source == "pred" or kind.opcode not in ("xor", "bfi"))
