"""
Spells out, as ordinary PTX, the rewrites of ptxas that change a result's bits.

It contracts products with sums, and it folds approximate instructions whose arguments or divisor
are constant. The emulator runs these replacements, and `pin_contraction` puts them in the function.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ..dialects import ptx
from ..dialects.ptx.operands import In
from .contraction import Addend, Contraction, immediate_of, is_approximate_division
from .exact_functions import EXACT_FUNCTIONS

_FOLDED = ("div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos")
_LEAST_NORMAL = 2.0**-126
_NAN = ptx.Float(0x7FFFFFFF, 32)


class Rewrite(NamedTuple):
    """New instructions, in no block, that give the results of one of the function's."""

    ops: list[Operation]
    results: Sequence[SSAValue]
    addends: Sequence[Addend] = ()
    """The products that the instruction absorbs."""


def ptxas_rewrites(function: ptx.FuncOp) -> dict[ptx.InstructionOp, Rewrite]:
    """
    Map each instruction that ptxas changes to its replacement.

    The new ops use the function's values: insert them, or drop their references. They give the
    card's bits, except that a division that is fused with a sum becomes `rcp` and `fma`, without
    the scaling that ptxas adds for divisors below 2^-126 or above 2^126.
    """
    rewrites: dict[ptx.InstructionOp, Rewrite] = {}
    if "debug" in function.module.header.data.target:
        return rewrites  # ptxas does not optimise a debug build.
    sums: dict[Operation, list[Addend]] = defaultdict(list)
    for addend in Contraction(function).fusions():
        sums[addend.user].append(addend)
    for op in function.operations():
        if not isinstance(op, ptx.InstructionOp):
            continue
        if op in sums:
            rewrites[op] = (_split_mma if isinstance(op, ptx.MmaOp) else _fuse)(op, sums[op])
        elif op.opcode in _FOLDED and (folded := _fold(op)):
            rewrites[op] = folded
    return rewrites


def constant_reciprocal(division: ptx.InstructionOp) -> ptx.Float | None:
    """Return the factor that replaces a constant divisor, unless the division would be scaled."""
    divisor = immediate_of(division.sources[1])
    if divisor is None or not _LEAST_NORMAL <= abs(divisor.value) <= 1 / _LEAST_NORMAL:
        return None
    return _evaluate(division, ptx.Float.of(1), divisor)


class _Builder(ptx.Builder):
    """Makes the instructions that stand in for `original`."""

    def __init__(self, original: ptx.InstructionOp):
        super().__init__(ptx.position(original))
        self.original = original

    def guarded(
        self, mnemonic: str, *sources: ptx.Operand, like: SSAValue | None = None
    ) -> SSAValue:
        """Emit under the original's guard. Elsewhere the result is `like`, or the old value."""
        op = self.original
        old = () if op.guard is None else (like or op.old_value(0),)
        type, when = op.results[0].type, op.form.guard is not False
        return self.emit(mnemonic, type, *sources, guard=op.guard, when=when, old=old).results[0]

    def negated(self, operand: ptx.Operand, type: str) -> ptx.Operand:
        if isinstance(operand, SSAValue):
            return self.value(f"neg.{type}", ptx.TYPE_BITS[type], operand)
        constant = immediate_of(operand)
        assert constant is not None
        return ptx.Float(constant.bits ^ 1 << constant.width - 1, constant.width)

    def factors(self, product: ptx.InstructionOp, negated: bool) -> tuple[ptx.Operand, ptx.Operand]:
        a, b = product.sources
        if product.opcode == "div":
            b = constant_reciprocal(product) or self.value(_mnemonic("rcp.approx", product), 32, b)
        return self.negated(a, product.types[-1]) if negated else a, b


def _mnemonic(stem: str, like: ptx.InstructionOp) -> str:
    return ".".join([stem, *(m for m in ("ftz", "sat") if m in like.modifiers), like.types[-1]])


def _evaluate(op: ptx.InstructionOp, *arguments: ptx.Float) -> ptx.Float:
    """Return the f32 that is nearest to the op's function, which is what ptxas folds it to."""

    def flushed(x: np.float32) -> np.float32:
        return x * np.float32(0) if "ftz" in op.modifiers and abs(x) < _LEAST_NORMAL else x

    with np.errstate(all="ignore"):
        values = [np.float64(flushed(np.float32(x.value))) for x in arguments]
        result = flushed(np.float32(EXACT_FUNCTIONS[op.opcode](*values)))
    return _NAN if np.isnan(result) else ptx.Float(int(result.view(np.uint32)), 32)


def _fold(op: ptx.InstructionOp) -> Rewrite | None:
    arity = 2 if op.opcode == "div" else 1
    approximate = "approx" in op.modifiers or is_approximate_division(op)
    if not approximate or op.types != ("f32",) or len(op.sources) != arity or len(op.results) != 1:
        return None
    build = _Builder(op)
    constants = [x for x in map(immediate_of, op.sources) if x is not None]
    if arity == 2 and (factor := constant_reciprocal(op)):
        return Rewrite(build.ops, [build.guarded(_mnemonic("mul.rn", op), op.sources[0], factor)])
    if len(constants) == arity:
        return Rewrite(build.ops, [build.guarded("mov.f32", _evaluate(op, *constants))])
    return None


def _fuse(op: ptx.InstructionOp, addends: Sequence[Addend]) -> Rewrite:
    (addend,), build = addends, _Builder(op)
    position = op.form.args.index(In(addend.place)) - 1
    c, subtracts = op.sources[1 - position], op.opcode == "sub"
    if subtracts and position == 0:
        c = build.negated(c, op.types[-1])
    a, b = build.factors(addend.product, addend.negated != (subtracts and position == 1))
    return Rewrite(build.ops, [build.guarded(_mnemonic("fma.rn", op), a, b, c)], addends)


def _split_mma(op: ptx.InstructionOp, addends: Sequence[Addend]) -> Rewrite:
    """Multiply with minus zero in the fused registers of C, and add each product afterwards."""
    build, type = _Builder(op), addends[0].product.types[-1]
    zero = build.value("mov.b32", 32, 0x80008000 if type == "f16x2" else 0x80000000)
    fused = {addend.place for addend in addends}
    operands = [zero if index in fused else x for index, x in enumerate(op.operands)]
    results: list[SSAValue] = [*build.repeat(op, operands).results]
    for product, _, index, negated in addends:
        n = ptx.items(op.form.args[3]).index(In(index))
        factors = build.factors(product, negated)
        results[n] = build.guarded(f"fma.rn.{type}", *factors, results[n], like=results[n])
    return Rewrite(build.ops, results, addends)
