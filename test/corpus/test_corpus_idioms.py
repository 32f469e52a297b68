"""Idioms in third-party kernels. The labels are model-labelled."""

from pathlib import Path

import pytest
import xdsl_ptx
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.raising.recognise_phases import raise_function

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent")


def reading(name):
    (path,) = CORPUS.rglob(name)
    return raise_function(ptx.find_entry(xdsl_ptx.lift(path.read_bytes())))


def test_each_consumer_of_the_forward_attention_has_an_online_softmax():
    found = reading("_attn_fwd_ws_pipelined_pingpong.ptx")
    assert [idiom.kind for idiom in found.idioms] == ["online_softmax"] * 2
    for idiom in found.idioms:
        facts = {fact.name: fact.value for fact in idiom.facts}
        assert facts["normalised"] == "divided, after the next product"


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("rowsum2d_crosswarp.ptx", []),
        ("fused_bias_gelu_fwd.ptx", ["gelu_tanh"]),
        ("fused_bias_gelu_bwd.ptx", []),
    ],
)
def test_idioms(name, kinds):
    found = reading(name)
    assert [idiom.kind for idiom in found.idioms] == kinds
    assert not found.near_misses
