"""
Every fitted number of the rewrite.

These come from timing GEMMs of many shapes on sm_90 with ptxas 13.0. They decide what is rewritten
and how it is scheduled, never whether a rewrite is legal. Columns and rows count fragments.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """What one architecture makes fast. The defaults are those of sm_90."""

    cached_instructions: int = 8192
    """About how many instructions the instruction cache holds."""
    stage_bytes: int = 20 * 1024
    """Larger stages need fewer barriers, but more registers for the loads that are under way."""

    # Registers.
    most_threads: int = 512
    """A larger block leaves each thread too few registers for wgmma."""
    row_registers: int = 80
    """The most accumulator registers in one row of a panel."""
    panel_registers: int = 128
    """The most accumulator registers in a whole panel."""
    panel_rows: int = 4
    """The most rows in a panel."""
    partial_registers: int = 48
    """The most registers that hold partial sums of widened fp8."""
    partial_registers_in_large_block: int = 24
    large_block: int = 384
    """A block of more threads than this has at most 128 registers for each."""

    # Scheduling.
    steps_in_flight: int = 8
    """The most k-steps in one commit group."""
    small_panel_registers: int = 32
    """A panel with no more accumulator registers may be issued ahead of its turn."""
    early_bias_registers: int = 24
    """The most registers of initial accumulators that are loaded a stage early."""
    longest_period: int = 6
    """The most stages in the body of a rolled loop."""
    least_rolling_saving: int = 500
    """How many instructions a rolled loop must save."""

    # The fewest columns for which staging a panel pays, by how the original loads B.
    columns_for_native_fp8: int = 2
    columns_from_shared: int = 16
    columns_from_several_loads: int = 2
    deep_panel_steps: int = 8
    """With this many k-steps, one column of B from several loads is enough."""
    columns_for_one_row: int = 4
    columns_for_several_rows: int = 8

    # The fewest MMAs in a scheduling region that pay for its barriers.
    mmas_with_prefetch: int = 8
    mmas_from_several_loads: int = 16
    mmas_from_one_load: int = 32

    # The smallest panel that pays for transposing its accumulators.
    transposed_mmas: int = 32
    transposed_rows: int = 4
    transposed_rows_for_native_fp8: int = 2
    transposed_steps: int = 16
    transposed_steps_for_costly_loads: int = 4
    """Loading A is costly if it is fp8, or takes one load for each register."""


SM90 = Target()
