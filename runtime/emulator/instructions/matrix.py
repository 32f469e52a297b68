"""A warp's matrix instructions: mma, wmma, and the loads, stores and transposes of fragments."""

from collections.abc import Callable, Mapping

import numpy as np

from ....dialects import ptx
from ....dialects.fragments import ELEMENT_BITS, Multiply, Role, multiply_of
from ..floats import FORMATS, Array
from ..machine import Execution
from ..matrices import Fragment, expand_sparse, fragment_of, pack, unpack
from ..observer import Product
from ..tensor_core import Multiplier
from ..threads import Unsupported
from .decoder import ROUNDINGS, Action, Behaviour, Instruction, Reader, Writer, implements
from .integer import saturate
from .lanes import convergent

MatrixFunction = Callable[[Array, Array | None, Array, Array], Array]
_HOPPER_TYPES = set(ELEMENT_BITS) - {"e3m2", "e2m3", "e2m1"}


def by_whole_warps(i: Instruction, run: Action) -> Behaviour:
    i.ignore("sync", "aligned")

    def checked(x: Execution) -> None:
        if not x.threads.whole_warps:
            x.threads.require(x.threads.active == 0xFFFFFFFF, "it needs all 32 lanes of the warp")
        run(x)

    return convergent(checked)


def product_of(i: Instruction) -> tuple[Multiply, MatrixFunction]:
    """The multiply, and a function that works as `Multiplier` does, for any types."""
    multiply = multiply_of(i.form.mnemonic)
    if multiply is None or not {multiply.a_type, multiply.b_type} <= _HOPPER_TYPES:
        raise Unsupported("an H100 has no such multiply")
    i.ignore(f"m{multiply.m}n{multiply.n}k{multiply.k}", "row", "col", "sp::", *ELEMENT_BITS)
    types = (multiply.a_type, multiply.b_type, multiply.c_type, multiply.d_type)
    if all(name in FORMATS for name in types):
        a, b, c, d = (FORMATS[name] for name in types)
        rounding = (multiply.a_type == "f64" and i.take(*ROUNDINGS)) or "rn"
        return multiply, Multiplier(multiply, a, b, c, d, rounding)
    differs = multiply.a_type == "b1" and i.flag("popc") and i.need("xor", "and") == "xor"
    saturates = i.flag("satfinite")

    def integer_product(a: Array, stored: Array | None, b: Array, c: Array) -> Array:
        total = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
        if differs:
            total = a.sum(axis=2, keepdims=True) + b.sum(axis=1, keepdims=True) - 2 * total
        return (saturate(total + c, 32, True) if saturates else total + c).astype(np.uint32)

    return multiply, integer_product


def _check_size(i: Instruction, position: int, fragment: Fragment) -> None:
    if len(ptx.items(i.arg(position))) != fragment.register_count:
        raise Unsupported(f"{fragment.role.upper()} should be {fragment.register_count} registers")


def bits_reader(i: Instruction, position: int, fragment: Fragment) -> Callable[[Execution], Array]:
    _check_size(i, position, fragment)
    sources = i.sources(position, fragment.register_type)
    return lambda x: fragment.gather([read(x) for read in sources])


def bits_writer(i: Instruction, fragment: Fragment) -> Writer:
    _check_size(i, 0, fragment)
    targets = i.targets()

    def write(x: Execution, bits: Array) -> None:
        for target, register in zip(targets, fragment.scatter(bits), strict=True):
            target(x, register)

    return write


def densifier(
    i: Instruction, position: int, a: Fragment
) -> Callable[[Execution, Array], tuple[Array, Array | None]]:
    """Makes A dense, by the metadata and selector at `position` if the multiply is sparse."""
    if not a.multiply.sparse:
        return lambda x, values: (values, None)
    metadata, selector = i.source(position, "b32"), i.constant(position + 1)
    if not 0 <= selector < 64 * min(max(a.bits, 8), 16) // (a.multiply.k * a.bits):
        raise Unsupported("the sparsity selector is out of range")
    return lambda x, values: expand_sparse(values, metadata(x), selector, a.bits)


