"""The pass: which kernels and which of their ops are exported, and under what names."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolOpInterface

from ...analyses.addresses import Addresses
from ...analyses.cuts import Selection
from ...analyses.phases import find_phases
from ...dialects import ptx, tile
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import PtxError, source_file, without_traceback
from ..recognise_phases import raise_function
from .function import Export, export_region
from .regions import find_regions


def _statements_of_phases(function: ptx.FuncOp, selection: Selection) -> tuple[int, float]:
    if any(isinstance(op, tile.TileOp) for op in function.operations()):
        raise PtxError(
            "a raised kernel no longer has its phases: leave out recognise-phases, or choose"
            " statements or lines",
            source_file(function),
        )
    phases = find_phases(function)
    if selection.last > len(phases):
        message = f"cannot export {selection}: '{function.symbol}' has {len(phases)} phases"
        raise PtxError(message, source_file(function))
    first, last = phases[selection.first - 1], phases[selection.last - 1]
    if not selection.epilogue:
        return first.first.statement, last.last.statement
    following = phases[selection.last :]
    return first.first.statement, following[0].first.statement - 1 if following else math.inf


def _range(function: ptx.FuncOp, selection: Selection | None) -> Callable[[Operation], bool]:
    if selection is None:
        return lambda _: True
    if selection.unit == "lines":
        return lambda op: selection.first <= ptx.position(op).line <= selection.last
    first, last = selection.first, selection.last
    if selection.unit == "phases":
        first, last = _statements_of_phases(function, selection)
    return lambda op: first <= ptx.position(op).statement <= last


def export_function(
    function: ptx.FuncOp, selection: Selection | None, taken: set[str]
) -> list[Export]:
    """Raises the function if it is not raised yet. The names of the exports join those `taken`."""
    in_range = _range(function, selection)
    raise_function(function)
    regions = find_regions(function, in_range)
    stem = f"{function.symbol}_{selection.identifier}" if selection else function.symbol

    def names() -> Iterator[str]:
        if len(regions) == 1:
            yield stem
        yield from (f"{stem}_{number}" for number in count(1))

    addresses, exports = Addresses(function), list[Export]()
    for region, name in zip(regions, (name for name in names() if name not in taken), strict=False):
        taken.add(name)
        exports.append(export_region(region, name, addresses))
    return exports


@dataclass(frozen=True)
class ConvertTileToLinalgPass(ModulePass):
    """
    Replaces each PTX module by a function over tensors for each connected recognised region.

        convert-tile-to-linalg    convert-tile-to-linalg{entry=enc4 phases="21-60"}
    """

    name = "convert-tile-to-linalg"

    entry: str | None = None
    phases: int | str | None = None
    statements: int | str | None = None
    lines: int | str | None = None
    epilogue: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with without_traceback(), collector_paused():
            ranges = self.phases, self.statements, self.lines
            ranged = self.epilogue or any(given is not None for given in ranges)
            selection = Selection.of(*ranges, self.epilogue) if ranged else None
            modules = ptx.modules_in(op)
            if not modules:
                return
            if self.entry is not None or selection:
                functions = [ptx.find_entry(op, self.entry)]
                modules = [functions[0].module]
            else:
                functions = ptx.functions_in(op)

            taken = {name for module in modules for name in _symbols_beside(module)}
            exports = {f: export_function(f, selection, taken) for f in functions}
            if not any(exports.values()):
                place = f"in {selection}" if selection else "in this input"
                message = f"nothing to export: no arithmetic is recognised {place}"
                raise PtxError(message, source_file(modules[0]))
            for function, found in exports.items():
                made = [export.function for export in found]
                Rewriter.insert_op(made, InsertPoint.before(function.module))
            for module in modules:
                Rewriter.erase_op(module, safe_erase=False)


def _symbols_beside(op: Operation) -> Iterator[str]:
    assert op.parent is not None
    for other in op.parent.ops:
        symbol = other.get_trait(SymbolOpInterface)
        if symbol and (name := symbol.get_sym_attr_name(other)):
            yield name.data
