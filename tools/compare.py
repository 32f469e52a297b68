"""`xdsl-ptx compare`: whether two kernels give the same bytes."""

import argparse
import sys
from dataclasses import replace

from ..runtime.launch_file import read_launch
from .common import load_kernel
from .comparison import compare
from .run_options import add_options, runner_for


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", help="a .ptx or .mlir file; phases are numbered as in this one")
    parser.add_argument("second", help="the file to compare it with")
    add_options(parser, blocks=True)
    parser.epilog = "The exit status is 0 if they are identical, 1 if not, and 2 after an error."


def run(args: argparse.Namespace) -> int:
    launch = read_launch(args.launch)
    first, second = (load_kernel(path, launch.entry) for path in (args.first, args.second))
    with runner_for(args) as runner:
        comparison = compare(first, second, launch, replace(runner, output=sys.stderr.write))
    print(comparison)
    return 0 if comparison.identical else 1
