"""Specialising and retiling a block program change neither its results nor its safety."""

import copy
from pathlib import Path

import numpy as np
import pytest
from xdsl_ptx.backends.numpy import print_numpy
from xdsl_ptx.dialects import tile
from xdsl_ptx.dialects.tile.shapes import shape_of
from xdsl_ptx.passes.refit import chunks, plan
from xdsl_ptx.passes.refit.assumptions import NoRebuild
from xdsl_ptx.passes.refit.limits import find_limits
from xdsl_ptx.passes.refit.plan import Variant
from xdsl_ptx.passes.refit.specialise import without_assumptions

INPUTS = Path(__file__).parents[1] / "filecheck" / "program" / "Inputs"

# Each multiply takes every other pair of k, and each byte of w is read for both of its halves.
PACKED = """
tile.program <kernel = "packed", names = ["x", "w", "scales", "y", "k"]> {
^bb0(%x: !tile.buffer<f16>, %w: !tile.buffer<u8>, %scales: !tile.buffer<f16>,
     %y: !tile.buffer<f32>, %k: index):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = tile.splat <bits = 0> : !tile.tile<16x64xf32>
  %sums = scf.for %i = %c0 to %c2 step %c1 iter_args(%sum = %zero) -> (!tile.tile<16x64xf32>) {
    %0 = tile.index(%i, %k) <"x1 * i0 + 32 * x0 + i1 // 16 * 2 + i1 // 2 % 8 * 4 + i1 % 2">
      : !tile.tile<16x32xs64>
    %a = tile.gather(%x, %0) <bits = 0> : !tile.tile<16x32xf16>
    %1 = tile.index(%i) <"32 * i1 + 16 * x0 + i0 // 16 + i0 // 2 % 8 * 2"> : !tile.tile<32x64xs64>
    %bytes = tile.gather(%w, %1) <bits = 0> : !tile.tile<32x64xu8>
    %2 = tile.index(%i) <"64 * x0 + i1"> : !tile.tile<1x64xs64>
    %scale = tile.gather(%scales, %2) <bits = 0> : !tile.tile<1x64xf16>
    %shift = tile.index <"4 * (i0 % 2)"> : !tile.tile<32x1xs32>
    %b = tile.map(%scale, %bytes, %shift)
      <"mul.f16(x0, sub.f16(cvt.rn.f16.u32(and.b32(shr.u32(cvt.u32.u8(x1), x2), 15)), 8.0))">
      : !tile.tile<32x64xf16>
    %next = tile.gemm(%a, %b, %sum)
      <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<16x64xf32>
    scf.yield %next : !tile.tile<16x64xf32>
  }
  %3 = tile.index <"64 * i0 + i1"> : !tile.tile<16x64xs64>
  tile.scatter(%sums, %y, %3) <>
}
"""
WHOLE = """
tile.program <kernel = "whole", names = ["x", "y"]> {
^bb0(%x: !tile.buffer<f16>, %y: !tile.buffer<f32>):
  %0 = tile.index <"32 * i0 + i1"> : !tile.tile<48x32xs64>
  %a = tile.gather(%x, %0) <bits = 0> : !tile.tile<48x32xf16>
  %1 = tile.reshape(%a) : !tile.tile<3x16x4x8xf16>
  %2 = tile.permute(%1) <axes = [3, 2, 0, 1]> : !tile.tile<8x4x3x16xf16>
  %b = tile.reshape(%2) : !tile.tile<32x48xf16>
  %zero = tile.splat <bits = 0> : !tile.tile<48x48xf32>
  %s = tile.gemm(%a, %b, %zero)
    <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<48x48xf32>
  %top = tile.reduce(%s) <combiner = "max", axis = 1> <"max.f32(x0, x1)"> : !tile.tile<48x1xf32>
  %less = tile.map(%s, %top) <"sub.f32(x0, x1)"> : !tile.tile<48x48xf32>
  %rows = tile.index <"47 - 3 * i0"> : !tile.tile<16xs64>
  %3 = tile.take(%less, %rows) <axis = 0> : !tile.tile<16x48xf32>
  %4 = tile.take(%s, %rows) <axis = 0> : !tile.tile<16x48xf32>
  %both = tile.concat(%3, %4) <axis = 0> : !tile.tile<32x48xf32>
  %5 = tile.index <"48 * i0 + i1"> : !tile.tile<32x48xs64>
  tile.scatter(%both, %y, %5) <>
}
"""


