"""Reads back from a raised function what recognition recorded on its ops."""

from bisect import bisect
from collections.abc import Hashable, Iterator
from itertools import groupby

from xdsl.ir import Operation

from ...dialects import ptx, tile
from ..elements.graph import is_floating
from ..ranges import line_span
from .epilogues import read_epilogues
from .results import Fact, FoundIdiom, Lines, NearMiss, Reading
from .tile_flow import ARITHMETIC, line_range, tile_ops


def _lines(op: Operation) -> Lines:
    return line_span(line for inner in op.walk() for line in line_range(inner))


def _meanings(function: ptx.FuncOp) -> list[tuple[Lines, tile.Meaning]]:
    """List the idioms and near misses by line. Ops with equal meanings are parts of one."""
    found: dict[Hashable, tuple[Lines, tile.Meaning]] = {}
    for op in tile_ops(function):
        if meaning := op.meaning.data if isinstance(op, tile.IdiomOp) else tile.near_miss_of(op):
            if meaning.lines:
                found[meaning] = (meaning.lines[0], meaning.lines[-1]), meaning
            else:
                found[op] = _lines(op), meaning
    return sorted(found.values(), key=lambda entry: entry[0])


def read_near_misses(function: ptx.FuncOp) -> list[NearMiss]:
    return [NearMiss(m.kind, at, m.fault, m.partial) for at, m in _meanings(function) if m.fault]


def _idioms(function: ptx.FuncOp) -> Iterator[FoundIdiom]:
    for lines, meaning in _meanings(function):
        if not meaning.fault:
            axis = meaning.axis if meaning.axis in (0, 1) else None
            facts = tuple(Fact(*fact) for fact in meaning.facts)
            yield FoundIdiom(
                meaning.kind, lines, meaning.formula, axis, meaning.width or None, facts
            )


def read_idioms(function: ptx.FuncOp) -> Reading:
    """Return a raised function's idioms, near misses and epilogues. Names are taken on trust."""
    left = sorted(ptx.position(op).line for op in function.operations() if is_floating(op))
    computing = (op for op in tile_ops(function) if isinstance(op, (*ARITHMETIC, tile.ProductOp)))
    raised_lines = sorted(line for op in computing for line in line_range(op))
    ranges = [list(run) for _, run in groupby(left, lambda line: bisect(raised_lines, line))]
    raised = recognition.raised if (recognition := tile.recognition_of(function)) else 0
    return Reading(
        tuple(_idioms(function)),
        tuple(read_near_misses(function)),
        tuple(read_epilogues(function)),
        raised + len(left),
        raised,
        tuple((lines[0], lines[-1]) for lines in ranges),
        recognition.limits if recognition else (),
    )
