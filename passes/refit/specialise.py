"""
Specialises a block program to launches like a given one.

Afterwards every access is a gather or a scatter, every tile of indices is one op with one user,
and every assumption is a scalar at the top level.
"""

import ast
from collections.abc import Mapping
from functools import reduce

from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.program.ranges import Range, is_condition, result_shape
from ...dialects import tile
from ...dialects.ptx import position
from ...dialects.tile.shapes import shape_of
from ..cleanup.groups import inline_group
from .assumptions import Assumer, NoRebuild
from .formulas import Formulas, enclosing_loops, parse, rewritten

_OPPOSITES: dict[type, ast.cmpop] = {
    ast.Lt: ast.GtE(), ast.LtE: ast.Gt(), ast.Gt: ast.LtE(), ast.GtE: ast.Lt(),
}  # fmt: skip
_UNBOUNDED = (1 << 31) - 1
_ARITHMETIC = tile.MapOp | tile.SplatOp | tile.IndexOp | arith.ConstantOp


def remove_unused(program: tile.ProgramOp) -> None:
    for op in list(program.walk(reverse=True, region_first=True)):
        if op.results and not op.regions and not any(x.first_use for x in op.results):
            Rewriter.erase_op(op)


def without_assumptions(program: tile.ProgramOp) -> tile.ProgramOp:
    """Return a copy for a compiler, which need not see what is tested before its code runs."""
    copy = program.clone()
    for op in list(copy.walk()):
        if isinstance(op, tile.AssumeOp):
            Rewriter.erase_op(op)
    remove_unused(copy)
    return copy


def flatten(program: tile.ProgramOp) -> None:
    """Dissolve the groups, and ask for the block's place at the start, where assumptions can."""
    for op in list(program.walk(region_first=True)):
        if isinstance(op, tile.BlockIdOp | tile.GridSizeOp):
            op.detach()
            Rewriter.insert_op(op, InsertPoint.at_start(program.body.block))
        elif isinstance(op, tile.GroupOp):
            inline_group(op)


def pin_arguments(program: tile.ProgramOp, numbers: Mapping[str, int]) -> dict[str, int]:
    """Replace by constants, and return, the arguments that are best taken as fixed."""
    pinned: dict[str, int] = {}
    for name, number in numbers.items():
        arg = program.arguments[name]
        users = [use.operation for use in arg.uses]
        tests = [op for op in users if isinstance(op, tile.IndexOp) and len(op.inputs) == 1]
        # The formula may read the same bits without a sign.
        spellings = {f"x0 == {n}": n for n in (number, number % (1 << 32))}
        fixed = [
            spellings[op.formula.data.text]
            for op in tests
            if op.formula.data.text in spellings
            and isinstance(op.result.get_user_of_unique_use(), tile.AssumeOp)
        ]
        # Only a stride that is known to be one gives wide accesses.
        if users and (fixed or number <= 1 or not Range(number, number).fits(32)):
            pinned[name] = number
            constant = arith.ConstantOp(IntegerAttr((*fixed, number)[0], IndexType()))
            Rewriter.insert_op(constant, InsertPoint.at_start(program.body.block))
            arg.replace_all_uses_with(constant.result)
    return pinned


def _lower_window(op: tile.ReadOp | tile.WriteOp, formulas: Formulas) -> None:
    view, data = op.view.owner, op.result if isinstance(op, tile.ReadOp) else op.tile
    if not isinstance(view, tile.StridedViewOp):
        raise NoRebuild("a loop or a branch chooses between views")
    shape, offset, tests = shape_of(data), formulas.tree(view.offset), list[ast.expr]()
    for axis, (start, size, stride) in enumerate(
        zip(op.corner, view.sizes, view.strides, strict=True)
    ):
        index = parse(
            f"start + i{axis}" if shape[axis] > 1 else "start", start=formulas.tree(start)
        )
        offset = parse("a + b * c", a=offset, b=index, c=formulas.tree(stride))
        end = min(formulas.ranges[start].high + shape[axis], _UNBOUNDED)
        if end > formulas.ranges[size].low:
            tests.append(parse("a < b", a=index, b=formulas.tree(size)))
    places = [formulas.build(offset, tile.block_type("s32", shape), op)]
    if tests:
        inside = reduce(lambda a, b: parse("a & b", a=a, b=b), tests)
        places.append(formulas.build(inside, tile.block_type("pred", shape), op))
    if isinstance(op, tile.ReadOp):
        new = tile.GatherOp.of([view.buffer, *places], op.result_types, op.fill.data, at=op.at)
    else:
        new = tile.ScatterOp.of([data, view.buffer, *places], [], op.update.data, at=op.at)
    Rewriter.replace_op(op, new)


def lower_windows(program: tile.ProgramOp, formulas: Formulas) -> None:
    for op in list(program.walk()):
        if isinstance(op, tile.ReadOp | tile.WriteOp):
            _lower_window(op, formulas)


def _is_formula(value: SSAValue) -> bool:
    owner = value.owner
    if isinstance(owner, tile.BroadcastOp):
        owner = owner.source.owner
    return tile.is_block_tile(value) and isinstance(owner, tile.IndexOp)


