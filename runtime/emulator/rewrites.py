"""Runs a function as ptxas rewrites it, without changing the function.

An observer sees a fused pair as one `fma`. An mma stays one instruction, so that it is still found
in its phase, and a fused division gets the scaling that its replacement leaves out.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...analyses.contraction import Addend
from ...analyses.ptxas_rewrites import Rewrite, constant_reciprocal, ptxas_rewrites
from ...dialects import ptx
from ...dialects.ptx.operands import In
from .floats import Array, sum_to_odd
from .instructions import Behaviour, behaviour_of
from .instructions.approximate import quotient_factors
from .instructions.decoder import Instruction, Reader, reader
from .instructions.floating import Arithmetic
from .instructions.matrix import multiply_accumulate
from .machine import Execution
from .threads import Unsupported


class Replacement(NamedTuple):
    """An instruction to run."""

    op: ptx.InstructionOp
    operands: tuple[SSAValue, ...]
    """The op's operands, followed by any that only `behaviour` reads."""
    results: tuple[SSAValue, ...]
    behaviour: Behaviour


def rewrites_of(function: ptx.FuncOp) -> dict[Operation, list[Replacement]]:
    """Map each instruction that ptxas changes to the instructions that take its place."""
    rewrites: dict[Operation, list[Replacement]] = {}
    products: set[Operation] = set()
    for op, rewrite in ptxas_rewrites(function).items():
        # An instruction that is not understood stays, and is refused when a thread reaches it.
        with suppress(Unsupported):
            is_mma = isinstance(op, ptx.MmaOp)
            rewrites[op] = [_fused_mma(op, rewrite.addends)] if is_mma else _steps(op, rewrite)
        products.update(addend.product for addend in rewrite.addends)
        for new in rewrite.ops:
            # Analyses must not find it among a value's uses, but errors must find its file.
            new.drop_all_references()
            new.parent = op.parent
    # A product that no instruction reads any more does not run.
    read = {value for new in rewrites.values() for step in new for value in step.operands}
    for product in products:
        (result,) = product.results
        if result not in read and all(use.operation in rewrites for use in result.uses):
            rewrites[product] = []
    return rewrites


def _steps(op: ptx.InstructionOp, rewrite: Rewrite) -> list[Replacement]:
    *others, last = (
        Replacement(new, tuple(new.operands), tuple(new.results), behaviour_of(new.form))
        for new in rewrite.ops
        if isinstance(new, ptx.InstructionOp)
    )
    for addend in rewrite.addends:
        if addend.product.opcode == "div" and not constant_reciprocal(addend.product):
            last = _with_scaling(last, op, addend)
    return [*others, last._replace(results=tuple(op.results))]


def _exact_product(addend: Addend, first_operand: int) -> Reader:
    """Read the unrounded addend, from the product's operands placed at this index and after."""
    product, sign = addend.product, -1.0 if addend.negated else 1.0
    mode = Arithmetic(product.types[-1], ftz="ftz" in product.modifiers)
    args = [
        In(first_operand + arg.index) if isinstance(arg, In) else arg
        for arg in product.form.args[1:]
    ]
    divides = product.opcode == "div"
    if divides and (factor := constant_reciprocal(product)):
        args[1], divides = factor, False
    left, right = (reader(arg, mode.type) for arg in args)

    def read(x: Execution) -> Array:
        a, b = mode.read(left(x)), mode.read(right(x))
        if divides:
            a, b = quotient_factors(a, b, "full" in product.modifiers, mode.ftz)
        return sign * a * b

    return read


def _with_scaling(fma: Replacement, op: ptx.InstructionOp, addend: Addend) -> Replacement:
    """Make the `fma` that stands for the sum `op` work from the division's own operands."""
    subtracted = op.opcode == "sub" and op.form.args[2] == In(addend.place)
    addend = addend._replace(negated=addend.negated != subtracted)
    quotient, i = _exact_product(addend, len(fma.operands)), Instruction(fma.op.form)
    mode, summand, write = Arithmetic.of(i), i.source(3, "f32"), i.target()

    def run(x: Execution) -> None:
        write(x, mode.write(sum_to_odd(quotient(x), mode.read(summand(x)))))

    operands = (*fma.operands, *addend.product.operands)
    return fma._replace(operands=operands, behaviour=Behaviour(run))


def _fused_mma(op: ptx.InstructionOp, addends: Sequence[Addend]) -> Replacement:
    """Run the mma with the factors of the products in C as further operands."""
    operands, registers = [*op.operands], ptx.items(op.form.args[3])
    unrounded: dict[int, Reader] = {}
    for addend in addends:
        unrounded[registers.index(In(addend.place))] = _exact_product(addend, len(operands))
        operands += addend.product.operands
    behaviour = multiply_accumulate(Instruction(op.form), unrounded)
    return Replacement(op, tuple(operands), tuple(op.results), behaviour)
