"""Which data steers a block program, and how far two faithful runs of it may drift apart."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import tile
from ...dialects.fragments import multiply_of
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Formula, Input, Operator, operator
from ...dialects.tile.program import is_integer

Read = tile.ReadOp | tile.GatherOp
Write = tile.WriteOp | tile.ScatterOp

_FRACTION_BITS = {
    "f64": 52, "f32": 23, "tf32": 10, "f16": 10, "bf16": 7,
    "e4m3": 3, "e2m3": 3, "e5m2": 2, "e3m2": 2, "e2m1": 1, "ue8m0": 0,
}  # fmt: skip
_EXACT = ("mov", "neg", "abs", "min", "max", "selp", "widen", "copysign")
_SUM_OF_ROUNDINGS = 256
"""Bounds what a long sum or an approximate function gathers, in roundings of its type."""
_COARSE = 2.0**-11
"""The error of `tanh.approx`, and of the sums of an fp8 wgmma."""


def buffer_of(op: Read | Write) -> BlockArgument:
    view = op.view.owner if isinstance(op, tile.ReadOp | tile.WriteOp) else op
    assert isinstance(view, tile.StridedViewOp | tile.GatherOp | tile.ScatterOp)
    assert isinstance(view.buffer, BlockArgument)
    return view.buffer


def element_moved(op: Read | Write) -> str:
    return tile.block_tile_of(op.tile if isinstance(op, Write) else op.result).element


def _feeds(value: SSAValue) -> list[SSAValue]:
    """Return the values that one is computed from, looking into and out of regions."""
    if isinstance(value, BlockArgument):
        loop = value.block.parent_op()
        carried = isinstance(loop, scf.ForOp) and value.index
        return [loop.results[value.index - 1]] if loop and carried else []
    op = value.owner
    assert isinstance(op, Operation)
    if not op.regions:
        return list(op.operands)
    place = op.results.index(value)
    ends = (block.last_op for region in op.regions for block in region.blocks)
    entering = [op.iter_args[place]] if isinstance(op, scf.ForOp) else op.operands
    return [*entering, *(end.operands[place] for end in ends if end)]


def _addresses(op: Operation) -> Iterable[SSAValue]:
    match op:
        case tile.StridedViewOp():
            return op.offset, *op.extents
        case tile.ReadOp() | tile.WriteOp():
            return op.corner
        case tile.GatherOp() | tile.ScatterOp():
            return filter(None, (op.offsets, op.mask))
        case scf.ForOp():
            return op.lb, op.ub, op.step
        case tile.AssumeOp():
            return op.operands
        case _:
            return ()


def _arguments_behind(program: tile.ProgramOp, values: Iterable[SSAValue]) -> set[str]:
    seen = set(values)
    work = list(seen)
    while work:
        fresh = set(_feeds(work.pop())) - seen
        seen |= fresh
        work += fresh
    return {name for name, arg in program.arguments.items() if arg in seen}


def steering_arguments(program: tile.ProgramOp) -> set[str]:
    """Return the arguments that addresses, masks of accesses, trip counts or assumptions use."""
    return _arguments_behind(program, (x for op in program.walk() for x in _addresses(op)))


def size_arguments(program: tile.ProgramOp) -> dict[str, bool]:
    """
    Return the integers that bound accesses or loops, unless less would make writes overlap. Each
    comes with whether it bounds a write.
    """
    bounding, spacing, written = set[str](), set[str](), set[str]()
    for op in program.walk():
        match op:
            case tile.StridedViewOp():
                bounds, steps = op.sizes, [op.offset, *op.strides]
                writes = any(isinstance(use.operation, Write) for use in op.result.uses)
            case tile.GatherOp() | tile.ScatterOp():
                bounds, steps = [op.mask] if op.mask else [], [op.offsets]
                writes = isinstance(op, Write)
            case scf.ForOp():
                bounds, steps, writes = [op.ub], [], False
            case _:
                continue
        own = _arguments_behind(program, bounds)
        bounding |= own
        if writes:
            written |= own
            spacing |= _arguments_behind(program, steps) - own
    sizes = bounding - spacing
    integers = (name for name, arg in program.arguments.items() if is_integer(arg))
    return {name: name in written for name in integers if name in sizes}


def rounding_unit(element: str) -> float:
    """Return the largest relative error of rounding to a type; for an integer, of its range."""
    return 2.0 ** -(_FRACTION_BITS[element] + 1 if is_float(element) else TYPE_BITS[element])


class Drift(NamedTuple):
    """What may part two runs that sum in other orders, fuse other products or approximate less."""

    typical: float = 0
    """The norm of the difference over the norm of the values."""
    step: float = 0
    """The coarsest rounding that may fall on either side."""
    jumps: bool = False
    """Whether an inexact number is compared or made an integer, which can change much."""

    @staticmethod
    def of(drifts: Iterable["Drift"]) -> "Drift":
        typical, step, jumps = zip(Drift(), *drifts, strict=True)
        return Drift(max(typical), max(step), any(jumps))

    def rounded(self, element: str) -> "Drift":
        """A share `typical / unit` of the elements lands on the other side, a whole unit away."""
        unit = rounding_unit(element)
        coarser = Drift(math.sqrt(self.typical * unit), unit, not is_float(element))
        return Drift.of([self, coarser]) if self.typical else self

    def computed(self, element: str) -> "Drift":
        """Return the drift after arithmetic in a type. Narrow ones are computed in f32."""
        if not is_float(element):
            return self
        own = _SUM_OF_ROUNDINGS * rounding_unit("f64" if element == "f64" else "f32")
        return Drift.of([self, Drift(own)]).rounded(element)


def _after_step(kind: Operator, drift: Drift) -> Drift:
    if kind.opcode in ("setp", "set"):
        return drift._replace(jumps=drift.jumps or bool(drift.typical))
    if kind.opcode == "cvt":
        whole = any(word in ("rni", "rzi", "rmi", "rpi") for word in kind.modifiers)
        return drift.rounded("u8" if whole else kind.result)
    if "approx" in kind.modifiers and (kind.opcode == "tanh" or kind.result != "f32"):
        drift = Drift.of([drift, Drift(_COARSE)])
    return drift if kind.opcode in _EXACT else drift.computed(kind.result)


def _after_formula(formula: Formula, inputs: Sequence[Drift]) -> Drift:
    results: list[Drift] = []
    for step in formula.steps:
        earlier = (results[arg] for arg in step.args if isinstance(arg, int))
        given = (inputs[arg.index] for arg in step.args if isinstance(arg, Input))
        results.append(_after_step(operator(step.mnemonic), Drift.of([*earlier, *given])))
    return results[-1]


def _after_gemm(op: tile.GemmOp, drift: Drift) -> Drift:
    instruction, result = op.product.data.instruction, tile.block_tile_of(op.result).element
    multiply = multiply_of(instruction)
    if multiply and multiply.a_type == "tf32":
        drift = drift.rounded("tf32")
    if multiply and multiply.a_type[0] == "e" and instruction.startswith("wgmma"):
        drift = Drift.of([drift, Drift(_COARSE)])
    if result == "f16":  # Each step of k rounds again.
        drift = Drift.of([drift, Drift(rounding_unit(result))])
    return drift.computed(result)


def _in_running_order(block: Block) -> Iterator[Operation]:
    """Yield each op after those in its regions, and loops twice for what they carry round."""
    for op in block.ops:
        for _ in range(2 if isinstance(op, scf.ForOp) else 1):
            for inner in (inner for region in op.regions for inner in region.blocks):
                yield from _in_running_order(inner)
            yield op


def output_drifts(program: tile.ProgramOp) -> dict[str, Drift]:
    """Estimate the drift of each buffer that a program writes."""
    found: dict[SSAValue, Drift] = {}

    def joined(values: Iterable[SSAValue]) -> Drift:
        return Drift.of(found[x] for x in values if x in found)

    for op in _in_running_order(program.body.block):
        for arg in op.parent.args if op.parent and not op.prev_op else ():
            loop = arg.block.parent_op()
            if isinstance(loop, scf.ForOp) and arg.index:
                found[arg] = joined([loop.iter_args[arg.index - 1], *_feeds(arg)])
        for result in op.results:
            drift = joined(_feeds(result))
            if isinstance(op, tile.MapOp):
                drift = _after_formula(op.formula.data, [joined([x]) for x in op.inputs])
            elif isinstance(op, tile.ReduceOp):
                drift = _after_step(operator(op.formula.data.steps[-1].mnemonic), drift)
            elif isinstance(op, tile.GemmOp):
                drift = _after_gemm(op, drift)
            elif isinstance(op, Read):
                drift = Drift.of([drift, joined([buffer_of(op)])])
            found[result] = drift
        if isinstance(op, Write):
            drift = joined([*op.operands, buffer_of(op)])
            element = element_moved(op)
            if op.update.data.combiner == "add" and is_float(element):
                drift = Drift.of([drift.computed(element), Drift(rounding_unit(element))])
            found[buffer_of(op)] = drift
    return {name: found[arg] for name, arg in program.arguments.items() if arg in found}