def _give_own_operands(op: Operation, formulas: Formulas) -> None:
    """Give an op its own copies of the constants and the tiles of indices that it uses."""
    for place, value in enumerate(op.operands):
        if isinstance(value.owner, tile.SplatOp):
            Rewriter.insert_op(copy := value.owner.clone(), InsertPoint.before(op))
            op.operands[place] = copy.result
        elif _is_formula(value):
            shape = shape_of(value)
            if isinstance(op, tile.MapOp | tile.GatherOp | tile.ScatterOp):
                shape = shape_of(op.results[0] if op.results else op.operands[0])
            own_type = tile.block_type(tile.block_tile_of(value).element, shape)
            op.operands[place] = formulas.build(formulas.tree(value), own_type, op)


def hoist_assumptions(assumer: Assumer) -> None:
    """Replace each assumption by a scalar one at the top level that implies it."""
    for op in list(assumer.program.walk()):
        if isinstance(op, tile.AssumeOp):
            _hoist(op, assumer)
        elif isinstance(op, tile.IndexOp):
            _assume_positive_divisors(op, assumer)


def _assume_positive_divisors(op: tile.IndexOp, assumer: Assumer) -> None:
    """The analysis of ranges relies on this, and a grid that is too large can break it."""
    shape = result_shape(op)
    for node in ast.walk(assumer.formulas.formula(op)):
        match node:
            case ast.BinOp(_, ast.FloorDiv() | ast.Mod(), divisor) if (
                assumer.formulas.range(divisor, shape).low < 1
            ):
                if not assumer.assume(assumer.sufficient(parse("d > 0", d=divisor), shape)):
                    raise NoRebuild("an index has a divisor that may not be positive")
            case _:
                pass


def _from_arguments(value: SSAValue) -> list[Operation] | None:
    """Return the ops that compute a number from the arguments alone, such as `beta != 0`."""
    op = value.owner
    if tile.is_block_tile(value) and shape_of(value):
        return None
    if isinstance(op, Block):
        return [] if isinstance(op.parent_op(), tile.ProgramOp) else None
    parts = [found for x in op.operands if (found := _from_arguments(x)) is not None]
    if not isinstance(op, _ARITHMETIC) or len(parts) < len(op.operands):
        return None
    return [*dict.fromkeys(x for part in parts for x in part), op]


def _hoist(op: tile.AssumeOp, assumer: Assumer) -> None:
    test, formulas = op.condition, assumer.formulas
    ops = _from_arguments(test) or []
    if any(isinstance(x, tile.MapOp) for x in ops):
        copies: dict[SSAValue, SSAValue] = {}
        hoisted = [x.clone(copies) for x in (*ops, op)]
        Rewriter.insert_op(hoisted, InsertPoint.at_start(assumer.program.body.block))
        return Rewriter.erase_op(op)
    tree = (
        formulas.formula(test.owner)
        if isinstance(test.owner, tile.IndexOp)
        else formulas.tree(test)
    )
    if not assumer.assume(
        assumer.sufficient(tree, shape_of(test) if tile.is_block_tile(test) else ())
    ):
        line = f" at line {position(op).line}" if position(op).line else ""
        raise NoRebuild(f"an assumption of the block program{line} cannot be tested on entry")
    Rewriter.erase_op(op)


def _decide_masks(op: tile.IndexOp, assumer: Assumer) -> None:
    """Assume the outcome of each comparison that has only one in the launch."""
    shape, formulas = shape_of(op.result), assumer.formulas
    # Outside loops a mask costs too little to be worth another assumption.
    holds = assumer.assume if any(enclosing_loops(op)) else assumer.is_assumed

    def decide(node: ast.expr) -> ast.expr:
        match node:
            case ast.Compare(left, [symbol], right) if type(symbol) in _OPPOSITES:
                opposite = ast.Compare(left, [_OPPOSITES[type(symbol)]], right)
                for outcome, test in (1, node), (0, opposite):
                    if holds(assumer.sufficient(test, shape)):
                        return ast.Constant(outcome)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as symbol, right):
                for known, other in (left, right), (right, left):
                    low, high = formulas.range(other, shape)
                    if (
                        isinstance(known, ast.Constant)
                        and known.value in (0, 1)
                        and 0 <= low <= high <= 1
                    ):
                        return other if known.value == isinstance(symbol, ast.BitAnd) else known
            case ast.Call(ast.Name("where"), [ast.Constant(outcome), then, otherwise]):
                return then if outcome else otherwise
            case _:
                pass
        return node

    tree, user = rewritten(formulas.formula(op), decide), op.result.get_user_of_unique_use()
    accesses = isinstance(user, tile.GatherOp | tile.ScatterOp)
    if accesses and user.mask is op.result and ast.unparse(tree) == "1":
        user.operands = user.operands[:-1]
    else:
        op.result.replace_all_uses_with(formulas.build(tree, op.result.type, op))


def specialise(assumer: Assumer) -> None:
    """
    Bring the assumer's program into normal form, and drop the masks that its launch does not need.
    A mask in a loop costs a tenth of a GEMM's speed. Blocks that need one then run the original.
    """
    program = assumer.program
    hoist_assumptions(assumer)
    lower_windows(program, assumer.formulas)
    for op in list(program.walk()):
        if not isinstance(op, tile.IndexOp | tile.BroadcastOp):
            _give_own_operands(op, assumer.formulas)
    remove_unused(program)
    masks = [op for op in program.walk() if isinstance(op, tile.IndexOp) and _is_formula(op.result)]
    for op in sorted(masks, key=lambda op: not any(enclosing_loops(op))):
        if is_condition(op.result):
            _decide_masks(op, assumer)
    remove_unused(program)
