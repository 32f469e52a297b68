"""Integer arithmetic, logic, bit manipulation and selection."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from ....dialects import ptx
from ..floats import F32, Array, decode, flush
from ..machine import Execution
from ..threads import Unsupported
from .decoder import Behaviour, Elementwise, Instruction, cast, dtype_of, implements, reader

INTEGERS = tuple(f"{sign}{bits}" for sign in "usb" for bits in (16, 32, 64))
_PAIRS = ("u16x2", "s16x2")

COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": operator.eq, "ne": operator.ne,
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge,
}  # fmt: skip
_UNSIGNED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
LOGIC: dict[str, Callable[[Array, Array], Array]] = {
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip


def unsigned(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _wide(values: Array) -> Array:
    return values.astype(f"{values.dtype.kind}{2 * values.itemsize}")


def saturate(values: Array, bits: int, signed: bool) -> Array:
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    limits = np.iinfo(values.dtype)
    return np.minimum(np.maximum(values, max(low, limits.min)), min(high, limits.max))


def _high_half(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide(a) * _wide(b) >> 8 * a.itemsize).astype(a.dtype)
    x, y, mask = unsigned(a), unsigned(b), 0xFFFFFFFF
    first = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    second = (x & mask) * (y >> 32) + (first & mask)
    high = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


def _multiplier(i: Instruction, name: str) -> tuple[Callable[[Array, Array], Array], str]:
    """The product that the modifiers ask for, and its type."""
    if i.opcode.endswith("24"):
        shift = 16 if i.need("lo", "hi") == "hi" else 0
        return lambda a, b: (_wide(a << 8 >> 8) * _wide(b << 8 >> 8) >> shift).astype(a.dtype), name
    match i.need("lo", "hi", "wide"):
        case "lo":
            return operator.mul, name
        case "hi":
            return _high_half, name
        case _ if name[1:] != "64":
            return lambda a, b: _wide(a) * _wide(b), f"{name[0]}{2 * int(name[1:])}"
        case _:
            raise Unsupported(".wide needs a type of at most 32 bits")


@implements("mul mul24", floats=False)
def multiply(i: Instruction) -> Behaviour:
    name = i.type(*INTEGERS)
    return i.computes(_multiplier(i, name)[0], name, name)


@implements("add sub addc subc mad madc mad24", floats=False)
def add(i: Instruction) -> Behaviour:
    name = i.type(*INTEGERS, *_PAIRS)
    combine = operator.sub if i.opcode.startswith("sub") else operator.add
    if name in _PAIRS:
        return i.computes(_by_halves(combine, name), name, name)
    if i.opcode.startswith("mad"):
        product, sum_type = _multiplier(i, name)
        a, b, right = i.source(1, name), i.source(2, name), i.source(3, sum_type)

        def left(x: Execution, /) -> Array:
            return product(a(x), b(x))
    else:
        left, right = i.source(1, name), i.source(2, name)

    write, form = i.target(), i.form
    if name == "s32" and i.flag("sat"):
        return Behaviour(
            lambda x: write(x, saturate(combine(_wide(left(x)), _wide(right(x))), 32, True))
        )
    sets_carry = i.flag("cc")
    if not sets_carry and not form.rule.reads_carry:
        return Behaviour(lambda x: write(x, combine(left(x), right(x))))

    def with_carry(x: Execution) -> None:
        # The card subtracts by adding the complement, so its flag means "no borrow".
        subtracts = combine is operator.sub
        first, second = unsigned(left(x)), unsigned(~right(x) if subtracts else right(x))
        carry = x.operands[form.reads] if form.rule.reads_carry else subtracts
        partial = first + second
        total = partial + carry
        write(x, total)
        if sets_carry:
            x.results[-1] = (partial < first) | (total < partial)

    return Behaviour(with_carry)


def _by_halves(function: Callable[[Array, Array], Array], name: str) -> Elementwise:
    half = dtype_of(name.removesuffix("x2"))
    return lambda a, b: function(a.view(half), b.view(half)).view(np.uint32)


@implements("min max", floats=False)
def extreme(i: Instruction) -> Behaviour:
    name, choose = i.type(*INTEGERS, *_PAIRS), np.minimum if i.opcode == "min" else np.maximum
    relu = i.flag("relu")

    def function(a: Array, b: Array) -> Array:
        return np.maximum(choose(a, b), 0) if relu else choose(a, b)

    return i.computes(_by_halves(function, name) if name in _PAIRS else function, name, name)


@implements("div rem", floats=False)
def divide(i: Instruction) -> Behaviour:
    name, quotient = i.type(*INTEGERS), i.opcode == "div"

    def function(a: Array, b: Array) -> Array:
        remainder = np.fmod(a, b)
        return np.where(b == 0, ~b, (a - remainder) // b if quotient else remainder)

    return i.computes(function, name, name)


@implements("sad")
def sum_of_absolute_difference(i: Instruction) -> Behaviour:
    name = i.type(*INTEGERS)
    return i.computes(lambda a, b, c: np.where(a < b, b - a, a - b) + c, name, name, name)


def _bit_length(values: Array) -> Array:
    values = unsigned(values)
    for shift in (1, 2, 4, 8, 16, 32):
        values = values | values >> shift
    return np.bitwise_count(values).astype(np.uint32)


def _reverse_bits(values: Array) -> Array:
    return np.packbits(np.unpackbits(values.byteswap().view(np.uint8)), bitorder="little").view(
        values.dtype
    )


_UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "neg": operator.neg,
    "not": operator.invert,
    "cnot": lambda a: a == 0,
    "popc": np.bitwise_count,
    "clz": lambda a: 8 * a.itemsize - _bit_length(a),
    "brev": _reverse_bits,
}


@implements(" ".join(_UNARY), floats=False)
def unary(i: Instruction) -> Behaviour:
    return i.computes(_UNARY[i.opcode], i.type(*INTEGERS, "pred"))


@implements("and or xor")
def logic(i: Instruction) -> Behaviour:
    name = i.type(*INTEGERS, "pred")
    return i.computes(LOGIC[i.opcode], name, name)


@implements("lop3")
def lookup_logic(i: Instruction) -> Behaviour:
    name, table, combine = i.type("b32"), i.constant(4), i.take("and", "or")
    sources, (write, *flag) = [i.source(n, name) for n in (1, 2, 3)], i.targets()
    other = i.source(5, "pred") if combine else None

    def run(x: Execution) -> None:
        a, b, c = (read(x) for read in sources)
        result = np.zeros_like(a)
        for row in range(8):
            if table >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        write(x, result)
        if combine and other and flag:
            flag[0](x, LOGIC[combine](result != 0, other(x)))

    return Behaviour(run)


@implements("shl shr")
def shift(i: Instruction) -> Behaviour:
    name, move = i.type(*INTEGERS), np.left_shift if i.opcode == "shl" else np.right_shift
    return i.computes(lambda a, n: move(a, cast(np.minimum(n, 64), a.dtype)), name, "u32")


def _count(i: Instruction) -> Callable[[Array], Array]:
    """A number of bits, limited as `.clamp` or `.wrap` says."""
    return (lambda n: np.minimum(n, 32)) if i.need("clamp", "wrap") == "clamp" else lambda n: n & 31


@implements("shf")
def funnel_shift(i: Instruction) -> Behaviour:
    name, left, count = i.type("b32"), i.need("l", "r") == "l", _count(i)

    def function(low: Array, high: Array, n: Array) -> Array:
        return (_wide(high) << 32 | low) >> (32 - count(n) if left else count(n))

    return i.computes(function, name, name, "u32")


def _ones(count: Array, like: Array) -> Array:
    return ~(~np.zeros_like(unsigned(like)) << count.astype(unsigned(like).dtype))


@implements("bmsk")
def bit_mask(i: Instruction) -> Behaviour:
    name, count = i.type("b32"), _count(i)
    return i.computes(lambda start, n: _ones(count(n), n) << count(start), name, name)


@implements("szext")
def extend(i: Instruction) -> Behaviour:
    name, count = i.type("u32", "s32"), _count(i)

    def function(a: Array, n: Array) -> Array:
        unused = (32 - count(n)).astype(a.dtype)
        return a << unused >> unused

    return i.computes(function, name, "u32")


def _field(a: Array, start: Array, length: Array) -> tuple[Array, Array]:
    """The 32-bit forms look at only the low byte of a position and a length."""
    if a.itemsize == 4:
        return start & 0xFF, length & 0xFF
    return np.minimum(start, 64), np.minimum(length, 64)


@implements("bfe")
def extract_field(i: Instruction) -> Behaviour:
    def function(a: Array, start: Array, length: Array) -> Array:
        start, length = _field(a, start, length)
        bits = 8 * a.itemsize
        unused = (bits - np.minimum(length, bits)).astype(a.dtype)
        return a >> start.astype(a.dtype) << unused >> unused

    return i.computes(function, i.type(*INTEGERS), "u32", "u32")


@implements("bfi")
def insert_field(i: Instruction) -> Behaviour:
    def function(field: Array, into: Array, start: Array, length: Array) -> Array:
        start, length = _field(into, start, length)
        mask = _ones(length, into) << start
        return into & ~mask | field << start & mask

    name = i.type("b32", "b64")
    return i.computes(function, name, name, "u32", "u32")


@implements("bfind")
def find_top_bit(i: Instruction) -> Behaviour:
    as_shift = i.flag("shiftamt")

    def function(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(
            length == 0, 0xFFFFFFFF, 8 * a.itemsize - length if as_shift else length - 1
        )

    return i.computes(function, i.type(*INTEGERS))


@implements("fns")
def find_nth_bit(i: Instruction) -> Behaviour:
    def function(mask: Array, base: Array, offset: Array) -> Array:
        distance = np.arange(32) - base[:, None].astype(np.int64)
        bits = (mask[:, None] >> np.arange(32) & 1).astype(np.bool_)
        ahead, behind = bits & (distance >= 0), bits & (distance <= 0)
        nth = offset[:, None].astype(np.int64)
        found = ahead & (ahead.cumsum(axis=1) == nth) | bits & (distance == 0) & (nth == 0)
        found |= behind & (behind[:, ::-1].cumsum(axis=1)[:, ::-1] == -nth)
        return np.where(found.any(axis=1), found.argmax(axis=1), -1)

    return i.computes(function, i.type("b32"), "u32", "s32")


_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def byte_selectors(modifiers: Sequence[str], control: Array) -> Array:
    """Return the four selectors of a `prmt`, a nibble each, which its mode may look up."""
    mode = next((word for word in modifiers if word in _PERMUTATIONS), None)
    return np.array(_PERMUTATIONS[mode], np.uint32)[control & 3] if mode else control


@implements("prmt")
def permute(i: Instruction) -> Behaviour:
    name, _ = i.type("b32"), i.take(*_PERMUTATIONS)

    def function(a: Array, b: Array, control: Array) -> Array:
        selectors = byte_selectors(i.form.modifiers, control)
        both, result = _wide(b) << 32 | a, np.zeros_like(a)
        for position in range(4):
            selector = selectors >> 4 * position
            byte = (both >> (selector & 7) * 8).astype(np.uint32) & 0xFF
            result |= np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * position
        return result

    return i.computes(function, name, name, name)


@implements("dp4a dp2a")
def dot_product(i: Instruction) -> Behaviour:
    first, second = i.type("u32", "s32"), i.type("u32", "s32")
    count = 4 if i.opcode == "dp4a" else 2
    start = 2 if count == 2 and i.need("lo", "hi") == "hi" else 0

    def function(a: Array, b: Array, c: Array) -> Array:
        left = a.view(dtype_of(f"{first[0]}{32 // count}")).reshape(-1, count)
        right = b.view(dtype_of(f"{second[0]}8")).reshape(-1, 4)[:, start : start + count]
        return (left.astype(np.int64) * right).sum(axis=1) + c

    return i.computes(function, first, second, "u32")


def comparison(
    i: Instruction, test: Callable[[Array, Array], Array], name: str, lanes: int = 1
) -> Behaviour:
    """`set` or `setp` around `test`, which gives `lanes` adjacent flags for each thread."""
    combine = i.take(*LOGIC)
    a, b, other = i.source(1, name), i.source(2, name), i.source(3, "pred") if combine else None

    def finish(x: Execution, flags: Array) -> Array:
        return LOGIC[combine](flags, other(x)) if combine and other else flags

    if i.opcode == "setp":
        first, *second = i.targets()

        def set_predicates(x: Execution) -> None:
            flags = test(a(x), b(x))
            first(x, finish(x, flags[::lanes]))
            for write in second:
                write(x, finish(x, flags[1::2] if lanes == 2 else ~flags))

        return Behaviour(set_predicates)

    result, write = i.form.types[0], i.target()
    ones = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}
    true = ones.get(result.removesuffix("x2"), 0xFFFF if lanes == 2 else 0xFFFFFFFF)

    def set_value(x: Execution) -> None:
        flags = test(a(x), b(x)).reshape(-1, lanes)
        write(x, np.sum([finish(x, flags[:, n]) * (true << 16 * n) for n in range(lanes)], axis=0))

    return Behaviour(set_value)


@implements("set setp", floats=False)
def compare(i: Instruction) -> Behaviour:
    if i.opcode == "set":
        i.type()
    name, relation = i.type(*INTEGERS), i.need(*COMPARISONS, *_UNSIGNED_COMPARISONS)
    if relation in _UNSIGNED_COMPARISONS:
        name, relation = f"u{name[1:]}", _UNSIGNED_COMPARISONS[relation]
    return comparison(i, COMPARISONS[relation], name)


@implements("selp")
def select(i: Instruction) -> Behaviour:
    name = i.type()
    return i.computes(lambda a, b, condition: np.where(condition, a, b), name, name, "pred")


@implements("slct")
def select_by_sign(i: Instruction) -> Behaviour:
    name, by, ftz = i.type(), i.type("s32", "f32"), i.flag("ftz")

    def function(a: Array, b: Array, c: Array) -> Array:
        value = decode(c, F32) if by == "f32" else c
        return np.where((flush(value, F32) if ftz else value) >= 0, a, b)

    return i.computes(function, name, name, by)


_VIDEO: dict[str, Callable[[Array, Array], Array]] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vshr": np.right_shift,
}
_SECOND_STEP = {"add": operator.add, "min": np.minimum, "max": np.maximum}


@implements(" ".join(_VIDEO))
def video(i: Instruction) -> Behaviour:
    """The scalar video instructions, with a whole register as destination."""
    result, *names = (i.type("u32", "s32") for _ in range(3))
    count = _count(i) if i.opcode == "vshr" else None
    saturates, second_step = i.flag("sat"), i.take(*_SECOND_STEP)
    a, b = (_video_source(i.arg(n), name) for n, name in enumerate(names, 1))
    c, write, first_step = i.optional_source(3, result), i.target(), _VIDEO[i.opcode]

    def run(x: Execution) -> None:
        value = first_step(a(x), count(b(x)) if count else b(x))
        value = saturate(value, 32, result == "s32") if saturates else value
        write(x, _SECOND_STEP[second_step](value, c(x)) if second_step and c else value)

    return Behaviour(run)


def _video_source(operand: ptx.Operand, name: str) -> Callable[[Execution], Array]:
    part, index = dtype_of(name), 0
    if isinstance(operand, ptx.Selected) and operand.selector in (
        "b0",
        "b1",
        "b2",
        "b3",
        "h0",
        "h1",
    ):
        part = dtype_of(name[0] + ("8" if operand.selector[0] == "b" else "16"))
        operand, index = operand.operand, int(operand.selector[1])
    read = reader(operand, name)
    return lambda x: read(x).view(part)[index :: 4 // part.itemsize].astype(np.int64)
