"""The Triton test kernels. `python triton_kernels.py ptx/NAME.ptx` compiles one, without a GPU."""

import os
import re
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

LOG2E = tl.constexpr(1.4426950408889634)
KERNELS = {}


def kernel(types, *, arch, warps, stages=1, line_info=False):
    """Register a kernel. A type that ends in `:16` is an integer known to be a multiple of 16."""

    def register(function):
        def compile_kernel():
            os.environ["TRITON_DISABLE_LINE_INFO"] = "0" if line_info else "1"
            os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"
            # The DWARF sections would otherwise spell out this file's directory.
            function.__code__ = function.__code__.replace(co_filename=os.path.relpath(__file__))
            jit = triton.jit(function)
            words = types.split()
            signature = dict(zip(jit.arg_names, types.replace(":16", "").split(), strict=True))
            aligned = {
                (i,): [["tt.divisibility", 16]]
                for i, word in enumerate(words)
                if word.startswith("*") or word.endswith(":16")
            }
            return triton.compile(
                ASTSource(jit, signature, attrs=aligned),
                target=GPUTarget("cuda", arch, 32),
                # Left alone, Triton writes a PTX version for sm_90 that ptxas 13.0 refuses.
                options={"num_warps": warps, "num_stages": stages, "ptx_version": 88},
            )

        KERNELS[function.__name__] = compile_kernel
        return function

    return register


@triton.jit
def tile(base, rows: tl.constexpr, columns: tl.constexpr):
    """Pointers to a dense row-major matrix."""
    return base + tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]


@triton.jit
def own_row(base, columns: tl.constexpr):
    return base + tl.program_id(0) * columns + tl.arange(0, columns)


# Softmax


@kernel("*fp32 *fp32 i32", arch=80, warps=4, line_info=True)
def tl_softmax_row(x, y, columns):
    """A masked row over four warps."""
    c = tl.arange(0, 256)
    at = tl.program_id(0) * columns + c
    v = tl.load(x + at, mask=c < columns, other=-float("inf"))
    e = tl.exp(v - tl.max(v, axis=0))
    tl.store(y + at, e / tl.sum(e, axis=0), mask=c < columns)


@kernel("*bf16 *bf16", arch=90, warps=2)
def tl_softmax_exp2(x, y):
    """No maximum, exp2 and a reciprocal; several rows share a warp."""
    e = tl.exp2(tl.load(tile(x, 16, 32)).to(tl.float32) * (0.5 * LOG2E))
    tl.store(tile(y, 16, 32), e * (1.0 / tl.sum(e, axis=1))[:, None])


@kernel("*fp32 *fp32", arch=80, warps=2)
def tl_softmax_columns(x, y):
    """Down the columns of a row-major matrix."""
    v = tl.load(tile(x, 32, 16))
    e = tl.exp(v - tl.max(v, axis=0)[None, :])
    tl.store(tile(y, 32, 16), e / tl.sum(e, axis=0)[None, :])


@kernel("*fp16 *fp16 *fp16 fp32 i32", arch=80, warps=4)
def tl_softmax_dot(q, k, out, scale, keys):
    """Scaled and masked after mma.sync, with a row in two warps."""
    s = tl.dot(tl.load(tile(q, 32, 32)), tl.load(tile(k, 32, 32)).T) * scale
    s = tl.where(tl.arange(0, 32)[None, :] < keys, s, -1.0e6)
    e = tl.exp(s - tl.max(s, axis=1)[:, None])
    tl.store(tile(out, 32, 32), e / tl.sum(e, axis=1)[:, None])


@kernel("*bf16 *bf16 *bf16 *bf16", arch=90, warps=4)
def tl_softmax_wgmma(q, k, v, out):
    """Between two wgmma GEMMs."""
    s = tl.dot(tl.load(tile(q, 64, 16)), tl.load(tile(k, 32, 16)).T) * (0.25 * LOG2E)
    e = tl.exp2(s - tl.max(s, axis=1)[:, None])
    p = e / tl.sum(e, axis=1)[:, None]
    tl.store(tile(out, 64, 16), tl.dot(p.to(tl.bfloat16), tl.load(tile(v, 32, 16))))


@kernel("*fp16 *fp16 *fp16 *fp16 i32:16 fp32", arch=80, warps=2, stages=2, line_info=True)
def tl_flash_mma(q, k, v, out, keys, scale):
    """Flash attention with a software-pipelined loop."""
    query = tl.load(tile(q, 32, 16))
    top = tl.full([32], -float("inf"), tl.float32)
    total = tl.zeros([32], tl.float32)
    acc = tl.zeros([32, 16], tl.float32)
    for key in range(0, keys, 32):
        s = tl.dot(query, tl.load(tile(k + key * 16, 32, 16)).T) * scale
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, axis=1)
        acc = tl.dot(p.to(tl.float16), tl.load(tile(v + key * 16, 32, 16)), acc * decay[:, None])
        top = new_top
    tl.store(tile(out, 32, 16), acc / total[:, None])


