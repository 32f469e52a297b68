"""Layouts, formulas, bit fields and sparsity patterns against plain models of them."""

from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl_ptx.analyses.elements import bit_fields
from xdsl_ptx.dialects.layout import Digit, Layout, fit_digits
from xdsl_ptx.dialects.sparsity import classify
from xdsl_ptx.dialects.tile.formula import Constant, Formula, Input, Step

seeded = settings(derandomize=True, max_examples=150, deadline=None)
digits = st.lists(
    st.builds(Digit, st.integers(1, 4), st.integers(0, 1), st.integers(0, 9)), max_size=4
).map(tuple)
layouts = st.builds(Layout, digits, digits)


@seeded
@given(layouts)
def test_a_layout_is_found_again_from_its_text_and_from_its_offsets(layout):
    assert Layout.parse(str(layout)) == layout
    assert fit_digits(layout.element_offsets) == layout.elements


@seeded
@given(layouts)
def test_transposing_swaps_coordinates(layout):
    swapped = [[(column, row) for row, column in thread] for thread in layout.coordinates()]
    assert layout.transposed().coordinates() == swapped


def test_offsets_that_no_digits_count_through():
    assert fit_digits([(0, 0), (0, 1), (0, 3)]) is None
    assert fit_digits([(0, 0), (1, 1)]) is None


@st.composite
def formulas(draw):
    mnemonic, width = draw(
        st.sampled_from([("add.f16x2", 16), ("mul.rn.bf16", 16), ("max.f32", 32), ("sub.f64", 64)])
        | st.just(("min.s32", 32))
    )
    leaves = st.builds(Input, st.integers(0, 2)) | st.builds(Constant, st.integers(0, 2**width - 1))
    steps = []
    for count in range(draw(st.integers(1, 6))):
        terms = leaves | st.integers(0, count - 1) if count else leaves
        steps.append(Step(mnemonic, (draw(terms), draw(terms)), width))
    return Formula.of(steps)


@seeded
@given(formulas())
def test_a_formula_keeps_every_bit_through_text(formula):
    assert Formula.parse(str(formula)) == formula


def test_a_long_formula_needs_no_recursion():
    chain = [Step("neg.f32", (n - 1 if n else Input(0),), 32) for n in range(3000)]
    assert Formula.parse(str(Formula.of(chain))).steps == tuple(chain)


@seeded
@given(st.integers(0, 2**32 - 1), st.integers(-40, 40), st.integers(1, 32))
def test_cutting_fields_is_shifting_and_masking(bits, offset, width):
    fields = (*bit_fields.constant(bits, 9), *bit_fields.constant(bits >> 9, 23))
    shifted = bits >> offset if offset >= 0 else bits << -offset
    assert bit_fields.number(bit_fields.cut(fields, offset, width)) == shifted % 2**width


@seeded
@given(st.integers(6, 9), st.integers(0, 3), st.integers(0, 3))
def test_bandwidths(size, left, right):
    cells = [(r, 0, k) for r in range(size) for k in range(size) if -left <= k - r <= right]
    structure = classify(cells, (16, 8, 16))
    assert (structure.kind, structure.bandwidths) == ("banded", (left, right))
