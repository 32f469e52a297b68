"""From traces to a program: one body for each class of blocks that take the same path."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...analyses.trace.elements import Elements, element_of
from ...analyses.trace.graph import Array, Trace
from ...dialects import tile
from .builder import Builder, Rule
from .choices import Choices, Retry, refuse
from .cones import factor_bytes
from .elementwise import index_tile, step
from .emit import INDEX, Emitter
from .facts import essential
from .fields import unpacked
from .indices import Indices, Requirement
from .loops import Loops
from .mixtures import mask, mixture, repetition
from .moments import Moments
from .paths import Paths, strongest
from .periods import divides_counter
from .polynomials import ONE, Poly, at_least_zero, is_zero, negated
from .products import product
from .reads import read
from .recurrences import carried_value, loop_result
from .reductions import reduction
from .remainders import join_remainders
from .setting import Buffer, Scalar, Setting
from .stores import effects
from .values import Effect

_ENOUGH_ITERATIONS = 4


def _rules() -> Sequence[Rule]:
    """Return the ways to build a tile, in the order in which they are tried."""
    shared = (index_tile, repetition, carried_value, loop_result, unpacked, mask, mixture)
    return (*shared, read, product, Moments(), reduction, step)


@dataclass
class Body:
    """What the blocks do that take the path of one trace."""

    builder: Builder
    effects: list[Effect]

    @cached_property
    def conditions(self) -> list[Poly]:
        """What must hold for a block to take that path."""
        indices, given = self.builder.indices, self.builder.paths.given
        symbols = indices.setting.symbols
        pins = [
            is_zero(symbols[name] - indices.setting.given(name))
            for name in symbols
            if name in indices.choices.pinned
        ]
        needed = strongest(given.tidy(p) for p in indices.requirements)
        return [*pins, *essential(needed, given)]

    @property
    def choice(self) -> Poly:
        """The conditions that depend on the block."""
        return math.prod((p for p in self.conditions if p.depends_on("block")), start=ONE)

    def stands_for_whole_run(self) -> bool:
        """Return whether the program has every iteration of the loops that the trace cut short."""
        indices, rolled = self.builder.indices, self.builder.loops.rolled
        open_loops = {x.loop for x in rolled if x.trips.terms}
        cut = indices.elements.trace.shortened
        whole = cut <= open_loops and cut.isdisjoint(x.loop for x in rolled if not x.trips.terms)
        return not cut or (whole and all(indices.value_of(p) != 0 for p in self.conditions))

    def covers(self, blocks: Array) -> Array:
        """Return which of the launch's blocks take this path, or do nothing at all."""
        values = self.builder.setting.values(blocks)
        guard = math.prod(self.builder.paths.guards, start=ONE)
        if any(p.depends_on("data") for p in (guard, self.choice)):
            return np.ones(len(blocks), np.bool_)
        flags = (self.choice.evaluate(values) != 0) | (guard.evaluate(values) == 0)
        return np.broadcast_to(flags, blocks.shape)


def shows_its_loops(trace: Trace) -> bool:
    """Return False if branches differ between blocks, and no loop among them has run for long."""
    numbers, from_block = trace.node_numbers(), np.zeros(len(trace.nodes), np.bool_)

    def depends(references: Array) -> bool:
        return bool(from_block[numbers[element_of(references[references >= 0])]].any())

    for node in trace.nodes:
        own = node.data or node.name.startswith("%ctaid")
        from_block[node.time] = own or any(map(depends, node.args))
    branches = (x for x in trace.conditions if x.loop or not x.guards_rest)
    counts = [x.iterations[-1][1] + 1 if x.loop else 0 for x in branches if depends(x.predicates)]
    return not counts or max(counts) >= _ENOUGH_ITERATIONS


