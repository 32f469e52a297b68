"""Accumulator chains, the logical GEMMs that they form, and phases."""
