"""Every way in which a function touches memory, as a base and an offset for each thread."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from xdsl.ir import Operation

from ...dialects import ptx
from ...dialects.fragments import ELEMENT_BITS, Role
from ..symbolic.addresses import Addresses
from ..symbolic.arithmetic import Derived, shift_right
from ..symbolic.expressions import ZERO, Expression, Mask, Opaque, Parameter, Register, Symbol, Term
from ..symbolic.pointers import pointer_in
from .descriptors import MatrixDescriptor, decode, descriptor_operands


@dataclass(frozen=True, eq=False)
class Access:
    """
    Each of `threads` touches `size` bytes at `address`. In a matrix load or store, which the warp
    makes together, lane r stands for row r.
    """

    op: ptx.InstructionOp
    kind: str
    """
    `load`, `store`, `atomic`, `matrix` (ldmatrix, stmatrix, wmma), `copy` (cp.async), `bulk`,
    `tensor`, `descriptor` (an operand of wgmma), `mbarrier`, `texture`, `surface` or `unknown`.
    """
    space: str
    """A state space; `generic` if even the base does not tell; `texture` or `surface`."""
    reads: bool
    writes: bool
    address: Expression
    """The handle of a texture or surface; the tensor map on a tensor copy's global side."""
    size: int | None
    threads: Mask
    coordinates: tuple[Expression, ...] = ()
    """In a texture, surface or tensor."""
    descriptor: MatrixDescriptor | None = None
    """With one, `size` spans the gaps in its tile too."""
    index: int = 0
    """Its place among the op's accesses."""
    base: Term | None = None
    """A `Symbol`, a `Parameter`, a loaded pointer or a symbol rounded up; None if not certain."""

    @cached_property
    def offset(self) -> Expression:
        """In bytes from the base."""
        return self.address.keeping(lambda product: product != (self.base,))


def _is_rounded_symbol(term: Term) -> bool:
    if not isinstance(term, Derived) or term.name != "and":
        return False
    return (term.operands[1].integer or 0) < 0 and isinstance(pointer_in(term.operands[0]), Symbol)


def lines_of(accesses: Iterable[Access]) -> tuple[int, ...]:
    return tuple(sorted({access.op.line for access in accesses}))


def find_accesses(addresses: Addresses) -> list[Access]:
    """In source order. Reads of the function's own parameters are among them."""
    return [
        access for op in addresses.function.operations() for access in accesses_of(addresses, op)
    ]


def accesses_of(addresses: Addresses, op: Operation) -> list[Access]:
    """A copy has two, its destination first; wgmma has one for each descriptor."""
    if not isinstance(op, ptx.InstructionOp) or not op.effects & (
        ptx.Effect.READ | ptx.Effect.WRITE
    ):
        return []
    found = enumerate(_accesses(addresses, op))
    return [_with_space(_with_base(addresses, access, index)) for index, access in found]


def _with_base(addresses: Addresses, access: Access, index: int) -> Access:
    address = access.address
    rounded = (t for t in address.terms if (t,) in address.parts and _is_rounded_symbol(t))
    return replace(access, index=index, base=addresses.pointer(address) or next(rounded, None))


def _with_space(access: Access) -> Access:
    if access.space != "generic" or access.base is None:
        return access
    if isinstance(access.base, Parameter):
        # The host has no other kind of pointer to give a kernel.
        function = access.op.parent_op()
        entry = isinstance(function, ptx.FuncOp) and function.is_entry
        return replace(access, space="global") if entry else access
    spaces = {leaf.space for leaf in access.base.leaves if isinstance(leaf, Symbol)}
    return replace(access, space=spaces.pop()) if len(spaces) == 1 else access


def _data_bytes(op: ptx.InstructionOp) -> int | None:
    count = next((int(m[1:]) for m in op.modifiers if m in ("v2", "v4", "v8")), 1)
    return count * ptx.TYPE_BITS[op.types[-1]] // 8 if op.types else None


