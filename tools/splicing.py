"""The Python call behind `xdsl-ptx splice`: loads bodies, edits a copy, and checks the result."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..analyses.cuts.regions import Selection
from ..analyses.limits import Dimensions, block_shape
from ..backends.cuda_header import RETURNS_SHARED
from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..frontends.ptx import lift
from ..passes.splice.edits import Edit, apply_edits
from ..passes.splice.passes import returns_through_shared
from ..runtime import tap_dumps
from ..runtime.emulator.floats import Array
from ..runtime.launch_file import read_launch
from .common import load, lowered
from .cut import copy_of_kernel, root_of
from .nvcc import compile_to_ptx
from .recipe import Recipe, kernel_hash
from .runner import Runner
from .splice_check import Trial

TAP_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Splice:
    """One region and what takes its place. The fields are the options of `xdsl-ptx splice`."""

    phases: int | str | None = None
    statements: int | str | None = None
    lines: int | str | None = None
    epilogue: bool = False
    recipe: str | Path | None = None
    body: str | Path | None = None
    """`--with`: a `.ptx`, `.mlir` or `.cu` file."""
    inline: bool = True
    extern: str | None = None
    returns: str = "params"
    regenerate: bool = False
    tap: bool = False
    trips: int | None = None


@dataclass(frozen=True)
class Spliced:
    text: str
    notes: list[str]
    dynamic_shared_bytes: int
    """How much more a launch must give."""
    taps: dict[str, Any]
    """JSON data that describes the added buffers, for `read_taps`."""
    tapped: dict[str, Array]
    """What the taps held after the launch, if there was one."""


def splice(
    module: ModuleOp,
    *splices: Splice,
    entry: str | None = None,
    block: Dimensions | None = None,
    launch: str | Path | None = None,
    device: str | Runner = "cpu",
    prove: bool = True,
) -> Spliced:
    """
    The PTX of `module` with these regions replaced; `module` stays as it is. With a launch file,
    it is an error if the result gives other bytes than the original, and with `prove` the notes say
    whether that holds for all data.
    """
    if not splices:
        raise PtxError("name a cut: --phases, --statements, --lines or --recipe")
    module = lowered(module, keep_sources=True)
    block = None if block is None else block_shape(block)
    setup = None if launch is None else read_launch(launch)
    if setup is not None:
        if block not in (None, setup.block) or entry not in (None, setup.entry or entry):
            raise PtxError("the launch file has another block or kernel", str(launch))
        entry, block = entry or setup.entry, setup.block
    recipes = [None if each.recipe is None else Recipe.read(each.recipe) for each in splices]
    kernels = {function.symbol for function in ptx.functions_in(module)}
    entry = entry or next((r.kernel for r in recipes if r and r.kernel in kernels), None)
    original = ptx.find_entry(module, entry)
    digest = kernel_hash(original) if any(recipes) else ""
    for recipe in filter(None, recipes):
        recipe.check(original, digest)

    edits = [_edit(each, recipe, original) for each, recipe in zip(splices, recipes, strict=True)]
    if setup is None and any(edit.extern and edit.body for edit in edits):
        raise PtxError("with --extern, --with gives the function only for --launch to try")
    kernel = copy_of_kernel(module, original.symbol)
    outcome = apply_edits(kernel, edits, block)
    text = emit(root_of(kernel))
    taps, tapped = {"format": TAP_FORMAT, "taps": outcome.taps}, dict[str, Array]()
    if setup is not None:
        runner = Runner(device) if isinstance(device, str) else device
        trial = Trial(module, original.symbol, setup, runner, prove)
        outcome.notes += trial.check(edits, text, outcome)
        if outcome.taps:
            tapped = read_taps(taps, *trial.dumps)
    return Spliced(text, outcome.notes, outcome.dynamic_shared_bytes, taps, tapped)


def read_taps(taps: Mapping[str, Any], *dumps: Array | bytes) -> dict[str, Array]:
    """The registers and matrices in the buffer of each tap, by names such as `phase_8/passes`."""
    if taps.get("format") != TAP_FORMAT:
        raise PtxError(f"this release reads only taps of format {TAP_FORMAT}")
    if len(dumps) != len(taps["taps"]):
        raise PtxError(f"there are {len(taps['taps'])} taps, but {len(dumps)} dumps")
    return {
        f"{tap['name']}/{name}": array
        for tap, dump in zip(taps["taps"], dumps, strict=True)
        for name, array in tap_dumps.read_tap(tap, dump).items()
    }


def _edit(wanted: Splice, recipe: Recipe | None, kernel: ptx.FuncOp) -> Edit:
    ranges = (wanted.phases, wanted.statements, wanted.lines)
    if recipe is not None and (wanted.epilogue or any(each is not None for each in ranges)):
        raise PtxError("a recipe names its own cut")
    selection = recipe.selection if recipe else Selection.of(*ranges, wanted.epilogue)
    path = wanted.body
    if path is None and not (wanted.extern or wanted.regenerate or wanted.tap):
        if recipe is None:
            raise PtxError(f"{selection} needs one of --with, --extern, --regenerate and --tap")
        path = recipe.body
    edit = Edit(
        selection,
        regenerate=wanted.regenerate,
        extern=wanted.extern,
        inline=wanted.inline,
        shared=returns_through_shared(wanted.returns),
        name=recipe.name if recipe else None,
        tap=wanted.tap,
        trips=wanted.trips,
    )
    if path is None:
        return edit
    headers = Path(wanted.recipe or path).parent
    return dataclasses.replace(edit, body=_body(Path(path), edit, kernel, headers))


def _body(path: Path, edit: Edit, kernel: ptx.FuncOp, headers: Path) -> ptx.FuncOp:
    """The function with the cut's name, or else the only one that others can call."""
    if path.suffix == ".cu":
        macros = [RETURNS_SHARED] * edit.shared
        text = compile_to_ptx(path, kernel.module.header.data.architecture, macros, headers)
        module = lift(text, f"{path} (as PTX)")
    else:
        module = load(path)
    functions = [function for function in ptx.functions_in(module) if not function.is_entry]
    name = edit.extern or edit.identifier
    named = [function for function in functions if function.symbol == name]
    visible = [function for function in functions if function.signature.data.linkage == "visible"]
    if len(candidates := named or visible or functions) != 1:
        found = ", ".join(function.symbol for function in candidates) or "no device function"
        raise PtxError(f"expected a function named '{name}'; the file has {found}", str(path))
    return candidates[0]
