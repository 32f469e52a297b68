"""Cutting regions out of kernels, and splicing other code in; see docs/splicing.md."""

from .passes import CutPass, SplicePass

__all__ = ["CutPass", "SplicePass"]
