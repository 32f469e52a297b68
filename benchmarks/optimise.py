"""
Times kernels before and after `optimise` on an sm_90 card, and compares the outputs.

    python benchmarks/optimise.py [--results FOLDER] [EXAMPLE | FOLDER ...]

A folder holds `kernel.ptx`, `large.toml` and perhaps `library.py`, whose `run(args)` does the same
job with PyTorch. `--results` keeps the optimised PTX, and reuses what it finds there. The exit
status is 1 if exact numerics change a byte.
"""

import argparse
import runpy
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
from xdsl_ptx import emit, lift, optimise
from xdsl_ptx.dialects.ptx import find_entry
from xdsl_ptx.runtime import cuda
from xdsl_ptx.runtime.launch_file import Launch, read_launch

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = ("enc4", "mlp_fp8", "mlp_f16", "linear")
NUMERICS = ("exact", "fast")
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


def files(name: str) -> tuple[Path, Path]:
    if Path(name).is_dir():
        return Path(name, "kernel.ptx"), Path(name, "large.toml")
    return EXAMPLES / f"{name}.ptx", EXAMPLES / f"{name}_large.toml"


def build(name: str, numerics: str, result: Path) -> None:
    """Optimise by the rules alone, as on a machine without a card."""
    if not result.exists():
        kernel, launch = files(name)
        made = optimise(lift(kernel.read_text()), launch=read_launch(launch), numerics=numerics)
        result.write_text(emit(made.module))


def library_of(name: str) -> Callable | None:
    import torch

    if name == "linear":
        return lambda t: torch._addmm_activation(t["bias"].half(), t["x"], t["w"].T)
    path = Path(name, "library.py")
    return runpy.run_path(str(path))["run"] if path.exists() else None


def library_time(run: Callable, launch: Launch) -> float:
    import torch

    args = {
        name: torch.from_numpy(a.view(np.uint8).copy()).cuda().view(getattr(torch, a.dtype.name))
        for name, a in launch.buffers.items()
    }
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPEAT + 1)]
    for event in events:
        run(args)
        event.record()
    torch.cuda.synchronize()
    return median(a.elapsed_time(b) for a, b in pairwise(events))


def benchmark(name: str, results: list[Path]) -> bool:
    kernel, launch_file = files(name)
    text, launch = kernel.read_text(), read_launch(launch_file)
    module = lift(text)
    entry = find_entry(module, launch.entry).symbol
    before, expected = measure(text, entry, launch)
    print(f"{Path(name).name}\n  {'original':16}{before:.3f} ms")
    forms = {x: (path.read_text(), 0) for x, path in zip(NUMERICS, results, strict=True)}
    for numerics in NUMERICS if name in NAMES[:3] else ():
        shape = {"block": launch.block, "shared_bytes": launch.shared_bytes}
        result = optimise(module, entry, numerics=numerics, prepare=True, **shape)
        forms[f"{numerics}, prepared"] = emit(result.module), result.prepared_bytes
    passed = True
    for label, (code, prepared_bytes) in forms.items():
        after, found = measure(code, entry, launch, prepared_bytes)
        verdict = difference(expected, found)
        print(f"  {label:16}{after:.3f} ms  {before / after:.2f}x  {verdict}")
        passed &= label.startswith("fast") or verdict == "identical"
    if run := library_of(name):
        after = library_time(run, launch)
        print(f"  {'PyTorch':16}{after:.3f} ms  {before / after:.2f}x")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--results", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.results or Path(scratch)).mkdir(exist_ok=True)
        paths = {x: [folder / f"{Path(x).name}.{n}.ptx" for n in NUMERICS] for x in options.names}
        jobs = [(x, *pair) for x in paths for pair in zip(NUMERICS, paths[x], strict=True)]
        with ProcessPoolExecutor() as pool:
            list(pool.map(build, *zip(*jobs, strict=True)))
        print(f"reading from L2: {l2_bytes_per_second() / 1e12:.2f} TB/s")
        return int(not all([benchmark(name, results) for name, results in paths.items()]))


if __name__ == "__main__":
    sys.exit(main())
