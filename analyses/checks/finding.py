"""What a check reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Literal["error", "warning"]
    """A warning may be intended, or rests on a guess."""
    line: int
    message: str
