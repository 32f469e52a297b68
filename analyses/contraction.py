"""
Predicts which products ptxas contracts with a sum into one `fma`, which rounds once, not twice.

It contracts a `mul` without a rounding modifier if only such sums use it, and if they all lie in
its basic block or a factor is constant. For ptxas a guarded access or exit, a call, an IEEE
division or root, `membar` and `pmevent` also end a block. An approximate division ends in a
product, and an emulated fp8 `mma.sync` ends in a sum with C, so these take part too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue

from ..dialects import ptx
from ..dialects.bulk import operations
from ..dialects.fragments import FP8
from ..dialects.ptx.operands import In
from .cfg.control_flow import ControlFlow, terminator

_DIVISIONS = ("div", "rem", "rcp", "sqrt", "rsqrt")
_MAY_END_BLOCK = frozenset((*_DIVISIONS, "pmevent"))
"""Among the opcodes that have no effects."""


class Addend(NamedTuple):
    """A place where an op uses a product."""

    product: ptx.InstructionOp
    user: Operation
    place: int
    """The index of the user's operand."""
    negated: bool
    """Whether that operand is minus the product."""


def is_unrounded(op: Operation, *opcodes: str) -> bool:
    """Return whether the op is one of these on floats, and has no rounding modifier."""
    if not isinstance(op, ptx.InstructionOp) or op.opcode not in opcodes or not op.types:
        return False
    return ptx.is_float(op.types[-1]) and not {"rn", "rz", "rm", "rp"} & {*op.modifiers}


def may_fuse(op: Operation) -> bool:
    """Return whether the op is a `mul` that ptxas would contract, given suitable users."""
    if not isinstance(op, ptx.InstructionOp) or not is_unrounded(op, "mul"):
        return False
    return op.guard is None and "sat" not in op.modifiers


def is_approximate_division(op: Operation) -> bool:
    """Return whether ptxas computes the op as the dividend times a reciprocal."""
    return is_unrounded(op, "div")


def passes_on(op: Operation) -> bool:
    """Return whether ptxas contracts a product through this op."""
    if not isinstance(op, ptx.InstructionOp) or op.guard is not None:
        return False
    return op.opcode == "mov" or (op.opcode == "neg" and {"bf16", "bf16x2"}.isdisjoint(op.types))


def is_product(operand: ptx.Operand) -> bool:
    """Return whether the operand comes, through moves and negations, from a `mul` that may fuse."""
    if not isinstance(operand, OpResult):
        return False
    op = operand.op
    return may_fuse(op) or (passes_on(op) and any(map(is_product, op.operands)))


def immediate_of(operand: ptx.Operand) -> ptx.Float | None:
    """Return the floating-point constant that an operand is, or was moved from."""
    if isinstance(operand, int):
        return ptx.Float.of(operand)
    while isinstance(operand, OpResult) and isinstance(op := operand.op, ptx.MovOp):
        if op.guard is not None or len(op.results) != 1:
            return None
        operand, width = op.sources[0], ptx.width(operand)
        if isinstance(operand, int) and width >= 32 and not ptx.is_float(op.types[-1]):
            return ptx.Float(operand % 2**width, width)
    return operand if isinstance(operand, ptx.Float) else None


def _sign_passed_on(op: ptx.InstructionOp) -> int:
    """Return 1 or -1 if the op only copies or negates a product, and otherwise 0."""
    if passes_on(op):
        return (
            0 if len(op.operands) != 1 or len(op.results) != 1 else -1 if op.opcode == "neg" else 1
        )
    if may_fuse(op) and "ftz" not in op.modifiers:
        return next(
            (int(x.value) for x in map(immediate_of, op.sources) if x and abs(x.value) == 1), 0
        )
    return 0


def _uses(product: ptx.InstructionOp, value: SSAValue, negated: bool = False) -> Iterator[Addend]:
    for use in value.uses:
        user = use.operation
        if isinstance(user, ptx.InstructionOp) and (sign := _sign_passed_on(user)):
            yield from _uses(product, user.results[0], negated != (sign < 0))
        else:
            yield Addend(product, user, use.index, negated)


def _can_absorb(addend: Addend) -> bool:
    product, user, index, _ = addend
    if not isinstance(user, ptx.InstructionOp):
        return False
    if isinstance(user, ptx.MmaOp) and user.multiply and user.multiply.a_type in FP8:
        sum_type = "f16x2" if user.multiply.c_type == "f16" else "f32"
        in_c = In(index) in ptx.items(user.form.args[3])
    else:
        sum_type = user.types[-1] if is_unrounded(user, "add", "sub") else None
        in_c = index < user.form.reads and len(user.form.args) == 3 and len(user.results) == 1
    same_flushing = ("ftz" in product.modifiers) == ("ftz" in user.modifiers)
    return in_c and sum_type == product.types[-1] and same_flushing