def raise_trace(trace: Trace, setting: Setting, block: int, choices: Choices) -> Body | None:
    """Return None if the trace has cut a loop short whose iterations are all needed."""
    for op, reason in trace.gaps:
        refuse(op, reason)
    elements = Elements(trace, factor_bytes)
    # A loop that ran once stays as it ran.
    repeated = {x.loop for x in trace.conditions if x.loop and x.iterations[-1][1]}
    choices.frozen.update(x.loop for x in trace.conditions if x.loop and x.loop not in repeated)
    # Only some choices change the polynomials, which take longest to find.
    known: tuple[object, Indices, dict[Poly, Requirement]] | None = None
    while True:
        if not trace.shortened.isdisjoint(choices.unrolled | choices.frozen):
            return None
        try:
            sets = choices.pinned, choices.frozen, choices.unrolled, *choices.twins.values()
            key = [*map(len, sets)]
            if not known or known[0] != key:
                known = None
                indices = Indices(elements, setting, block, choices)
                known = key, indices, indices.requirements
            indices = known[1]
            indices.requirements = dict(known[2])
            builder = Builder(Paths(indices, Loops(indices)), _rules())
            found = effects(builder)
            builder.finish()
            join_remainders(builder)
            for carried in builder.carried.values():
                if carried.is_read and carried.start is None and not builder.starts_at_zero:
                    choices.peel_or_unroll(carried.loop.loop)
            for loop in builder.loops.rolled:
                (loop.bound,) = _with_data(builder, [loop.trips])
                if not loop.shows_period and divides_counter(loop.loop):
                    indices.require(at_least_zero(-loop.trips + loop.count))
            body = Body(builder, found)
            _with_data(builder, body.conditions)  # This too may ask for another attempt.
            return body if body.stands_for_whole_run() else None
        except Retry:
            continue


def _argument_type(argument: Scalar | Buffer) -> Attribute:
    if isinstance(argument, Buffer):
        return tile.BufferType(argument.element)
    return INDEX if argument.is_index else tile.block_type(argument.element)


def _with_data(builder: Builder, conditions: Sequence[Poly]) -> list[Poly]:
    """Replace the atoms that stand for elements of data by the values of the program."""
    general, found = builder.generaliser((), ()), list[Poly]()
    for p in conditions:
        found.append(general.with_operands(p))
    builder.finish()
    return found


def _emit(
    body: Body, block: Block, arguments: dict[str, SSAValue], chosen: Poly, stated: set[Poly]
) -> None:
    builder = body.builder
    common = [p for p in body.conditions if not p.depends_on("block") and p not in stated]
    stated.update(common)
    *assumed, guard = _with_data(builder, [*common, math.prod(builder.paths.guards, start=chosen)])
    outer = Emitter(block, arguments)
    for condition in assumed:
        block.add_op(tile.AssumeOp.of([outer.condition(condition)], []))
    inner = Block() if guard != ONE else block
    emitter = Emitter(inner, arguments, builder.carried.values(), body.effects)
    emitter.in_place = bool(builder.elements.in_place_stores)
    condition = outer.condition(guard) if guard != ONE else None
    emitter.emit_effects()
    if condition:
        inner.add_op(scf.YieldOp())
        block.add_op(scf.IfOp(condition, [], Region(inner)))


def program_of(bodies: Sequence[Body], setting: Setting, exact: bool) -> tile.ProgramOp:
    block = Block(arg_types=map(_argument_type, setting.arguments.values()))
    arguments: dict[str, SSAValue] = dict(zip(setting.arguments, block.args, strict=True))
    remaining = math.prod((negated(body.choice) for body in bodies), start=ONE)
    if remaining.terms:
        guard = math.prod(bodies[0].builder.paths.guards, start=ONE)
        (covered,) = _with_data(bodies[0].builder, [negated(remaining * guard)])
        block.add_op(tile.AssumeOp.of([Emitter(block, arguments).condition(covered)], []))
    remaining, stated = ONE, set[Poly]()
    for body in bodies:
        _emit(body, block, arguments, remaining * body.choice if bodies[1:] else ONE, stated)
        remaining *= negated(body.choice)
    examples = tuple(
        x.shape if isinstance(x, Buffer) else (x.value if x.is_index else x.bits,)
        for x in setting.arguments.values()
    )
    exact = exact and all(body.builder.exact for body in bodies)
    signature = tile.Signature(setting.kernel, tuple(arguments), setting.grid, examples, exact)
    return tile.ProgramOp.of([], [], signature, regions=[Region(block)])
