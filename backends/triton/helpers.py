"""The functions that a printed kernel may need. It gets only those that it uses."""

import re

_SOURCE = '''
@tl.core.builtin
def on_nvidia(_semantic=None):
    return tl.constexpr(_semantic.builder.options.backend_name == "cuda")


@tl.core.builtin
def multiplies_fp8(_semantic=None):
    return tl.constexpr(_semantic.builder.options.arch.startswith(("gfx94", "gfx95", "gfx12")))


@triton.jit
def floor_mod(a, b):
    return (a % b + b) % b


@triton.jit
def floor_div(a, b):
    return (a - floor_mod(a, b)) // b


@triton.jit
def lookup(table, index):
    found = table[0] + 0 * index
    for n in tl.static_range(1, len(table)):
        found = tl.where(index == n, table[n], found)
    return found


@triton.jit
def field(byte, offset, bits: tl.constexpr):
    """Return the narrow element at an offset from its byte, with the sign if the byte has one."""
    above = (8 - bits - (offset & (8 // bits - 1)) * bits).to(byte.dtype)
    return byte << above >> (8 - bits)


@triton.jit
def take(x, indices):
    """Pick along the middle of three axes. Triton 3.6 fails on some gathers that are not flat."""
    rows = tl.arange(0, x.shape[0])[:, None] * x.shape[1] + (indices & (x.shape[1] - 1))[None, :]
    places = rows[:, :, None] * x.shape[2] + tl.arange(0, x.shape[2])[None, None, :]
    return tl.gather(x.reshape(x.numel), places.reshape(places.numel), 0)


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def max_nan(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL).to(a.dtype)


@triton.jit
def min_nan(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL).to(a.dtype)


@triton.jit
def halves(x):
    return x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def chain(total, x):
    """Add the columns of x to a total, from left to right."""
    if x.shape[1] == 1:
        return add(total, x)
    else:
        left, right = halves(x)
        return chain(chain(total, left), right)


@triton.jit
def product_chain(total, x, y):
    """Add the products of the columns of x and y to a total, from left to right."""
    if x.shape[1] == 1:
        return tl.fma(x, y, total)
    else:
        x0, x1 = halves(x)
        y0, y1 = halves(y)
        return product_chain(product_chain(total, x0, y0), x1, y1)


@triton.jit
def swapped_chain(total, x, y):
    """Add products as `product_chain` does, but the second before the first."""
    x0, x1 = halves(x)
    y0, y1 = halves(y)
    if x.shape[1] == 2:
        return product_chain(product_chain(total, x1, y1), x0, y0)
    else:
        return product_chain(swapped_chain(total, x0, y0), x1, y1)


@triton.jit
def fused_chain(a, b, x):
    """Add the columns of x to a * b from left to right, without rounding that product."""
    if x.shape[1] == 1:
        return tl.fma(a, b, x)
    else:
        left, right = halves(x)
        return chain(fused_chain(a, b, left), right)


@triton.jit
def fold(x):
    """Sum each row from left to right."""
    if x.shape[1] == 2:
        return tl.reduce(x, 1, add, keep_dims=True)
    else:
        left, right = halves(x)
        first = fold(left) if x.shape[1] > 4 else add(*halves(left))
        return chain(first, right)


@triton.jit
def ordered_sum(x, runs: tl.constexpr):
    """Sum runs of adjacent elements, then runs of those sums, and so on, as the original does."""
    for n in tl.static_range(len(runs)):
        x = fold(x.reshape(x.numel // runs[n], runs[n]))
    return x


@triton.jit
def widen_fp8(x):
    """Convert 32 columns to f16, in the order in which the H100 multiplies them."""
    return x.reshape(x.shape[0], 8, 2, 2).permute(0, 2, 1, 3).reshape(x.shape[0], 32).to(tl.float16)


@triton.jit
def fp8_to_f16(x):
    """Convert by shifting. Triton's conversion takes minutes to compile for a card without fp8."""
    if x.dtype == tl.float8e4nv:
        bits = x.to(tl.int8, bitcast=True).to(tl.int16)
        scaled = (bits << 7 & -0x4001).to(tl.float16, bitcast=True) * 256
        return tl.where(bits & 127 == 127, float("nan"), scaled)
    else:
        return x.to(tl.float16)


@triton.jit
def dot_fp8(a, b, c):
    """Return c + a @ b.T with the bits of mma.sync on an H100. tl.dot is faster and coarser."""
    if multiplies_fp8():
        return tl.dot(a, b.T, c.to(tl.float32)).to(c.dtype)
    elif not on_nvidia():
        return tl.dot(fp8_to_f16(a), fp8_to_f16(b).T, c.to(tl.float32)).to(c.dtype)
    elif a.shape[1] == 32:
        # Triton would make an addition part of the product.
        product = tl.dot(widen_fp8(a), widen_fp8(b).T, out_dtype=c.dtype)
        return tl.fma(product, tl.full((), 1, c.dtype), c)
    else:
        a0, a1 = halves(a)
        b0, b1 = halves(b)
        return dot_fp8(a1, b1, dot_fp8(a0, b0, c))
'''

HELPERS = {re.findall(r"def (\w+)", text)[0]: text for text in _SOURCE.strip().split("\n\n\n")}
"""The source of each function, by name."""


SUMS = ("chain", "product_chain", "swapped_chain", "fused_chain", "fold", "ordered_sum")
_CALLED = {
    "ordered_sum": ("fold", "chain"),
    "swapped_chain": ("product_chain",),
    "fused_chain": ("chain",),
}


def sum_with(name: str, add: str, fma: str) -> dict[str, str]:
    """Return copies of a summing function and those that it calls, with other steps."""
    renamed = {"add": add, "tl.fma": fma} | {own: f"{own}_{add}" for own in SUMS}
    needed = (name, *_CALLED.get(name, ()))
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, renamed))})\b(?=[(,])")
    return {renamed[own]: pattern.sub(lambda x: renamed[x[0]], HELPERS[own]) for own in needed}
