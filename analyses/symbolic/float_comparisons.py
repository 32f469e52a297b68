"""Tests of a thread's number that are made in floats, such as `threadIdx.x < blockDim.x / 32.f`."""

from collections.abc import Generator

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import ptx
from ...dialects.tile.formula import operator
from ..elements.numeric import evaluate_step
from .expressions import Expression, Vector

_EXACT = ("cvt.rn.f32.u32", "cvt.rn.f32.s32", "mul.f32", "mul.rn.f32", "div.rn.f32")
_DEEPEST = 3


def _result(op: ptx.InstructionOp, depth: int) -> Generator[SSAValue, Expression, Vector | None]:
    args: list[Vector] = []
    for source in op.sources:
        bits = None
        if isinstance(source, ptx.Float):
            bits = source.bits_as(32)
        elif isinstance(source, SSAValue) and op.opcode == "cvt":
            bits = (yield source).known
        elif isinstance(source, SSAValue) and isinstance(maker := source.owner, ptx.InstructionOp):
            exact = depth < _DEEPEST and maker.mnemonic in _EXACT and maker.guard is None
            bits = (yield from _result(maker, depth + 1)) if exact else None
        if bits is None:
            return None
        args.append(np.atleast_1d(bits) & 0xFFFFFFFF)
    with np.errstate(all="ignore"):
        return evaluate_step(operator(op.mnemonic), ptx.width(op.results[0]), args)


def float_comparison(op: ptx.InstructionOp) -> Generator[SSAValue, Expression, Expression | None]:
    """
    Return the outcome in each thread, if an op compares floats made from known integers. It yields
    each integer whose expression it needs.
    """
    plain = op.opcode == "setp" and len(op.modifiers) == 2 and len(op.results) == 1
    if not plain or op.types != ("f32",) or op.guard is not None:
        return None
    found = yield from _result(op, 0)
    return None if found is None else Expression.of(found if found.size > 1 else int(found[0]))
