"""All the checks."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ..idioms.results import NearMiss
from ..memory.kernel import KernelMemory
from ..source_lines import source_lines
from ..union_find import grouped
from .aliased_tiles import AliasedTiles
from .finding import Finding
from .near_misses import near_miss_findings
from .staging import staging_findings
from .wgmma import WgmmaChecks

MOST_LINES = 6


@collector_paused()
def find_faults(kernel: KernelMemory, near_misses: Sequence[NearMiss] = ()) -> list[Finding]:
    """List the findings by line. A fault that an unrolled loop repeats is given once."""
    found = [
        *AliasedTiles(kernel).findings(),
        *WgmmaChecks(kernel.addresses).findings(),
        *staging_findings(kernel),
        *near_miss_findings(near_misses),
    ]
    return merged_findings(kernel.function, found)


def merged_findings(function: ptx.FuncOp, found: Sequence[Finding]) -> list[Finding]:
    """Sort findings by line, give a repeated one once, and add the lines of the source."""
    sources = source_lines(function) if found else {}
    errors = {(f.kind, f.line) for f in found if f.severity == "error"}
    found = [f for f in found if f.severity == "error" or (f.kind, f.line) not in errors]
    merged: list[Finding] = []
    for group in grouped(sorted(found, key=lambda f: f.line), _wording):
        first, more = group[0], sorted({f.line for f in group})[1:]
        lines = ", ".join(map(str, more[:MOST_LINES])) + ", …" * (len(more) > MOST_LINES)
        also = f" (likewise at line{'s' * (len(more) > 1)} {lines})" if more else ""
        source = sources.get(first.line, "")
        merged.append(replace(first, message=first.message + also, source=source))
    return merged


def _wording(finding: Finding) -> tuple[str, ...]:
    place = r"line \d+( and \d+)?|thread \(.*?\) of block \(.*?\)"
    return finding.kind, finding.severity, re.sub(place, "", finding.message)
