"""
Whether a legal rewrite would pay. The limits come from timing GEMMs of many shapes on sm_90.

Staging costs a copy and a barrier. It pays most where the original fetches B in small pieces, or
unpacks it from fp8 in each warp; it pays least where each warp already uses one wide load often.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...dialects import ptx
from ...dialects.fragments import FP8
from .options import Numerics, Refusal
from .panels import Panel
from .sources import Recipe


def check_panel(panel: Panel, recipe: Recipe, from_shared: bool, numerics: Numerics) -> None:
    """`recipe` is that of one of the panel's B fragments."""
    fp8 = panel.multiply.b_type in FP8
    if fp8 and numerics == "fast":
        least = 2
    elif from_shared:
        if not fp8:
            raise Refusal("would not pay: B is in shared memory already, and would be copied")
        least = 16
    elif len(recipe.loads) > 1:
        least = 1 if panel.steps >= 8 else 2
    else:
        least = 4 if len(panel.rows) == 1 else 8
    if panel.columns < least:
        width = 8 * panel.columns
        raise Refusal(f"would not pay: only {width} columns can be multiplied at once")


def check_stretch(panels: Sequence[Panel], recipe: Recipe, looks_ahead: bool) -> None:
    count = sum(len(panel.ops) for panel in panels)
    if count < (8 if looks_ahead else 16 if len(recipe.loads) > 1 else 32):
        raise Refusal(f"would not pay: only {count} multiplies lie between barriers or branches")


def transposing_pays(panel: Panel, numerics: Numerics) -> bool:
    """The warps' rows become wgmma's columns, and each accumulator is transposed once or twice."""
    fp8 = panel.multiply.b_type in FP8
    rows = 2 if fp8 and numerics == "fast" else 4
    in_pieces = len({x.owner for x in panel.ops[0].a if isinstance(x, SSAValue)}) == 4
    steps = 4 if fp8 or in_pieces else 16
    return len(panel.rows) >= rows and panel.steps >= steps and len(panel.ops) >= 32


def partial_registers(threads: int) -> int:
    """A block of more than 384 threads has at most 128 registers for each."""
    return 48 if threads <= 384 else 24


def outgrows_instruction_cache(function: ptx.FuncOp) -> bool:
    """Hopper's holds about this many instructions."""
    return sum(len(block.ops) for block in function.body.blocks) > 8192
