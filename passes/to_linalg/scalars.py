"""Formulas as `arith` and `math` ops on single elements."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from xdsl.dialects import arith, builtin
from xdsl.dialects import math as math_dialect
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IntegerAttr, IntegerType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.hints import isa
from xdsl.utils.type import get_element_type_or_self

from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import Constant, Formula, Input, Operator, Step, operator

Scalar: TypeAlias = AnyFloat | IntegerType


class NotExportable(Exception):
    """Why an op has no equivalent. Whoever knows the op adds its line."""


_FLOATS: dict[str, AnyFloat] = {
    "f16": builtin.f16,
    "bf16": builtin.bf16,
    "tf32": builtin.f32,
    "f32": builtin.f32,
    "f64": builtin.f64,
    "e4m3": builtin.f8E4M3FN,
    "e5m2": builtin.f8E5M2,
    "e2m1": builtin.f4E2M1FN,
}
_LARGEST = {
    "e2m1": 6.0,
    "e4m3": 448.0,
    "e5m2": 57344.0,
    "f16": 65504.0,
    "bf16": (2 - 2**-7) * 2.0**127,
    "tf32": (2 - 2**-10) * 2.0**127,
}

_Build: TypeAlias = Callable[..., Operation]
FLOAT_OPS: dict[str, _Build] = {
    "add": arith.AddfOp,
    "sub": arith.SubfOp,
    "mul": arith.MulfOp,
    "div": arith.DivfOp,
    "neg": arith.NegfOp,
    "min": arith.MinnumfOp,
    "max": arith.MaxnumfOp,
    "min.NaN": arith.MinimumfOp,
    "max.NaN": arith.MaximumfOp,
    "fma": math_dialect.FmaOp,
    "mad": math_dialect.FmaOp,
    "abs": math_dialect.AbsFOp,
    "sqrt": math_dialect.SqrtOp,
    "rsqrt": math_dialect.RsqrtOp,
    "ex2": math_dialect.Exp2Op,
    "lg2": math_dialect.Log2Op,
    "sin": math_dialect.SinOp,
    "cos": math_dialect.CosOp,
    "tanh": math_dialect.TanhOp,
}
_INTEGER_OPS: dict[str, tuple[_Build, _Build]] = {
    # Signed, and unsigned.
    "add": (arith.AddiOp, arith.AddiOp),
    "sub": (arith.SubiOp, arith.SubiOp),
    "mul": (arith.MuliOp, arith.MuliOp),
    "and": (arith.AndIOp, arith.AndIOp),
    "or": (arith.OrIOp, arith.OrIOp),
    "xor": (arith.XOrIOp, arith.XOrIOp),
    "abs": (math_dialect.AbsIOp, math_dialect.AbsIOp),
    "min": (arith.MinSIOp, arith.MinUIOp),
    "max": (arith.MaxSIOp, arith.MaxUIOp),
}
_TO_INTEGRAL: dict[str, _Build] = {
    "rni": math_dialect.RoundEvenOp,
    "rzi": math_dialect.TruncOp,
    "rmi": math_dialect.FloorOp,
    "rpi": math_dialect.CeilOp,
}
_ORDERS = ("eq", "ne", "lt", "le", "gt", "ge")
_FLOAT_TESTS = {
    **{order: f"o{order}" for order in _ORDERS},
    **{f"{order}u": f"u{order}" for order in _ORDERS},
    "num": "ord",
    "nan": "uno",
}
_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
IGNORED = frozenset(("rn", "fma", "approx", "full", "ftz"))
"""Modifiers that ask for what `arith` does anyway, or that allow the card to be less exact."""
_DIRECTED = frozenset(("rz", "rm", "rp"))


def scalar_type(element: str) -> Scalar:
    """Of a PTX type. tf32 stays in the f32 that holds it."""
    if element in _FLOATS:
        return _FLOATS[element]
    if element != "pred" and not (element[0] in "bsu" and element[1:].isdigit()):
        raise NotExportable(f"elements of {element} have no upstream type of the same width")
    return IntegerType(TYPE_BITS[element])


def element_of(value: SSAValue) -> Scalar:
    """The type of a scalar, or of a tensor's elements."""
    kind = get_element_type_or_self(value.type)
    assert isa(kind, Scalar)
    return kind


