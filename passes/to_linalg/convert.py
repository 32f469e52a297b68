"""The pass: which kernels and which of their ops are exported, and under what names."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolOpInterface
from xdsl.utils.hints import isa

from ...analyses.cuts.regions import Selection
from ...analyses.symbolic.addresses import Addresses
from ...dialects import ptx, tile
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import PtxError, source_file, without_traceback
from .function import Export, export_region
from .program import export_program
from .regions import find_regions


def _statements_of_phases(function: ptx.FuncOp, selection: Selection) -> tuple[int, float]:
    """A product belongs to the phase of its first multiply."""
    starts = sorted(
        (ptx.position(op).statement, phase.value.data)
        for op in function.operations()
        if isinstance(op, tile.ProductOp) and isa(phase := op.attributes.get("phase"), IntegerAttr)
    )
    chosen = [start for start, phase in starts if selection.first <= phase <= selection.last]
    if not chosen:
        numbers = ", ".join(map(str, dict.fromkeys(phase for _, phase in starts)))
        found = f"they begin in phases {numbers}" if starts else "it has none"
        message = f"no raised GEMM of '{function.symbol}' begins in {selection}: {found}"
        raise PtxError(message, source_file(function))
    following = min((start for start, _ in starts if start > chosen[-1]), default=math.inf)
    return chosen[0], following - 1 if selection.epilogue else chosen[-1]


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
    """The names of the exports join those `taken`."""
    regions = find_regions(function, _range(function, selection))
    if not regions:
        return []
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
    Replaces each PTX module by a function over tensors for each connected recognised region,
    and each block program by functions over memrefs.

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
            self._export_programs(op, selection)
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
                place = f"in {selection}" if selection else "here; has recognise-phases run?"
                message = f"nothing to export: there is no raised arithmetic {place}"
                raise PtxError(message, source_file(modules[0]))
            for function, found in exports.items():
                made = [export.function for export in found]
                Rewriter.insert_op(made, InsertPoint.before(function.module))
            for module in modules:
                Rewriter.erase_op(module, safe_erase=False)

    def _export_programs(self, module: ModuleOp, selection: Selection | None) -> None:
        for program in [op for op in module.ops if isinstance(op, tile.ProgramOp)]:
            if selection:
                raise ptx.error_at(program, "a block program is exported whole: give no range")
            kernel, taken = program.signature.data.kernel, set(_symbols_beside(program))
            stems = chain([kernel], (f"{kernel}_{number}" for number in count(1)))
            name = next(stem for stem in stems if taken.isdisjoint((stem, f"{stem}_block")))
            Rewriter.replace_op(program, export_program(program, name, f"{name}_block"), [])


def _symbols_beside(op: Operation) -> Iterator[str]:
    assert op.parent is not None
    for other in op.parent.ops:
        symbol = other.get_trait(SymbolOpInterface)
        if symbol and (name := symbol.get_sym_attr_name(other)):
            yield name.data
