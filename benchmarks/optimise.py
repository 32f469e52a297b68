"""
Times each example before and after `optimise` on an sm_90 card, and compares the outputs.

    python benchmarks/optimise.py [NAME ...]

The exit status is 1 if exact numerics change a byte.
"""

import sys
from pathlib import Path
from statistics import median

import numpy as np
from xdsl_ptx import emit, lift, optimise
from xdsl_ptx.runtime import cuda
from xdsl_ptx.runtime.launch_file import Launch, read_launch

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = ("enc4", "mlp_fp8", "mlp_f16", "opgrad", "banded")
REPEAT = 30

# Every block reads the same 512 KiB past the L1 cache, as it does its weights. Each starts
# somewhere else, or an SM would merge the requests of its blocks.
READER = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry read(.param .u64 data)
{
    .reg .pred %p;
    .reg .b32 %t, %i, %start, %row, %sum, %v<4>;
    .reg .b64 %mine, %at;
    ld.param.u64 %mine, [data];
    mov.u32 %t, %tid.x;
    mad.wide.u32 %mine, %t, 16, %mine;
    mov.u32 %start, %ctaid.x;
    mov.u32 %i, 0;
    mov.u32 %sum, 0;
NEXT:
    mad.lo.u32 %row, %start, 37, %i;
    and.b32 %row, %row, 127;
    mad.wide.u32 %at, %row, 4096, %mine;
    ld.global.cg.v4.u32 {%v0, %v1, %v2, %v3}, [%at];
    lop3.b32 %sum, %sum, %v0, %v1, 0x96;
    lop3.b32 %sum, %sum, %v2, %v3, 0x96;
    add.u32 %i, %i, 1;
    setp.lt.u32 %p, %i, 128;
    @%p bra NEXT;
    setp.eq.u32 %p, %sum, 1;
    @%p st.global.u32 [%mine], %sum;
    ret;
}
"""


def l2_bytes_per_second() -> float:
    data = np.random.default_rng(0).integers(0, 256, 512 << 10, np.uint8)
    times = cuda.run(READER, "read", (4096, 1, 1), (256, 1, 1), [data], repeat=REPEAT)
    return 4096 * data.size / median(times) * 1e3


def measure(text: str, entry: str, launch: Launch, prepared_bytes: int = 0):
    """The median time, and the outputs."""
    args, buffers = launch.instantiate()
    if prepared_bytes:
        args = [*args, np.zeros(prepared_bytes, np.uint8)]
        cuda.run(text, f"{entry}_prepare", (1, 1, 1), launch.block, args)
    times = cuda.run(
        text, entry, launch.grid, launch.block, args, launch.shared_bytes, repeat=REPEAT
    )
    return median(times), {name: buffers[name] for name in launch.outputs}


def difference(expected: dict, found: dict) -> str:
    errors = []
    for name, data in expected.items():
        if data.tobytes() != found[name].tobytes():
            a, b = (x.astype(np.float64) for x in (data, found[name]))
            errors.append(f"{name} {np.linalg.norm(a - b) / np.linalg.norm(a):.1e}")
    return f"relative error: {', '.join(sorted(errors))}" if errors else "identical"


def benchmark(name: str) -> bool:
    text = (EXAMPLES / f"{name}.ptx").read_text()
    module, launch = lift(text), read_launch(EXAMPLES / f"{name}_large.toml")
    shape = {"block": launch.block, "shared_bytes": launch.shared_bytes}
    exact = optimise(module, launch.entry, **shape)
    if not exact.changed:
        print(f"{name:8} unchanged: {exact.decisions[0].explanation}")
        return True
    before, expected = measure(text, exact.entry, launch)
    print(f"{name:8} {'original':15} {before:.3f} ms")
    verdicts = []
    for numerics in ("exact", "fast") if ".e4m3" in text else ("exact",):
        for prepare in (False, True):
            result = exact
            if prepare or numerics == "fast":
                result = optimise(module, launch.entry, numerics=numerics, prepare=prepare, **shape)
            after, found = measure(emit(result.module), result.entry, launch, result.prepared_bytes)
            verdict, label = difference(expected, found), numerics + ", prepared" * prepare
            print(f"{name:8} {label:15} {after:.3f} ms  {before / after:.2f}x  {verdict}")
            verdicts.append(numerics == "fast" or verdict == "identical")
    return all(verdicts)


if __name__ == "__main__":
    print(f"reading from L2: {l2_bytes_per_second() / 1e12:.2f} TB/s")
    exact_results = [benchmark(name) for name in sys.argv[1:] or NAMES]
    sys.exit(not all(exact_results))
