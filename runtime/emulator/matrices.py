"""Between a multiply's registers and its matrices, by the layouts in `dialects.fragments`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ...dialects.fragments import Multiply, Role, fragment
from .floats import FORMATS, Array, decode


@dataclass(frozen=True)
class Fragment:
    """One operand of a multiply. Matrices have a first axis over warps or warpgroups."""

    multiply: Multiply
    role: Role

    @cached_property
    def type(self) -> str:
        return self.multiply.element_type(self.role)

    @cached_property
    def bits(self) -> int:
        return self.multiply.element_bits(self.role)

    @cached_property
    def register_type(self) -> str:
        return self.type if self.type in ("f32", "f64") else "b32"

    @cached_property
    def coordinates(self) -> Array:
        """The row and column of `[thread, element]`."""
        return np.array(fragment(self.multiply, self.role).coordinates())

    @cached_property
    def register_count(self) -> int:
        return self.coordinates.shape[1] * self.bits // max(self.bits, 32)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """Products, rows and columns: Volta's shape has a product for each pair of quads."""
        return 4 if self.multiply.is_volta else 1, *fragment(self.multiply, self.role).shape

    @cached_property
    def _positions(self) -> Array:
        """Where each element of each thread lies in the flattened matrices."""
        products, rows, columns = self.shape
        product = np.arange(len(self.coordinates))[:, None] // 4 % products
        row, column = self.coordinates.transpose(2, 0, 1)
        return ((product * rows + row) * columns + column).reshape(-1)

    @cached_property
    def _holders(self) -> Array:
        return np.unique(self._positions, return_index=True)[1]

    def gather(self, registers: Sequence[Array]) -> Array:
        """The matrices' bit patterns."""
        return self.arrange(unpack(np.stack(registers, axis=1), self.bits))

    def arrange(self, elements: Array) -> Array:
        """Return the matrices, given a row for each thread with its elements in register order."""
        elements = elements.reshape(-1, len(self._positions))
        return elements.take(self._holders, axis=1).reshape(-1, *self.shape[1:])

    def distribute(self, matrices: Array) -> Array:
        """Invert `arrange`, giving a row for each warp or warpgroup."""
        return matrices.reshape(-1, len(self._holders)).take(self._positions, axis=1)

    def scatter(self, bits: Array) -> Array:
        """The registers that hold these matrices, one in each row."""
        registers = pack(self.distribute(bits), self.bits).reshape(-1, self.register_count)
        return np.ascontiguousarray(registers.T)

    def values(self, bits: Array) -> Array:
        """Bit patterns as float64 or, for integer types, int64."""
        if self.type in FORMATS:
            return decode(bits, FORMATS[self.type])
        sign = 1 << self.bits - 1 if self.type[0] == "s" else 0
        return (bits.astype(np.int64) ^ sign) - sign


fragment_of = cache(Fragment)


def unpack(words: Array, bits: int) -> Array:
    """Split the last axis into elements of `bits` bits, the lowest first."""
    if bits >= 8:
        return words.view(f"u{bits // 8}")
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    elements = words.view(np.uint8)[..., None] >> shifts & (1 << bits) - 1
    return elements.reshape(*words.shape[:-1], -1)


def pack(elements: Array, bits: int) -> Array:
    """The inverse of `unpack`, to 32-bit words or to f64."""
    if bits < 8:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        elements = (elements.reshape(-1, len(shifts)) << shifts).sum(axis=1, dtype=np.uint8)
    return elements.astype(f"u{max(bits // 8, 1)}", copy=False).view(f"u{max(bits // 8, 4)}")


def expand_sparse(a: Array, metadata: Array, selector: int, bits: int) -> tuple[Array, Array]:
    """The dense form of a sparse A, and which of its elements are stored."""
    count, rows, kept = a.shape
    # An index moves a unit of 8 or 16 bits: a pair of 4-bit elements, or half a tf32.
    units = kept * bits // min(max(bits, 8), 16)
    quads = metadata.reshape(count, rows // 16, 8, 4)
    quads = np.ascontiguousarray(quads[..., selector * units // 8 :][..., : units // 8])
    # Rows r and r + 8 take turns: by half registers for 16-bit units, by threads otherwise.
    run = 8 if bits >= 16 else 16
    indices = unpack(quads, 2).reshape(count, rows // 16, 8, -1, 2, run)
    indices = indices.transpose(0, 1, 4, 2, 3, 5).reshape(count, rows, units)
    columns: Array = np.arange(int(units)) // 2 * 4 + indices
    if bits == 32:
        columns = columns[..., ::2] // 2
    elif bits == 4:
        columns = (2 * columns[..., None] + np.arange(2)).reshape(a.shape)
    dense = np.zeros((count, rows, 2 * kept), a.dtype)
    stored = np.zeros(dense.shape, np.bool_)
    np.put_along_axis(dense, columns, a, axis=2)
    np.put_along_axis(stored, columns, True, axis=2)
    return dense, stored
