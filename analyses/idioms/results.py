"""What `recognise-phases` understood of one function, as plain data."""

from dataclasses import dataclass

Lines = tuple[int, int]


@dataclass(frozen=True)
class Fact:
    """Something that was recovered from an idiom's code."""

    name: str
    """`epsilon`, `constants`, `types` (those that results are rounded to), `maximum`, …"""
    value: str


@dataclass(frozen=True)
class FoundIdiom:
    """A softmax, norm or activation."""

    kind: str
    lines: Lines
    """The first and last source line of its arithmetic."""
    formula: str
    axis: int | None
    """1 if it runs along rows, 0 if down columns; null for an activation."""
    width: int | None
    """The elements of a row, where the code and the block's shape fix that."""
    facts: tuple[Fact, ...]


@dataclass(frozen=True)
class NearMiss:
    """Code that would be an idiom but for one thing."""

    kind: str
    """The idiom that it is not."""
    lines: Lines
    reason: str
    partial: bool
    """Whether the reason is a reduction over part of a row."""


@dataclass(frozen=True)
class Port:
    """A value that an epilogue takes or gives."""

    name: str
    """As in the epilogue's formulas."""
    shape: tuple[int, int] | None
    """Rows and columns; null for one register."""
    element: str
    kind: str
    """What is at its other end: `gemm`, `load`, `store`, `epilogue`, `constant` or `registers`."""
    role: str
    """For a GEMM, `a`, `b`, `c` or `d`; for a repeated input, `per row` or `per column`."""
    line: int
    """Of the first multiply, load, store or step at its other end; zero if there is none."""


@dataclass(frozen=True)
class Epilogue:
    """A run of raised arithmetic. It need not follow a GEMM: a prologue is one too."""

    lines: Lines
    formulas: tuple[str, ...]
    """Assignments in order, without rounding; `sum` and `max` run along rows."""
    effects: tuple[str, ...]
    """In order: idioms, and `column bias`, `row bias`, `residual`, `scale`, `requantise`, …"""
    constants: tuple[str, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass(frozen=True)
class Reading:
    idioms: tuple[FoundIdiom, ...]
    near_misses: tuple[NearMiss, ...]
    epilogues: tuple[Epilogue, ...]
    floating: int
    """The floating-point and shuffle instructions, multiplies included."""
    raised: int
    """How many of those were replaced by tile ops."""
    unraised: tuple[Lines, ...]
    """The line ranges of the others."""
    limits: tuple[str, ...] = ()
    """The searches that gave up, so that an idiom may have been missed."""
