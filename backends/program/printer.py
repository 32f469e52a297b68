"""The walk over a block program that every Python-like back end shares."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr, i1
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import tile
from ...dialects.ptx.position import position
from ...dialects.tile.program import IndexOp
from ...dialects.tile.types import block_tile_of, is_block_tile
from .code import Code, binary, integer, literal
from .header import WIDTH, folded
from .names import Names, suggest

LONGEST_INLINED = 56
"""An expression with more characters gets a name, even if it has one use."""


class Line(NamedTuple):
    """A simple statement, or the head of a compound one."""

    depth: int
    text: str
    comment: str = ""

    def laid_out(self) -> list[str]:
        indent = "    " * self.depth
        *lines, last = folded(indent + self.text)
        if self.comment and len(last) + len(self.comment) + 4 > WIDTH:
            return [f"{indent}# {self.comment}", *lines, last]
        return [*lines, f"{last}  # {self.comment}" if self.comment else last]


def enclosing_block(op: Operation) -> Block | None:
    """Return the block that runs an op, looking through the regions that only name things."""
    while isinstance(parent := op.parent_op(), tile.GroupOp):
        op = parent
    return op.parent


def variable_for(value: SSAValue, name: str) -> Code:
    """Return a name that has exactly the element type and the shape of a value."""
    if not is_block_tile(value):
        return Code(name, element="pred" if value.type == i1 else "index")
    return Code(name, element=block_tile_of(value).element, shape=block_tile_of(value).shape)


class ProgramPrinter(ABC):
    """
    Prints ops as statements. A subclass reads operands with `use`, exactly once for each, and gives
    results to `define`, which inlines a short expression that has one use and names any other.
    """

    def __init__(self, reserved: Iterable[str]):
        self.names = Names(reserved)
        self.statements: list[Line] = []
        self.depth = 1
        self._codes: dict[SSAValue, Code] = {}
        self._uses_left: dict[SSAValue, int] = {}
        """For each value that is still needed."""
        self._variables: dict[SSAValue, Code] = {}
        """For each value that a loop yields, the variable that carries it."""
        self._scaled_counters: set[IndexOp] = set()
        """The multiples of a counter that their loop counts directly."""

    @property
    def lines(self) -> list[str]:
        return [text for line in self.statements for text in line.laid_out()]

    @abstractmethod
    def operation(self, op: Operation) -> None:
        """Print any op but a constant, a loop, a condition or a group."""

    @abstractmethod
    def complete(self, code: Code, value: SSAValue) -> Code:
        """Give an expression exactly the element type and the shape of its value."""

    def range_call(self, bounds: Sequence[Code]) -> str:
        return f"range({', '.join(map(str, bounds))})"

    def accumulate(self, variable: Code, code: Code) -> str:
        """Return the statement that gives a loop's variable its next value."""
        return f"{variable} = {code}"

    def emit(self, statement: str, op: Operation | None = None, note: str = "") -> None:
        """Add a statement, with a comment that gives the op's line in the PTX."""
        line = position(op).line if op else 0
        comment = ", ".join(filter(None, (note, f"line {line}" if line else "")))
        self.statements.append(Line(self.depth, statement, comment))

    def bind(self, value: SSAValue, code: Code) -> None:
        self._codes[value] = code
        if uses := value.uses.get_length():
            self._uses_left[value] = uses

    def peek(self, value: SSAValue) -> Code:
        return self._codes[value]

    def use(self, value: SSAValue, repeated: bool = False) -> Code:
        """Return an operand's expression; a simple one, if the caller will repeat it."""
        if repeated:
            self.settle(value)
        self._uses_left[value] -= 1
        if not self._uses_left[value]:
            del self._uses_left[value]
        return self._codes[value]

    def assign(
        self, code: Code, wishes: Sequence[str], op: Operation | None = None, note: str = ""
    ) -> Code:
        name = self.names.fresh(*wishes)
        self.emit(f"{name} = {code}", op, note)
        return Code(name, element=code.element, shape=code.shape)

    def settle(self, value: SSAValue, note: str = "") -> None:
        """Give a name to a value that was waiting to be inlined."""
        if not (code := self._codes[value]).is_simple:
            op = value.owner if isinstance(value.owner, Operation) else None
            located = None if isinstance(op, IndexOp) else op
            self._codes[value] = self.assign(code, suggest(value), located, note)

    def waiting(self) -> list[SSAValue]:
        """Return the values that later ops still use, in the order of their definitions."""
        return list(self._uses_left)

    def settle_all(self) -> None:
        """Evaluate what is waiting, before a nested body can change what it depends on."""
        for value in self.waiting():
            self.settle(value)

    def settle_reads(self) -> None:
        """Evaluate what is waiting and may hold a read, before memory changes."""
        for value in self.waiting():
            if is_block_tile(value):
                self.settle(value)

    def _needed(self, name: str) -> bool:
        return any(self._codes[value].mentions(name) for value in self._uses_left)

    def define(self, value: SSAValue, code: Code, named: bool = False, note: str = "") -> None:
        op = value.owner
        assert isinstance(op, Operation)
        variable = self._variables.get(value)
        if variable and not self._needed(variable.text):
            self.emit(self.accumulate(variable, self.complete(code, value)), op, note)
            self.bind(value, variable)
            return
        self.bind(value, code)
        user = value.get_user_of_unique_use()
        near = user is not None and enclosing_block(user) is enclosing_block(op)
        long = len(code.text) > LONGEST_INLINED
        if isinstance(user, tile.YieldOp):  # The group's result takes the name, if one is needed.
            return
        if value.uses and (named or note or long or not near):
            self.settle(value, note)

    def targets(self, values: Sequence[SSAValue]) -> list[str]:
        """Choose the names of the results of one statement, whose operands are already used."""
        carriers = [self._variables.get(value) for value in values]
        return [
            carrier.text
            if carrier and not self._needed(carrier.text)
            else self.names.fresh(*suggest(value))
            for value, carrier in zip(values, carriers, strict=True)
        ]

    def block(self, block: Block) -> list[Code]:
        """Print a block's ops, and return what it yields."""
        for op in block.ops:
            match op:
                case scf.YieldOp() | tile.YieldOp():
                    return [self.use(value) for value in op.operands]
                case arith.ConstantOp(value=IntegerAttr() as attribute):
                    number = attribute.value.data
                    truth = literal(str(bool(number)), "pred", number & 1)
                    self.bind(op.result, truth if op.result.type == i1 else integer(number))
                case IndexOp() if op in self._scaled_counters:
                    self.bind(op.result, self.use(op.inputs[0]))
                case scf.ForOp():
                    self._loop(op)
                case scf.IfOp():
                    self._condition(op)
                case tile.GroupOp():
                    self.group(op)
                case _:
                    self.operation(op)
        return []

    def group(self, op: tile.GroupOp, note: str = "") -> None:
        for value, code in zip(op.results, self.block(op.body.block), strict=True):
            self.define(value, code, note=note)

    @contextmanager
    def indented(self) -> Generator[None]:
        """Print a nested body. The names that it takes are free again afterwards."""
        taken, start = set(self.names.taken), len(self.statements)
        self.depth += 1
        yield
        if len(self.statements) == start:
            self.emit("pass")
        self.depth -= 1
        self.names.taken = taken | self.names.reserved

    def _body(self, block: Block, variables: Sequence[Code]) -> None:
        """Print a block that leaves what it yields in the given variables."""
        yielded = block.last_op.operands if variables and block.last_op else ()
        for value, variable in zip(yielded, variables, strict=True):
            if value.owner.parent is block:
                self._variables[value] = variable
        changed = [
            (variable.text, self.complete(code, value).text)
            for variable, value, code in zip(variables, yielded, self.block(block), strict=True)
            if code.text != variable.text
        ]
        if changed:
            self.emit(" = ".join(", ".join(side) for side in zip(*changed, strict=True)))

    def _loop(self, op: scf.ForOp) -> None:
        body = op.body.block
        counter, *carried = body.args
        bounds = [self.use(bound) for bound in (op.lb, op.ub, op.step)]
        variables: list[Code] = []
        for initial, arg, result in zip(op.iter_args, carried, op.results, strict=True):
            code = self.complete(self.use(initial), initial)
            wishes = [result.name_hint] if result.name_hint else suggest(arg)
            resumed = initial.owner.parent is op.parent and isinstance(initial.owner, scf.ForOp)
            reusable = resumed and code.text.isidentifier() and code not in variables
            if not (reusable and not self._needed(code.text)):
                code = self.assign(code, wishes)
            variables.append(code)
        self.settle_all()
        scaled = _scaled_counter(op) if bounds[2].bits == 1 else None
        with self.indented():
            if scaled:
                bounds = [*(_times(end, scaled[1]) for end in bounds[:2]), integer(scaled[1])]
                bounds[1] = self._covered(op.ub, scaled[1]) or bounds[1]
            name = self.names.fresh(*_counter_names(counter, bounds))
            shown = bounds[1:2] if [b.bits for b in bounds[::2]] == [0, 1] else bounds
            self.statements.append(Line(self.depth - 1, f"for {name} in {self.range_call(shown)}:"))
            self.bind(counter, Code(name))
            if scaled:
                self._scaled_counters.add(scaled[0])
            for arg, variable in zip(carried, variables, strict=True):
                self.bind(arg, variable)
            self._body(body, variables)
        for result, variable in zip(op.results, variables, strict=True):
            self.bind(result, variable)

    def _covered(self, steps: SSAValue, size: int) -> Code | None:
        """Return the name of the length, if a number of steps is just enough to cover one."""
        op = steps.owner
        if not isinstance(op, IndexOp) or op.formula.data.text != f"(x0 + {size - 1}) // {size}":
            return None
        length = op.inputs[0]
        is_argument = isinstance(length.owner.parent_op(), tile.ProgramOp)
        return code if is_argument and (code := self.peek(length)).is_simple else None

    def _condition(self, op: scf.IfOp) -> None:
        test = self.use(op.cond)
        self.settle_all()
        variables = [variable_for(value, self.names.fresh(*suggest(value))) for value in op.results]
        self.emit(f"if {test}:")
        with self.indented():
            self._body(op.true_region.block, variables)
        if op.false_region.blocks and (variables or len(op.false_region.block.ops) > 1):
            self.emit("else:")
            with self.indented():
                self._body(op.false_region.block, variables)
        for result, variable in zip(op.results, variables, strict=True):
            self.bind(result, variable)


