"""
Cuts each phase of enc4 and four ranges, splices the exported body back, and compares one block's
outputs in the emulator. It takes minutes, so the tests run only a sample.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path

from xdsl_ptx import lift
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.cut import cut
from xdsl_ptx.tools.runner import Runner, same_bytes
from xdsl_ptx.tools.splicing import Splice, splice

EXAMPLES = Path(__file__).parents[2] / "examples"
CUTS = [*map(str, range(1, 63)), "1-10", "11-12", "21-60", "1-62"]


def main() -> int:
    module = lift((EXAMPLES / "enc4.ptx").read_text(), "enc4.ptx")
    launch = dataclasses.replace(read_launch(EXAMPLES / "enc4.toml"), grid=(1, 1, 1))
    wanted = Runner().run(module, launch).buffers
    failures = 0
    for phases in sys.argv[1:] or CUTS:
        with tempfile.TemporaryDirectory() as folder:
            for name, text in cut(module, phases=phases, name="region").files.items():
                Path(folder, name).write_text(text)
            result = splice(module, Splice(recipe=Path(folder, "region.toml")))
        found = Runner().run(lift(result.text), launch).buffers
        identical = all(same_bytes(wanted[name], found[name]) for name in wanted)
        print(f"{phases}: {'identical' if identical else 'DIFFERENT'}", flush=True)
        failures += not identical
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
