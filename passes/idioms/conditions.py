"""States a block program's masks in terms of its tiles' corners, and joins those that nest."""

import ast
from collections import Counter
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...analyses.program.indices import evaluate
from ...dialects import tile
from ...dialects.ptx import is_float
from ...dialects.tile.formula import Constant, Formula, Input, Step, operator
from ...dialects.tile.shapes import shape_of
from .indices import OPERAND, addends, index_op, rewritten


class _Term(NamedTuple):
    text: str
    """With `{}` for each value. The constant term is empty."""
    values: tuple[SSAValue, ...] = ()


def _linear(op: tile.IndexOp, node: ast.expr) -> Counter[_Term]:
    found = Counter[_Term]()
    for sign, term in addends(node):
        text = ast.unparse(term)
        match term:
            case ast.Constant(int(factor)):
                text = ""
            case ast.BinOp(ast.Constant(int(factor)), ast.Mult(), ast.Name(text)):
                pass
            case _:
                factor = 1
        values = tuple(op.inputs[int(n)] for n in OPERAND.findall(text))
        found[_Term(OPERAND.sub("{}", text), values)] += factor if sign == "+" else -factor
    return found


def _slack(op: object) -> Counter[_Term] | None:
    """Return a sum that is not negative exactly where a comparison holds."""
    match op.formula.data.tree() if isinstance(op, tile.IndexOp) else None:
        case ast.Compare(low, [ast.Lt() | ast.LtE() as symbol], [high]):
            assert isinstance(op, tile.IndexOp)
            slack = _linear(op, high)
            slack.subtract(_linear(op, low))
            slack[_Term("")] -= isinstance(symbol, ast.Lt)
            return slack
        case _:
            return None


def _spelled(terms: Counter[_Term], values: list[SSAValue]) -> str:
    """Write the positive terms, and add the values that they use to the list."""
    texts: list[str] = []
    for term, factor in sorted(
        (+terms).items(), key=lambda item: (not item[0].text, not item[0].values)
    ):
        values += term.values
        text = term.text.format(*(f"x{values.index(value)}" for value in term.values))
        texts.append(f"{factor} * ({text})".removeprefix("1 * ") if text else str(factor))
    return " + ".join(texts) or "0"


def _corners(op: Operation) -> list[tile.IndexOp]:
    """Return the corners of the reads and writes in an op's body and in the one around that."""
    parent = op.parent_op() or op
    scope = parent if isinstance(parent, tile.ProgramOp) else parent.parent_op() or parent
    accesses = (x for x in scope.walk() if isinstance(x, tile.ReadOp | tile.WriteOp))
    owners = dict.fromkeys(value.owner for access in accesses for value in access.corner)
    return [owner for owner in owners if isinstance(owner, tile.IndexOp)]


class CompareCorners(RewritePattern):
    """Finds the corners of tiles in a comparison that has been multiplied out."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.IndexOp, rewriter: PatternRewriter) -> None:
        if (slack := _slack(op)) is None or sum(bool(term.values) for term in slack) < 3:
            return
        made: list[tile.IndexOp] = []
        for corner in _corners(op):
            own = _linear(corner, corner.formula.data.tree())
            varying = [term for term in own if term.text]
            for sign in (1, -1) if varying[1:] else ():
                if all(slack[term] == sign * own[term] != 0 for term in varying):
                    slack.subtract({term: sign * factor for term, factor in own.items()})
                    made.append(corner.clone())
                    slack[_Term("{}", (made[-1].result,))] = sign
        if made:
            symbol = "<" if slack[_Term("")] == -1 else "<="
            slack[_Term("")] += symbol == "<"
            values: list[SSAValue] = []
            text = f"{_spelled(-slack, values)} {symbol} {_spelled(slack, values)}"
            rewriter.replace(op, [*made, index_op(text, values, op.result.type)])


def _implies(test: SSAValue, mask: SSAValue) -> bool:
    """Return whether a mask holds throughout if a comparison of scalars does."""
    given, wanted = _slack(test.owner), _slack(mask.owner)
    if given is None or wanted is None:
        return False
    wanted.subtract(given)
    if any(factor and term.values for term, factor in wanted.items()):
        return False
    text = f"{_spelled(wanted, [])} - ({_spelled(-wanted, [])})"
    coordinates = np.indices(shape_of(mask), sparse=True)
    return bool(evaluate(tile.IndexFormula(text), [], coordinates).min() >= 0)


def _selection(op: object) -> list[SSAValue | Constant]:
    """Return the two arms and the test of a map that only selects."""
    if not isinstance(op, tile.MapOp) or not op.formula.data.steps[0].mnemonic.startswith("selp"):
        return []
    args = op.formula.data.steps[-1].args
    found = [
        op.inputs[x.index] if isinstance(x, Input) else x for x in args if not isinstance(x, int)
    ]
    return [] if op.formula.data.steps[1:] else found


class DropShortcut(RewritePattern):
    """Drops the test by which a kernel skips masking a tile that the mask would keep whole."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        match _selection(op):
            case [SSAValue() as whole, SSAValue() as masked, SSAValue() as test]:
                match _selection(masked.owner):
                    case [kept, _, SSAValue() as mask] if kept is whole and _implies(test, mask):
                        if masked.type == op.result.type:
                            rewriter.replace(op, [], [masked])
                    case _:
                        pass
            case _:
                pass


