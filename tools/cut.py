"""`xdsl-ptx cut`: a region's interface, and a starting point for replacing it."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..analyses.cuts.regions import Selection
from ..analyses.limits import Dimensions, block_shape
from ..backends.cuda_header import cuda_header
from ..backends.cut_report import as_text, describe
from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.bulk import collector_paused
from ..dialects.diagnostics import PtxError
from ..passes.splice.edits import check_name
from ..passes.splice.isolate import isolate
from ..passes.splice.outline import outline
from .common import dimensions, load_kernel, lowered, read_text, write_atomically
from .recipe import kernel_hash, recipe_text


@dataclass(frozen=True)
class Cut:
    interface: dict[str, Any]
    """What `--format json` prints."""
    files: dict[str, str]
    """By name, the text of the `.ptx` body, the `.cuh` header and the `.toml` recipe."""

    def __str__(self) -> str:
        return as_text(self.interface)


def copy_of_kernel(module: ModuleOp, entry: str | None) -> ptx.FuncOp:
    """In a copy of its whole module."""
    with collector_paused():
        return ptx.find_entry(lowered(module).clone(), entry)


def root_of(kernel: ptx.FuncOp) -> ModuleOp:
    root = kernel.module.parent_op()
    assert isinstance(root, ModuleOp)
    return root


@collector_paused()
def cut(
    module: ModuleOp,
    *,
    phases: int | str | None = None,
    statements: int | str | None = None,
    lines: int | str | None = None,
    epilogue: bool = False,
    entry: str | None = None,
    block: Dimensions | None = None,
    name: str | None = None,
) -> Cut:
    """Describes and exports a region, named by a number or a range such as `"21-60"`."""
    selection = Selection.of(phases, statements, lines, epilogue)
    check_name(name := name or selection.identifier)
    kernel = copy_of_kernel(module, entry)
    digest = kernel_hash(kernel)
    (interface,) = isolate(kernel, [selection])
    description = describe(interface, name, None if block is None else block_shape(block))
    body = emit(outline(interface, name).module)
    if selection.unit == "lines":
        # The hash does not cover the layout of the file.
        selection = Selection("statements", *description["statements"])
    comment = "".join(f"// {line}\n" for line in as_text(description).splitlines())
    files = {
        f"{name}.ptx": f"{comment}\n{body}",
        f"{name}.cuh": cuda_header(description),
        f"{name}.toml": recipe_text(kernel.symbol, digest, name, selection),
    }
    return Cut(description, files)


RANGES = {
    "phases": "from the first multiply of a phase to the last of another: 8, or 21-60",
    "statements": "instructions and labels, counted from 1 in the kernel",
    "lines": "the statements that begin in these lines of the file",
}
EPILOGUE = "with --phases, take the last phase's epilogue too"


def add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a .ptx or .mlir file")
    parser.add_argument("--entry", help="the kernel, if the file has several")
    parser.add_argument("--block", type=dimensions, metavar="X,Y,Z", help="the block's shape")


def configure(parser: argparse.ArgumentParser) -> None:
    add_kernel_arguments(parser)
    region = parser.add_mutually_exclusive_group(required=True)
    for unit, summary in RANGES.items():
        region.add_argument(f"--{unit}", metavar="A[-B]", help=summary)
    parser.add_argument("--epilogue", action="store_true", help=EPILOGUE)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write NAME.ptx, NAME.cuh and NAME.toml"
    )
    parser.add_argument("--name", help="of the function and its files; by default as in phase_8")
    parser.add_argument("--force", action="store_true", help="overwrite files that differ")


def run(args: argparse.Namespace) -> int:
    options = {key: getattr(args, key) for key in (*RANGES, "epilogue", "entry", "block", "name")}
    found = cut(load_kernel(args.input, args.entry), **options)
    if args.output is not None:
        files = {args.output / name: text for name, text in found.files.items()}
        for path, text in files.items():
            if path.exists() and read_text(path) != text and not args.force:
                raise PtxError("this file exists and differs; --force overwrites it", str(path))
        for path, text in files.items():
            write_atomically(path, text)
        print(f"wrote {', '.join(map(str, files))}", file=sys.stderr)
    as_json = json.dumps(found.interface, indent=2) + "\n"
    write_atomically(None, as_json if args.format == "json" else str(found))
    return 0
