"""
What a program leaves open and what it fixes.

The first attempt keeps every argument open and rolls every loop. Where that fails, the step that
fails gives something up and asks for another attempt.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NoReturn

from xdsl.ir import Operation

from ...analyses.cfg.control_flow import Loop
from ...dialects import ptx
from .polynomials import Poly


class Retry(Exception):
    """The choices have changed."""


class TooIrregular(Exception):
    """A tile has no short description. Whoever knows its instruction makes this an error."""


@dataclass
class Choices:
    pinned: set[str] = field(default_factory=set[str])
    """The arguments that keep the launch's values."""
    peeled: set[Loop] = field(default_factory=set[Loop])
    """The loops whose first iteration stands before the others."""
    unrolled: set[Loop] = field(default_factory=set[Loop])
    frozen: set[Loop] = field(default_factory=set[Loop])
    """The loops that must run as often as in the trace, since their counters are used later."""
    twins: dict[int, dict[int, int]] = field(default_factory=dict[int, dict[int, int]])
    """By node, the references that are taken to equal an earlier one, and that one."""
    may_guess: bool = True
    """Whether to take the likelier view of skipped loops and early exits; the check will tell."""
    has_guessed: bool = False

    def pin(self, polys: Iterable[Poly]) -> None:
        """Fix the arguments that these depend on and start again, unless there are none."""
        names = {x.label for p in polys for x in p.leaves if x.op in ("argument", "grid")}
        if names:
            self.pinned |= names
            # Iterations that differed may be alike once these are numbers.
            self.unrolled -= self.peeled
            self.peeled.clear()
            raise Retry

    def freeze(self, loop: Loop) -> NoReturn:
        self.frozen.add(loop)
        raise Retry

    def unroll(self, loop: Loop) -> NoReturn:
        self.unrolled.add(loop)
        raise Retry

    def peel_or_unroll(self, loop: Loop) -> NoReturn:
        if loop in self.peeled:
            self.unroll(loop)
        self.peeled.add(loop)
        raise Retry


def refuse(op: Operation, cause: str) -> NoReturn:
    raise ptx.error_at(op, f"cannot decompile: {cause}")
