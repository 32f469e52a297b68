"""
out[32, 16] = relu(x @ w1.T + bias) @ w2.T

Decompiled from cu_relu_in_pack. Comments give lines of its PTX. It holds where its assertions do
and the kernel's offsets do not overflow.

Its NumPy form was checked against the emulator on fresh data in every block: the same values.
"""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def kernel(x, w1, bias, w2, out):
    bias_tile = tl.load(bias + tl.arange(0, 32)[None, :])  # line 153
    x_tile = tl.load(x + tl.arange(0, 32)[:, None] * 16 + tl.arange(0, 16)[None, :])  # line 52
    w1_tile = tl.load(w1 + tl.arange(0, 32)[:, None] * 16 + tl.arange(0, 16)[None, :])  # line 85
    acc = tl.dot(x_tile, w1_tile.T)  # line 91
    biased = bias_tile + acc  # bias, line 160
    w2_tile = tl.load(w2 + tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :])  # line 170
    product = tl.dot(relu(biased), w2_tile.T)  # line 172
    tl.store(out + tl.arange(0, 32)[:, None] * 16 + tl.arange(0, 16)[None, :],
        product.to(tl.float16))  # line 183


@triton.jit
def relu(x):
    return cvt_rn_relu_f16_f32(x)


@triton.jit
def cvt_rn_relu_f16_f32(x):
    if on_nvidia():
        return tl.inline_asm_elementwise("cvt.rn.relu.f16.f32 $0, $1;", "=h,r", [x], tl.float16,
            True, 1)
    else:
        return tl.cast(tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL), tl.float16)


@tl.core.builtin
def on_nvidia(_semantic=None):
    return tl.constexpr(_semantic.builder.options.backend_name == "cuda")


ARGUMENTS = {"x": "*fp16", "w1": "*fp16", "bias": "*fp32", "w2": "*fp16", "out": "*fp16"}
DIVISORS = {"x": 16, "w1": 16, "bias": 16, "w2": 16, "out": 16}
OPTIONS = {"num_warps": 2, "num_stages": 3, "enable_fp_fusion": False}


def run(args, grid):
    """Launch the kernel. `args` holds numbers and torch tensors by name."""
    kernel[tuple(grid)](*(args[name] for name in ARGUMENTS), **OPTIONS)


def build(arch, **options):
    """Compile for "sm_90", "gfx942" or the like, without a card, relying on DIVISORS."""
    if arch.startswith("sm_"):
        target = GPUTarget("cuda", int(arch[3:].rstrip("af")), 32)
    else:
        target = GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    types = dict(zip(kernel.arg_names, ARGUMENTS.values(), strict=True))
    hints = {(n,): [["tt.divisibility", DIVISORS.get(name, 1)]] for n, name in enumerate(ARGUMENTS)}
    return triton.compile(ASTSource(kernel, types, attrs=hints), target, OPTIONS | options)
