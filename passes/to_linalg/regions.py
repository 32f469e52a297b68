"""Which tile ops make up each exported function, and which of their values are needed outside."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from xdsl.ir import Operation, OpResult, SSAValue

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.union_find import UnionFind, grouped
from ...dialects import ptx, tile

Computing = tile.FormulaOp | tile.ProductOp | tile.TransposeOp
"""The ops that a range chooses. Views, casts and loads go wherever they are needed."""


@dataclass
class Region:
    ops: list[Computing]
    """Each after those that it needs."""
    outputs: dict[SSAValue, Operation] = field(default_factory=dict[SSAValue, Operation])
    """The tiles that are needed outside, each with the store that takes it or else its maker."""


def ungrouped(value: SSAValue) -> SSAValue:
    """For the result of an epilogue or idiom, the value that its body yields."""
    while isinstance(value, OpResult) and isinstance(value.op, tile.GroupOp):
        last = value.op.body.block.last_op
        assert last is not None
        value = last.operands[value.index]
    return value


def held_in(register: SSAValue, bits: int) -> tuple[SSAValue, range] | None:
    """The tile, and the numbers of its elements of this width, that a register was cast from."""
    register = ungrouped(register)
    if not isinstance(register, OpResult) or not isinstance(
        cast := register.op, tile.ToRegistersOp
    ):
        return None
    if tile.tile_of(cast.tile).bits != bits:
        return None
    start = sum(map(ptx.width, cast.registers[: register.index])) // bits
    return cast.tile, range(start, start + ptx.width(register) // bits)


def cast_from(value: SSAValue) -> list[tuple[SSAValue, range]]:
    """The parts of other tiles that a register, cast or concat is made of, if it all is."""
    if isinstance(value.owner, tile.ConcatOp):
        return [(part, range(number, number + 1)) for part, number in value.owner.picks]
    if isinstance(value.owner, tile.FromRegistersOp):
        parts = [held_in(register, tile.tile_of(value).bits) for register in value.owner.registers]
    else:
        parts = [] if tile.is_tile(value) else [held_in(value, ptx.width(value))]
    return [part for part in parts if part] if all(parts) else []


def origins(value: SSAValue) -> list[SSAValue]:
    """The values that this one only rearranges."""
    value = ungrouped(value)
    if isinstance(value.owner, tile.ViewOp):
        return origins(value.owner.source)
    sources = dict.fromkeys(source for source, _ in cast_from(value))
    return [origin for source in sources for origin in origins(source)] or [value]


def _operations(function: ptx.FuncOp) -> Iterator[Operation]:
    for block in ControlFlow(function).order:
        for op in block.walk():
            if not isinstance(op, tile.GroupOp | tile.YieldOp):
                yield op


def _needs(op: Operation, chosen: bool) -> Iterator[SSAValue]:
    """The tiles that an op takes other than as tensors of its own function."""
    if isinstance(op, tile.ViewOp | tile.ConcatOp | tile.ToRegistersOp):
        return
    if isinstance(op, tile.FromRegistersOp) and cast_from(op.result):
        return
    for operand in map(ungrouped, op.operands):
        if chosen and (tile.is_tile(operand) or cast_from(operand)):
            continue
        if isinstance(operand.owner, tile.ToRegistersOp):
            yield ungrouped(operand.owner.tile)
        elif tile.is_tile(operand):
            yield operand


def find_regions(function: ptx.FuncOp, in_range: Callable[[Operation], bool]) -> list[Region]:
    """Ops belong together if one takes a tile from the other, or both take the same."""
    everything = list(_operations(function))
    chosen = [op for op in everything if isinstance(op, Computing) and in_range(op)]
    sets = UnionFind[SSAValue]()
    for op in chosen:
        for origin in (origin for operand in op.operands for origin in origins(operand)):
            if tile.is_tile(origin) and not isinstance(origin.owner, tile.SplatOp):
                sets.join(op.result, origin)
    regions = [Region(ops) for ops in grouped(chosen, lambda op: sets.find(op.result))]
    home: dict[object, Region] = {op: region for region in regions for op in region.ops}

    for op in everything:
        for value in _needs(op, op in home):
            sources = origins(value)
            for source in sources:
                if source.owner not in home:
                    continue
                outputs = home[source.owner].outputs
                if isinstance(op, tile.StoreOp) and len(sources) == 1:
                    outputs[value] = op
                else:
                    assert isinstance(source, OpResult)
                    outputs.setdefault(source, source.op)
    return regions
