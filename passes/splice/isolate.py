"""Gives each cut blocks of its own. This changes nothing that the kernel does."""

from collections.abc import Sequence
from itertools import pairwise

from xdsl.ir import Block, Operation

from ...analyses.cfg.control_flow import ControlFlow, terminator
from ...analyses.cuts.interface import Interface, Region
from ...analyses.cuts.regions import Selection, Statements
from ...analyses.gemm.phases import is_statement
from ...dialects import ptx
from ...dialects.diagnostics import PtxError, source_file
from ..cleanup import blocks


def isolate(kernel: ptx.FuncOp, selections: Sequence[Selection]) -> list[Interface]:
    """Each interface is what it would be if its cut were the only one."""
    for op in kernel.operations():
        if not op.name.startswith("ptx."):
            advice = "; run lower-tiles first" * op.name.startswith("tile.")
            raise ptx.error_at(op, f"cannot cut a kernel with '{op.name}'{advice}")
    statements = Statements(kernel)
    spans = [statements.span(selection) for selection in selections]
    ordered = sorted(zip(spans, selections, strict=True), key=lambda pair: pair[0])
    for (earlier, one), (later, other) in pairwise(ordered):
        if later.first <= earlier.last:
            raise PtxError(f"the cuts overlap: {one} and {other}", source_file(kernel))
    regions = [
        _isolate(kernel, selection, statements.ops[span.first : span.last + 1])
        for selection, span in zip(selections, spans, strict=True)
    ]
    flow = ControlFlow(kernel)
    return [Interface(region, flow) for region in regions]


def _isolate(kernel: ptx.FuncOp, selection: Selection, ops: list[Operation]) -> Region:
    places = [place for op in ops if (place := ptx.position(op)).statement] or [ptx.Position()]
    _end_block_at(ops[-1])
    assert ops[-1].parent is not None
    following = ops[-1].parent.next_block
    entry = _make_entry(ops)
    inside: list[Block] = []
    block: Block | None = entry
    while block is not None and block is not following:
        inside.append(block)
        block = block.next_block

    end = blocks.return_block()
    inside = blocks.branch_instead_of_returning(inside, end)
    leaving = _leaving_edges(inside)
    targets = sorted(leaving, key=lambda target: target is not following)
    exits = [_funnel(target, leaving[target]) for target in targets]
    for number, block in enumerate(exits):
        blocks.insert_after(inside[-1], block)
        if targets[number] is end:
            blocks.insert_after(block, end)
    return Region(kernel, selection, places[0], places[-1], inside + exits[::-1], exits)


def _end_block_at(last: Operation) -> None:
    block = last.parent
    assert block is not None
    if last.next_op is None:
        return
    if isinstance(terminator(block), ptx.EndOp):
        final = next(op for op in reversed(block.ops) if isinstance(op, ptx.InstructionOp))
        if not last.is_before_in_block(final):
            return
    blocks.split_before(last.next_op)


def _make_entry(ops: list[Operation]) -> Block:
    """A first label stays outside, for the branches that come from there."""
    first = ops[0]
    header = first.parent
    assert header is not None
    if next(filter(is_statement, header.ops)) is first and _is_loop_in(header, ops):
        door = blocks.insert_before(header, blocks.block_like(header.args))
        inside = {op.parent for op in ops}
        for branch in {use.operation for use in header.uses}:
            if isinstance(branch, ptx.TerminatorOp) and branch.parent not in inside:
                edges = [(door if to is header else to, values) for to, values in branch.edges]
                blocks.set_edges(branch, edges)
        if isinstance(first, ptx.LabelOp):
            first.detach()
            door.add_op(first)
        entry = blocks.insert_before(header, Block([blocks.jump(header, door.args)]))
        door.add_op(blocks.jump(entry))
        return entry
    start = first.next_op if isinstance(first, ptx.LabelOp) else first
    assert start is not None
    blocks.split_before(start)
    return blocks.split_before(terminator(header))


def _is_loop_in(header: Block, ops: list[Operation]) -> bool:
    return not {use.operation for use in header.uses}.isdisjoint(ops)


def _leaving_edges(inside: list[Block]) -> dict[Block, list[tuple[ptx.TerminatorOp, int]]]:
    """By target. Blocks that nothing reaches have no exits: they go when the region does."""
    members, reached, work = set(inside), {inside[0]}, [inside[0]]
    while work:
        for successor in terminator(work.pop()).successors:
            if successor in members and successor not in reached:
                reached.add(successor)
                work.append(successor)
    leaving: dict[Block, list[tuple[ptx.TerminatorOp, int]]] = {}
    for branch in (terminator(block) for block in inside if block in reached):
        for index, target in enumerate(branch.successors):
            if target not in members:
                leaving.setdefault(target, []).append((branch, index))
    return leaving


def _funnel(target: Block, edges: list[tuple[ptx.TerminatorOp, int]]) -> Block:
    """One block through which all these edges go, with arguments for what differs among them."""
    rows = [list(branch.edges[index][1]) for branch, index in edges]
    varying = [n for n in range(len(target.args)) if len({row[n] for row in rows}) > 1]
    funnel = blocks.block_like([target.args[n] for n in varying])
    merged = dict(zip(varying, funnel.args, strict=True))
    funnel.add_op(blocks.jump(target, [merged.get(n, value) for n, value in enumerate(rows[0])]))
    for (branch, index), row in zip(edges, rows, strict=True):
        changed = branch.edges
        changed[index] = (funnel, [row[n] for n in varying])
        blocks.set_edges(branch, changed)
    return funnel
