"""
The scalar body of a `tile.map`, and the order of a `tile.reduce`.

    t0 = min.f16x2(x0, 2.0); mul.f16x2(t0, fma.rn.f16x2(t0, x1, 0.5))

`x0, x1, …` are the inputs. A step is a PTX mnemonic applied to single elements, so it fixes type
and rounding; `x2` says that it is done two elements to an instruction. Three steps are not PTX:

- `widen.bf16(x)`: x as f32, which compilers do with a shift, a mask or a permute;
- `bits.b32(x, shift, mask)`: x shifted left (right if negative) and masked;
- `bfly.b32(x, mask)`: the x of the lane whose number differs by `mask`, in a reduction.

`add.fma.bf16`, `sub.fma.bf16` and `mul.fma.bf16` are done by an `fma.rn` with a constant operand.
"""

from __future__ import annotations

import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeAlias

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..mnemonics import parse_mnemonic
from ..ptx import REGISTER_TYPES, TYPE_BITS
from ..ptx.table import rule_for

_FORMATS = {"f16": "<e", "bf16": "<f", "f32": "<f", "tf32": "<f", "f64": "<d"}


AS_FMA = {"add": (1, 0x3F80, (0, 2)), "sub": (1, 0xBF80, (2, 0)), "mul": (2, 0x8000, (0, 1))}
"""For a bf16 step that an `fma` does: the constant's place and bits, and its arguments' places."""

COMPARISONS = {
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "lo": "<", "ls": "<=",
    "hi": ">", "hs": ">=",
}  # fmt: skip
"""The usual symbol for each ordered test of `setp`."""


