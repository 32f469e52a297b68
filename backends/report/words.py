"""How the reports spell counts, ranges and places."""

from collections.abc import Iterable, Sequence

from ...analyses.memory.facts import Range, Stride
from .document import Link, Text
from .folding import span

_MOST_LISTED = 4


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
    rest = [f"and {len(words) - most} more"] if len(words) > most + 1 else words[most:]
    return ", ".join([*words[:most], *rest])


def inclusive(ends: Sequence[int]) -> str:
    return str(ends[0]) if ends[0] == ends[1] else f"{ends[0]}-{ends[1]}"


def lines_link(lines: Iterable[int | None]) -> Text:
    """From the least of these to the greatest."""
    found = [line for line in lines if line]
    return Link(inclusive(ends := span([found])), ends) if found else ""


def byte_ranges(ranges: Sequence[Range]) -> str:
    """`320..1344`, which leaves out its end."""
    if len(ranges) > 2:
        start, end = span(ranges)
        return f"{start}..{end} in {len(ranges)} pieces"
    return ", ".join(f"{start}..{end}" for start, end in ranges)


def strides(steps: Iterable[Stride]) -> str:
    return ", ".join(f"{stride.bytes} per {stride.per}" for stride in steps)
