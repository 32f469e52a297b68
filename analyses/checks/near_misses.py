"""Code that would be a softmax, a norm or an activation but for one thing."""

from collections.abc import Iterable, Iterator

from ..idioms.results import NearMiss
from .finding import Finding


def near_miss_findings(misses: Iterable[NearMiss]) -> Iterator[Finding]:
    for miss in misses:
        first, last = miss.lines
        message = f"up to line {last} this resembles {miss.kind}, but {miss.reason}"
        if miss.partial:
            yield Finding("partial_reduction", "error", first, message)
        else:
            yield Finding("near_miss", "warning", first, message)
