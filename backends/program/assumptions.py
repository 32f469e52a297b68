"""Sorts a program's assumptions, so that the many that hold for a whole launch take few lines."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from xdsl.ir import BlockArgument, Operation

from ...dialects.tile.program import AssumeOp, IndexOp, ProgramOp


@dataclass
class Assumptions:
    """The assumptions that each concern one argument, by the launch file's names."""

    fixed: dict[str, int] = field(default_factory=dict[str, int])
    """The arguments that must keep their value."""
    multiples: dict[int, list[str]] = field(default_factory=dict[int, list[str]])
    """For each number, the arguments that it must divide."""
    ops: set[Operation] = field(default_factory=set[Operation])
    """The ops that this replaces."""

    def multiple_tests(self, spelling: Mapping[str, str]) -> list[str]:
        return [
            " == ".join([*(f"{spelling[name]} % {divisor}" for name in names), "0"])
            for divisor, names in self.multiples.items()
        ]


def simple_assumptions(program: ProgramOp) -> Assumptions:
    found, names = Assumptions(), program.signature.data.names
    divisors: dict[str, int] = {}
    for op in program.body.ops:
        if not isinstance(op, AssumeOp) or not isinstance(test := op.condition.owner, IndexOp):
            continue
        arg = test.inputs[0] if len(test.inputs) == 1 else None
        if not isinstance(arg, BlockArgument) or not op.condition.has_one_use():
            continue
        name, text = names[arg.index], test.formula.data.text
        text = re.sub(r"^x0 \+ (\d+) == 0$", r"x0 == -\1", text)
        if (equal := re.fullmatch(r"x0 == (-?\d+)", text)) and name not in found.fixed:
            found.fixed[name] = int(equal[1])
        elif divides := re.fullmatch(r"x0 % (\d+) == 0", text):
            divisors[name] = math.lcm(divisors.get(name, 1), int(divides[1]))
        else:
            continue
        found.ops |= {op, test}
    for name, divisor in divisors.items():
        found.multiples.setdefault(divisor, []).append(name)
    return found