def whole_numbers(*shape, dtype=np.float16):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def linear(m, n, k):
    arrays = {"x": whole_numbers(m, k), "w": whole_numbers(n, k), "y": np.zeros((m, n), np.float16)}
    args = arrays | {"bias": whole_numbers(n, dtype=np.float32), "m": m, "n": n, "k": k}
    return args, (-(-m // 32) * -(-n // 16), 1, 1)


def attention(length):
    q, k, v = whole_numbers(3, 2, length, 16)
    outputs = {"out": np.zeros_like(q), "lse": np.zeros((2, length), np.float32)}
    return {"q": q, "k": k, "v": v, "length": length, "scale": 0.25} | outputs, (length // 32, 2, 1)


def int4():
    arrays = {"x": whole_numbers(16, 64), "w": whole_numbers(16, 32, dtype=np.uint8)}
    return arrays | {"scales": whole_numbers(2, 16), "y": np.zeros((16, 16), np.float32)}, (2, 1, 1)


def packed():
    weights = np.random.default_rng(0).integers(0, 256, (64, 32), np.uint8)
    arrays = {"x": whole_numbers(16, 64), "w": weights, "scales": whole_numbers(2, 64)}
    return arrays | {"y": np.zeros((16, 64), np.float32), "k": 64}, (1, 1, 1)


def numbers_of(args):
    return {name: value for name, value in args.items() if isinstance(value, int)}


def results(program, args, grid):
    names, args = {}, copy.deepcopy(args)
    exec(print_numpy(program), names)
    names["run"](args, grid)
    return {name: np.asarray(value).tobytes() for name, value in args.items()}


def masks(program):
    return sum(op.mask is not None for op in program.walk() if isinstance(op, tile.GatherOp))


def products(program):
    return {shape_of(op.a) for op in program.walk() if isinstance(op, tile.GemmOp)}


@pytest.fixture
def prepare(parse_program):
    def prepare(name, args, grid, variant, warps=2, exact=True):
        text = PACKED if name == "packed" else (INPUTS / f"{name}.mlir").read_text()
        program, numbers = parse_program(text), numbers_of(args)
        prepared = plan.prepare(plan.pin(program, numbers), numbers, grid, variant, warps, exact)
        assert results(prepared.program, args, grid) == results(program, args, grid)
        return prepared

    return prepare


@pytest.mark.parametrize(
    "sizes, left, depth",
    [((64, 32, 64), 0, 4), ((64, 32, 48), 0, 1), ((70, 32, 64), 1, 4), ((64, 32, 56), 2, 4)],
)
def test_a_loop_is_deepened_and_keeps_only_the_masks_that_it_needs(prepare, sizes, left, depth):
    prepared = prepare("linear", *linear(*sizes), Variant(depth=4))
    assert masks(prepared.program) == left
    assert prepared.variant.depth == depth
    assert products(prepared.program) == {(32, 16 * depth)}


@pytest.mark.parametrize("sizes", [(70, 32, 64), (64, 40, 64), (64, 32, 56), (64, 32, 48)])
def test_what_was_dropped_is_assumed(prepare, sizes):
    program = prepare("linear", *linear(64, 32, 64), Variant(depth=2)).program
    results(program, *linear(96, 48, 96))
    with pytest.raises(AssertionError):
        results(program, *linear(*sizes))


def test_rows_take_turns_but_a_softmax_is_not_deepened(prepare):
    prepared = prepare("attention", *attention(96), Variant(depth=2, parts=2), warps=1)
    assert prepared.variant == Variant(parts=2, stages=4)
    assert products(prepared.program) == {(16, 16)}


def test_a_scale_for_each_iteration_prevents_deepening(prepare):
    assert prepare("int4", *int4(), Variant(depth=2)).variant.depth == 1


@pytest.mark.parametrize("exact", [True, False])
def test_packed_weights_are_loaded_whole_and_moved_to_the_left(prepare, exact):
    program = prepare("packed", *packed(), Variant(transposed=True), exact=exact).program
    loaded = {shape_of(op.result) for op in program.walk() if isinstance(op, tile.GatherOp)}
    assert loaded == {(16, 32), (64, 16), (2, 64)}
    assert products(program) == {(64, 32)}
    assert "cvt.rn.f16" not in str(program)
    (product,) = (op for op in program.walk() if isinstance(op, tile.GemmOp))
    assert isinstance(product.b.owner.source.owner, tile.GatherOp) is not exact


def test_loaded_operands_keep_their_places(prepare):
    assert not prepare("linear", *linear(64, 32, 64), Variant(transposed=True)).variant.transposed


def test_chunks_give_what_whole_tiles_give(parse_program, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK", 16)
    monkeypatch.setattr(chunks, "_PRODUCT_CHUNK", 16)
    program = parse_program(WHOLE)
    args = {"x": whole_numbers(48, 32), "y": np.zeros((32, 48), np.float32)}
    chunked, size = chunks.in_chunks(program)
    found = results(chunked, args | {"scratch": np.zeros(size, np.uint8)}, (1, 1, 1))
    assert found["y"] == results(program, args, (1, 1, 1))["y"] != args["y"].tobytes()
    assert products(chunked) == {(16, 16)}
    assert chunks.in_chunks(parse_program(PACKED)) is None


def test_a_compiler_sees_no_argument_that_only_assumptions_use(prepare):
    program = prepare("linear", *linear(64, 32, 64), Variant()).program
    assert program.arguments["m"].first_use
    assert not without_assumptions(program).arguments["m"].first_use


def test_limits_keep_offsets_within_32_bits(parse_program):
    program = parse_program((INPUTS / "linear.mlir").read_text())
    limits = find_limits(program, program, {"m": 4096, "n": 1024, "k": 2048}, (8192, 1, 1))
    m, n, k = (limits.arguments[name].high for name in "mnk")
    assert 2**29 <= max(m * k, m * n, n * k) <= 2**31
    with pytest.raises(NoRebuild, match="32 bits"):
        find_limits(program, program, {"m": 2**20, "n": 16, "k": 4096}, (2**15, 1, 1))
