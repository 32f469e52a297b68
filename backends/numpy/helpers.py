"""The definitions that a printed program may need. It gets only those that it uses."""

DTYPES = {
    "f16": "np.float16", "f32": "np.float32", "f64": "np.float64", "bf16": "ml_dtypes.bfloat16",
    "e4m3": "ml_dtypes.float8_e4m3fn", "e5m2": "ml_dtypes.float8_e5m2",
    "e3m2": "ml_dtypes.float6_e3m2fn", "e2m3": "ml_dtypes.float6_e2m3fn",
    "e2m1": "ml_dtypes.float4_e2m1fn", "ue8m0": "ml_dtypes.float8_e8m0fnu",
    **{f"i{bits}": f"np.int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"np.uint{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip

_SOURCE = '''
class View:
    """A strided array in a buffer. Past its edges, a slice reads `fill` and writes nothing."""

    def __init__(self, buffer, shape, strides, offset=0, fill=0):
        self.data = buffer.reshape(-1)
        self.shape, self.strides, self.offset, self.fill = shape, strides, offset, fill

    def locate(self, window):
        spans = [range(cut.start or 0, cut.stop) for cut in np.index_exp[window]]
        index = np.ix_(*(span[: max(n - span.start, 0)] for span, n in zip(spans, self.shape)))
        offsets = self.offset + sum(i * stride for i, stride in zip(index, self.strides))
        return offsets, tuple(map(len, spans)), tuple(map(slice, offsets.shape))

    def __getitem__(self, window):
        offsets, shape, inside = self.locate(window)
        tile = np.full(shape, self.fill, self.data.dtype)
        tile[inside] = self.data[offsets]
        return tile

    def __setitem__(self, window, tile):
        offsets, shape, inside = self.locate(window)
        self.data[offsets] = np.broadcast_to(tile, shape)[inside]


def strided(buffer, shape, strides, offset=0):
    """Return a copy of a strided array in a buffer."""
    steps = (stride * np.arange(size) for size, stride in zip(shape, strides))
    return buffer.take(offset + sum(np.ix_(*steps)))


def cdiv(a, b):
    return (a + b - 1) // b


def gather(buffer, offsets, mask, fill=0):
    return np.where(mask, buffer.take(np.where(mask, offsets, 0)), buffer.dtype.type(fill))


def scatter(buffer, offsets, tile, mask=True, combine=None):
    offsets, tile, mask = np.broadcast_arrays(offsets, tile, mask)
    (combine.at if combine else np.put)(buffer.reshape(-1), offsets[mask], tile[mask])


def fields(buffer, bits, dtype):
    """Split each byte into fields, the lowest first."""
    raised = buffer.reshape(-1, 1).view(u8) << np.arange(8 - bits, -1, -bits, dtype=u8)
    return (raised.view(i8 if dtype is i8 else u8) >> 8 - bits).view(dtype)


def matmul_f16(a, b, c, step):
    """Return c + a @ b, rounded to f16 after every `step` of k as the tensor cores do."""
    for k in range(0, a.shape[-1], step):
        c = f16(c + f32(a[..., k : k + step]) @ f32(b[..., k : k + step, :]))
    return c


def tf32(x, half=0):
    """Keep ten bits of fraction, after adding `half` to the rest."""
    return ((f32(x).view(u32) + u32(half)) & 0xFFFFE000).view(f32)


def to_e4m3(x):
    return e4m3(np.clip(x, -448, 448))


def to_e5m2(x):
    return e5m2(np.clip(x, -57344, 57344))


def to_integer(x, dtype, nan=0):
    """Convert whole numbers with saturation."""
    x, limits = np.nan_to_num(f64(x), nan=nan), np.iinfo(dtype)
    return np.where(x >= limits.max, dtype(limits.max), dtype(np.maximum(x, limits.min)))


def round_toward(x, dtype, target):
    """Round in one direction, where a cast would round to the nearest."""
    x, nearest = f64(x), dtype(x)
    overshot = (f64(nearest) - x) * (target - x) < 0
    return np.where(overshot, np.nextafter(nearest, dtype(target)), nearest)


def saturate(x):
    return np.fmin(np.fmax(x, 0), 1)


def erf(x):
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def quotient(a, b):
    """Divide integers, rounding toward zero."""
    return (a - np.fmod(a, b)) // b


def high_product(a, b):
    """Return the upper 64 bits of a product."""
    whole = np.asarray(a).astype(object) * np.asarray(b).astype(object)
    return np.asarray(whole >> 64).astype(a.dtype)


def bit_length(x):
    return np.vectorize(lambda n: (~n if n < 0 else n).bit_length(), otypes=[i32])(x.astype(object))


def reverse_bits(x):
    width = 8 * x.dtype.itemsize
    return sum((x >> n & 1) << width - 1 - n for n in range(width))


def extract_field(x, start, length):
    """Return `length` bits from bit `start`, with their sign if the type has one."""
    width, start, length = 8 * x.dtype.itemsize, i64(start) & 255, i64(length) & 255
    spare = x.dtype.type(width - np.minimum(length, width))
    field = x >> x.dtype.type(np.minimum(start, width)) << spare >> spare
    return np.where(length > 0, field, 0)


def insert_field(field, x, start, length):
    start, length = (x.dtype.type(i64(n) & 255) for n in (start, length))
    mask = ~(~x.dtype.type(0) << length) << start
    return x & ~mask | field << start & mask


def permute_bytes(low, high, selector):
    """Pick four of eight bytes. The top bit of a selecting nibble asks for the byte's sign."""
    both, result = u64(high) << 32 | u64(low), 0
    for n in range(4):
        nibble = u64(selector) >> 4 * n & 15
        byte = both >> 8 * (nibble & 7) & 255
        result = result | np.where(nibble & 8, (byte >> 7) * 255, byte) << 8 * n
    return u32(result)


def dot_fields(a, a_type, b, b_type, first=0):
    """Sum the products of the fields of two words, those of `b` from field `first`."""
    a, b = (i32(u32(x)[..., None].view(t)) for x, t in ((a, a_type), (b, b_type)))
    return (a * b[..., first : first + a.shape[-1]]).sum(-1, dtype=i32)
'''

HELPERS = {
    text.split()[1].partition("(")[0].rstrip(":"): text for text in _SOURCE.strip().split("\n\n\n")
}
"""The source of each class and function, by name."""
