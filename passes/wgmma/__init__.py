"""
`retarget-wgmma`: GEMMs on `mma.sync` become wgmma; see docs/optimise.md.

    retarget                  the steps, after if-conversion and value numbering
    scheduling, panels        find MMAs that can be issued at one point
    sources, dependences      prove that a group of warps shares B, and that its loads may move
    transposition             transposes a product whose warps share A instead
    planner, plan, staging    lay B out in shared memory, stage by stage
    target, profit            the fitted numbers, and whether a rewrite pays
    pipeline, producers       emit the copies and the wgmma, overlapped
    prepack                   the kernel that lays the weights out once
    rolling                   rolls repeated stages up into a loop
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
