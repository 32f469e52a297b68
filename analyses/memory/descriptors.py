"""The shared-memory descriptors of wgmma (ISA 9.7.15.5.1.2)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ...dialects import ptx
from ..symbolic.addresses import Addresses
from ..symbolic.arithmetic import Derived
from ..symbolic.expressions import Expression, Given, Mask, Opaque, Symbol, Term, Vector, total
from .shared_layouts import CHUNK, FIELD, DescriptorFields, swizzled, tile_offsets


@dataclass(frozen=True)
class MatrixDescriptor:
    """Offsets are in bytes."""

    op: ptx.WgmmaOp
    role: Literal["a", "b"]
    start: Expression
    leading: int
    stride: int
    base_offset: int
    swizzle: int
    """0, 32, 64 or 128 bytes."""
    transposed: bool
    """M or N runs fastest in memory, and not K."""

    def offsets(self) -> Vector:
        """From the start to each element [m or n, k], before the swizzle moves it in its row."""
        multiply = self.op.multiply
        assert multiply is not None
        bits = multiply.element_bits(self.role)
        rows = np.arange(multiply.m if self.role == "a" else multiply.n, dtype=np.int64)[:, None]
        depth = multiply.k // 2 if multiply.sparse and self.role == "a" else multiply.k
        ks = np.arange(depth, dtype=np.int64)[None, :]
        slow, fast = (ks, rows * bits // 8) if self.transposed else (rows, ks * bits // 8)
        width = self.swizzle or CHUNK
        return tile_offsets(slow, fast, self.leading, self.stride, width, self.transposed)

    @cached_property
    def chunks(self) -> Vector:
        """The offsets of its pieces of 16 bytes."""
        offsets = self.offsets()
        return np.unique(offsets[offsets % CHUNK == 0])

    def swizzled(self, addresses: Vector) -> Vector:
        """Where the bytes with these plain addresses lie."""
        return swizzled(addresses, self.swizzle or CHUNK, self.base_offset)


def descriptor_operands(op: ptx.WgmmaOp) -> dict[Literal["a", "b"], ptx.Operand]:
    if op.multiply is None:
        return {}
    return {"a": op.a[0], "b": op.b[0]} if len(op.a) == 1 else {"b": op.b[0]}


def decode(
    addresses: Addresses, op: ptx.WgmmaOp, role: Literal["a", "b"]
) -> MatrixDescriptor | None:
    """None if the fields beside the start are not constant."""
    word = addresses.value(descriptor_operands(op)[role])
    high = _upper_fields(word, addresses.threads(op), addresses)
    if high is None:
        return None
    flags = [flag for flag in op.extra[3 + 2 * ("sp" in op.modifiers) :] if isinstance(flag, int)]
    fields = DescriptorFields.of(np.array(high, np.int64))
    return MatrixDescriptor(
        op,
        role,
        _start(word, high),
        int(fields.leading),
        int(fields.stride),
        int(fields.base_offset),
        0 if fields.width == CHUNK else int(fields.width),
        bool(flags and flags[0 if role == "a" else -1]),
    )


def _upper_fields(word: Expression, threads: Mask, addresses: Addresses) -> int | None:
    """They are constant if small values of everything that is not known leave them alone."""
    unknown = word.unresolved
    if any(t.value is not None and ptx.width(t.value) == 64 and t in word.terms for t in unknown):
        return None
    found: set[int] = set()
    for sample in (0, 1):
        given: Given = {leaf: sample * (not isinstance(leaf, Opaque)) for leaf in word.leaves}
        values = addresses.block.spread(word.evaluate(given))
        found.update((values[threads] if threads.any() else values) >> 16)
    return int(found.pop()) << 16 if len(found) == 1 else None


def _start(word: Expression, high: int) -> Expression:
    """The address in the low field, without the shifts and masks that only put it there."""

    def bare(term: Term, scale: int) -> Expression:
        if isinstance(term, Derived) and any(isinstance(leaf, Symbol) for leaf in term.leaves):
            first, last = term.operands[0], term.operands[-1].integer
            kept = FIELD * 16 // scale
            if term.name == "and" and last is not None and last & kept == kept:
                return unmasked(first, scale)
            if term.name == "or" and last is not None and not last & kept:
                return unmasked(first + last, scale)
            if term.name == "shr" and last == 4 and scale == 16:
                return unmasked(first, 1)
        return Expression.of(term) * scale

    def unmasked(value: Expression, scale: int) -> Expression:
        return total(
            bare(product[0], scale * factor)
            if len(product) == 1 and isinstance(factor, int) and scale * factor in (1, 16)
            else Expression({product: factor}) * scale
            for product, factor in value.parts.items()
        )

    return unmasked(word - high, 16)
