"""
Mutates single instructions of a kernel, and checks `prove` against the emulator on each mutant.

As a script it does so at length: python mutants.py COUNT KERNEL.ptx...   (each beside its .toml)
"""

import random
import re
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import xdsl_ptx
from xdsl_ptx.tools.comparison import bits_of
from xdsl_ptx.tools.proving.inputs import Inputs
from xdsl_ptx.tools.proving.prover import Prover
from xdsl_ptx.tools.proving.subjects import pair
from xdsl_ptx.tools.runner import Runner

RUNNER = Runner(max_steps=50_000)
INSTRUCTION = re.compile(r"[\s{]*(@!?%\w+\s+)?(?!ld\.param|ret|cvta)[a-z][\w.:]*\s+[%\[{$\d].*;")
REGISTER = re.compile(r"(%[a-z]+)(\d+)")
WORDS = [
    ("add", "sub", "mul", "max", "min"),
    ("and", "or", "xor"),
    ("shl", "shr"),
    ("lt", "le", "gt", "ge", "eq", "ne"),
    ("rn", "rz", "rm"),
    ("s32", "u32"),
    ("f16", "bf16"),
    ("ex2", "lg2", "rcp", "sqrt", "rsqrt"),
    ("neg", "abs"),
    ("bfly", "down", "up", "idx"),
    ("row", "col"),
]


def _replace_one(rng, pattern, line, change):
    if matches := list(re.finditer(pattern, line)):
        match = rng.choice(matches)
        return line[: match.start()] + change(match) + line[match.end() :]
    return line


def _other_word(rng, line):
    def change(match):
        return rng.choice(next(group for group in WORDS if match[0] in group))

    words = "|".join(word for group in WORDS for word in group)
    return _replace_one(rng, rf"\b({words})\b", line, change)


def _other_register(rng, line):
    return _replace_one(rng, REGISTER, line, lambda m: f"{m[1]}{int(m[2]) + rng.choice((-1, 1))}")


def _other_number(rng, line):
    def change(match):
        if match[0].startswith("0f"):
            return f"0f{int(match[0][2:], 16) ^ 1 << rng.choice((0, 12, 22, 23, 31)):08X}"
        return str(rng.choice((int(match[0]) + rng.choice((1, 4, 16)), 2 * int(match[0]), 0)))

    return _replace_one(rng, r"0f\w{8}|(?<=[ +])\d+\b", line, change)


def _swapped(rng, line):
    return re.sub(r", (%\w+), (%\w+)", r", \2, \1", line, count=1)


def _removed(rng, line):
    if "@" in line:
        return re.sub(r"@!?%\w+", "", line) if rng.random() < 0.5 else line.replace("@%", "@!%")
    return "" if "{" not in line[: line.find(".")] and "}" not in line[line.find(";") :] else line


def _other_mode(rng, line):
    return re.sub(r"\.f32\b", rng.choice((".ftz.f32", ".sat.f32")), line, count=1)


MUTATIONS = _other_word, _other_register, _other_number, _swapped, _removed, _other_mode


def mutants(text, seed):
    """Yield changed lines with the whole text, without end. Each mnemonic is as likely."""
    rng, lines, places = random.Random(seed), text.splitlines(), {}
    for number, line in enumerate(lines):
        if INSTRUCTION.match(line):
            places.setdefault(re.search(r"(?<![%\w])[a-z][\w.:]*", line)[0], []).append(number)
    while True:
        number = rng.choice(rng.choice(list(places.values())))
        if (line := rng.choice(MUTATIONS)(rng, lines[number])) != lines[number]:
            change = f"{number + 1}: {lines[number].strip()} -> {line.strip()}"
            yield change, "\n".join([*lines[:number], line, *lines[number + 1 :]])


def _apart(subjects, data, over):
    """Return whether the emulator tells the kernels apart; over the reals, by far."""
    a, b = (RUNNER.run(x.module, x.given(data)).buffers for x in subjects)
    if over == "bits":
        return any((bits_of(a[name]) != bits_of(b[name])).any() for name in a)
    pairs = ([x[name].astype(np.float64) for x in (a, b)] for name in a)
    return any(
        np.isfinite(x).all() and not np.linalg.norm(x - y) <= 0.1 * np.linalg.norm(x)
        for x, y in pairs
    )


def verdict_on(original, text, launch, over):
    """Return the verdict on a mutant, or `false` for an "equal" that the emulator refutes."""
    try:
        subjects = pair(original, xdsl_ptx.lift(text), launch, None, over)
        verdict = Prover(subjects, RUNNER, lambda _: None, 0).run().verdict
        inputs = Inputs(subjects[0].launch.buffers, (), over == "bits")
        tries = islice(inputs, 0 if verdict != "equal" else 12 if over == "bits" else 2)
        return "false" if any(_apart(subjects, data, over) for data in tries) else verdict
    except xdsl_ptx.PtxError:
        return "invalid"


def verdicts(text, launch, count, seed):
    """Return how many mutants got each verdict, and those that were falsely called equal."""
    original, counts, wrong = xdsl_ptx.lift(text), Counter(), []
    for number, (change, mutant) in enumerate(islice(mutants(text, seed), count)):
        over = ("bits", "reals")[number % 2]
        try:
            verdict = verdict_on(original, mutant, launch, over)
        except Exception as error:
            error.add_note(f"over {over}, line {change}")
            raise
        counts[verdict] += 1
        wrong += [f"over {over}, line {change}"] * (verdict == "false")
    return counts, wrong


if __name__ == "__main__":
    for path in map(Path, sys.argv[2:]):
        launch = xdsl_ptx.read_launch(path.with_suffix(".toml"))
        found = verdicts(path.read_text(), launch, int(sys.argv[1]), random.randrange(2**32))
        print(path.stem, dict(found[0]), *found[1], sep="\n  " if found[1] else " ", flush=True)
