"""Prints the ops of a block program as the statements of a Triton kernel."""

from __future__ import annotations

import ast
from collections.abc import Collection, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ...analyses.program.indices import constant_indices
from ...analyses.program.ranges import Ranges, result_shape
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import Formula, Input, Step, operator
from ...dialects.tile.shapes import shape_of
from ...dialects.tile.types import block_tile_of, is_block_tile
from ..program.code import Code, binary, call, integer, joint_shape, tuple_of
from ..program.indices import IndexWriter
from ..program.names import buffer_name
from ..program.steps import Unprintable
from ..program.tiles import Functions, TilePrinter
from . import shapes
from .elements import cast, constant, dtype, reinterpreted, strong
from .products import write_product, write_reduction
from .shapes import along, arange, conjunction, padded, shaped, unpadded
from .steps import repeats_operands, short_shift, write_step

WITHOUT_FUNCTION = tile.BiasOp | tile.MaskOp
"""The idioms that take one expression."""
_ACCESSES = tile.ReadOp | tile.WriteOp | tile.GatherOp | tile.ScatterOp
_UNBOUNDED = (1 << 31) - 1
"""No index of 32 bits reaches a size as large as this."""


@dataclass
class Indices(IndexWriter):
    op: tile.IndexOp
    printer: TritonPrinter

    @property
    def ranges(self) -> Ranges:
        return self.printer.ranges

    def coordinate(self, axis: int) -> Code:
        line = self.printer.coordinates(self.shape[axis], axis, len(self.shape))
        return cast(line, "s64").typed("index") if self.ranges.is_wide(self.op) else line

    def function(self, name: str, args: list[Code]) -> Code:
        if name != "where" or any(arg.shape for arg in args):
            return super().function(name, args)
        element = "pred" if args[1].element == args[2].element == "pred" else "index"
        return call("tl.where", self.condition(args[0]), *args[1:], element=element)

    def tile_function(self, name: str, args: Sequence[Code]) -> Code:
        return call("tl.where" if name == "where" else f"tl.{name}imum", *args)

    def table(self, entries: Sequence[Code], index: Code) -> Code:
        return replace(call("lookup", tuple_of(entries), index), shape=joint_shape(index, *entries))

    def ceiling_division(self, dividend: Code, divisor: Code) -> Code:
        return call("tl.cdiv", dividend, divisor)

    def number(self, code: Code) -> Code:
        return cast(code, "s32").typed("index") if code.element == "pred" else code

    def operation(self, left: Code, symbol: str, right: Code) -> Code:
        if left.element == right.element == "pred" and symbol in "&|^":
            return binary(left, symbol, right, "pred")
        return binary(self.number(left), symbol, self.number(right))

    def write(self, node: ast.expr) -> Code:
        match node:
            case ast.Subscript(ast.Tuple(items), place):
                return self.table([self.write(x) for x in items], self.number(self.write(place)))
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as symbol, right) if (
                self.ranges.of_part(self.op, left).low < 0
            ):
                # Triton's division rounds toward zero.
                a, b, divides = (
                    self.write(left),
                    self.write(right),
                    isinstance(symbol, ast.FloorDiv),
                )
                if b.bits is None or b.bits.bit_count() != 1:
                    return call("floor_div" if divides else "floor_mod", a, b)
                if divides:
                    return binary(a, ">>", integer(b.bits.bit_length() - 1))
                return binary(a, "&", integer(b.bits - 1))
            case _:
                return super().write(node)


def _buffer_of(access: Operation) -> SSAValue:
    place = access.operands[isinstance(access, tile.WriteOp | tile.ScatterOp)]
    return place.owner.buffer if isinstance(place.owner, tile.StridedViewOp) else place


def conflicting_accesses(program: tile.ProgramOp) -> set[Operation]:
    """Return the accesses that must wait for other threads' earlier accesses to their buffer."""
    accesses = [op for op in program.walk() if isinstance(op, _ACCESSES)]
    found: set[Operation] = set()
    for place, op in enumerate(accesses):
        # In a loop, what follows an access also comes before it.
        later = [x for x in accesses[place + 1 :] if _outermost(x) is _outermost(op)]
        others = (x for x in (*accesses[:place], *later) if _buffer_of(x) is _buffer_of(op))
        if any(not (x.results and op.results) for x in others):
            found.add(op)
    return found


