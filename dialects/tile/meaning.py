"""What recognition has learnt about some ops, and about a whole function."""

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.irdl import irdl_attr_definition

from ..records import RecordAttr

NEAR_MISS, RECOGNITION = "near_miss", "recognition"
"""The keys of a `Meaning` on each op of a near miss, and of a `Recognition` on a function."""


@dataclass(frozen=True)
class Meaning:
    """Names an idiom. Ops with equal meanings that give their lines are parts of one idiom."""

    kind: str
    """As in the report: `softmax`, `layer_norm`, `gelu_tanh`, …"""
    axis: int = -1
    width: int = 0
    """The number of elements in a row, where that is known."""
    facts: tuple[tuple[str, str], ...] = ()
    """What was recovered, by name: `("epsilon", "1e-05")`."""
    formula: str = ""
    lines: tuple[int, ...] = ()
    """The first and last source line of the whole idiom."""
    fault: str = ""
    """For a near miss, the reason why the code is not of this kind."""
    partial: bool = False
    """Whether that reason is a reduction over only part of a row."""


@irdl_attr_definition
class MeaningAttr(RecordAttr[Meaning]):
    name = "tile.meaning"
    record = Meaning


@dataclass(frozen=True)
class Recognition:
    """Marks a function that `recognise-phases` has raised."""

    raised: int
    """How many floating-point and shuffle instructions its tile ops stand for."""
    checksum: int
    """Of its arithmetic and names. Where an edit has changed those, the names are checked again."""
    limits: tuple[str, ...] = ()
    """The searches that gave up, so that an idiom may have been missed."""


@irdl_attr_definition
class RecognitionAttr(RecordAttr[Recognition]):
    name = "tile.recognition"
    record = Recognition


def near_miss_of(op: Operation) -> Meaning | None:
    """Return the near miss that an op is part of, if any."""
    found = op.attributes.get(NEAR_MISS)
    return found.data if isinstance(found, MeaningAttr) else None


def recognition_of(function: Operation) -> Recognition | None:
    found = function.attributes.get(RECOGNITION)
    return found.data if isinstance(found, RecognitionAttr) else None
