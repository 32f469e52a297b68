"""The moves that analyses assume are those that the emulator makes."""

import random

import numpy as np
import xdsl_ptx
from xdsl_ptx.analyses.bit_moves import bit_moves
from xdsl_ptx.dialects import ptx

KERNEL = """.version 8.0
.target sm_80
.address_size 64
.entry k(.param .u64 y, .param .u32 a, .param .u32 b) {{
.reg .b32 a0, b0, r; .reg .b64 p;
ld.param.u64 p, [y]; ld.param.u32 a0, [a]; ld.param.u32 b0, [b];
{}
ret;
}}"""


def instructions(rng):
    start, sign = rng.randrange(31), rng.choice("su")
    length = rng.randint(1, 32 - start)
    yield f"and.b32 r, a0, {rng.getrandbits(32)}"
    yield f"shl.b32 r, a0, {start}"
    yield f"shr.{sign}32 r, a0, {start}"
    yield f"shf.{rng.choice('lr')}.{rng.choice(['wrap', 'clamp'])}.b32 r, a0, b0, {start + 1}"
    yield f"bfe.{sign}32 r, a0, {start}, {length}"
    yield f"bfi.b32 r, a0, b0, {start}, {length}"
    yield f"prmt.b32 r, a0, b0, {rng.getrandbits(16)}"
    yield f"cvt.{sign}{rng.choice([8, 16, 32])}.{rng.choice('su')}{rng.choice([8, 16, 32])} r, a0"


def moved(op, inputs):
    result = 0
    for source, start, length, position, is_sign in bit_moves(
        op, lambda operand: operand if isinstance(operand, int) else None
    ):
        bits = inputs[source] >> start
        result |= (-(bits & 1) if is_sign else bits) % 2**length << position
    return result


def test_moves_give_the_emulators_bits():
    rng = random.Random(0)
    lines = [line for _ in range(24) for line in instructions(rng)]
    body = (f"{line}; st.global.u32 [p+{4 * n}], r;" for n, line in enumerate(lines))
    module = xdsl_ptx.lift(KERNEL.format("\n".join(body)))
    stores = [op for op in module.walk() if isinstance(op, ptx.StOp)]
    for inputs in ((0x9E3779B9, 0x7F4A7C15), (0x61C88646, 0x80B583EA)):
        y = np.zeros(len(lines), np.uint32)
        xdsl_ptx.launch(module, "k", 1, 1, [y, *map(np.uint32, inputs)])
        found = [moved(store.data[0].owner, inputs) for store in stores]
        assert list(zip(lines, found, strict=True)) == list(zip(lines, y.tolist(), strict=True))
