"""Each step of a formula, printed as NumPy, gives what the emulator gives for its instruction."""

import ml_dtypes
import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx import PtxError
from xdsl_ptx.backends.numpy import print_numpy
from xdsl_ptx.dialects.ptx import TYPE_BITS
from xdsl_ptx.dialects.tile.formula import Formula

COUNT = 256
DTYPES = {
    **{"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64},
    **{"s16": np.int16, "s32": np.int32, "u32": np.uint32, "s64": np.int64, "u64": np.uint64},
    **{"b32": np.uint32, "u16": np.uint16, "tf32": np.float32},
}
SPECIAL = [0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5, 460.0, -7e4, 3e9, 1 + 2**-11]

EXACT = {
    "f32": """
        add.rn.f32 sub.sat.f32 mul.rz.f32 add.rm.f32 div.rn.f32 div.rp.f32 fma.rm.f32 rcp.rn.f32
        min.xorsign.abs.f32
        sqrt.rn.f32 neg.f32 abs.f32 min.f32 max.NaN.f32 copysign.f32 cvt.rni.s32.f32 cvt.rzi.u32.f32
        cvt.rmi.f32.f32 cvt.rna.tf32.f32 cvt.rn.tf32.f32 cvt.rz.f16.f32 cvt.rn.relu.f16.f32
        cvt.rn.bf16.f32 cvt.rn.satfinite.f16.f32 cvt.f64.f32 cvt.sat.f32.f32 cvt.rpi.s16.f32
        set.ltu.f32.f32 set.ne.u32.f32 set.equ.f32.f32 set.nan.s32.f32 slct.f32.f32""",
    "f16": "add.f16 mul.f16 fma.rn.f16 fma.rn.relu.f16 max.f16 cvt.f32.f16 set.gt.f16.f16",
    "bf16": "add.bf16 mul.bf16 fma.rn.bf16 neg.bf16 min.bf16 cvt.f32.bf16",
    "f64": "mul.f64 cvt.rn.f32.f64 cvt.rzi.s64.f64",
    "s32": """
        add.s32 sub.sat.s32 mul.lo.s32 mul.hi.s32 mul.hi.u32 mul.wide.s32 mad.lo.s32 div.s32 div.u32
        rem.s32 neg.s32 abs.s32 max.u32 min.relu.s32 sad.s32 shr.s32 shr.u32 shl.b32 not.b32 xor.b32
        cnot.b32 shf.l.wrap.b32 shf.r.clamp.b32 prmt.b32 bfe.u32 bfe.s32 popc.b32 clz.b32 bfind.s32
        brev.b32 dp4a.s32.u32 dp2a.hi.u32.s32 cvt.rz.f32.s32 cvt.rn.f32.u32 cvt.sat.s16.s32
        cvt.u16.u32 cvt.s64.s32 set.lo.u32.u32""",
    "s64": "mul.hi.u64 mul.hi.s64 cvt.u32.u64",
}
CLOSE = "fma.rn.f32 ex2.approx.f32 lg2.approx.f32 tanh.approx.f32 rsqrt.approx.f32 div.full.f32"


def formula_of(mnemonic):
    for count in 1, 2, 3:
        try:
            return Formula.parse(f"{mnemonic}({', '.join(f'x{n}' for n in range(count))})"), count
        except ValueError:
            continue
    raise AssertionError(mnemonic)


def samples(element):
    rng = np.random.default_rng(1)
    if element[0] == "s":
        bits = TYPE_BITS[element]
        numbers = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (3, COUNT))
        return (numbers >> rng.choice([0, bits - 7], (3, COUNT)) | 1).astype(DTYPES[element])
    numbers = rng.normal(0, 4, (3, COUNT))
    numbers[:, :96] = rng.choice(SPECIAL, (3, 96))
    with np.errstate(over="ignore"):
        return numbers.astype(DTYPES[element])


def emulated(mnemonic, count, x, result):
    wide, out = 8 * x.itemsize, np.zeros(COUNT, DTYPES[result])
    kernel = f"""
        .version 8.1
        .target sm_90
        .address_size 64
        .visible .entry k(.param .u64 x, .param .u64 y) {{
          .reg .b32 %t;  .reg .b64 %p, %q;  .reg .b{wide} %x<3>;  .reg .b{8 * out.itemsize} %y;
          ld.param.u64 %p, [x];  ld.param.u64 %q, [y];  mov.u32 %t, %tid.x;
          mad.wide.u32 %p, %t, {x.itemsize}, %p;  mad.wide.u32 %q, %t, {out.itemsize}, %q;
          {"".join(f"ld.global.b{wide} %x{n}, [%p+{n * x[0].nbytes}];" for n in range(3))}
          {mnemonic} %y, {", ".join(f"%x{n}" for n in range(count))};
          st.global.b{8 * out.itemsize} [%q], %y;
          ret;
        }}"""
    xdsl_ptx.launch(xdsl_ptx.lift(kernel), "k", (1, 1, 1), (COUNT, 1, 1), [x.copy(), out])
    return out


def program_of(formula, count, source):
    rows = "".join(
        f"""%at{n} = tile.index <"{n * COUNT} + i0"> : !tile.tile<{COUNT}xs64>
            %x{n} = tile.gather(%x, %at{n}) <bits = 0> : !tile.tile<{COUNT}x{source}>\n"""
        for n in range(count)
    )
    operands = ", ".join(f"%x{n}" for n in range(count))
    return f"""
        tile.program <kernel = "k", names = ["x", "y"]> {{
        ^bb0(%x: !tile.buffer<{source}>, %y: !tile.buffer<{formula.element}>):
          {rows}
          %r = tile.map({operands}) <"{formula}"> : !tile.tile<{COUNT}x{formula.element}>
          tile.scatter(%r, %y, %at0) <>
        }}"""


@pytest.mark.parametrize(
    "source, mnemonic, tolerance",
    [(source, name, 0) for source, names in EXACT.items() for name in names.split()]
    + [("f32", name, 2e-5) for name in CLOSE.split()],
)
def test_a_step_matches_its_instruction(parse_program, run_numpy, source, mnemonic, tolerance):
    (formula, count), x = formula_of(mnemonic), samples(source)
    expected = emulated(mnemonic, count, x, formula.element)
    program = parse_program(program_of(formula, count, source))
    actual = run_numpy(program, {"x": x, "y": np.zeros_like(expected)})["y"]
    if expected.dtype.kind in "iu":
        np.testing.assert_array_equal(actual, expected)
    else:
        sides = (side.astype(np.float64) for side in (actual, expected))
        np.testing.assert_allclose(*sides, rtol=tolerance, atol=tolerance)


def test_a_step_that_numpy_lacks_is_refused(parse_program):
    program = parse_program(program_of(*formula_of("add.rz.f64"), "f64"))
    with pytest.raises(PtxError, match=r"'add\.rz\.f64' has no counterpart"):
        print_numpy(program)
