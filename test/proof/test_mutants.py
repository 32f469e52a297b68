from pathlib import Path

import pytest
from mutants import verdicts
from xdsl_ptx import read_launch

KERNELS = Path(__file__).parents[1] / "kernels" / "ptx"


@pytest.mark.parametrize(
    "name",
    ["cu_gelu_tanh_half2", "tl_softmax_exp2", "cu_relu_in_pack", "tl_gelu_tanh"],
)
def test_no_mutant_that_the_emulator_tells_apart_is_called_equal(name):
    text, launch = (KERNELS / f"{name}.ptx").read_text(), read_launch(KERNELS / f"{name}.toml")
    counts, wrong = verdicts(text, launch, 12, seed=1)
    assert wrong == []
    assert counts["different"] >= 3