@kernel("*fp16 *fp16 *fp16 *fp16 *fp32 fp32", arch=90, warps=4)
def tl_flash_wgmma(q, k, v, out, log_sum, scale):
    """Causal flash attention in base 2, which also saves the log of the row sum."""
    first = tl.program_id(0) * 64
    rows = first + tl.arange(0, 64)
    query = tl.load(tile(q + first * 16, 64, 16))
    top = tl.full([64], -float("inf"), tl.float32)
    total = tl.full([64], 1.0, tl.float32)
    acc = tl.zeros([64, 16], tl.float32)
    for key in range(0, first + 64, 32):
        s = tl.dot(query, tl.load(tile(k + key * 16, 32, 16)).T)
        visible = rows[:, None] >= key + tl.arange(0, 32)[None, :]
        s = s * (scale * LOG2E) + tl.where(visible, 0.0, -1.0e6)
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp2(s - new_top[:, None])
        decay = tl.exp2(top - new_top)
        acc *= decay[:, None]
        acc += tl.dot(p.to(tl.float16), tl.load(tile(v + key * 16, 32, 16)))
        total = tl.sum(p, axis=1) + decay * total
        top = new_top
    tl.store(log_sum + rows, top + tl.log2(total))
    tl.store(tile(out + first * 16, 64, 16), acc * (1.0 / total)[:, None])


# Norms


@kernel("*fp16 *fp16 *fp16 i32:16 fp32", arch=80, warps=4)
def tl_rms_norm_row(x, gain, y, columns, epsilon):
    """A masked row over four warps, by a square root and a division, with a gain of 1 + g."""
    c = tl.arange(0, 512)
    at = tl.program_id(0) * columns + c
    v = tl.load(x + at, mask=c < columns, other=0.0).to(tl.float32)
    g = tl.load(gain + c, mask=c < columns).to(tl.float32)
    rms = tl.sqrt(tl.sum(v * v) / columns + epsilon)
    tl.store(y + at, v / rms * (1.0 + g), mask=c < columns)


@kernel("*bf16 *bf16 *bf16 *fp32", arch=90, warps=4)
def tl_rms_norm_prologue(x, gain, w, out):
    """With a gain, before a wgmma GEMM."""
    v = tl.load(tile(x, 64, 32)).to(tl.float32)
    v *= tl.rsqrt(tl.sum(v * v, axis=1) / 32 + 1e-6)[:, None]
    v *= tl.load(gain + tl.arange(0, 32))[None, :]
    tl.store(tile(out, 64, 16), tl.dot(v.to(tl.bfloat16), tl.load(tile(w, 32, 16))))


@kernel("*fp16 *fp16 *fp16 i32", arch=80, warps=1)
def tl_rms_norm_branch(x, w, out, normalise):
    """Without 1/N or gain, in a branch after a GEMM."""
    v = tl.dot(tl.load(tile(x, 16, 16)), tl.load(tile(w, 16, 32)))
    if normalise != 0:
        v = v * (1.0 / tl.sqrt(tl.sum(v * v, axis=1) + 1e-12))[:, None]
    tl.store(tile(out, 16, 32), v)


@kernel("*fp16 *fp16 *fp16 *fp16 i32 fp32", arch=80, warps=2)
def tl_layer_norm_loops(x, gain, bias, y, columns, epsilon):
    """Three loops over the row: mean, variance, output."""
    x += tl.program_id(0) * columns
    y += tl.program_id(0) * columns
    sums = tl.zeros([128], tl.float32)
    for start in range(0, columns, 128):
        c = start + tl.arange(0, 128)
        sums += tl.load(x + c, mask=c < columns, other=0.0).to(tl.float32)
    mean = tl.sum(sums) / columns
    squares = tl.zeros([128], tl.float32)
    for start in range(0, columns, 128):
        c = start + tl.arange(0, 128)
        centred = tl.load(x + c, mask=c < columns, other=0.0).to(tl.float32) - mean
        centred = tl.where(c < columns, centred, 0.0)
        squares += centred * centred
    scale = 1.0 / tl.sqrt(tl.sum(squares) / columns + epsilon)
    for start in range(0, columns, 128):
        c = start + tl.arange(0, 128)
        inside = c < columns
        v = (tl.load(x + c, mask=inside).to(tl.float32) - mean) * scale
        v = v * tl.load(gain + c, mask=inside) + tl.load(bias + c, mask=inside)
        tl.store(y + c, v, mask=inside)


