"""The kernels of styles.cu, compiled here in two ways."""

import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.lower_tiles import lower_function
from xdsl_ptx.passes.recognise_phases import raise_function


@pytest.mark.parametrize("options", [["-arch=sm_80"], ["-arch=sm_90", "--use_fast_math"]])
def test_each_kernel_gets_the_idiom_in_its_name(options, tmp_path, machine_code):
    nvcc = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc")
    source = Path(__file__).with_name("styles.cu")
    subprocess.run([nvcc, "-ptx", "-w", *options, source, "-o", tmp_path / "k.ptx"], check=True)
    module = xdsl_ptx.lift((tmp_path / "k.ptx").read_text())
    found, expected = {}, {}
    for kernel in (function for function in ptx.functions_in(module) if function.is_entry):
        found[kernel.symbol] = [idiom.kind for idiom in raise_function(kernel).idioms] or ["none"]
        expected[kernel.symbol] = [kernel.symbol.partition("__")[0]]
        lower_function(kernel)
    assert found == expected
    assert len(machine_code(xdsl_ptx.emit(module))) >= len(expected) > 20
