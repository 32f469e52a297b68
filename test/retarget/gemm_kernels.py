"""Small GEMM kernels of many shapes, types and weight layouts, as PTX with arguments to run it."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "f32": np.float32,
    "s32": np.int32,
}

LAYOUTS = {
    "rows": "row-major, a word at a time",
    "fragments": "in lane order, two fragments in each 16-byte load",
    "halves": "k-major, 16 bits at a time",
    "strided": "row-major, with the stride in a parameter",
    "masked": "row-major, with the last k read as zero",
    "shared": "copied to shared memory, and read with ldmatrix",
}


@dataclass(frozen=True)
class Gemm:
    """Sizes count fragments. Each of `chunks` GEMMs has its own weights, bias and output."""

    a: str = "f16"
    b: str = "f16"
    d: str = "f32"
    layout: str = "rows"
    rows: int = 1
    columns: int = 4
    steps: int = 2
    trips: int = 1
    chunks: int = 1
    warps: int = 4
    sharing: int = 16
    """How many consecutive warps have the same weights. If 1, all have the same A instead."""
    bias: bool = False
    blocks: int = 1

    @property
    def registers(self):
        return 2 if self.d == "f16" else 4

    @property
    def chunk_bytes(self):
        return 256 * self.columns * self.steps * self.trips

    @property
    def a_bytes(self):
        return 512 * self.rows * self.steps * self.trips

    @property
    def d_bytes(self):
        return 128 * self.registers * self.rows * self.columns

    def arguments(self):
        rng = np.random.default_rng(0)

        def random(element, size):
            dtype = np.dtype(DTYPES[element])
            values = rng.normal(0, 30 if dtype.kind in "iu" else 1, size // dtype.itemsize)
            return (np.abs(values) if dtype.kind == "u" else values).astype(dtype)

        warps = self.blocks * self.warps
        out = np.zeros(warps * self.chunks * self.d_bytes, np.uint8).view(DTYPES[self.d])
        return [
            random(self.a, warps * self.a_bytes),
            random(self.b, self.warps * self.chunks * self.chunk_bytes),
            random(self.d, self.chunks * self.d_bytes),
            out,
            np.int32(32 * self.steps * self.trips),
        ]

    def ptx(self):
        body = [line for chunk in range(self.chunks) for line in self._chunk(chunk)]
        own_a = "%warp" if self.sharing > 1 else "0"
        return f"""
