"""
Rewrites a block program whose tiles would not fit an SM as loops over small chunks of them.

The results of products, reductions and shared arithmetic go to a scratch buffer that belongs to
the block. Every other tile is computed, a chunk at a time, where it is used.
"""

import ast
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.limits import MAX_SHARED_BYTES
from ...analyses.program.ranges import Ranges
from ...analyses.ranges import align, next_power_of_two
from ...dialects import tile
from ...dialects.tile.formula import Formula, Input, Step
from ...dialects.tile.shapes import shape_of
from ...dialects.tile.views import Update
from .formulas import Formulas, parse, polynomial, rewritten, substituted, unexpanded
from .rearrange import Shape
from .specialise import flatten, lower_windows, remove_unused

Place = Sequence[ast.expr]
"""An element's coordinates in a tile, as formulas in those of the chunk."""

_LARGEST_TILE = 256 * 256
_CHUNK, _PRODUCT_CHUNK = 1024, 64
_LONGEST_FORMULA = 60
"""A longer index gets a name, since its users may repeat it."""


def _padded_size(value: SSAValue) -> int:
    return math.prod(map(next_power_of_two, shape_of(value)))


def _is_array(value: SSAValue) -> bool:
    return tile.is_block_tile(value) and bool(shape_of(value))


def is_too_large(program: tile.ProgramOp) -> bool:
    for op in program.walk():
        if any(_is_array(x) and _padded_size(x) > _LARGEST_TILE for x in op.results):
            return True
        operands = (op.a, op.b) if isinstance(op, tile.GemmOp) else ()
        bits = sum(_padded_size(x) * max(tile.block_tile_of(x).bits, 16) for x in operands)
        if bits > 8 * MAX_SHARED_BYTES:
            return True
    return False


def _part(size: int, most: int) -> int:
    """Return the length of a chunk, which divides the axis."""
    return size if size <= most and size & -size < 16 else min(size & -size, most)


def _chunk(shape: Shape, whole: int = -1) -> Shape:
    sizes, room = list(shape), _CHUNK // (shape[whole] if whole >= 0 else 1)
    for axis in reversed(range(len(shape))):
        if axis != whole:
            sizes[axis] = _part(shape[axis], 1 << max(room, 1).bit_length() - 1)
            room //= sizes[axis]
    return tuple(sizes)


def _flat(place: Place, shape: Shape) -> ast.expr:
    terms = (parse("n * i", n=math.prod(shape[n + 1 :]), i=x) for n, x in enumerate(place))
    return reduce(lambda a, b: parse("a + b", a=a, b=b), terms, parse("0"))


