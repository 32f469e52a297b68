"""The normal form of a term has the value of the expression that it was built from."""

import random

import numpy as np
import pytest
from xdsl_ptx.analyses.program import terms
from xdsl_ptx.analyses.program.terms import Span

ROWS, COLUMNS = 0, 1
ROW = Span(COLUMNS, (ROWS, COLUMNS), 4)
RNG = np.random.default_rng(0)
LEAVES = {
    terms.make("array", data=name, axes=axes): RNG.uniform(0.5, 1.5, shape)
    for name, axes, shape in [
        ("x", (ROWS, COLUMNS), (3, 4)),
        ("y", (ROWS, COLUMNS), (3, 4)),
        ("gain", (COLUMNS,), (1, 4)),
        ("bias", (ROWS,), (3, 1)),
        ("scale", (), (1, 1)),
    ]
}


def total(x):
    return np.broadcast_to(x, (3, 4)).sum(1, keepdims=True)


def rms(x, epsilon, count=4):
    return x / np.sqrt(total(x * x) / count + epsilon)


FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "sum": total,
    "mean": lambda x: total(x) / 4,
    "softmax": lambda x: np.exp(x) / total(np.exp(x)),
    "normalised": lambda x: x / total(x),
    "rms_norm": rms,
    "l2_norm": lambda x, epsilon: rms(x, epsilon, 1),
    "layer_norm": lambda x, epsilon: rms(x - total(x) / 4, epsilon),
}


def value(term):
    args = list(map(value, term.args))
    if term.head == "add":
        return sum(c * x for x, c in zip(args, term.data, strict=True)) + np.zeros((1, 1))
    if term.head == "product":
        return np.prod(np.broadcast_arrays(np.ones((1, 1)), *map(np.power, args, term.data)), 0)
    return LEAVES[term] if term in LEAVES else FUNCTIONS[term.head](*args)


class Both:
    """A term, and the value that plain arithmetic gives."""

    def __init__(self, term, array):
        self.term, self.array = term, array

    def __add__(self, other):
        return Both(terms.add(self.term, other.term), self.array + other.array)

    def __sub__(self, other):
        return self + number(-1) * other

    def __mul__(self, other):
        return Both(terms.product(self.term, other.term), self.array * other.array)

    def __pow__(self, exponent):
        return Both(terms.power(self.term, exponent), self.array**exponent)

    def exp(self):
        return Both(terms.exp(self.term), np.exp(self.array))

    def log(self):
        return Both(terms.log(self.term), np.log(self.array))

    def sum(self):
        return Both(terms.contraction("sum", ROW, [self.term], ()), total(self.array))

    def mean(self):
        return self.sum() * number(0.25)


def number(x):
    return Both(terms.number(x), np.full((1, 1), float(x)))


def shifted_softmax(x, shift):
    weights = (x - shift).exp()
    return weights * weights.sum() ** -1


def multiplied_out_layer_norm(x, gain):
    scale = ((x * x).mean() - x.mean() ** 2 + number(0.1)) ** -0.5 * gain
    return x * scale - x.mean() * scale


RULES = [
    Both.__add__,
    Both.__sub__,
    Both.__mul__,
    shifted_softmax,
    multiplied_out_layer_norm,
    lambda x, y: x * y.sum() ** -1,
    lambda x, y: y * ((x * x).mean() + number(0.1)) ** -0.5,
    lambda x, y: y * x * (number(3) * (x * x).sum() + number(0.1)) ** -0.5,
    lambda x, y: (x.exp() * (y * y + number(1))).log(),
    lambda x, _: number(-1.5) * x,
    lambda x, _: (x * x) ** 0.5,
    lambda x, _: x.mean(),
]


@pytest.mark.parametrize("seed", range(10))
def test_normal_forms_keep_their_value(seed):
    rng = random.Random(seed)
    for _ in range(30):
        pool = [Both(*leaf) for leaf in LEAVES.items()]
        for _ in range(4):
            with np.errstate(all="ignore"):
                made = rng.choice(RULES)(rng.choice(pool[-2:] + pool[:2]), rng.choice(pool))
                actual = value(made.term)
            if not (np.abs(made.array) < 20).all() or not (np.abs(made.array) > 1e-3).all():
                continue
            np.testing.assert_allclose(*np.broadcast_arrays(actual, made.array), rtol=1e-4)
            pool.append(made)


def test_equal_softmaxes_and_norms_are_one_term():
    x, _, gain, bias, scale = (Both(*leaf) for leaf in LEAVES.items())
    plain = shifted_softmax(scale * x, number(0)).term
    assert plain.head == "softmax"
    assert shifted_softmax(scale * x, scale * bias).term is plain
    assert shifted_softmax(scale * x, gain).term is not plain
    centred = x - x.mean()
    norm = centred * ((centred * centred).mean() + number(0.1)) ** -0.5
    assert norm.term.head == "layer_norm"
    assert multiplied_out_layer_norm(x, gain).term is (norm * gain).term
