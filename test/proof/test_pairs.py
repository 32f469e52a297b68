"""Pairs of kernels whose relation is known, and the verdicts on them in bits and over the reals."""

import pytest
from xdsl_ptx.tools.comparison import bits_of
from xdsl_ptx.tools.runner import Runner

PAIRS = """
difference          negated_sum             equal       equal
difference          reversed_difference     different   equal
fused               unfused                 different   equal
fused               factored                different   equal
relu                relu_by_abs             different   equal
relu                relu_by_select          -           equal
relu                relu6                   different   different
leaky               leaky_from_zero         -           equal
leaky               leaky_by_parts          -           equal
above               not_below               different   different
copy                needle                  different   different
copy                product_needle          different   different
copy                integer_needle          different   different
copy                through_half            different   equal
copy                accumulated             different   different
third               times_third             different   undecided
silu                silu_by_positive        different   equal
silu                silu_by_library         different   equal
gathered            gathered_late           equal       equal
gathered            gathered_next           different   different
nibble              nibble_in_mantissa      -           equal
nibble              low_nibble              different   different
first_tap           second_tap              different   different
store_if_positive   select_if_positive      equal       equal
copy_each           copy_vectors            equal       equal
copy_each           store_unless_huge       different   different
copy_each           copy_but_last           different   different
copy_each           halve_while_huge        different   different
copy_each           stamped                 undecided   undecided
copy_each           plus_unwritten          -           undecided
scatter             scatter                 undecided   undecided
reverse             reverse_staged          equal       equal
reverse             reverse_racing          undecided   undecided
sum_serial          sum_by_warp             different   equal
sum_serial          sum_by_atomics          -           equal
sum_by_atomics      sum_by_atomics          undecided   equal
sum_by_racing_blocks sum_by_racing_blocks   undecided   undecided
count_serial        count_by_warp           equal       equal
max_serial          max_by_warp             equal       equal
max_serial          max_from_zero           different   different
softmax_shifted     softmax_online          different   equal
softmax_shifted     softmax_unfaded         different   different
softmax_library     softmax_online_library  different   equal
exp_of_softmax      exp_of_online           -           equal
softmax_masked      softmax_masked_online   different   different
softmax_masked      softmax_masked          equal       equal
norm_two_pass       norm_welford            different   equal
norm_two_pass       norm_other_epsilon      different   different
product_serial      product_wmma            different   equal
product_short       product_wmma            different   different
product_wmma        product_wmma_transposed equal       equal
"""
CASES = [
    (a, b, over, verdict)
    for a, b, *verdicts in map(str.split, PAIRS.strip().splitlines())
    for over, verdict in zip(("bits", "reals"), verdicts, strict=True)
    if verdict != "-"
]


@pytest.mark.parametrize(("a", "b", "over", "verdict"), CASES)
def test_verdict(kernels, a, b, over, verdict):
    proof = kernels.prove(a, b, over)
    assert proof.verdict == verdict, str(proof)
    if witness := proof.witness:
        first = Runner().run(kernels.module(a), witness.launch).buffers["y"]
        second = Runner().run(kernels.module(b), witness.launch_b).buffers["y"]
        assert bits_of(first)[witness.index] != bits_of(second)[witness.index]