def decode(bits: int, element: str) -> float:
    """The number that these bits are in an element type."""
    size = TYPE_BITS[element]
    if element not in _FORMATS:
        return bits - (bits >> size - 1 << size) if element[0] == "s" else bits
    raw = (
        (bits << 16).to_bytes(4, "little")
        if element == "bf16"
        else bits.to_bytes(size // 8, "little")
    )
    return struct.unpack(_FORMATS[element], raw)[0]


def encode(number: float, element: str) -> int | None:
    """The bits of the nearest number of a float type; None if that overflows or rounds twice."""
    try:
        bits = int.from_bytes(struct.pack(_FORMATS[element], number), "little")
    except (KeyError, OverflowError):
        return None
    if element != "bf16":
        return bits
    return bits + 0x7FFF + (bits >> 16 & 1) >> 16 if decode(bits, "f32") == number else None


@dataclass(frozen=True)
class Operator:
    """What a step's mnemonic says."""

    mnemonic: str
    opcode: str
    modifiers: tuple[str, ...]
    result: str
    source: str
    packed_result: bool
    packed_sources: bool

    @property
    def packed(self) -> bool:
        return self.packed_result or self.packed_sources

    def operand(self, index: int) -> str:
        if (self.opcode, index) in (("selp", 2), ("setp", 2), ("set", 2)):
            return "pred"
        return "s32" if index and self.opcode in ("shl", "shr", "bits", "bfly") else self.source

    def argument(self, index: int) -> str:
        """As `operand`, and also for the opcodes that only traces and block programs have."""
        if index == 2 and "wide" in self.modifiers:
            return f"{self.source[0]}{2 * TYPE_BITS[self.source]}"
        if (self.opcode, index) in (("bfe", 1), ("bfe", 2), ("bfi", 2), ("bfi", 3)):
            return "u32"
        return self.result if self.opcode == "slct" and index < 2 else self.operand(index)


@cache
def operator(mnemonic: str) -> Operator:
    opcode, words, *_ = parse_mnemonic(mnemonic)
    types = [word for word in words if word.removesuffix("x2") in TYPE_BITS]
    if not types:
        raise ValueError(f"'{mnemonic}' has no type")
    result, source = {"setp": "pred", "widen": "f32"}.get(opcode, types[0]), types[-1]
    return Operator(
        mnemonic,
        opcode,
        tuple(word for word in words if word not in types),
        result.removesuffix("x2"),
        source.removesuffix("x2"),
        result.endswith("x2"),
        source.endswith("x2"),
    )


@dataclass(frozen=True, slots=True)
class Input:
    index: int


@dataclass(frozen=True, slots=True)
class Constant:
    bits: int


Term: TypeAlias = Input | Constant | int
"""An `int` is the result of the step with that index."""


@dataclass(frozen=True, slots=True)
class Step:
    mnemonic: str
    args: tuple[Term, ...]
    width: int
    """Of the result. A conversion to an integer may fill a register that is wider than its type."""


@dataclass(frozen=True)
class Formula:
    """Its value is that of the last step."""

    steps: tuple[Step, ...]

    @staticmethod
    def of(steps: Sequence[Step]) -> Formula:
        """In normal form: what the last step needs, depth first, each thing once."""
        numbers: dict[Step, int] = {}
        renumbered: dict[int, int] = {}
        work = [len(steps) - 1]
        while work:
            step = steps[work[-1]]
            missing = [arg for arg in step.args if isinstance(arg, int) and arg not in renumbered]
            if missing:
                work.append(missing[0])
                continue
            args = tuple(renumbered[arg] if isinstance(arg, int) else arg for arg in step.args)
            step = Step(step.mnemonic, args, step.width)
            renumbered[work.pop()] = numbers.setdefault(step, len(numbers))
        return Formula(tuple(numbers))

    @cached_property
    def input_widths(self) -> dict[int, int]:
        return {
            arg.index: TYPE_BITS[operator(step.mnemonic).operand(place)]
            for step in self.steps
            for place, arg in enumerate(step.args)
            if isinstance(arg, Input)
        }

    @property
    def element(self) -> str:
        last = self.steps[-1]
        named = operator(last.mnemonic).result
        return named if TYPE_BITS[named] == last.width else f"{named[0]}{last.width}"

    def appended_to(self, steps: list[Step], inputs: Sequence[Term]) -> int:
        """Adds these steps to others, with `inputs` for the inputs. Returns the result."""
        start = len(steps)

        def moved(arg: Term) -> Term:
            if isinstance(arg, Input):
                return inputs[arg.index]
            return arg + start if isinstance(arg, int) else arg

        steps += [Step(s.mnemonic, tuple(map(moved, s.args)), s.width) for s in self.steps]
        return len(steps) - 1

    def written(
        self,
        write: Callable[[Step, list[str]], str],
        names: Sequence[str] = (),
        temporary: str = "t",
    ) -> str:
        """Write nested calls of `write`, and name what is used twice or nests too deeply."""
        uses = Counter(arg for step in self.steps for arg in step.args)
        bindings: list[str] = []
        texts: list[str] = []
        depths: list[int] = []
        for index, step in enumerate(self.steps):
            args = [
                texts[arg]
                if isinstance(arg, int)
                else (names[arg.index] if names else f"x{arg.index}")
                if isinstance(arg, Input)
                else spell_constant(arg.bits, operator(step.mnemonic).operand(place))
                for place, arg in enumerate(step.args)
            ]
            texts.append(write(step, args))
            depths.append(1 + max((depths[a] for a in step.args if isinstance(a, int)), default=0))
            if not texts[-1].isidentifier() and (uses[index] > 1 or depths[-1] > _MOST_NESTED):
                bindings.append(f"{temporary}{len(bindings)} = {texts[-1]}")
                texts[-1], depths[-1] = f"{temporary}{len(bindings) - 1}", 0
        return "; ".join([*bindings, texts[-1]])

    def __str__(self) -> str:
        def call(step: Step, args: list[str]) -> str:
            usual = TYPE_BITS[operator(step.mnemonic).result] == step.width
            return f"{step.mnemonic}{'' if usual else f':{step.width}'}({', '.join(args)})"

        return self.written(call)

    @staticmethod
    def parse(text: str) -> Formula:
        steps: list[Step] = []
        named: dict[str, Term] = {}
        for statement in text.split(";"):
            name, _, expression = statement.rpartition("=")
            calls: list[tuple[str, list[Term]]] = [("", [])]
            for word, opens in re.findall(r"([^\s(),]+|\))(\(?)", expression):
                mnemonic, args = calls[-1]
                if opens:
                    calls.append((word, []))
                elif word == ")" and len(calls) > 1:
                    mnemonic, _, width = calls.pop()[0].partition(":")
                    usual = TYPE_BITS[operator(mnemonic).result]
                    steps.append(_checked(Step(mnemonic, tuple(args), int(width or usual))))
                    calls[-1][1].append(len(steps) - 1)
                elif word in named or re.fullmatch(r"x\d+", word):
                    args.append(named[word] if word in named else Input(int(word[1:])))
                else:
                    element = operator(mnemonic.partition(":")[0]).operand(len(args))
                    args.append(Constant(_constant(word, element)))
            if len(calls) > 1 or len(calls[0][1]) != 1 or not isinstance(calls[0][1][0], int):
                raise ValueError(f"'{expression.strip()}' is not one whole step")
            named[name.strip()] = last = calls[0][1][0]
            if not name:
                return Formula.of(steps[: last + 1])
        raise ValueError("a formula must end in its value")


_MOST_NESTED = 48


def _checked(step: Step) -> Step:
    kind = operator(step.mnemonic)
    arity = {"widen": 1, "bfly": 2, "bits": 3}.get(kind.opcode)
    if "fma" in kind.modifiers:
        arity = 2 if kind.opcode in AS_FMA else -1
    if arity is None:
        if (rule := rule_for(step.mnemonic)).effects:
            raise ValueError(f"'{step.mnemonic}' is not arithmetic")
        combines = kind.opcode[:3] == "set" and not {"and", "or", "xor"}.isdisjoint(kind.modifiers)
        arity = rule.least_operands - 1 + combines
        arity += kind.opcode in ("min", "max") and kind.source == "f32" and len(step.args) == 3
    if len(step.args) != arity:
        raise ValueError(f"'{step.mnemonic}' cannot take {len(step.args)} arguments")
    if step.width not in REGISTER_TYPES:
        raise ValueError(f"no register has {step.width} bits")
    return step


def spell_constant(bits: int, element: str) -> str:
    """The shortest text that gives these bits again."""
    number = decode(bits, element)
    if element not in _FORMATS:
        return str(number) if abs(number) < 1 << 12 else f"0x{bits:X}"
    if math.isnan(number):
        return f"0x{bits:X}"
    texts = (repr(float(f"{number:.{digits}g}")) for digits in range(1, 18))
    # A 16-bit constant is written in full, since its rounding is often what one looks for.
    exact = TYPE_BITS[element] == 16
    return repr(number) if exact else next(t for t in texts if encode(float(t), element) == bits)


def _constant(word: str, element: str) -> int:
    if element not in _FORMATS or word.startswith("0x"):
        return int(word, 0) % (1 << TYPE_BITS[element])
    if (bits := encode(float(word), element)) is None:
        raise ValueError(f"{word} is not a value of {element}")
    return bits


@irdl_attr_definition
class FormulaAttr(Data[Formula]):
    name = "tile.formula"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Formula:
        with parser.in_angle_brackets():
            try:
                return Formula.parse(parser.parse_str_literal())
            except ValueError as error:
                parser.raise_error(f"invalid formula: {error}")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f'<"{self.data}">')
