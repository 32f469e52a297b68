"""ZLUDA's test kernels give in the emulator the bytes that they give on an H100."""

import json
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx
from xdsl_ptx.runtime.emulator.emulate import emulate

FOLDER = Path(__file__).parents[3] / "shared" / "corpus" / "zluda"
if not FOLDER.is_dir():
    pytest.skip("the corpus is absent", allow_module_level=True)

CASES = {c["name"]: c for c in json.loads((FOLDER / "expected.json").read_text()) if c["h100"]}

# Written for 32 threads and launched with 64. The card does not notice; the emulator does.
OVERRUNNING = ("ldmatrix", "mma_m16n8k16_f32_bf16_bf16_f32_2x")


def run(case, **options):
    buffers = {"output": np.zeros(len(case["output"]["hex"]) // 2, np.uint8)}
    if case["input"]:
        buffers["input"] = np.frombuffer(bytearray.fromhex(case["input"]["hex"]), np.uint8)
    module = xdsl_ptx.lift((FOLDER / case["file"]).read_text())
    count = len(ptx.find_entry(module, case["name"]).params)
    args = [buffers[name] for name in case["args"][:count]]
    shared_bytes = case["dynamic_shared_bytes"]
    emulate(module, case["name"], case["grid"], case["block"], args, shared_bytes, **options)
    return buffers["output"].tobytes().hex()


@pytest.mark.parametrize("name", CASES)
def test_bytes_of_the_card(name):
    case = CASES[name]
    assert run(case, check_bounds=name not in OVERRUNNING) == case["output"]["hex"]


@pytest.mark.parametrize("name", OVERRUNNING)
def test_overruns_are_reported(name):
    with pytest.raises(xdsl_ptx.PtxError, match=r"thread \(32, 0, 0\).*out-of-bounds"):
        run(CASES[name])
