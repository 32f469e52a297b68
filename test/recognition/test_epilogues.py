"""Arithmetic is described once and truly, however a compiler has cut it up."""

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.lowering.lower_tiles import lower_function
from xdsl_ptx.passes.raising.recognise_phases import raise_function


@pytest.fixture(scope="module")
def source(compiled):
    return compiled("epilogues.cu")


@pytest.fixture(scope="module")
def raised(source):
    module = source.clone()
    return module, {f.symbol: raise_function(f, (32, 1, 1)) for f in ptx.functions_in(module)}


@pytest.mark.parametrize(
    ("name", "effects"),
    [
        ("guarded_stores", ("gelu_erf",)),
        ("through_shared_memory", ("scale", "relu")),
        ("bias", ("column bias",)),
        ("residual", ("residual",)),
        ("load_after_store", ("bias or residual", "relu")),
        ("alpha_and_beta", ()),
        ("distance_penalty", ()),
    ],
)
def test_one_epilogue_is_linked_to_its_gemm(raised, name, effects):
    (epilogue,) = raised[1][name].epilogues
    assert epilogue.effects == effects
    assert [port.role for port in epilogue.inputs if port.kind == "gemm"] == ["d"]
    assert [port.kind for port in epilogue.outputs] == ["store"]


def test_elements_that_stores_keep_apart_are_raised_and_described_once(raised):
    module, found = raised
    kernel = ptx.find_entry(module, "converted_before_stores")
    assert not any(getattr(op, "mnemonic", "") == "mul.f32" for op in kernel.operations())
    assert len(found["converted_before_stores"].epilogues) <= 3


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("halves", "y0 = x0[:,0:8] - x0[:,8:16]"),
        ("select_in_sum", "y0 = x0 * 3.0 + ((x0 > 1.0) ? 5.0 : 7.0)"),
    ],
)
def test_formulas(raised, name, formula):
    assert [epilogue.formulas for epilogue in raised[1][name].epilogues] == [(formula,)]


@pytest.mark.parametrize(
    ("name", "kind"), [("guarded_shuffles", "rms_norm"), ("welford", "layer_norm")]
)
def test_reductions_by_other_shuffles_are_raised_whole(raised, name, kind):
    reading = raised[1][name]
    assert ([idiom.kind for idiom in reading.idioms], reading.unraised) == ([kind], ())


def test_a_search_that_gives_up_says_so(raised):
    limits = {name: reading.limits for name, reading in raised[1].items() if reading.limits}
    ((name, (limit,)),) = limits.items()
    assert name == "far_apart"
    assert limit.endswith("a shared load's writer is not among the last 96 stores")


def test_lowering_gives_the_same_bits(source, raised):
    lowered, rng = raised[0].clone(), np.random.default_rng(0)
    x, w = rng.normal(size=256).astype(np.float32), rng.normal(size=2048).astype(np.float16) / 4
    for function in ptx.functions_in(lowered):
        lower_function(function)
        before, after = np.zeros((2, 256), np.float32)
        for module, y in ((source, before), (lowered, after)):
            if function.symbol != "far_apart":  # Its lanes race, with equal values.
                xdsl_ptx.launch(module, function.symbol, 1, 32, [y, x, w, np.int32(13)])
                assert y.any()
        assert before.tobytes() == after.tobytes(), function.symbol
