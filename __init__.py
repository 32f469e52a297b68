"""
A decompiler and recompiler for tensor-core kernels, as an xDSL plugin.

`__all__` is the public interface; docs/embedding.md describes it. Every `xdsl-opt` imports this
file, so each name loads only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .backends.ptx import emit
    from .dialects.diagnostics import PtxError
    from .frontends.ptx import lift
    from .tools.api import launch

__all__ = ["PtxError", "emit", "launch", "lift"]

_HOMES = {
    "PtxError": "dialects.diagnostics",
    "emit": "backends.ptx",
    "launch": "tools.api",
    "lift": "frontends.ptx",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
