"""The two passes. Each edits one region; `xdsl-ptx splice` takes several."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analyses.cuts.regions import Selection
from ...analyses.limits import block_shape
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from ...dialects.diagnostics import PtxError, source_file, without_traceback
from ..cleanup.blocks import erase
from .edits import Edit, apply_edits


@dataclass(frozen=True)
class _RegionPass(ModulePass):
    phases: int | str | None = None
    statements: int | str | None = None
    lines: int | str | None = None
    epilogue: bool = False
    entry: str | None = None
    returns: str = "params"
    block: tuple[int, ...] = ()

    @property
    def selection(self) -> Selection:
        return Selection.of(self.phases, self.statements, self.lines, self.epilogue)

    @property
    def shape(self) -> Shape | None:
        return block_shape(self.block) if self.block else None


def returns_through_shared(returns: str) -> bool:
    if returns not in ("params", "shared"):
        raise PtxError(f"results return through 'params' or 'shared', not '{returns}'")
    return returns == "shared"


@dataclass(frozen=True)
class CutPass(_RegionPass):
    """
    Moves a region to a function of its own, and calls that.

        ptx-cut{phases=8}    ptx-cut{statements="100-180" function=activation}
    """

    name = "ptx-cut"

    function: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with without_traceback():
            shared = returns_through_shared(self.returns)
            edit = Edit(self.selection, inline=False, shared=shared, name=self.function)
            apply_edits(ptx.find_entry(op, self.entry), [edit], self.shape)


@dataclass(frozen=True)
class SplicePass(_RegionPass):
    """
    Replaces a region, or taps it. `body` names a function of the input; if that is in a module of
    its own, as after `cat kernel.ptx body.ptx`, the module is then dropped.

        ptx-splice{phases=8 body=mine}    ptx-splice{phases="21-60" regenerate=true}
    """

    name = "ptx-splice"

    body: str | None = None
    inline: bool = True
    extern: str | None = None
    regenerate: bool = False
    tap: bool = False
    trips: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with without_traceback():
            kernel = ptx.find_entry(op, self.entry)
            bodies = {f.symbol: f for f in ptx.functions_in(op) if not f.is_entry}
            if self.body is not None and self.body not in bodies:
                raise PtxError(f"there is no function '{self.body}'", source_file(op))
            body = bodies.get(self.body or "")
            edit = Edit(
                self.selection,
                body,
                self.regenerate,
                self.extern,
                self.inline,
                returns_through_shared(self.returns),
                tap=self.tap,
                trips=self.trips,
            )
            if not (edit.replaces or edit.tap) or (self.body and self.extern):
                raise PtxError("ptx-splice needs one of body, extern, regenerate and tap")
            apply_edits(kernel, [edit], self.shape)
            if body is not None and not any(f.is_entry for f in body.module.functions):
                erase(body.module)
