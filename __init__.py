"""
A decompiler and recompiler for tensor-core kernels, as an xDSL plugin.

`__all__` is the public interface; docs/embedding.md describes it. Every `xdsl-opt` imports this
file, so each name loads only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .analyses.idioms.functions import Activation
    from .backends.ptx import emit
    from .dialects.diagnostics import PtxError
    from .dialects.ptx import PTX
    from .dialects.tile import TILE
    from .passes.lowering.lower_tiles import LowerTilesPass
    from .passes.raising.recognise_phases import RecognisePhasesPass
    from .passes.splice import CutPass, SplicePass
    from .passes.to_linalg import ConvertTileToLinalgPass
    from .passes.wgmma import RetargetWgmmaPass
    from .runtime.arguments import Pointer, Surface, TensorMap, Texture
    from .runtime.launch_file import read_launch
    from .tools.api import launch, lift
    from .tools.capture import capture
    from .tools.check import check
    from .tools.cut import cut
    from .tools.decompile import decompile
    from .tools.launch_file import launch_file
    from .tools.list import list_kernels
    from .tools.optimise import optimise
    from .tools.prove import prove
    from .tools.report import report
    from .tools.splicing import Splice, read_taps, splice

__all__ = [
    "PTX",
    "TILE",
    "Activation",
    "ConvertTileToLinalgPass",
    "CutPass",
    "LowerTilesPass",
    "Pointer",
    "PtxError",
    "RecognisePhasesPass",
    "RetargetWgmmaPass",
    "Splice",
    "SplicePass",
    "Surface",
    "TensorMap",
    "Texture",
    "capture",
    "check",
    "cut",
    "decompile",
    "emit",
    "launch",
    "launch_file",
    "lift",
    "list_kernels",
    "optimise",
    "prove",
    "read_launch",
    "read_taps",
    "report",
    "splice",
]

_EXPORTS = {
    "analyses.idioms.functions": ("Activation",),
    "backends.ptx": ("emit",),
    "dialects.diagnostics": ("PtxError",),
    "dialects.ptx": ("PTX",),
    "dialects.tile": ("TILE",),
    "passes.lowering.lower_tiles": ("LowerTilesPass",),
    "passes.raising.recognise_phases": ("RecognisePhasesPass",),
    "passes.wgmma": ("RetargetWgmmaPass",),
    "passes.splice": ("CutPass", "SplicePass"),
    "passes.to_linalg": ("ConvertTileToLinalgPass",),
    "runtime.arguments": ("Pointer", "Surface", "TensorMap", "Texture"),
    "runtime.launch_file": ("read_launch",),
    "tools.api": ("launch", "lift"),
    "tools.capture": ("capture",),
    "tools.check": ("check",),
    "tools.cut": ("cut",),
    "tools.decompile": ("decompile",),
    "tools.launch_file": ("launch_file",),
    "tools.list": ("list_kernels",),
    "tools.optimise": ("optimise",),
    "tools.prove": ("prove",),
    "tools.report": ("report",),
    "tools.splicing": ("Splice", "read_taps", "splice"),
}


def __getattr__(name: str) -> object:
    # `list` is the command's own name, but `import *` must not hide the builtin with it.
    name = "list_kernels" if name == "list" else name
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
