"""`convert-tile-to-linalg`: recognised regions as functions over tensors, in upstream dialects."""

from .convert import ConvertTileToLinalgPass

__all__ = ["ConvertTileToLinalgPass"]
