"""The shortcuts into xDSL build what its own constructors build."""

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Block
from xdsl_ptx.dialects import bulk, ptx


def test_ops_are_as_xdsl_makes_them():
    a, b = Block(arg_types=[i32, i32]).args
    theirs = ptx.UnknownOp.create(operands=[a, b, a], result_types=[i32, i1])
    ours = bulk.create(ptx.UnknownOp, [a, b, a], [i32, i1], {})
    assert vars(ours).keys() == vars(theirs).keys()
    for name in vars(ours).keys() - {"results", "_operand_uses"}:
        assert getattr(ours, name) == getattr(theirs, name)
    assert [(r.type, r.op, r.index) for r in ours.results] == [(i32, ours, 0), (i1, ours, 1)]
    uses = [(use.operation, use.index) for use in a.uses]
    assert uses == [(ours, 2), (ours, 0), (theirs, 2), (theirs, 0)]
    theirs.erase()
    ours.erase()
    assert not a.uses and not b.uses


def test_a_filled_block_is_linked_both_ways():
    block, ops = Block(), [ptx.UndefOp.of(i32) for _ in range(3)]
    bulk.fill(block, ops)
    assert list(block.ops) == ops == list(reversed(block.ops))[::-1]
    assert all(op.parent is block for op in ops)
