"""Writes the PTX of these kernels beside this file. The committed files are from Triton 3.6.0."""

import os
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice


@triton.jit
def paged_attention(q, keys, values, table, lengths, out, scale, pages):
    """Grouped queries over a paged cache, with lengths from memory and capped scores."""
    sequence, head = tl.program_id(0), tl.program_id(1)
    g, d, t = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, 32)
    rows = (sequence * 8 + head * 4 + g[:, None]) * 64 + d[None, :]
    query = tl.load(q + rows, g[:, None] < 4, 0.0)
    length = tl.load(lengths + sequence)
    top, total, acc = (
        tl.full([16], float("-inf"), tl.float32),
        tl.zeros([16], tl.float32),
        tl.zeros([16, 64], tl.float32),
    )
    for p in range(tl.cdiv(length, 32)):
        at = ((tl.load(table + sequence * pages + p) * 2 + head) * 32 + t[:, None]) * 64 + d[
            None, :
        ]
        s = tl.dot(query, tl.trans(tl.load(keys + at))) * scale
        s = tl.where(p * 32 + t[None, :] < length, 30.0 * libdevice.tanh(s / 30.0), float("-inf"))
        new = tl.maximum(top, tl.max(s, 1))
        w, fade = tl.exp(s - new[:, None]), tl.exp(top - new)
        acc = acc * fade[:, None] + tl.dot(w.to(tl.float16), tl.load(values + at))
        top, total = new, total * fade + tl.sum(w, 1)
    tl.store(out + rows, acc / total[:, None], g[:, None] < 4)


@triton.jit
def persistent_tf32(a, b, residual, c, m, n, k):
    """Each block takes several tiles in turn, through block pointers."""
    across = tl.cdiv(n, 64)
    for tile in range(tl.program_id(0), tl.cdiv(m, 64) * across, tl.num_programs(0)):
        i, j = tile // across * 64, tile % across * 64
        pa = tl.make_block_ptr(a, (m, k), (1, m), (i, 0), (64, 32), (0, 1))
        pb = tl.make_block_ptr(b, (k, n), (n, 1), (0, j), (32, 64), (1, 0))
        acc = tl.zeros([64, 64], tl.float32)
        for _ in range(0, k, 32):
            acc += tl.dot(
                tl.load(pa, boundary_check=(0, 1), padding_option="zero"),
                tl.load(pb, boundary_check=(0, 1), padding_option="zero"),
            )
            pa, pb = tl.advance(pa, (0, 32)), tl.advance(pb, (32, 0))
        acc += tl.load(
            tl.make_block_ptr(residual, (m, n), (n, 1), (i, j), (64, 64), (1, 0)),
            boundary_check=(0, 1),
        )
        tl.store(
            tl.make_block_ptr(c, (m, n), (n, 1), (i, j), (64, 64), (1, 0)),
            tl.clamp(acc, 0.0, 6.0),
            boundary_check=(0, 1),
        )


