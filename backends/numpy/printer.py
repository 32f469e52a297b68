"""Prints the ops of a block program as NumPy statements."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from ...analyses.program.functions import outside_operands
from ...analyses.program.indices import constant_index, constant_indices
from ...dialects import tile
from ...dialects.fragments import multiply_of
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Formula, Step, operator
from ...dialects.tile.shapes import shape_of
from ...dialects.tile.types import block_tile_of, is_block_tile
from ..program.code import Code, Precedence, binary, call, integer, tuple_of, unary
from ..program.header import WIDTH
from ..program.indices import IndexWriter
from ..program.names import buffer_name, suggest
from ..program.printer import LONGEST_INLINED, Line, variable_for
from ..program.steps import Unprintable, is_integer
from ..program.tiles import Functions, TilePrinter
from .elements import cast, constant, dtype_name, reinterpreted, strong
from .helpers import DTYPES, HELPERS
from .shapes import reshaped, shaped, subscripted, taken, transposed
from .steps import repeats_operands, write_step

RESERVED = frozenset({
    *DTYPES, *HELPERS, "np", "ml_dtypes", "math", "itemgetter", "args", "grid", "block", "run",
    "range", "zip", "all", "len", "map", "slice", "tuple", "min", "max",
    "int", "sum", "object", "FIXED",
})  # fmt: skip

WITHOUT_FUNCTION = tile.BiasOp | tile.MaskOp | tile.FunctionOp
"""The idioms that take one expression."""
_LIBRARY = {"erf": "erf", "atan": "np.arctan", "asin": "np.arcsin", "acos": "np.arccos"}
_LONGEST_REPEATED = 20
"""An offset or a count of at most so many characters is written out at each use."""
_COMBINERS = {"add": "np.add", "max": "np.fmax", "min": "np.fmin"}


@dataclass
class _Indices(IndexWriter):
    names: Sequence[str] = ()
    """For each axis, the variable that holds its coordinates, if any."""

    def coordinate(self, axis: int) -> Code:
        size = self.shape[axis]
        if self.names:
            shape = tuple(size if n == axis else 1 for n in range(len(self.shape)))
            return Code(self.names[axis], shape=shape)
        line = Code(f"np.arange({size})", shape=(size,))
        return reshaped(line, (size,), (size, *[1] * (len(self.shape) - 1 - axis)))

    def tile_function(self, name: str, args: Sequence[Code]) -> Code:
        return call("np.where" if name == "where" else f"np.{name}imum", *args)

    def table(self, entries: Sequence[Code], index: Code) -> Code:
        listed = tuple_of(entries)
        if index.text == f"np.arange({len(entries)})" and not any(x.shape for x in entries):
            return replace(call("np.array", listed), shape=index.shape)
        if not any(entry.shape for entry in entries):
            return call("np.take", listed, index)
        return replace(call("np.choose", index, listed), shape=call("", index, *entries).shape)


def _is_sensitive(formula: Formula) -> bool:
    """Return whether one more rounding in an `fma` could change an integer that follows from it."""
    kinds = [operator(step.mnemonic) for step in formula.steps]
    return any(is_integer(kind.result) and kind.opcode not in ("selp", "mov") for kind in kinds)


def _proper_axes(view: SSAValue) -> list[int]:
    """Return a view's axes, less those of size one that only align its tiles with others."""
    op = view.owner
    assert isinstance(op, tile.StridedViewOp)
    windows = [
        (user.corner, shape_of(user.result if isinstance(user, tile.ReadOp) else user.tile))
        for use in view.uses
        if isinstance(user := use.operation, tile.ReadOp | tile.WriteOp)
    ]
    return [
        axis
        for axis, size in enumerate(op.sizes)
        if constant_index(size) != 1
        or any((constant_index(corner[axis]), shape[axis]) != (0, 1) for corner, shape in windows)
    ]


def _is_read_whole(view: tile.StridedViewOp) -> bool:
    """Return whether a view's only use is the next op's read of all of it."""
    read = view.result.get_user_of_unique_use()
    if not isinstance(read, tile.ReadOp) or read is not view.next_op:
        return False
    window = map(constant_index, (*read.corner, *view.sizes))
    return [*window] == [*(0 for _ in read.corner), *shape_of(read.result)]