class Scalars:
    """Appends ops to a block."""

    def __init__(self, block: Block):
        self.block = block
        self._constants: dict[object, SSAValue] = {}

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def number(self, value: float, kind: Scalar | builtin.IndexType) -> SSAValue:
        key = repr(value), kind
        if key not in self._constants:
            if isinstance(kind, AnyFloat):
                self._constants[key] = self.add(arith.ConstantOp(FloatAttr(float(value), kind)))
            else:
                attribute = IntegerAttr(int(value), kind, truncate_bits=True)
                self._constants[key] = self.add(arith.ConstantOp(attribute))
        return self._constants[key]

    def from_bits(self, bits: int, kind: Scalar) -> SSAValue:
        if isinstance(kind, AnyFloat):
            (value,) = kind.unpack(bits.to_bytes(kind.size, "little"), 1)
            if not math.isnan(value):
                return self.number(value, kind)
        return self.read_as(self.number(bits, IntegerType(kind.bitwidth)), kind)

    def read_as(self, value: SSAValue, kind: Scalar) -> SSAValue:
        """The same bits; the low ones, of an integer in a wider register."""
        if element_of(value).bitwidth > kind.bitwidth:
            value = self.add(arith.TruncIOp(value, IntegerType(kind.bitwidth)))
        return value if value.type == kind else self.add(arith.BitcastOp(value, kind))

    def resized(self, value: SSAValue, kind: Scalar, signed: bool = True) -> SSAValue:
        """A float as the nearest of another type, or an integer at another width."""
        if value.type == kind:
            return value
        have = element_of(value).bitwidth
        if isinstance(kind, IntegerType):
            extend = arith.ExtSIOp if signed else arith.ExtUIOp
            return self.add((extend if have < kind.bitwidth else arith.TruncIOp)(value, kind))
        if have == kind.bitwidth:
            return self.resized(self.resized(value, builtin.f32), kind)
        return self.add((arith.ExtFOp if have < kind.bitwidth else arith.TruncFOp)(value, kind))

    def select(self, condition: SSAValue, chosen: SSAValue, otherwise: SSAValue) -> SSAValue:
        return self.add(arith.SelectOp(condition, chosen, otherwise))

    def evaluate(self, formula: Formula, inputs: Sequence[SSAValue]) -> SSAValue:
        values: list[SSAValue] = []
        for step in formula.steps:
            kind = operator(step.mnemonic)
            args: list[SSAValue] = []
            for place, arg in enumerate(step.args):
                wanted = scalar_type(kind.operand(place))
                if isinstance(arg, Constant):
                    args.append(self.from_bits(arg.bits, wanted))
                else:
                    value = inputs[arg.index] if isinstance(arg, Input) else values[arg]
                    args.append(self.read_as(value, wanted))
            values.append(self._step(step, kind, args))
        return values[-1]

    def _step(self, step: Step, kind: Operator, args: list[SSAValue]) -> SSAValue:
        # Each method takes out the modifiers that it honours, so that none is silently lost.
        modifiers = set(kind.modifiers) - IGNORED
        if kind.opcode == "selp":
            value = self.select(args[2], args[0], args[1])
        elif kind.opcode in ("set", "setp"):
            value = self._compare(kind, modifiers, args)
        elif kind.opcode in ("cvt", "widen"):
            value = self._convert(kind, modifiers, args[0])
        elif kind.opcode == "bits":
            value = self._bit_field(step, args)
        elif kind.source in _FLOATS:
            value = self._float(kind, modifiers, args)
        else:
            value = self._integer(kind, modifiers, args)
        if value is None or modifiers:
            raise NotExportable(f"'{step.mnemonic}' has no equivalent in arith and math")
        if element_of(value).bitwidth < step.width:
            return self.resized(value, IntegerType(step.width), kind.result[0] == "s")
        return value

    def _float(self, kind: Operator, modifiers: set[str], args: list[SSAValue]) -> SSAValue | None:
        opcode, result = kind.opcode, _FLOATS[kind.result]
        if opcode == "copysign":
            return self.add(math_dialect.CopySignOp(args[1], args[0]))
        if opcode == "rcp":
            opcode, args = "div", [self.number(1, result), *args]
        if opcode not in FLOAT_OPS:
            return None
        if opcode in ("min", "max"):
            build = FLOAT_OPS[f"{opcode}.NaN" if _take(modifiers, "NaN") else opcode]
            sizes = args
            if _take(modifiers, "abs"):
                sizes = [self.add(math_dialect.AbsFOp(arg)) for arg in args]
            value = reduce(lambda a, b: self.add(build(a, b)), sizes)
            if _take(modifiers, "xorsign"):
                a, b = (self.read_as(arg, IntegerType(result.bitwidth)) for arg in args)
                sign = self.read_as(self.add(arith.XOrIOp(a, b)), result)
                value = self.add(math_dialect.CopySignOp(value, sign))
            return value
        if modifiers & _DIRECTED:
            args = [self.resized(arg, builtin.f64) for arg in args]
        value = self.add(FLOAT_OPS[opcode](*args))
        return self._rounded(self._limited(value, modifiers), result, modifiers)

    def _limited(self, value: SSAValue, modifiers: set[str]) -> SSAValue:
        kind = element_of(value)
        if _take(modifiers, "relu"):
            value = self.add(arith.MaximumfOp(value, self.number(0, kind)))
        if _take(modifiers, "sat"):
            value = self.add(arith.MaxnumfOp(value, self.number(0, kind)))
            value = self.add(arith.MinnumfOp(value, self.number(1, kind)))
        return value

    def _clamped(self, value: SSAValue, low: float, high: float) -> SSAValue:
        value = self.add(arith.MaximumfOp(value, self.number(low, element_of(value))))
        return self.add(arith.MinimumfOp(value, self.number(high, element_of(value))))

    def _rounded(self, wide: SSAValue, kind: AnyFloat, modifiers: set[str]) -> SSAValue:
        """A directed rounding is the nearest number, moved by one if that is on the wrong side."""
        nearest = self.resized(wide, kind)
        if kind.bitwidth >= element_of(wide).bitwidth or not (mode := _take(modifiers, *_DIRECTED)):
            return nearest
        integer = IntegerType(kind.bitwidth)
        bits, back = self.read_as(nearest, integer), self.resized(nearest, element_of(wide))
        inward, outward = self.number(-1, integer), self.number(1, integer)
        if mode == "rz":
            sizes = [self.add(math_dialect.AbsFOp(value)) for value in (back, wide)]
            wrong, move = self.add(arith.CmpfOp(sizes[0], sizes[1], "ogt")), inward
        else:
            wrong = self.add(arith.CmpfOp(back, wide, "ogt" if mode == "rm" else "olt"))
            side = arith.CmpiOp(bits, self.number(0, integer), "slt" if mode == "rm" else "sge")
            move = self.select(self.add(side), outward, inward)
        return self.read_as(self.select(wrong, self.add(arith.AddiOp(bits, move)), bits), kind)

    def _convert(self, kind: Operator, modifiers: set[str], value: SSAValue) -> SSAValue | None:
        result, signed = scalar_type(kind.result), kind.source[0] == "s"
        if kind.source not in _FLOATS:
            if isinstance(result, IntegerType):
                return self.resized(value, result, signed)
            exact = modifiers & _DIRECTED and TYPE_BITS[kind.source] <= 32
            build = arith.SIToFPOp if signed else arith.UIToFPOp
            value = self.add(build(value, builtin.f64 if exact else result))
        if mode := _take(modifiers, *_TO_INTEGRAL):
            value = self.add(_TO_INTEGRAL[mode](value))
        if isinstance(result, IntegerType):
            _take(modifiers, "sat")
            return self._saturated(value, result, kind.result[0] == "s")
        value = self._limited(value, modifiers)
        if _take(modifiers, "satfinite"):
            value = self._clamped(value, -_LARGEST[kind.result], _LARGEST[kind.result])
        if kind.result == "tf32":
            return self._to_tf32(value, _take(modifiers, "rna", "rz"))
        return self._rounded(value, result, modifiers)

    def _saturated(self, value: SSAValue, kind: IntegerType, signed: bool) -> SSAValue | None:
        """Convert as PTX does where `arith` is undefined: saturate, and give NaN a fixed value."""
        if kind.bitwidth > 32:
            return None
        top_bit = (-1 if signed else 1) << kind.bitwidth - 1
        for_nan = top_bit if value.type == builtin.f64 else 0
        value, low = self.resized(value, builtin.f64), -signed << kind.bitwidth - 1
        is_number = self.add(arith.CmpfOp(value, value, "ord"))
        value = self._clamped(value, low, low + (1 << kind.bitwidth) - 1)
        value = self.select(is_number, value, self.number(for_nan, builtin.f64))
        return self.add((arith.FPToSIOp if signed else arith.FPToUIOp)(value, kind))

    def _to_tf32(self, value: SSAValue, mode: str | None) -> SSAValue:
        i32 = builtin.i32
        bits = self.read_as(value, i32)
        if mode is None:
            last = self.add(arith.ShRUIOp(bits, self.number(13, i32)))
            bits = self.add(arith.AddiOp(bits, self.add(arith.AndIOp(last, self.number(1, i32)))))
        if mode != "rz":
            bits = self.add(arith.AddiOp(bits, self.number(0x1000 if mode else 0xFFF, i32)))
        kept = self.read_as(self.add(arith.AndIOp(bits, self.number(-0x2000, i32))), builtin.f32)
        return self.select(self.add(arith.CmpfOp(value, value, "ord")), kept, value)

    def _compare(
        self, kind: Operator, modifiers: set[str], args: list[SSAValue]
    ) -> SSAValue | None:
        if not (test := _take(modifiers, *_FLOAT_TESTS, *_UNSIGNED_ORDERS)):
            return None
        if kind.source in _FLOATS:
            holds = self.add(arith.CmpfOp(args[0], args[1], _FLOAT_TESTS[test]))
        else:
            sign = "s" if kind.source[0] == "s" and test in _ORDERS else "u"
            test = test if test in ("eq", "ne") else sign + _UNSIGNED_ORDERS.get(test, test)
            holds = self.add(arith.CmpiOp(args[0], args[1], test))
        if logic := _take(modifiers, "and", "or", "xor"):
            holds = self.add(_INTEGER_OPS[logic][0](holds, args[2]))
        if kind.opcode == "setp":
            return holds
        result = scalar_type(kind.result)
        true = self.number(-1 if isinstance(result, IntegerType) else 1, result)
        return self.select(holds, true, self.number(0, result))

    def _integer(
        self, kind: Operator, modifiers: set[str], args: list[SSAValue]
    ) -> SSAValue | None:
        signed, result = kind.source[0] == "s", scalar_type(kind.result)
        _take(modifiers, "lo")
        match kind.opcode:
            case "shl" | "shr":
                return self._shifted(args[0], args[1], kind.opcode == "shl", signed)
            case "not":
                return self.add(arith.XOrIOp(args[0], self.number(-1, result)))
            case "neg":
                return self.add(arith.SubiOp(self.number(0, result), args[0]))
            case "mad":
                return self.add(arith.AddiOp(self.add(arith.MuliOp(args[0], args[1])), args[2]))
            case opcode:
                builds = _INTEGER_OPS.get(opcode)
                return self.add(builds[not signed](*args)) if builds else None

    def _shifted(self, value: SSAValue, amount: SSAValue, left: bool, signed: bool) -> SSAValue:
        """PTX shifts everything out, where `arith` leaves the result undefined."""
        kind = element_of(value)
        most = self.number(kind.bitwidth - 1, builtin.i32)
        build = arith.ShLIOp if left else arith.ShRSIOp if signed else arith.ShRUIOp
        value = self.add(build(value, self.resized(self.add(arith.MinUIOp(amount, most)), kind)))
        if signed and not left:
            return value
        return self.select(self.add(arith.CmpiOp(amount, most, "ule")), value, self.number(0, kind))

    def _bit_field(self, step: Step, args: list[SSAValue]) -> SSAValue | None:
        _, shift, mask = step.args
        if not isinstance(shift, Constant) or not isinstance(mask, Constant):
            return None
        kind, right = element_of(args[0]), shift.bits >> 31
        amount = self.number((1 << 32) - shift.bits if right else shift.bits, kind)
        moved = self.add((arith.ShRUIOp if right else arith.ShLIOp)(args[0], amount))
        return self.add(arith.AndIOp(moved, self.number(mask.bits, kind)))


def _take(modifiers: set[str], *names: str) -> str | None:
    """Removes and returns whichever of these is there."""
    found = next((name for name in names if name in modifiers), None)
    modifiers.discard(found or "")
    return found
