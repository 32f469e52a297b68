"""
The shadow of a register, and the making of nodes.

A shadow has a row for each thread, in one of three forms: a reference to a whole element; a
reference for each byte; or, after a shift or a mask, `8 * reference + bit` for each bit. A constant
byte or bit is the complement of its value, as a constant element is.
"""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from ...analyses.trace.graph import (
    ACCESS,
    BYTE,
    DATA,
    ELEMENT_SHIFT,
    FALSE,
    SIZE_SHIFT,
    TRUE,
    Array,
    Iterations,
    Kind,
    Node,
    Trace,
    depends_on_data,
)

_RECENT_FACTORS = 256
_LARGEST_FACTOR = 1 << 14


def full(count: int, reference: int) -> Array:
    return np.full(count, reference, np.int64)


def as_bytes(shadow: Array, size: int) -> Array:
    """Return a shadow of whole elements or of bytes as one of `size` bytes."""
    if shadow.ndim == 2:
        return shadow
    whole, place = shadow[:, None], np.arange(size)
    if shadow.min(initial=0) >= 0:
        return whole + place
    return np.where(whole < 0, ~(~whole >> 8 * place & 255), whole + place)


def as_bits(shadow: Array, size: int) -> Array:
    if is_bits(shadow, size):
        return shadow
    data, place = as_bytes(shadow, size)[:, :, None], np.arange(8)
    return np.where(data < 0, ~(~data >> place & 1), 8 * data + place).reshape(len(shadow), -1)


def is_bits(shadow: Array, size: int) -> bool:
    return shadow.ndim == 2 and shadow.shape[1] == 8 * size


def in_one_form(a: Array, b: Array, size: int) -> tuple[Array, Array]:
    if a.shape[1:] == b.shape[1:]:
        return a, b
    form = as_bits if is_bits(a, size) or is_bits(b, size) else as_bytes
    return form(a, size), form(b, size)


def has_data(shadow: Array, size: int) -> bool:
    return bool(depends_on_data(shadow >> 3 if is_bits(shadow, size) else shadow).any())


def _element_bytes(references: Array) -> Array:
    return 1 << (references >> SIZE_SHIFT & 3)


def as_whole(shadow: Array) -> Array:
    """Return a shadow of bytes as one of whole elements, if that is what every thread holds."""
    size, first = shadow.shape[1], shadow[:, 0].copy()
    # The sign, the size, and the low bits of the byte, in one test.
    fields, fitting = -(2**63) | 3 << SIZE_SHIFT | size - 1, size.bit_length() - 1 << SIZE_SHIFT
    whole = (first & fields == fitting).all()
    for byte in range(1, size):
        whole = whole and (shadow[:, byte] - first == byte).all()
    return first if whole else shadow


def _joined(parts: Array, width: int) -> Array:
    """Return the number that constant parts of `width` bits make; other parts count as zero."""
    shifts = (width * np.arange(int(parts.shape[1]))).astype(np.uint64)
    return (np.where(parts < 0, ~parts, 0).astype(np.uint64) << shifts).sum(axis=1)


