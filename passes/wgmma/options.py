"""The options and results of the rewrite."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from ...analyses.symbolic.thread_block import Shape

Numerics = Literal["exact", "fast"]


@dataclass(frozen=True)
class Options:
    block: Shape | None = None
    """The block's shape. None takes it from `.reqntid`."""
    numerics: Numerics = "exact"
    shared_bytes: int | None = None
    """The launch's dynamic shared memory. None takes what the kernel is seen to touch."""
    force: bool = False
    """Rewrite whatever is legal, even where it would not pay."""
    prepare: bool = False
    """Add a kernel that lays the weights out once, and a parameter for where it puts them."""


class Refusal(Exception):
    """Raised with the reason why some MMAs are left as they are."""


@dataclass(frozen=True)
class Decision:
    """What became of one logical GEMM. Sizes are those of one warp and one iteration."""

    m: int
    n: int
    k: int
    line: int
    """The source line of its first MMA."""
    multiplies: int
    retargeted: int
    """How many of its MMAs are now wgmma."""
    explanation: str

    def __str__(self) -> str:
        verdict = "retargeted" if self.retargeted else "kept"
        if 0 < self.retargeted < self.multiplies:
            verdict += f" {self.retargeted} of {self.multiplies} multiplies"
        return f"{self.m}x{self.n}x{self.k} at line {self.line}: {verdict}: {self.explanation}"


@dataclass
class Outcome:
    decisions: list[Decision] = field(default_factory=list[Decision])
    assumptions: list[str] = field(default_factory=list[str])
    """What a launch of the result has to satisfy."""
    prepared_bytes: int = 0
    """The size of the weight image, if a kernel that prepares it has been added."""

    @property
    def changed(self) -> bool:
        return any(decision.retargeted for decision in self.decisions)

    def account(self) -> list[str]:
        lines = [f"G{number} {decision}" for number, decision in enumerate(self.decisions, 1)]
        return lines + [f"assumes: {assumption}" for assumption in self.assumptions]
