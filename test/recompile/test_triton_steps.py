"""Each step of a formula, printed as Triton and compiled, gives the bits of its instruction."""

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.dialects.ptx import TYPE_BITS
from xdsl_ptx.dialects.tile.formula import Formula
from xdsl_ptx.runtime.arguments import DTYPES

COUNT = 128
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5, 460.0, -7e4, 3e9, 1e-40, -130.0]
STEPS = {
    "f32": """
        add.rn.f32 sub.sat.f32 mul.rz.f32 add.ftz.f32 div.rn.f32 div.full.f32 div.approx.ftz.f32
        fma.rn.f32 fma.rm.f32 rcp.rn.f32 rcp.approx.ftz.f32 sqrt.rn.f32 sqrt.approx.ftz.f32
        rsqrt.approx.ftz.f32 rsqrt.approx.f32 ex2.approx.ftz.f32 ex2.approx.f32 lg2.approx.f32
        tanh.approx.f32 neg.f32 abs.f32 min.f32 max.NaN.f32 copysign.f32 cvt.rni.s32.f32
        cvt.rzi.u32.f32 cvt.rmi.f32.f32 cvt.rna.tf32.f32 cvt.rn.f16.f32 cvt.rz.f16.f32
        cvt.rn.relu.f16.f32 cvt.rn.bf16.f32 cvt.f64.f32 cvt.sat.f32.f32 set.ltu.f32.f32
        set.ne.u32.f32 set.equ.f32.f32 set.nan.s32.f32 set.neu.u32.f32 slct.f32.f32""",
    "f16": "add.f16 mul.f16 fma.rn.f16 fma.rn.relu.f16 max.f16 neg.f16 cvt.f32.f16 tanh.approx.f16",
    "bf16": "add.bf16 mul.bf16 fma.rn.bf16 neg.bf16 min.bf16 cvt.f32.bf16",
    "s32": """
        add.s32 sub.sat.s32 mul.lo.s32 mul.hi.s32 mul.wide.s32 mad.lo.s32 div.s32 rem.u32 neg.s32
        abs.s32 max.u32 min.relu.s32 shr.s32 shr.u32 shl.b32 not.b32 xor.b32 cnot.b32 prmt.b32
        bfe.s32 cvt.rz.f32.s32 cvt.rn.f32.u32 cvt.sat.s16.s32 cvt.u16.u32 cvt.s64.s32
        set.lo.u32.u32""",
}


def formula_of(mnemonic):
    for count in 1, 2, 3:
        try:
            return Formula.parse(f"{mnemonic}({', '.join(f'x{n}' for n in range(count))})"), count
        except ValueError:
            continue
    raise AssertionError(mnemonic)


def samples(element):
    rng = np.random.default_rng(1)
    if element == "s32":
        numbers = rng.integers(-(2**31), 2**31, (3, COUNT))
        return (numbers >> rng.choice([0, 25], (3, COUNT)) | 1).astype(np.int32)
    numbers = rng.normal(0, 4, (3, COUNT))
    numbers[:, :80] = rng.choice(SPECIAL, (3, 80))
    with np.errstate(over="ignore"):
        return numbers.astype(DTYPES[element])


def results(formulas):
    return [np.zeros(COUNT, DTYPES[f.element.replace("tf32", "f32")]) for f, _ in formulas]


def emulated(formulas, x):
    lines = [f"ld.global.b{8 * x.itemsize} %x{n}, [%p+{n * x[0].nbytes}];" for n in range(3)]
    for n, (formula, count) in enumerate(formulas):
        bits = TYPE_BITS[formula.element]
        lines.append(f"""
            {formula.steps[0].mnemonic} %y{bits}, {", ".join(f"%x{n}" for n in range(count))};
            ld.param.u64 %q, [y{n}];  mad.wide.u32 %q, %t, {bits // 8}, %q;
            st.global.b{bits} [%q], %y{bits};""")
    parameters = "".join(f", .param .u64 y{n}" for n in range(len(formulas)))
    kernel = f"""
        .version 8.1
        .target sm_90
        .address_size 64
        .visible .entry k(.param .u64 x{parameters}) {{
          .reg .b32 %t, %y32;  .reg .b64 %p, %q, %y64;  .reg .b16 %y16;
          .reg .b{8 * x.itemsize} %x<3>;
          ld.param.u64 %p, [x];  mov.u32 %t, %tid.x;  mad.wide.u32 %p, %t, {x.itemsize}, %p;
          {"".join(lines)}
          ret;
        }}"""
    found = results(formulas)
    xdsl_ptx.launch(xdsl_ptx.lift(kernel), "k", 1, COUNT, [x, *found])
    return found


def program_of(formulas, source):
    lines = [
        f"""%at{n} = tile.index <"{n * COUNT} + i0"> : !tile.tile<{COUNT}xs64>
            %x{n} = tile.gather(%x, %at{n}) <bits = 0> : !tile.tile<{COUNT}x{source}>\n"""
        for n in range(3)
    ]
    for n, (formula, count) in enumerate(formulas):
        operands = ", ".join(f"%x{n}" for n in range(count))
        lines.append(f"""
            %r{n} = tile.map({operands}) <"{formula}"> : !tile.tile<{COUNT}x{formula.element}>
            tile.scatter(%r{n}, %y{n}, %at0) <>""")
    names = "".join(f', "y{n}"' for n in range(len(formulas)))
    buffers = "".join(f", %y{n}: !tile.buffer<{f.element}>" for n, (f, _) in enumerate(formulas))
    return f"""
        tile.program <kernel = "k", names = ["x"{names}]> {{
        ^bb0(%x: !tile.buffer<{source}>{buffers}):
          {"".join(lines)}
        }}"""


def canonical(values):
    """The bits, with one NaN for all."""
    return np.where(values != values, 1, values.view(f"u{values.itemsize}")).tolist()


@pytest.mark.parametrize("source", STEPS)
def test_steps_match_their_instructions_and_build_for_amd(parse_program, run_triton, source):
    mnemonics, x = STEPS[source].split(), samples(source)
    formulas = [formula_of(mnemonic) for mnemonic in mnemonics]
    actual = results(formulas)
    args = {"x": x} | {f"y{n}": y for n, y in enumerate(actual)}
    names = run_triton(parse_program(program_of(formulas, source)), args)
    pairs = zip(mnemonics, actual, emulated(formulas, x), strict=True)
    assert [name for name, a, b in pairs if canonical(a) != canonical(b)] == []
    if source == "s32":  # This one has no plain counterpart.
        with pytest.raises(Exception, match=r"sub_sat_s32"):
            names["build"]("gfx942")
    else:
        assert "s_endpgm" in names["build"]("gfx942").asm["amdgcn"]
