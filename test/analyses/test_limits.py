"""Grid and block shapes as users give them."""

import numpy as np
import pytest
from xdsl_ptx import PtxError
from xdsl_ptx.analyses.limits import block_shape, grid_shape


@pytest.mark.parametrize("sizes", [32, [32], (32, 1, 1), np.int64(32), np.array([32, 1]), 64 / 2])
def test_a_shape_is_three_integers(sizes):
    for shape in (block_shape(sizes), grid_shape(sizes)):
        assert shape == (32, 1, 1) and {type(size) for size in shape} == {int}


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (100 / 32, "whole numbers, not 3.125"),
        ("32,1,8", "whole numbers"),
        (None, "whole numbers"),
        ((), "one to three sizes, not 0"),
        ((1, 1, 1, 1), "one to three sizes, not 4"),
        ((32, 0), "block.y is 1 to 1024, not 0"),
        ((1, 1, 65), "block.z is 1 to 64, not 65"),
        ((64, 32), "at most 1024 threads"),
    ],
)
def test_a_bad_shape_is_refused(sizes, message):
    with pytest.raises(PtxError, match=message):
        block_shape(sizes)
