"""Rearrangements, sums and products in Triton, also of sizes that it has to pad."""

import math
from functools import reduce

import ml_dtypes
import numpy as np
import pytest
from xdsl_ptx import PtxError
from xdsl_ptx.backends.triton import print_triton
from xdsl_ptx.dialects.fragments import multiply_of
from xdsl_ptx.dialects.tile.shapes import digit_offsets
from xdsl_ptx.runtime.emulator.floats import F32, FORMATS
from xdsl_ptx.runtime.emulator.tensor_core import Multiplier


def tile_type(shape, element="f32"):
    return f"!tile.tile<{'x'.join([*map(str, shape), element])}>"


class Program:
    """Builds a program, and beside it the arrays that it should write."""

    def __init__(self):
        self.lines, self.args, self.types, self.expected = [], {}, {}, {}

    def op(self, text, shape, element="f32"):
        self.lines.append(f"%v{len(self.lines)} = {text} : {tile_type(shape, element)}")
        return f"%v{len(self.lines) - 1}"

    def _buffer(self, data, element):
        name = f"b{len(self.args)}"
        self.args[name], self.types[name] = data, element
        terms = (f"{stride // data.itemsize} * i{n}" for n, stride in enumerate(data.strides))
        return name, self.op(f'tile.index <"{" + ".join(terms)}">', data.shape, "s64")

    def load(self, data, element="f32"):
        name, offsets = self._buffer(data, element)
        return self.op(f"tile.gather(%{name}, {offsets}) <bits = 0>", data.shape, element)

    def expect(self, text, data, element="f32"):
        value = self.op(text, data.shape, element)
        name, offsets = self._buffer(np.zeros(data.shape, data.dtype), element)
        self.lines.append(f"tile.scatter({value}, %{name}, {offsets}) <>")
        self.expected[name] = text, data

    def __str__(self):
        names = ", ".join(f'"{name}"' for name in self.args)
        args = ", ".join(f"%{name}: !tile.buffer<{t}>" for name, t in self.types.items())
        body = "\n".join(self.lines)
        return f'tile.program <kernel = "k", names = [{names}]> {{\n^bb0({args}):\n{body}\n}}'


