"""Collects what the sanitizer's checks find."""

from xdsl.ir import Operation

from ...analyses.checks.finding import Finding, Severity
from ...dialects import ptx


class Findings:
    """Keeps the first finding of each kind at each line, since a loop would repeat it."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, int], Finding] = {}

    def add(self, kind: str, op: Operation, message: str, severity: Severity = "error") -> None:
        line = ptx.position(op).line
        self._found.setdefault((kind, line), Finding(kind, severity, line, message))

    def all(self) -> list[Finding]:
        return list(self._found.values())
