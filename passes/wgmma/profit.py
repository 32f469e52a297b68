"""
Decides whether a legal rewrite would pay, by the thresholds of the target description.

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
from .sources import FragmentSlice
from .target import SM90


def check_panel(
    panel: Panel, b_slice: FragmentSlice, from_shared: bool, numerics: Numerics
) -> None:
    """Refuse a panel that is too narrow to pay. `b_slice` computes one of its B fragments."""
    fp8 = panel.multiply.b_type in FP8
    if fp8 and numerics == "fast":
        least = SM90.columns_for_native_fp8
    elif from_shared:
        if not fp8:
            raise Refusal("would not pay: B is in shared memory already, and would be copied")
        least = SM90.columns_from_shared
    elif len(b_slice.loads) > 1:
        least = 1 if panel.steps >= SM90.deep_panel_steps else SM90.columns_from_several_loads
    else:
        least = SM90.columns_for_one_row if len(panel.rows) == 1 else SM90.columns_for_several_rows
    if panel.columns < least:
        width = 8 * panel.columns
        raise Refusal(f"would not pay: only {width} columns can be multiplied at once")


def check_region(panels: Sequence[Panel], b_slice: FragmentSlice, prefetches: bool) -> None:
    count = sum(len(panel.ops) for panel in panels)
    least = SM90.mmas_from_several_loads if len(b_slice.loads) > 1 else SM90.mmas_from_one_load
    if count < (SM90.mmas_with_prefetch if prefetches else least):
        raise Refusal(f"would not pay: only {count} multiplies lie between barriers or branches")


def transposing_pays(panel: Panel, numerics: Numerics) -> bool:
    """Return whether the panel is large enough to pay for transposing its accumulators."""
    fp8 = panel.multiply.b_type in FP8
    native = fp8 and numerics == "fast"
    rows = SM90.transposed_rows_for_native_fp8 if native else SM90.transposed_rows
    in_pieces = len({x.owner for x in panel.ops[0].a if isinstance(x, SSAValue)}) == 4
    steps = SM90.transposed_steps_for_costly_loads if fp8 or in_pieces else SM90.transposed_steps
    return (
        len(panel.rows) >= rows and panel.steps >= steps and len(panel.ops) >= SM90.transposed_mmas
    )


def partial_registers(threads: int) -> int:
    """Return how many registers may hold partial sums in a block of this size."""
    large = threads > SM90.large_block
    return SM90.partial_registers_in_large_block if large else SM90.partial_registers


def outgrows_instruction_cache(function: ptx.FuncOp) -> bool:
    return sum(len(block.ops) for block in function.body.blocks) > SM90.cached_instructions
