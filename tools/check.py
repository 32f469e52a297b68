"""`xdsl-ptx check`: likely bugs, with their lines; see docs/checks.md."""

import argparse
from functools import partial
from pathlib import Path

from ..analyses.checks.finding import Finding
from ..analyses.checks.near_misses import find_near_misses
from ..analyses.checks.run import find_faults
from ..analyses.idioms.results import Reading
from ..analyses.memory.kernel import KernelMemory
from ..analyses.symbolic.thread_block import Shape
from ..dialects import ptx
from ..dialects.bulk import collector_paused
from .batch import Batch
from .cli import BAD_INPUT
from .common import dimensions, load
from .plugins import installed_activations


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="PTX or .mlir files, or folders")
    parser.add_argument("--entry", help="check only this kernel")
    parser.add_argument(
        "--block", type=dimensions, metavar="X,Y,Z", help="the block's shape, if the PTX lacks it"
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def findings(kernel: KernelMemory, reading: Reading | None = None) -> list[Finding]:
    """All that `check` and `report` say of a function. A reading saves finding its idioms again."""
    misses = reading.near_misses if reading else find_near_misses(kernel, installed_activations())
    return find_faults(kernel, misses)


@collector_paused()
def _check_file(path: Path, entry: str | None, block: Shape | None) -> list[Finding]:
    module = load(path, entry)
    functions = ptx.functions_in(module) if entry is None else [ptx.find_entry(module, entry)]
    return [found for function in functions for found in findings(KernelMemory(function, block))]


def run(args: argparse.Namespace) -> int:
    batch = Batch(partial(_check_file, entry=args.entry, block=args.block), args.files)
    failed = False
    for path, found in batch:
        for finding in found:
            print(f"{path}:{finding.line}: {finding.severity}: {finding}")
            failed |= args.strict or finding.severity == "error"
    return BAD_INPUT if batch.failures else int(failed)
