"""Runs a splice against the original and, if they differ, finds the cut and the output at fault."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp

from ..analyses.ranges import align
from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError, source_file
from ..frontends.ptx import lift
from ..passes.splice.edits import Edit, Outcome, apply_edits
from ..runtime.emulator.floats import Array
from ..runtime.launch_file import Launch
from ..runtime.tap_dumps import Tap, read_tap, tap_buffer
from .comparison import compare
from .cut import copy_of_kernel, root_of
from .prove import try_proof
from .runner import Runner

_RESULT = "<spliced kernel>"
_LISTED = 4
_Taps = list[tuple[Tap, dict[str, Array]]]


class SpliceMismatch(PtxError):
    """The spliced kernel does not do what the original does."""


@dataclass
class Trial:
    module: ModuleOp
    entry: str
    setup: Launch
    runner: Runner
    proves: bool = True
    dumps: list[Array] = field(default_factory=list[Array])
    """What the taps that were asked for held."""

    def check(self, edits: Sequence[Edit], text: str, outcome: Outcome) -> list[str]:
        """Returns notes for the user."""
        notes = [
            f"the call to {edit.extern} was tried with "
            + (
                f"the function in {source_file(edit.body)}"
                if edit.body
                else "the region's own code"
            )
            for edit in edits
            if edit.extern
        ]
        if notes:
            edits = [
                dataclasses.replace(edit, extern=None, inline=False) if edit.extern else edit
                for edit in edits
            ]
            kernel, outcome = self._edited(edits)
            text = emit(root_of(kernel))
        wanted = self._tapped([Edit(edit.selection, tap=True, trips=edit.trips) for edit in edits])

        # What is compared is the text that will be written.
        result, setup = lift(text, _RESULT), self._setup(outcome)
        try:
            comparison = compare(self._taking_taps(result, outcome), result, setup, self.runner)
        except PtxError as error:
            if error.file != _RESULT:
                raise
            statement = text.splitlines()[error.line - 1].strip()
            message = f"the spliced kernel fails at '{statement}': {error.message}"
            raise SpliceMismatch(f"{self._names(edits)}: {message}") from None
        if not comparison.identical:
            raise SpliceMismatch(f"{self._blame(edits, wanted)}\n{comparison}")
        if outcome.taps:
            self.dumps = self._run(result, outcome)
        for tap, dump in zip(outcome.taps, self.dumps, strict=True):
            if (most := int(read_tap(tap, dump)["passes"].max())) > tap["trips"]:
                kept = f"the first {tap['trips']} of {most} passes"
                notes.append(f"warning: the tap of {tap['cut']} holds only {kept}; see --trips")
        unreached = [
            f"warning: no thread of this launch comes through {tap['cut']}, so that was not tested"
            for tap, found in wanted
            if not found["passes"].any()
        ]
        proof = self._prove(result, setup, outcome)
        return [*notes, *str(comparison).splitlines(), proof, *unreached]

    def _prove(self, result: ModuleOp, setup: Launch, outcome: Outcome) -> str:
        if not self.proves:
            return "only compared, as asked"
        if outcome.taps:
            return "only compared: where a tap stores depends on what its buffer holds"
        proof = try_proof(self.module, result, setup, self.runner)
        return f"warning: {proof.summary}" if proof.witness else proof.summary

    def _edited(self, edits: Sequence[Edit]) -> tuple[ptx.FuncOp, Outcome]:
        kernel = copy_of_kernel(self.module, self.entry)
        return kernel, apply_edits(kernel, edits, self.setup.block)

    def _setup(self, outcome: Outcome) -> Launch:
        setup = self.setup
        buffers = [tap_buffer(tap, setup.grid, setup.block) for tap in outcome.taps]
        return dataclasses.replace(
            setup,
            entry=self.entry,
            args=[*setup.args, *buffers],
            shared_bytes=align(setup.shared_bytes, 4) + outcome.dynamic_shared_bytes,
        )

    def _taking_taps(self, result: ModuleOp, outcome: Outcome) -> ModuleOp:
        """The original, with parameters for the taps that it ignores, so that one launch fits."""
        if not outcome.taps:
            return self.module
        kernel = copy_of_kernel(self.module, self.entry)
        kernel.inputs = ArrayAttr(ptx.find_entry(result, self.entry).inputs)
        return root_of(kernel)

    def _run(self, module: ModuleOp, outcome: Outcome) -> list[Array]:
        """The taps' buffers."""
        setup = self._setup(outcome)
        added = setup.args[len(self.setup.args) :]
        taps = {f"tap {n}": array for n, array in enumerate(added) if isinstance(array, np.ndarray)}
        setup = dataclasses.replace(setup, buffers=setup.buffers | taps)
        buffers = dataclasses.replace(self.runner, repeat=0).run(module, setup).buffers
        return [buffers[name] for name in taps]

    def _tapped(self, edits: Sequence[Edit]) -> _Taps:
        kernel, outcome = self._edited([dataclasses.replace(edit, tap=True) for edit in edits])
        dumps = self._run(root_of(kernel), outcome)
        return [(tap, read_tap(tap, dump)) for tap, dump in zip(outcome.taps, dumps, strict=True)]

    def _names(self, edits: Sequence[Edit]) -> str:
        return ", ".join(str(edit.selection) for edit in edits)

    def _blame(self, edits: Sequence[Edit], wanted: _Taps) -> str:
        """The first cut whose outputs differ."""
        pairs = zip(wanted, self._tapped(edits), strict=True)
        for (tap, right), (_, found) in sorted(pairs, key=lambda pair: pair[0][0]["statement"]):
            wrong = [r for r in tap["registers"] if (right[r["name"]] != found[r["name"]]).any()]
            if not wrong:
                continue
            name = wrong[0]["name"]
            trip, thread = (int(n) for n in np.argwhere(right[name] != found[name])[0])
            block, within = divmod(thread, len(right["passes"]) // int(np.prod(self.setup.grid)))
            place = f"block {block}, thread {within}" + f", pass {trip}" * (tap["trips"] > 1)
            lines = [
                f"{tap['cut']} gives wrong results in {len(wrong)} of its "
                f"{len(tap['registers'])} outputs",
                *(f"  {register['name']}: {register['meaning']}" for register in wrong[:_LISTED]),
                *["  ..."] * (len(wrong) > _LISTED),
                f"in {place}, {name} is {found[name][trip, thread]:#x} "
                f"and should be {right[name][trip, thread]:#x}",
            ]
            return "\n".join(lines)
        return (
            f"the splice of {self._names(edits)} changes the kernel's results; the outputs that "
            "were tapped are right, so look at what it writes to memory, or at later passes"
        )