def _counter_names(counter: SSAValue, bounds: Sequence[Code]) -> list[str]:
    """A counter that steps through `k` by tiles is `k0`."""
    if counter.name_hint or bounds[2].bits == 1:
        return suggest(counter)
    short = bounds[1].text.isalpha() and len(bounds[1].text) == 1
    return [f"{bounds[1]}0"] * short + ["start", "first"]


def _scaled_counter(loop: scf.ForOp) -> tuple[IndexOp, int] | None:
    """Return the op and the factor, if the loop's counter is only used to be multiplied."""
    user = loop.body.block.args[0].get_user_of_unique_use()
    if isinstance(user, IndexOp) and len(user.inputs) == 1 and user.result.type == loop.ub.type:
        factor = user.formula.data.text.removesuffix(" * x0").removeprefix("x0 * ")
        if factor.isdigit() and int(factor):
            return user, int(factor)
    return None


def _times(count: Code, step: int) -> Code:
    """Return the end of a range that takes `count` steps from zero."""
    if count.bits is not None:
        return integer(count.bits * step)
    if count.operator.endswith("cdiv") and count.parts[1].bits == step:
        return count.parts[0]
    if count.operator == "*" and count.parts[0].bits is not None:
        return binary(integer(step * count.parts[0].bits), "*", count.parts[1])
    return binary(integer(step), "*", count)