@triton.jit
def window_attention(q, k, v, out, scale, n, width, group):
    """A sliding window over grouped heads, with a penalty that grows with the distance."""
    head, first = tl.program_id(1), tl.program_id(0) * 64
    rows, d = first + tl.arange(0, 64), tl.arange(0, 64)
    own = (head * n + rows[:, None]) * 64 + d[None, :]
    query = tl.load(q + own, rows[:, None] < n, 0.0)
    top, total = tl.full([64], -1e30, tl.float32), tl.zeros([64], tl.float32)
    acc = tl.zeros([64, 64], tl.float32)
    for start in range(tl.maximum(first - width, 0) // 32 * 32, tl.minimum(first + 64, n), 32):
        keys = start + tl.arange(0, 32)
        at, back = (head // group * n + keys[:, None]) * 64 + d[None, :], rows[:, None] - keys
        s = tl.dot(query, tl.trans(tl.load(k + at, keys[:, None] < n, 0.0))) * scale
        s = tl.where((back >= 0) & (back < width), s - 0.1 * (head + 1) * back, -1e30)
        new = tl.maximum(top, tl.max(s, 1))
        w, fade = tl.exp(s - new[:, None]), tl.exp(top - new)
        acc = acc * fade[:, None] + tl.dot(w.to(tl.float16), tl.load(v + at, keys[:, None] < n, 0))
        top, total = new, total * fade + tl.sum(w, 1)
    tl.store(out + own, acc / total[:, None], rows[:, None] < n)


@triton.jit
def expert_int8(x, w, y, tokens, experts, n, k, count):
    """Rows that a table picks, times the 8-bit weights of each block's expert."""
    picked = tl.load(tokens + tl.program_id(0) * 32 + tl.arange(0, 32))[:, None]
    columns, d = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :], tl.arange(0, 64)
    w += tl.load(experts + tl.program_id(0)) * n * k + columns * k
    acc = tl.zeros([32, 64], tl.float32)
    for start in range(0, k, 64):
        rows = tl.load(x + picked * k + start + d[None, :], picked < count, 0.0)
        acc += tl.dot(rows, tl.load(w + start + d[:, None]).to(tl.float16))
    tl.store(y + picked * n + columns, acc, picked < count)


@triton.jit
def strided_convolution(x, f, y, length, channels):
    """Three taps at a stride of two. The compiler simplifies the mask of the first prefetch."""
    places, columns = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, 32)
    per_tap, acc = channels // 16, tl.zeros([32, 32], tl.float32)
    for step in range(3 * per_tap):
        at, d = 2 * places + step // per_tap - 1, step % per_tap * 16 + tl.arange(0, 16)
        rows = tl.load(x + at * channels + d[None, :], (at >= 0) & (at < length), 0.0)
        acc += tl.dot(rows, tl.load(f + (step // per_tap * channels + d[:, None]) * 32 + columns))
    tl.store(y + places * 32 + columns, acc, 2 * places < length)


@triton.jit
def merge_moments(mean, squares, count, other_mean, other_squares, other_count):
    delta, share = other_mean - mean, other_count / tl.maximum(count + other_count, 1)
    squares += other_squares + delta * delta * count * share
    return mean + delta * share, squares, count + other_count


@triton.jit
def lane_moments(x, y, n):
    """Each lane keeps Welford's moments through the loop, and they are merged after it."""
    at, zeros = tl.program_id(0) * n + tl.arange(0, 128), tl.zeros([128], tl.float32)
    mean, squares, count = zeros, zeros, zeros
    for start in range(0, n, 128):
        inside = start + tl.arange(0, 128) < n
        value = tl.load(x + at + start, inside, 0.0)
        moved = mean + (value - mean) / (count + 1)
        squares = tl.where(inside, squares + (value - mean) * (value - moved), squares)
        mean, count = tl.where(inside, moved, mean), tl.where(inside, count + 1, count)
    centre, spread, _ = tl.reduce((mean, squares, count), 0, merge_moments)
    for start in range(0, n, 128):
        inside = start + tl.arange(0, 128) < n
        value = tl.load(x + at + start, inside) - centre
        tl.store(y + at + start, value * tl.rsqrt(spread / n + 1e-5), inside)


@triton.jit
def lane_softmax(x, y, n):
    """Each lane keeps a maximum and a sum, which waits while all that it has met is masked."""
    at, lowest = tl.program_id(0) * n + tl.arange(0, 128), float("-inf")
    top, total = tl.full([128], lowest, tl.float32), tl.zeros([128], tl.float32)
    for start in range(0, n, 128):
        value = tl.load(x + at + start, start + tl.arange(0, 128) < n, lowest)
        new = tl.maximum(top, value)
        total = tl.where(new == lowest, total, total * tl.exp(top - new) + tl.exp(value - new))
        top = new
    largest = tl.max(top, 0)
    divisor = tl.sum(total * tl.exp(top - largest), 0)
    for start in range(0, n, 128):
        inside = start + tl.arange(0, 128) < n
        weights = tl.exp(tl.load(x + at + start, inside) - largest)
        tl.store(y + at + start, weights / divisor, inside)


@triton.jit
def running_mean_attention(q, k, v, out, n):
    """The accumulator is divided by the sum of the weights in every iteration."""
    d = tl.arange(0, 16)
    rows = (tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]) * 16 + d[None, :]
    query, acc = tl.load(q + rows), tl.zeros([64, 16], tl.float32)
    top, total = tl.full([64], float("-inf"), tl.float32), tl.zeros([64], tl.float32)
    for start in range(0, n, 16):
        keys = (start + d[:, None]) * 16 + d[None, :]
        scores = tl.dot(query, tl.trans(tl.load(k + keys)))
        new = tl.maximum(top, tl.max(scores, 1))
        weights, earlier = tl.exp(scores - new[:, None]), total * tl.exp(top - new)
        top, total = new, earlier + tl.sum(weights, 1)
        weights = (weights / total[:, None]).to(tl.float16)
        acc = tl.dot(weights, tl.load(v + keys), acc * (earlier / total)[:, None])
    tl.store(out + rows, acc)


@triton.jit
def updated_and_read_back(x, y, n):
    """The second loop reads what the first has stored over its input."""
    at, total = tl.program_id(0) * n + tl.arange(0, 128), tl.zeros([128], tl.float32)
    for start in range(0, n, 128):
        value = 3 * tl.load(x + at + start)
        tl.store(x + at + start, value)
        total += value * value
    scale = tl.rsqrt(tl.sum(total, 0) / n + 1e-5)
    for start in range(0, n, 128):
        tl.store(y + at + start, scale * tl.load(x + at + start))


@triton.jit
def norm_after_matmul(x, w, y, k):
    """The rows' factors of an RMS norm are applied to the product, and not to x."""
    rows, d = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 16)
    acc, squares = tl.zeros([64, 16], tl.float32), tl.zeros([64, 16], tl.float32)
    for start in range(0, k, 16):
        tile = tl.load(x + rows * k + start + d[None, :])
        squares += tile.to(tl.float32) * tile.to(tl.float32)
        acc = tl.dot(tile, tl.load(w + (start + d[:, None]) * 16 + d[None, :]), acc)
    tl.store(y + rows * 16 + d[None, :], acc * tl.rsqrt(tl.sum(squares, 1) / k + 1e-5)[:, None])


def write(kernel, types):
    """A type that ends in `:16` is an integer known to be a multiple of 16."""
    signature = dict(zip(kernel.arg_names, types.replace(":16", "").split(), strict=True))
    aligned = [n for n, word in enumerate(types.split()) if word[0] == "*" or ":" in word]
    source = ASTSource(kernel, signature, attrs={(n,): [["tt.divisibility", 16]] for n in aligned})
    built = triton.compile(source, GPUTarget("cuda", 80, 32), {"num_warps": 4, "num_stages": 3})
    Path(__file__).with_name(f"{kernel.__name__}.ptx").write_text(built.asm["ptx"])


if __name__ == "__main__":
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    write(paged_attention, "*fp16 *fp16 *fp16 *i32 *i32 *fp16 fp32 i32")
    write(persistent_tf32, "*fp32 *fp32 *fp32 *fp32 i32:16 i32:16 i32:16")
    write(window_attention, "*fp16 *fp16 *fp16 *fp16 fp32 i32 i32 i32")
    write(strided_convolution, "*fp16 *fp16 *fp32 i32 i32:16")
    write(expert_int8, "*fp16 *i8 *fp16 *i32 *i32 i32:16 i32:16 i32")
    for kernel in lane_moments, lane_softmax, updated_and_read_back:
        write(kernel, "*fp32 *fp32 i32")
    write(running_mean_attention, "*fp16 *fp16 *fp16 *fp32 i32")
    write(norm_after_matmul, "*fp16 *fp16 *fp32 i32:16")
