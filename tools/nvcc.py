"""Compiling the CUDA source of a body with NVIDIA's compiler."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..dialects.diagnostics import PtxError
from ..frontends.binaries import find_cuda_tool
from .common import read_text


def compile_to_ptx(source: Path, architecture: str, macros: Sequence[str], headers: Path) -> str:
    if (nvcc := find_cuda_tool("nvcc")) is None:
        raise PtxError("compiling CUDA needs nvcc: pip install 'xdsl-ptx[nvcc]'", str(source))
    source.stat()  # A missing file gets our message, not the preprocessor's.
    with tempfile.TemporaryDirectory() as folder:
        # nvcc hands its arguments to a shell, so only plain names may be among them.
        work = Path(folder)
        (work / "body.cu").write_text(f'#include "{source.resolve()}"\n')
        (work / "headers").symlink_to(headers.resolve())
        options = [f"-arch={architecture}", "-Iheaders", *(f"-D{macro}" for macro in macros)]
        command = [nvcc, "-ptx", "-rdc=true", *options, "body.cu"]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise PtxError(f"nvcc failed:\n{(done.stdout + done.stderr).rstrip()}", str(source))
        return read_text(work / "body.ptx")
