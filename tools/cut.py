"""`xdsl-ptx cut`: a region's interface, and a starting point for replacing it."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..analyses.cuts.interface import Interface
from ..analyses.cuts.meanings import Meanings
from ..analyses.cuts.regions import Selection, split_phases
from ..analyses.gemm.phases import is_multiply
from ..analyses.limits import Dimensions, block_shape
from ..analyses.symbolic.addresses import Addresses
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
    """Return the kernel in a lowered copy of its whole module."""
    with collector_paused():
        return ptx.find_entry(lowered(module, keep_sources=True).clone(), entry)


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
    return next(_cuts(module, [selection], entry, block, name))


def _cuts(
    module: ModuleOp,
    selections: Sequence[Selection],
    entry: str | None,
    block: Dimensions | None,
    name: str | None,
) -> Iterator[Cut]:
    if name:
        check_name(name)
    kernel = copy_of_kernel(module, entry)
    digest = kernel_hash(kernel)
    interfaces = isolate(kernel, selections)
    meanings = Meanings(kernel)
    addresses = Addresses(kernel, None if block is None else block_shape(block))
    for selection, interface in zip(selections, interfaces, strict=True):
        description = describe(interface, name or selection.identifier, meanings, addresses)
        yield _exported(interface, description, digest)


def _exported(interface: Interface, description: dict[str, Any], digest: str) -> Cut:
    name, selection = description["name"], interface.region.selection
    body = emit(outline(interface, name).module)
    if selection.unit == "lines":
        # The hash does not cover the layout of the file.
        selection = Selection("statements", *description["statements"])
    comment = "".join(f"// {line}\n" for line in as_text(description).splitlines())
    files = {
        f"{name}.ptx": f"{comment}\n{body}",
        f"{name}.cuh": cuda_header(description),
        f"{name}.toml": recipe_text(description["kernel"], digest, name, selection),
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
        sets = "; a set such as 21,23..59 is a cut for each" * (unit == "phases")
        region.add_argument(f"--{unit}", metavar="A[-B]", help=summary + sets)
    parser.add_argument("--epilogue", action="store_true", help=EPILOGUE)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write NAME.ptx, NAME.cuh and NAME.toml"
    )
    parser.add_argument("--name", help="of the function and its files; by default as in phase_8")
    parser.add_argument("--force", action="store_true", help="overwrite files that differ")


@collector_paused()
def run(args: argparse.Namespace) -> int:
    ranges = [None] if args.phases is None else split_phases(args.phases)
    selections = [Selection.of(each, args.statements, args.lines, args.epilogue) for each in ranges]
    if args.name and len(selections) > 1:
        raise PtxError(f"--name names one cut, but phases {args.phases} are {len(selections)}")
    module = load_kernel(args.input, args.entry, keep_tiles=True)
    cuts = list(_cuts(module, selections, args.entry, args.block, args.name))
    callees = (f for f in ptx.functions_in(module) if not f.is_entry)
    if args.phases and any(is_multiply(op) for f in callees for op in f.operations()):
        print("note: unlike a report, `cut` counts no phases in called functions", file=sys.stderr)
    if args.output is not None:
        files = {args.output / name: text for each in cuts for name, text in each.files.items()}
        for path, text in files.items():
            if path.exists() and read_text(path) != text and not args.force:
                raise PtxError("this file exists and differs; --force overwrites it", str(path))
        for path, text in files.items():
            write_atomically(path, text)
        print(f"wrote {', '.join(map(str, files))}", file=sys.stderr)
    data = [each.interface for each in cuts] if len(cuts) > 1 else cuts[0].interface
    as_json = json.dumps(data, indent=2) + "\n"
    write_atomically(None, as_json if args.format == "json" else "\n".join(map(str, cuts)))
    return 0
