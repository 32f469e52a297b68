"""
`retarget-wgmma`: GEMMs on `mma.sync` become wgmma; see docs/optimise.md.

    flatten, tidy           make blocks long, and equal values one
    stretches, panels       find multiplies that can run at one point
    agreement, sources      prove that a team of warps runs them together and shares B
    transposition           turns a product round where the warps share A instead
    staging, plan, planner  lay B out in shared memory, stage by stage
    pipeline, feeds         emit the copies and multiplies, overlapped
    rolling                 rolls repeated stages up into a loop
"""

import sys
from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analyses.limits import block_shape
from ...dialects import ptx
from ...dialects.diagnostics import without_traceback
from .options import Decision, Numerics, Options, Outcome
from .retarget import retarget

__all__ = [
    "Decision",
    "Numerics",
    "Options",
    "Outcome",
    "RetargetWgmmaPass",
    "retarget",
]


@dataclass(frozen=True)
class RetargetWgmmaPass(ModulePass):
    """Retargets every kernel. Its options are those of `xdsl-ptx optimise`."""

    name = "retarget-wgmma"

    block: tuple[int, ...] = ()
    numerics: Literal["exact", "fast"] = "exact"
    shared_bytes: int | None = None
    force: bool = False
    prepare: bool = False
    explain: bool = False
    """Print what became of each GEMM to standard error."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with without_traceback():
            block = block_shape(self.block) if self.block else None
            options = Options(block, self.numerics, self.shared_bytes, self.force, self.prepare)
            for function in ptx.functions_in(op):
                if function.is_entry:
                    outcome = retarget(function, options)
                    if self.explain:
                        print(f"{function.symbol}:", *outcome.account(), sep="\n", file=sys.stderr)
