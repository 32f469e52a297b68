"""The printing of maps, and of idioms as functions, for any language of arrays."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from types import UnionType
from typing import ClassVar, Self

from xdsl.ir import Operation, SSAValue

from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from ...dialects.ptx.position import error_at
from ...dialects.tile.formula import Constant, Formula, Input, Step
from .code import Code, call, unary
from .names import Names, suggest
from .printer import LONGEST_INLINED, ProgramPrinter
from .steps import Unprintable, operand_types


class Functions:
    """The functions that idioms become. Idioms that print alike share one."""

    def __init__(self, program: tile.ProgramOp, reserved: Iterable[str], inline: UnionType):
        # The names are taken first, so that no variable hides a function that comes later.
        self.names = Names(reserved)
        self._spare: dict[str, list[str]] = {}
        self._named: dict[tuple[str, str], str] = {}
        for op in program.walk():
            if isinstance(op, tile.IdiomOp) and not isinstance(op, inline):
                kind = op.meaning.data.kind
                self._spare.setdefault(kind, []).append(self.names.fresh(kind))

    def name(self, kind: str, text: str) -> str:
        if (kind, text) not in self._named:
            self._named[kind, text] = self._spare[kind].pop(0)
        return self._named[kind, text]

    def sources(self) -> list[str]:
        return [f"def {name}{text}" for (_, text), name in self._named.items()]


class TilePrinter(ProgramPrinter):
    language: ClassVar[str]

    def __init__(self, functions: Functions, skipped: Collection[Operation] = ()):
        super().__init__(functions.names.taken)
        self.functions, self.skipped = functions, skipped
        self.grid: list[str] = []
        """The names of the block's coordinates."""
        self.located = True

    def emit(self, statement: str, op: Operation | None = None, note: str = "") -> None:
        super().emit(statement, op if self.located else None, note)

    @abstractmethod
    def tile_operation(self, op: Operation) -> None:
        """Print an op of the tile dialect, or raise `Unprintable`."""

    @abstractmethod
    def constant(self, bits: int, element: str) -> Code:
        """Return the number that has these bits."""

    @abstractmethod
    def strong(self, code: Code) -> Code:
        """Give a literal its type, where nothing else would."""

    @abstractmethod
    def step(self, step: Step, args: Sequence[Code], formula: Formula) -> Code:
        """Return the expression of one step of a formula."""

    @abstractmethod
    def repeats_operands(self, step: Step) -> bool:
        """Return whether the step's text may hold an operand more than once."""

    def function_printer(self) -> Self:
        """Return a printer for the body of an idiom's function."""
        return type(self)(self.functions)

    def operation(self, op: Operation) -> None:
        if op in self.skipped:
            for value in op.operands:
                if value.owner not in self.skipped:
                    self.use(value)
            return
        try:
            self.tile_operation(op)
        except Unprintable as error:
            raise error_at(op, f"cannot be printed as {self.language}: {error}") from None

    def map(self, op: tile.MapOp) -> None:
        formula = op.formula.data
        uses = [x for step in formula.steps for x in step.args * (1 + self.repeats_operands(step))]
        inputs = [self.use(x, uses.count(Input(n)) > 1) for n, x in enumerate(op.inputs)]
        results: list[Code] = []
        for number, step in enumerate(formula.steps):
            args = [
                self.constant(arg.bits % (1 << TYPE_BITS[element]), element)
                if isinstance(arg, Constant)
                else inputs[arg.index]
                if isinstance(arg, Input)
                else results[arg]
                for arg, element in zip(step.args, operand_types(step), strict=True)
            ]
            code = self.step(step, args, formula)
            inner = number < len(formula.steps) - 1
            # An exponential may absorb the factor of its argument.
            long = len(code.text) > LONGEST_INLINED
            long = inner and long and not formula.steps[number + 1].mnemonic.startswith("ex2")
            if inner and (uses.count(number) > 1 or long):
                code = code if code.is_simple else self.assign(code, "tuvw", op)
            results.append(code)
        code = results[-1]
        if code.operator == "-" and len(code.parts) == 1 and op.result.has_more_than_one_use():
            # Its users can then subtract.
            (x,) = code.parts
            x = x if x.is_simple else self.assign(x, suggest(op.result), op)
            return self.bind(op.result, replace(unary("-", x), repeatable=True))
        self.define(op.result, code)

    def use_from_above(self, op: tile.GroupOp) -> dict[SSAValue, Code]:
        """Use every value that a group takes from outside itself."""
        inside = set(op.walk())
        operands = [x for user in op.walk() for x in user.operands if x.owner not in inside]
        operands.sort(key=self.waiting().index)
        return {value: self.use(value) for value in operands}

    def call_idiom(self, op: tile.IdiomOp, codes: dict[SSAValue, Code]) -> None:
        """Print an idiom as a function of the values that it uses, and call that."""
        inner, meaning = self.function_printer(), op.meaning.data
        inner.located, inner.grid = False, self.grid
        fixed = [x for x in codes if codes[x].repeatable and isinstance(x.owner, tile.IndexOp)]
        fixed = [x for x in fixed if isinstance(x.owner, Operation) and not x.owner.operands]
        arguments = {x: code for x, code in codes.items() if code.bits is None and x not in fixed}
        ordered = sorted(arguments, key=lambda value: -len(set(arguments[value].shape) - {1}))
        parameters: list[str] = []
        for value, code in codes.items():
            inner.bind(value, code)
        for value in ordered:
            code = codes[value]
            wishes = _parameter_names(value, code)
            if value is ordered[0] and not value.name_hint:
                wishes = ["codes" if isinstance(op, tile.DequantiseOp) else "x"]
            parameters.append(inner.names.fresh(*wishes, *"xyzw"))
            inner.bind(value, Code(parameters[-1], element=code.element, shape=code.shape))
        results = [self.strong(code) for code in inner.block(op.body.block)]
        inner.emit(f"return {', '.join(map(str, results))}")
        text = "\n".join([f"({', '.join(parameters)}):", *inner.lines])
        name = self.functions.name(meaning.kind, text)
        invoked = call(name, *(codes[value] for value in ordered)).text
        if len(results) == 1:
            code = Code(invoked, element=results[0].element, shape=results[0].shape)
            return self.define(op.results[0], code, named=not isinstance(op, tile.ActivationOp))
        targets = self.targets(op.results)
        self.emit(f"{', '.join(targets)} = {invoked}", op)
        for value, target, code in zip(op.results, targets, results, strict=True):
            self.bind(value, Code(target, element=code.element, shape=code.shape))


def _parameter_names(value: SSAValue, code: Code) -> list[str]:
    names = [code.text] if code.text.isidentifier() and not value.name_hint else suggest(value)
    return [name.removesuffix("_tile") for name in names]