@kernel("*bf16 *bf16 *bf16", arch=90, warps=4, line_info=True)
def tl_layer_norm_moments(x, residual, y):
    """A residual add, then E[x^2] - mean^2 over four warps, with no gain or bias."""
    v = (tl.load(own_row(x, 256)) + tl.load(own_row(residual, 256))).to(tl.float32)
    mean = tl.sum(v) / 256
    variance = tl.maximum(tl.sum(v * v) / 256 - mean * mean, 0.0)
    tl.store(own_row(y, 256), (v - mean) * tl.rsqrt(variance + 1e-5))


@kernel("*fp16 *fp16 *fp32 *fp32 *fp16", arch=90, warps=4)
def tl_layer_norm_relu(x, w, gain, bias, out):
    """A wgmma GEMM, two-pass LayerNorm with gain and bias, then ReLU."""
    v = tl.dot(tl.load(tile(x, 64, 32)), tl.load(tile(w, 32, 16)))
    v -= (tl.sum(v, axis=1) / 16)[:, None]
    v *= tl.rsqrt(tl.sum(v * v, axis=1) / 16 + 1e-5)[:, None]
    c = tl.arange(0, 16)
    v = v * tl.load(gain + c)[None, :] + tl.load(bias + c)[None, :]
    tl.store(tile(out, 64, 16), tl.maximum(v, 0.0))


# Activations and other elementwise epilogues


@kernel("*fp16 *fp16 *fp16 *fp16 i32:16", arch=80, warps=1, stages=2)
def tl_relu_matmul(a, b, bias, out, depth):
    """A pipelined loop over k, a column bias, and ReLU as a select in f16."""
    acc = tl.zeros([16, 32], tl.float32)
    for k in range(0, depth, 32):
        a_tile = tl.load(a + tl.arange(0, 16)[:, None] * depth + k + tl.arange(0, 32)[None, :])
        acc = tl.dot(a_tile, tl.load(tile(b + k * 32, 32, 32)), acc)
    v = acc.to(tl.float16) + tl.load(bias + tl.arange(0, 32))[None, :]
    tl.store(tile(out, 16, 32), tl.where(v >= 0, v, 0.0))


@kernel("*fp16 *fp16 *fp16 i32:16 i32:16 i32:16", arch=80, warps=4, stages=3)
def tl_pipelined_matmul(a, b, out, m, n, k):
    """Masked 64x64x32 tiles through a ring of stages, with blocks in groups of two rows."""
    blocks = 2 * tl.cdiv(n, 64)
    group, inside = tl.program_id(0) // blocks, tl.program_id(0) % blocks
    rows = (2 * group + inside % 2) * 64 + tl.arange(0, 64)[:, None]
    columns = inside // 2 * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros([64, 64], tl.float32)
    for start in range(0, k, 32):
        ks = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + ks[None, :], mask=(rows < m) & (ks[None, :] < k), other=0.0)
        right = tl.load(b + ks[:, None] * n + columns, (ks[:, None] < k) & (columns < n), 0.0)
        acc = tl.dot(left, right, acc)
    tl.store(out + rows * n + columns, acc, mask=(rows < m) & (columns < n))


@kernel("*fp16 *fp16 *fp32 *fp16", arch=90, warps=4)
def tl_gelu_tanh(a, b, bias, out):
    """After wgmma and a column bias, with tanh(u) written as 2 sigmoid(2u) - 1."""
    x = tl.dot(tl.load(tile(a, 64, 16)), tl.load(tile(b, 16, 16)))
    x += tl.load(bias + tl.arange(0, 16))[None, :]
    u = 0.7978845608028654 * (x + 0.044715 * x * x * x)
    tl.store(tile(out, 64, 16), 0.5 * x * (1.0 + (2.0 * tl.sigmoid(2.0 * u) - 1.0)))


@kernel("*fp32 *fp32 i32", arch=80, warps=2)
def tl_gelu_erf(x, y, count):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    v = tl.load(x + at, mask=at < count)
    tl.store(y + at, 0.5 * v * (1.0 + tl.erf(v / 1.4142135623730951)), mask=at < count)


@kernel("*bf16 *bf16 *bf16 *bf16", arch=80, warps=1)
def tl_silu_gate(x, w_gate, w_up, out):
    """SiLU of one GEMM times another GEMM of the same input."""
    v = tl.load(tile(x, 16, 32))
    gate = tl.dot(v, tl.load(tile(w_gate, 32, 16)))
    up = tl.dot(v, tl.load(tile(w_up, 32, 16)))
    tl.store(tile(out, 16, 16), gate * tl.sigmoid(gate) * up)


