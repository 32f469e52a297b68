"""`xdsl-ptx check`: likely bugs, with their lines; see docs/checks.md."""

import argparse
from functools import partial
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ..analyses.checks.finding import Finding
from ..analyses.symbolic.thread_block import Shape
from ..dialects import ptx
from ..dialects.bulk import collector_paused
from .batch import Batch
from .cli import BAD_INPUT
from .common import dimensions, load
from .recognition import recognise_functions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="PTX or .mlir files, or folders")
    parser.add_argument("--entry", help="check only this kernel")
    parser.add_argument(
        "--block", type=dimensions, metavar="X,Y,Z", help="the block's shape, if the PTX lacks it"
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


@collector_paused()
def _check_file(path: Path, entry: str | None, block: Shape | None) -> list[Finding]:
    def choose(module: ModuleOp) -> list[ptx.FuncOp]:
        return ptx.functions_in(module) if entry is None else [ptx.find_entry(module, entry)]

    functions = recognise_functions(load(path, entry, keep_tiles=True), choose, block)
    # A fault in a called function is found there and again wherever it is inlined.
    return list(dict.fromkeys(found for function in functions for found in function.findings()))


def run(args: argparse.Namespace) -> int:
    batch = Batch(partial(_check_file, entry=args.entry, block=args.block), args.files)
    failed = False
    for path, found in batch:
        for finding in found:
            print(f"{path}:{finding.line}: {finding.severity}: {finding}")
            failed |= args.strict or finding.severity == "error"
    return BAD_INPUT if batch.failures else int(failed)
