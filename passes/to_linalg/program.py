"""A block program as two functions on memrefs: one for a block, and one for the grid."""

from collections.abc import Callable, Sequence
from functools import reduce

from xdsl.dialects import arith, cf, func, memref, scf, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    IntegerType,
    MemRefType,
    StringAttr,
    i8,
    i64,
)  # fmt: skip
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue

from ...dialects import ptx, tile
from ...dialects.tile.shapes import shape_of
from .indices import INDEX, as_index
from .scalars import NotExportable, Scalar, Scalars, element_of, scalar_type
from .tensors import Operand
from .tiles import Coordinate, Tiles, is_signed, long_axes, type_of

_ATOMIC_KINDS = {
    ("add", "f"): 0, ("add", "s"): 1, ("add", "u"): 1, ("max", "f"): 5, ("max", "s"): 6,
    ("max", "u"): 7, ("min", "f"): 9, ("min", "s"): 10, ("min", "u"): 11,
}  # fmt: skip
"""`AtomicRMWKind` as LLVM 22 numbers it, since xDSL holds only the number."""

_Access = tile.ReadOp | tile.WriteOp | tile.GatherOp | tile.ScatterOp


def _moved(op: _Access) -> SSAValue:
    return op.tile if isinstance(op, tile.WriteOp | tile.ScatterOp) else op.result


def _view(op: tile.ReadOp | tile.WriteOp) -> tile.StridedViewOp:
    if not isinstance(view := op.view.owner, tile.StridedViewOp):
        raise NotExportable("its view is chosen at run time")
    return view


def _buffer(op: _Access) -> SSAValue:
    return _view(op).buffer if isinstance(op, tile.ReadOp | tile.WriteOp) else op.buffer


def _argument_type(program: tile.ProgramOp, arg: BlockArgument) -> Attribute:
    """A buffer that is seen as several types, or as another than its own, is bytes."""
    if not isinstance(arg.type, tile.BufferType):
        return type_of(arg) if tile.is_block_tile(arg) else arg.type
    seen = {
        type_of(_moved(op))
        for op in program.walk()
        if isinstance(op, _Access) and _buffer(op) is arg
    }
    own = scalar_type(arg.type.data)
    return MemRefType(own if seen <= {own} else i8, [DYNAMIC_INDEX])


