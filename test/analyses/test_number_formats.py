"""The tables of the narrow formats, against NumPy's and ml_dtypes's conversions."""

import subprocess
import sys

import numpy as np
import pytest
from xdsl_ptx.analyses.number_formats import BF16, E4M3, E5M2, F16


@pytest.mark.parametrize("format", [E4M3, E5M2, F16, BF16], ids=lambda format: format.name)
def test_every_bit_pattern_has_its_value(format):
    with np.errstate(invalid="ignore"):
        expected = np.arange(2 * format.sign, dtype=format.bits).view(format.dtype).astype(float)
    np.testing.assert_array_equal(format.table, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(format.table), np.signbit(expected))


def test_recognition_does_not_wait_for_ml_dtypes():
    code = "import sys, xdsl_ptx.passes.raising.recognise_phases; print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
