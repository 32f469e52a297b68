"""Raised ops remember their source: a lowered copy has the source's phases, GEMMs and lines."""

from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.parser import Parser
from xdsl_ptx.analyses.gemm.gemms import find_gemms
from xdsl_ptx.analyses.gemm.phases import find_phases
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.lowering.lower_tiles import lower_function
from xdsl_ptx.passes.raising.recognise_phases import raise_function
from xdsl_ptx.tools.common import context

ROOT = Path(__file__).parents[2]
KERNELS = [
    "examples/banded.ptx",
    "examples/mlp_f16.ptx",
    "test/filecheck/recognise/interleaved.ptx",
    "test/filecheck/recognise/left_alone.ptx",
    "test/kernels/ptx/cu_flash_wgmma.ptx",
    "test/kernels/ptx/cu_pipelined_fragments.ptx",
]


def structure(function):
    gemms = find_gemms(function)
    phases = [(p.index, list(map(ptx.position, p.multiplies))) for p in find_phases(function)]
    return phases, [
        (
            (gemm.m, gemm.n, gemm.k, gemm.pattern, gemm.carried),
            [(ptx.position(step.op), step.cell) for step in gemm.steps],
            [other and gemms.index(other) for other in (gemm.continues, *gemm.siblings)],
        )
        for gemm in gemms
    ]


def accesses(function):
    return {
        (ptx.position(op), op.mnemonic)
        for op in function.operations()
        if isinstance(op, ptx.MemoryOp)
    }


def raised(path):
    module = xdsl_ptx.lift((ROOT / path).read_text())
    raise_function(ptx.functions_in(module)[0])
    return module


@pytest.mark.parametrize("path", KERNELS)
def test_a_lowered_copy_has_the_structure_of_the_source(path, reparsed):
    source = ptx.functions_in(xdsl_ptx.lift((ROOT / path).read_text()))[0]
    copy = ptx.functions_in(reparsed(raised(path), generic="banded" in path))[0]
    lower_function(copy, keep_sources=True)
    assert structure(copy) == structure(source)
    assert accesses(copy) == accesses(source)


def test_dataflow_decides_where_an_edit_contradicts_the_marks():
    text = str(raised("test/filecheck/recognise/same_weights_twice.ptx"))
    assert "gemm = 2" in text
    (copy,) = ptx.functions_in(
        Parser(context(), text.replace("gemm = 2", "gemm = 1")).parse_module()
    )
    lower_function(copy, keep_sources=True)
    assert len(find_gemms(copy)) == 2


def test_plain_lowering_leaves_no_marks():
    function = ptx.functions_in(raised("test/filecheck/recognise/left_alone.ptx"))[0]
    lower_function(function)
    assert not any(op.attributes for op in function.operations())
