"""Which products are fused, in the emulator and by `pin_contraction`."""

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.cleanup.contraction import pin_contraction

TEMPLATE = """.version 8.7 .target {target} .address_size 64
.entry k(.param .u64 data) {{
.reg .pred %p; .reg .b32 %t, %a, %b, %c, %m, %n, %d, %e<4>; .reg .b64 %at;
ld.param.u64 %at, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 16, %at;
ld.global.v4.b32 {{%a, %b, %c, %d}}, [%at]; setp.lt.u32 %p, %t, 24;
{body}
st.global.b32 [%at+12], %d; ret; }}"""

MMA = (
    "and.b32 %n, %a, 0x37373737; mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
    "{%e0, %d, %e2, %e3}, {%n, %n, %n, %n}, {%n, %n}, "
)
FMA, APART = "fma.rn.f32 %d, %a, %b, %c;", "mul.rn.f32 %m, %a, %b; add.rn.f32 %d, %m, %c;"
SAME = {
    "pair": ("mul.f32 %m, %a, %b; add.f32 %d, %c, %m;", FMA),
    "rounded sum": ("mul.f32 %m, %a, %b; add.rn.f32 %d, %c, %m;", APART),
    "negated twice": ("mul.f32 %m, %a, %b; neg.f32 %m, %m; sub.f32 %d, %c, %m;", FMA),
    "minuend": ("mul.f32 %m, %a, %b; sub.f32 %d, %m, %c;", f"neg.f32 %c, %c; {FMA}"),
    "guarded sum": ("mul.f32 %m, %a, %b; @%p add.f32 %d, %c, %m;", f"@%p {FMA}"),
    "stored too": ("mul.f32 %m, %a, %b; st.global.b32 [%at], %m; add.f32 %d, %c, %m;", APART),
    "fence between": ("mul.f32 %m, %a, %b; membar.gl; add.f32 %d, %c, %m;", APART),
    "constant divisor": ("div.full.f32 %d, %a, 3.0;", "mul.rn.f32 %d, %a, 0f3EAAAAAB;"),
    "division": (
        "div.full.f32 %m, %a, %b; sub.f32 %d, %c, %m;",
        f"rcp.approx.f32 %b, %b; neg.f32 %a, %a; {FMA}",
    ),
    "halves": ("mul.f16x2 %m, %a, %b; add.f16x2 %d, %c, %m;", "fma.rn.f16x2 %d, %a, %b, %c;"),
    "fp8 mma": (
        f"mul.f32 %m, %a, %b; {MMA} {{%c, %m, %c, %c}};",
        f"mov.b32 %m, 0; {MMA} {{%m, %m, %m, %m}}; fma.rn.f32 %d, %a, %b, %d;",
    ),
}


def lifted(body, target="sm_90"):
    return xdsl_ptx.lift(TEMPLATE.format(body=body, target=target))


def results(module):
    data = np.random.default_rng(0).normal(size=(32, 4)).astype(np.float32)
    xdsl_ptx.launch(module, "k", 1, 32, [data])
    return data[:, 3].view(np.uint32).tolist()


@pytest.mark.parametrize(("body", "explicit"), SAME.values(), ids=SAME)
def test_emulated_and_pinned_bits(body, explicit):
    module, expected = lifted(body), results(lifted(explicit))
    assert results(module) == expected
    kernel = ptx.find_entry(module, "k")
    pin_contraction(kernel)
    module.verify()
    ops = [op for op in kernel.operations() if isinstance(op, ptx.InstructionOp)]
    assert all("rn" in op.modifiers for op in ops if op.opcode in ("add", "sub", "mul"))
    assert results(xdsl_ptx.lift(xdsl_ptx.emit(module))) == expected


def test_a_debug_build_is_not_fused():
    debug = lifted(SAME["pair"][0], "sm_90, debug")
    assert results(debug) == results(lifted(APART)) != results(lifted(FMA))
