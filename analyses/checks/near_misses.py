"""Code that would be a softmax, a norm or an activation but for one thing."""

from collections.abc import Iterable, Iterator, Sequence

from ..elements.kernel import Kernel
from ..idioms.find import find_idioms
from ..idioms.functions import Activation
from ..idioms.results import NearMiss
from ..memory.kernel import KernelMemory
from .finding import Finding


def find_near_misses(
    kernel: KernelMemory, activations: Sequence[Activation] = ()
) -> list[NearMiss]:
    block = kernel.block.shape if kernel.block.origin == "given" else None
    idioms = find_idioms(Kernel(kernel.function, block), activations)
    return [NearMiss(i.kind, i.lines, i.fault, i.partial) for i in idioms if i.fault]


def near_miss_findings(misses: Iterable[NearMiss]) -> Iterator[Finding]:
    for miss in misses:
        first, last = miss.lines
        message = f"up to line {last} this resembles {miss.kind}, but {miss.reason}"
        if miss.partial:
            yield Finding("partial_reduction", "error", first, message)
        else:
            yield Finding("near_miss", "warning", first, message)
