"""The index algebra of traces, against Python's integers on seeded random expressions."""

import itertools
import operator
import random

import numpy as np
import pytest
from xdsl_ptx.passes.to_program import polynomials as P
from xdsl_ptx.passes.to_program.arrangement import digits_of
from xdsl_ptx.passes.to_program.choices import Choices
from xdsl_ptx.passes.to_program.closed_forms import Fitter, axes_of
from xdsl_ptx.passes.to_program.facts import Facts
from xdsl_ptx.passes.to_program.spelling import spell

RANGES = {"x": range(40), "y": range(-9, 10), "n": range(1, 12)}
LEAVES = {name: P.leaf("block", name, span[0], span[-1]) for name, span in RANGES.items()}
GRID = dict(zip(RANGES, map(np.ravel, np.meshgrid(*RANGES.values())), strict=True))
BINARY = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (P.minimum, np.minimum),
    (P.maximum, np.maximum),
    (P.bit_and, operator.and_),
    (P.bit_or, operator.or_),
    (P.bit_xor, operator.xor),
]


def values(p):
    return p.evaluate({LEAVES[name].atom: x for name, x in GRID.items()}) + 0 * GRID["x"]


def condition(rng, depth):
    p, x = expression(rng, depth)
    if depth and rng.random() < 0.3:
        (p, x), (q, y) = condition(rng, depth - 1), condition(rng, depth - 1)
        return (p * q, x * y) if rng.random() < 0.5 else (P.negated(p * q), 1 - x * y)
    return (P.at_least_zero(p), (x >= 0) * 1) if rng.random() < 0.7 else (P.is_zero(p), x == 0)


def expression(rng, depth):
    """Return a polynomial, and its values as plain arithmetic gives them."""
    if not depth:
        name, constant = rng.choice([*RANGES, None]), rng.choice([0, 1, 7, 12, -8, -3])
        if name is None:
            return P.number(constant), constant + 0 * GRID["x"]
        return LEAVES[name] + constant, GRID[name] + constant
    (p, x), (q, y) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    d = rng.choice([2, 3, 4, 8])
    divisor, by = (P.number(d), d) if rng.random() < 0.7 else (LEAVES["n"], GRID["n"])
    match rng.randrange(7):
        case 0:
            return p * d, x * d
        case 1:
            return P.divided(p, divisor), x // by
        case 2:
            return P.remainder(p, divisor), x % by
        case 3:
            test, holds = condition(rng, depth - 1)
            return P.selected(test, p, q), np.where(holds, x, y)
        case 4:
            test, holds = condition(rng, depth - 1)
            return p + test * d, x + holds * d
    symbolic, plain = rng.choice(BINARY)
    return symbolic(p, q), plain(x, y)


@pytest.mark.parametrize("seed", range(4))
def test_polynomials_have_the_values_and_bounds_of_their_expressions(seed):
    rng = random.Random(seed)
    for _ in range(150):
        p, wanted = expression(rng, 3)
        assert (values(p) == wanted).all()
        assert p.bounds[0] <= wanted.min() and wanted.max() <= p.bounds[1]
        assert (values(Facts().tidy(p)) == wanted).all()
        text = spell(p, lambda atom: None if atom.args else atom.label)
        names = {"min": np.minimum, "max": np.maximum, "where": np.where}
        assert (eval(text, names | GRID) == wanted).all(), text


@pytest.mark.parametrize("seed", range(4))
def test_what_facts_decide_is_true_wherever_they_hold(seed):
    rng, decided = random.Random(seed), 0
    for _ in range(150):
        given = [condition(rng, rng.randrange(3)) for _ in range(2)]
        facts, inside = Facts(p for p, _ in given), np.all([x for _, x in given], axis=0)
        for p, holds in (condition(rng, rng.randrange(3)) for _ in range(4)):
            if p.terms and (verdict := facts.decide(p)) is not None:
                decided += 1
                assert (holds[inside] == verdict).all()
        p, wanted = expression(rng, 2)
        assert (values(facts.tidy(p)) == wanted)[inside].all()
    assert decided > 50


def test_a_loop_bound_decides_the_mask_of_a_prefetch():
    n = P.leaf("argument", "k", 0, 1 << 30)
    facts = Facts([P.at_least_zero(P.divided(n + 63, P.number(64)) - 3)])
    assert facts.decide(P.at_least_zero(n - 129)) is True
    assert facts.decide(P.at_least_zero(n - 130)) is None


@pytest.mark.parametrize("seed", range(20))
def test_digits_and_fitted_formulas_give_their_numbers_back(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, 4)
    line = np.arange(sizes.prod()).reshape(sizes).transpose(rng.permutation(4)).ravel()
    digits = digits_of(line)[::-1]
    counted = itertools.product(*(range(0, n * step, step) for n, step in digits))
    assert [*map(sum, counted)] == line.tolist()

    table = 3 * line[:, None] + rng.integers(0, 1000, 5)
    known = rng.random(table.shape) < rng.choice([0.6, 1])
    axes = axes_of((), table.shape)
    grid = dict(zip((axis.atom for axis in axes), np.indices(table.shape), strict=True))
    fitter = Fitter(axes, Choices())
    assert (fitter.numbers(table, known).evaluate(dict(grid)) == table)[known].all()
    band = np.subtract(*np.indices(table.shape)) < seed
    assert (fitter.flags(band, known).evaluate(dict(grid)) == band)[known].all()
