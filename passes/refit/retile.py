"""Resizes one axis of a specialised block program's tiles. Each element keeps its arithmetic."""

import ast
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.program.indices import constant_index
from ...analyses.union_find import UnionFind
from ...dialects import tile
from ...dialects.tile.shapes import shape_of
from .assumptions import Assumer
from .formulas import Formulas, names_in, parse, substituted
from .specialise import remove_unused

Axis = tuple[SSAValue, int]
_ELEMENTWISE = tile.MapOp | tile.IndexOp | tile.BroadcastOp | tile.GatherOp | tile.ScatterOp


def _tiles(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in values if tile.is_block_tile(value) and shape_of(value)]


def _aligned(values: Iterable[SSAValue], skipped: int = -1) -> Iterator[list[Axis]]:
    tiles = _tiles(values)
    for axis in range(len(shape_of(tiles[0])) if tiles else 0):
        if axis != skipped:
            yield [(value, axis) for value in tiles if shape_of(value)[axis] > 1]


def _same_axes(op: Operation) -> Iterator[list[Axis]]:
    """Yield the groups of axes that an op pairs off element by element."""
    values = (*op.operands, *op.results)
    match op:
        case tile.GemmOp():
            row, column = len(shape_of(op.a)) - 2, len(shape_of(op.a)) - 1
            yield from list(_aligned(values))[:row]
            yield [(op.a, row), (op.c, row), (op.result, row)]
            yield [(op.b, column), (op.c, column), (op.result, column)]
            yield [(op.a, column), (op.b, row)]
        case tile.ReduceOp():
            yield from _aligned(values, op.reduction.data.axis)
        case tile.ConcatOp():
            yield from _aligned(values, op.along.data.axis)
        case tile.TakeOp():
            yield from _aligned((op.source, op.result), op.along.data.axis)
        case tile.PermuteOp():
            yield from (
                [(op.result, n), (op.source, m)] for n, m in enumerate(op.permutation.data.axes)
            )
        case tile.ReshapeOp():
            # Runs of axes with the same elements grow and shrink with their outermost axes.
            old, new = (
                {math.prod(shape[:n]): n for n, size in enumerate(shape) if size > 1}
                for shape in map(shape_of, values)
            )
            yield from ([(op.source, old[n]), (op.result, new[n])] for n in old if n in new)
        case scf.ForOp() | scf.IfOp():
            ends = [region.block.last_op for region in op.regions if region.blocks]
            lists: list[Sequence[SSAValue]] = [op.results, *(end.operands for end in ends if end)]
            if isinstance(op, scf.ForOp):
                lists += op.iter_args, op.body.block.args[1:]
            for carried in zip(*lists, strict=True):
                yield from _aligned(carried)
        case _ if isinstance(op, _ELEMENTWISE):
            yield from _aligned(values)
        case _:
            pass


def _axis_class(program: tile.ProgramOp, seeds: Sequence[Axis]) -> dict[SSAValue, int] | None:
    """Return the axis of each tile that must change with the seeds, or None if they cannot."""
    classes, paired = UnionFind[Axis](), dict[Operation, set[Axis]]()
    for op in program.walk():
        for group in _same_axes(op):
            paired.setdefault(op, set()).update(group)
            for axis in group:
                classes.join(group[0], axis)
    roots = {classes.find(seed) for seed in seeds}
    members = {x for axes in paired.values() for x in axes if classes.find(x) in roots}
    found = dict(members)
    for op in program.walk():
        touched = {(x, found[x]) for x in (*op.operands, *op.results) if x in found}
        if not touched <= paired.get(op, set()) and not isinstance(op, scf.YieldOp | tile.SplatOp):
            return None
    return found if len(found) == len(members) else None


def _substitute(op: tile.IndexOp, formulas: Formulas, trees: Mapping[str, ast.expr]) -> None:
    tree = substituted(formulas.formula(op), trees)
    op.result.replace_all_uses_with(formulas.build(tree, op.result.type, op))


def _resize(axes: Mapping[SSAValue, int], numerator: int, denominator: int) -> dict[Operation, int]:
    """Scale the axes, and return the axis of each index op among their owners."""
    indices = {x.owner: axis for x, axis in axes.items() if isinstance(x.owner, tile.IndexOp)}
    for value, axis in axes.items():
        shape = list(shape_of(value))
        shape[axis] = shape[axis] * numerator // denominator
        Rewriter.replace_value_with_new_type(
            value, tile.block_type(tile.block_tile_of(value).element, shape)
        )
    return {**indices}


