"""Writes the PTX with which a block tests, when it starts, what its rebuilt body assumes."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from ...analyses.program.indices import SYMBOLS, constant_index
from ...analyses.program.ranges import Range, Ranges
from ...dialects import ptx, tile
from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import Constant, Input, operator
from .assumptions import NoRebuild

_INSTRUCTIONS = {
    "+": "add.s", "-": "sub.s", "*": "mul.lo.s", "&": "and.b", "|": "or.b", "^": "xor.b",
    "<<": "shl.b", ">>": "shr.s", "min": "min.s", "max": "max.s",
}  # fmt: skip
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


@dataclass(frozen=True)
class Field:
    """Where a launch's argument lies among the kernel's parameters."""

    parameter: str
    offset: int
    bits: int
    signed: bool = False


class Guard:
    """Collects tests in `passed`. Conditions are held as the integers 0 and 1 until then."""

    def __init__(self, fields: Mapping[str, Field]):
        self.builder, self.fields = ptx.Builder(), fields
        self.passed = self.builder.value("setp.eq.u32", 1, 0, 0)
        self._ranges = Ranges()
        self._loaded: dict[str, SSAValue] = {}
        self._values: dict[SSAValue, SSAValue] = {}

    def require(self, value: SSAValue, comparison: str, other: SSAValue | int) -> None:
        """Compare without signs."""
        mnemonic = f"setp.{comparison}.and.u{ptx.width(value)}"
        self.passed = self.builder.value(mnemonic, 1, value, other, self.passed)

    def require_within(self, value: SSAValue, allowed: Range) -> None:
        bits, low = ptx.width(value), int(allowed.low)
        above = self.builder.value(f"sub.s{bits}", bits, value, low) if low else value
        self.require(above, "le", int(allowed.high) - low)

    def require_multiple(self, value: SSAValue, power_of_two: int) -> None:
        bits = ptx.width(value)
        self.require(self.builder.value(f"and.b{bits}", bits, value, power_of_two - 1), "eq", 0)

    def special(self, name: str) -> SSAValue:
        return self.builder.value("mov.u32", 32, ptx.Special(name))

    def argument(self, name: str) -> SSAValue:
        """Load an argument into a register of at least 32 bits."""
        if name not in self._loaded:
            field = self.fields[name]
            mnemonic = f"ld.param.{'s' if field.signed else 'u'}{field.bits}"
            address = ptx.Address(ptx.Symbol(field.parameter), field.offset)
            self._loaded[name] = self.builder.value(mnemonic, max(field.bits, 32), address)
        return self._loaded[name]

    def resized(self, value: SSAValue, bits: int) -> SSAValue:
        own = ptx.width(value)
        return value if own == bits else self.builder.value(f"cvt.s{bits}.s{own}", bits, value)

    def require_assumptions(self, program: tile.ProgramOp) -> None:
        """Test the assumptions of a specialised program, whose limits keep them from wrapping."""
        names: dict[SSAValue, str] = {arg: name for name, arg in program.arguments.items()}
        for op in program.body.ops:
            if isinstance(op, tile.AssumeOp):
                self.require(self._index(op.condition, names), "ne", 0)

    def _constant(self, bits: int, width: int) -> SSAValue:
        if width == 1:
            return self.builder.value("setp.eq.u32", 1, bits & 1, 1)
        return self.builder.value(f"mov.b{width}", width, bits)

    def _number(self, value: SSAValue, names: Mapping[SSAValue, str]) -> SSAValue:
        """Compute a tile of one number with the instructions that the kernel has for it."""
        op, width = value.owner, tile.block_tile_of(value).bits
        if width == 8:
            raise NoRebuild("an assumption about a byte cannot be tested on entry")
        if isinstance(op, tile.IndexOp):
            index = self.resized(self._index(value, names), max(width, 32))
            return (
                self.builder.value("setp.ne.u32", 1, index, 0)
                if width == 1
                else self.resized(index, width)
            )
        if isinstance(op, tile.SplatOp):
            return self._constant(op.value.data.bits, width)
        if not isinstance(op, tile.MapOp):
            return self.resized(self.argument(names[value]), width)
        inputs, results = [self._number(x, names) for x in op.inputs], list[SSAValue]()
        for step in op.formula.data.steps:
            kind = operator(step.mnemonic)
            if kind.opcode in ("widen", "bits") or "fma" in kind.modifiers or step.width == 8:
                raise NoRebuild(f"an assumption with {step.mnemonic} cannot be tested on entry")
            args = [
                self._constant(arg.bits, TYPE_BITS[kind.operand(place)])
                if isinstance(arg, Constant)
                else inputs[arg.index]
                if isinstance(arg, Input)
                else results[arg]
                for place, arg in enumerate(step.args)
            ]
            results.append(self.builder.value(step.mnemonic, step.width, *args))
        return results[-1]

    def _index(self, value: SSAValue, names: Mapping[SSAValue, str]) -> SSAValue:
        if value in self._values:
            return self._values[value]
        if (number := constant_index(value)) is not None:
            bits = 32 if Range(number, number).fits(32) else 64
            result = self.builder.value(
                f"mov.b{bits}", bits, number & 1 if value.type == i1 else number
            )
        elif isinstance(op := value.owner, tile.BlockIdOp | tile.GridSizeOp):
            register = "ctaid" if isinstance(op, tile.BlockIdOp) else "nctaid"
            result = self.special(f"{register}.{'xyz'[op.along.data.axis]}")
        elif isinstance(op, tile.IndexOp):
            bits = 64 if self._ranges.is_wide(op) else 32
            operands = [self.resized(self._index(x, names), bits) for x in op.inputs]
            result = self._formula(op, op.formula.data.tree(), operands, bits)
        elif tile.is_block_tile(value):
            result, element = self._number(value, names), tile.block_tile_of(value).element
            if element == "pred":
                result = self.builder.value("selp.b32", 32, 1, 0, result)
            else:
                result = self.builder.value(f"cvt.s64.{element}", 64, result)
        else:
            result = self.argument(names[value])
        self._values[value] = result
        return result

    def _formula(
        self, op: tile.IndexOp, node: ast.expr, operands: list[SSAValue], bits: int
    ) -> SSAValue:
        def part(inner: ast.expr) -> SSAValue:
            return self._formula(op, inner, operands, bits)

        def apply(stem: str, *args: SSAValue | int) -> SSAValue:
            return self.builder.value(f"{stem}{bits}", bits, *args)

        def select(
            a: SSAValue | int, b: SSAValue | int, test: str, *sides: SSAValue | int
        ) -> SSAValue:
            return apply("selp.b", a, b, self.builder.value(f"setp.{test}.s{bits}", 1, *sides))

        match node:
            case ast.Constant(int(number)):
                return apply("mov.b", int(number))
            case ast.Name(name):
                return operands[int(name[1:])]
            case ast.UnaryOp(_, operand):
                return apply("neg.s", part(operand))
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as symbol, right):
                a, b, divides = part(left), part(right), isinstance(symbol, ast.FloorDiv)
                if self._ranges.of_part(op, left).low >= 0:
                    return apply("div.s" if divides else "rem.s", a, b)
                rest = apply("rem.s", a, b)
                rest = select(apply("add.s", rest, b), rest, "lt", rest, 0)
                return apply("div.s", apply("sub.s", a, rest), b) if divides else rest
            case ast.BinOp(left, symbol, right):
                shifts = isinstance(symbol, ast.LShift | ast.RShift)
                second = self.resized(part(right), 32 if shifts else bits)
                return apply(_INSTRUCTIONS[SYMBOLS[type(symbol)]], part(left), second)
            case ast.Compare(left, [symbol], [right]):
                return select(1, 0, _COMPARISONS[SYMBOLS[type(symbol)]], part(left), part(right))
            case ast.Call(ast.Name("where"), [test, then, otherwise]):
                return select(part(then), part(otherwise), "ne", part(test), 0)
            case ast.Call(ast.Name(name), args):
                return apply(_INSTRUCTIONS[name], *map(part, args))
            case ast.Subscript(ast.Tuple([first, *others]), place):
                index, found = part(place), part(first)
                for number, entry in enumerate(others, 1):
                    found = select(part(entry), found, "eq", index, number)
                return found
            case _:
                raise AssertionError("IndexFormula.parse lets nothing else through")
