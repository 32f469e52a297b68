"""The test kernels' GEMMs against their labels."""

import tomllib
from pathlib import Path

import pytest
from xdsl_ptx.analyses.gemm.gemms import find_gemms
from xdsl_ptx.dialects import ptx
from xdsl_ptx.tools.common import load

HERE = Path(__file__).parent
LABELS = tomllib.loads((HERE / "expected.toml").read_text())


@pytest.mark.parametrize("name", LABELS)
def test_gemms(name):
    gemms = find_gemms(ptx.find_entry(load(HERE / "ptx" / f"{name}.ptx")))
    assert [[gemm.m, gemm.n, gemm.k] for gemm in gemms] == LABELS[name]["gemms"]