def only_accumulates(loop: scf.ForOp) -> bool:
    """Return whether each value that a loop carries is the accumulator of one product."""
    body = loop.body.block
    assert body.last_op is not None
    chained = all(
        isinstance(gemm := arg.get_user_of_unique_use(), tile.GemmOp)
        and (gemm.c, gemm.result) == (arg, yielded)
        and yielded.has_one_use()
        for arg, yielded in zip(body.args[1:], body.last_op.operands, strict=True)
    )
    products = sum(isinstance(op, tile.GemmOp) for op in body.ops)
    plain = not any(op.regions or isinstance(op, tile.ScatterOp) for op in body.ops)
    counts = (constant_index(loop.lb), constant_index(loop.step)) == (0, 1)
    return chained and plain and counts and products == len(loop.results) > 0


def deepen(loop: scf.ForOp, factor: int, assumer: Assumer) -> bool:
    """
    Make one iteration of a GEMM's loop out of `factor`, by joining their operands along k, and
    return whether that was possible. Every instruction still takes the same k, in the same order.
    """
    body, formulas = loop.body.block, assumer.formulas
    depths = [(op.a, len(shape_of(op.a)) - 1) for op in body.ops if isinstance(op, tile.GemmOp)]
    axes = _axis_class(assumer.program, depths) if only_accumulates(loop) else None
    if axes is None or any(value.owner.parent is not body for value in axes):
        return False
    counter = formulas.name(body.args[0])
    for op in body.ops:
        # What changes from one iteration to the next must now change along k.
        changes = isinstance(op, tile.IndexOp) and counter in names_in(formulas.formula(op))
        if changes and op.results[0] not in axes:
            return False
    steps = formulas.tree(loop.ub)
    if not assumer.assume(assumer.sufficient(parse("n % f == 0", n=steps, f=factor), ())):
        return False
    for op, axis in _resize(axes, factor, 1).items():
        assert isinstance(op, tile.IndexOp)
        size, i = shape_of(op.result)[axis] // factor, f"i{axis}"
        trees = {counter: f"{factor} * {counter} + {i} // {size}", i: f"{i} % {size}"}
        _substitute(op, formulas, {name: parse(text) for name, text in trees.items()})
    loop.operands[1] = formulas.build(parse("n // f", n=steps, f=factor), IndexType(), loop)
    remove_unused(assumer.program)
    return True


def enter_only_if_it_runs(loop: scf.ForOp, formulas: Formulas) -> None:
    """
    Put a loop under the test that it has an iteration. Otherwise its initial accumulators meet the
    wait for its last wgmma, and ptxas then makes every wgmma wait for the one before.
    """
    runs = parse("a < b", a=formulas.tree(loop.lb), b=formulas.tree(loop.ub))
    if formulas.range(runs, ()).low:
        return
    test = formulas.build(runs, i1, loop)
    inside, skipped = Block(), Block([scf.YieldOp(*loop.iter_args)])
    choice = scf.IfOp(test, loop.result_types, Region(inside), Region(skipped))
    Rewriter.insert_op(choice, InsertPoint.before(loop))
    for old, new in zip(loop.results, choice.results, strict=True):
        old.replace_all_uses_with(new)
    loop.detach()
    inside.add_ops([loop, scf.YieldOp(*loop.results)])


def split(assumer: Assumer, parts: int, axis: int) -> bool:
    """
    Compute the rows (axis -2) or columns (-1) of all products in several parts, one after another,
    so that fewer accumulators are live at once. Return whether they are independent enough.
    """
    program, formulas = assumer.program, assumer.formulas
    ops = list(program.walk())
    products = [op for op in ops if isinstance(op, tile.GemmOp)]
    axes = _axis_class(program, [(op.result, len(shape_of(op.a)) + axis) for op in products])
    stores = [op for op in ops if isinstance(op, tile.ScatterOp)]
    read = {op.buffer for op in ops if isinstance(op, tile.GatherOp)}
    if (
        not axes
        or any(op.a in axes and op.b in axes for op in products)
        or any(op.tile not in axes or op.buffer in read for op in stores)
        or any(shape_of(value)[own] % (2 * parts) for value, own in axes.items())
    ):
        return False
    top, body = program.body.block, Block(arg_types=[IndexType()])
    for op in list(top.ops):
        scalars = all(x.owner.parent is not body for x in op.operands) and not op.regions
        if not scalars or _tiles(op.results):
            op.detach()
            body.add_op(op)
    body.add_op(scf.YieldOp())
    bounds = [arith.ConstantOp(IntegerAttr(n, IndexType())) for n in (0, parts, 1)]
    top.add_ops([*bounds, scf.ForOp(bounds[0], bounds[1], bounds[2], [], Region(body))])
    body.args[0].name_hint = "part"
    part = formulas.name(body.args[0])
    for op, own in _resize(axes, 1, parts).items():
        assert isinstance(op, tile.IndexOp)
        start = f"{shape_of(op.result)[own]} * {part}"
        _substitute(op, formulas, {f"i{own}": parse(f"{start} + i{own}")})
    remove_unused(program)
    return True