def consumers(product: ptx.InstructionOp) -> Iterator[tuple[Operation, bool]]:
    """Yield each user of a product, and whether that user is a sum that could absorb it."""
    for addend in _uses(product, product.results[0]):
        yield addend.user, _can_absorb(addend)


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


def _ends_in_product(op: ptx.InstructionOp) -> bool:
    """Return whether the op's last step is a multiplication that ptxas neither folds nor drops."""
    if not (may_fuse(op) or (is_approximate_division(op) and op.guard is None)):
        return False
    if len(op.results) != 1 or len(op.sources) != 2 or _sign_passed_on(op):
        return False
    return not all(_is_constant(x, parameters=False) for x in op.sources)


def _sum_of(addend: Addend) -> tuple[Operation, int]:
    """Identify the sum: an mma has one for each register of C."""
    return addend.user, addend.place if isinstance(addend.user, ptx.MmaOp) else 0


def _expands_to_branches(op: ptx.InstructionOp) -> bool:
    """Return whether ptxas makes a call, or code with a slow path, of the instruction."""
    if (opcode := op.opcode) not in _DIVISIONS or not op.types:
        return opcode == "call"
    if not ptx.is_float(op.types[-1]):
        return ptx.TYPE_BITS[op.types[-1]] != 32
    return not is_unrounded(op, op.opcode) or (op.types == ("f64",) and "ftz" not in op.modifiers)


def _ends_block(op: ptx.InstructionOp) -> bool:
    form = op.form
    if form.is_pure and form.opcode not in _MAY_END_BLOCK:
        return False
    fence = form.opcode == "membar" or (form.opcode == "fence" and "proxy" not in form.modifiers)
    if fence or form.opcode == "pmevent" or _expands_to_branches(op):
        return True
    guard = op.guard
    return guard is not None and bool(op.effects) and not _is_constant(guard, parameters=False)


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
            for op in operations([block]):
                if isinstance(op, ptx.InstructionOp) and (
                    _ends_block(op) or (cuts and op.effects & cuts)
                ):
                    numbers[op], number, count = count + 1, count + 2, count + 2
                else:
                    numbers[op] = number
        self.products = [op for op in numbers if isinstance(op, ptx.MulOp) and may_fuse(op)]
        """The reachable `mul`s that may fuse, definitions first."""

    def in_one_block(self, product: Operation, user: Operation) -> bool:
        """Return whether ptxas sees both in one basic block. An unreachable user is no obstacle."""
        return self._blocks.get(user, self._blocks[product]) == self._blocks[product]

    def reaches(self, product: ptx.InstructionOp, user: Operation) -> bool:
        """Return whether the product is near enough to a sum to be contracted with it."""
        return self.in_one_block(product, user) or any(map(_is_constant, product.sources))

    @cached_property
    def _live(self) -> set[Operation]:
        """The reachable ops that are left when ptxas has removed dead code."""
        pending = [op for op in self._blocks if not isinstance(op, ptx.InstructionOp) or op.effects]
        live = set(pending)
        while pending:
            for operand in pending.pop().operands:
                if isinstance(operand, OpResult) and operand.op not in live:
                    live.add(operand.op)
                    pending.append(operand.op)
        return live

    def _absorbable_uses(self, product: ptx.InstructionOp) -> list[Addend]:
        """Return a product's live uses if each is a sum within reach, and otherwise none."""
        uses = [use for use in _uses(product, product.results[0]) if use.user in self._live]
        fusable = all(_can_absorb(use) and self.reaches(product, use.user) for use in uses)
        return uses if fusable and len(set(map(_sum_of, uses))) == len(uses) else []

    def fusions(self) -> list[Addend]:
        """
        Return the uses that see a product unrounded.

        ptxas visits the sums in order. Of two products, a sum absorbs the one with fewer uses, or
        else the first. The other must be rounded, and no later sum absorbs it. For f32 and f64, an
        earlier visit absorbs only products with a single use.
        """
        rivals: dict[tuple[Operation, int], list[Addend]] = defaultdict(list)
        use_count: dict[Operation, int] = {}
        for op in self._blocks:
            if isinstance(op, ptx.MulOp | ptx.DivOp) and _ends_in_product(op):
                uses = self._absorbable_uses(op)
                use_count[op] = len(uses)
                for use in uses:
                    rivals[_sum_of(use)].append(use)
        order = {op: number for number, op in enumerate(self._blocks)}

        def turn(uses: list[Addend]) -> tuple[bool, int, int]:
            product, user, index, _ = uses[0]
            early = use_count[product] == 1 and product.types[-1] in ("f32", "f64")
            return not early, order[user], index

        for uses in rivals.values():
            uses.sort(key=lambda use: (use_count[use.product], use.place))
        fused: list[Addend] = []
        rounded: set[Operation] = set()
        for uses in sorted(rivals.values(), key=turn):
            uses = [use for use in uses if use.product not in rounded]
            fused += uses[:1]
            rounded.update(use.product for use in uses[1:])
        return fused
