"""
Different tiles of one GEMM that read the same bytes, as after a wrong stride.

Such a fault also garbles the grid that `find_gemms` sees, so this works on chains: those that take
the same A fragments are different columns, and ought to have B tiles of their own; and the reverse.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from xdsl.ir import Operation

from ...dialects import ptx
from ..accesses import Access
from ..chains import Link, uncopied
from ..expressions import Expression, Term, Vector
from ..memory.kernel import KernelMemory
from ..memory.operands import loaded, registers, trace
from ..memory.origins import Step
from ..union_find import grouped
from .finding import Finding

Side = Literal["a", "b"]
_OTHER: dict[Side, Side] = {"b": "a", "a": "b"}


@dataclass(frozen=True)
class Tile:
    link: Link
    access: Access
    addresses: frozenset[int]
    """Of its elements, with an arbitrary number for each term."""
    held_in: tuple[Hashable, ...]


class AliasedTiles:
    def __init__(self, kernel: KernelMemory):
        self.kernel = kernel
        self._random = np.random.default_rng(0)
        self._numbers: dict[Hashable, Vector] = {}
        self._tiles: dict[Hashable, tuple[Access, frozenset[int]] | None] = {}

    def findings(self) -> Iterator[Finding]:
        chains = self.kernel.chains.chains()
        for side, other in _OTHER.items():

            def line_up(chain: list[Link], other: str = other) -> Hashable:
                shared = frozenset(getattr(link, other) for link in chain)
                return chain[0].op.parent, _uses(chain[-1].op), shared

            for group in grouped(chains, line_up):
                yield from self._clash(group, side)

    def _number(self, key: Hashable, uniform: bool = True) -> Vector:
        if key not in self._numbers:
            count = 1 if uniform else self.kernel.block.count
            self._numbers[key] = self._random.integers(1 << 40, 1 << 62, count)
        return self._numbers[key]

    def _of_term(self, term: Term, access: Access) -> Vector:
        kernel = self.kernel
        warp = kernel.block.first_warp(access.threads)
        return self._number(term, kernel.addresses.is_uniform(Expression.of(term), warp, True))

    def _tile(self, link: Link, side: Side) -> Tile | None:
        held = tuple(map(uncopied, registers(link.op, side)))
        described = isinstance(link.op, ptx.WgmmaOp) and len(held) == 1
        key = (side, link.op if described else held)
        if key not in self._tiles:
            self._tiles[key] = self._read(link, side)
        found = self._tiles[key]
        return found and Tile(link, *found, held)

    def _read(self, link: Link, side: Side) -> tuple[Access, frozenset[int]] | None:
        kernel = self.kernel
        traced = trace(kernel, side, [(kernel.steps[link.op][1], (0, 0))])
        # A masked load may point anywhere, and arithmetic makes new data of old.
        altered = any(steps & (Step.ARITHMETIC | Step.MASK) for steps in traced.steps.values())
        if altered or traced.mixed or any(piece.op not in kernel.loads for piece in traced.pieces):
            return None
        parts = [found for piece in traced.pieces if (found := loaded(kernel, piece))]
        addresses: set[int] = set()
        for part in (parts := parts + traced.descriptors):
            access = part.access
            # Memory that the kernel writes may hold other data after each barrier.
            refilled = access.space != "global" and kernel.epochs[access.op]
            total = part.coefficient(kernel, ()) + self._number(
                (access.space, access.base, refilled)
            )
            for product in filter(None, access.offset.parts):
                factor = part.coefficient(kernel, product)
                for term in product:
                    factor = (
                        factor
                        * kernel.block.spread(self._of_term(term, access))[part.thread].ravel()
                    )
                total = total + factor
            addresses.update(total.tolist())
        return (parts[0].access, frozenset(addresses)) if parts else None

    def _clash(self, chains: list[list[Link]], side: Side) -> Iterator[Finding]:
        """The worst of the overlaps among these chains' tiles."""
        owners: dict[int, tuple[int, Tile]] = {}
        found: list[Finding] = []
        for number, chain in enumerate(chains):
            for tile in filter(None, (self._tile(link, side) for link in chain)):
                shared = owners.keys() & tile.addresses
                if shared:
                    earlier, first = owners[min(shared)]
                    found += self._judge(first, tile, side, same_chain=earlier == number)
                owners.update(dict.fromkeys(tile.addresses - shared, (number, tile)))
        yield from sorted(found, key=lambda finding: finding.severity)[:1]

    def _judge(self, first: Tile, second: Tile, side: Side, same_chain: bool) -> Iterator[Finding]:
        other = _OTHER[side]
        same_k = getattr(first.link, other) == getattr(second.link, other)
        one_load = first.held_in == second.held_in
        if same_chain and (one_load or same_k):
            return  # Split precision uses a tile twice, and a benchmark repeats a step.
        # A convolution slides a window over A; registers may be shared on purpose.
        intended = one_load or (side == "a" and not same_k and first.addresses != second.addresses)
        intended |= side == "a" and not same_k and not same_chain
        extent = "the same bytes" if first.addresses == second.addresses else "overlapping bytes"
        lines = sorted({first.access.op.line, second.access.op.line})
        message = (
            f"this multiply and that at line {first.link.op.line} take different tiles of "
            f"{side.upper()} from {extent} of {self.kernel.buffer(first.access)} "
            f"(read at line {' and '.join(map(str, lines))}); is a stride wrong?"
        )
        yield Finding(
            "aliased_tiles", "warning" if intended else "error", second.link.op.line, message
        )


def _uses(op: Operation) -> frozenset[str]:
    """A product that is made again for another purpose is another GEMM."""
    found: set[str] = set()
    work = list(op.results)
    for value in work:
        for use in value.uses:
            if isinstance(use.operation, ptx.MovOp):
                work += use.operation.results
            else:
                found.add(use.operation.name)
    return frozenset(found)