class _BlockExport(Tiles):
    def __init__(self, block: Block, values: dict[SSAValue, Operand], grid: Sequence[SSAValue]):
        super().__init__(block, values)
        self.grid = grid
        """The grid's three sizes, and then the block's three coordinates."""

    def nested(self, block: Block) -> "_BlockExport":
        return _BlockExport(block, self.values, self.grid)

    def export(self, block: Block) -> Sequence[SSAValue]:
        """Export a block's ops, and return what it yields."""
        for op in block.ops:
            if isinstance(op, scf.YieldOp | tile.YieldOp):
                return op.operands
            try:
                self._operation(op)
            except NotExportable as cause:
                raise ptx.error_at(op, f"cannot export this {op.name}: {cause}") from None
        return ()

    def _operation(self, op: Operation) -> None:
        match op:
            case arith.ConstantOp():
                self.define(op.result, self.code.add(op.clone()))
            case tile.BlockIdOp() | tile.GridSizeOp():
                self.define(
                    op.result, self.grid[op.along.data.axis + 3 * isinstance(op, tile.BlockIdOp)]
                )
            case tile.SplatOp():
                self.values[op.result] = Operand(
                    self.code.from_bits(op.value.data.bits, type_of(op.result)), ()
                )
            case tile.BroadcastOp():
                self.values[op.result] = self.values[op.source]
            case tile.ReshapeOp():
                self.define(op.result, self.dense(op.source))
            case tile.GroupOp():
                yielded = self.export(op.body.block)
                self.values.update(zip(op.results, (self.values[x] for x in yielded), strict=True))
            case tile.StridedViewOp():
                pass
            case tile.IndexOp():
                self.index(op)
            case tile.MapOp():
                self.map(op)
            case tile.PermuteOp():
                self.permute(op)
            case tile.TakeOp():
                self.take(op)
            case tile.ConcatOp():
                self.concat(op)
            case tile.GemmOp():
                self.gemm(op)
            case tile.ReduceOp():
                self.reduce(op)
            case tile.AssumeOp():
                self._assume(op)
            case tile.ReadOp() | tile.GatherOp():
                self._load(op)
            case tile.WriteOp() | tile.ScatterOp():
                self._store(op)
            case scf.ForOp():
                self._loop(op)
            case scf.IfOp():
                self._condition(op)
            case _:
                raise NotExportable("it does not belong in a block program")

    def _region(self, source: Block, target: Block) -> Region:
        inner = self.nested(target)
        for old, new in zip(source.args, target.args, strict=True):
            inner.define(old, new)
        target.add_op(scf.YieldOp(*map(inner.dense, inner.export(source))))
        return Region(target)

    def _finish(self, op: Operation, new: Operation) -> None:
        self.code.block.add_op(new)
        for old, result in zip(op.results, new.results, strict=True):
            self.define(old, result)

    def _loop(self, op: scf.ForOp) -> None:
        lower, upper, step, *initial = map(self.dense, op.operands)
        body = self._region(op.body.block, Block(arg_types=[INDEX, *(x.type for x in initial)]))
        self._finish(op, scf.ForOp(lower, upper, step, initial, body))

    def _condition(self, op: scf.IfOp) -> None:
        arms = [self._region(x.block, Block()) if x.blocks else Region() for x in op.regions]
        last = arms[0].block.last_op
        assert last is not None
        self._finish(op, scf.IfOp(self.dense(op.cond), last.operand_types, arms[0], arms[1]))

    def _for_each(
        self, shape: Sequence[int], body: Callable[[Scalars, Sequence[SSAValue]], None]
    ) -> None:
        """Run a body for each coordinate, in row-major order."""
        code, place, blocks = Scalars(self.code.block), list[SSAValue](), list[Block]()
        for size in shape:
            if size == 1:
                place.append(code.number(0, INDEX))
                continue
            bounds = [code.number(n, INDEX) for n in (0, size, 1)]
            blocks.append(inner := Block(arg_types=[INDEX]))
            code.block.add_op(scf.ForOp(bounds[0], bounds[1], bounds[2], [], inner))
            code = Scalars(inner)
            place.append(inner.args[0])
        body(code, place)
        for block in blocks:
            block.add_op(scf.YieldOp())

    @staticmethod
    def _element(code: Scalars, held: Operand, place: Sequence[SSAValue]) -> SSAValue:
        if not held.axes:
            return held.value
        return code.add(
            tensor.ExtractOp(held.value, [place[n] for n in held.axes], element_of(held.value))
        )

    def _assume(self, op: tile.AssumeOp) -> None:
        def body(code: Scalars, place: Sequence[SSAValue]) -> None:
            holds = self._element(code, self.values[op.condition], place)
            code.block.add_op(
                cf.AssertOp(holds, "the arguments break an assumption of the decompiled program")
            )

        self._for_each(shape_of(op.condition) if tile.is_block_tile(op.condition) else (), body)

    def _memory(self, op: _Access) -> SSAValue:
        """Return the buffer as a memref of the type that is moved."""
        buffer, kind, code = self.values[_buffer(op)].value, type_of(_moved(op)), self.code
        if kind.bitwidth < 8:
            raise NotExportable("its elements are parts of bytes")
        if buffer.type == MemRefType(kind, [DYNAMIC_INDEX]):
            return buffer
        zero = code.number(0, INDEX)
        size = code.add(memref.DimOp(buffer, zero))
        count = code.add(arith.DivUIOp(size, code.number(kind.bitwidth // 8, INDEX)))
        return code.add(memref.ViewOp(buffer, zero, [count], MemRefType(kind, [DYNAMIC_INDEX])))

    def _locate(
        self, op: _Access, code: Scalars, coordinate: Coordinate
    ) -> tuple[SSAValue, SSAValue | None]:
        """Return an element's offset, and whether it is moved, if that is in question."""
        place = list(map(coordinate, range(len(shape_of(_moved(op))))))
        if isinstance(op, tile.GatherOp | tile.ScatterOp):
            offset = self._element(code, self.values[op.offsets], place)
            inside = op.mask and self._element(code, self.values[op.mask], place)
            return as_index(code, offset, is_signed(op.offsets)), inside
        view, tests = _view(op), list[SSAValue]()
        offset = self.dense(view.offset)
        for own, *values in zip(place, op.corner, view.sizes, view.strides, strict=True):
            corner, size, stride = map(self.dense, values)
            index = code.add(arith.AddiOp(corner, own))
            tests.append(code.add(arith.CmpiOp(index, size, "slt")))
            offset = code.add(arith.AddiOp(offset, code.add(arith.MuliOp(index, stride))))
        return offset, reduce(lambda a, b: code.add(arith.AndIOp(a, b)), tests) if tests else None

    def _load(self, op: tile.ReadOp | tile.GatherOp) -> None:
        memory, kind = self._memory(op), type_of(op.result)

        def body(code: Scalars, _: Sequence[SSAValue], coordinate: Coordinate) -> SSAValue:
            offset, inside = self._locate(op, code, coordinate)
            load = memref.LoadOp.get(memory, [offset])
            if inside is None:
                return code.add(load)
            fill = scf.YieldOp(code.from_bits(op.fill.data.bits, kind))
            return code.add(scf.IfOp(inside, [kind], [load, scf.YieldOp(load)], [fill]))

        self.generic(op.result, (), long_axes(shape_of(op.result)), body)

    def _store(self, op: tile.WriteOp | tile.ScatterOp) -> None:
        memory, held, combiner = self._memory(op), self.typed(op.tile), op.update.data.combiner

        def body(code: Scalars, place: Sequence[SSAValue]) -> None:
            offset, inside = self._locate(op, code, place.__getitem__)
            value = self._element(code, held, place)
            if combiner:
                store = _atomic(combiner, op.tile, value, memory, offset)
            else:
                store = memref.StoreOp.get(value, memory, [offset])
            code.block.add_op(scf.IfOp(inside, [], [store, scf.YieldOp()]) if inside else store)

        self._for_each(shape_of(op.tile), body)


def _atomic(
    combiner: str, stored: SSAValue, value: SSAValue, memory: SSAValue, offset: SSAValue
) -> Operation:
    kind: Scalar = type_of(stored)
    family = "f" if not isinstance(kind, IntegerType) else "s" if is_signed(stored) else "u"
    properties = {"kind": IntegerAttr(_ATOMIC_KINDS[combiner, family], i64)}
    return memref.AtomicRMWOp(
        operands=[value, memory, [offset]], result_types=[kind], properties=properties
    )


def _named(names: Sequence[str]) -> ArrayAttr[DictionaryAttr]:
    return ArrayAttr(DictionaryAttr({"ptx.name": StringAttr(name)}) for name in names)


def export_program(program: tile.ProgramOp, name: str, block_name: str) -> list[func.FuncOp]:
    try:
        types = [_argument_type(program, arg) for arg in program.body.block.args]
    except NotExportable as cause:
        raise ptx.error_at(program, f"cannot export this {program.name}: {cause}") from None
    names = [
        *program.signature.data.names,
        *(f"{kind}.{axis}" for kind in ("grid", "block") for axis in "xyz"),
    ]
    block = Block(arg_types=[*types, *[INDEX] * 6])
    values: dict[SSAValue, Operand] = {
        old: Operand(new, ()) for old, new in zip(program.body.block.args, block.args, strict=False)
    }
    _BlockExport(block, values, block.args[-6:]).export(program.body.block)
    block.add_op(func.ReturnOp())

    code, each = Scalars(Block(arg_types=block.arg_types[:-3])), Block(arg_types=[INDEX] * 3)
    each.add_ops([func.CallOp(block_name, [*code.block.args, *each.args], []), scf.ReduceOp()])
    zeros, ones = ([code.number(n, INDEX)] * 3 for n in (0, 1))
    code.block.add_ops(
        [scf.ParallelOp(zeros, code.block.args[-3:], ones, Region(each)), func.ReturnOp()]
    )
    return [
        func.FuncOp(
            symbol, (body.arg_types, []), Region(body), arg_attrs=_named(names[: len(body.args)])
        )
        for symbol, body in ((block_name, block), (name, code.block))
    ]
