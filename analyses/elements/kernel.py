"""A function's element graph, with the coordinates, sorts and folds of its nodes."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import accumulate

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ...dialects import ptx
from ..cfg.barriers import Boundary, is_boundary
from ..cfg.control_flow import incoming
from ..gemm.chains import Chains, uncopied
from ..gemm.gemms import find_gemms
from ..symbolic.addresses import Addresses
from ..symbolic.thread_block import Shape
from ..symbolic.values import block_of
from ..union_find import UnionFind
from .coordinates import gemm_places
from .graph import ElementGraph
from .nodes import COMMUTATIVE, Kind, Node
from .reduction_trees import find_folds


class Kernel:
    def __init__(self, function: ptx.FuncOp, block: Shape | None = None):
        self.function = function
        self.addresses = Addresses(function, block)
        self.flow = self.addresses.flow
        self.chains = Chains(function, self.flow)
        self.gemms = find_gemms(function, self.chains)
        self.graph = ElementGraph(self.addresses)

        ops = list(self.flow.operations())
        self.position = {op: number for number, op in enumerate(ops)}
        self.with_effects = [
            op for op in ops if not (isinstance(op, ptx.InstructionOp) and op.form.is_pure)
        ]
        """The ops other than pure instructions, which are most of a kernel, in order."""
        ends = {op for op in self.with_effects if is_boundary(op, Boundary.SCHEDULING)}
        regions = dict(zip(ops, accumulate(map(ends.__contains__, ops), initial=0), strict=False))
        starts = {b: regions[b.first_op] for b in self.flow.order if b.first_op}
        self.stretch: dict[Operation | Block, int] = {**regions, **starts}
        """The number of the scheduling region that holds each op, or that begins each block."""

        self.places, wanted = gemm_places(self.graph, self.chains, self.gemms)
        numbers: dict[Hashable, int] = {(n, "d"): n + 1 for n in range(len(self.gemms))}
        self.results = {node: numbers[place.matrix] for node, place in self.places.items()}
        """For each element that a GEMM gives, the number of that GEMM."""
        self._buffers: dict[ptx.Operand, frozenset[Hashable]] = {}
        self.limits: dict[str, int] = {}
        """Each search limit that was hit, and the first line at which it was."""
        self._numbers: dict[Hashable, int] = {}
        self.sorts: dict[Node, int] = {}
        """Equal for elements that are the same function of the same tensors, masks apart."""
        for node in self.graph.live:
            self.sorts[node] = self._sort(node)
        self.folds = find_folds(self.graph.live, self.sorts.__getitem__, self._together)
        self.folded = {step: fold for fold in self.folds.values() for step in fold.steps}
        changed: set[Node] = set()
        for node in self.graph.live if self.folds else ():
            # How a tree is bracketed makes no difference to what is built on it.
            if fold := self.folds.get(node):
                inputs = frozenset(self.sorts[x] for x in fold.inputs)
                self.sorts[node] = self.number((fold.combiner, inputs))
            elif not changed.isdisjoint(node.args):
                self.sorts[node] = self._sort(node)
            else:
                continue
            changed.add(node)
        self.places.spread(self.graph.live, wanted, self.folded)

    def note_limit(self, op: Operation | None, message: str) -> None:
        """Record that a search gave up, once for each message."""
        self.limits.setdefault(message, ptx.position(op).line if op else 0)

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def stretch_of(self, node: Node) -> int:
        return self.stretch.get(node.value.owner, -1) if node.value else -1

    def _together(self, first: Node, second: Node) -> bool:
        return self.stretch_of(first) == self.stretch_of(second)

    def sort(self, node: Node) -> int:
        """Return the node's equivalence class, computing it if the node is new."""
        if node not in self.sorts:
            for arg in node.args:
                self.sort(arg)
            self.sorts[node] = self._sort(node)
        return self.sorts[node]

    def _sort(self, node: Node) -> int:
        if node.kind is Kind.CONSTANT:
            return self.number((node.bits, node.width))
        if node.kind is Kind.LEAF:
            assert node.value is not None
            place = self.places.get(node)
            return self.number(place.matrix if place else self.origin(node.value))
        if node.is_conversion or node.is_mask:
            return self.sorts[(node.variables or node.args)[0]]
        if node.is_penalty:
            return self.number("penalty")
        args = [self.sorts[arg] for arg in node.args]
        negated = False
        for place, arg in enumerate(node.args[:2]) if node.opcode in ("mul", "fma") else ():
            if arg.opcode == "neg":
                args[place], negated = self.sorts[arg.args[0]], not negated
        if node.opcode in COMMUTATIVE:
            args[:2] = sorted(args[:2])
        return self.number((node.kind, node.opcode, negated, *args))

    def origin(self, value: SSAValue) -> Hashable:
        """Return a key for the tensor that an uncomputed register comes from, as far as known."""
        for _ in range(8):
            if not isinstance(value, BlockArgument):
                break
            sources = [uncopied(passed) for _, passed in incoming(value)]
            real = [
                s for s in sources if isinstance(s, SSAValue) and type(s.owner) is not ptx.UndefOp
            ]
            loop = self.flow.loop_of(value.block)
            if len(real) != 1 or (loop and loop.header is value.block):
                return value.block, frozenset(getattr(s.owner, "name", "") for s in real)
            value = real[0]
        op = value.owner
        if isinstance(op, ptx.MemoryOp):
            if op.space == "param":
                return value
            return self.buffer(op)
        if op in self.chains.links:
            return "partial sum"
        return (getattr(op, "name", ""), ptx.width(value)) if ptx.width(value) > 1 else "predicate"

    def buffer(self, op: ptx.MemoryOp) -> Hashable:
        """Return a key that is equal for accesses that are offsets from one pointer or variable."""
        roots = self._roots(op)
        return self._same_buffer.find(next(iter(roots))) if roots else op.space

    @cached_property
    def _same_buffer(self) -> UnionFind[Hashable]:
        """A stride in bytes looks like a pointer, so all the roots of an address are joined."""
        same = UnionFind[Hashable]()
        for op in self.with_effects:
            if isinstance(op, ptx.MemoryOp) and op.space != "param" and self._roots(op):
                same.join(*self._roots(op))
        return same

    def _roots(self, op: ptx.MemoryOp) -> frozenset[Hashable]:
        if (start := op.address.base) not in self._buffers:
            work, seen, roots = [start], {start}, set[Hashable]()
            while work:
                part = work.pop()
                more = _addends(part) if part not in self._buffers else ()
                roots |= self._buffers.get(part) or {_root(part)}
                work += [addend for addend in more if addend not in seen]
                seen.update(more)
            self._buffers[start] = frozenset(roots - {None})
        return self._buffers[start]

    def block_of(self, node: Node) -> Block | None:
        return block_of(node.value) if node.value else None


def _addends(address: ptx.Operand) -> Sequence[ptx.Operand]:
    """Return the terms of an address, without those that are scaled and so are no pointer."""
    if isinstance(address, BlockArgument):
        return [passed for _, passed in incoming(address)]
    if not isinstance(address, SSAValue) or not isinstance(op := address.owner, ptx.InstructionOp):
        return ()
    if op.opcode == "mad" or op.opcode in ("add", "or", "xor", "mov", "cvta", "selp", "and"):
        return list(ptx.leaves(*op.sources[2 * (op.opcode == "mad") :]))
    return ()


def _root(address: ptx.Operand) -> Hashable:
    if isinstance(address, OpResult) and isinstance(op := address.op, ptx.LdOp):
        pointer = (op.form, address.index) if op.space == "param" else address
        return pointer if ptx.width(address) == 64 else None
    return address if isinstance(address, ptx.Symbol) else None
