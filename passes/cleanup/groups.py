"""Dissolves the ops that only name a group of others, such as a softmax."""

from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ...dialects import tile


def inline_group(group: tile.GroupOp, rewriter: PatternRewriter | None = None) -> None:
    """Replace a group by the ops in it."""
    rewriter = rewriter or PatternRewriter(group)
    end = group.body.block.last_op
    assert end is not None
    values = list(end.operands)
    rewriter.erase(end)
    rewriter.inline_block(group.body.block, InsertPoint.before(group))
    rewriter.replace(group, [], values)
