"""One region as a `func.func`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir import Region as Body

from ...analyses.symbolic.addresses import Addresses
from ...dialects import ptx, tile
from ...dialects.tile.formula import Input, operator
from .elements import Elements, Frame, Held, Port
from .products import export_product
from .reductions import export_reduction
from .regions import Computing, Region, origins
from .scalars import NotExportable, Scalar, Scalars, element_of, scalar_type
from .tensors import Operand


@dataclass(frozen=True)
class Export:
    function: func.FuncOp
    arguments: list[Port]
    results: list[Port]


def _best_frame(elements: Elements, value: SSAValue, inputs: Sequence[Held]) -> Frame:
    """For what is made of these inputs: the frame of one, which then need not be rearranged."""
    own = elements.plain_frame(value, *(held.index for held in inputs))
    for held in sorted(inputs, key=lambda held: held.source.is_open):
        frame = held.frame
        if len(frame.shape) == len(own.shape) and frame.reorders(own) and frame.layout:
            return frame
    return own


def _export_formula(elements: Elements, op: tile.MapOp | tile.ConvertOp) -> None:
    formula, layout = op.formula.data, tile.layout_of(op.result)
    if isinstance(op, tile.ConvertOp):
        inputs = [elements.of(op.source)]
    else:
        inputs = [elements.in_order(x, layout) for x in op.inputs]
    frame = _best_frame(elements, op.result, inputs)
    uses: dict[int, Scalar] = {
        arg.index: scalar_type(operator(step.mnemonic).operand(place))
        for step in reversed(formula.steps)
        for place, arg in enumerate(step.args)
        if isinstance(arg, Input)
    }
    operands: list[Operand] = [
        elements.code.arranged(
            elements.tensor(held.source, uses.get(number)), frame.taken_from(held.frame.index)
        )
        for number, held in enumerate(inputs)
    ]

    def body(scalars: Scalars, values: Sequence[SSAValue]) -> SSAValue:
        kind = scalar_type(tile.tile_of(op.result).element)
        return scalars.read_as(scalars.evaluate(formula, values), kind)

    elements.define(op.result, elements.code.elementwise(frame.shape, operands, body), frame)


def _export_transpose(elements: Elements, op: tile.TransposeOp) -> None:
    held, layout = elements.of(op.source), tile.layout_of(op.result)
    rows, columns = layout.shape
    # Each warp transposes its own matrix.
    warps = np.arange(elements.threads)[:, None] // layout.threads
    lanes = np.arange(elements.threads) % layout.threads
    places = np.zeros((elements.threads // layout.threads, columns, rows), np.int64)
    source = np.array(tile.layout_of(op.source).coordinates())[lanes]
    places[warps, source[..., 0], source[..., 1]] = held.index
    result = np.array(layout.coordinates())[lanes]
    elements.alias(op.result, Held(held.source, places[warps, result[..., 1], result[..., 0]]))


def _export(elements: Elements, op: Computing) -> None:
    if isinstance(op, tile.ProductOp):
        export_product(elements, op)
    elif isinstance(op, tile.ReduceOp):
        export_reduction(elements, op)
    elif isinstance(op, tile.TransposeOp):
        _export_transpose(elements, op)
    else:
        assert isinstance(op, tile.MapOp | tile.ConvertOp)
        _export_formula(elements, op)


def _describe(port: Port, op: Operation | None) -> DictionaryAttr:
    """Where a tensor comes from or goes, and which thread holds which of its elements."""
    facts: dict[str, Attribute] = {}
    if isinstance(op, tile.LoadOp | tile.StoreOp):
        facts["ptx.via"] = StringAttr(op.access.data.instruction)
    else:
        shared = isinstance(op, tile.DescriptorsOp)
        facts["ptx.via"] = StringAttr("descriptors" if shared else "registers")
    if op and (line := ptx.position(op).line):
        facts["ptx.line"] = IntegerAttr(line, i64)
    if not isinstance(op, tile.DescriptorsOp) and (layout := port.frame.layout):
        facts["ptx.layout"] = StringAttr(str(layout))
    return DictionaryAttr(facts)


def _threads(region: Region) -> int:
    values = [x for op in region.ops for x in (op.result, *op.operands)]
    values += [origin for value in values for origin in origins(value)]
    return max(tile.layout_of(x).threads for x in (*values, *region.outputs) if tile.is_tile(x))


def export_region(region: Region, name: str, addresses: Addresses) -> Export:
    elements = Elements(_threads(region), addresses)
    results: list[Port] = []
    returned: list[SSAValue] = []
    op: Operation = region.ops[0]
    try:
        for op in region.ops:
            _export(elements, op)
        for value, op in region.outputs.items():  # noqa: B007
            held, frame = elements.of(value), _best_frame(elements, value, [elements.of(value)])
            returned.append(elements.matrix(held, frame, element_of(elements.tensor(held.source))))
            results.append(Port(value, frame))
    except NotExportable as cause:
        raise ptx.error_at(op, f"cannot export this {op.name}: {cause}") from None

    block = elements.code.block
    block.add_op(func.ReturnOp(*returned))
    makers = [port.value.owner for port in elements.arguments]
    function = func.FuncOp(
        name,
        (block.arg_types, [value.type for value in returned]),
        Body(block),
        arg_attrs=ArrayAttr(
            _describe(port, maker if isinstance(maker, Operation) else None)
            for port, maker in zip(elements.arguments, makers, strict=True)
        ),
        res_attrs=ArrayAttr(_describe(port, region.outputs[port.value]) for port in results),
    )
    return Export(function, elements.arguments, results)
