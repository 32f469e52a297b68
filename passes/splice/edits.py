"""Makes all the edits of one kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xdsl.ir import Block, Operation, Region, SSAValue

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.cuts.interface import Interface
from ...analyses.cuts.meanings import Meanings
from ...analyses.cuts.regions import Selection
from ...analyses.symbolic.thread_block import Shape, ThreadBlock
from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import PtxError
from ..cleanup.symbols import declare_before, declared_name, free_prefix, rename
from ..lowering.lower_tiles import lower_function
from ..raising.recognise_phases import raise_function
from . import convention
from .inline import inline
from .isolate import isolate
from .outline import outline
from .replace import Replacement, Substitute, call
from .scratch import Scratch, generic_pointer, load_words
from .symbols import import_function
from .tap import add_tap

LOOP_TRIPS = 8
"""What a tap in a loop has room for, unless it is told."""
MAX_TRIPS = 1 << 16


@dataclass(frozen=True)
class Edit:
    """A region and what takes its place. Without a body or `extern`, that is its own code."""

    selection: Selection
    body: ptx.FuncOp | None = None
    regenerate: bool = False
    extern: str | None = None
    """With this, a body is only the stand-in that a trial runs."""
    inline: bool = True
    shared: bool = False
    """Whether a call returns its results through scratch memory."""
    name: str | None = None
    tap: bool = False
    trips: int | None = None

    def __post_init__(self) -> None:
        if self.regenerate and (self.body is not None or self.extern is not None):
            raise PtxError(f"{self.selection} can have only one replacement")
        if self.shared and self.inline and self.extern is None:
            raise PtxError("only a call returns through shared memory: add --extern or --no-inline")
        if self.trips is not None and not (self.tap and 1 <= self.trips <= MAX_TRIPS):
            raise PtxError(f"--trips goes with --tap, and is 1 to {MAX_TRIPS}")
        for name in (self.extern, self.name):
            if name is not None:
                check_name(name)

    @property
    def identifier(self) -> str:
        return self.name or self.selection.identifier

    @property
    def replaces(self) -> bool:
        return bool(self.body or self.regenerate or self.extern or not self.inline)


@dataclass
class Outcome:
    notes: list[str] = field(default_factory=list[str])
    dynamic_shared_bytes: int = 0
    taps: list[dict[str, Any]] = field(default_factory=list[dict[str, Any]])


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,200}|_\w{1,200}", name, re.ASCII):
        raise PtxError(f"'{name}' cannot name a function in both PTX and CUDA")


def apply_edits(kernel: ptx.FuncOp, edits: Sequence[Edit], block: Shape | None = None) -> Outcome:
    """Changes the kernel and its module in place; after an error they are of no use."""
    with collector_paused():
        cuts = dict(zip(isolate(kernel, [edit.selection for edit in edits]), edits, strict=True))
        outcome = Outcome()
        callees = {cut: _callee(cut, edit) for cut, edit in cuts.items() if edit.replaces}
        threads = ThreadBlock.of(kernel, block)
        shape = threads.shape if threads.is_certain else None
        outcome.notes += [
            f"{edit.selection}: {_regenerate(callees[cut], shape)}"
            for cut, edit in cuts.items()
            if edit.regenerate
        ]
        scratch = None
        if shared := [cut for cut, edit in cuts.items() if edit.shared]:
            scratch = Scratch(shared, block)
            outcome.notes.append(scratch.note)
            outcome.dynamic_shared_bytes = scratch.dynamic_bytes
        if tapped := [cut for cut, edit in cuts.items() if edit.tap]:
            meanings, flow = Meanings(kernel), ControlFlow(kernel)
            for cut in tapped:
                trips = cuts[cut].trips or (LOOP_TRIPS if flow.loop_of(cut.blocks[0]) else 1)
                outcome.taps.append(add_tap(cut, meanings, cuts[cut].identifier, trips))
        replacements = [Replacement(cut) for cut in callees]
        for replacement in replacements:
            cut = replacement.interface
            replacement.connect(_substitute(cut, cuts[cut], callees[cut], scratch))
        for replacement in replacements:
            replacement.rewire()
        for replacement in replacements:
            replacement.finish()
    return outcome


def _callee(cut: Interface, edit: Edit) -> ptx.FuncOp:
    if (name := edit.extern) is not None:
        params, returns = (
            part(cut, name, edit.shared) for part in (convention.parameters, convention.returns)
        )
        return ptx.FuncOp(ptx.Signature(name, linkage="extern"), params, returns, Region())
    if edit.body is not None:
        convention.check_signature(cut, edit.body, edit.shared)
        return edit.body
    return outline(cut, edit.identifier, edit.shared)


def _regenerate(function: ptx.FuncOp, block: Shape | None) -> str:
    """Returns a note of how much was raised; the rest stays as it was."""

    def instructions() -> set[Operation]:
        return {op for op in function.operations() if isinstance(op, ptx.InstructionOp)}

    # What passes the inputs and results has no position.
    before = {op for op in instructions() if ptx.position(op).line}
    raise_function(function, block)
    raised = before - instructions()
    lower_function(function)
    return f"regenerated {len(raised)} of {len(before)} instructions"


def _substitute(
    cut: Interface, edit: Edit, callee: ptx.FuncOp, scratch: Scratch | None
) -> Substitute:
    kernel = cut.region.function
    prefix = free_prefix(kernel, edit.identifier)
    if edit.extern is None:
        callee = import_function(callee, kernel, prefix)
        if edit.inline:
            return partial(inline, callee, prefix=prefix)
    callee = _declared(callee, kernel, prefix)

    def substitute(arguments: Sequence[SSAValue]) -> tuple[list[Block], list[SSAValue]]:
        builder = ptx.Builder()
        if scratch is None or not edit.shared:
            words = call(builder, callee, arguments, prefix)
        else:
            address = scratch.address(builder, cut)
            call(builder, callee, [*arguments, generic_pointer(builder, address)], prefix)
            words = load_words(builder, address, cut.result_words)
        return [Block(builder.ops)], words

    return substitute


def _declared(callee: ptx.FuncOp, kernel: ptx.FuncOp, prefix: str) -> ptx.FuncOp:
    """Adds the callee to the kernel's module. Several cuts may call one external function."""
    hidden = any(declared_name(op) == callee.symbol for op in kernel.operations())
    other = next((op for op in kernel.module.body.ops if declared_name(op) == callee.symbol), None)
    if callee.body.first_block is not None:
        if hidden or other is not None:
            rename(callee, {callee.symbol: prefix + callee.symbol})
    elif other is not None and not hidden and other.is_structurally_equivalent(callee):
        return callee
    elif hidden or other is not None:
        raise ptx.error_at(kernel, f"the name '{callee.symbol}' already stands for something else")
    declare_before(kernel, callee)
    return callee
