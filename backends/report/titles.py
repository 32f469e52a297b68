"""Short names for kernels that tell the instances of one C++ template apart."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby

from ...analyses.union_find import grouped
from ...dialects.ptx.names import demangled, short_name

_NAMESPACE = re.compile(r"(?:\w+|\(anonymous namespace\))::")
_TOKEN = re.compile(r"\w+|\W")
_SHORT = 60
_MOST_COMPARED = 12
"""A name is compared with this many of its neighbours, so that the time grows linearly."""


def _differences(tokens: list[str], others: Sequence[list[str]]) -> str:
    """Spell the tokens that some other name lacks, each with the template that it belongs to."""
    shown = [False] * len(tokens)
    for other in others:
        for change, start, end, _, _ in SequenceMatcher(None, tokens, other, False).get_opcodes():
            for index in range(start, min(max(end, start + 1), len(tokens))):
                shown[index] |= change != "equal"
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token in "<(":
            opened.append(index)
        elif token in ">)" and opened:
            # A list of plain arguments, such as `GemmShape<128, 64, 32>`, is shown whole.
            start = opened.pop()
            if any(shown[start:index]) and "<" not in tokens[start + 1 : index] and start:
                shown[start - 1 : index + 1] = [True] * (index - start + 2)
    shown[:2] = [True] * len(shown[:2])
    runs = groupby(zip(tokens, shown, strict=True), lambda pair: pair[1])
    return "".join("".join(token for token, _ in run) if keep else "…" for keep, run in runs)


def _first_argument(text: str) -> str:
    """Return a template's arguments if they are few, or else the first: `Kernel` says little."""
    match = re.match(r"\w+(?:(<[^<>]{1,40}>)|(<\w+))", text)
    return match[1] or f"{match[2]}…>" if match else ""


def distinct_titles(symbols: Sequence[str]) -> dict[str, str]:
    """Return for each symbol its plain name, with as much of its signature as sets it apart."""
    titles: dict[str, str] = {}
    for group in grouped(dict.fromkeys(symbols), short_name):
        texts = [_NAMESPACE.sub("", demangled(symbol).removeprefix("void ")) for symbol in group]
        if len(set(texts)) < len(texts):
            texts = [demangled(symbol).removeprefix("void ") for symbol in group]
        tokens = [_TOKEN.findall(text) for text in texts]
        for n, symbol in enumerate(group):
            near = tokens[max(n - _MOST_COMPARED // 2, 0) :][: _MOST_COMPARED + 1]
            if len(group) == 1:
                titles[symbol] = short_name(symbol) + _first_argument(texts[n])
            else:
                titles[symbol] = (
                    texts[n] if len(texts[n]) <= _SHORT else _differences(tokens[n], near)
                )
    return titles
