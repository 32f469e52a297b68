"""
Rewrites `recording` from a run of program.py. It needs a card, PyTorch, Triton and nvcc.

A recording names the library that launched a kernel, so that library's PTX is put in its place.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from xdsl_ptx.frontends.binaries import find_cuda_tool
from xdsl_ptx.runtime.capture.recorder import Settings
from xdsl_ptx.tools.capture import run_recorded
from xdsl_ptx.tools.common import read_text

HERE = Path(__file__).parent.absolute()

if __name__ == "__main__":
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"  # It would hold this folder's path.
    recording = HERE / "recording"
    shutil.rmtree(recording, ignore_errors=True)
    recording.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/libkernels.so"
        build = ["-shared", "-Xcompiler", "-fPIC", "-arch=sm_80", "kernels.cu", "-o", library]
        subprocess.run([find_cuda_tool("nvcc"), *build], cwd=HERE, check=True)
        settings = Settings(str(recording), "^linear|blend|amplify", 0, 1, 8, 1 << 20, [])
        status = run_recorded([sys.executable, str(HERE / "program.py"), library], settings)
        for path in recording.glob("*/launch.json"):
            record = json.loads(path.read_text())
            if library in record["code"]:
                path.with_name("code").write_text(read_text(library))
                path.write_text(json.dumps(record | {"code": ["code"]}, indent=1) + "\n")
    sys.exit(status)
