"""Compiling a printed or edited Triton file to PTX for sm_90a."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..dialects.diagnostics import PtxError

INSTALL = "pip install 'xdsl-ptx[triton]'"
_MOST_SECONDS = 600


@dataclass(frozen=True)
class Compiled:
    ptx: str
    shared_bytes: int
    registers: int
    spilled_bytes: int
    types: Mapping[str, str]
    """The launch's name for each parameter, in order, with its type as Triton spells it."""
    divisors: Mapping[str, int]
    """What the code takes to divide some of the arguments."""


def has_triton() -> bool:
    return find_spec("triton") is not None


def compile_triton(source: str | Path, **options: int) -> Compiled:
    """Compile a module's text, or a file. `options` override the module's own."""
    if not has_triton():
        raise PtxError(f"compiling Triton needs: {INSTALL}")
    with tempfile.TemporaryDirectory() as folder:
        path, result = Path(folder, "rebuilt.py"), Path(folder, "result.json")
        name = str(source) if isinstance(source, Path) else None
        if isinstance(source, Path):
            path = source.resolve(strict=True)
        else:
            path.write_text(source)
        worker = [sys.executable, "-P", "-m", f"{__package__}.triton_worker"]
        try:
            done = subprocess.run(
                [*worker, path, json.dumps(options), result],
                capture_output=True,
                timeout=_MOST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise PtxError(f"Triton did not finish in {_MOST_SECONDS} seconds", name) from None
        if not result.exists():
            raise PtxError(f"Triton ended with status {done.returncode}", name)
        found = json.loads(result.read_text())
    if "error" in found:
        line = found["line"] if name else 0
        raise PtxError(f"Triton cannot compile it: {found['error']}", name, line or 0)
    return Compiled(**found)
