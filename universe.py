"""What xDSL's tools find through the `xdsl.universe` entry point. Nothing loads until used."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from xdsl.universe import Universe


def _lazy(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(f".{module}", __package__), name)


def _frontend(suffix: str) -> Callable[[], Any]:
    return lambda: _lazy("frontends.ptx", "frontend_for")()(suffix)


_BINARY_SUFFIXES = ("so", "a", "o", "out", "fatbin", "cubin", "dll", "exe", "obj")

UNIVERSE = Universe(
    all_dialects={"ptx": _lazy("dialects.ptx", "PTX"), "tile": _lazy("dialects.tile", "TILE")},
    all_frontends={"ptx": _lazy("frontends.ptx", "PtxFrontend")}
    | {suffix: _frontend(suffix) for suffix in _BINARY_SUFFIXES},
    all_targets={"ptx": _lazy("backends.ptx", "PtxTarget")},
    all_passes={
        "recognise-phases": _lazy("passes.raising.recognise_phases", "RecognisePhasesPass"),
        "lower-tiles": _lazy("passes.lowering.lower_tiles", "LowerTilesPass"),
        "retarget-wgmma": _lazy("passes.wgmma", "RetargetWgmmaPass"),
        "convert-tile-to-linalg": _lazy("passes.to_linalg", "ConvertTileToLinalgPass"),
        "ptx-inline": _lazy("passes.cleanup.inline", "InlinePass"),
        "name-idioms": _lazy("passes.idioms", "NameIdiomsPass"),
        "ptx-cut": _lazy("passes.splice", "CutPass"),
        "ptx-splice": _lazy("passes.splice", "SplicePass"),
    },
)
