"""
Predicts which products ptxas contracts with a sum into one `fma`, which rounds once, not twice.

It contracts a `mul` without a rounding modifier if only such sums use it, and if they all lie in
its basic block or a factor is constant. For ptxas a guarded access or exit, `membar` and `pmevent`
also end a block. The sum with C that ends an emulated fp8 `mma.sync` counts too.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Operation, OpResult, SSAValue

from ..dialects import ptx
from ..dialects.fragments import FP8
from .cfg.control_flow import ControlFlow, terminator


def _is_unrounded(op: Operation, *opcodes: str) -> bool:
    if not isinstance(op, ptx.InstructionOp) or op.opcode not in opcodes or not op.types:
        return False
    return ptx.is_float(op.types[-1]) and not {"rn", "rz", "rm", "rp"} & {*op.modifiers}


def may_fuse(op: Operation) -> bool:
    """Return whether the op is a `mul` that ptxas would contract, given suitable users."""
    return _is_unrounded(op, "mul") and isinstance(op, ptx.InstructionOp) and op.guard is None


def passes_on(op: Operation) -> bool:
    """Return whether ptxas contracts a product through this op."""
    return isinstance(op, ptx.InstructionOp) and op.opcode in ("mov", "neg") and op.guard is None


def is_product(operand: ptx.Operand) -> bool:
    """Return whether the operand comes, through moves and negations, from a `mul` that may fuse."""
    if not isinstance(operand, OpResult):
        return False
    op = operand.op
    return may_fuse(op) or (passes_on(op) and any(map(is_product, op.operands)))


def consumers(product: Operation) -> Iterator[tuple[Operation, bool]]:
    """Yield each user of a product, and whether that user is a sum that could absorb it."""
    for result in product.results:
        for user in (use.operation for use in result.uses):
            if passes_on(user):
                yield from consumers(user)
            elif isinstance(user, ptx.MmaOp) and user.multiply and user.multiply.a_type in FP8:
                yield user, result in user.c
            else:
                yield user, _is_unrounded(user, "add", "sub")


def _is_constant(operand: ptx.Operand, parameters: bool = True, depth: int = 8) -> bool:
    """Return whether ptxas needs no register for the operand: a foldable number or a parameter."""
    if not isinstance(operand, SSAValue):
        return isinstance(operand, int | ptx.Float)
    if not depth or not isinstance(op := operand.owner, ptx.InstructionOp):
        return False
    if isinstance(op, ptx.LdOp):
        return parameters and op.space in ("param", "const")
    parameters = parameters and passes_on(op)
    sources = ptx.leaves(*op.sources)
    return not op.effects and all(_is_constant(x, parameters, depth - 1) for x in sources)


def _ends_block(op: ptx.InstructionOp) -> bool:
    fence = op.opcode == "membar" or (op.opcode == "fence" and "proxy" not in op.modifiers)
    return (op.guard is not None and bool(op.effects)) or fence or op.opcode == "pmevent"


class Contraction:
    """
    Decides contraction for the products of one function.

    Instructions with an effect in `cuts` are taken to end a basic block as well, for a pass that is
    about to split blocks there.
    """

    def __init__(self, function: ptx.FuncOp, cuts: ptx.Effect = ptx.Effect.NONE):
        self._blocks: dict[Operation, int] = {}
        flow, numbers, count = ControlFlow(function), self._blocks, 0
        for block in flow.order:
            before = [terminator(x) for x in flow.predecessors(block)]
            count += 1
            number = numbers[before[0]] if len(before) == 1 == len(before[0].successors) else count
            for op in block.ops:
                if isinstance(op, ptx.InstructionOp) and (_ends_block(op) or op.effects & cuts):
                    numbers[op], number, count = count + 1, count + 2, count + 2
                else:
                    numbers[op] = number
        self.products = [op for op in numbers if isinstance(op, ptx.InstructionOp) and may_fuse(op)]
        """The reachable `mul`s that may fuse, definitions first."""

    def in_one_block(self, product: Operation, user: Operation) -> bool:
        """Return whether ptxas sees both in one basic block. An unreachable user is no obstacle."""
        return self._blocks.get(user, self._blocks[product]) == self._blocks[product]

    def reaches(self, product: ptx.InstructionOp, user: Operation) -> bool:
        """Return whether the product is near enough to a sum to be contracted with it."""
        return self.in_one_block(product, user) or any(map(_is_constant, product.sources))

    def is_fused(self, product: ptx.InstructionOp) -> bool:
        """Return whether every user of one of `products` sees it unrounded."""
        return all(is_sum and self.reaches(product, user) for user, is_sum in consumers(product))
