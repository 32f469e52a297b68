"""Each rewrite that makes a program read better keeps its results, and leaves a near miss alone."""

import re

import numpy as np
import pytest
from xdsl_ptx.backends.numpy import print_numpy
from xdsl_ptx.passes.idioms import name_idioms, simplify_for_reading

FRAME = """
tile.program <kernel = "k", names = ["x", "y", "n"], grid = [2, 1, 1],
              examples = [[16, 16], [16, 16], [11]]> {{
^bb0(%x: !tile.buffer<f32>, %y: !tile.buffer<f32>, %n: index):
  {constants}
  %block = tile.block_id <axis = 0> : index
  %row = tile.index(%block) <"8 * x0"> : index
  %in = tile.view(%x, %c0, %n, %c16, %c16, %c1) : !tile.strided<2, f32>
  %out = tile.view(%y, %c0, %n, %c16, %c16, %c1) : !tile.strided<2, f32>
  %a = tile.read(%in, %row, %c0) <bits = 0> : T<8x8>
  {body}
  tile.write(%result, %out, %row, %c0) <>
}}"""
HALVES = """
  %left = tile.view(%x, %c0, %n, %c8, %c16, %c1) : !tile.strided<2, f32>
  %right = tile.view(%x, %c8, %n, %c8, %c16, %c1) : !tile.strided<2, f32>
  %l = tile.read(%left, %row, %c0) <bits = 0> : T<8x8>
  %r = tile.read(%right, %row, %c0) <bits = 0> : T<8x8>
  %result = tile.map(%l, %r) <"sub.f32(x0, x1)"> : T<8x8>"""
SHORTCUT = """
  %keep = tile.index(%row) <"i1 <= x0 + i0"> : !tile.tile<8x8xpred>
  %masked = tile.map(%a, %keep) <"selp.f32(x0, 0.0, x1)"> : T<8x8>
  %whole = tile.index(%row) <"7 <= x0"> : !tile.tile<1x1xpred>
  %result = tile.map(%a, %masked, %whole) <"selp.f32(x0, x1, x2)"> : T<8x8>"""
ADDITIVE = """
  %bits = tile.index(%row) <"-where(x0 + i0 < i1, 915135488, 0)"> : !tile.tile<8x8xs32>
  %result = tile.map(%a, %bits) <"add.f32(x0, x1)"> : T<8x8>"""
CORNER = """
  %top = tile.index(%n, %block) <"x0 - 8 * x1 - 3"> : index
  %b = tile.read(%in, %top, %c0) <bits = 0> : T<8x8>
  %keep = tile.index(%n, %block, %row) <"8 * x1 + x2 + i1 + 3 <= x0 + i0"> : !tile.tile<8x8xpred>
  %result = tile.map(%b, %keep) <"selp.f32(x0, 0.0, x1)"> : T<8x8>"""
DEPTH = """
  %order = tile.index <"i0 // 2 + 4 * (i0 % 2)"> : !tile.tile<8xs32>
  %b = tile.read(%in, %c0, %c8) <bits = 0> : T<8x8>
  %p = tile.take(%a, %order) <axis = 1> : T<8x8>
  %q = tile.take(%b, %order) <axis = 0> : T<8x8>
  %result = tile.gemm(%p, %q, %a) <instruction = "fma.rn.f32"> : T<8x8>"""
VECTOR = """
  %rows = tile.view(%x, %c0, %n, %c16, %c0, %c1) : !tile.strided<2, f32>
  %v = tile.read(%rows, %row, %c0) <bits = 0> : T<8x8>
  %result = tile.map(%a, %v) <"add.f32(x0, x1)"> : T<8x8>"""
LANES = """
  %zero = tile.splat <bits = 0> : T<8x2>
  %lanes = scf.for %i = %c0 to %c8 step %c1 iter_args(%sum = %zero) -> (T<8x2>) {
    %b = tile.read(%in, %row, %i) <bits = 0> : T<8x8>
    %fade = tile.read(%in, %row, %i) <bits = 0> : T<8x1>
    %split = tile.reshape(%b) : T<8x4x2>
    %own = tile.reduce(%split) <combiner = "add", axis = 1> <"add.f32(x0, x1)"> : T<8x1x2>
    %flat = tile.reshape(%own) : T<8x2>
    %next = tile.map(%sum, %fade, %flat) <"fma.rn.f32(x0, x1, x2)"> : T<8x2>
    scf.yield %next : T<8x2>
  }
  %result = tile.reduce(%lanes) <combiner = "add", axis = 1> <"add.f32(x0, x1)"> : T<8x1>"""
CASES = {
    "halves": (HALVES, "row + 8, 8:16]", ("%left, %row, %c0", "%left, %row, %c1")),
    "shortcut": (SHORTCUT, "] = np.where(j <= row + i, ", ("7 <= x0", "0 <= x0")),
    "additive mask": (ADDITIVE, "-1000000.0", ("915135488", "915135488 + i0")),
    "corner": (CORNER, "row + j <= top + i", ("8 * x1 + x2", "4 * x1 + x2")),
    "depth": (DEPTH, " @ x[:8, 8:16]\n", ("%b, %order) <axis = 0", "%b, %order) <axis = 1")),
    "vector": (
        VECTOR,
        "(16,), (1,))",
        ("%rows = tile.view(%x, %c0, %n", "%rows = tile.view(%x, %c0, %c8"),
    ),
    "lanes": (LANES, "np.zeros((8, 1), f32)", ("0> : T<8x1>", "0> : T<8x2>")),
}


@pytest.mark.parametrize("near_miss", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_rewrite(name, near_miss, parse_program, run_numpy):
    body, sign, change = CASES[name]
    assert change[0] in body
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 8, 16))
    text = FRAME.format(constants=constants, body=body.replace(*change) if near_miss else body)
    program = parse_program(re.sub(r"T<(\w+)>", r"!tile.tile<\1xf32>", text))
    x = np.random.default_rng(0).uniform(0.5, 1, (16, 16)).astype(np.float32)
    before = run_numpy(program, {"x": x, "y": np.zeros_like(x), "n": 11})["y"]
    simplify_for_reading(program)
    name_idioms(program)
    program.verify()
    after = run_numpy(program, {"x": x, "y": np.zeros_like(x), "n": 11})["y"]
    np.testing.assert_allclose(after, before, rtol=1e-5)
    assert (sign in print_numpy(program)) != near_miss, print_numpy(program).split("def ")[1]
