"""`xdsl-ptx report`, and the Python call of the same name."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..analyses.gemm.phases import is_multiply
from ..analyses.limits import block_shape
from ..analyses.symbolic.thread_block import Shape
from ..backends.report.describe import describe
from ..backends.report.descriptor import Kernel, Program, Report
from ..backends.report.program import launch_names
from ..backends.report.render import SUFFIXES, render
from ..dialects import ptx, tile
from ..dialects.bulk import collector_paused
from ..dialects.diagnostics import PtxError
from ..frontends.ptx import lift
from .batch import Batch
from .cli import BAD_INPUT
from .common import dimensions, load, read_text, write_atomically
from .recognition import recognise_functions

if TYPE_CHECKING:
    from ..runtime.launch_file import Launch


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="FILE", help="PTX, .mlir, or a folder of PTX")
    parser.add_argument("--entry", help="only this kernel")
    parser.add_argument("--block", type=dimensions, metavar="X,Y,Z", help="the block's size")
    parser.add_argument(
        "--launch", metavar="FILE", help="a launch file (TOML): also say what the launch computes"
    )
    parser.add_argument(
        "--format", choices=SUFFIXES, help="by default that of the output's suffix, or else text"
    )
    parser.add_argument(
        "--brief", action="store_true", help="only findings, phases, GEMMs and idioms"
    )
    parser.add_argument("--unfold", action="store_true", help="give each repeat its own row")
    parser.add_argument(
        "-o", "--output", help="a file for all kernels, or FOLDER/ for one report per input"
    )


def report(
    source: str | ModuleOp,
    entry: str | None = None,
    block: int | Sequence[int] | None = None,
    *,
    launch: "Launch | str | Path | None" = None,
) -> dict[str, Any]:
    """
    The JSON descriptor of PTX text or of a module, which stays unchanged, as Python data. With a
    launch, it describes that kernel, and the program that it computes.
    """
    module = lift(source) if isinstance(source, str) else source
    shape = None if block is None else block_shape(block)
    if launch is None:
        kernels = describe_module(module, entry, shape)
    else:
        kernels = describe_launch(module, _launch(launch, entry, shape))
    with collector_paused():
        return json.loads(render(Report(schema=1, kernels=kernels), "json"))


def _chosen(module: ModuleOp, entry: str | None) -> list[ptx.FuncOp]:
    functions = ptx.functions_in(module)
    if entry is not None:
        return [f for f in functions if f.symbol == entry] or [ptx.find_entry(module, entry)]
    return [f for f in functions if f.is_entry or any(map(_multiplies, f.walk()))] or functions


def _multiplies(op: Operation) -> bool:
    return is_multiply(op) or isinstance(op, tile.ProductOp)


def describe_module(
    module: ModuleOp, entry: str | None = None, block: Shape | None = None
) -> tuple[Kernel, ...]:
    with collector_paused():
        functions = recognise_functions(module, partial(_chosen, entry=entry), block)
        return tuple(
            describe(f.memory, f.raised, f.reading, f.findings(), not f.calls_mma)
            for f in functions
        )


def _launch(given: "Launch | str | Path", entry: str | None, block: Shape | None) -> "Launch":
    from ..runtime.launch_file import as_launch  # It loads the emulator, which is slow.

    return as_launch(given, entry, block)


def describe_launch(
    module: ModuleOp, launch: "Launch", stage: Callable[[str], None] | None = None
) -> tuple[Kernel, ...]:
    """A launch that cannot be decompiled still gets the rest of its report."""
    from ..backends.numpy import print_numpy
    from ..backends.program.summary import summarise
    from .decompile import checked_program

    (kernel,) = describe_module(module, ptx.find_entry(module, launch.entry).symbol, launch.block)
    kernel = replace(kernel, launch_names=launch_names(kernel, launch.names))
    try:
        program, check = checked_program(module, launch, stage, for_reading=True)
    except PtxError as error:
        cause = f"line {error.line}: {error.message}" if error.line else error.message
        return (replace(kernel, program_error=cause),)
    found, numpy = summarise(program), print_numpy(program, str(check))
    described = Program(found.formula, found.gemms, found.idioms, found.buffers, numpy)
    return (replace(kernel, program=described),)


class _Described(NamedTuple):
    kernels: tuple[Kernel, ...]
    source: str | None
    """The PTX, if the page is to show it."""


def _describe_file(
    entry: str | None, block: Shape | None, launch_file: str | None, form: str, path: Path
) -> _Described:
    launch = None if launch_file is None else _launch(launch_file, entry, block)
    entry = launch.entry if launch else entry
    source = read_text(path, entry) if form == "html" and path.suffix != ".mlir" else None
    module = load(path, entry, keep_tiles=True) if source is None else lift(source, str(path))
    if launch is None:
        kernels = describe_module(module, entry, block)
    else:
        from .run_options import stages

        with stages("reading") as stage:
            kernels = describe_launch(module, launch, stage)
    kernels = tuple(replace(kernel, file=str(path)) for kernel in kernels)
    if not kernels:
        print(f"{path}: note: there is no kernel or function to report", file=sys.stderr)
    return _Described(kernels, source if kernels else None)


def run(args: argparse.Namespace) -> int:
    output: str | None = args.output
    suffix = Path(output or "").suffix.lower()
    form = args.format or next((f for f in SUFFIXES if SUFFIXES[f] == suffix), "text")

    def rendered(*files: _Described) -> str:
        whole = Report(schema=1, kernels=tuple(k for file in files for k in file.kernels))
        sources = {file.kernels[0].file: file.source for file in files if file.source is not None}
        text = render(
            whole, form, folded=not args.unfold, brief=args.brief, sources=sources, entry=args.entry
        )
        return text.encode(errors="replace").decode()  # A file's name need not be UTF-8.

    batch = Batch(partial(_describe_file, args.entry, args.block, args.launch, form), args.inputs)
    if output is None and form in ("text", "markdown"):
        for number, (_, file) in enumerate(batch):
            write_atomically(None, "\n" * bool(number and file.kernels) + rendered(file))
    elif output is not None and (output.endswith(("/", os.sep)) or Path(output).is_dir()):
        targets = _targets(batch.files, Path(output), SUFFIXES[form])
        for path, file in batch:
            write_atomically(targets[path], rendered(file))
    else:
        if output is not None and Path(output).resolve() in map(Path.resolve, batch.files):
            raise PtxError("the report would overwrite this input", output)
        if files := [file for _, file in batch]:
            write_atomically(output, rendered(*files))
    return BAD_INPUT if batch.failures else 0


def _targets(files: Sequence[Path], folder: Path, suffix: str) -> dict[Path, Path]:
    """The inputs' tree again under `folder`, so that equal names do not collide."""
    whole = {path: Path(os.path.abspath(path)) for path in files}
    root = os.path.commonpath([path.parent for path in whole.values()]) if files else ""
    return {path: folder / f"{whole[path].relative_to(root)}{suffix}" for path in files}
