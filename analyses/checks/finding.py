"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    """A warning may be intended, or rests on a guess."""
    line: int
    message: str
    source: str = ""
    """The line of the kernel's source, such as `kernel.cu:14`, if the PTX has line information."""

    def __str__(self) -> str:
        return f"{self.message}{f' ({self.source})' * bool(self.source)} [{self.kind}]"
