"""
The `xdsl-ptx` command. Each subcommand is the module of its name, with `configure(parser)` and
`run(args) -> int`, and is imported only when it is chosen.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ..dialects.diagnostics import PtxError

COMMANDS = {
    "list": "list the kernels of a file or library",
    "launch-file": "write a launch file to fill in",
    "capture": "record the launches of a Python program on a card",
    "report": "describe what a kernel computes and where its data lies",
    "decompile": "write what a launch computes as NumPy, Triton or MLIR",
    "check": "report likely bugs",
    "run": "run a kernel on the CPU or on a card",
    "compare": "say whether two kernels give the same bytes",
    "prove": "decide whether two kernels agree for all data",
    "cut": "describe a region's interface, and export it as a function",
    "splice": "replace regions with other code",
    "optimise": "retarget GEMMs to wgmma",
    "examples": "copy the example kernels to a folder",
}

BAD_INPUT = 2
"""The exit status for errors; 1 is a command's own verdict, such as a difference."""


class _Version(argparse.Action):
    """Unlike argparse's own action, this reads the metadata only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"xdsl-ptx {version('xdsl-ptx')} (xDSL {version('xdsl')})")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] != ["capture"]:  # That command runs a user's program, which would inherit this.
        # The matrices are tiles, on which BLAS's threads cost more than they save.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = argparse.ArgumentParser(
        "xdsl-ptx", description="Read, check, port and speed up tensor-core PTX kernels."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            module = import_module(f".{name.replace('-', '_')}", __package__)
            module.configure(command)
            command.set_defaults(command=module.run)
    args = parser.parse_args(argv)
    try:
        status = args.command(args)
        sys.stdout.flush()
        return status
    except PtxError as error:
        print(error, file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(PtxError(error.strerror or str(error), error.filename), file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return BAD_INPUT