@kernel("*fp32 *fp32 *fp32 *fp32", arch=80, warps=1)
def tl_sigmoid_tf32(a, b, bias, out):
    """After a tf32 GEMM and a row bias."""
    x = tl.dot(tl.load(tile(a, 16, 16)), tl.load(tile(b, 16, 16)))
    tl.store(tile(out, 16, 16), tl.sigmoid(x + tl.load(bias + tl.arange(0, 16))[:, None]))


@kernel("*fp8e4nv *fp8e4nv *fp32 *fp16 *fp8e4nv fp32", arch=90, warps=4)
def tl_requantise_fp8(a, w, column_scale, residual, out, out_scale):
    """An fp8 wgmma GEMM: dequantise, add a residual, requantise."""
    x = tl.dot(tl.load(tile(a, 64, 32)), tl.load(tile(w, 32, 32)).T)
    x = x * tl.load(column_scale + tl.arange(0, 32))[None, :] + tl.load(tile(residual, 64, 32))
    tl.store(tile(out, 64, 32), tl.clamp(x * out_scale, -448.0, 448.0).to(tl.float8e4nv))


@kernel("*fp16 *fp16", arch=90, warps=2)
def tl_unnamed_mish(x, y):
    """x tanh(softplus(x)), which has no name among the idioms."""
    v = tl.load(own_row(x, 128)).to(tl.float32)
    tl.store(own_row(y, 128), v * libdevice.tanh(tl.log(1.0 + tl.exp(v))))


# Near misses: expected.toml says what breaks each


@kernel("*fp16 *fp16 *fp32", arch=90, warps=4)
def tl_miss_row_sum(a, b, out):
    x = tl.dot(tl.load(tile(a, 64, 16)), tl.load(tile(b, 16, 32)))
    tl.store(out + tl.arange(0, 64), tl.sum(x, axis=1))


@kernel("*fp32 *fp32", arch=80, warps=2)
def tl_miss_l1_norm(x, y):
    v = tl.load(own_row(x, 128))
    tl.store(own_row(y, 128), v / (tl.sum(tl.abs(v)) + 1e-6))


@kernel("*fp32 *fp32", arch=80, warps=1)
def tl_miss_temperature(x, y):
    v = tl.load(tile(x, 4, 32))
    v -= tl.max(v, axis=1)[:, None]
    tl.store(tile(y, 4, 32), tl.exp(v * 0.5) / tl.sum(tl.exp(v), axis=1)[:, None])


@kernel("*bf16 *bf16 *bf16", arch=90, warps=2)
def tl_miss_other_squares(x, other, y):
    v = tl.load(own_row(x, 128)).to(tl.float32)
    u = tl.load(own_row(other, 128)).to(tl.float32)
    tl.store(own_row(y, 128), v * tl.rsqrt(tl.sum(u * u) / 128 + 1e-6))


@kernel("*fp32 *fp32", arch=80, warps=1)
def tl_miss_variance_sign(x, y):
    v = tl.load(own_row(x, 128))
    mean = tl.sum(v) / 128
    tl.store(own_row(y, 128), (v - mean) * tl.rsqrt(tl.sum(v * v) / 128 + mean * mean + 1e-5))


@kernel("*fp16 *fp16", arch=80, warps=1)
def tl_miss_sigmoid_sign(x, y):
    v = tl.load(own_row(x, 128)).to(tl.float32)
    tl.store(own_row(y, 128), 1.0 / (1.0 - tl.exp(-v)))


@kernel("*fp16 *fp16 *fp16 *fp16 i32:16", arch=80, warps=1)
def tl_miss_stale_sum(q, k, v, out, keys):
    query = tl.load(tile(q, 16, 16))
    top = tl.full([16], -float("inf"), tl.float32)
    total = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, 16], tl.float32)
    for key in range(0, keys, 16):
        s = tl.dot(query, tl.load(tile(k + key * 16, 16, 16)).T) * 0.25
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - new_top[:, None])
        total += tl.sum(p, axis=1)
        acc *= tl.exp(top - new_top)[:, None]
        acc = tl.dot(p.to(tl.float16), tl.load(tile(v + key * 16, 16, 16)), acc)
        top = new_top
    tl.store(tile(out, 16, 16), acc / total[:, None])


if __name__ == "__main__":
    path = Path(sys.argv[1])
    compiled = KERNELS[path.stem]()
    # Triton's own library is named by its absolute path.
    path.write_text(re.sub(r'(\.file\s+\d+ ")[^"]*/', r"\1", compiled.asm["ptx"]))
    print(f"{path.stem}: the launch needs shared_bytes = {compiled.metadata.shared}")
