"""
The element graph: a function's arithmetic on single elements.

Packed pairs are split, moves of bits are seen through, constants are folded and equal computations
are merged, so that how a compiler happened to shuffle registers leaves no trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import ptx
from ...dialects.bulk import operands_of, operations
from ...dialects.mnemonics import parse_mnemonic
from ...dialects.ptx.operands import In, Out
from ...dialects.tile.formula import AS_FMA, Operator, decode, encode, operator
from ..cfg.control_flow import incoming, terminator
from ..gemm.chains import uncopied
from ..symbolic.addresses import Addresses
from ..symbolic.values import block_of
from ..value_numbering import AvailableExpressions
from . import bit_fields
from .bit_fields import Field, Fields
from .nodes import Kind, Node, may_swap

_ARITHMETIC = frozenset(
    [
        "add",
        "sub",
        "mul",
        "fma",
        "mad",
        "div",
        "rcp",
        "sqrt",
        "rsqrt",
        "ex2",
        "lg2",
        "sin",
        "cos",
        "tanh",
        "min",
        "max",
        "neg",
        "abs",
        "copysign",
        "cvt",
        "set",
        "setp",
        "selp",
        "and",
        "or",
        "xor",
        "not",
        "shl",
        "shr",
    ]
)
_MOVES = frozenset(["and", "or", "shl", "shr", "prmt", "bfe", "cvt"])


@cache
def _operator_of(form: ptx.Form) -> Operator | None:
    """Return an instruction's operator, if it works on each element alone."""
    plain = all(isinstance(arg, In | int | ptx.Float) for arg in form.args[1:])
    if form.opcode not in _ARITHMETIC or form.args[0] != Out(0) or not plain or not form.types:
        return None
    if {"wide", "hi", "cc", "pack", "rs"}.intersection(form.modifiers) or "f32x2" in form.types:
        return None
    kind = operator(form.mnemonic)
    if form.opcode == "cvt":
        return kind if len(form.args) == 2 + (kind.packed and not kind.packed_sources) else None
    mixed = len(form.types) > 1 and (form.opcode != "set" or kind.result != kind.source)
    return None if mixed or (form.opcode == "setp" and kind.packed) else kind


def is_floating(op: Operation) -> bool:
    """Return whether this is floating-point arithmetic or a shuffle, which raising is after."""
    if isinstance(op, ptx.MatrixOp) and op.multiply:
        return True
    return isinstance(op, ptx.InstructionOp) and _is_floating(op.form.mnemonic)


@cache
def _is_floating(mnemonic: str) -> bool:
    parsed = parse_mnemonic(mnemonic)
    if parsed.opcode in ("shfl", "movmatrix", "mma"):
        return True
    return parsed.opcode in _ARITHMETIC and any(map(ptx.is_float, parsed.types))


@cache
def _works_on_floats(form: ptx.Form) -> bool:
    if (kind := _operator_of(form)) is None:
        return False
    floating = kind.packed or ptx.is_float(kind.source) or ptx.is_float(kind.result)
    # Compilers that declare no float registers choose between floats with `selp.b32`.
    return floating or any(isinstance(leaf, ptx.Float) for leaf in form.leaves)


