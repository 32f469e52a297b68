"""
The time of whole `xdsl-ptx decompile` processes as multiples of ptxas's on enc4, and their memory.

    python benchmarks/decompile.py [FOLDER...]

Without folders it measures the examples, and how the time grows with the grid and with k. A folder
holds `kernel.ptx`, `small.toml` and `large.toml`. Times are CPU seconds. The exit status is 1 if a
limit is exceeded.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from compile_time import ENC4, PTXAS, measure, verdict

XDSL_PTX = Path(sys.executable).with_name("xdsl-ptx")
MATMUL = Path(__file__).parents[1] / "test" / "kernels" / "ptx" / "tl_pipelined_matmul.ptx"
SMALL, LARGE, MAX_GIGABYTES = 10, 30, 2
MAX_GRID_GROWTH, MAX_DEPTH_GROWTH = 1.5, 8
"""For 256 times the blocks, and for 8 times the k."""


def command(kernel: Path, launch: Path) -> list[object]:
    return [XDSL_PTX, "decompile", kernel, "--launch", launch]


def matmul_launch(folder: Path, size: int, k: int) -> Path:
    path = folder / f"{size}_{k}.toml"
    path.write_text(f"""
        grid = [{(size // 64) ** 2}]
        block = [128]
        shared_bytes = 16384
        args = [
            {{ name = "a", type = "f16", shape = [{size}, {k}], random = {{ seed = 1 }} }},
            {{ name = "b", type = "f16", shape = [{k}, {size}], random = {{ seed = 2 }} }},
            {{ name = "out", type = "f16", shape = [{size}, {size}], output = true }},
            {{ name = "m", type = "s32", value = {size} }},
            {{ name = "n", type = "s32", value = {size} }},
            {{ name = "k", type = "s32", value = {k} }},
            {{ name = "global_scratch", type = "u64", value = 0 }},
            {{ name = "profile_scratch", type = "u64", value = 0 }},
        ]""")
    return path


def growth() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        launches = [matmul_launch(Path(folder), *x) for x in ((256, 512), (4096, 512), (256, 4096))]
        (base, _), (wide, _), (deep, _) = measure([command(MATMUL, x) for x in launches], 1)
    within = wide <= MAX_GRID_GROWTH * base, deep <= MAX_DEPTH_GROWTH * base
    print(f"{MATMUL.stem}, 256 times the blocks: {wide / base:.2f}x{verdict(within[0])}")
    print(f"{MATMUL.stem}, 8 times the k: {deep / base:.2f}x{verdict(within[1])}")
    return all(within)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    folders = parser.parse_args().folders
    cases = [(x / "kernel.ptx", x / "small.toml", x / "large.toml") for x in folders] or [
        (path, path.with_suffix(".toml"), path.with_name(f"{path.stem}_large.toml"))
        for path in (ENC4.with_stem(name) for name in ("mlp_f16", "mlp_fp8", "opgrad"))
    ]
    ptxas = [PTXAS, "-arch=sm_89", ENC4, "-o", os.devnull]
    passed = True
    for kernel, *launches in cases:
        # T is taken between the two, so that all meet the same load.
        commands = [command(kernel, launches[0]), ptxas, command(kernel, launches[1])]
        (small, _), (unit, _), (large, peak) = measure(commands, 1)
        within = small <= SMALL * unit and large <= LARGE * unit and peak <= MAX_GIGABYTES
        figures = f"small {small / unit:.1f} T, large {large / unit:.1f} T and {peak:.2f} GB"
        print(f"{kernel}: {figures} (T = {unit:.2f} s){verdict(within)}", flush=True)
        passed &= within
    return int(not (bool(folders) or growth()) or not passed)


if __name__ == "__main__":
    raise SystemExit(main())
