"""
Runs each test kernel and example on a card, before and after `recognise-phases,lower-tiles`. Unlike
the emulator, this also sees where ptxas fuses products with sums.

    python benchmarks/regenerated.py

The exit status is 1 if a byte differs.
"""

import sys
from pathlib import Path

from xdsl.context import Context
from xdsl_ptx import LowerTilesPass, RecognisePhasesPass, lift
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.comparison import compare

ROOT = Path(__file__).parents[1]


def main() -> int:
    kernels = sorted([*ROOT.glob("test/kernels/ptx/*.ptx"), *ROOT.glob("examples/*.ptx")])
    differing = 0
    for path in kernels:
        regenerated = lift(path.read_bytes())
        for step in (RecognisePhasesPass(), LowerTilesPass()):
            step.apply(Context(), regenerated)
        launch = read_launch(path.with_suffix(".toml"))
        comparison = compare(lift(path.read_bytes()), regenerated, launch, "cuda")
        if not comparison.identical:
            differing += 1
            print(f"{path.stem}: {comparison}")
    print(f"{len(kernels) - differing} of {len(kernels)} kernels are byte-identical")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