def _accesses(addresses: Addresses, op: ptx.InstructionOp) -> Iterator[Access]:
    opcode, modifiers, value = op.opcode, op.modifiers, partial(addresses.at, op)
    places = [arg for arg in op.sources if isinstance(arg, ptx.Address | ptx.Element)]
    if isinstance(op, ptx.MemoryOp) and not places:
        places = [op.address]
    space, threads = op.form.space or "generic", addresses.threads(op)

    def access(kind: str, use: str, address: Expression, size: int | None) -> Access:
        return Access(op, kind, space, "r" in use, "w" in use, address, size, threads)

    if isinstance(op, ptx.WgmmaOp):
        for role in descriptor_operands(op):
            found = decode(addresses, op, role)
            start, size = _unknown(op, "its descriptor is not constant"), None
            if found is not None:
                # A swizzle moves bytes within their row, so the last row counts whole.
                row = found.swizzle or 16
                before = int(np.min(found.start.constant % row))
                end = (before + int(found.offsets().max())) // row * row + row
                start, size = found.start - before, end
            yield replace(access("descriptor", "r", start, size), space="shared", descriptor=found)
    elif opcode == "tcgen05" and modifiers[0] not in ("mma", "cp"):
        if modifiers[0] in ("alloc", "commit") and places:
            kind, size = ("store", 4) if modifiers[0] == "alloc" else ("mbarrier", 8)
            yield replace(access(kind, "w", value(places[0]), size), space="shared")
    elif opcode in ("call", "multimem", "tcgen05") or isinstance(op, ptx.UnknownOp):
        yield replace(
            access("unknown", "rw", _unknown(op, f"{opcode} is not followed"), None),
            space="generic",
        )
    elif not places or opcode in ("prefetch", "prefetchu", "applypriority", "fence", "txq", "suq"):
        return
    elif opcode in ("tex", "tld4", "suld", "sust", "sured"):
        kind = "texture" if opcode[0] == "t" else "surface"
        use = {"sust": "w", "sured": "rw"}.get(opcode, "r")
        found = access(kind, use, value(places[0]), _data_bytes(op) if kind == "surface" else None)
        yield replace(found, space=kind, coordinates=_coordinates(addresses, places[0]))
    elif opcode == "mbarrier" or (opcode == "cp" and "mbarrier" in modifiers[:2]):
        yield replace(access("mbarrier", "rw", value(places[0]), 8), space="shared")
    elif opcode == "cp":
        yield from _copy(addresses, op, places)
    elif opcode in ("ldmatrix", "stmatrix"):
        count = next((int(m[1]) for m in modifiers if m in ("x1", "x2", "x4")), 1)
        rows = addresses.block.lanes < count * (16 if "m16n16" in modifiers else 8)
        found = access("matrix", "r" if opcode == "ldmatrix" else "w", value(places[0]), 16)
        yield replace(found, space="shared", threads=threads & rows)
    elif opcode == "wmma":
        if (tile := wmma_tile(addresses, op)) is not None:
            lanes = addresses.block.lanes
            address = value(places[0]) + tile.pitch * lanes
            found = access("matrix", "r" if "load" in modifiers else "w", address, tile.row_bytes)
            yield replace(found, threads=threads & (lanes < tile.rows))
    elif opcode in ("ld", "ldu", "st"):
        kind, use = ("store", "w") if opcode == "st" else ("load", "r")
        yield access(kind, use, value(places[0]), None if "bulk" in modifiers else _data_bytes(op))
    elif opcode in ("atom", "red"):
        yield access("atomic", "rw", value(places[0]), _data_bytes(op))
    else:
        yield access("store", "w", value(places[0]), 128 if opcode == "tensormap" else None)


def _unknown(op: ptx.InstructionOp, reason: str) -> Expression:
    return Expression.of(Opaque(None, reason, op.line))


def _coordinates(addresses: Addresses, place: ptx.Operand) -> tuple[Expression, ...]:
    extra = place.extra if isinstance(place, ptx.Address) else ()
    return tuple(map(addresses.value, ptx.items(extra[-1]))) if extra else ()


