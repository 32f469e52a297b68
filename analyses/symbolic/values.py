"""The expression of each SSA value, worked out when it is first asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from functools import cached_property
from typing import TypeAlias, TypeGuard, cast

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ...dialects import ptx
from ..cfg.control_flow import ControlFlow, Loop, incoming, terminator
from ..limits import MAX_THREADS
from . import integer_instructions
from .arithmetic import SHARED_ADDRESS_LIMIT, extend, select
from .expressions import (
    ONE,
    Expression,
    Opaque,
    Parameter,
    Register,
    Symbol,
    Term,
    ThreadIndex,
    Trip,
    common_part,
    type_bounds,
)
from .float_comparisons import float_comparison
from .pointers import may_hold_pointer, pointer_in, possible_pointers
from .thread_block import WARP, ThreadBlock

MOST_PRODUCTS, MOST_FACTORS, MOST_DEPTH = 48, 6, 24

Edge: TypeAlias = tuple[Block, SSAValue]
Steps: TypeAlias = Generator[SSAValue, Expression, Expression]
"""A computation that yields the values it needs, so that long chains need no recursion."""


def line_of(place: SSAValue | Block) -> int:
    owner = place.owner if isinstance(place, SSAValue) else place
    ops = [owner] if isinstance(owner, Operation) else owner.ops
    return next((line for op in ops if (line := ptx.position(op).line)), 0)


def block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if type(owner) is Block else cast(Operation, owner).parent


class Leaves:
    """The terms of one function that stand for its inputs."""

    def __init__(self, function: ptx.FuncOp, block: ThreadBlock):
        self.function, self.block = function, block
        self.parameters = {parameter.name: parameter for parameter in function.params}
        self._terms: dict[object, Term] = {}

    @cached_property
    def variables(self) -> dict[str, ptx.Variable]:
        declared = (*self.function.module.variables, *self.function.params)
        return {variable.name: variable for variable in (*declared, *self.function.variables)}

    @cached_property
    def forms(self) -> list[ptx.Form]:
        return self.function.forms()

    @cached_property
    def shared(self) -> list[ptx.Variable]:
        """The shared variables that the function names."""
        names = {x.name for form in self.forms for x in form.leaves if isinstance(x, ptx.Symbol)}
        return [v for v in self.variables.values() if v.space == "shared" and v.name in names]

    def symbol(self, name: str) -> Expression:
        if name not in self._terms:
            variable = self.variables.get(name, ptx.Variable(name, "global", "b8"))
            alignment, limit = variable.alignment, 2.0**48
            if variable.space == "shared":
                # Dynamic arrays all start at one address; the first array is at a multiple of 1024.
                dynamic = [v for v in self.shared if not v.size]
                if variable in dynamic[1:]:
                    return self.symbol(dynamic[0].name)
                alone = len(self.shared) - len(dynamic[1:]) == 1 and self.function.is_entry
                alignment, limit = max(alignment, 1024 * alone), SHARED_ADDRESS_LIMIT
            bounds = (0.0, limit // alignment - 1.0)
            self._terms[name] = Symbol(variable.name, variable.space, alignment, bounds=bounds)
        term = self._terms[name]
        assert isinstance(term, Symbol)
        return Expression({(term,): term.alignment})

    def parameter(self, name: str, offset: int, size: int) -> Expression:
        key = (name, offset, size)
        if key not in self._terms:
            label = self.short_name(name) + f"[{offset}]" * (size != self.parameters[name].size)
            self._terms[key] = Parameter(*key, label, bounds=type_bounds(8 * size, size >= 4))
        return Expression.of(self._terms[key])

    def short_name(self, name: str) -> str:
        """Compilers put the kernel's whole name before each parameter's."""
        short = name.removeprefix(f"{self.function.symbol}_")
        return short if short.startswith("param_") and short not in self.variables else name

    def special(self, name: str) -> Expression | None:
        block = self.block
        if block.is_symbolic and (name.removeprefix("n") in block.tid or "lane" in name):
            return self._of_any_block(name)
        if name in block.tid:
            return Expression.of(block.tid[name])
        if name[1:] in block.tid:
            return Expression.of(block.shape["xyz".index(name[-1])])
        if name == "laneid":
            return Expression.of(block.lanes)
        if name.startswith("lanemask_"):
            bit = 1 << block.lanes
            masks = {"eq": bit, "lt": bit - 1, "le": 2 * bit - 1, "ge": -bit, "gt": -2 * bit}
            return Expression.of(masks.get(name[-2:], 0))
        if "ctaid" in name or "cluster" in name or name.endswith("smem_size"):
            least = float(name.removeprefix("cluster_").startswith("n"))
            term = Register(name, bounds=(least, 2.0**31 - 1))
            return Expression.of(self._terms.setdefault(("%", name), term))
        return None

    def _of_any_block(self, name: str) -> Expression | None:
        if name.startswith("lanemask"):
            return None
        if name.startswith("ntid"):
            term = Register(name, bounds=(1.0, float(MAX_THREADS)))
        else:
            term = ThreadIndex(name, bounds=(0.0, (WARP if "lane" in name else MAX_THREADS) - 1.0))
        return Expression.of(self._terms.setdefault(("%", name), term))

    def trip(self, loop: Loop) -> Trip:
        if loop not in self._terms:
            self._terms[loop] = Trip(loop, line_of(loop.header), bounds=(0.0, 2.0**31 - 1))
        term = self._terms[loop]
        assert isinstance(term, Trip)
        return term


def is_instruction(op: Operation) -> TypeGuard[ptx.InstructionOp]:
    return isinstance(op, ptx.InstructionOp)


class _Unsolved(Exception):
    """An operand has no expression."""


class Values(ABC):
    """All but what loops carry, which `LoopValues` adds."""

    def __init__(self, leaves: Leaves, flow: ControlFlow):
        self.leaves, self.flow = leaves, flow
        self._known: dict[SSAValue, Expression] = {}

    def __getitem__(self, wanted: SSAValue) -> Expression:
        known = self._known
        if wanted in known:
            return known[wanted]
        stack, started = [(wanted, self._steps(wanted))], {wanted}
        answer: Expression | None = None
        while stack:
            value, steps = stack[-1]
            try:
                needed = next(steps) if answer is None else steps.send(answer)
            except StopIteration as finished:
                answer = known.setdefault(value, self._limited(value, finished.value))
                stack.pop()
                continue
            if needed not in known and needed in started:
                known[needed] = opaque(needed, "it is carried round a loop with several entries")
            if (answer := known.get(needed)) is None:
                started.add(needed)
                stack.append((needed, self._steps(needed)))
        return known[wanted]

    def _limited(self, value: SSAValue, found: Expression) -> Expression:
        if len(found.parts) > MOST_PRODUCTS or any(
            len(product) > MOST_FACTORS or any(term.depth > MOST_DEPTH for term in product)
            for product in found.parts
        ):
            return opaque(value, "its arithmetic is too long to follow")
        return found

    def operand(self, operand: ptx.Operand, bits: int = 64) -> Expression | None:
        """Of a register, an immediate, a symbol, a special register or an address."""
        match operand:
            case SSAValue():
                return self[operand]
            case int():
                return Expression.of(int(operand != 0) if bits == 1 else operand)
            case ptx.Float():
                return Expression.of(operand.bits_as(bits if bits == 32 else 64))
            case ptx.Symbol(name):
                return self.leaves.symbol(name)
            case ptx.Special(name):
                return self.leaves.special(name)
            case ptx.Not(inner):
                found = self.operand(inner, 1)
                return None if found is None else ONE - found
            case ptx.Address(base, offset) | ptx.Offset(base, offset):
                found = self.operand(base)
                return None if found is None else found + offset
            case ptx.Element(ptx.Symbol(name), index) if name in self.leaves.variables:
                found, size = self.operand(index), self.leaves.variables[name].element_bytes
                return None if found is None else self.leaves.symbol(name) + found * size
            case ptx.Selected(ptx.Address() as inner) | ptx.Vector((inner,)):
                return self.operand(inner, bits)
            case _:
                return None

    def _steps(self, value: SSAValue) -> Steps:
        if isinstance(value, BlockArgument):
            return self._argument(value)
        assert isinstance(value, OpResult)
        return self._result(value)

    def _result(self, value: OpResult) -> Steps:
        op = value.op
        if not is_instruction(op):
            unset = isinstance(op, ptx.UndefOp)
            return opaque(value, "it is never set" if unset else f"it comes from {op.name}")
        from_parameter = isinstance(op, ptx.LdOp) and op.space in ("param", None)
        if not (from_parameter or integer_instructions.is_modelled(op, self.leaves.block)):
            return (yield from float_comparison(op)) or opaque(value, _reason(op))
        for operand in op.operands:
            _ = yield operand
        members = ptx.items(op.args[0])
        index = next((n for n, member in enumerate(members) if member is value), len(members))
        try:
            found = self._computed(op, len(members))[index]
        except (_Unsolved, IndexError):
            found = None
        if found is None:
            return opaque(value, _reason(op))
        found = found.wrap(ptx.width(value))
        if op.guard is None or isinstance((old := op.old_value(value.index)).owner, ptx.UndefOp):
            return found
        runs = self[op.guard] if op.form.guard else ONE - self[op.guard]
        return select(runs, found, self[old], ptx.width(value))

    def _computed(self, op: ptx.InstructionOp, count: int) -> list[Expression | None]:
        bits = ptx.TYPE_BITS[op.types[-1]] if op.types else 32

        def read(operand: ptx.Operand) -> Expression:
            if (found := self.operand(operand, bits)) is None:
                raise _Unsolved
            exact = self.leaves.block.is_symbolic
            return integer_instructions.as_read(op, operand, found) if exact else found

        if isinstance(op, ptx.LdOp):
            address = read(op.address)
            symbol, size = pointer_in(address), bits // 8
            if not isinstance(symbol, Symbol) or symbol.name not in self.leaves.parameters:
                return []
            offset = (address - self.leaves.symbol(symbol.name)).integer
            if offset is None or not 1 <= size <= 8:
                return []
            words = [
                self.leaves.parameter(symbol.name, offset + size * n, size) for n in range(count)
            ]
            return [extend(word, bits, op.types[-1][0] == "s") for word in words]
        if op.opcode == "mov" and count > 1:
            word = read(op.sources[0]).term
            if isinstance(word, Parameter) and word.size * 8 == bits:
                size = word.size // count
                starts = range(word.offset, word.offset + word.size, size)
                return [self.leaves.parameter(word.name, start, size) for start in starts]
        return integer_instructions.results(op, read, self.leaves.block)

    def _argument(self, value: BlockArgument) -> Steps:
        flow, block = self.flow, value.block
        edges = [
            (source, passed)
            for source, passed in incoming(value)
            if flow.reachable(source) and not isinstance(passed.owner, ptx.UndefOp)
        ]
        if not edges:
            return opaque(value, "it is never set" if block.uses else "it is an argument")
        loop = flow.loop_of(block)
        if loop is not None and loop.header is block:
            return (yield from self._carried(value, loop, edges))
        return (yield from self._merged(value, edges))

    @abstractmethod
    def _carried(self, value: BlockArgument, loop: Loop, edges: list[Edge]) -> Steps: ...

    def _merged(self, value: BlockArgument, edges: list[Edge]) -> Steps:
        choices: list[Expression] = []
        for _, passed in edges:
            choices.append((yield passed))
        if len(set(choices)) == 1:
            return choices[0]
        fork = None if self.leaves.block.is_symbolic else self.flow.dominator(value.block)
        if fork is not None and isinstance(branch := terminator(fork), ptx.CondBraOp):
            sides: list[set[Expression]] = [set(), set(), set()]
            for (source, _), choice in zip(edges, choices, strict=True):
                sides[self._side(fork, source, value.block)].add(choice)
            if [len(side) for side in sides] == [1, 1, 0]:
                predicate = yield branch.operands[0]
                taken = predicate if branch.taken_when else ONE - predicate
                return select(taken, sides[0].pop(), sides[1].pop(), ptx.width(value))
        common = possible_pointers(common_part(*choices))
        chooses_pointer = any(may_hold_pointer(choice - common) for choice in choices)
        return self._unknown(value, "it depends on the path taken", common, chooses_pointer)

    def _side(self, fork: Block, source: Block, join: Block) -> int:
        """Which successor of `fork` leads to the edge from `source` to `join`; 2 if either may."""
        first, second = terminator(fork).successors
        for side, successor in enumerate((first, second) if first is not second else ()):
            if successor is join and source is fork:
                return side
            leads = successor is not join and self.flow.dominates(successor, source)
            if leads and is_only_way_in(self.flow, fork, successor):
                return side
        return 2

    @abstractmethod
    def _unknown(
        self, value: SSAValue, reason: str, base: Expression, may_be_pointer: bool = False
    ) -> Expression:
        """Return `base` plus something unknown, so that an unknown offset keeps its buffer."""


def is_only_way_in(flow: ControlFlow, source: Block, block: Block) -> bool:
    """Whether control enters a block from `source` alone, back edges apart."""
    return [b for b in flow.predecessors(block) if not flow.dominates(block, b)] == [source]


def opaque(value: SSAValue, reason: str) -> Expression:
    bits = min(ptx.width(value), 64)
    bounds = type_bounds(bits, bits > 1)
    return Expression.of(Opaque(value, reason, line_of(value), bits == 64, bounds=bounds))


def _reason(op: ptx.InstructionOp) -> str:
    if op.effects & ptx.Effect.READ and op.opcode in ("ld", "ldu", "ldmatrix", "atom", "tex"):
        return f"it is loaded from {op.form.space or 'generic'} memory".replace(
            "generic memory", "a texture" if op.opcode == "tex" else "memory"
        )
    special = next((leaf for leaf in op.form.leaves if isinstance(leaf, ptx.Special)), None)
    return f"it comes from %{special.name}" if special else f"it comes from {op.mnemonic}"
