"""All of a kernel's idioms and near misses."""

from collections.abc import Sequence
from dataclasses import replace

from ..elements.kernel import Kernel
from ..elements.numeric import SoleInputs
from ..elements.reductions import Term
from ..symbolic.addresses import Addresses
from ..union_find import UnionFind, grouped
from .activations import find_activations
from .divisions import Divisions
from .functions import BUILT_IN_KINDS, Activation
from .idiom import Idiom
from .norms import norm_at
from .softmax import Softmaxes

KINDS = BUILT_IN_KINDS | {"softmax", "online_softmax", "rms_norm", "layer_norm"}
"""The names that recognition gives without plugins."""


def _softmaxes_and_norms(divisions: Divisions) -> list[Idiom]:
    softmaxes = Softmaxes(divisions)
    found: list[tuple[list[Term], Idiom]] = []
    for node, statistic in divisions.found.items():
        if (
            idiom := norm_at(divisions, node)
            if node.opcode.endswith("sqrt")
            else softmaxes.at(node)
        ):
            found.append(([t for total in statistic.totals.values() for t in total.terms], idiom))
    taken = {node for _, idiom in found for node in idiom.nodes}
    found += [(list(total.terms), idiom) for total, idiom in softmaxes.undivided(taken)]

    # The rows of one tile, and the copies of an unrolled loop, are one idiom.
    tensors = UnionFind[tuple[int, ...]]()
    for terms, _ in found:
        tensors.join(*map(divisions.sort, terms))
    idioms: list[Idiom] = []
    for alike in grouped(found, lambda entry: tensors.find(divisions.sort(entry[0][0]))):
        first = next((idiom for _, idiom in alike if idiom.fault), alike[0][1])
        idioms.append(replace(first, nodes={node for _, idiom in alike for node in idiom.nodes}))
    return idioms


def _row_idioms(kernel: Kernel, sole: SoleInputs) -> list[Idiom]:
    block = kernel.addresses.block
    # Where the block is not known, take the smallest that writes all the partial sums it reads.
    guessing = block.origin == "assumed" and block.shape[0] == block.count > 32
    attempts: list[list[Idiom]] = []
    for threads in (64, 128, 256, 512, 1024) if guessing else (block.count,):
        addresses = kernel.addresses
        if threads != block.count:
            addresses = Addresses(kernel.function, (threads, 1, 1))
        divisions = Divisions(kernel, sole, addresses)
        attempts.append(_softmaxes_and_norms(divisions))
        if not divisions.sums.starved:
            return attempts[-1]
    return max(attempts, key=len)


def find_idioms(kernel: Kernel, activations: Sequence[Activation] = ()) -> list[Idiom]:
    """List idioms and near misses in source order. `activations` adds to the built-in ones."""
    sole = SoleInputs()
    rows = _row_idioms(kernel, sole)
    taken = {node for idiom in rows for node in idiom.nodes}
    found = [*rows, *find_activations(kernel, taken, activations)]
    return sorted(found, key=lambda idiom: idiom.lines)
