"""Prints a block program as a Triton kernel."""

from .module import print_triton

__all__ = ["print_triton"]
