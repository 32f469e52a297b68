"""The dataflow graph, and the sentence that is made from it."""

from dataclasses import replace
from pathlib import Path

import pytest
from xdsl_ptx.analyses import dataflow
from xdsl_ptx.backends.report.dataflow import Dataflow
from xdsl_ptx.backends.report.folding import Folder
from xdsl_ptx.backends.report.summary import summary
from xdsl_ptx.tools.common import load
from xdsl_ptx.tools.report import describe_module

KERNELS = Path(__file__).parents[1] / "kernels" / "ptx"


def described(name):
    return describe_module(load(KERNELS / f"{name}.ptx"))[0]


def edges(kernel):
    flow = Dataflow(kernel, Folder())
    name = {node: node.title.partition(" \u00b7")[0] for node in flow.nodes}
    return {(name[a], name[b], *sorted(roles)) for (a, b), roles in flow.edges.items()}


def test_enc4(enc4):
    found = edges(enc4.kernels[0])
    assert found >= {
        ("param_0[8]", "RMS norm"),
        ("G1", "G3", "A", "B"),
        ("G3", "softmax"),
        ("softmax", "G4", "A"),
        ("G2", "G4", "B"),
        ("G4", "shared S2"),
        ("shared S2", "G5", "A"),
        ("param_0[8]", "column bias", "residual"),
        ("column bias", "G5", "C"),
        ("RMS norm", "G6,8-26", "A"),
        ("G6,8-26", "clamped cubic"),
        ("G5", "column bias", "residual"),
        ("column bias", "G7", "C"),
        ("G7", "G28", "A"),
    }
    assert not {("G3", "G4"), ("G2", "softmax"), ("G5", "clamped cubic")} & {e[:2] for e in found}
    assert summary(enc4.kernels[0]).startswith(
        "Computes RMS norm, 2 GEMMs (G1-2), attention (G3, softmax, G4), a GEMM (G5), a residual, "
        "RMS norm, an MLP (G6,8-26, clamped cubic, G7, a residual), 2 GEMMs (G27-28), softmax"
    )


@pytest.mark.parametrize(
    "name", ["cu_flash_mma", "cu_flash_wgmma", "tl_flash_mma", "tl_flash_wgmma"]
)
def test_nothing_bypasses_an_attention_kernels_softmax(name):
    kernel = described(name)
    found = edges(kernel)
    assert {edge[1] for edge in found if edge[0] == "G1"} == {"online softmax"}
    assert {edge[0] for edge in found if edge[1] == "online softmax"} == {"G1"}
    assert {edge[:3] for edge in found} >= {("online softmax", "G2", "A"), ("G2", "normalisation")}
    assert summary(kernel).startswith("Computes attention (G1, online softmax, G2)")


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("cu_pipelined_gemm", "a GEMM (G1) and ReLU"),
        ("cu_softmax_block", "softmax"),
        ("cu_unnamed_snake", "a GEMM (G1) and unnamed arithmetic"),
        ("cu_miss_gelu_constant", "something close to GELU (tanh)"),
    ],
)
def test_the_summary_names_no_more_than_is_known(name, steps):
    assert summary(described(name)).startswith(f"Computes {steps}. It reads param_0")


def with_graph(kernel, nodes, pairs):
    """`nodes` are pairs of a kind and a name or number, and `pairs` spell edges by index."""
    made = [
        dataflow.Node(kind, *(("", x) if isinstance(x, int) else (x, None)), (line, line), ())
        for line, (kind, x) in enumerate(nodes, 1)
    ]
    joins = [dataflow.Edge(int(edge[0]), int(edge[1]), tuple(edge[2:])) for edge in pairs.split()]
    return replace(kernel, dataflow=dataflow.Dataflow(tuple(made), tuple(joins)))


def test_chains_fold_only_between_the_same_ends(enc4):
    chains = [("shared", 1), ("idiom", "relu"), ("shared", 2), ("idiom", "relu")]
    nodes = [("gemm", 1), *chains, ("output", "y"), ("output", "z")]
    same = with_graph(enc4.kernels[0], nodes[:-1], "01 12 25 03 34 45")
    assert edges(same) == {("G1", "shared S1-2"), ("shared S1-2", "ReLU"), ("ReLU", "y")}
    assert len(Dataflow(with_graph(same, nodes, "01 12 25 03 34 46"), Folder()).nodes) == 7


def test_attention_in_two_loops_is_one_step(enc4):
    nodes = [("gemm", 1), ("idiom", "online_softmax"), ("gemm", 4), ("gemm", 3), ("gemm", 5)]
    kernel = with_graph(enc4.kernels[0], nodes, "01 12a 31 14a 24c")
    assert summary(kernel).startswith("Computes attention (G1, G3, online softmax, G4, G5).")
