"""The trace itself, as `decompile` takes it: with symbolic blocks."""

import numpy as np
from xdsl_ptx.analyses.trace.graph import ELEMENT_SHIFT, Kind, depends_on_data
from xdsl_ptx.runtime.trace.tracer import Tracer
from xdsl_ptx.tools.runner import Runner


def traced(kernels, name, **options):
    tracer = Tracer(launch := kernels.launch(name), **options)
    Runner(blocks=[1]).run(kernels.module(name), launch, tracer)
    return tracer.trace


def test_shared_memory_leaves_no_mark(kernels):
    trace = traced(kernels, "reverse_staged")
    (load,) = [node for node in trace.nodes if node.kind is not Kind.UNWRITTEN]
    (store,) = trace.stores
    sources = load.values[(store.elements >> ELEMENT_SHIFT) - load.start]
    assert (load.name, store.buffer) == ("x", "y")
    assert (sources == store.offsets[::-1]).all()


def test_a_multiply_is_one_node_over_matrices(kernels):
    tracer = Tracer(launch := kernels.launch("product_wmma"))
    Runner().run(kernels.module("product_wmma"), launch, tracer)
    first, second = [node for node in tracer.trace.nodes if node.kind is Kind.PRODUCT]
    assert [arg.shape for arg in second.args] == [(1, 16, 16)] * 3
    assert (second.args[2].ravel() >> ELEMENT_SHIFT == first.start + np.arange(256)).all()


def test_addresses_follow_the_block_but_not_the_data(kernels):
    (store,) = traced(kernels, "copy_each", any_block=True).stores
    assert (store.address >= 0).all()
    assert not depends_on_data(store.address).any()
    assert depends_on_data(traced(kernels, "scatter").stores[0].address).all()


def test_a_branch_on_data_is_a_condition(kernels):
    conditions = traced(kernels, "halve_while_huge").conditions
    assert any(depends_on_data(condition.predicates).all() for condition in conditions)