def _copy(
    addresses: Addresses, op: ptx.InstructionOp, places: Sequence[ptx.Address | ptx.Element]
) -> Iterator[Access]:
    spaces = [m.partition("::")[0] for m in op.modifiers if m.startswith(("shared", "global"))]
    kind = "tensor" if "tensor" in op.modifiers else "bulk" if "bulk" in op.modifiers else "copy"
    sizes = [None] if kind == "tensor" else [addresses.value(s).integer for s in op.sources[2:3]]
    if len(places) < 2 or len(spaces) < 2 or not sizes:
        return  # A prefetch.
    size = sizes[0]
    for place, space, writes in zip(places, spaces, (True, False), strict=False):
        reads = not writes or "reduce" in op.modifiers
        address, coordinates = addresses.value(place), _coordinates(addresses, place)
        yield Access(
            op, kind, space, reads, writes, address, size, addresses.threads(op), coordinates
        )


@dataclass(frozen=True)
class WmmaTile:
    """What `wmma.load` or `wmma.store` covers, as rows in memory."""

    role: Role
    shape: tuple[int, int, int]
    rows: int
    row_bytes: int
    pitch: Expression
    element_bits: int
    column_major: bool


def wmma_tile(addresses: Addresses, op: ptx.InstructionOp) -> WmmaTile | None:
    shape = re.search(r"\.m(\d+)n(\d+)k(\d+)", op.mnemonic)
    roles: tuple[Role, ...] = ("a", "b", "c", "d")
    role: Role | None = next(filter(op.modifiers.__contains__, roles), None)
    if shape is None or role is None or not op.types or op.types[-1] not in ELEMENT_BITS:
        return None
    m, n, k = map(int, shape.groups())
    rows, columns = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
    if "col" in op.modifiers:
        rows, columns = columns, rows
    bits = ELEMENT_BITS[op.types[-1]]
    given = op.sources[2 if role == "d" else 1 :]
    stride = addresses.value(given[0]) if given else Expression.of(columns)
    pitch = stride * (bits // 8) if bits >= 8 else shift_right(stride * bits, ZERO + 3, 32, True)
    return WmmaTile(role, (m, n, k), rows, columns * bits // 8, pitch, bits, "col" in op.modifiers)


def may_overlap(
    addresses: Addresses,
    first: Access,
    second: Access,
    distinct_parameters: bool = False,
    across_blocks: bool = False,
) -> bool:
    """
    Return False only if no two threads can touch the same byte through both, in any iterations.

    The threads are those of one block, unless `across_blocks` is set. Two pointer parameters may be
    equal, unless `distinct_parameters` promises that they are not. Threads and offsets are relied
    on only if the block's shape is certain.
    """
    spaces = {first.space, second.space}
    if spaces & {"texture", "surface"}:
        if not spaces <= {"texture", "surface", "global", "generic"}:
            return False
        return not (distinct_parameters and _in_distinct_buffers(first, second, True))
    if len(spaces - {"generic"}) > 1 or _in_distinct_buffers(first, second, distinct_parameters):
        return False
    if not addresses.block.is_certain:
        return True
    if not first.threads.any() or not second.threads.any():
        return False
    if first.size is None or second.size is None:
        return True
    per_block = across_blocks and not spaces <= {"shared", "local"}
    ends: list[tuple[np.ndarray, np.ndarray]] = []
    rests: list[Expression] = []
    for access in (first, second):
        # What is the same for all threads and iterations cancels; the rest is taken at its bounds.
        fixed = addresses.fixed_part(access.address, addresses.block.everyone)
        if per_block and any(isinstance(leaf, Register) for leaf in fixed.leaves):
            return True
        moving = access.address - fixed
        low, high = moving.bounds_with(addresses.limits(moving))
        low, high = (np.broadcast_to(b, access.threads.shape)[access.threads] for b in (low, high))
        ends.append((low, high + (access.size or 0)))
        rests.append(fixed)
    if rests[0] != rests[1]:
        return True
    (a, b), (c, d) = ends
    if a.min() >= d.max() or c.min() >= b.max():
        return False
    return bool(((a[:, None] < d) & (c < b[:, None])).any())


def _in_distinct_buffers(first: Access, second: Access, distinct_parameters: bool) -> bool:
    # The base of a tensor copy's global side is its tensor map, which may describe any buffer.
    indirect = any(a.kind == "tensor" and a.space == "global" for a in (first, second))
    if indirect or first.base is second.base:
        return False
    named = Parameter | Symbol if distinct_parameters else Symbol
    return isinstance(first.base, named) and isinstance(second.base, named)
