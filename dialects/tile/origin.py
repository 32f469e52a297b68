"""Where the instructions that a tile op replaced stood in the source."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.hints import isa

from ..ptx import Position, position
from ..records import RecordAttr
from ..sparsity import Cell

_STRIDE = re.compile(r"(?:(\d{1,6})\*)?(-?\d{1,12}):(-?\d{1,12})(?::(-?\d{1,12}))?")


class Site(NamedTuple):
    """The place of one instruction in the source. Only an MMA has a phase."""

    line: int
    statement: int
    phase: int = 0

    @property
    def position(self) -> Position:
        return Position(self.line, self.statement)


@dataclass(frozen=True)
class Origin:
    """
    What an op was in the source. It changes nothing that the op computes, and like `at` it plays no
    part when ops are compared.
    """

    gemm: int = field(default=0, compare=False)
    """The number of the logical GEMM, from 1. Several ops may each do a part of one GEMM."""
    sibling: int = field(default=0, compare=False)
    """If that GEMM is one of several runs of columns that share their A, the first of those."""
    rows: tuple[int, ...] = field(default=(), compare=False)
    """The op's rows in that GEMM, in MMAs. After the last one listed, they count on by one."""
    columns: tuple[int, ...] = field(default=(), compare=False)
    ks: tuple[int, ...] = field(default=(), compare=False)
    strides: str = field(default="", compare=False)
    """
    Each instruction's distance from the one before, as `lines:statements:phases`, in the order of
    lowering. The first counts from the op's `at` and `phase`. `7*3:1` stands for seven of `3:1`.
    """
    last_line: int = field(default=0, compare=False)
    """For arithmetic, the line of the last instruction that it replaced."""
    result_of: int = field(default=0, compare=False)
    """For what is loaded from shared memory, the logical GEMM whose result was stored there."""

    def __post_init__(self) -> None:
        if not all(map(_STRIDE.fullmatch, self.strides.split())):
            raise ValueError("each of 'strides' must be like 3:1 or 7*3:1")

    def part(self, rows: Iterable[int], columns: Iterable[int], ks: Iterable[int]) -> Origin:
        """Return the origin of these rows, columns and k-steps of the same GEMM."""
        return Origin(self.gemm, self.sibling, *map(_abbreviated, (rows, columns, ks)), strides="")

    def cell(self, cell: Cell) -> Cell:
        """Translate a row, column and k-step of the op to those of the logical GEMM."""
        row, column, k = cell
        return _nth(self.rows, row), _nth(self.columns, column), _nth(self.ks, k)


def strides_between(sites: Sequence[Site]) -> str:
    """Return `Origin.strides`, given the op's own site and then those of its instructions."""
    steps = [[y - x for x, y in zip(*pair, strict=True)] for pair in pairwise(sites)]
    words: list[str] = []
    for (lines, statements, phases), run in groupby(steps if len(steps) > 1 else ()):
        word, count = f"{lines}:{statements}" + f":{phases}" * bool(phases), len(list(run))
        words.append(f"{count}*{word}" if count > 1 else word)
    return " ".join(words)


def _nth(listed: Sequence[int], n: int) -> int:
    return listed[n] if n < len(listed) else n + (listed[-1] - len(listed) + 1 if listed else 0)


def _abbreviated(indices: Iterable[int]) -> tuple[int, ...]:
    listed = list(indices)
    while listed and listed[-1] == _nth(listed[:-1], len(listed) - 1):
        listed.pop()
    return tuple(listed)


@irdl_attr_definition
class OriginAttr(RecordAttr[Origin]):
    name = "tile.origin"
    record = Origin


def origin_of(op: Operation) -> Origin:
    """Return the origin of a tile op, or of an MMA that has been marked with one."""
    found = op.properties.get("origin") or op.attributes.get("origin")
    return found.data if isinstance(found, OriginAttr) else Origin()


def phase_of(op: Operation) -> int:
    """Return the source phase of the op's first MMA, or 0 if the op does not record one."""
    return phase.value.data if isa(phase := op.attributes.get("phase"), IntegerAttr) else 0


def mark_mma(op: Operation, phase: int, gemm: Origin, cell: Cell) -> None:
    """Record on an MMA instruction the phase, logical GEMM and cell that it had in the source."""
    op.attributes["phase"] = IntegerAttr(phase, 64)
    op.attributes["origin"] = OriginAttr(gemm.part(*([n] for n in cell)))


def sites_of(op: Operation, count: int) -> list[Site]:
    """
    Return where each of the op's `count` instructions stood. If an edit has changed their number,
    all get the op's own position.
    """
    sites = [Site(*position(op), phase_of(op))]
    strides = [list(map(int, m.groups("0"))) for m in _STRIDE.finditer(origin_of(op).strides)]
    if sum(times or 1 for times, *_ in strides) != count:
        return sites * count
    for times, *stride in strides:
        for _ in range(times or 1):
            sites.append(Site(*(max(x + dx, 0) for x, dx in zip(sites[-1], stride, strict=True))))
    return sites[1:]
