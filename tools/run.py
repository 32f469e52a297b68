"""`xdsl-ptx run`: run a kernel and save its outputs."""

import argparse
import sys
from dataclasses import fields, replace
from pathlib import Path
from statistics import median

from ..analyses.gemm.gemms import Step
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..runtime.emulator.floats import Array
from ..runtime.launch_file import read_launch
from ..runtime.taps import Tap, steps_in_phases
from .common import load_kernel, write_atomically
from .launch_writer import npy_bytes, write_launch
from .run_options import add_options, positive, runner_for


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="PTX, .mlir, or a library or other binary")
    add_options(parser, blocks=True)
    parser.add_argument(
        "-o", "--output", type=Path, default="out", metavar="FOLDER", help="default: out"
    )
    parser.add_argument(
        "--save-inputs",
        action="store_true",
        help="also save every buffer as it was before the run, in FOLDER/inputs",
    )
    parser.add_argument(
        "--tap",
        type=positive,
        action="append",
        metavar="PHASE",
        help="also save this phase's operands and results as matrices; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    if args.tap and args.device != "cpu":
        raise PtxError("--tap needs --device cpu")
    folder: Path = args.output
    if folder.exists() and not folder.is_dir():
        raise PtxError("the output must be a folder", str(folder))
    launch = read_launch(args.launch)
    module = load_kernel(args.file, launch.entry)
    tapped = steps_in_phases(ptx.find_entry(module, launch.entry), args.tap) if args.tap else {}
    tap = Tap([step for parts in tapped.values() for steps in parts for step in steps])
    if args.save_inputs:
        saved = folder / "inputs.toml"
        if saved.resolve() == Path(args.launch).resolve():
            raise PtxError("this input would be overwritten; choose another --output", str(saved))
        write_launch(launch, saved)
        print(f"{saved}: the launch, with its buffers in {folder / 'inputs'}")
    with runner_for(args) as runner:
        outcome = replace(runner, output=sys.stdout.write).run(module, launch, tap)

    arrays = {name: outcome.buffers[name] for name in outcome.outputs}
    for name, array in outcome.changed_variables.items():
        arrays[f"{name}.variable" if name in launch.buffers else name] = array
    if not arrays:
        print("warning: the kernel changed no buffer", file=sys.stderr)
    arrays |= _matrices(tap, tapped)
    paths = {name: folder / f"{name}.npy" for name in arrays}
    for path in paths.values():
        if path.resolve() in launch.files:
            raise PtxError("this input would be overwritten; choose another --output", str(path))
    for name, array in arrays.items():
        write_atomically(paths[name], npy_bytes(array))
        print(f"{paths[name]}: {array.dtype} {list(array.shape)}")
    if outcome.coverage:
        print(f"{outcome.coverage}; what the others would write keeps its initial contents")
    if times := outcome.milliseconds:
        print(f"time: {median(times):.4f} ms (median of {len(times)}, least {min(times):.4f})")
    return 0


def _matrices(tap: Tap, tapped: dict[int, list[list[Step]]]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for phase, parts in tapped.items():
        for number, steps in enumerate(parts, 1):
            stem = f"phase{phase}" + (f".gemm{number}" if len(parts) > 1 else "")
            if matrices := tap.matrices(steps):
                arrays |= {f"{stem}.{f.name}": getattr(matrices, f.name) for f in fields(matrices)}
            else:
                print(f"warning: no thread ran {stem}", file=sys.stderr)
    return arrays
