"""The CUDA kernels of this folder, compiled here."""

from pathlib import Path

import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.lowering.lower_tiles import lower_function
from xdsl_ptx.passes.raising.recognise_phases import raise_function


def test_sums_in_shared_memory_are_followed_to_their_terms(compiled):
    found = {}
    for kernel in ptx.functions_in(compiled("shared_sums.cu")):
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


RMS, CENTRED = (
    "x / sqrt(mean(x^2) + epsilon)",
    "(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)",
)
SOFTMAX = "exp(x - max(x)) / sum(exp(x - max(x)))"
OUTSIDE = "x / (sqrt(mean(x^2)) + epsilon)"
ROWS = {
    "epsilon_inside": (RMS, 32, "0.001"),
    "epsilon_outside": (OUTSIDE, 32, "0.001"),
    "epsilon_after_a_factor": (OUTSIDE, 32, "0.001"),
    "epsilon_as_parameter": (OUTSIDE, 32, "known at run time"),
    "floor_inside": ("x / sqrt(max(sum(x^2), epsilon))", 32, "0.001"),
    "floor_outside": ("x / max(sqrt(sum(x^2)), epsilon)", 32, "0.001"),
    "no_epsilon": ("x / sqrt(mean(x^2))", 32, "0"),
    "norm_of_heads": (RMS, 16, "known at run time"),
    "norm_of_heads_or_half": (
        "the reduction covers only 16 of a row's elements, unless each 16 are a head", "warning",
    ),
    "l2_norm_of_heads": ("x / sqrt(sum(x^2) + epsilon)", 16, "known at run time"),
    "cached_in_shared_memory": (CENTRED, None, "1e-05"),
    "cached_as_pairs": (CENTRED, None, "1e-05"),
    "guarded_maximum": (SOFTMAX, 32, None),
    "guarded_maximum_of_half": ("the maximum covers 16 of a row's 32 elements", "error"),
    "softmax_of_heads": (SOFTMAX, 8, None),
    "maximum_of_half": ("the maximum covers 16 of a row's 32 elements", "error"),
    "unbiased": (CENTRED, 64, "1e-05"),
    "mean_too_large": ("its mean divides by 32 and its variance by 64", "warning"),
    "mean_of_even": ("the mean covers 32 of a row's 64 elements", "error"),
    "mean_of_half": ("the mean covers 32 of a row's 64 elements", "error"),
    "online_whole": (SOFTMAX, None, None),
    "online_maximum_of_half": (
        "the maximum leaves out some of the threads that share a row", "error",
    ),
    "online_maximum_of_even": (
        "the maximum leaves out elements that it is subtracted from", "error",
    ),
    "online_pairs": (SOFTMAX, None, None),
    "welford_by_steps": (CENTRED, None, "1e-05"),
    "welford_by_shares": (CENTRED, None, "1e-05"),
    "welford_by_quotient": (CENTRED, None, "1e-05"),
    "welford_no_distance": (
        "it merges two means, and the variance lacks their distance", "warning",
    ),
    "welford_unrolled": (CENTRED, 128, "1e-05"),
    "welford_of_half": ("the reduction covers 64 of a row's 128 elements", "error"),
    "welford_only_merges": (CENTRED, 32, "1e-05"),
}  # fmt: skip


def test_norms_and_softmaxes_are_told_from_their_near_misses(compiled):
    found = {}
    for kernel in ptx.functions_in(compiled("rows.cu")):
        reading = raise_function(kernel, (32, 1, 1))
        (found[kernel.symbol],) = [
            (i.formula, i.width, {fact.name: fact.value for fact in i.facts}.get("epsilon"))
            for i in reading.idioms
        ] + [(miss.reason, "error" if miss.partial else "warning") for miss in reading.near_misses]
    assert found == ROWS


def test_a_multiple_of_a_parameter_is_no_constant_divisor(compiled):
    kernel = ptx.find_entry(compiled("rows.cu"), "cached_as_pairs")
    (norm,) = raise_function(kernel, (32, 1, 1)).idioms
    assert {fact.name: fact.value for fact in norm.facts}["divisor"] == "known at run time"


@pytest.mark.parametrize(
    ("name", "threads", "kinds"),
    [
        ("residual_rms_norm", 256, ["rms_norm"]),
        ("decode_attention", 64, ["softmax"]),
        ("lane_softmax", 128, ["online_softmax"]),
        ("norm_after_matmul", 128, []),
    ],
)
def test_a_correct_kernel_of_another_style_is_no_near_miss(name, threads, kinds):
    path = Path(__file__).parents[1] / "program" / "kernels" / f"{name}.ptx"
    (kernel,) = ptx.functions_in(xdsl_ptx.lift(path.read_text()))
    reading = raise_function(kernel, (threads, 1, 1))
    assert [idiom.kind for idiom in reading.idioms] == kinds and not reading.near_misses


@pytest.mark.parametrize("options", [["-arch=sm_80"], ["-arch=sm_90", "--use_fast_math"]])
def test_each_kernel_gets_the_idiom_in_its_name(options, compiled, machine_code):
    module = compiled("styles.cu", options)
    found, expected = {}, {}
    for kernel in (function for function in ptx.functions_in(module) if function.is_entry):
        found[kernel.symbol] = [idiom.kind for idiom in raise_function(kernel).idioms] or ["none"]
        expected[kernel.symbol] = [kernel.symbol.partition("__")[0]]
        lower_function(kernel)
    assert found == expected
    assert len(machine_code(xdsl_ptx.emit(module))) >= len(expected) > 20
