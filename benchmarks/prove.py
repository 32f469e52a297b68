"""
Proves examples equal in bits to their regenerated and their exactly optimised forms, and gives the
processor time of each proof over that of emulating both kernels.

    python benchmarks/prove.py [NAME...]

The exit status is 1 unless all are proved.
"""

import sys
import time
from pathlib import Path

from xdsl.context import Context
from xdsl_ptx import LowerTilesPass, RecognisePhasesPass, emit, lift, optimise, prove, read_launch
from xdsl_ptx.tools.comparison import compare

EXAMPLES = Path(__file__).parents[1] / "examples"


def timed(function, *args):
    start = time.process_time()
    return function(*args), time.process_time() - start


def main(names: list[str]) -> int:
    verdicts = set()
    for name in names or ["mlp_f16", "mlp_fp8", "enc4"]:
        launch = read_launch(EXAMPLES / f"{name}.toml")
        original = lift((EXAMPLES / f"{name}.ptx").read_bytes())
        regenerated = original.clone()
        for step in (RecognisePhasesPass(), LowerTilesPass()):
            step.apply(Context(), regenerated)
        optimised = optimise(original, block=launch.block).module
        for form, module in (("regenerated", regenerated), ("optimised", optimised)):
            module = lift(emit(module))
            proof, proving = timed(prove, original, module, launch)
            ratio = proving / timed(compare, original, module, launch)[1]
            print(f"{name}, {form}: {proof.verdict} in {ratio:.1f} times a comparison", flush=True)
            verdicts.add(proof.verdict)
    return int(verdicts != {"equal"})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
