"""Gives each tile of a block program its term: what it is a part of, in the whole problem."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import tile
from ...dialects.ptx import is_float
from ...dialects.tile.formula import Constant, Input, Step, decode, operator
from ...dialects.tile.shapes import shape_of
from . import terms
from .accesses import Access
from .axes import Axes
from .functions import as_float, element_of, outside_operands
from .indices import Integers, constant_index
from .loops import Recurrences
from .masks import Band, Masks
from .samples import Samples, loops_around
from .steps import maximum, select, step_term
from .terms import ZERO, Span, Term, add, contraction, make, number

_PENALTY = -1e4
"""A score this low has no weight in a softmax."""
_HALF_OF_TF32 = Constant(0x1000)
"""Added to the bits of an f32, this rounds it for a tensor core, which drops the rest."""
_ARITHMETIC = ("add", "sub", "mul", "mad", "neg", "min", "max", "abs", "setp", "cvt")
_ALGEBRAIC: dict[str, Callable[[Term], Term]] = {
    "exp": terms.exp,
    "log": terms.log,
    "exp2": lambda x: terms.exp(terms.scaled(x, math.log(2))),
    "log2": lambda x: terms.scaled(terms.log(x), 1 / math.log(2)),
}


class Array(NamedTuple):
    """The data of a term that is read from a buffer."""

    key: Hashable
    name: str
    order: tuple[int | None, ...]
    """Its axes, as they lie in memory."""
    is_plain: bool
    """Whether it is read in boxes, in step with the arrays that it meets."""


class Denotation:
    def __init__(self, program: tile.ProgramOp):
        self.samples = Samples(program)
        self.axes = Axes(self.samples)
        self.masks = Masks(self.samples, self.axes)
        self.loops: dict[scf.ForOp, Recurrences] = {}
        self.bands: dict[tuple[Operation, int], Band] = {}
        """The selects that mask a band, each as a map and the number of its step."""
        self._terms: dict[SSAValue, Term] = {}
        self._edges: dict[tuple[Operation, int], int] = {}
        """For each select that masks, the operand that it keeps."""
        for op in program.walk():
            if isinstance(op, tile.MapOp):
                for place, step in enumerate(op.formula.data.steps):
                    self._find_mask(op, place, step)
        for name, arg in program.arguments.items():
            self._terms[arg] = make("number", data=name)
        self._block(program.body.block)

    def __getitem__(self, value: SSAValue) -> Term:
        return self._terms[value]

    def alias(self, new: SSAValue, old: SSAValue) -> None:
        """Tell of a new value that equals an old one."""
        self._terms[new] = self._terms[old]
        self.axes.alias(new, old)

    def _active(self, op: Operation) -> Integers:
        assert op.parent is not None
        return self.samples.active(op.parent)

    def _find_mask(self, op: tile.MapOp, place: int, step: Step) -> None:
        if not step.mnemonic.startswith("selp") or not isinstance(step.args[2], Input):
            return
        test = op.inputs[step.args[2].index]
        for kept in (0, 1):
            if (filling := self._constant(op, step, step.args[1 - kept])) is None:
                continue
            found = self.masks.classify(test, op.result, self._active(op), not kept)
            if found is True or (found and filling < _PENALTY):
                self._edges[op, place] = kept
                if found is not True:
                    self.bands[op, place] = found
                return

    @staticmethod
    def _constant(op: tile.MapOp, step: Step, arg: Input | Constant | int) -> float | None:
        source = op.inputs[arg.index].owner if isinstance(arg, Input) else arg
        if not isinstance(source, tile.SplatOp | Constant):
            return None
        bits = source.bits if isinstance(source, Constant) else source.value.data.bits
        return decode(bits, as_float(operator(step.mnemonic).source))

    def _block(self, block: Block) -> list[Term]:
        for op in block.ops:
            if isinstance(op, scf.YieldOp | tile.YieldOp):
                return [self._operand(x) for x in op.operands]
            self._terms.update(zip(op.results, self._operation(op), strict=True))
        return []

    def _named_axes(self, value: SSAValue) -> set[Hashable]:
        names = self.axes.of(value) if tile.is_block_tile(value) else ()
        return {name for name in names if name is not None}

    def _operand(self, value: SSAValue, user: SSAValue | None = None) -> Term:
        """An index has no axes of its own, and takes those of the result that it goes into."""
        term = self._terms[value]
        if term.head != "index" or user is None or not tile.is_block_tile(value):
            return term
        names = zip(self.axes.of(user), shape_of(value), strict=False)
        return make("index", data=term.data, axes=term.axes | {x for x, size in names if size > 1})

    def _operation(self, op: Operation) -> Sequence[Term]:
        match op:
            case scf.ForOp():
                return self._loop(op)
            case scf.IfOp():
                return self._condition(op)
            case tile.GroupOp():
                return self._group(op)
            case tile.MapOp():
                return [self._map(op)]
            case tile.GemmOp():
                return [self._gemm(op)]
            case tile.ReduceOp():
                return [self._reduce(op)]
            case tile.ReadOp() | tile.GatherOp():
                return [self._array(self.axes.accesses[op])]
            case tile.SplatOp():
                return [number(decode(op.value.data.bits, element_of(op.result)))]
            case (
                tile.BroadcastOp()
                | tile.ReshapeOp()
                | tile.PermuteOp()
                | tile.TakeOp()
                | tile.ConcatOp()
            ):
                return [self._rearranged(op)]
            case _:
                return [self._index(result) for result in op.results]

    def _index(self, value: SSAValue) -> Term:
        if (constant := constant_index(value)) is not None:
            return number(constant)
        op, sources = value.owner, self.samples.sources(value)
        if (
            isinstance(op, tile.IndexOp)
            and not (sources or op.formula.data.axes)
            and all(isinstance(x, BlockArgument) for x in op.inputs)
        ):
            names = [self._terms[x].data for x in op.inputs]
            text = re.sub(r"x(\d+)", lambda found: names[int(found[1])], op.formula.data.text)
            return make("size", data=(text, int(self.samples.at(value, ()).flat[0])))
        return make("index", data=value, axes=[x for x in sources if isinstance(x, scf.ForOp)])

    def _array(self, access: Access) -> Term:
        names, displaced = self.axes.of(access.value), self.axes.displaced(access)
        order = tuple(names[place] for place in access.order if names[place] is not None)
        plain = access.is_plain and not access.indirect and not displaced
        loops = access.loops.union(*(window.loops for window in displaced))
        array = Array(self.axes.array(access), access.name, order, plain)
        return make("array", data=array, axes={*order, *loops})

    def _rearranged(self, op: Operation) -> Term:
        sources = op.operands[:1] if isinstance(op, tile.TakeOp) else op.operands
        args, names = [self._operand(x) for x in sources], self._named_axes(op.results[0])
        twice = len(names) < sum(
            not self.axes.is_part(op.results[0], n) and x is not None
            for n, x in enumerate(self.axes.of(op.results[0]))
        )
        if isinstance(op, tile.PermuteOp) and twice:
            return make("transposed", *args)
        if op not in self.axes.shuffles or (len(set(args)) == 1 and not args[0].axes):
            return args[0]
        loops = {axis for arg in args for axis in arg.axes if isinstance(axis, scf.ForOp)}
        return make("rearranged", *args, data=op, axes=names | loops | self._moving(sources))

    def _moving(self, values: Sequence[SSAValue]) -> set[Hashable]:
        """Return the loops that move any axis of some tiles."""
        places = ((x, n) for x in values for n in range(len(shape_of(x))))
        windows = (self.axes.window(*place) for place in places)
        return {loop for found in windows if found for loop in found[1].loops}

    def _map(self, op: tile.MapOp) -> Term:
        inputs, results = [self._operand(x, op.result) for x in op.inputs], list[Term]()
        for place, step in enumerate(op.formula.data.steps):
            kind = operator(step.mnemonic)
            types = map(kind.operand, range(len(step.args)))
            args = [
                number(decode(arg.bits, as_float(element) if kind.opcode == "selp" else element))
                if isinstance(arg, Constant)
                else inputs[arg.index]
                if isinstance(arg, Input)
                else results[arg]
                for arg, element in zip(step.args, types, strict=True)
            ]
            on_bits = [_holds_float(op, arg) and not is_float(kind.source) for arg in step.args]
            rounds = kind.opcode == "add" and step.args[1] == _HALF_OF_TF32 and on_bits[0]
            if kind.opcode in _ARITHMETIC and not rounds:
                args = [
                    make("bits_of", x) if raw else x for x, raw in zip(args, on_bits, strict=True)
                ]
            if rounds or _only_narrows(op, place):
                results.append(args[0])
            elif (kept := self._edges.get((op, place))) is None:
                results.append(step_term(step, args))
            else:
                band = self.bands.get((op, place))
                results.append(_masked(args[kept], band) if band else args[kept])
        return results[-1]

    def _span(
        self, value: SSAValue, place: int, order: Sequence[int | None], op: Operation
    ) -> tuple[Span, set[Hashable]]:
        """Return what a contraction of this axis covers, and the loops that it is a step of."""
        span = Span(self.axes.of(value)[place], tuple(order), shape_of(value)[place])
        if (found := self.axes.window(value, place)) is None:
            return span, set()
        low, high = covered = found[1].covered(found[0].active)
        loops: set[Hashable] = {loop for loop in loops_around(op) if loop in found[1].loops}
        return replace(span, covered=covered, count=found[1].size if loops else high - low), loops

    def _gemm(self, op: tile.GemmOp) -> Term:
        rows, columns = self.axes.of(op.result)[-2:]
        span, loops = self._span(op.a, -1, (rows, self.axes.of(op.a)[-1], columns), op)
        factors = [self._operand(op.a), self._operand(op.b)]
        term = contraction("matmul", span, factors, loops | ({span.axis} & {rows, columns}))
        for band in dict.fromkeys(self.bands.values()):
            if self.masks.lies_within(op.result, self._active(op), band):
                term = _masked(term, band)
        return add(self._operand(op.c), term)

    def _reduce(self, op: tile.ReduceOp) -> Term:
        reduction, source = op.reduction.data, op.inputs[0]
        head, inputs = reduction.combiner.replace("add", "sum"), list(map(self._operand, op.inputs))
        starts = [inputs.pop() for _ in range(reduction.seeds)]
        seeds = [terms.product(*starts)] if starts else []
        body = terms.product(*inputs)
        names = self.axes.of(source)
        span, loops = self._span(
            source, reduction.axis, tuple(dict.fromkeys(x for x in names if x is not None)), op
        )
        remains = self._named_axes(op.result) & {span.axis}
        span = replace(span, partial=bool(remains) and self.axes.is_part(source, reduction.axis))
        parts = list(_finished(body, head, span, remains))
        if None in parts or not parts:
            parts = [contraction(head, span, [body], loops | remains)]
        results = [part for part in parts if part]
        if head != "sum":
            return maximum(f"{head}imum", results + seeds)
        chains = math.prod(size for stage in reduction.order[1:] for size in stage[::2])
        return add(*results, *(terms.scaled(seed, chains) for seed in seeds))

    def _loop(self, op: scf.ForOp) -> list[Term]:
        counter, *args = op.body.block.args
        self._terms[counter] = make("index", data=counter, axes=[op])
        carried = [make("carried", data=arg, axes={op, *self._named_axes(arg)}) for arg in args]
        self._terms.update(zip(args, carried, strict=True))
        swept: dict[Hashable, Span] = {}
        for access in self.axes.accesses.values():
            for place, window in enumerate(access.windows):
                if (
                    window
                    and op in window.loops
                    and (axis := self.axes.of(access.value)[place]) is not None
                ):
                    low, high = covered = (
                        self.axes.window(access.value, place) or (access, window)
                    )[1].covered(access.active)
                    swept[axis] = Span(axis, (axis,), high - low, covered)
        initial = [self._operand(x) for x in op.iter_args]
        self.loops[op] = Recurrences(op, swept, carried, initial, self._block(op.body.block))
        return self.loops[op].results()

    def _condition(self, op: scf.IfOp) -> list[Term]:
        then = self._block(op.true_region.block)
        otherwise = self._block(op.false_region.block) if op.false_region.blocks else []
        results: list[Term] = []
        for result, *arms in zip(op.results, then, otherwise, strict=True):
            # Only the tiles on the diagonal need to be masked.
            for band in dict.fromkeys(self.bands.values()):
                for n, region in enumerate(op.regions):
                    if tile.is_block_tile(result) and self.masks.lies_within(
                        result, self.samples.active(region.block), band
                    ):
                        arms[n] = _masked(arms[n], band)
            results.append(select(self._operand(op.cond), *arms))
        return results

    def _prominence(self, value: SSAValue) -> tuple[int, int, list[str]]:
        """Order an idiom's operands: the largest, then the narrowest, then by their buffers."""
        held = tile.block_tile_of(value)
        names = [x.data.name for x in self[value].walk() if x.head == "array"]
        return -math.prod(held.shape), held.bits, sorted(names)

    def _group(self, op: tile.GroupOp) -> list[Term]:
        """Functions of single elements are known by name. Other idioms show in their terms."""
        results = self._block(op.body.block)
        if not isinstance(op, tile.IdiomOp):
            return results
        values = sorted(filter(tile.is_block_tile, outside_operands(op)), key=self._prominence)
        inputs = list(map(self._operand, values))
        inputs = [
            x for x in dict.fromkeys(inputs) if terms.as_number(x) is None and x.head != "index"
        ]
        kind, facts = op.meaning.data.kind, dict(op.meaning.data.facts)
        if isinstance(op, tile.DequantiseOp | tile.RopeOp):
            loops = {x for term in results for x in term.axes if isinstance(x, scf.ForOp)}
            return [
                make(kind, *inputs, data=self.axes.of(x), axes=self._named_axes(x) | loops)
                for x in op.results
            ]
        if "exponential" in facts and len(results) == 1:
            return [make("softmax_f", *inputs)]
        if not isinstance(op, tile.ActivationOp | tile.FunctionOp):
            return results
        inputs.sort(key=lambda x: not x.axes)
        if sum(bool(x.axes) for x in inputs) > 1 or results[0].head == "relu" or not inputs:
            return results
        x = terms.scaled(inputs[0], float(facts.get("factor", facts.get("steepness", 1))))
        extra = [number(float(facts["slope"]))] if "slope" in facts and not inputs[1:] else []
        term = _ALGEBRAIC[kind](x) if kind in _ALGEBRAIC else make(kind, x, *inputs[1:], *extra)
        return [
            add(
                terms.scaled(term, float(facts.get("scale", 1))),
                number(float(facts.get("shift", 0))),
            )
        ]