def _outermost(op: Operation) -> Operation:
    parent = op.parent_op()
    return op if parent is None or isinstance(parent, tile.ProgramOp) else _outermost(parent)


class TritonPrinter(TilePrinter):
    language = "Triton"

    def __init__(self, functions: Functions, skipped: Collection[Operation] = ()):
        super().__init__(functions, skipped)
        self.exact = True
        """Whether fp8 products keep the rounding of `mma.sync`."""
        self.ordered = True
        """Whether sums keep their order."""
        self.ranges = Ranges()
        self.instructions: dict[str, str] = {}
        """The sources of the functions that stand for instructions, by name."""
        self.conflicting: Collection[Operation] = ()
        self.waits_after_stores = False
        self._views: dict[SSAValue, tuple[Code, list[Code], list[Code]]] = {}
        self._lines: dict[object, Code] = {}
        """The vectors of indices that have names, as far as they are in scope."""

    def function_printer(self) -> Self:
        inner = super().function_printer()
        inner.exact, inner.ranges, inner.instructions = self.exact, self.ranges, self.instructions
        inner.ordered = self.ordered
        return inner

    def constant(self, bits: int, element: str) -> Code:
        return constant(bits, element)

    def strong(self, code: Code) -> Code:
        return strong(code)

    def step(self, step: Step, args: Sequence[Code], formula: Formula) -> Code:
        kind = operator(step.mnemonic)
        if kind.opcode in ("shl", "shr") and isinstance(amount := step.args[1], Input):
            low, high = self.ranges[self._mapped[amount.index]]
            if low >= 0 and high < TYPE_BITS[kind.source]:
                return short_shift(step, *args)
        return write_step(step, args, self.instructions)

    def map(self, op: tile.MapOp) -> None:
        self._mapped: Sequence[SSAValue] = op.inputs
        super().map(op)

    def repeats_operands(self, step: Step) -> bool:
        return repeats_operands(step)

    def bind(self, value: SSAValue, code: Code) -> None:
        super().bind(value, replace(code, shape=padded(code.shape)))

    def complete(self, code: Code, value: SSAValue) -> Code:
        if not is_block_tile(value):
            return code
        return strong(shaped(reinterpreted(code, block_tile_of(value).element), shape_of(value)))

    @contextmanager
    def indented(self) -> Generator[None]:
        lines = dict(self._lines)
        with super().indented():
            yield
            # Triton merges the variables that both branches define, so their names must differ.
            inside = set(self.names.taken)
        self.names.taken |= inside if self.statements and self._in_branch else set[str]()
        self._lines = lines

    @property
    def _in_branch(self) -> bool:
        """Whether the body that has just ended was the first branch of a condition."""
        opening = next(x for x in self.statements[::-1] if x.depth <= self.depth)
        return opening.text.startswith("if ")

    def tile_operation(self, op: Operation) -> None:
        if op in self.conflicting:
            self.settle_reads()
            self.emit("tl.debug_barrier()")
        match op:
            case tile.BlockIdOp() | tile.GridSizeOp():
                function = "program_id" if isinstance(op, tile.BlockIdOp) else "num_programs"
                self.define(op.result, Code(f"tl.{function}({op.along.data.axis})"))
            case tile.IndexOp():
                self._index(op)
            case tile.AssumeOp():
                test = self.use(op.condition)
                if is_block_tile(op.condition):
                    test = shapes.filled(
                        test, shape_of(op.condition), range(8), constant(1, "pred")
                    )
                self.emit(f"tl.device_assert({test})")
            case tile.StridedViewOp():
                self._view(op)
            case tile.ReadOp():
                self._load(op, *self._window(op.view, op.corner, shape_of(op.result)))
            case tile.WriteOp():
                self._store(op, *self._window(op.view, op.corner, shape_of(op.tile)))
            case tile.GatherOp():
                self._load(op, *self._scattered(op, op.result))
            case tile.ScatterOp():
                self._store(op, *self._scattered(op, op.tile))
            case tile.SplatOp():
                code = constant(op.value.data.bits, block_tile_of(op.result).element)
                self.bind(op.result, replace(code, repeatable=True))
            case tile.BroadcastOp():
                self.define(op.result, self.use(op.source))
            case tile.ReshapeOp():
                sizes = shape_of(op.source), shape_of(op.result)
                self.define(op.result, shapes.reshaped(self.use(op.source), *sizes))
            case tile.PermuteOp():
                source = self.tensor(op.source)
                self.define(op.result, shapes.permuted(source, op.permutation.data.axes))
            case tile.TakeOp():
                self._take(op)
            case tile.ConcatOp():
                axis, parts = op.along.data.axis, [self.tensor(part) for part in op.parts]
                sizes = [shape_of(part)[axis] for part in op.parts]
                self.define(op.result, shapes.concatenated(parts, sizes, axis))
            case tile.MapOp():
                self.map(op)
            case tile.GemmOp():
                a, b = self.tensor(op.a), self.tensor(op.b)
                code = write_product(op, a, b, self.use(op.c), self.exact)
                self.define(op.result, code, named=True)
            case tile.ReduceOp():
                codes = [self.use(value, op.inputs.count(value) > 1) for value in op.inputs]
                self.define(op.result, write_reduction(op, codes, self))
            case _:
                raise Unprintable(f"{op.name} does not belong in a block program")

    def group(self, op: tile.GroupOp, note: str = "") -> None:
        if not isinstance(op, tile.IdiomOp):
            return super().group(op)
        if isinstance(op, WITHOUT_FUNCTION) or any(isinstance(x, _ACCESSES) for x in op.walk()):
            return super().group(op, op.meaning.data.kind.replace("_", " "))
        self.call_idiom(op, self.use_from_above(op))

    def tensor(self, value: SSAValue) -> Code:
        """Use a value as a tensor of exactly its type and shape."""
        return self.complete(self.use(value), value)

    def _integer(self, value: SSAValue, repeated: bool = False) -> Code:
        """Use a value as a signed integer, or as a condition."""
        code = self.use(value, repeated)
        if code.element in ("index", "pred"):
            return code
        code = reinterpreted(code, block_tile_of(value).element)
        return (
            integer(int(code.text, 0))
            if code.bits is not None
            else cast(code, "s64").typed("index")
        )

    def _index(self, op: tile.IndexOp) -> None:
        tree, shape = op.formula.data.tree(), result_shape(op)
        names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
        operands = [self._integer(x, names.count(f"x{n}") > 1) for n, x in enumerate(op.inputs)]
        if self.ranges.is_wide(op):
            operands = [
                x
                if x.element == "pred" or x.text.endswith("int64)")
                else cast(x, "s64").typed("index")
                for x in operands
            ]
        writer = Indices(operands, shape, op, self)
        code = writer.write(tree)
        wanted = (
            block_tile_of(op.result).element if is_block_tile(op.result) else str(op.result.type)
        )
        code = writer.condition(code) if wanted in ("pred", "i1") else writer.number(code)
        users = [use.operation for use in op.result.uses]
        if not op.inputs and all(isinstance(user, tile.TakeOp) for user in users):
            # A take may not need its indices, so they wait even if they are long or shared.
            return self.bind(op.result, replace(code, repeatable=True))
        self.define(op.result, code)

    def _take(self, op: tile.TakeOp) -> None:
        source, axis = self.tensor(op.source), op.along.data.axis
        indices, known = self._integer(op.indices), constant_indices(op.indices)
        code = shapes.taken(source, axis, known) if known else None
        indices = shaped(indices, shape_of(op.indices))
        self.define(op.result, code or shapes.gathered(source, axis, indices))

    def _pointer(self, buffer: SSAValue, element: str) -> Code:
        code = self.use(buffer)
        if dtype(code.element) != dtype(element):
            code = code.then(f".to(tl.pointer_type({dtype(element)}))")
        return code.typed(element)

    def _view(self, op: tile.StridedViewOp) -> None:
        pointer = self._pointer(op.buffer, op.result.type.data[1])
        offset, *extents = (self.use(value, True) for value in (op.offset, *op.extents))
        self._views[op.result] = offset, extents[: len(op.sizes)], extents[len(op.sizes) :]
        self.bind(op.result, replace(pointer, repeatable=True))

    def coordinates(self, size: int, axis: int, rank: int) -> Code:
        """Return the numbers from zero along one axis of a tile."""
        line = along(arange(size), axis, rank)
        if rank > 1 and line.text not in self._lines:
            letter = "ij"[axis - rank] if axis >= rank - 2 else "h"
            self._lines[line.text] = self.assign(line, [f"{letter}{line.shape[axis]}"])
        return self._lines.get(line.text, line)

    def _line(self, start: SSAValue, size: int, wishes: Sequence[str]) -> Code:
        """Return the indices of a window along one axis."""
        first = self.use(start)
        if size == 1:
            return first
        if first.bits == 0:
            return arange(size)
        if (start, size) not in self._lines:
            self._lines[start, size] = self.assign(binary(first, "+", arange(size)), wishes)
        return self._lines[start, size]

    def _window(
        self, view: SSAValue, corner: Sequence[SSAValue], shape: tuple[int, ...]
    ) -> tuple[Code, list[Code], list[Code]]:
        """Return a window's pointer, the terms of its offsets and its masks."""
        pointer, (offset, sizes, strides) = self.use(view), self._views[view]
        assert isinstance(view.owner, tile.StridedViewOp)
        terms, masks = [offset] * (offset.bits != 0), unpadded(shape)
        for axis, (start, size, stride) in enumerate(zip(corner, sizes, strides, strict=True)):
            name = "columns" if axis == len(shape) - 1 else "rows"
            if isinstance(start.owner.parent_op(), scf.ForOp):
                name = "inner"
            line = self._line(start, shape[axis], [name, f"{buffer_name(view)}_{name}"])
            line = along(line, axis, len(shape))
            if stride.bits != 0 and line.bits != 0:
                terms.append(line if stride.bits == 1 else binary(line, "*", stride))
            end = self.ranges[start].high + shape[axis]
            if min(end, _UNBOUNDED) > self.ranges[view.owner.sizes[axis]].low:
                masks.append(binary(line, "<", size, "pred"))
        return pointer, terms, masks

    def _scattered(
        self, op: tile.GatherOp | tile.ScatterOp, data: SSAValue
    ) -> tuple[Code, list[Code], list[Code]]:
        pointer = self._pointer(op.buffer, block_tile_of(data).element)
        narrow = block_tile_of(data).bits < 8
        offsets, masks = self._integer(op.offsets, narrow), [self.use(op.mask)] if op.mask else []
        return pointer, [offsets] * (offsets.bits != 0), [*masks, *unpadded(shape_of(data))]

    def _load(
        self, op: tile.ReadOp | tile.GatherOp, pointer: Code, terms: list[Code], masks: list[Code]
    ) -> None:
        element, bits = pointer.element, TYPE_BITS[pointer.element]
        fill, offsets = op.fill.data.bits, _total(terms)
        if bits < 8:
            offsets = offsets if offsets.is_simple else self.assign(offsets, ["offsets"])
            terms = [binary(offsets, ">>", integer((8 // bits).bit_length() - 1))]
            fill, element = fill * (0xFF // ((1 << bits) - 1)), f"{element[0]}8"
        pointers = _pointers(pointer, terms, joint_shape(offsets, *masks))
        options = [conjunction(masks).text, constant(fill, element).text] if masks else []
        code = call("tl.load", pointers, *options, element=pointer.element)
        if bits < 8:
            code = call("field", code, offsets, str(bits), element=pointer.element)
        self.define(op.result, code, named=True)

    def _store(
        self, op: tile.WriteOp | tile.ScatterOp, pointer: Code, terms: list[Code], masks: list[Code]
    ) -> None:
        if TYPE_BITS[pointer.element] < 8:
            raise Unprintable(f"a store of {pointer.element} fills only part of a byte")
        code = reinterpreted(self.use(op.tile), pointer.element)
        combiner, options = op.update.data.combiner, [conjunction(masks).text] if masks else []
        options += ['sem="relaxed"'] * bool(combiner)
        self.settle_reads()
        pointers = _pointers(pointer, terms, padded(shape_of(op.tile)))
        function = f"tl.atomic_{combiner}" if combiner else "tl.store"
        self.emit(call(function, pointers, code, *options).text, op)
        if self.waits_after_stores:
            self.emit("tl.debug_barrier()")


def _total(terms: Sequence[Code]) -> Code:
    return binary(_total(terms[:-1]), "+", terms[-1]) if terms[1:] else (*terms, integer(0))[0]


def _pointers(pointer: Code, terms: Sequence[Code], shape: tuple[int, ...]) -> Code:
    return shaped(_total([pointer, *terms]).typed(pointer.element), shape)
