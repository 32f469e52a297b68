"""The checks and the descriptors on third-party kernels, as they are and with a fault put in."""

import re
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl_ptx.analyses.checks.run import find_faults
from xdsl_ptx.analyses.memory.describe import describe_memory
from xdsl_ptx.analyses.memory.kernel import KernelMemory
from xdsl_ptx.dialects import ptx

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent")

RING = "triton-runner/v3.2.0/ptx/sm90/matmul_kernel.ptx"
TENSOR_MAPS = "triton-runner/v3.4.0/ptx/sm90/matmul_kernel_make_tensor_desciptor.ptx"
ROLES = "pyptx/external/fastcu_k12_sm90a.ptx"


def kernels(text):
    return [KernelMemory(function) for function in ptx.functions_in(xdsl_ptx.lift(text))]


def kinds(text):
    return {finding.kind for kernel in kernels(text) for finding in find_faults(kernel)}


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "kind"),
    [
        (RING, r"(cp\.async\.wait_group\s+)\w+", r"\g<1>9", "read_before_wait"),
        (TENSOR_MAPS, r"(expect_tx[^;]*\],\s*)\w+", r"\g<1>2048", "expected_bytes"),
        (ROLES, r"mbarrier\.try_wait\S*\s+(\S+),[^;]*", r"mov.pred \1, 1", "read_before_wait"),
    ],
)
def test_a_fault_is_found_only_once_it_is_there(name, pattern, replacement, kind):
    text = (CORPUS / name).read_text()
    assert kinds(text) == set()
    assert kinds(re.sub(pattern, replacement, text)) == {kind}


def test_hand_written_descriptors():
    for kernel in kernels((CORPUS / "less_slow/less_slow_sm90a.ptx").read_text()):
        found = [(d.buffer, d.leading, d.stride) for d in describe_memory(kernel).descriptors]
        assert found == [("tile_a", 128, 256), ("tile_b", 4096, 128)]
        assert find_faults(kernel) == []
