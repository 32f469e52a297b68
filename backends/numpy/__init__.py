"""Prints a block program as a page of NumPy."""

from .module import print_numpy

__all__ = ["print_numpy"]
