"""The elements of a GEMM's operand, each traced to an address or to another GEMM's result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import ptx
from ...dialects.fragments import Multiply, fragment
from ..gemm.gemms import Gemm, Step
from ..symbolic.expressions import Product, Vector
from ..symbolic.thread_block import WARP
from .accesses import Access
from .descriptors import descriptor_operands
from .facts import Role
from .kernel import KernelMemory
from .origins import Route, Tag, located

AXES: dict[Role, tuple[str, str]] = {"a": ("m", "k"), "b": ("n", "k"), "c": ("m", "n")}


@dataclass(frozen=True)
class Piece:
    """Elements that one instruction makes, as tables of equal shape over the first warp."""

    op: Operation
    tags: list[Tag]
    first: Vector
    second: Vector
    """The operand's indices, as `AXES` names them."""


@dataclass(frozen=True)
class Loaded:
    """Elements in memory: `thread`'s address in `access`, plus `extra` bytes."""

    access: Access
    first: Vector
    second: Vector
    thread: Vector
    extra: Vector

    def coefficient(self, kernel: KernelMemory, product: Product) -> Vector:
        found = kernel.block.spread(self.access.offset.parts.get(product, 0))[self.thread]
        return (found if product else found + self.extra).ravel()


@dataclass
class Traced:
    pieces: list[Piece] = field(default_factory=list[Piece])
    descriptors: list[Loaded] = field(default_factory=list[Loaded])
    undecoded: list[Access] = field(default_factory=list[Access])
    mixed: int = 0
    mixed_steps: int = 0
    steps: dict[Operation, int] = field(default_factory=lambda: defaultdict(int))
    """What has happened to each producer's data on the way."""
    unsourced: list[ptx.Operand] = field(default_factory=list[ptx.Operand])
    """Registers that no load or multiply has a part in."""


def registers(op: ptx.MatrixOp, role: Role) -> tuple[ptx.Operand, ...]:
    return op.a if role == "a" else op.b if role == "b" else op.c


def tile_corners(kernel: KernelMemory, gemm: Gemm, role: Role) -> dict[Step, tuple[int, int]]:
    links = kernel.chains.links
    depths = {step.k: links[step.op].multiply.k for step in gemm.steps}
    starts = list(accumulate((depths[k] for k in sorted(depths)), initial=0))
    k_of = dict(zip(sorted(depths), starts, strict=False))
    m, n, halved = gemm.multiply.m, gemm.multiply.n, gemm.multiply.sparse
    return {
        s: (s.row * m, k_of[s.k] >> halved)
        if role == "a"
        else (s.column * n, k_of[s.k])
        if role == "b"
        else (s.row * m, s.column * n)
        for s in gemm.steps
    }


def trace(
    kernel: KernelMemory, role: Role, tiles: Sequence[tuple[Step, tuple[int, int]]]
) -> Traced:
    """`tiles` are steps, each with the indices at which its tile starts."""
    traced, origins = Traced(), kernel.origins
    found: dict[tuple[Operation, Route | None, Multiply], list[tuple[Tag, int, int]]] = {}
    for step, (top, left) in tiles:
        op, multiply = step.op, kernel.chains.links[step.op].multiply
        if isinstance(op, ptx.WgmmaOp) and role != "c" and role in descriptor_operands(op):
            _add_descriptor(kernel, traced, op, role, (top, left))
            continue
        layout, bits = fragment(multiply, role), multiply.element_bits(role)
        layout = layout.transposed() if role == "b" else layout
        held = registers(op, role)
        each = max(layout.count // len(held), 1)
        for number, register in enumerate(held):
            if not isinstance(register, SSAValue) or not (known := origins.of(register)):
                traced.unsourced.append(register)
                continue
            for n, (row, column) in enumerate(layout.element_offsets[number * each :][:each]):
                origin = known[n * bits // 8 % len(known)]
                traced.mixed |= origin.mixed
                traced.mixed_steps |= origin.steps if origin.mixed else 0
                for tag in origin.tags:
                    traced.steps[tag.op] |= origin.steps
                    entry = (tag, top + row, left + column)
                    found.setdefault((tag.op, tag.route, multiply), []).append(entry)
    for (producer, _, multiply), entries in found.items():
        lanes = np.array(fragment(multiply, role).lane_offsets[:WARP], np.int64)
        lanes = lanes[:, ::-1] if role == "b" else lanes
        corners = np.array([entry[1:] for entry in entries], np.int64)
        first, second = corners[:, :1] + lanes[:, 0], corners[:, 1:] + lanes[:, 1]
        traced.pieces.append(Piece(producer, [entry[0] for entry in entries], first, second))
    return traced


def _add_descriptor(
    kernel: KernelMemory, traced: Traced, op: ptx.WgmmaOp, role: Role, corner: tuple[int, int]
) -> None:
    assert role != "c"
    access = kernel.made_by[op][0 if role == "a" else -1] if op in kernel.made_by else None
    if access is None:
        return
    if (descriptor := access.descriptor) is None:
        traced.undecoded.append(access)
        return
    offsets = descriptor.offsets() + int(np.min((descriptor.start - access.address).constant))
    first, second = np.divmod(np.arange(offsets.size, dtype=np.int64), offsets.shape[1])
    thread = np.full_like(offsets, access.threads.argmax())
    traced.descriptors.append(
        Loaded(access, first + corner[0], second + corner[1], thread, offsets)
    )


def loaded(kernel: KernelMemory, piece: Piece) -> Loaded | None:
    access = kernel.loads[piece.op]
    lanes, at = located(piece.tags[0].route, [tag.position for tag in piece.tags])
    if (reached := kernel.reach(access, lanes, at)) is None:
        return None
    warp = int(access.threads.argmax()) // WARP * WARP
    thread = np.minimum(warp + reached[0], kernel.block.count - 1)
    return Loaded(access, piece.first, piece.second, thread, reached[1])


def in_all_warps(kernel: KernelMemory, elements: Sequence[Loaded]) -> list[Loaded]:
    """Repeat the first warp's elements for each warp that loads them."""
    found: list[Loaded] = []
    for part in elements:
        warps = np.unique(kernel.block.numbers[part.access.threads] // WARP)
        for distance in (warps - warps[0]) * WARP:
            thread = np.minimum(part.thread + distance, kernel.block.count - 1)
            found.append(replace(part, thread=thread))
    return found


def indices_of(
    role: Role, parts: Sequence[Piece | Loaded], by_warp: bool = False
) -> dict[str, Vector]:
    """Return the indices of all the elements, by their names in formulas."""
    first, second = AXES[role]
    found = {first: joined([p.first for p in parts]), second: joined([p.second for p in parts])}
    if by_warp:
        found["warp"] = joined([p.thread // WARP for p in parts if isinstance(p, Loaded)])
    return found


def joined(tables: Sequence[Vector]) -> Vector:
    return np.concatenate([table.ravel() for table in tables])
