"""
Keeps ptxas's choice of which products to fuse with sums, since an fma rounds differently.

It fuses a `mul` without a rounding modifier if only such sums use it, and if they all lie in its
basic block or a factor is constant. For ptxas a guarded access or exit, `membar` and `pmevent` also
end a block. The sum with C that ends an emulated fp8 `mma.sync` counts too.

A rewrite that moves nothing across branches or barriers says `local`, and less is touched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from xdsl.ir import Operation, OpResult, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, terminator
from ...dialects import ptx
from ...dialects.fragments import FP8


def _is_unrounded(op: Operation, *opcodes: str) -> bool:
    if not isinstance(op, ptx.InstructionOp) or op.opcode not in opcodes or not op.types:
        return False
    return ptx.is_float(op.types[-1]) and not {"rn", "rz", "rm", "rp"} & {*op.modifiers}


def may_fuse(op: Operation) -> bool:
    return _is_unrounded(op, "mul") and isinstance(op, ptx.InstructionOp) and op.guard is None


def _passes_on(op: Operation) -> bool:
    return isinstance(op, ptx.InstructionOp) and op.opcode in ("mov", "neg") and op.guard is None


def is_product(operand: ptx.Operand) -> bool:
    if not isinstance(operand, OpResult):
        return False
    op = operand.op
    return may_fuse(op) or (_passes_on(op) and any(map(is_product, op.operands)))


def _consumers(op: Operation) -> Iterator[tuple[Operation, bool]]:
    """Each, and whether it is a sum that could take the product in."""
    for result in op.results:
        for user in (use.operation for use in result.uses):
            if _passes_on(user):
                yield from _consumers(user)
            elif isinstance(user, ptx.MmaOp) and user.multiply and user.multiply.a_type in FP8:
                yield user, result in user.c
            else:
                yield user, _is_unrounded(user, "add", "sub")


def _is_constant(operand: ptx.Operand, parameters: bool = True, depth: int = 8) -> bool:
    """Whether ptxas needs no register for it: a number that it can fold, or a parameter."""
    if not isinstance(operand, SSAValue):
        return isinstance(operand, int | ptx.Float)
    if not depth or not isinstance(op := operand.owner, ptx.InstructionOp):
        return False
    if isinstance(op, ptx.LdOp):
        return parameters and op.space in ("param", "const")
    parameters = parameters and _passes_on(op)
    sources = ptx.leaves(*op.sources)
    return not op.effects and all(_is_constant(x, parameters, depth - 1) for x in sources)


def _ends_block(op: ptx.InstructionOp) -> bool:
    fence = op.opcode == "membar" or (op.opcode == "fence" and "proxy" not in op.modifiers)
    return (op.guard is not None and bool(op.effects)) or fence or op.opcode == "pmevent"


def _number_blocks(
    function: ptx.FuncOp, is_end: Callable[[ptx.InstructionOp], bool]
) -> dict[Operation, int]:
    flow, numbers, count = ControlFlow(function), dict[Operation, int](), 0
    for block in flow.order:
        before = [terminator(x) for x in flow.predecessors(block)]
        count += 1
        number = numbers[before[0]] if len(before) == 1 == len(before[0].successors) else count
        for op in block.ops:
            if isinstance(op, ptx.InstructionOp) and is_end(op):
                numbers[op], number, count = count + 1, count + 2, count + 2
            else:
                numbers[op] = number
    return numbers


def keep_apart(function: ptx.FuncOp, local: bool = False) -> None:
    """Before a rewrite: products that are out of their sums' reach get a rounding modifier."""
    numbers = _number_blocks(function, _ends_block)
    for op in list(filter(may_fuse, numbers)):
        sums = [user for user, is_sum in _consumers(op) if is_sum]
        sums = [user for user in sums if not local or user.parent is op.parent]
        assert isinstance(op, ptx.InstructionOp)
        apart = any(numbers.get(user, numbers[op]) != numbers[op] for user in sums)
        if apart and not any(map(_is_constant, op.sources)):
            mnemonic = ".".join(("mul", "rn", *op.modifiers))
            op.properties["form"] = replace(op.form, mnemonic=mnemonic).attribute


def bring_together(function: ptx.FuncOp, local: bool = False) -> None:
    """After it: the other products are repeated just before any sum that they are parted from."""
    # Otherwise blocks are yet to be cut at barriers and waits.
    cuts = ptx.Effect.NONE if local else ptx.Effect.ORDER
    numbers = _number_blocks(function, lambda op: _ends_block(op) or bool(op.effects & cuts))
    parted: dict[Operation, None] = {}
    fused: set[Operation] = set()
    for op in filter(may_fuse, numbers):
        sums = list(_consumers(op))
        if all(is_sum and (not local or user.parent is op.parent) for user, is_sum in sums):
            fused.add(op)
            parted.update((user, None) for user, _ in sums if numbers.get(user) != numbers[op])

    def renewed(value: SSAValue, build: ptx.Builder) -> SSAValue:
        if not isinstance(value, OpResult) or not (value.op in fused or _passes_on(value.op)):
            return value
        operands = [x if value.op in fused else renewed(x, build) for x in value.op.operands]
        same = value.op not in fused and operands == list(value.op.operands)
        return value if same else build.repeat(value.op, operands).results[value.index]

    for op in parted:
        assert op.parent is not None
        build = ptx.Builder()
        op.operands = [renewed(x, build) for x in op.operands]
        op.parent.insert_ops_before(build.ops, op)
