"""The emulator's speed on enc4 as a multiple of ptxas's time, and its agreement with a card.

python benchmarks/emulator.py [--card]
"""

import argparse
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xdsl_ptx
from xdsl_ptx.runtime.arguments import bytes_of
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.nvcc import find_cuda_tool
from xdsl_ptx.tools.runner import Runner

KERNEL = Path(__file__).parents[1] / "examples" / "enc4.ptx"
LIMIT = 5


def best_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def assemble() -> None:
    ptxas = find_cuda_tool("ptxas") or "ptxas"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ptxas, "-arch=sm_89", KERNEL, "-o", Path(folder, "cubin")], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", action="store_true", help="compare with a card instead of timing")
    args = parser.parse_args()
    launch, text = read_launch(KERNEL.with_suffix(".toml")), KERNEL.read_text()
    module = xdsl_ptx.lift(text)
    if args.card:
        cpu, card = (Runner(device).run(module, launch) for device in ("cpu", "cuda"))
        differing = {n: bytes_of(cpu.buffers[n]) ^ bytes_of(card.buffers[n]) for n in card.outputs}
        differing["all outputs"] = np.concatenate(list(differing.values()))
        for name, bits in differing.items():
            print(f"{name}: {1 - np.unpackbits(bits).mean():.2%} of bits agree")
        return 0

    unit = best_seconds(assemble)
    emulation = best_seconds(lambda: Runner().run(module, launch))
    lifting = best_seconds(lambda: xdsl_ptx.lift(text))
    print(f"T (ptxas on {KERNEL.name}): {unit:.2f} s")
    print(f"{math.prod(launch.grid)} blocks: {emulation:.2f} s = {emulation / unit:.2f} T")
    print(f"with lifting: {(emulation + lifting) / unit:.2f} T (limit {LIMIT} T)")
    return int(emulation + lifting > LIMIT * unit)


if __name__ == "__main__":
    raise SystemExit(main())
