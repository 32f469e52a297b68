"""
Promotes variables to registers, as LLVM's SROA does.

A variable is cut into cells, so that every access covers whole cells. Each cell then becomes SSA
values, with block arguments on the iterated dominance frontier of its stores, where it is live.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeGuard

from xdsl.ir import Block, Operation, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, terminator
from ...dialects import ptx
from . import blocks
from .building import select


class _Span(NamedTuple):
    """Bytes of a variable. The size is a power of two, and the offset is a multiple of it."""

    variable: str
    offset: int
    size: int

    @property
    def halves(self) -> tuple[_Span, _Span]:
        half = self.size // 2
        return self._replace(size=half), _Span(self.variable, self.offset + half, half)


def is_direct_access(op: Operation) -> TypeGuard[ptx.LdOp | ptx.StOp]:
    """Return whether the op loads or stores aligned bytes of a variable that it names."""
    if not isinstance(op, ptx.LdOp | ptx.StOp) or not op.types or not op.element_bytes:
        return False
    named = isinstance(op.address.base, ptx.Symbol) and op.address.offset % op.element_bytes == 0
    return named and all(isinstance(x, SSAValue | int | ptx.Float | ptx.Sink) for x in op.data)


def accessed_variable(op: ptx.MemoryOp) -> str:
    return base.name if isinstance(base := op.address.base, ptx.Symbol) else ""


def _elements(op: ptx.MemoryOp) -> Iterator[tuple[ptx.Operand, _Span]]:
    size = op.element_bytes
    for number, item in enumerate(op.data):
        yield item, _Span(accessed_variable(op), op.address.offset + number * size, size)


def _resized(build: ptx.Builder, value: SSAValue, width: int, signed: bool = False) -> SSAValue:
    kind, have = "s" if signed else "u", ptx.width(value)
    return value if have == width else build.value(f"cvt.{kind}{width}.{kind}{have}", width, value)


class _Promotion:
    def __init__(self, function: ptx.FuncOp, names: Collection[str]):
        self.flow = ControlFlow(function)
        self.accesses = {
            block: [
                op for op in block.ops if is_direct_access(op) and accessed_variable(op) in names
            ]
            for block in self.flow.blocks
        }
        self.divided: set[_Span] = set()
        """The spans of which some access touches only a part."""
        for op in (op for ops in self.accesses.values() for op in ops):
            for _, (name, offset, size) in _elements(op):
                larger = (whole for whole in (2, 4, 8, 16) if whole > size)
                self.divided.update(_Span(name, offset - offset % n, n) for n in larger)
        self.values: dict[Block, dict[_Span, SSAValue]] = defaultdict(dict)
        """What cells hold at the end of a block, or so far in the block being rewritten."""
        self.arguments: dict[Block, list[_Span]] = defaultdict(list)
        self.undefined: dict[int, SSAValue] = {}

    def cells(self, span: _Span) -> list[_Span]:
        if span not in self.divided:
            return [span]
        return [cell for half in span.halves for cell in self.cells(half)]

    def place_arguments(self) -> None:
        stored: dict[_Span, dict[Block, None]] = defaultdict(dict)
        exposed: dict[_Span, list[Block]] = defaultdict(list)
        for block in self.flow.order:
            for op in self.accesses[block]:
                for cell in (cell for _, span in _elements(op) for cell in self.cells(span)):
                    if (op.results or op.guard) and block not in stored[cell]:
                        exposed[cell].append(block)
                    if isinstance(op, ptx.StOp):
                        stored[cell][block] = None
        for cell, work in exposed.items():
            live = set(work)
            while work:
                for block in self.flow.predecessors(work.pop()):
                    if block not in live and block not in stored[cell]:
                        live.add(block)
                        work.append(block)
            work = list(stored[cell])
            while work:
                for join in self.flow.frontier(work.pop()):
                    if join in live:
                        live.remove(join)
                        self.arguments[join].append(cell)
                        work.append(join)

    def value(self, cell: _Span, block: Block) -> SSAValue:
        above: Block | None = block
        while above is not None:
            if cell in self.values[above]:
                return self.values[above][cell]
            above = self.flow.dominator(above)
        if cell.size not in self.undefined:
            entry, undef = self.flow.blocks[0], ptx.UndefOp.of(ptx.REGISTER_TYPES[8 * cell.size])
            entry.insert_op_before(undef, next(iter(entry.ops)))
            self.undefined[cell.size] = undef.result
        return self.undefined[cell.size]

    def read(self, span: _Span, block: Block, build: ptx.Builder) -> SSAValue:
        if span not in self.divided:
            return self.value(span, block)
        halves = tuple(self.read(half, block, build) for half in span.halves)
        return build.value(f"mov.b{8 * span.size}", 8 * span.size, ptx.Vector(halves))

    def write(self, span: _Span, value: SSAValue, block: Block, build: ptx.Builder) -> None:
        if span not in self.divided:
            self.values[block][span] = value
            return
        halves = build.values(f"mov.b{8 * span.size}", 4 * span.size, 2, value)
        for half, part in zip(span.halves, halves, strict=True):
            self.write(half, part, block, build)

    def replace(self, op: ptx.MemoryOp, block: Block) -> None:
        build = ptx.Builder(ptx.position(op))

        def guarded(new: SSAValue, old: SSAValue) -> SSAValue:
            assert op.guard is not None
            return select(build, op.guard, *((new, old) if op.form.guard else (old, new)))

        for item, span in _elements(op):
            bits = 8 * span.size
            if isinstance(op, ptx.StOp):
                if not isinstance(item, SSAValue):
                    item = item.bits_as(bits) if isinstance(item, ptx.Float) else item
                    item = build.value(f"mov.b{max(bits, 16)}", max(bits, 16), item)
                value = _resized(build, item, bits)
                value = guarded(value, self.read(span, block, build)) if op.guard else value
                self.write(span, value, block, build)
            elif isinstance(item, SSAValue):
                value = self.read(span, block, build)
                value = _resized(build, value, ptx.width(item), op.types[-1][0] == "s")
                if op.guard:
                    value = guarded(value, op.old_value(op.results.index(item)))
                item.replace_all_uses_with(value)
        block.insert_ops_before(build.ops, op)
        blocks.erase(op)


def promote_variables(function: ptx.FuncOp, names: Collection[str]) -> None:
    """Replace all accesses to these variables by registers. Each must be a direct access."""
    promotion = _Promotion(function, names)
    promotion.place_arguments()
    flow, added = promotion.flow, promotion.arguments
    arity = {block: len(block.args) for block in flow.blocks}
    for block in (*flow.order, *(block for block in flow.blocks if not flow.reachable(block))):
        for cell in added[block]:
            register = ptx.REGISTER_TYPES[8 * cell.size]
            promotion.values[block][cell] = block.insert_arg(register, len(block.args))
        for op in promotion.accesses[block]:
            promotion.replace(op, block)
    for block in flow.blocks:
        branch = terminator(block)
        if any(added[target] for target in branch.successors):
            passed, edges = iter(list(branch.operands)[branch.selects :]), list[ptx.Edge]()
            for target in branch.successors:
                old = [next(passed) for _ in range(arity[target])]
                edges.append((target, old + [promotion.value(c, block) for c in added[target]]))
            blocks.set_edges(branch, edges)