class ElementGraph:
    def __init__(self, addresses: Addresses):
        self.addresses = addresses
        self.flow = addresses.flow
        self.nodes: list[Node] = []
        self.understood: set[Operation] = set()
        """Instructions whose results the graph describes in full."""
        self._fields: dict[ptx.Operand, Fields] = {}
        self._data: set[SSAValue] = set()
        """Registers that come from arithmetic or a multiply, and so hold no addresses."""
        self._interned = AvailableExpressions[Node](self.flow)
        for block in self.flow.order:
            twins: dict[object, BlockArgument] = {}
            for argument in block.args:
                self._merge(argument)
                # nvcc carries a float twice round a loop if it is also used as bits.
                passed = tuple(uncopied(value) for _, value in incoming(argument))
                if argument in self._data and any(isinstance(x, SSAValue) for x in passed):
                    first = twins.setdefault(passed, argument)
                    self._fields[argument] = self.fields(first) or ()
            for op in operations([block]):
                if isinstance(op, ptx.InstructionOp) and op.results:
                    if op.form.guard is not None:
                        self._guarded(op)
                    elif self._visit(op):
                        self.understood.add(op)
        self._find_users()

    def _node(
        self, kind: Kind, width: int, mnemonic: str, args: Sequence[Node], at: tuple[SSAValue, int]
    ) -> Node:
        key = (mnemonic, width, *args) if kind is Kind.STEP else (kind, *at, width)
        if len(args) > 1 and args[0].number > args[1].number and may_swap(mnemonic, width, args):
            key = (mnemonic, width, args[1], args[0], *args[2:])
        block = block_of(at[0]) if kind is Kind.STEP else None
        if (node := self._interned.find(key, block)) is None:
            fixed = kind is Kind.STEP and all([arg.fixed for arg in args])
            node = Node(len(self.nodes), kind, width, mnemonic, tuple(args), 0, *at, fixed)
            self._interned.add(key, block, node)
            self.nodes.append(node)
        return node

    def constant(self, bits: int, width: int) -> Node:
        bits &= (1 << width) - 1
        if (node := self._interned.find((bits, width), None)) is None:
            node = Node(len(self.nodes), Kind.CONSTANT, width, bits=bits, fixed=True)
            self._interned.add((bits, width), None, node)
            self.nodes.append(node)
        return node

    def integer(self, operand: ptx.Operand) -> int | None:
        """Return an operand's value, if it is a constant whatever the block's shape."""
        work = [operand] if isinstance(operand, SSAValue) else []
        for value in work:
            op = value.owner
            if not isinstance(op, ptx.InstructionOp) or op.effects or len(work) > 32:
                return None
            if any(isinstance(leaf, ptx.Special | ptx.Symbol) for leaf in op.form.leaves):
                return None
            work += op.operands
        return self.addresses.value(operand).integer

    def _leaf(self, value: SSAValue, offset: int, width: int) -> Node:
        return self._node(Kind.LEAF, width, "", (), (value, offset))

    def fields(self, operand: ptx.Operand, width: int = 0) -> Fields | None:
        """Return the bit fields of a register, or of an immediate of that width."""
        if known := self._fields.get(operand):
            return known
        if isinstance(operand, SSAValue):
            size = ptx.width(operand)
            known = self._fields[operand] = (Field(self._leaf(operand, 0, size), 0, size),)
            return known
        if isinstance(operand, ptx.Float):
            return bit_fields.constant(operand.bits_as(width), width) if width in (32, 64) else None
        if isinstance(operand, int):
            return bit_fields.constant(bool(operand) if width == 1 else operand, width)
        return None

    def element(self, value: SSAValue, offset: int = 0, width: int = 0) -> Node:
        """Return the node for some bits of a register; by default all of them."""
        width = width or ptx.width(value)
        fields, position = self._fields.get(value) or self.fields(value) or (), 0
        if width == 8 and len(fields) > 1 and value not in self._data:
            # Nothing is gained by following loaded bytes apart, and they would have to be joined.
            return self._leaf(value, offset, width)
        for source, _, length in fields:
            if position == offset and type(source) is Node and length == width == source.width:
                return source
            position += length
        part = bit_fields.cut(fields, offset, width)
        return self._named(part, (value, offset)) or self._leaf(value, offset, width)

    def elements(
        self, operands: Sequence[ptx.Operand], width: int, register: int = 32
    ) -> list[Node]:
        """Split registers, or immediates that stand for them, into nodes of one width."""
        nodes: list[Node] = []
        for operand in operands:
            if isinstance(operand, SSAValue):
                nodes += [
                    self.element(operand, n, width) for n in range(0, ptx.width(operand), width)
                ]
            else:
                bits = bit_fields.number(self.fields(operand, register) or ()) or 0
                nodes += [self.constant(bits >> n, width) for n in range(0, register, width)]
        return nodes

    def _named(self, fields: Fields, at: tuple[SSAValue, int]) -> Node | None:
        width = sum(field.length for field in fields)
        variable = [(n, f) for n, f in enumerate(fields) if f.source != 0]
        if (bits := bit_fields.number(fields)) is not None:
            return self.constant(bits, width)
        if len(variable) != 1 or isinstance(node := variable[0][1].source, int):
            return None
        index, (_, start, length) = variable[0]
        position = sum(field.length for field in fields[:index])
        part: Node | None = node if length == node.width else None
        if part is None and node.value and length in (8, 16, 32) and start % length == 0:
            if node.kind is Kind.LEAF:
                part = self._leaf(node.value, node.offset + start, length)
            elif node.kind is Kind.SHUFFLE and length == 16 and isinstance(node.op, ptx.ShflOp):
                part = self._shuffled(node.op, start, 16)
        if part is not None and length == width:
            return part
        if part is not None and (position, length, width) == (16, 16, 32):
            return self._node(Kind.STEP, 32, "widen.bf16", (part,), at)
        if node.width != width or node.kind is Kind.LEAF or width not in (16, 32):
            return None
        shift, mask = position - start, (1 << length) - 1 << position
        args = (node, self.constant(shift, 32), self.constant(mask, 32))
        return self._node(Kind.STEP, width, "bits.b32" if width == 32 else "bits.b16x2", args, at)

    def parts(self, value: SSAValue) -> list[Node]:
        """Split a register into the largest equal parts that the graph knows."""
        fields = self.fields(value) or ()
        nodes = [n for n, _, length in fields if type(n) is Node and n.width == length]
        if len(nodes) == len(fields) and all(node.width == nodes[0].width for node in nodes):
            return nodes
        whole = ptx.width(value)
        for width in (w for w in (whole, whole // 2, whole // 4) if w >= 8):
            found = [
                self._named(bit_fields.cut(fields, offset, width), (value, offset))
                for offset in range(0, whole, width)
            ]
            if all(found):
                return [node for node in found if node]
        return [self.element(value)]

    def _define(self, value: SSAValue, nodes: Sequence[Node]) -> None:
        fields = [Field(n.bits if n.kind is Kind.CONSTANT else n, 0, n.width) for n in nodes]
        constant = any([node.kind is Kind.CONSTANT for node in nodes])
        self._fields[value] = bit_fields.joined(fields) if constant else tuple(fields)
        if not constant or bit_fields.number(self._fields[value]) is None:
            self._data.add(value)

    def _visit(self, op: ptx.InstructionOp) -> bool:
        form = op.form
        if form.opcode == "mov":
            return self._move(op)
        if isinstance(op, ptx.MatrixOp):
            if multiply := op.multiply:
                bits = multiply.element_bits("d")
                for r in op.results:
                    self._define(r, [self._leaf(r, n, bits) for n in range(0, ptx.width(r), bits)])
            return False
        on_data = not self._data.isdisjoint(op.inputs)
        if isinstance(op, ptx.ShflOp):
            return self._shuffle(op)
        if form.opcode == "movmatrix" and isinstance(source := op.sources[0], SSAValue):
            halves, result = self.elements([source], 16), op.results[0]
            args = (halves, halves[::-1])
            moved = [self._node(Kind.TRANSPOSE, 16, "", args[n], (result, 16 * n)) for n in (0, 1)]
            self._define(result, moved)
            return True
        may_move = form.opcode in _MOVES and (on_data or any(map(self._may_be_data, op.inputs)))
        if may_move and (fields := bit_fields.moved(op, self.fields)):
            self._fields[op.results[0]] = fields
            self._data.update(op.results if on_data else ())
            return True
        if form.opcode not in _ARITHMETIC or (kind := _operator_of(form)) is None:
            return False
        return (on_data or _works_on_floats(form)) and self._step(op, kind)

    def _may_be_data(self, value: SSAValue) -> bool:
        owner = value.owner
        if isinstance(owner, ptx.MemoryOp):
            return owner.space != "param"
        known = self._fields.get(value)
        return isinstance(owner, Block) or (known is not None and bit_fields.number(known) is None)

    def _move(self, op: ptx.InstructionOp) -> bool:
        targets, sources = map(ptx.items, op.args[:2])
        if len(op.types) != 1:
            return False
        total = ptx.TYPE_BITS[op.types[0]] * (len(targets) if len(op.modifiers) > 1 else 1)
        parts = [self.fields(source, total // len(sources)) for source in sources]
        fields = bit_fields.joined(*filter(None, parts))
        if None in parts or sum(field.length for field in fields) != total:
            return False
        width, on_data = total // len(targets), not self._data.isdisjoint(op.inputs)
        if any(ptx.width(result) != width for result in op.results):
            return False
        for number, target in enumerate(targets):
            if isinstance(target, SSAValue):
                whole = len(targets) == 1
                self._fields[target] = (
                    fields if whole else bit_fields.cut(fields, number * width, width)
                )
                self._data.update([target] * on_data)
        return True

    def _step(self, op: ptx.InstructionOp, kind: Operator) -> bool:
        result, sources = op.results[0], op.sources
        halves = 2 if kind.packed else 1
        width = ptx.width(result) // halves
        if width != ptx.TYPE_BITS[kind.result] and (kind.packed or kind.result[0] not in "su"):
            return False
        if min(width, ptx.TYPE_BITS[kind.source]) in (2, 4):
            return False
        columns: list[list[Node]] = []
        for place, source in enumerate(sources):
            bits = ptx.TYPE_BITS[kind.operand(0 if kind.opcode == "cvt" else place)]
            count = 2 if kind.packed_sources else 1
            if isinstance(source, SSAValue):
                if ptx.width(source) < bits * count:
                    return False
                columns.append([self.element(source, n * bits, bits) for n in range(count)])
            elif self.fields(source, bits * count) is None:
                return False
            else:
                columns.append(self.elements([source], bits, bits * count))
        if kind.packed and not kind.packed_sources:
            columns = [columns[1] + columns[0]]
        nodes: list[Node] = []
        for half, args in enumerate(zip(*columns, strict=True)):
            folded = _folded(kind, args)
            if folded is None:
                step = _unfused(kind, args)
                nodes.append(self._node(Kind.STEP, width, *step, (result, half * width)))
            else:
                nodes.append(self.constant(folded, width))
        self._define(result, nodes)
        return True

    def _shuffled(self, op: ptx.ShflOp, offset: int, width: int) -> Node:
        source = op.sources[0]
        assert isinstance(source, SSAValue)
        node = self.element(source, offset, width)
        if node.kind is Kind.CONSTANT:
            return node
        mnemonic, args = "shfl.b32", [node]
        lane, clamp, *members = map(self.integer, op.sources[1:])
        everyone = len(members) == 1 and (members[0] or 0) & 0xFFFFFFFF == 0xFFFFFFFF
        plain = op.mode == "bfly" and everyone and not _tests_range(op)
        if plain and lane and clamp and clamp & 31 == 31 and not lane & (clamp >> 8 | -32):
            mnemonic = "bfly.b32" if width == 32 else "bfly.b16x2"
            args.append(self.constant(lane, 32))
        return self._node(Kind.SHUFFLE, width, mnemonic, args, (op.results[0], offset))

    def _shuffle(self, op: ptx.ShflOp) -> bool:
        source = op.sources[0]
        if not isinstance(source, SSAValue) or ptx.items(op.args[0])[0] is not op.results[0]:
            return False
        if ptx.width(source) != 32:
            return False
        fields = self.fields(source) or ()
        if source not in self._data and not self._may_be_data(source):
            return False
        width = 16 if len(fields) > 1 and self.parts(source)[0].opcode != "widen" else 32
        if len(fields) > 1 and fields[1].source == 0 and fields[0].length == 16:
            width = 16
        was_data = source in self._data
        self._define(op.results[0], [self._shuffled(op, n, width) for n in range(0, 32, width)])
        if not was_data:
            self._data.discard(op.results[0])
        return not _tests_range(op)

    def _guarded(self, op: ptx.InstructionOp) -> None:
        """Read guarded arithmetic as a choice between old and new. The instruction stays."""
        kind = _operator_of(op.form) if op.opcode in _ARITHMETIC else None
        if kind is None or kind.source != "f32" or kind.result != "f32" or op.guard is None:
            return
        args = self.elements(op.sources, 32)
        new = Node(len(self.nodes), Kind.STEP, 32, kind.mnemonic, tuple(args), 0, op.results[0])
        self.nodes.append(new)
        arms = [new, self.element(op.old_value(0))][:: 1 if op.form.guard else -1]
        choice = (*arms, self.element(op.guard))
        at = (op.results[0], 0)
        self._define(op.results[0], [self._node(Kind.MERGE, 32, "selp.f32", choice, at)])

    def _merge(self, argument: BlockArgument) -> None:
        edges = list(incoming(argument))
        block, flow = argument.block, self.flow
        fork = flow.dominator(block)
        selector = fork and terminator(fork).selector
        if selector not in self._data and self._data.isdisjoint(value for _, value in edges):
            return
        self._data.add(argument)
        if len(edges) != 2 or fork is None or any(flow.dominates(block, b) for b, _ in edges):
            return
        branch = terminator(fork)
        if not isinstance(branch, ptx.CondBraOp):
            return
        taken = branch.successors[0]
        on_taken = [b is fork if taken is block else flow.dominates(taken, b) for b, _ in edges]
        arms = [self.parts(value) for _, value in edges]
        if on_taken[0] == on_taken[1] or any(len(arm) > 1 for arm in arms):
            return
        if on_taken[0] != branch.taken_when:
            arms.reverse()
        width = ptx.width(argument)
        args = (arms[0][0], arms[1][0], self.element(branch.operands[0]))
        mnemonic = {1: "selp.pred", 32: "selp.f32", 64: "selp.f64"}.get(width, f"selp.b{width}")
        self._define(argument, [self._node(Kind.MERGE, width, mnemonic, args, (argument, 0))])

    def _find_users(self) -> None:
        """Fill in `users` and `escapes`, for the nodes that something needs."""
        roots: list[Node] = []
        for op in self.flow.operations():
            if op not in self.understood:
                for value in operands_of(op):
                    roots += self.parts(value) if value in self._data else ()
        seen: set[Node] = set()
        while roots:
            work: list[Node] = [roots.pop()]
            work[0].escapes = True
            while work:
                if (node := work.pop()) not in seen:
                    seen.add(node)
                    if node.args:
                        work += node.args
                    elif (op := node.op) in self.understood and op:
                        roots.extend(n for value in op.operands for n in self.parts(value))
        self.live = [node for node in self.nodes if node in seen]
        """In order."""
        for node in self.live:
            for arg in dict.fromkeys(node.args):
                arg.users.append(node)


def _tests_range(op: ptx.ShflOp) -> bool:
    return any(result.first_use for result in op.results[1:])


def _unfused(kind: Operator, args: Sequence[Node]) -> tuple[str, Sequence[Node]]:
    """Undo the `fma` with which compilers write all bf16 arithmetic before sm_90."""
    if kind.mnemonic.startswith("fma.rn.bf16"):
        for opcode, (place, bits, others) in AS_FMA.items():
            if args[place].kind is Kind.CONSTANT and args[place].bits == bits:
                return kind.mnemonic.replace("fma.rn", f"{opcode}.fma"), [args[n] for n in others]
    return kind.mnemonic, args


def _folded(kind: Operator, args: Sequence[Node]) -> int | None:
    """Fold a conversion or sign of a constant, which half-precision code is full of."""
    if args[0].kind is not Kind.CONSTANT or set(kind.modifiers) - {"rn"}:
        return None
    if kind.source not in ("f16", "bf16", "f32", "f64", "s32", "u32"):
        return None
    number = decode(args[0].bits, kind.source)
    folded = {"cvt": number, "neg": -number, "abs": abs(number)}.get(kind.opcode)
    exact_type = kind.result in ("f16", "bf16", "f32", "f64") and number == number
    return encode(folded, kind.result) if folded is not None and exact_type else None
