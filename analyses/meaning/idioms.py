"""All of a kernel's idioms and near misses."""

from collections.abc import Sequence

from ..addresses import Addresses
from .activations import Activation, find_activations
from .idiom import Idiom
from .kernel import Kernel
from .numeric import SoleInputs
from .rows import BlockTooSmall, Rows


def _row_idioms(kernel: Kernel, sole: SoleInputs) -> list[Idiom]:
    block = kernel.addresses.block
    # Where the block is not known, take the smallest that writes all the partial sums it reads.
    guessing = block.origin == "assumed" and block.shape[0] == block.count > 32
    for threads in (64, 128, 256, 512, 1024) if guessing else (block.count,):
        addresses = kernel.addresses
        if threads != block.count:
            addresses = Addresses(kernel.function, (threads, 1, 1))
        try:
            return Rows(kernel, sole, addresses).find()
        except BlockTooSmall:
            continue
    return []


def find_idioms(kernel: Kernel, activations: Sequence[Activation] = ()) -> list[Idiom]:
    """In source order. `activations` are looked for beside the built-in ones."""
    sole = SoleInputs(kernel.graph.live)
    rows = _row_idioms(kernel, sole)
    taken = {node for idiom in rows for node in idiom.nodes}
    found = [*rows, *find_activations(kernel, sole, taken, activations)]
    return sorted(found, key=lambda idiom: idiom.lines)
