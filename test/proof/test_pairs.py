"""
Pairs of kernels whose relation is known, and the verdicts on them in bits and over the reals.
A dash leaves a case out.
"""

import pytest
from xdsl_ptx.tools.comparison import bits_of
from xdsl_ptx.tools.proving import prover
from xdsl_ptx.tools.runner import Runner

PAIRS = """
difference          negated_sum             equal       equal
difference          reversed_difference     different   equal
fused               unfused                 different   equal
fused               factored                -           equal
relu                relu_by_abs             different   equal
relu                relu_by_select          -           equal
relu                relu6                   -           different
clamp               clamp_by_magnitude      -           equal
clamp               clamp_and_negate        -           different
leaky               leaky_from_zero         -           equal
leaky               leaky_by_parts          -           equal
above               not_below               different   different
copy                needle                  different   different
copy                product_needle          different   different
copy                integer_needle          different   different
copy                through_half            different   equal
copy                accumulated             -           different
third               times_third             -           undecided
silu                silu_by_positive        -           equal
silu                silu_by_library         -           equal
gathered            gathered_late           equal       equal
gathered            gathered_next           -           different
nibble              nibble_in_mantissa      -           equal
nibble              low_nibble              -           different
dot_of_bytes        dot_of_words            -           equal
dot_of_bytes        dot_unsigned            -           different
top_byte            top_byte_shifted        -           equal
first_tap           second_tap              -           different
store_if_positive   select_if_positive      equal       equal
copy_each           copy_aloud              equal       -
copy_each           copy_vectors            equal       equal
copy_each           store_unless_huge       different   different
copy_each           copy_but_last           different   different
copy_each           halve_while_huge        -           different
copy_each           stamped                 undecided   undecided
copy_each           plus_unwritten          -           undecided
scatter             scatter                 undecided   undecided
reverse             reverse_staged          equal       equal
reverse             reverse_racing          undecided   undecided
sum_serial          sum_by_warp             -           equal
sum_serial          sum_by_atomics          -           equal
sum_by_atomics      sum_by_atomics          undecided   equal
sum_by_racing_blocks sum_by_racing_blocks   undecided   undecided
count_serial        count_by_warp           equal       equal
max_serial          max_by_warp             equal       equal
max_serial          max_from_zero           -           different
softmax_shifted     softmax_online          -           equal
softmax_shifted     softmax_guarded         -           equal
softmax_shifted     softmax_unfaded         -           different
softmax_library     softmax_online_library  -           equal
exp_of_softmax      exp_of_online           -           equal
softmax_masked      softmax_masked_online   -           different
norm_two_pass       norm_welford            -           equal
norm_two_pass       norm_other_epsilon      -           different
product_serial      product_wmma            -           equal
product_short       product_wmma            -           different
product_wmma        product_wmma_transposed equal       equal
"""
CASES = [
    (a, b, over, verdict)
    for a, b, *verdicts in map(str.split, PAIRS.strip().splitlines())
    for over, verdict in zip(("bits", "reals"), verdicts, strict=True)
    if verdict != "-"
]


@pytest.mark.parametrize(("a", "b", "over", "verdict"), CASES)
def test_verdict(kernels, a, b, over, verdict, monkeypatch):
    if verdict == "undecided":
        monkeypatch.setattr(prover, "_MOST_INPUTS", 2)
    proof = kernels.prove(a, b, over)
    assert proof.verdict == verdict, str(proof)
    if witness := proof.witness:
        first = Runner().run(kernels.module(a), witness.launch).buffers["y"]
        second = Runner().run(kernels.module(b), witness.launch_b).buffers["y"]
        assert bits_of(first)[witness.index] != bits_of(second)[witness.index]