@pytest.fixture
def check(parse_program, run_triton):
    def check(program, **options):
        names = run_triton(parse_program(str(program)), program.args, **options)
        wrong = [
            text
            for name, (text, data) in program.expected.items()
            if program.args[name].tobytes() != data.tobytes()
        ]
        assert wrong == []
        return names

    return check


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def test_rearrangements(check):
    p, data = Program(), normal(6, 24)
    x = p.load(data)
    for shape in (6, 3, 8), (6, 8, 3), (144,), (9, 16), (1, 6, 1, 24):
        p.expect(f"tile.reshape({x})", data.reshape(shape))
    p.expect(f"tile.permute({x}) <axes = [1, 0]>", data.T)
    i = np.arange(24)
    for formula, indices in [
        ("8 + i0", 8 + i[:8]),
        ("4 + i0", 4 + i[:8]),
        ("2 * i0 + 1", 2 * i[:12] + 1),
        ("i0 // 2", i // 2),
        ("i0 % 2 * 4 + i0 // 2", i[:8] % 2 * 4 + i[:8] // 2),
        ("(i0 - 5) % 24", (i - 5) % 24),
        ("(3, 0, 17)[i0]", [3, 0, 17]),
    ]:
        picked = p.op(f'tile.index <"{formula}">', [len(indices)], "s64")
        p.expect(f"tile.take({x}, {picked}) <axis = 1>", data[:, indices])
    narrow = normal(6, 4)
    y = p.load(narrow)
    p.expect(f"tile.concat({x}, {y}, {x}) <axis = 1>", np.hstack([data, narrow, data]))
    p.expect(f"tile.concat({y}, {y}, {y}) <axis = 1>", np.hstack([narrow] * 3))
    check(p)


def ordered(terms, order, first_stage=None):
    """Sum the last axis, stage by stage."""
    terms = [x[..., digit_offsets([n for stage in order for n in stage])] for x in terms]
    for number, stage in enumerate(order):
        run = math.prod(stage[::2])
        columns = [np.moveaxis(x.reshape(*x.shape[:-1], -1, run), -1, 0) for x in terms]
        fold = first_stage if first_stage and not number else lambda x: reduce(np.add, x)
        terms = [fold(*columns)]
    return terms[0]


def fused(x, y):
    total = np.float32(-0.0)
    for a, b in zip(x, y, strict=True):
        total = (a.astype(np.float64) * b + total).astype(np.float32)
    return total


def test_sums_keep_their_order(check):
    p, data, other, seeds = Program(), normal(3, 96), normal(4, 96)[:3], normal(3, 1)
    x, y, seed, turned = p.load(data), p.load(other), p.load(seeds), p.load(data.T.copy())

    def expect(operands, order, result, axis=1, options=""):
        fields = f'combiner = "add", axis = {axis}, order = {order}{options}'
        p.expect(f'tile.reduce({operands}) <{fields}> <"add.f32(x0, x1)">', result)

    fragments, thirds = [[2, 1, 12, 8], [2, 4], [2, 2]], [[8, 12], [3, 1], [4, 3]]
    expect(x, fragments, ordered([data], fragments))
    expect(turned, thirds, ordered([data], thirds).T, axis=0)
    expect(f"{x}, {y}", fragments, ordered([data, other], fragments, fused))
    second_first = [1, 0, *range(2, 24)]
    swapped = ordered(
        [data, other], fragments, lambda a, b: fused(a[second_first], b[second_first])
    )
    expect(f"{x}, {y}", fragments, swapped, options=", swaps = 1")
    seeded = ordered([data], fragments, lambda columns: reduce(np.add, columns, seeds))
    expect(f"{x}, {seed}", fragments, seeded, options=", seeds = 1")

    def from_product(columns):
        first = (seeds.astype(np.float64) * seeds + columns[0]).astype(np.float32)
        return reduce(np.add, columns[1:], first)

    rescaled = ordered([data], fragments, from_product)
    expect(f"{x}, {seed}, {seed}", fragments, rescaled, options=", seeds = 2")
    assert ordered([data], fragments).tobytes() != ordered([data], thirds).tobytes()

    tiny = np.float32([[1e-39, 2e-38, 2e-38, 1e-39]])
    flushed = f'tile.reduce({p.load(tiny)}) <combiner = "add", axis = 1, order = [[4, 1]]>'
    p.expect(f'{flushed} <"add.ftz.f32(x0, x1)">', 2 * tiny[:, 1:2])

    below = p.load(-np.abs(data))
    largest = f'tile.reduce({below}) <combiner = "max", axis = 1> <"max.f32(x0, x1)">'
    p.expect(largest, -np.abs(data).min(1, keepdims=True))
    check(p)


def multiplied(instruction, a, b, c):
    multiply = multiply_of(instruction)
    for k in range(0, a.shape[1], multiply.k):
        operands = a[:, k : k + multiply.k], b[k : k + multiply.k], c
        left, right, addend = (x[None].astype(np.float64) for x in operands)
        bits = Multiplier(multiply, *[FORMATS[multiply.a_type]] * 2, F32, F32)(
            left, None, right, addend
        )[0]
        c = bits.astype(f"u{c.itemsize}").view(c.dtype)
    return c


@pytest.mark.parametrize(
    "element, dtype, step, depth",
    [("f16", np.float16, 16, 48), ("e4m3", ml_dtypes.float8_e4m3fn, 32, 64)],
)
def test_products_round_as_mma_does(check, element, dtype, step, depth):
    instruction = f"mma.sync.aligned.m16n8k{step}.row.col.f32.{element}.{element}.f32"
    p, a, b, c = Program(), normal(48, depth), normal(depth, 24), normal(48, 24)
    a, b = (
        (x * 2.0 ** (3 * normal(*x.shape[::-1]).T)).clip(-400, 400).astype(dtype) for x in (a, b)
    )
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    operands = f"{p.load(a, element)}, {p.load(b, element)}, {p.load(c)}"
    p.expect(
        f'tile.gemm({operands}) <instruction = "{instruction}">', multiplied(instruction, a, b, c)
    )
    build = check(p)["build"]
    assert "wgmma" in build("sm_90").asm["ptx"]
    assert "v_wmma" in build("gfx1100").asm["amdgcn"]


def test_narrow_elements_and_negative_indices(check):
    p, packed = Program(), np.arange(37, 37 + 16 * 13, 13).astype(np.uint8)
    p.load(packed, "u8")
    nibbles = np.stack([packed << 4, packed], 1).view(np.int8).ravel() >> 4
    places = p.op('tile.index <"31 - i0">', [32], "s64")
    fields = p.op(f"tile.gather(%b0, {places}) <bits = 0>", [32], "s4")
    p.expect(f'tile.map({fields}) <"cvt.s32.s4(x0)">', nibbles[::-1].astype(np.int32), "s32")
    i = np.arange(32, dtype=np.int32)
    for formula in "(i0 - 9) // 4", "(i0 - 9) // 3", "(i0 - 9) % 4", "i0 * 2863311531 >> 33":
        expected = eval(formula, {"i0": i.astype(np.int64)}).astype(np.int32)
        p.expect(f'tile.index <"{formula}">', expected, "s32")
    check(p)


def test_a_type_that_triton_lacks_is_refused(parse_program):
    p = Program()
    x = p.load(np.zeros(8, np.uint8), "b8")
    p.expect(f'tile.map({x}) <"cvt.rn.f16.e3m2(x0)">', np.zeros(8, np.float16), "f16")
    with pytest.raises(PtxError, match="cannot be printed as Triton: Triton has no type for e3m2"):
        print_triton(parse_program(str(p)))
