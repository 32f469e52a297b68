"""Constant expressions have the values that ptxas gives them."""

import random

import numpy as np
import pytest
import xdsl_ptx

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
INTEGERS = [
    "0",
    "1",
    "7",
    "63",
    "017",
    "0b110",
    "5U",
    "0xFFFFFFFF",
    "0x8000000000000000",
    "WARP_SZ",
]
OPERATORS = ["+", "-", "*", "&", "|", "^", "&&", "||", "<", ">", "<=", ">=", "==", "!="]


def integer(rng, depth):
    if not depth:
        return rng.choice(INTEGERS)
    a, b, c = (integer(rng, rng.randrange(depth)) for _ in range(3))
    return rng.choice(
        [
            *(f"{a} {rng.choice(OPERATORS)} {b}" for _ in range(4)),
            f"{a} {rng.choice('/%')} {rng.choice(['3', '-5', '9U'])}",
            f"(({a}) {rng.choice(['<<', '>>'])} {rng.choice(['1', '33', '63U', '70'])})",
            f"{rng.choice(['-', '+', '!', '~', '(.s64)', '(.u64)'])} ({a})",
            f"- {a}",
            f"({a} ? {b} : {c})",
        ]
    )


def real(rng, depth):
    if not depth:
        return rng.choice(["0.1", "3.", "1e-3", "2.5E+7", "0d4005BF0A8B145769"])
    a, b = (real(rng, rng.randrange(depth)) for _ in range(2))
    return rng.choice([f"{a} {rng.choice('+-*')} {b}", f"{a} / 0.7", f"-({a})"])


@pytest.mark.parametrize(("kind", "expression"), [("u64", integer), ("f64", real), ("f32", real)])
def test_values_agree_with_ptxas(kind, expression, machine_code):
    rng = random.Random(0)
    expressions = [expression(rng, 4) for _ in range(1500)]
    text = f"{HEADER}.visible .global .{kind} values[] = {{{', '.join(expressions)}}};"
    ours, theirs = (
        np.frombuffer(machine_code(version)[".nv.global.init"], f"u{int(kind[1:]) // 8}")
        for version in (xdsl_ptx.emit(xdsl_ptx.lift(text)), text)
    )
    wrong = [e for e, a, b in zip(expressions, ours, theirs, strict=True) if a != b]
    assert sorted(wrong, key=len)[:8] == []
