"""What recognition finds."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ...dialects import ptx, tile
from ..elements.nodes import Kind, Node, in_order
from ..ranges import line_span
from .functions import number

AT_RUN_TIME = "known at run time"


@dataclass(eq=False)
class Idiom:
    kind: str
    nodes: set[Node] = field(repr=False)
    """The arithmetic that it consists of."""
    formula: str = ""
    """In the usual notation."""
    facts: dict[str, str] = field(default_factory=dict[str, str])
    """Constants, rounding and variant, by name."""
    axis: int | None = None
    """For a softmax or norm, 1 if it runs along rows and 0 if down columns."""
    width: int | None = None
    """Elements to a row, if the code fixes that."""
    fault: str = ""
    """If this is a near miss, and so not of `kind`, what breaks it."""
    partial: bool = False
    """Whether the fault is a reduction over only part of a row."""

    @property
    def lines(self) -> tuple[int, int]:
        return line_span(node.line for node in self.nodes)

    def meaning(self, lines: tuple[int, int]) -> tile.Meaning:
        """Return what the ops that this idiom becomes are to say of it."""
        if self.fault:
            return tile.Meaning(self.kind, lines=lines, fault=self.fault, partial=self.partial)
        axis, facts = -1 if self.axis is None else self.axis, tuple(self.facts.items())
        return tile.Meaning(self.kind, axis, self.width or 0, facts, self.formula, lines)


def constants_in(nodes: Iterable[Node]) -> str:
    steps = (n for n in in_order(nodes) if n.args and ptx.is_float(n.operator.source))
    return ", ".join(
        map(number, sorted({c for node in steps for c in node.constants if np.isfinite(c)}))
    )


def types_in(nodes: Iterable[Node]) -> str:
    """List the float types that results are rounded to."""
    types = {node.operator.result for node in nodes if node.kind is Kind.STEP}
    return ", ".join(sorted(filter(ptx.is_float, types)))
