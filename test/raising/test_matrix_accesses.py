"""Matrix loads and stores at random addresses are all raised, and lower again to the same bits."""

import random

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.passes.raising.recognise_phases import raise_function

MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
ZEROS = "{0.0, 0.0, 0.0, 0.0}"
STEPS = [
    "xor.b32 %x, %x, {c};",
    "xor.b32 %x, %x, {c};",
    "or.b32 %x, %x, {c};",
    "add.s32 %x, %x, {c};",
    "shl.b32 %y, %lane, 2; xor.b32 %x, %x, %y;",
    "shr.u32 %y, %lane, 1; or.b32 %x, %x, %y;",
    "shr.s32 %x, %x, 1;",
    "not.b32 %x, %x;",
    "add.s32 %x, %x, %seed;",
    "mad.lo.s32 %x, %x, 2, %lane;",
    "bfi.b32 %x, %lane, %x, 3, 2;",
    "bfe.s32 %x, %x, 0, 6;",
]


def vector(stem, first, count):
    return "{" + ", ".join(f"%{stem}{first + n}" for n in range(count)) + "}"


def kernel(seed):
    """Four addresses that differ in one constant, which any of several operations may take in."""
    rng = random.Random(seed)
    steps = [rng.choice(STEPS[:4]), *rng.choices(STEPS[4:], k=2)]
    rng.shuffle(steps)
    constants = rng.choice([(0, 1, 2, 3), (0, 32, 2, 34), (0, 2, 64, 66), rng.sample(range(64), 4)])

    def address(n):
        body = " ".join(steps).format(c=constants[n])
        return f"mov.b32 %x, %lane; {body} and.b32 %x, %x, 127; mad.lo.s32 %x, %x, 16, %tile;"

    load = "ldmatrix.sync.aligned.m8n8.x4.shared.b16"
    loads = [f"{address(n)} {load} {vector('a', 4 * n, 4)}, [%x];" for n in range(4)]
    if seed % 4 == 0:
        loads.insert(2, "bar.warp.sync -1; st.shared.b32 [%own], %lane; bar.warp.sync -1;")
    mmas = [
        f"{MMA} {vector('d', 4 * n, 4)}, {vector('a', 4 * n, 4)}, {{%b, %b}}, {ZEROS};"
        for n in range(4)
    ]
    store = "stmatrix.sync.aligned.m8n8.x4.shared.b16"
    stores = [
        f"xor.b32 %x, %row, {512 * n + 16 * (n % 2)}; add.s32 %x, %x, %tile;"
        f"{store} [%x], {vector(rng.choice('ddda'), 4 * n, 4)};"
        for n in range(4)
    ]
    copy = "ld.{}.v4.b32 {v}, [%{}+{n}]; st.{}.v4.b32 [%{}+{n}], {v};".format
    v, rows = vector("c", 0, 4), range(0, 2048, 512)
    return "\n".join(
        [
            ".version 8.0\n.target sm_90\n.address_size 64",
            ".visible .entry k(.param .u64 data, .param .u32 seed) {",
            ".shared .align 16 .b8 tile[2048];",
            ".reg .b32 %x, %y, %b, %lane, %seed, %tile, %row, %own, %a<16>, %c<4>, %d<16>;",
            ".reg .b64 %p; ld.param.u64 %p, [data]; ld.param.u32 %seed, [seed];",
            "mov.u32 %lane, %laneid; mov.u32 %tile, tile; mad.wide.u32 %p, %lane, 16, %p;",
            "shl.b32 %row, %lane, 4; add.s32 %own, %tile, %row; ld.global.b32 %b, [%p];",
            *(copy("global", "p", "shared", "own", v=v, n=n) for n in rows),
            *("bar.sync 0;", *loads, *mmas, "bar.sync 0;", *stores, "bar.sync 0;"),
            *(copy("shared", "own", "global", "p", v=v, n=n) for n in rows),
            *(f"st.global.v4.b32 [%p+{2048 + n}], {vector('d', n // 128, 4)};" for n in rows),
            "ret; }",
        ]
    )


def result(module):
    data = np.random.default_rng(0).normal(size=2048).astype(np.float16)
    xdsl_ptx.launch(module, "k", 1, 32, [data, np.int32(13)])
    return data.tobytes()


def raised(seed):
    module = xdsl_ptx.lift(kernel(seed))
    raise_function(ptx.find_entry(module))
    return module


@pytest.mark.parametrize("seed", range(24))
def test_all_are_raised_with_the_same_bits(seed, reparsed):
    module = reparsed(raised(seed))
    assert not any(isinstance(op, ptx.LdmatrixOp | ptx.StmatrixOp) for op in module.walk())
    assert result(module) == result(xdsl_ptx.lift(kernel(seed)))


def test_the_kernels_have_swizzles_and_near_misses():
    loads = [
        [op.access.data for op in raised(seed).walk() if isinstance(op, tile.LoadOp)]
        for seed in range(1, 20, 2)
    ]
    assert any(len(some) == 1 and some[0].swizzle for some in loads)
    assert any(len(some) > 1 for some in loads)
