"""
What being installed adds to the start of `xdsl-opt`: the time to load our entry point, within a
process that has imported all the rest, beside the whole time of `xdsl-opt` on an empty module.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

RUNS = 15
LIMIT_MS = 20

LOAD = """
import importlib.metadata, time, xdsl.xdsl_opt_main
start = time.perf_counter()
importlib.metadata.distribution("xdsl-ptx").entry_points["xdsl_ptx"].load()
print(time.perf_counter() - start)
"""


def ours() -> float:
    return 1e3 * float(subprocess.check_output([sys.executable, "-c", LOAD]))


def whole() -> float:
    start = time.perf_counter()
    subprocess.check_output(
        [Path(sys.executable).with_name("xdsl-opt")], input=b"builtin.module {}"
    )
    return 1e3 * (time.perf_counter() - start)


if __name__ == "__main__":
    added, total = map(median, zip(*((ours(), whole()) for _ in range(RUNS)), strict=True))
    print(f"xdsl-ptx adds {added:.1f} ms to {total:.0f} ms, or {added / total:.1%}")
    sys.exit(added >= LIMIT_MS)