.version 8.7
.target sm_89
.address_size 64
.visible .entry gemm(.param .u64 x, .param .u64 w, .param .u64 c, .param .u64 y, .param .u32 pitch)
{{
    .reg .pred %p;
    .reg .b16 %h<2>;
    .reg .b32 %t, %lane, %warp, %g, %q, %i, %n, %pitch, %trip, %s, %a<{4 * self.rows}>, %b<4>;
    .reg .b32 %d<{self.registers * self.rows * self.columns}>;
    .reg .b64 %x, %w, %c, %y, %xk, %wk, %at;
    .shared .align 16 .b8 staged[{self.chunk_bytes if self.layout == "shared" else 16}];
    ld.param.u64 %x, [x]; ld.param.u64 %w, [w]; ld.param.u64 %c, [c]; ld.param.u64 %y, [y];
    ld.param.u32 %pitch, [pitch];
    mov.u32 %t, %tid.x; and.b32 %lane, %t, 31; shr.u32 %warp, %t, 5;
    shr.u32 %g, %lane, 2; and.b32 %q, %lane, 3; mov.u32 %n, %ctaid.x;
    mad.lo.u32 %i, %n, {self.warps}, {own_a};
    mad.wide.u32 %x, %i, {self.a_bytes}, %x; mad.wide.u32 %x, %lane, 16, %x;
    mad.lo.u32 %i, %n, {self.warps}, %warp;
    mad.wide.u32 %y, %i, {self.chunks * self.d_bytes}, %y; mad.wide.u32 %y, %lane, 4, %y;
    mad.wide.u32 %c, %lane, 4, %c;
    div.u32 %i, %warp, {self.sharing};
    mad.wide.u32 %w, %i, {self.chunks * self.chunk_bytes}, %w;
    {(chr(10) + "    ").join(body)}
    ret;
}}
"""

    def _chunk(self, chunk):
        sums = range(self.registers * self.rows * self.columns)
        for n in sums:
            place = f"[%c+{chunk * self.d_bytes + 128 * n}]"
            yield f"ld.global.b32 %d{n}, {place};" if self.bias else f"mov.b32 %d{n}, 0;"
        yield f"mov.u32 %trip, 0; mov.u64 %xk, %x; add.s64 %wk, %w, {chunk * self.chunk_bytes};"
        if self.layout == "shared":
            yield from self._copy_to_shared()
        if self.trips > 1:
            yield f"TRIP{chunk}:"
        for step in range(self.steps):
            yield from self._step(step)
        if self.trips > 1:
            row_major = self.layout in ("rows", "strided", "masked")
            yield f"add.s64 %wk, %wk, {self.steps * (32 if row_major else 256 * self.columns)};"
            yield f"add.s64 %xk, %xk, {512 * self.rows * self.steps}; add.u32 %trip, %trip, 1;"
            yield f"setp.lt.u32 %p, %trip, {self.trips}; @%p bra TRIP{chunk};"
        for n in sums:
            yield f"st.global.b32 [%y+{chunk * self.d_bytes + 128 * n}], %d{n};"

    def _copy_to_shared(self):
        yield "bar.sync 0; mov.u32 %s, staged; mad.lo.u32 %s, %t, 4, %s;"
        yield "mad.wide.u32 %at, %t, 4, %wk; setp.lt.u32 %p, %t, 64;"
        for start in range(0, self.chunk_bytes, 256):
            yield f"@%p ld.global.b32 %b0, [%at+{start}]; @%p st.shared.b32 [%s+{start}], %b0;"
        yield "bar.sync 0;"

    def _step(self, step):
        def vector(name, first, count):
            return "{" + ", ".join(f"%{name}{first + n}" for n in range(count)) + "}"

        for row in range(self.rows):
            place = f"[%xk+{512 * (step * self.rows + row)}]"
            yield f"ld.global.v4.b32 {vector('a', 4 * row, 4)}, {place};"
        k = 32 // np.dtype(DTYPES[self.a]).itemsize
        mnemonic = f"mma.sync.aligned.m16n8k{k}.row.col.{self.d}.{self.a}.{self.b}.{self.d}"
        for column in range(self.columns):
            yield from self._load_b(column, step)
            b = vector("b", 2 * (self.layout == "fragments" and column % 2), 2)
            for row in range(self.rows):
                d = vector("d", (row * self.columns + column) * self.registers, self.registers)
                yield f"{mnemonic} {d}, {vector('a', 4 * row, 4)}, {b}, {d};"

    def _load_b(self, column, step):
        start = 256 * (step * self.columns + column)
        if self.layout == "fragments":
            if column % 2 == 0:
                yield "mad.wide.u32 %at, %lane, 16, %wk;"
                yield f"ld.global.v4.b32 {{%b0, %b1, %b2, %b3}}, [%at+{start}];"
        elif self.layout == "shared":
            yield "mov.u32 %s, staged; and.b32 %i, %lane, 15; mad.lo.u32 %s, %i, 16, %s;"
            yield f"mad.lo.u32 %s, %trip, {256 * self.columns * self.steps}, %s;"
            yield f"ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%b0, %b1}}, [%s+{start}];"
        elif self.layout == "halves":
            pitch = 16 * self.columns
            yield f"mad.wide.u32 %at, %q, {2 * pitch}, %wk; mad.wide.u32 %at, %g, 2, %at;"
            for n in range(2):
                first = (16 * step + 8 * n) * pitch + 16 * column
                yield f"ld.global.b16 %h0, [%at+{first}]; ld.global.b16 %h1, [%at+{first + pitch}];"
                yield f"mov.b32 %b{n}, {{%h0, %h1}};"
        else:
            pitch = "%pitch" if self.layout == "strided" else 32 * self.steps * self.trips
            yield f"add.u32 %i, %g, {8 * column}; mad.wide.u32 %at, %i, {pitch}, %wk;"
            yield "mad.wide.u32 %at, %q, 4, %at;"
            for n in range(2):
                load = f"ld.global.b32 %b{n}, [%at+{32 * step + 16 * n}];"
                if self.layout == "masked":
                    yield f"mad.lo.u32 %i, %trip, {32 * self.steps}, {32 * step + 16 * n + 8};"
                    yield "mad.lo.u32 %i, %q, 4, %i; setp.ge.u32 %p, %i, %pitch;"
                    load = f"mov.b32 %b{n}, 0; @%p bra SKIP; {load} SKIP:"
                yield f"{{ {load} }}"
