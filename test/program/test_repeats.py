"""Rolling statements into loops changes no result."""

import random

import numpy as np
import pytest
from xdsl_ptx.backends.numpy.repeats import rolled
from xdsl_ptx.backends.program.printer import Line


def roll(text):
    lines = [Line((len(x) - len(x.lstrip())) // 4, x.strip()) for x in text.splitlines()]
    return "\n".join(text for line in rolled(lines, {"out", "x"}) for text in line.laid_out())


def result(text):
    names = {"np": np, "x": np.arange(64.0) % 7, "out": {}}
    exec(text, names)
    return {key: np.asarray(value).tolist() for key, value in names["out"].items()}


def test_chunks_become_a_counted_loop():
    steps = [
        f"h_{n} = x[{8 * n}:{8 * n + 8}] * 2\nacc_{n + 1} = acc_{n} * 3 + h_{n}" for n in range(6)
    ]
    text = "\n".join(["acc_0 = 0", *steps, 'out["y"] = acc_6'])
    assert roll(text).splitlines() == [
        "acc = 0",
        "for part in range(6):",
        "    h = x[8 * part:8 * part + 8] * 2",
        "    acc = acc * 3 + h",
        'out["y"] = acc',
    ]


def test_halving_stages_take_their_sizes_from_a_tuple():
    steps = [
        f"d_{n} = v_{n}[0:{size}] - v_{n}[{size}:{2 * size}]\nv_{n + 1} = d_{n} * d_{n}"
        for n, size in enumerate((32, 16, 8, 4, 2))
    ]
    text = "\n".join(["v_0 = x", *steps, 'out["y"] = v_5'])
    assert "for size in (32, 16, 8, 4, 2):" in roll(text)
    assert result(roll(text)) == result(text)


def test_results_of_every_iteration_are_collected():
    steps = [f"a_{n} = x[{n}:{n + 2}]\nh_{n} = a_{n} * a_{n}" for n in range(4)]
    text = "\n".join([*steps, 'out["y"] = np.concatenate([h_0, h_1, h_2, h_3])'])
    assert roll(text).endswith("np.concatenate(h_parts)")
    assert result(roll(text)) == result(text)


def random_text(rng):
    """Repeats of a random body, which now and then reads something else or reuses a name."""
    period, trips = rng.randint(2, 4), rng.randint(3, 6)
    shapes = [
        "{0} = ({1} * 3 + {2} + {3}) % 1009",
        "{0} = ({1} - {3} * {2}) % 997",
        "{0} = {1}\nfor i in range(2):\n    t = {2} + {3}\n    {0} += t * i",
        "if {1} % 2:\n    {0} = {2}\nelse:\n    {0} = {3}",
    ]
    body = [
        (rng.choice(shapes), rng.choices([1, 1, 2, period, period + 1, 0], k=2), rng.randrange(3))
        for _ in range(period)
    ]
    names, reused = [f"v_{n}" for n in range(6)], rng.randrange(3 * period)
    lines = [f"{name} = {n + 2}" for n, name in enumerate(names)]
    for trip in range(trips):
        for place, (shape, distances, growth) in enumerate(body):
            reads = [rng.choice(names) if rng.random() < 0.02 else names[-d] for d in distances]
            names.append("same" if place == reused else f"v_{len(names)}")
            lines += shape.format(names[-1], *reads, (5, 2 * trip, 2**trip)[growth]).splitlines()
            if rng.random() < 0.01:
                lines.append(f"out[{len(lines)}] = {names[-1]}")
    lines.append(f"out[0] = [{names[-1]}, {rng.choice(names)}]")
    if rng.random() < 0.3:
        inner = [*lines[6:], f"v_5 = {rng.choice(names)}"]
        lines[6:] = ["for k in range(2):", *(f"    {line}" for line in inner), "out[1] = v_5"]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(2))
def test_random_repeats(seed):
    rng, shortened = random.Random(seed), 0
    for text in (random_text(rng) for _ in range(60)):
        short = roll(text)
        assert result(short) == result(text), f"{text}\n\n{short}"
        shortened += short.count("\n") < text.count("\n")
    assert shortened > 15
