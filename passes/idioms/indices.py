"""Arranges a block program's index arithmetic and views as a person would declare them."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.program.indices import constant_index
from ...analyses.program.samples import loops_around
from ...dialects import tile
from ...dialects.tile.program import INDEX
from ...dialects.tile.shapes import shape_of

OPERAND = re.compile(r"\bx(\d+)\b")
_MOST_DECLARED_VIEWS = 4
"""A buffer with more views holds many arrays, and each is declared where it is used."""


def index_op(text: str, values: Sequence[SSAValue], result: Attribute = INDEX) -> tile.IndexOp:
    """Make an op of the values that a formula uses, numbered as they appear in it."""
    used = list(dict.fromkeys(values[int(n)] for n in OPERAND.findall(text)))
    text = OPERAND.sub(lambda name: f"x{used.index(values[int(name[1])])}", text)
    return tile.IndexOp.of(used, [result], tile.IndexFormula.parse(text))


def addends(node: ast.expr, sign: str = "+") -> list[tuple[str, ast.expr]]:
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Add | ast.Sub):
        return [(sign, node)]
    second = sign if isinstance(node.op, ast.Add) else "+-"[sign == "+"]
    return [*addends(node.left, sign), *addends(node.right, second)]


def _depth(value: SSAValue) -> int:
    inner = value.owner.first_op if isinstance(value.owner, Block) else value.owner
    return len([*loops_around(inner)]) if inner else 0


class _Part(NamedTuple):
    """The scalar terms of a sum that change with the same loop."""

    nodes: tuple[ast.expr, ...]
    key: frozenset[tuple[object, ...]]
    is_scaled_counter: bool


def _parts(op: tile.IndexOp, node: ast.expr) -> Iterator[_Part]:
    groups: dict[int, dict[tuple[object, ...], ast.expr]] = {}
    for sign, term in addends(node):
        text = ast.unparse(term)
        values = [op.inputs[int(n)] for n in OPERAND.findall(text)]
        scalar = not re.search(r"\bi\d", text) and all(x.type == IndexType() for x in values)
        if values and scalar and sign == "+" and not isinstance(term, ast.Compare):
            group = groups.setdefault(max(map(_depth, values)), {})
            group.setdefault((OPERAND.sub("x", text), *values), term)
        elif values:
            for inner in _sums_in(term):
                yield from _parts(op, inner)
    for depth, group in groups.items():
        (text, *values), *others = group
        counts = depth and not others and isinstance(values[0], BlockArgument)
        scaled = bool(counts and re.fullmatch(r"\d+ \* x", str(text)))
        if others or text != "x":
            yield _Part(tuple(group.values()), frozenset(group), scaled)


def _sums_in(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the outermost sums below a node, and the sides of its comparisons."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr) and (isinstance(node, ast.Compare) or addends(child)[1:]):
            yield child
        else:
            yield from _sums_in(child)


def rewritten(node: ast.AST, names: dict[ast.AST, str]) -> ast.AST:
    """Replace terms by names, or drop those whose name is empty."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        terms = [(sign, x) for sign, x in addends(node) if names.get(x) != ""]
        terms.sort(key=lambda term: ast.unparse(term[1])[0] == "i" or term[0] == "-")
        text = " ".join(f"{sign} ({ast.unparse(rewritten(x, names))})" for sign, x in terms)
        return ast.parse(text.removeprefix("+ "), mode="eval").body
    if node in names:
        return ast.Name(names[node])
    for field, old in ast.iter_fields(node):
        if isinstance(old, ast.expr):
            setattr(node, field, rewritten(old, names))
        elif field in ("args", "comparators", "elts"):
            setattr(node, field, [rewritten(x, names) for x in old])
    return node


def share_sums(program: tile.ProgramOp) -> None:
    """Give an op of its own to each scalar sum that several formulas hold, such as a first row."""
    trees = {op: op.formula.data.tree() for op in program.walk() if isinstance(op, tile.IndexOp)}
    parts = {op: list(_parts(op, tree)) for op, tree in trees.items()}
    counts = Counter(part.key for found in parts.values() for part in found)
    whole = {x.key for op in parts for x in parts[op] if len(x.nodes) == len(addends(trees[op]))}
    spelled: dict[object, tuple[str, list[SSAValue]]] = {}
    # Users come first, so that no operand in `spelled` has been replaced when it is needed.
    for op, found in reversed(parts.items()):
        values, names = list[SSAValue](op.inputs), dict[ast.AST, str]()
        for part in found:
            shared = counts[part.key] > 1 and (part.key in whole or part.nodes[1:])
            if shared or part.is_scaled_counter:
                text = " + ".join(f"({ast.unparse(node)})" for node in part.nodes)
                new = index_op(*spelled.setdefault(part.key, (text, list(values))))
                Rewriter.insert_op(new, InsertPoint.before(op))
                names |= dict.fromkeys(part.nodes, "") | {part.nodes[0]: f"x{len(values)}"}
                values.append(new.result)
        if not names:
            continue
        new = index_op(ast.unparse(rewritten(trees[op], names)), values, op.result.type)
        if new.formula.data.text == "x0" and new.inputs[0].type == op.result.type:
            same = new.inputs[0]
            new.drop_all_references()
            Rewriter.replace_op(op, [], [same])
        else:
            Rewriter.replace_op(op, new)


