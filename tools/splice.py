"""`xdsl-ptx splice`: replaces regions, and with a launch file checks that nothing changed."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..dialects.diagnostics import PtxError
from ..runtime.launch_file import read_launch
from .common import load_kernel, write_atomically
from .cut import EPILOGUE, RANGES, add_kernel_arguments
from .run_options import add_options, runner_for
from .splice_check import SpliceMismatch
from .splicing import Splice, splice

_NAMING = (*RANGES, "recipe")


class _OfCut(argparse.Action):
    """An option that names a region begins a new cut; the others belong to the latest."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        cuts: list[dict[str, Any]] = list(namespace.cuts)
        namespace.cuts = cuts
        if not cuts or (self.dest in _NAMING and not cuts[-1].keys().isdisjoint(_NAMING)):
            cuts.append({})
        if self.dest in cuts[-1]:
            parser.error(f"{option_string} is given twice for one cut")
        cuts[-1][self.dest] = self.const if self.nargs == 0 else values


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(cuts=())
    add_kernel_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, help="by default, standard output")
    add_options(parser, required=False)
    parser.add_argument(
        "--no-prove", action="store_true", help="with --launch, only compare the launch's data"
    )
    cuts = parser.add_argument_group(
        "cuts", "Name a region and then its replacement. Repeat both for several cuts."
    )

    def option(flag: str, summary: str, **details: Any) -> None:
        cuts.add_argument(flag, action=_OfCut, help=summary, **details)

    for unit, summary in RANGES.items():
        option(f"--{unit}", summary, metavar="A[-B]")
    option("--recipe", "a cut that 'xdsl-ptx cut -o' wrote; alone, with its body", metavar="TOML")
    option("--epilogue", EPILOGUE, nargs=0, const=True)
    option("--with", "a function in a .ptx or .cu file", dest="body", metavar="FILE")
    option("--no-inline", "call that function", dest="inline", nargs=0, const=False)
    option("--extern", "call a function that is linked later", metavar="NAME")
    option("--returns", "how a call returns its results", choices=("params", "shared"))
    option("--regenerate", "raise the region and lower it again", nargs=0, const=True)
    option("--tap", "store the region's outputs to an added buffer", nargs=0, const=True)
    option("--trips", "the passes of each thread that a tap has room for", type=int, metavar="N")


def run(args: argparse.Namespace) -> int:
    splices = [Splice(**options) for options in args.cuts]
    if any(each.tap for each in splices) and not args.output:
        raise PtxError("--tap needs -o, since it also writes a description of the buffer")
    if args.device != "cpu" and args.launch is None:
        raise PtxError("--device needs --launch")
    options = {key: getattr(args, key) for key in ("entry", "block", "launch")}
    entry = args.entry or (read_launch(args.launch).entry if args.launch else None)
    module = load_kernel(args.input, entry, keep_others=True, keep_tiles=True)
    try:
        with runner_for(args) as runner:
            result = splice(module, *splices, device=runner, prove=not args.no_prove, **options)
    except SpliceMismatch as mismatch:
        print(mismatch, "nothing was written", sep="\n", file=sys.stderr)
        return 1
    extras: dict[Path, str | bytes] = {}
    if result.taps["taps"]:
        extras[Path(args.output).with_suffix(".taps.json")] = (
            json.dumps(result.taps, indent=1) + "\n"
        )
    if result.tapped:
        np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **result.tapped)
        extras[Path(args.output).with_suffix(".taps.npz")] = archive.getvalue()
    write_atomically(args.output, result.text)
    for path, content in extras.items():
        write_atomically(path, content)
    for note in (*result.notes, *(f"wrote {path}" for path in extras)):
        print(note, file=sys.stderr)
    return 0