class _Chunks:
    """Builds one chunk of any tile, at the end of a loop's body."""

    def __init__(self, owner: "_Rewrite", shape: Shape, point: InsertPoint):
        self.owner, self.formulas, self.shape, self.point = owner, owner.formulas, shape, point
        self._built: dict[tuple[SSAValue, tuple[str, ...]], SSAValue] = {}

    def add(self, op: Operation) -> SSAValue:
        Rewriter.insert_op(op, self.point)
        return op.results[0]

    def like(self, value: SSAValue) -> tile.TileType:
        return tile.block_type(tile.block_tile_of(value).element, self.shape)

    def indices(self, tree: ast.expr, element: str = "s32") -> SSAValue:
        return self.add(self.formulas.op(tree, tile.block_type(element, self.shape)))

    def _divided(self, tree: ast.expr, divisor: int) -> tuple[ast.expr, ast.expr]:
        """Return a quotient and a remainder, without dividing the terms that need not be."""
        terms = polynomial(tree)
        whole = unexpanded({key: n // divisor for key, n in terms.items() if n % divisor == 0})
        rest = unexpanded({key: n for key, n in terms.items() if n % divisor})
        low, high = self.formulas.range(rest, self.shape)
        if low >= 0 and high < divisor:
            return whole, rest
        if len(ast.unparse(rest)) > _LONGEST_FORMULA:
            rest = ast.Name(self.formulas.name(self.indices(rest)))
        return parse("a + b // n", a=whole, b=rest, n=divisor), parse("b % n", b=rest, n=divisor)

    def _unflattened(self, index: ast.expr, shape: Shape) -> Place:
        digits: list[ast.expr] = []
        for size in shape[:0:-1]:
            index, digit = self._divided(index, size)
            digits.insert(0, digit)
        return [index, *digits][: len(shape)]

    def _source(self, value: SSAValue, place: Place) -> tuple[SSAValue, Place]:
        """Follow an element back through the ops that only move it."""
        shape = shape_of(value)
        place = place[len(place) - len(shape) :]
        place = [parse("0") if n == 1 else x for x, n in zip(place, shape, strict=True)]
        match op := value.owner:
            case _ if not shape:
                return value, place
            case tile.ReshapeOp():
                place = self._unflattened(_flat(place, shape), shape_of(op.source))
            case tile.PermuteOp():
                place = [place[op.permutation.data.axes.index(n)] for n in range(len(shape))]
            case tile.TakeOp():
                axis = op.along.data.axis
                place[axis] = self.tree(op.indices, [place[axis]])
            case tile.BroadcastOp():
                pass
            case _:
                return value, place
        return self._source(op.source, place)

    def tree(self, value: SSAValue, place: Place) -> ast.expr:
        if not _is_array(value):
            return self.formulas.tree(value)
        value, place = self._source(value, place)
        if isinstance(op := value.owner, tile.IndexOp):
            tree = self._formula(op, place)
            if len(ast.unparse(tree)) <= _LONGEST_FORMULA:
                return tree
        return ast.Name(self.formulas.name(self.of(value, place)))

    def _formula(self, op: tile.IndexOp, place: Place) -> ast.expr:
        def divide(node: ast.expr) -> ast.expr:
            match node:
                case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as symbol, ast.Constant(int(n))):
                    return self._divided(left, n)[isinstance(symbol, ast.Mod)]
                case _:
                    return node

        trees = {f"x{n}": self.tree(x, place) for n, x in enumerate(op.inputs)}
        trees |= {f"i{n}": x for n, x in enumerate(place)}
        return rewritten(substituted(op.formula.data.tree(), trees), divide)

    def of(self, value: SSAValue, place: Place) -> SSAValue:
        value, place = self._source(value, place)
        key = value, tuple(ast.unparse(self.formulas.simplified(x)) for x in place)
        if key not in self._built:
            if value in self.owner.stored:
                operands = [self.owner.scratch, self.address(value, place)]
                found = self.add(tile.GatherOp.of(operands, [self.like(value)], tile.Splat(0)))
            else:
                found = self.computed(value, place)
            found.name_hint = value.name_hint
            self._built[key] = found
        return self._built[key]

    def address(self, value: SSAValue, place: Place) -> SSAValue:
        start = self.owner.stored[value]
        return self.indices(parse("a + b", a=start, b=_flat(place, shape_of(value))))

    def copy(self, op: Operation, place: Place) -> Operation:
        """Return an op that works element by element, for this chunk."""
        operands = [self.of(x, place) if tile.is_block_tile(x) else x for x in op.operands]
        types = [self.like(x) for x in op.results]
        return op.create(operands=operands, result_types=types, properties=dict(op.properties))

    def computed(self, value: SSAValue, place: Place) -> SSAValue:
        op, held = value.owner, tile.block_tile_of(value)
        if not held.shape:
            return self.add(tile.BroadcastOp.of([value], [self.like(value)]))
        if isinstance(op, tile.IndexOp):
            return self.indices(self._formula(op, place), held.element)
        if isinstance(op, tile.ConcatOp):
            return self._joined(op, place)
        assert isinstance(op, Operation)
        return self.add(self.copy(op, place))

    def _joined(self, op: tile.ConcatOp, place: Place) -> SSAValue:
        axis, start, found = op.along.data.axis, 0, list[SSAValue]()
        bits = tile.block_tile_of(op.result).bits
        select = Formula((Step(f"selp.b{bits}", (Input(0), Input(1), Input(2)), bits),))
        for part in op.parts:
            size, index = shape_of(part)[axis], place[axis]
            inside = parse("min(max(i - a, 0), n)", i=index, a=start, n=size - 1)
            found.append(self.of(part, [*place[:axis], inside, *place[axis + 1 :]]))
            if start:
                found.append(self.indices(parse("i < a", i=index, a=start), "pred"))
                choice = (
                    tile.MapOp.of(found, [self.like(part)], select)
                    if bits > 1
                    else tile.IndexOp.of(
                        found, [self.like(part)], tile.IndexFormula.parse("where(x2, x0, x1)")
                    )
                )
                found = [self.add(choice)]
            start += size
        return found[0]


class _Rewrite:
    def __init__(self, program: tile.ProgramOp):
        self.formulas, self.size = Formulas(Ranges()), 0
        self.stored: dict[SSAValue, int] = {}
        """Where a tile starts in the scratch buffer, counted in its elements."""
        body = program.body.block
        self.scratch = body.insert_arg(tile.BufferType("u8"), len(body.args))
        self._written = {op.buffer for op in program.walk() if isinstance(op, tile.ScatterOp)}

    def _loop(self, count: int, point: InsertPoint, *carried: SSAValue) -> scf.ForOp:
        bounds = [arith.ConstantOp(IntegerAttr(n, IndexType())) for n in (0, count, 1)]
        body = Block([scf.YieldOp()], arg_types=[IndexType(), *(x.type for x in carried)])
        loop = scf.ForOp(bounds[0], bounds[1], bounds[2], carried, Region(body))
        Rewriter.insert_op([*bounds, loop], point)
        return loop

    def _coordinate(self, loop: scf.ForOp, size: int, axis: int) -> ast.expr:
        counter = self.formulas.name(loop.body.block.args[0])
        return parse(f"{size} * {counter} + i{axis}" if size > 1 else counter)

    def _over(self, shape: Shape, chunk: Shape, op: Operation) -> tuple[_Chunks, list[ast.expr]]:
        """Put loops over a tile's chunks before an op."""
        point, place = InsertPoint.before(op), list[ast.expr]()
        for axis, (size, part) in enumerate(zip(shape, chunk, strict=True)):
            if size == part:
                place.append(parse(f"i{axis}" if size > 1 else "0"))
                continue
            loop = self._loop(size // part, point)
            place.append(self._coordinate(loop, part, axis))
            point = InsertPoint(loop.body.block, loop.body.block.last_op)
        return _Chunks(self, chunk, point), place

    def _store(self, value: SSAValue, chunks: _Chunks, place: Place, part: SSAValue) -> None:
        width = tile.block_tile_of(value).bits // 8
        self.stored[value] = self.size // width
        self.size += align(width * math.prod(shape_of(value)), 128)
        operands = [part, self.scratch, chunks.address(value, place)]
        Rewriter.insert_op(tile.ScatterOp.of(operands, [], Update()), chunks.point)

    def _product(self, op: tile.GemmOp) -> None:
        shape, depth = shape_of(op.result), shape_of(op.a)[-1]
        m, n, k = (_part(size, _PRODUCT_CHUNK) for size in (*shape[-2:], depth))
        rank, batch = len(shape), (1,) * (len(shape) - 2)
        chunks, place = self._over(shape, (*batch, m, n), op)
        loop = self._loop(depth // k, chunks.point, chunks.of(op.c, place))
        body, (*outer, row, column) = loop.body.block, place
        end = body.last_op
        assert end is not None
        point = InsertPoint.before(end)
        across, down = (self._coordinate(loop, k, axis) for axis in (rank - 1, rank - 2))
        a = _Chunks(self, (*batch, m, k), point).of(op.a, [*outer, row, across])
        b = _Chunks(self, (*batch, k, n), point).of(op.b, [*outer, down, column])
        step = tile.GemmOp.of([a, b, body.args[1]], [body.args[1].type], op.product.data, at=op.at)
        Rewriter.replace_op(end, [step, scf.YieldOp(step)], [])
        self._store(op.result, chunks, place, loop.results[0])

    def _reduction(self, op: tile.ReduceOp) -> None:
        shape, axis = shape_of(op.inputs[0]), op.reduction.data.axis
        chunks, place = self._over(shape, _chunk(shape, axis), op)
        narrow = (*chunks.shape[:axis], 1, *chunks.shape[axis + 1 :])
        results, terms = (
            _Chunks(self, narrow, chunks.point),
            len(op.inputs) - op.reduction.data.seeds,
        )
        line = [*place[:axis], parse("0"), *place[axis + 1 :]]
        operands = [chunks.of(x, place) for x in op.inputs[:terms]]
        operands += [results.of(x, line) for x in op.inputs[terms:]]
        fields = op.reduction.data, op.formula.data
        part = results.add(tile.ReduceOp.of(operands, [results.like(op.result)], *fields, at=op.at))
        self._store(op.result, results, line, part)

    def _is_kept(self, op: tile.MapOp | tile.GatherOp) -> bool:
        """Return whether a tile would be computed more than once, or read too late."""
        if isinstance(op, tile.GatherOp):
            shared = op.buffer in self._written or not op.result.has_one_use()
        else:
            user = op.result.get_user_of_unique_use()
            shared = not isinstance(user, tile.MapOp | tile.ReduceOp | tile.ScatterOp)
        return shared and tile.block_tile_of(op.result).bits >= 8

    def rewrite(self, op: Operation, kept: bool) -> None:
        if isinstance(op, tile.GemmOp):
            self._product(op)
        elif isinstance(op, tile.ReduceOp):
            self._reduction(op)
        elif kept:
            value = op.results[0]
            chunks, place = self._over(shape_of(value), _chunk(shape_of(value)), op)
            self._store(value, chunks, place, chunks.computed(value, place))
        elif isinstance(op, tile.ScatterOp | tile.AssumeOp):
            shape = shape_of(op.operands[0])
            chunks, place = self._over(shape, _chunk(shape), op)
            Rewriter.insert_op(chunks.copy(op, place), chunks.point)
            Rewriter.erase_op(op)
        elif isinstance(op, tile.ReshapeOp) and not shape_of(op.result):
            shape = shape_of(op.source)
            chunks, place = self._over(shape, shape, op)
            op.operands[0] = chunks.of(op.source, place)

    def run(self, program: tile.ProgramOp) -> None:
        ops = [op for op in program.walk() if any(map(_is_array, (*op.operands, *op.results)))]
        kept = [isinstance(op, tile.MapOp | tile.GatherOp) and self._is_kept(op) for op in ops]
        for op, is_kept in zip(ops, kept, strict=True):
            self.rewrite(op, is_kept)


def in_chunks(program: tile.ProgramOp) -> tuple[tile.ProgramOp, int] | None:
    """
    Return a copy with a scratch buffer as its last argument, and the bytes that a block needs
    there. Return None if a loop or a branch passes tiles on.
    """
    copy = program.clone()
    flatten(copy)
    if any(op.regions and any(map(_is_array, op.results)) for op in copy.walk()):
        return None
    lower_windows(copy, Formulas(Ranges()))
    remove_unused(copy)
    (rewrite := _Rewrite(copy)).run(copy)
    remove_unused(copy)
    old, name = copy.signature.data, "scratch"
    while name in old.names:
        name += "_"
    examples = old.examples and (*old.examples, (rewrite.size,))
    copy.signature = tile.SignatureAttr(replace(old, names=(*old.names, name), examples=examples))
    copy.verify()
    return copy, rewrite.size