def _holds_float(op: tile.MapOp, arg: Input | Constant | int) -> bool:
    """Return whether a step's operand is the bits of a float, whatever type it was moved to."""
    if isinstance(arg, Constant):
        return False
    if isinstance(arg, Input):
        value = op.inputs[arg.index]
        if isinstance(source := value.owner, tile.MapOp) and not is_float(
            tile.block_tile_of(value).element
        ):
            return _holds_float(source, len(source.formula.data.steps) - 1)
        return is_float(tile.block_tile_of(value).element)
    step = op.formula.data.steps[arg]
    kind = operator(step.mnemonic)
    return is_float(kind.result) or (kind.opcode == "mov" and _holds_float(op, step.args[0]))


def _only_narrows(op: tile.MapOp, place: int) -> bool:
    """Return whether a step takes the bits that the map's narrow result keeps anyway."""
    step, *later = op.formula.data.steps[place:]
    whole = Constant(0), Constant((1 << tile.block_tile_of(op.result).bits) - 1)
    moves = all(x.mnemonic.startswith(("mov.", "cvt.u", "cvt.s")) for x in later)
    return step.mnemonic.startswith("bits.") and step.args[1:] == whole and moves


def _masked(term: Term, band: Band) -> Term:
    mask = make("mask", data=band, axes=band.axes)
    return term if mask in terms.addends(term) else add(term, mask)


def _finished(body: Term, head: str, span: Span, remains: set[Hashable]) -> Iterator[Term | None]:
    """Yield the whole for each partial result that a term is made of, and None for other parts."""
    if head == "sum":
        parts = [terms.scaled(x, c) for x, c in terms.addends(body).items()]
    else:
        parts = body.args if body.head == f"{head}imum" else [body]
    for part in parts:
        varying = [(x, n) for x, n in terms.split(part)[1].items() if span.axis in x.axes]
        x, exponent = varying[0] if len(varying) == 1 else (ZERO, 0)
        if exponent != 1 or x.head != head or not x.data.partial or x.data.axis != span.axis:
            yield None
            continue
        axes = (x.axes - {span.axis}) | remains
        whole = make(
            head, *x.args, data=replace(x.data, order=span.order, partial=span.partial), axes=axes
        )
        yield terms.product(terms.product(part, terms.power(x, -1)), whole)