class Recorder:
    """Appends nodes to a trace, on behalf of the instruction that is running."""

    def __init__(self, trace: Trace):
        self.trace = trace
        self.op: Operation | None = None
        self.iterations: Iterations = ()
        self.threads: Array | None = None
        self._factors: dict[tuple[tuple[int, ...], bytes], Array] = {}
        self._unwritten: list[range] = []

    def node(
        self,
        kind: Kind,
        name: str,
        args: Sequence[Array],
        count: int,
        size: int,
        *,
        data: bool = False,
        values: Array | None = None,
        item: int = 0,
    ) -> Array:
        """Return references to a new node's elements. `item` makes them accesses of that type."""
        data = data or any(depends_on_data(arg).any() for arg in args)
        start, nodes, threads = self.trace.element_count, self.trace.nodes, self.threads
        if kind is Kind.PRODUCT:
            args = [*map(self._shared, args[:2]), *args[2:]]
        owners = len(args[0]) if kind is Kind.PRODUCT else count
        if threads is not None and len(threads) != owners:
            threads = threads[np.arange(owners) * len(threads) // owners]
        place = (self.op, self.iterations, threads, values)
        nodes.append(Node(kind, name, tuple(args), start, count, size, data, len(nodes), *place))
        flags = DATA * data | ACCESS * bool(item) | (item or size).bit_length() - 1 << SIZE_SHIFT
        return np.arange(start, start + count) << ELEMENT_SHIFT | flags

    def _shared(self, factor: Array) -> Array:
        """Return an equal array that was seen lately, since a fragment serves many products."""
        if factor.size > _LARGEST_FACTOR:
            return factor
        if len(self._factors) > _RECENT_FACTORS:
            self._factors.clear()
        return self._factors.setdefault((factor.shape, factor.tobytes()), factor)

    def constants(self, values: Array) -> Array:
        bits = values.view(f"u{values.itemsize}").astype(np.int64)
        if values.itemsize < 8 or bits.min(initial=0) >= 0:
            return ~bits
        distinct, inverse = np.unique(bits.view(np.uint64), return_inverse=True)
        wide = self.node(Kind.CONSTANT, "", (), len(distinct), 8, values=distinct)
        return np.where(bits >= 0, ~bits, wide[inverse])

    def register(self, bits: Array) -> Array:
        """Return the shadow of a register of any width that holds constants."""
        if bits.itemsize > 8:
            return ~bits.view(np.uint8).reshape(len(bits), -1).astype(np.int64)
        return self.constants(bits)

    def step(self, mnemonic: str, size: int, *args: Array, values: Array | None = None) -> Array:
        """Return the results of a step. Given its `values`, those of constants are constants."""
        if values is None:
            return self.node(Kind.STEP, mnemonic, args, len(args[0]), size)
        constant = np.maximum.reduce(args) < 0
        if constant.all():
            return self.constants(values)
        made = self.node(Kind.STEP, mnemonic, args, len(values), size, values=values)
        return np.where(constant, self.constants(values), made) if constant.any() else made

    def unwritten(self, name: str, count: int) -> Array:
        """Return the references of `count` bytes that nothing has written."""
        start, accesses = self.trace.element_count, -(-count // 16)
        self._unwritten.append(range(start, start + accesses))
        made = self.node(Kind.UNWRITTEN, name, (), accesses, 16, data=True, item=8)
        return as_bytes(made, 16).reshape(-1)[:count]

    def is_unwritten(self, references: Array) -> Array:
        elements = references >> ELEMENT_SHIFT
        starts = np.array([-1, *(span.start for span in self._unwritten)])
        stops = np.array([-1, *(span.stop for span in self._unwritten)])
        return (elements < stops[np.searchsorted(starts, elements, "right") - 1]) & (elements >= 0)

    def negated(self, predicates: Array) -> Array:
        if (predicates < 0).all():
            return predicates ^ 1
        return np.where(predicates < 0, predicates ^ 1, self.step("not.pred", 1, predicates))

    def both(self, p: Array, q: Array) -> Array:
        either = np.where((p == FALSE) | (q == TRUE), p, q)
        if ((p < 0) | (q < 0)).all():
            return either
        return np.where((p < 0) | (q < 0), either, self.step("and.pred", 1, p, q))

    def bytes_of(self, shadow: Array, size: int) -> Array:
        """Return the shadow in a form that memory can hold."""
        if not is_bits(shadow, size):
            return as_bytes(shadow, size)
        bits = shadow.reshape(-1, 8)
        aligned = (bits == bits[:, :1] + np.arange(8)).all(axis=1) & (bits[:, 0] & 7 == 0)
        constant = (bits < 0).all(axis=1)
        if (aligned | constant).all():
            joined = ~_joined(bits, 1).astype(np.int64)
            return np.where(constant, joined, bits[:, 0] >> 3).reshape(-1, size)
        piece = self.piece_size(shadow, size)
        return as_bytes(self.elements(shadow, size, piece).reshape(-1), piece).reshape(-1, size)

    def elements(self, shadow: Array, size: int, piece: int) -> Array:
        """Split shadows of `size` bytes into elements of `piece` bytes, as `[thread, piece]`."""
        if shadow.ndim == 1 and piece == size:
            return shadow[:, None]
        if is_bits(shadow, size):
            return self._from_bits(shadow.reshape(-1, 8 * piece)).reshape(len(shadow), -1)
        data = as_bytes(shadow, size).reshape(-1, piece)
        first = data[:, 0]
        whole = (first & ACCESS != 0) | ((first & BYTE == 0) & (_element_bytes(first) == piece))
        whole &= (first >= 0) & (data == first[:, None] + np.arange(piece)).all(axis=1)
        found = first.copy()
        if not whole.all():
            constant = (data < 0).all(axis=1)
            if constant.any():
                found[constant] = self.constants(_joined(data[constant], 8))
            if (rest := ~whole & ~constant).any():
                found[rest] = self._from_bits(as_bits(data[rest], piece))
        return found.reshape(len(shadow), -1)

    def _from_bits(self, bits: Array) -> Array:
        """Return an element for each row of bits: fields of other elements, joined by `or`."""
        size, place = bits.shape[1] // 8, np.arange(int(bits.shape[1]))
        constant, origins = _joined(bits, 1), bits - place
        found = self.constants(constant)
        whole = (origins == bits[:, :1]).all(axis=1) & (bits[:, 0] >= 0) & (bits[:, 0] & 7 == 0)
        first = bits[:, 0] >> 3
        whole &= (first & ACCESS != 0) | ((first & BYTE == 0) & (_element_bytes(first) == size))
        found[whole] = first[whole]
        left = (bits >= 0) & ~whole[:, None]
        while (rows := np.flatnonzero(left.any(axis=1))).size:
            origin = origins[rows, left[rows].argmax(axis=1)]
            members = left[rows] & (origins[rows] == origin[:, None])
            left[rows] &= ~members
            made = self._field(origin, members, size)
            if (found[rows] != FALSE).any():
                made = self.step(f"or.b{8 * size}", size, made, found[rows])
            found[rows] = made
        return found

    def _field(self, origin: Array, members: Array, size: int) -> Array:
        """Return elements whose bit n is bit `origin + n` of the trace, where n is a member."""
        low = origin + members.argmax(axis=1) >> 3
        high = origin + members.shape[1] - 1 - members[:, ::-1].argmax(axis=1) >> 3
        widths = _element_bytes(low)
        while (spans := (low // widths != high // widths) & (low & ACCESS != 0)).any():
            widths = widths << spans
        found = np.zeros(len(origin), np.int64)
        for width in np.unique(widths).tolist():
            rows = widths == width
            source = low[rows] // width * width
            shift, mask = 8 * source - origin[rows], _joined(~members[rows].astype(np.int64), 1)
            if (width, size) == (2, 4) and (shift == 16).all() and (mask == 0xFFFF0000).all():
                found[rows] = self.step("cvt.f32.bf16", 4, source)
                continue
            wide = max(width, size)
            if width < size:
                source = self.step(f"cvt.u{8 * size}.u{8 * width}", size, source)
            shift, mask = self.constants(shift.astype(np.int32)), self.constants(mask)
            source = self.step(f"bits.b{8 * wide}", wide, source, shift, mask)
            if width > size:
                source = self.step(f"cvt.u{8 * size}.u{8 * width}", size, source)
            found[rows] = source
        return found

    def piece_size(self, shadow: Array, size: int, usual: int = 8) -> int:
        """Return the bytes of the elements that a register seems to hold side by side."""
        if not is_bits(shadow, size):
            sizes = _element_bytes(shadow[shadow >= 0])
            return min(int(sizes.min()) if sizes.size else usual, size)
        origins = np.where(shadow >= 0, shadow - np.arange(8 * size), -1)
        for piece in (n for n in (8, 4, 2, 1) if n <= size):
            parts = origins.reshape(-1, 8 * piece)
            if ((parts == parts.max(axis=1, keepdims=True)) | (parts < 0)).all():
                return piece
        return min(size, 4)

    def select(
        self, predicates: Array, a: Array, b: Array, size: int, whole: bool = False
    ) -> Array:
        """Return the shadow of `a` where the predicate holds, else of `b`, element by element."""
        if (predicates < 0).all():
            a, b = in_one_form(a, b, size)
            return np.where((predicates == TRUE).reshape(-1, *[1] * (a.ndim - 1)), a, b)
        piece = size if whole else self.piece_size(a if (a >= 0).any() else b, size)
        a, b = self.elements(a, size, piece), self.elements(b, size, piece)
        p = np.repeat(predicates, a.shape[1])
        a, b = a.reshape(-1), b.reshape(-1)
        # What nothing has written may be taken to equal the other side, unless data decides.
        free = ~depends_on_data(p)
        takes_a = (p == TRUE) | (a == b) | ((p >= 0) & free & self.is_unwritten(b))
        takes_b = (p == FALSE) | ((p >= 0) & free & self.is_unwritten(a))
        found = np.where(takes_a, a, b)
        if (rest := ~takes_a & ~takes_b).any():
            a, b, p = a[rest], b[rest], p[rest]
            # Compilers turn some selects of a tile round, so a constant is always put second.
            if (turned := (a < 0) & (b >= 0) & free[rest]).any():
                a, b = np.where(turned, b, a), np.where(turned, a, b)
                p = np.where(turned, self.negated(p), p)
            found[rest] = self.step(f"selp.b{8 * piece}", piece, a, b, p)
        return found if piece == size else as_bytes(found, piece).reshape(-1, size)
