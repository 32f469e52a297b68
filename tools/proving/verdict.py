"""What `prove` answers."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from .subjects import Over
from .witness import Witness

Verdict: TypeAlias = Literal["equal", "different", "undecided"]


@dataclass(frozen=True)
class Proof:
    """The answer to whether two kernels agree. `str()` gives the command's account of it."""

    verdict: Verdict
    over: Over
    details: tuple[str, ...] = ()
    """What was proved, where the kernels part, or why neither could be shown."""
    notes: tuple[str, ...] = ()
    chance_of_error: float = 0.0
    """An estimate, for `equal`."""
    witness: Witness | None = None
    """For `different`."""

    @property
    def _headline(self) -> str:
        return f"{self.verdict} {'in bits' if self.over == 'bits' else 'over the reals'}"

    @property
    def summary(self) -> str:
        """One line for a command that has already compared the two kernels on one input."""
        if self.verdict == "equal":
            return f"proved {self._headline} {self.details[0]}"
        if self.verdict == "different":
            return f"{self._headline} on another input: {self.details[0]}"
        return f"only compared: {self.details[0]}"

    def __str__(self) -> str:
        details = [f"  {detail}" for detail in self.details]
        return "\n".join([self._headline, *details, *(f"note: {note}" for note in self.notes)])
