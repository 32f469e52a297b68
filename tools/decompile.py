"""`xdsl-ptx decompile`, and the Python call of the same name; see docs/decompile.md."""

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, get_args

from xdsl.dialects.builtin import IndexType, ModuleOp, i1
from xdsl.rewriter import InsertPoint, Rewriter

from ..analyses.ranges import next_power_of_two
from ..backends.numpy import print_numpy
from ..backends.program.assumptions import simple_assumptions
from ..backends.program.summary import summarise
from ..backends.triton import print_triton
from ..dialects import ptx, tile
from ..dialects.diagnostics import PtxError, set_source_file, source_file
from ..passes.idioms import name_idioms, simplify_for_reading
from ..passes.refit.chunks import in_chunks, is_too_large
from ..runtime.launch_file import Launch, as_launch, read_launch
from .common import load_kernel, lowered, write_atomically
from .plugins import installed_activations
from .program_check import Check, check_program, named_arguments, sample_blocks
from .raising import candidate_programs
from .run_options import stages

__all__ = ["Decompiled", "block_program", "checked_program", "decompile", "sample_blocks"]

Language: TypeAlias = Literal["numpy", "triton", "mlir"]


@dataclass(frozen=True)
class Decompiled:
    """What `decompile` made. `str()` gives its text."""

    text: str
    formula: str
    errors: dict[str, float]
    """For each output, the program's relative error against the emulator on fresh data."""
    module: ModuleOp
    """Holds the block program, a `tile.program`."""

    def __str__(self) -> str:
        return self.text


class CheckedProgram(NamedTuple):
    program: tile.ProgramOp
    check: Check


def _fix_integers(program: tile.ProgramOp, launch: Launch) -> None:
    """Make a program assume the launch's own sizes and strides."""
    body, fixed = program.body.block, simple_assumptions(program).fixed
    values = named_arguments(launch, launch.buffers)
    for name, arg in reversed(program.arguments.items()):
        if isinstance(arg.type, IndexType) and arg.uses and name not in fixed:
            test = tile.IndexOp.of([arg], [i1], tile.IndexFormula.parse(f"x0 == {values[name]}"))
            Rewriter.insert_op(
                [test, tile.AssumeOp.of([test.result], [])], InsertPoint.at_start(body)
            )


def checked_program(
    module: ModuleOp,
    launch: Launch,
    stage: Callable[[str], None] | None = None,
    *,
    for_reading: bool = False,
) -> CheckedProgram:
    """
    Raise a launch, name its idioms and check it. `stage` is told of each step as it starts. A
    program `for_reading` is simpler, and may sum in another order than the kernel.
    """
    module, stage = lowered(module), stage or (lambda _: None)
    kernel = ptx.find_entry(module, launch.entry)
    failure = None
    stage("tracing")
    for program in candidate_programs(kernel, launch):
        try:
            return _checked(kernel, program, launch, stage, for_reading)
        except PtxError as error:
            failure = error
    assert failure is not None
    raise failure


def _checked(
    kernel: ptx.FuncOp,
    program: tile.ProgramOp,
    launch: Launch,
    stage: Callable[[str], None],
    for_reading: bool,
) -> CheckedProgram:
    if file := source_file(kernel):
        set_source_file(program, file)
    stage("naming idioms")
    if for_reading:
        simplify_for_reading(program)
    name_idioms(program, installed_activations())
    stage("checking")
    check = check_program(kernel, program, launch)
    if check.resized is False:
        _fix_integers(program, launch)
    return CheckedProgram(program, check)


def block_program(module: ModuleOp, launch: Launch) -> tile.ProgramOp:
    """Return the checked program of a launch, or raise `PtxError` with the cause."""
    return checked_program(module, launch).program


def _printed(checked: CheckedProgram, launch: Launch, to: Language) -> Decompiled:
    program, check = checked
    if program.parent is not None:
        program.detach()
    module = ModuleOp([program])
    if to == "numpy":
        text = print_numpy(program, str(check))
    elif to == "triton":
        warps = next_power_of_two(-(-math.prod(launch.block) // 32))
        note = f"Its NumPy form was c{str(check)[1:]}"
        fitted, scratch = (is_too_large(program) and in_chunks(program)) or (program, 0)
        if scratch:
            note += " Its tiles would not fit an SM, and so pass through a scratch buffer."
        text = print_triton(fitted, note, plain_sums=True, warps=warps, scratch_bytes=scratch)
    else:
        text = f"// {check}\n{module!s}\n"
    return Decompiled(text, summarise(program).formula, check.errors, module)


def decompile(module: ModuleOp, launch: Launch | str | Path, to: Language = "numpy") -> Decompiled:
    """
    Return what a launch computes, as a program for one thread block. It has been checked against
    the emulator; a kernel that cannot be raised, or fails the check, is a `PtxError`.
    """
    if to not in get_args(Language):
        raise PtxError(f"the language must be 'numpy', 'triton' or 'mlir', not '{to}'")
    launch = as_launch(launch)
    return _printed(checked_program(module, launch, for_reading=to == "numpy"), launch, to)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="PTX, .mlir, or a library or other binary")
    parser.add_argument("--launch", required=True, metavar="FILE", help="the launch file (TOML)")
    parser.add_argument(
        "--to", choices=get_args(Language), help="default: numpy, or mlir for an output so named"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")


def run(args: argparse.Namespace) -> int:
    output: str | None = args.output
    to: Language = args.to or ("mlir" if Path(output or "").suffix == ".mlir" else "numpy")
    with stages("reading") as stage:
        launch = read_launch(args.launch)
        inputs = {Path(args.file).resolve(), Path(args.launch).resolve(), *launch.files}
        if output is not None and Path(output).resolve() in inputs:
            raise PtxError("the program would overwrite this input", output)
        module = load_kernel(args.file, launch.entry)
        checked = checked_program(module, launch, stage, for_reading=to == "numpy")
        text = _printed(checked, launch, to).text
    write_atomically(output, text)
    print(checked.check, file=sys.stderr)
    return 0