class NumpyPrinter(TilePrinter):
    language = "NumPy"

    def __init__(self, functions: Functions, skipped: Collection[Operation] = ()):
        super().__init__(functions, skipped)
        self._axis_names: list[str] = []
        self._grid: tuple[tuple[int, ...], Block | None] | None = None
        """The shape whose coordinates the axis names now hold, and the block that set them."""
        self._fills: dict[SSAValue, int] = {}

    def constant(self, bits: int, element: str) -> Code:
        return constant(bits, element)

    def strong(self, code: Code) -> Code:
        return strong(code)

    def step(self, step: Step, args: Sequence[Code], formula: Formula) -> Code:
        return write_step(step, args, _is_sensitive(formula))

    def repeats_operands(self, step: Step) -> bool:
        return repeats_operands(step)

    def complete(self, code: Code, value: SSAValue) -> Code:
        if not is_block_tile(value):
            return code
        element, shape = block_tile_of(value).element, shape_of(value)
        return strong(shaped(reinterpreted(code, "f32" if element == "tf32" else element), shape))

    def accumulate(self, variable: Code, code: Code) -> str:
        if code.operator in ("+", "*") and variable.text in self._private:
            for own, other in code.parts, code.parts[::-1]:
                if own.text == variable.text:
                    return f"{variable} {code.operator}= {other}"
        return super().accumulate(variable, code)

    @property
    def _private(self) -> set[str]:
        """The variables whose arrays nothing else shares, and which may so change in place."""
        return {
            variable.text
            for value, variable in self._variables.items()
            if isinstance(loop := value.owner.parent_op(), scf.ForOp)
            and loop.body.block.last_op
            and (place := loop.body.block.last_op.operands.index(value)) >= 0
            and isinstance(loop.iter_args[place].owner, tile.SplatOp)
            and loop.body.block.args[place + 1].has_one_use()
            and value.has_one_use()
        }

    def tile_operation(self, op: Operation) -> None:
        match op:
            case tile.BlockIdOp():
                self.bind(op.result, Code(self.grid[op.along.data.axis]))
            case tile.GridSizeOp():
                self.bind(op.result, Code(f"grid[{op.along.data.axis}]", repeatable=True))
            case tile.IndexOp():
                self._index(op)
            case tile.AssumeOp():
                test = self.use(op.condition)
                self.require(call("np.all", test) if test.shape else test)
            case tile.StridedViewOp():
                self._view(op)
            case tile.ReadOp():
                self._read(op)
            case tile.WriteOp():
                self._write(op)
            case tile.GatherOp():
                self._gather(op)
            case tile.ScatterOp():
                self._scatter(op)
            case tile.SplatOp():
                self.bind(op.result, constant(op.value.data.bits, block_tile_of(op.result).element))
            case tile.BroadcastOp():
                self.define(op.result, self.use(op.source))
            case tile.ReshapeOp():
                shapes = shape_of(op.source), shape_of(op.result)
                self.define(op.result, reshaped(self.use(op.source), *shapes))
            case tile.PermuteOp():
                self.define(op.result, transposed(self._array(op.source), op.permutation.data.axes))
            case tile.TakeOp():
                self._take(op)
            case tile.ConcatOp():
                parts = ", ".join(self.complete(self.use(part), part).text for part in op.parts)
                text = f"np.concatenate([{parts}], axis={op.along.data.axis})"
                self.define(op.result, self._typed(text, op.result))
            case tile.MapOp():
                self.map(op)
            case tile.GemmOp():
                self._gemm(op)
            case tile.ReduceOp():
                self._reduce(op)
            case _:
                raise Unprintable(f"{op.name} does not belong in a block program")

    def require(self, test: Code) -> None:
        """Assert a condition, on the line of the last assertion if it fits."""
        last = self.statements[-1] if self.statements else Line(0, "")
        joined = f"{last.text} and {test.within(Precedence.AND)}"
        if last.text.startswith("assert ") and last.depth == self.depth and len(joined) < WIDTH - 8:
            self.statements[-1] = last._replace(text=joined)
        else:
            self.emit(f"assert {test.within(Precedence.AND)}")

    def _typed(self, text: str, value: SSAValue) -> Code:
        code = variable_for(value, text)
        return code.typed("f32") if code.element == "tf32" else code

    def _array(self, value: SSAValue, element: str = "") -> Code:
        code = self.use(value)
        return strong(shaped(reinterpreted(code, element) if element else code, shape_of(value)))

    def _integer(self, value: SSAValue, repeated: bool = False) -> Code:
        """Use a value as an unbounded integer, or as a condition."""
        code = self.use(value, repeated)
        if code.element in ("index", "pred"):
            return code
        code = reinterpreted(code, block_tile_of(value).element)
        if code.bits is not None:
            return integer(int(code.text, 0))
        return call("i64" if code.shape else "int", code)

    def _coordinates(self, op: tile.IndexOp) -> list[str]:
        """Put the coordinates of a tile in variables, unless the last statement that did fits."""
        shape = shape_of(op.result)
        while len(self._axis_names) < len(shape):
            self._axis_names.append(self.names.reserve(*"ijlpq"))
        names = self._axis_names[: len(shape)]
        if self._grid != (shape, op.parent):
            for value in self.waiting():
                if any(map(self.peek(value).mentions, names)):
                    self.settle(value)
            ranges = f"np.ogrid[{', '.join(f':{size}' for size in shape)}]"
            self.emit(f"{', '.join(names)} = {ranges if shape[1:] else f'np.arange({shape[0]})'}")
            self._grid = shape, op.parent
        return names

    def _index(self, op: tile.IndexOp) -> None:
        tree = op.formula.data.tree()
        names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
        result = variable_for(op.result, "")
        users = [use.operation for use in op.result.uses]
        coordinates = [name for name in names if name[0] == "i"]
        deferred = not op.inputs and all(isinstance(user, tile.TakeOp) for user in users)
        many = len(coordinates) > 1 and not deferred
        variables = self._coordinates(op) if many else ()
        operands = [self._integer(x, names.count(f"x{n}") > 1) for n, x in enumerate(op.inputs)]
        writer = _Indices(operands, result.shape, variables)
        code = writer.write(tree)
        if result.element == "pred":
            code = writer.condition(code)
            if is_block_tile(op.result) and not code.shape:
                code = call("np.bool_", code, element="pred")  # Python's ~True is not False.
        elif code.element == "pred":
            code = writer.number(code).typed("index")
        if deferred:
            # A take that becomes a slice does not need its indices.
            return self.bind(op.result, replace(code, repeatable=True))
        corner = any(isinstance(user, tile.ReadOp | tile.WriteOp) for user in users)
        brief = not code.shape and len(code.text) <= _LONGEST_REPEATED
        if brief and all(isinstance(user, tile.StridedViewOp | scf.ForOp) for user in users):
            return self.bind(op.result, replace(code, repeatable=True))
        self.define(op.result, code, named=corner and len(code.text) > 12)

    def _buffer(self, value: SSAValue, element: str) -> Code:
        """Use a buffer as an array of this element type."""
        code = self.use(value)
        if TYPE_BITS[element] < 8:
            return call("fields", code, str(TYPE_BITS[element]), dtype_name(element))
        if dtype_name(code.element) == dtype_name(element):
            return code
        return code.then(f".reshape(-1).view({dtype_name(element)})")

    def _view(self, op: tile.StridedViewOp) -> None:
        element = op.result.type.data[1]
        sole = not self.peek(op.buffer).text.isidentifier()
        parts = [self._buffer(op.buffer, element).text]
        axes = _proper_axes(op.result)
        for codes in [*map(self.use, op.sizes)], [*map(self.use, op.strides)]:
            parts.append(tuple_of(codes[axis] for axis in axes))
        offset = self.use(op.offset)
        if not axes:
            return self.bind(op.result, Code(f"{parts[0]}.flat[{offset}]", repeatable=True))
        if offset.bits != 0:
            parts.append(f"offset={offset}")
        if len(axes) > 2 and _is_read_whole(op):
            return self.bind(op.result, call("strided", *parts))
        readers = [use.operation for use in op.result.uses]
        fills = [reader.fill.data.bits for reader in readers if isinstance(reader, tile.ReadOp)]
        self._fills[op.result] = fill = min(fills, default=0)
        if fill:
            parts.append(f"fill={constant(fill, element)}")
        wishes = [buffer_name(op.buffer)] * sole + suggest(op.result)
        self.bind(op.result, self.assign(call("View", *parts), wishes))

    def _window(self, view: Code, op: tile.ReadOp | tile.WriteOp, value: SSAValue) -> Code:
        corner, axes, items = [*map(self.use, op.corner)], _proper_axes(op.view), list[str]()
        shape = tuple(shape_of(value)[axis] for axis in axes)
        for axis, size in zip(axes, shape, strict=True):
            if (start := corner[axis]).bits is not None:
                items.append(f"{start.bits or ''}:{start.bits + size}")
            elif start.operator == "+" and start.parts[1].bits is not None:
                items.append(f"{start} : {start.parts[0]} + {start.parts[1].bits + size}")
            else:
                items.append(f"{start} : {binary(start, '+', integer(size))}")
        text = f"{view}[{', '.join(items)}]" if items and view.operator != "strided" else view.text
        return replace(self._typed(text, value), shape=shape)

    def _read(self, op: tile.ReadOp) -> None:
        view, result = self.use(op.view), block_tile_of(op.result)
        if op.fill.data.bits != self._fills.get(op.view, op.fill.data.bits):
            fill = constant(op.fill.data.bits, result.element)
            fields = (f"{view}.{name}" for name in ("data", "shape", "strides", "offset"))
            view = self.assign(call("View", *fields, fill), [f"{view}_padded"])
        window = self._window(view, op, op.result)
        if not isinstance(op.result.get_user_of_unique_use(), tile.ReshapeOp):
            window = reshaped(window, window.shape, result.shape)
        self.define(op.result, window)

    def _stored(self, value: SSAValue) -> Code:
        if TYPE_BITS[element := block_tile_of(value).element] < 8:
            raise Unprintable(f"a store of {element} fills only part of a byte")
        return reinterpreted(self.use(value), element)

    def _write(self, op: tile.WriteOp) -> None:
        window = self._window(self.use(op.view), op, op.tile)
        if 4 * self.depth + len(f"{window} = {self.peek(op.tile)}") > WIDTH:
            self.settle(op.tile)
        code, combiner = self._stored(op.tile), op.update.data.combiner
        if code.shape and window.shape != shape_of(op.tile):
            code = reshaped(code, shape_of(op.tile), window.shape)
        self.settle_reads()
        if combiner in ("min", "max"):
            code = call(_COMBINERS[combiner], window, code)
        self.emit(f"{window} {'+=' if combiner == 'add' else '='} {code}", op)

    def _gather(self, op: tile.GatherOp) -> None:
        element = block_tile_of(op.result).element
        buffer, offsets = self._buffer(op.buffer, element), self._integer(op.offsets)
        offsets = Code(offsets.text, offsets.precedence, shape=offsets.shape)
        if op.mask is None:
            code = buffer.then(f".take({offsets})", offsets.shape)
        else:
            fill = [constant(op.fill.data.bits, element)] * bool(op.fill.data.bits)
            code = call("gather", buffer.text, offsets, self.use(op.mask), *fill)
        self.define(op.result, code.typed(self._typed("", op.result).element))

    def _scatter(self, op: tile.ScatterOp) -> None:
        code, combiner = strong(self._stored(op.tile)), op.update.data.combiner
        parts = [self._buffer(op.buffer, code.element), self._integer(op.offsets)]
        parts.append(shaped(code, shape_of(op.tile)) if combiner else code)
        parts += [self.use(op.mask)] if op.mask else []
        self.settle_reads()
        self.emit(
            call("scatter", *parts, *[f"combine={_COMBINERS.get(combiner)}"] * bool(combiner)).text,
            op,
        )

    def _take(self, op: tile.TakeOp) -> None:
        source, axis, size = self._array(op.source), op.along.data.axis, *shape_of(op.indices)
        indices, known = self._integer(op.indices), constant_indices(op.indices)
        code = taken(source, axis, known) if known else None
        if code is None:
            indices = Code(indices.text, indices.precedence, shape=indices.shape)
            code = subscripted(source, axis, shaped(indices, (size,)).text, size)
        self.define(op.result, code)

    def _gemm(self, op: tile.GemmOp) -> None:
        instruction = op.product.data.instruction
        if multiply := multiply_of(instruction):
            if multiply.sparse or op.extra or multiply.a_type == "b1":
                raise Unprintable(f"'{instruction}' is not a plain product")
            types = multiply.a_type, multiply.b_type, multiply.c_type, multiply.d_type
        else:
            kind = operator(instruction)
            types = kind.source, kind.source, *[block_tile_of(op.result).element] * 2
        result = types[3]
        working = result if result == "f64" or not is_float(result) else "f32"
        working = "s64" if "satfinite" in instruction and not is_float(result) else working
        if len(self.peek(op.a).text + self.peek(op.b).text) > LONGEST_INLINED:
            self.settle(op.a)
            self.settle(op.b)
        a, b = self._factor(op.a, types[0]), self._factor(op.b, types[1])
        c, step = reinterpreted(self.use(op.c), types[2]), multiply.k if multiply else 1
        if result == "f16" and step < a.shape[-1]:
            code = call("matmul_f16", a, b, c, f"step={step}", element=result)
        else:
            code = binary(cast(a, working), "@", cast(b, working), working)
            code = code if c.bits == 0 else binary(c, "+", code, working)
            if working == "s64" != result:
                code = call("np.clip", code, "-(2**31)", "2**31 - 1", element=working)
            code = cast(code, result)
        batch = call("", *(Code("", shape=x.shape[:-2]) for x in (a, b, c))).shape
        self.define(op.result, replace(code, shape=(*batch, a.shape[-2], b.shape[-1])), named=True)

    def _factor(self, value: SSAValue, element: str) -> Code:
        if element != "tf32":
            return self._array(value, element)
        code = self._array(value)
        return (
            code
            if code.element == element
            else call("tf32", reinterpreted(code, "f32"), element=element)
        )

    def _reduce(self, op: tile.ReduceOp) -> None:
        reduction, kind = op.reduction.data, operator(op.formula.data.steps[-1].mnemonic)
        combiner, element = reduction.combiner, kind.result
        working = "f32" if combiner == "add" and element in ("f16", "bf16") else element
        codes = [reinterpreted(self.use(value), element) for value in op.inputs]
        seed = codes.pop() if reduction.seeds else None
        if seed and reduction.seeds > 1:
            seed = binary(strong(codes.pop()), "*", seed, element)
        terms = cast(codes[0], working)
        if codes[1:] and op.inputs[0] is op.inputs[1]:
            terms = call("np.square", terms, element=working)
        elif codes[1:]:
            terms = binary(terms, "*", codes[1], working)
        shape = shape_of(op.inputs[0])
        whole = math.prod(shape_of(op.result)) == 1
        if not whole or math.prod(terms.shape) != math.prod(shape):
            terms = shaped(terms, shape)
        terms = strong(terms)
        options = "" if whole else f"axis={reduction.axis}, keepdims=True"
        if combiner == "add":
            code = terms.then(f".sum({options})").typed(working if is_float(working) else "index")
        elif is_float(element) and "NaN" not in kind.modifiers:
            code = call(f"np.nan{combiner}", terms, *[options] * bool(options), element=working)
        else:
            code = terms.then(f".{combiner}({options})")
        code = replace(code, shape=() if whole else shape_of(op.result))
        if seed and seed.text == {"max": "-np.inf", "min": "np.inf"}.get(combiner):
            seed = None
        if seed and combiner != "add":
            propagates = "NaN" in kind.modifiers or not is_float(element)
            name = f"np.{combiner}imum" if propagates else _COMBINERS[combiner]
            code = call(name, seed, code, element=working)
        elif seed and seed.bits != 0:
            chains = math.prod(size for stage in reduction.order[1:] for size in stage[::2])
            seed = binary(integer(chains), "*", strong(seed)) if chains > 1 else seed
            code = binary(seed, "+", code, code.element)
        self.define(op.result, cast(code, element))

    def group(self, op: tile.GroupOp, note: str = "") -> None:
        if not isinstance(op, tile.IdiomOp):
            return super().group(op)
        if isinstance(op, tile.BiasOp | tile.MaskOp):
            return super().group(op, op.meaning.data.kind.replace("_", " "))
        operands = outside_operands(op)
        if sum(len(x.text) for x in map(self.peek, operands) if not x.repeatable) > LONGEST_INLINED:
            for value in filter(is_block_tile, operands):
                self.settle(value)
        codes = self.use_from_above(op)
        if isinstance(op, tile.FunctionOp):
            return self.define(op.results[0], _library_call(op, codes))
        self.call_idiom(op, codes)


def _library_call(op: tile.IdiomOp, codes: dict[SSAValue, Code]) -> Code:
    meaning, element = op.meaning.data, block_tile_of(op.results[0]).element
    facts = dict(meaning.facts)
    (x,) = (reinterpreted(code, element) for code in codes.values())
    if factor := facts.get("factor"):
        scale = Code(factor, Precedence.UNARY if factor[0] == "-" else Precedence.ATOM)
        x = unary("-", x) if factor == "-1" else binary(scale, "*", x, element)
    code = call(_LIBRARY.get(meaning.kind, f"np.{meaning.kind}"), x, element=element)
    return binary(Code(facts["shift"]), "+", code, element) if "shift" in facts else code
