"""Small kernels whose results on an H100 are recorded, and the inputs that they are given."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from xdsl_ptx.runtime.emulator.floats import FORMATS, encode


@dataclass
class Probe:
    """The kernel's first argument is its output, with a row for each label."""

    name: str
    body: str
    inputs: Callable[[np.random.RandomState], list]
    output: tuple[int, ...]
    dtype: type = np.uint32
    grid: int = 1
    block: int = 32
    shared_bytes: int = 0
    labels: list[str] = field(default_factory=list)
    parameters: str = ".param .u64 in"
    directives: str = ""

    @property
    def ptx(self):
        return f"""
.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry probe(.param .u64 out, {self.parameters}) {self.directives}
{{
.reg .pred %p<4>;
.reg .b16 %h<8>;
.reg .b32 %r<160>, %thread, %index, %tile, %at;
.reg .b64 %l<16>, %out, %in;
ld.param.u64 %out, [out];
ld.param.u64 %in, [in];
mov.u32 %thread, %tid.x;
mov.u32 %index, %ctaid.x;
mad.lo.u32 %index, %index, {self.block}, %thread;
mov.u32 %tile, tile;
{self.body}
ret;
}}
"""

    def arguments(self):
        with np.errstate(all="ignore"):
            return self.inputs(np.random.RandomState(zlib.crc32(self.name.encode())))

    def run(self, launch):
        """`launch` takes what `runtime.cuda.run` takes."""
        output = np.zeros(self.output, self.dtype)
        args = [output, *self.arguments()]
        launch(self.ptx, "probe", self.grid, self.block, args, self.shared_bytes)
        return output


def random_bits(random, count, bits=64):
    return random.randint(0, 2**bits, count, np.uint64)


def awkward_integers(random, count, bits):
    edges = [0, 1, 2, 3, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 127, 128, 255, 256, 257, 65535]
    edges += [-1, -2, -128, -129, 2 ** (bits - 1), 2 ** (bits - 1) - 1, 2**23, 2**24 + 1]
    edges = np.array([edge % 2**bits for edge in edges], np.uint64)
    plain = random_bits(random, count, bits)
    short = plain >> random.randint(0, bits, count).astype(np.uint64)
    return np.choose(random.randint(0, 4, count), [plain, short, *random.choice(edges, (2, count))])


def awkward_floats(random, count, name):
    """Zeros, subnormals, the largest values, infinities, NaNs, ties, and values that cancel."""
    format = FORMATS[name]
    bits, fraction = 8 * format.bits.itemsize, format.fraction_bits
    unit, one = 1 << fraction, (1 - format.min_exponent) << fraction
    edges = [0, 0, 1, 3, unit - 1, unit, unit + 1, one - unit, one - 1, one, one + 1, one + unit]
    edges += [format.largest, format.largest + 1, format.sign - 1, format.largest + 2]
    edges = random.choice(np.array(edges, np.uint64), count)
    plain = random_bits(random, count, bits)
    near = encode(random.normal(0, 1, count) * 2.0 ** random.randint(-3, 4, count), format)
    wide = encode(random.normal(0, 1, count) * 2.0 ** random.randint(-28, 36, count), format)
    cut = random.randint(0, fraction + 1, count).astype(np.uint64)
    ties = np.where(random.randint(0, 2, count), near, wide) >> cut << cut
    tiny = plain % np.uint64(4 * unit)
    choices = [edges, edges, plain, near, wide, ties, ties, tiny]
    chosen = np.choose(random.randint(0, len(choices), count), choices)
    return chosen ^ random_bits(random, count, 1) << np.uint64(bits - 1)