class SelectConstants(RewritePattern):
    """Makes a select of integers that are the bits of one of two floats, as a mask's are."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        for value in op.inputs:
            source = value.owner
            if (
                not isinstance(source, tile.IndexOp)
                or (held := tile.block_tile_of(value)).bits < 16
            ):
                continue
            element = _float_type(op, value)
            if element is None or (choice := _choice(source.formula.data)) is None:
                continue
            test, numbers = choice
            flags = index_op(test, source.inputs, tile.block_type("pred", held.shape))
            args = *(Constant(number % (1 << held.bits)) for number in numbers), Input(0)
            formula = Formula(
                (Step(f"selp.{element if held.bits > 16 else 'b16'}", args, held.bits),)
            )
            chosen = tile.MapOp.of(
                [flags.result], [tile.block_type(element, held.shape)], formula, at=op.at
            )
            inputs = [chosen.result if x is value else x for x in op.inputs]
            new = tile.MapOp.of(inputs, op.result_types, op.formula.data, at=op.at)
            return rewriter.replace(op, [flags, chosen, new])


class TypeSelect(RewritePattern):
    """Gives a select between two constants the type of float that its one user reads."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        user, (step, *others) = op.result.get_user_of_unique_use(), op.formula.data.steps
        untyped = step.mnemonic == "selp.b32" and len(op.inputs) == 1 and not others
        if untyped and isinstance(user, tile.MapOp) and _float_type(user, op.result) == "f32":
            formula = Formula((Step("selp.f32", step.args, step.width),))
            result = tile.block_type("f32", shape_of(op.result))
            rewriter.replace(op, tile.MapOp.of(op.inputs, [result], formula, at=op.at))


def _float_type(op: tile.MapOp, value: SSAValue) -> str | None:
    """Return the type of float that a map of one step takes an operand for, if it does."""
    step, result = op.formula.data.steps[0], tile.block_tile_of(op.result).element
    kind = operator(step.mnemonic)
    taken = [kind.operand(n) for n, x in enumerate(step.args) if x == Input(op.inputs.index(value))]
    element = result if kind.opcode == "mov" else next(iter(taken), "pred")
    return element if is_float(element) else None


def _choice(formula: tile.IndexFormula) -> tuple[str, list[int]] | None:
    """Return the one condition that a formula depends on, and its values if true and if not."""
    tree = formula.tree()
    calls = (x for x in ast.walk(tree) if isinstance(x, ast.Call))
    test = next((x.args[0] for x in calls if ast.unparse(x.func) == "where"), None)
    if test is None:
        return None
    text = ast.unparse(test)
    rest = tile.IndexFormula(ast.unparse(rewritten(tree, {test: "i9999"})))
    if rest.inputs or len(rest.axes) > 1:
        return None
    return text, evaluate(
        tile.IndexFormula(rest.text.replace("i9999", "i0")), [], [np.array([1, 0])]
    ).tolist()
