"""How the reports spell counts, ranges and places."""

import re
from collections.abc import Iterable, Sequence

from ...analyses.memory.facts import Stride
from ...analyses.union_find import grouped
from .document import Link, Text
from .folding import series, span

_MOST_LISTED = 4
_NUMBERED = re.compile(r"(?<=_)(0|[1-9]\d{0,8})$")
_IDIOMS = {
    "rms_norm": "RMS norm", "layer_norm": "LayerNorm", "relu": "ReLU", "relu6": "ReLU6",
    "leaky_relu": "leaky ReLU", "gelu_tanh": "GELU (tanh)", "gelu_erf": "GELU (erf)",
    "gelu": "GELU", "quick_gelu": "QuickGELU", "silu": "SiLU",
}  # fmt: skip


def idiom(kind: str) -> str:
    """Return an idiom's name as papers spell it."""
    return _IDIOMS.get(kind, kind.replace("_", " "))


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def joined(parts: Sequence[str]) -> str:
    """Return `a, b and c`."""
    return clauses(", ".join(parts[:-1]), parts[-1], separator=" and ")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def clauses(*parts: object, separator: str = "; ") -> str:
    """Those that are not empty, false or None."""
    return separator.join(str(part) for part in parts if part)


def known(value: object) -> str:
    return "?" if value is None else str(value)


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def listed(words: Iterable[str], most: int = _MOST_LISTED) -> str:
    words = list(words)
    if len(words) <= most + 1:
        return ", ".join(words)
    return f"{', '.join(words[:most])} and {len(words) - most} more"


def names(found: Iterable[str]) -> str:
    """`a, b`, or `param_7-15` for names that differ only in a final number."""
    found = list(dict.fromkeys(found))
    parts: list[str] = []
    for group in grouped(found, lambda name: _NUMBERED.sub("", name)):
        numbers = [int(match[0]) for name in group if (match := _NUMBERED.search(name))]
        many = len(numbers) == len(group) > 2
        parts += [series(numbers, _NUMBERED.sub("", group[0]))] if many else group
    return listed(parts)


def inclusive(ends: Sequence[int]) -> str:
    return str(ends[0]) if ends[0] == ends[1] else f"{ends[0]}-{ends[1]}"


def lines_link(lines: Iterable[int | None]) -> Text:
    """From the least of these to the greatest."""
    found = [line for line in lines if line]
    return Link(inclusive(ends := span([found])), ends) if found else ""


def strides(steps: Iterable[Stride]) -> str:
    return ", ".join(f"{stride.bytes} per {stride.per}" for stride in steps)
