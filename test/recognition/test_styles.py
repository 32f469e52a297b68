"""The CUDA kernels of this folder, compiled here."""

import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.lowering.lower_tiles import lower_function
from xdsl_ptx.passes.raising.recognise_phases import raise_function


def compiled(name, options, folder):
    nvcc = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc")
    source = Path(__file__).with_name(name)
    subprocess.run([nvcc, "-ptx", "-w", *options, source, "-o", folder / "k.ptx"], check=True)
    return xdsl_ptx.lift((folder / "k.ptx").read_text())


def test_sums_in_shared_memory_are_followed_to_their_terms(tmp_path):
    found = {}
    for kernel in ptx.functions_in(compiled("shared_sums.cu", ["-arch=sm_80"], tmp_path)):
        reading = raise_function(kernel)
        found[kernel.symbol] = [(idiom.kind, idiom.width) for idiom in reading.idioms]
        found[kernel.symbol] += [miss.reason for miss in reading.near_misses]
    assert found == {
        "halving": [("rms_norm", 256)],
        "doubling": [("rms_norm", 256)],
        "ends_in_shuffles": [("rms_norm", 256)],
        "atomic": [("rms_norm", 256)],
        "atomic_for_each_warp": [("rms_norm", 256)],
        "atomic_lacks_a_warp": ["the reduction covers 224 of a row's 256 elements"],
        "stops_early": ["the reduction covers 128 of a row's 256 elements"],
        "takes_the_maximum": [],
    }


@pytest.mark.parametrize("options", [["-arch=sm_80"], ["-arch=sm_90", "--use_fast_math"]])
def test_each_kernel_gets_the_idiom_in_its_name(options, tmp_path, machine_code):
    module = compiled("styles.cu", options, tmp_path)
    found, expected = {}, {}
    for kernel in (function for function in ptx.functions_in(module) if function.is_entry):
        found[kernel.symbol] = [idiom.kind for idiom in raise_function(kernel).idioms] or ["none"]
        expected[kernel.symbol] = [kernel.symbol.partition("__")[0]]
        lower_function(kernel)
    assert found == expected
    assert len(machine_code(xdsl_ptx.emit(module))) >= len(expected) > 20
