"""
Different tiles of one GEMM that read the same bytes, as after a wrong stride.

Such a fault also garbles the grid that `find_gemms` sees, so this works on chains: those that take
the same A fragments are different columns, and ought to have B tiles of their own; and the reverse.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from xdsl.ir import Operation

from ...dialects import ptx
from ..gemm.chains import Link, uncopied
from ..memory.accesses import Access
from ..memory.kernel import KernelMemory
from ..memory.operands import Loaded, loaded, registers, trace
from ..memory.origins import Step
from ..symbolic.expressions import Expression, Trip, Vector
from ..union_find import grouped
from .finding import Finding, Severity

Side = Literal["a", "b"]
_OTHER: dict[Side, Side] = {"b": "a", "a": "b"}


@dataclass(frozen=True)
class Contents:
    """Addresses are made with an arbitrary number for each term, so only like ones can be equal."""

    access: Access
    rows: dict[int, int]
    """For each element's address, its m in A or its n in B."""
    next_trip: dict[int, int]
    """The same one trip later, if a pointer advances."""


@dataclass(frozen=True)
class Tile:
    link: Link
    chain: list[Link]
    contents: Contents
    held_in: tuple[Hashable, ...]


class AliasedTiles:
    def __init__(self, kernel: KernelMemory):
        self.kernel = kernel
        self._random = np.random.default_rng(0)
        self._numbers: dict[Hashable, Vector] = {}
        self._contents: dict[Hashable, Contents | None] = {}

    def findings(self) -> Iterator[Finding]:
        chains = self.kernel.chains.chains()
        for side, other in _OTHER.items():

            def line_up(chain: list[Link], other: str = other) -> Hashable:
                shared = frozenset(getattr(link, other) for link in chain)
                return chain[0].op.parent, _uses(chain[-1].op), shared

            for group in grouped(chains, line_up):
                tiles = [
                    t for chain in group for link in chain if (t := self._tile(link, chain, side))
                ]
                found = sorted(self._clashes(tiles, side), key=lambda finding: finding.severity)
                yield from found[:1]

    def _number(self, key: Hashable, uniform: bool = True) -> Vector:
        """One for each thread."""
        if key not in self._numbers:
            count = self.kernel.block.count
            numbers = self._random.integers(1 << 40, 1 << 62, 1 if uniform else count)
            self._numbers[key] = np.broadcast_to(numbers, count)
        return self._numbers[key]

    @cached_property
    def _versions(self) -> dict[Access, Hashable]:
        """Memory that the kernel writes may hold other data after a store or a barrier."""
        writes = Counter[Hashable]()
        versions: dict[Access, Hashable] = {}
        for access in self.kernel.accesses:
            buffer = (access.space, access.base)
            epoch = access.space != "global" and self.kernel.epochs[access.op]
            versions[access] = (buffer, epoch, writes[buffer])
            writes[buffer] += access.writes
        return versions

    def _addresses(self, part: Loaded, later: Trip | None = None) -> list[int]:
        kernel, access = self.kernel, part.access
        warp, thread = kernel.block.first_warp(access.threads), part.thread.ravel()
        total = part.coefficient(kernel, ()) + self._number(self._versions[access])[0]
        for product in filter(None, access.offset.parts):
            factor = part.coefficient(kernel, product)
            for term in product:
                uniform = kernel.addresses.is_uniform(Expression.of(term), warp, in_one_trip=True)
                factor = factor * (self._number(term, uniform)[thread] + (term is later))
            total = total + factor
        return total.tolist()

    def _tile(self, link: Link, chain: list[Link], side: Side) -> Tile | None:
        held = tuple(map(uncopied, registers(link.op, side)))
        described = isinstance(link.op, ptx.WgmmaOp) and len(held) == 1
        key = (side, link.op if described else held)
        if key not in self._contents:
            self._contents[key] = self._read(link, side)
        contents = self._contents[key]
        return contents and Tile(link, chain, contents, held)

    def _read(self, link: Link, side: Side) -> Contents | None:
        kernel = self.kernel
        traced = trace(kernel, side, [(kernel.steps[link.op][1], (0, 0))])
        # Arithmetic makes new data of old, and a lane that is masked off may point anywhere.
        altered = any(steps & Step.ARITHMETIC for steps in traced.steps.values())
        if altered or traced.mixed or any(piece.op not in kernel.loads for piece in traced.pieces):
            return None
        parts = [found for piece in traced.pieces if (found := loaded(kernel, piece))]
        parts += traced.descriptors
        if not parts or not all(part.access.threads[part.thread].all() for part in parts):
            return None
        contents = Contents(parts[0].access, {}, {})
        trip = link.loop and kernel.addresses.leaves.trip(link.loop)
        for part in parts:
            rows, offset = part.first.ravel().tolist(), part.access.offset
            contents.rows.update(zip(self._addresses(part), rows, strict=True))
            moving = [term for term in offset.terms if trip in term.leaves]
            if moving == [trip] and not offset.unresolved and part.access.space == "global":
                contents.next_trip.update(zip(self._addresses(part, trip), rows, strict=True))
        return contents

    def _clashes(self, tiles: list[Tile], side: Side) -> Iterator[Finding]:
        owners: dict[int, Tile] = {}
        # Two tiles, and how many rows apart they hold one element.
        pairs: list[tuple[Tile, Tile, int]] = []
        for tile in tiles:
            rows = tile.contents.rows
            if shared := owners.keys() & rows:
                first = owners[address := min(shared)]
                pairs.append((first, tile, abs(first.contents.rows[address] - rows[address])))
            owners.update(dict.fromkeys(rows.keys() - shared, tile))
        # A convolution slides a window, usually over A: other rows see its bytes at other k.
        slides = side == "a" or any(a.chain is b.chain and 0 < rows <= 2 for a, b, rows in pairs)
        for first, second, apart in pairs:
            other, chain = _OTHER[side], first.chain
            if chain is second.chain and first.contents.rows == second.contents.rows:
                # Split precision takes a tile twice, for the other operand's high and low parts.
                repeats = len({getattr(link, other) for link in chain}) < len(chain)
                if repeats or not self._tile(second.link, chain, other):
                    continue
            same_k = getattr(first.link, other) == getattr(second.link, other)
            window = slides and not same_k and (chain is not second.chain or apart > 0)
            intended = window or first.held_in == second.held_in
            yield self._finding("warning" if intended else "error", first, second, side, "")
        for tile in tiles:
            rows = tile.contents.next_trip
            if shared := owners.keys() & rows:
                first = owners[address := min(shared)]
                same_row = first.contents.rows[address] == rows[address]
                wrong = same_row and first.chain is tile.chain and tile.chain[0].carried
                severity = "error" if wrong else "warning"
                yield self._finding(severity, first, tile, side, " one trip earlier")

    def _finding(
        self, severity: Severity, first: Tile, second: Tile, side: Side, when: str
    ) -> Finding:
        a, b = first.contents, second.contents
        extent = (
            "the same bytes" if a.rows == (b.next_trip if when else b.rows) else "overlapping bytes"
        )
        lines = " and ".join(map(str, sorted({a.access.op.line, b.access.op.line})))
        message = (
            f"this multiply and that at line {first.link.op.line}{when} take different tiles of "
            f"{side.upper()} from {extent} of {self.kernel.buffer(a.access)} "
            f"(read at line {lines}); is a stride wrong?"
        )
        return Finding("aliased_tiles", severity, second.link.op.line, message)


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
