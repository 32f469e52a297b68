import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
import xdsl_ptx


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Compile and lift a CUDA file of this folder."""
    nvcc = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc")

    def compile_file(name, options=("-arch=sm_80",)):
        source, output = Path(__file__).with_name(name), tmp_path_factory.mktemp("cuda") / "k.ptx"
        subprocess.run([nvcc, "-ptx", "-w", *options, source, "-o", output], check=True)
        return xdsl_ptx.lift(output.read_text())

    return compile_file