class InlineRemainder(RewritePattern):
    """States that a size is a multiple of a number in one op, which back ends look for."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.IndexOp, rewriter: PatternRewriter) -> None:
        inner = op.inputs[0].owner if op.formula.data.text == "x0 == 0" else None
        if isinstance(inner, tile.IndexOp) and re.fullmatch(r"x0 % \d+", inner.formula.data.text):
            rewriter.replace(
                op, index_op(f"{inner.formula.data.text} == 0", inner.inputs, op.result.type)
            )


def _displacement(view: tile.StridedViewOp) -> tuple[SSAValue | None, int]:
    """Split a view's offset into a variable and a constant."""
    op = view.offset.owner
    if isinstance(op, tile.IndexOp) and (sum := re.fullmatch(r"x0 \+ (\d+)", op.formula.data.text)):
        return op.inputs[0], int(sum[1])
    constant = constant_index(view.offset)
    return (view.offset, 0) if constant is None else (None, constant)


def _fixed_width(view: tile.StridedViewOp) -> int | None:
    """Return the length of a view's contiguous rows, if no access reaches past their end."""
    width = constant_index(view.sizes[-1]) if view.sizes else None
    if width is None or constant_index(view.strides[-1]) != 1:
        return None
    for use in view.result.uses:
        if not isinstance(user := use.operation, tile.ReadOp | tile.WriteOp):
            return None
        value = user.result if isinstance(user, tile.ReadOp) else user.tile
        column = constant_index(user.corner[-1])
        if column is None or column + shape_of(value)[-1] > width:
            return None
    return width


def _constant(number: int, before: Operation, rewriter: PatternRewriter) -> SSAValue:
    made = arith.ConstantOp(IntegerAttr(number, IndexType()))
    return rewriter.insert(made, InsertPoint.before(before)).result


class JoinViews(RewritePattern):
    """Makes one matrix of two that lie side by side, such as the halves of each head."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.StridedViewOp, rewriter: PatternRewriter) -> None:
        if (own := _fixed_width(op)) is None or op.parent is None:
            return
        if not op.sizes[1:] or constant_index(op.sizes[-2]) is not None:
            return
        base, start = _displacement(op)
        for left in (use.operation for use in op.buffer.uses):
            if not isinstance(left, tile.StridedViewOp) or left.parent is not op.parent:
                continue
            others = [*left.sizes[:-1], *left.strides], [*op.sizes[:-1], *op.strides]
            if left.result.type != op.result.type or others[0] != others[1]:
                continue
            width = _fixed_width(left)
            if width and _displacement(left) == (base, start - width):
                first = left if left.is_before_in_block(op) else op
                if first is op and base is None:
                    offset = _constant(start - width, first, rewriter)
                elif first is op and start != width:
                    continue
                else:
                    offset = left.offset
                sizes = *op.sizes[:-1], _constant(width + own, first, rewriter)
                joined = tile.StridedViewOp.of(
                    [op.buffer, offset, *sizes, *op.strides], op.result_types
                )
                rewriter.insert(joined, InsertPoint.before(first))
                for user in [use.operation for use in op.result.uses]:
                    column = constant_index(user.operands[-1]) or 0
                    user.operands = *user.operands[:-1], _constant(column + width, user, rewriter)
                for view in left, op:
                    rewriter.replace(view, [], [joined.result])
                return


def declare_first(block: Block) -> None:
    """Move views, and the corners and bounds that need no data, ahead of the work on tiles."""
    views = Counter(op.buffer for op in block.ops if isinstance(op, tile.StridedViewOp))
    early: dict[Operation, None] = {}

    def add(op: Operation | Block) -> bool:
        if isinstance(op, Block) or op.parent is not block or op in early:
            return True
        scalar = isinstance(op, tile.IndexOp) and not tile.is_block_tile(op.result)
        pure = tile.StridedViewOp | tile.BlockIdOp | tile.GridSizeOp | tile.AssumeOp
        if not (scalar or isinstance(op, pure | arith.ConstantOp)):
            return False
        if ready := all(add(x.owner) for x in op.operands):
            early[op] = None
        return ready

    for op in block.ops:
        if isinstance(op, tile.AssumeOp):
            add(op)
    for op in block.ops:
        if isinstance(op, tile.StridedViewOp) and views[op.buffer] <= _MOST_DECLARED_VIEWS:
            add(op)
    for op in block.ops:
        if isinstance(op, tile.IndexOp) and len(views) * _MOST_DECLARED_VIEWS >= views.total():
            add(op)
        elif isinstance(op, scf.IfOp):
            declare_first(op.true_region.block)
    for op in reversed(early):
        op.detach()
        Rewriter.insert_op(op, InsertPoint.at_start(block))