@implements("mma wmma.mma")
def multiply_accumulate(i: Instruction, unrounded: Mapping[int, Reader] | None = None) -> Behaviour:
    """`unrounded` reads the exact values of those registers of C that hold fused products."""
    multiply, product = product_of(i)
    a, b, c, d = (fragment_of(multiply, role) for role in ("a", "b", "c", "d"))
    read_a, read_b, read_c = bits_reader(i, 1, a), bits_reader(i, 2, b), bits_reader(i, 3, c)
    write, dense = bits_writer(i, d), densifier(i, 4, a)
    c_registers = i.sources(3, c.register_type)

    def exact_addend(x: Execution, readers: Mapping[int, Reader]) -> Array:
        registers = [
            readers[n](x) if n in readers else c.values(unpack(read(x), c.bits))
            for n, read in enumerate(c_registers)
        ]
        return c.arrange(np.hstack([values.reshape(x.threads.count, -1) for values in registers]))

    def run(x: Execution) -> None:
        left, stored = dense(x, a.values(read_a(x)))
        right, addend = b.values(read_b(x)), c.values(read_c(x))
        result = product(left, stored, right, exact_addend(x, unrounded) if unrounded else addend)
        write(x, result)
        if x.observer:
            x.observer.multiplied(Product(x.op, x.threads, left, right, addend, d.values(result)))

    return by_whole_warps(i, run)


@implements("wmma.load wmma.store")
def move_fragment(i: Instruction) -> Behaviour:
    loads, space, name = "load" in i.form.modifiers, i.space(), i.type(*_HOPPER_TYPES)
    roles: dict[str, Role] = {"a": "a", "b": "b", "c": "c", "d": "d"}
    role, by_rows = roles[i.need(*roles)], i.need("row", "col") == "row"
    shape = next((m for m in i.left if m[0] == "m"), "")
    multiply = multiply_of(f"wmma.mma.{i.take(shape)}.{name}.{name}.{name}.{name}")
    if multiply is None:
        raise Unsupported("it has no shape")
    fragment = fragment_of(multiply, role)
    _, rows, columns = fragment.shape
    lines, length = (rows, columns) if by_rows else (columns, rows)
    address, stride = i.address(loads, space), i.optional_source(2, "s32")
    write = bits_writer(i, fragment) if loads else None
    read = None if loads else bits_reader(i, 1, fragment)
    size = max(fragment.bits // 8, 1)
    steps = np.arange(0, length * fragment.bits // 8, size)

    def run(x: Execution) -> None:
        pitch = (stride(x)[::32] if stride else np.array([length])).astype(np.int64)
        starts = address(x)[::32, None] + np.arange(lines) * (pitch[:, None] * fragment.bits // 8)
        addresses = (starts[:, :, None] + steps).reshape(-1)
        # Which lane moves which element is not specified.
        mover = x.by(x.threads[np.arange(len(addresses)) * x.threads.count // len(addresses)])
        if write:
            bits = unpack(mover.load(space, addresses, size), fragment.bits)
            bits = bits.reshape(-1, lines, length)
            write(x, bits if by_rows else bits.transpose(0, 2, 1))
        elif read:
            bits = read(x) if by_rows else read(x).transpose(0, 2, 1)
            mover.store(space, addresses, bits.reshape(-1))

    return by_whole_warps(i, run)


def _transposed(registers: Array) -> Array:
    """Each 32 registers hold an 8x8 matrix of 16-bit elements, row after row."""
    matrices = unpack(registers, 16).reshape(-1, 8, 8).transpose(0, 2, 1)
    return pack(matrices.reshape(-1), 16)


@implements("movmatrix")
def transpose(i: Instruction) -> Behaviour:
    for modifier in ("m8n8", "trans", "b16"):
        i.need(modifier)
    return by_whole_warps(i, i.computes(_transposed, "b32").run)


@implements("ldmatrix stmatrix")
def move_rows(i: Instruction) -> Behaviour:
    loads, space, transposes = i.opcode == "ldmatrix", i.space(), i.flag("trans")
    count, _, _ = int(i.need("x1", "x2", "x4")[1]), i.need("m8n8"), i.type("b16")
    if len(ptx.items(i.arg(not loads))) != count:
        raise Unsupported(f"it should have {count} registers")
    address = i.address(loads, space)
    targets, sources = (i.targets(), []) if loads else ([], i.sources(1, "b32"))

    def run(x: Execution) -> None:
        gives_row = x.threads.lane < 8 * count
        mover, addresses = x if count == 4 else x.by(x.threads[gives_row]), address(x)[gives_row]
        if loads:
            words = mover.load(space, addresses, 16).view(np.uint32).reshape(-1, count, 32)
            for write, register in zip(targets, words.transpose(1, 0, 2), strict=True):
                register = register.reshape(-1)
                write(x, _transposed(register) if transposes else register)
        else:
            registers = [_transposed(read(x)) if transposes else read(x) for read in sources]
            words = np.stack([register.reshape(-1, 32) for register in registers], axis=1)
            mover.store(space, addresses, words.reshape(-1).view("V16"))

    return by_whole_warps(i, run)
