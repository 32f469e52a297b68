from fractions import Fraction

import numpy as np
import pytest
from xdsl_ptx.analyses.proof.fields import Fields

FIELDS = Fields(seed=5, levels=3)
PRIMES = np.array(FIELDS.primes, object)[:, None]


def numbers(seed, count=200):
    found = FIELDS.integers(np.random.default_rng(seed).integers(1, 2**62, count))
    found[:, :2] = FIELDS.integers(np.array([1, -1]))
    return found


@pytest.mark.parametrize(
    ("name", "exact"), [("add", np.add), ("sub", np.subtract), ("mul", np.multiply)]
)
def test_arithmetic_is_exact(name, exact):
    a, b = numbers(1), numbers(2)
    assert (getattr(FIELDS, name)(a, b) == exact(a.astype(object), b) % PRIMES).all()


def test_inverses_and_halves():
    a = numbers(3, 333)
    assert (FIELDS.mul(a, FIELDS.inverse(a)) == 1).all()
    assert (FIELDS.add(FIELDS.halved(a), FIELDS.halved(a)) == a).all()


def test_products_of_matrices_and_sums_are_exact():
    a, b = numbers(4, 4 * 256).reshape(3, 1, 4, 256), numbers(5, 256 * 2).reshape(3, 1, 256, 2)
    assert (FIELDS.matmul(a, b) == (a.astype(object) @ b).reshape(3, -1) % PRIMES).all()
    runs = numbers(6, 30000)
    exact = runs.astype(object).reshape(3, 2, -1).sum(axis=2) % PRIMES
    assert (FIELDS.sums(runs, np.array([0, 15000])) == exact).all()


def test_exp2_turns_sums_into_products_above_the_first_field():
    a, b = numbers(7), numbers(8)
    product = FIELDS.mul(FIELDS.exp2(a), FIELDS.exp2(b))
    assert (FIELDS.exp2(FIELDS.add(a, b)) == product)[1:].all()
    assert len(set(FIELDS.exp2(a)[-1])) == a.shape[1]


def test_floats_are_their_exact_values():
    values = np.array([0.0, -0.1, 2.0**-1074, 3e300])
    ratios = [Fraction(value) for value in values]
    exact = [[x.numerator * pow(x.denominator, -1, p) % p for x in ratios] for p in FIELDS.primes]
    assert FIELDS.floats(values).tolist() == exact
