"""Derives the special function unit's tables from the card in this machine.

    python test/runtime/derive_tables.py

A truncated result bounds the quadratic from both sides. In each segment, least squares finds c1 and
c2 to within a rounding, and the bounds of all 2**17 offsets then leave an interval for c0.
"""

import itertools
import json
from functools import cache

import numpy as np
import xdsl_ptx
from xdsl_ptx.runtime.emulator import special_functions as unit

SEGMENT = 1 << unit.OFFSET_BITS
UNARY = """.version 8.7 .target sm_90 .address_size 64 .entry k(.param .u64 p) {{
.reg .b64 %p; .reg .b32 %i, %t; .reg .b{bits} %x;
ld.param.u64 %p, [p]; mov.u32 %i, %ctaid.x; mov.u32 %t, %tid.x; mad.lo.u32 %i, %i, 256, %t;
mad.wide.u32 %p, %i, {size}, %p; ld.global.b{bits} %x, [%p];
{mnemonic} %x, %x; st.global.b{bits} [%p], %x; ret; }}"""


def apply(mnemonic, bits, device):
    """Run a unary instruction on each element of an array whose length is a multiple of 256."""
    text = UNARY.format(mnemonic=mnemonic, size=bits.itemsize, bits=8 * bits.itemsize)
    bits = bits.copy()
    xdsl_ptx.launch(xdsl_ptx.lift(text), "k", len(bits) // 256, 256, [bits], device=device)
    return bits


def binade(exponent):
    return np.arange(1 << 23, dtype=np.uint32) + np.uint32((127 + exponent) << 23)


def bounds(function, inputs):
    """Return the card's results, which are truncated, and the next floats away from zero."""
    ftz = "" if function == "tanh" else ".ftz"
    bits = apply(f"{function}.approx{ftz}.f32", inputs, "cuda")
    return np.stack([bits, bits + 1]).view(np.float32).astype(np.float64)


def sweeps():
    """Yield each table's name, the bounds at its positions, and the step between their offsets."""
    yield "rcp", bounds("rcp", binade(0)), 2
    for name in ("rsqrt", "sqrt"):
        both = np.hstack([bounds(name, binade(0)), bounds(name, binade(1))])
        both[:, 0] = np.nan  # The unit does not look up the root of one.
        yield name, both, 1
    yield "ex2", bounds("ex2", binade(0)) / 2, 1

    # Results near zero show the most bits, so the binades on both sides of one are needed.
    above, below = bounds("lg2", binade(0)), bounds("lg2", binade(-1))[::-1] + 1
    above[:, 0] = np.nan
    above, below = np.ceil(above / unit.LG2_STEP), np.floor(below / unit.LG2_STEP)
    both = np.stack([np.fmax(above[0], below[0]), np.fmin(above[1], below[1])])
    yield "lg2", both * unit.LG2_STEP, 1

    # The instruction multiplies by this constant first, and truncates.
    angles = np.arange(1 << 23) / 2**25 / float(np.float32(1 / (2 * np.pi)))
    nearest = angles.astype(np.float32)
    sines = bounds("sin", nearest.view(np.uint32) + (nearest < angles))
    yield "sin", sines, 1

    pieces = zip(unit.TANH_EXPONENTS, unit.TANH_SEGMENTS, strict=True)
    yield "tanh", np.hstack([bounds("tanh", binade(e))[:, :: 64 // n] for e, n in pieces]), 1


@cache
def basis(step):
    terms = np.stack([np.ones(SEGMENT), np.arange(SEGMENT), unit.squares()], axis=1)[::step]
    return terms, np.linalg.pinv(terms)


def fit_segment(low, high, step):
    """Return whole coefficients whose quadratic is at least `low` and less than `high`."""
    terms, inverse = basis(step)
    middle = (low + high) / 2
    estimate = inverse @ np.where(np.isnan(middle), 2 * middle[1] - middle[2], middle)
    candidates = [dict.fromkeys(round(c / 2**n) << n for n in range(10)) for c in estimate[1:]]
    for c1, c2 in itertools.product(*map(reversed, candidates)):
        # A sample rejects most candidates quickly.
        for part in (slice(None, None, 127), slice(None)):
            rest = terms[part, 1:] @ (c1, c2)
            c0 = np.ceil(np.nanmax(low[part] - rest))
            if c0 >= np.nanmin(high[part] - rest):
                break
        else:
            return [int(c0), c1, c2]
    raise SystemExit("no quadratic fits a segment: this card's unit differs from Hopper's")


def derive():
    tables = []
    for name, both, step in sweeps():
        low, high = both.reshape(2, -1, SEGMENT // step) / unit.COEFFICIENT_UNIT
        rows = [json.dumps(fit_segment(*pair, step)) for pair in zip(low, high, strict=True)]
        tables.append(f'"{name}": [\n' + ",\n".join(rows) + "\n]")
    unit.TABLES.write_text("{\n" + ",\n".join(tables) + "\n}\n")


if __name__ == "__main__":
    derive()
