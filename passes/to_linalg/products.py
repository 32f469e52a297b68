"""Products as `linalg.matmul`."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.dialects.linalg.ops import MatmulOp
from xdsl.ir import SSAValue

from ...dialects import tile
from ...dialects.fragments import Role
from ...dialects.tile import SharedType
from .elements import Elements, Frame, Held
from .scalars import NotExportable, Scalars, element_of, scalar_type
from .tensors import Indices, Operand, shape_of, whole


def export_product(elements: Elements, op: tile.ProductOp) -> None:
    multiply, code = op.multiply, elements.code
    _check(op, elements.threads)
    accumulates, negated = _scales(op)
    result = scalar_type(multiply.d_type)
    wide = builtin.f32 if result == builtin.f16 else result

    factors: dict[Role, SSAValue] = {"a": op.a, "b": op.b}
    tiles: dict[Role, Held] = {r: elements.of(x) for r, x in factors.items() if tile.is_tile(x)}
    frames: dict[Role, Frame] = {r: elements.frame(tile.layout_of(factors[r])) for r in tiles}
    if len(tiles) == 2 and not op.product.data.cells:
        frames = _with_plain_k(tiles, frames)
    matrices: list[SSAValue] = []
    *fragments, made = _used_fragments(op)
    for (role, value), used in zip(factors.items(), fragments, strict=True):
        kind = scalar_type(multiply.element_type(role))
        if isinstance(value.type, SharedType):
            shape = value.type.data
            everything = np.arange(shape[0] * shape[1])[None]
            matrix = elements.argument(value, Frame(shape, everything), kind)
        elif tile.tile_of(value).bits != kind.bitwidth:
            raise NotExportable(f"its {multiply.element_type(role)} elements are padded")
        else:
            matrix = elements.matrix(tiles[role], frames[role], kind)
        matrix = code.converted(matrix, wide, multiply.element_type(role)[0] == "s")
        matrices.append(_masked(elements, matrix, used))
    if negated:
        matrices[0] = code.add(arith.NegfOp(matrices[0]))

    layout = tile.layout_of(op.result)
    frame = elements.frame(layout)
    if accumulates is False:
        start = code.spread(Operand(code.number(0, wide), ()), frame.shape)
    else:
        seed = elements.in_order(op.c, layout)
        wanted = frame.taken_from(seed.frame.index)
        value, axes = elements.operand(seed.source, wanted, scalar_type(multiply.c_type))
        start = code.spread(Operand(code.converted(value, wide), axes), frame.shape)
    if isinstance(accumulates, SSAValue):
        flag = elements.in_order(accumulates, layout)
        keep = elements.operand(flag.source, frame.taken_from(flag.frame.index), builtin.i1)
        operands = [keep, whole(start), Operand(code.number(0, wide), ())]
        start = code.elementwise(frame.shape, operands, lambda body, x: body.select(*x))
    product = _masked(elements, code.add(MatmulOp(matrices, [start])), made)
    elements.define(op.result, code.converted(product, result), frame)


def _check(op: tile.ProductOp, threads: int) -> None:
    multiply = op.multiply
    reasons = {
        "its A is 2:4 sparse": multiply.sparse,
        "it makes four products at once": multiply.is_volta,
        "it counts bits": multiply.a_type == "b1",
        "its operands are scaled by block": "block_scale" in multiply.mnemonic,
        "each warp multiplies its own part of a warpgroup's tile": (
            tile.layout_of(op.result).threads != threads
        ),
    }
    for reason, holds in reasons.items():
        if holds:
            raise NotExportable(reason)


def _scales(op: tile.ProductOp) -> tuple[bool | SSAValue, bool]:
    """Whether C is added, or the predicate that says so; and whether the product is negated."""
    first, later = op.product.data.first, op.product.data.later
    if op.multiply.family != "wgmma" or not first:
        return True, False
    # Integer multiplies have no signs after scale-d.
    negated = [words[1:3].count(-1) == 1 for words in (first, later or first)]
    if later[:1] in ((0,), ("%",)) or negated[0] != negated[1] or len(set(op.extra)) > 1:
        raise NotExportable("its steps scale their operands in different ways")
    return op.extra[0] if op.extra else first[0] != 0, negated[0]


def _with_plain_k(tiles: dict[Role, Held], frames: dict[Role, Frame]) -> dict[Role, Frame]:
    """
    A sum over k does not depend on its order, so k is put in the order that the computed operand
    has. If the other is an argument that nothing has used, it is declared in that order too.
    """
    a, b = (frames[role].taken_from(tiles[role].frame.index) for role in ("a", "b"))
    follows_b = tiles["a"].source.is_open and (np.diff(b[:, 0]) < 0).any()
    rank = np.argsort(np.argsort(b[:, 0] if follows_b else a[0], kind="stable"))
    rows, k = np.divmod(frames["a"].index, len(rank))
    plain: dict[Role, Frame] = {"a": Frame(frames["a"].matrix, rows * len(rank) + rank[k])}
    k, columns = np.divmod(frames["b"].index, b.shape[1])
    plain["b"] = Frame(frames["b"].matrix, rank[k] * b.shape[1] + columns)

    role: Role = "a" if follows_b else "b"
    held, frame = tiles[role], plain[role]
    source = held.source
    if source.is_open and source.frame.matrix == frame.matrix and held.frame.reorders(frame):
        moved = held.frame.taken_from(frame.index).ravel()
        if Frame(frame.matrix, moved[source.frame.index]).layout:
            source.moved = moved
    return plain


def _used_fragments(op: tile.ProductOp) -> tuple[Indices, Indices, Indices]:
    """Which fragments of A, B and the result take part. The rest may hold anything."""
    done = np.zeros(op.grid, np.int64)
    for cell, _ in op.multiplies():
        done[cell] = 1
    a, b, d = done.max(axis=1), done.max(axis=0), done.max(axis=2)
    if not np.array_equal(done, a[:, None, :] * b[None, :, :] * d[:, :, None]):
        raise NotExportable(
            "the multiplies that it skips are not whole tiles of A, B or the result"
        )
    return a, b.T, d


def _masked(elements: Elements, matrix: SSAValue, used: Indices) -> SSAValue:
    """With zeros in the fragments that are not used."""
    if used.all():
        return matrix
    code, (rows, columns) = elements.code, shape_of(matrix)
    shape = used.shape[0], rows // used.shape[0], used.shape[1], columns // used.shape[1]

    def keep(body: Scalars, x: Sequence[SSAValue]) -> SSAValue:
        is_used = body.add(arith.CmpiOp(x[0], body.number(0, builtin.i32), "ne"))
        return body.select(is_used, x[1], body.number(0, element_of(matrix)))

    operands = [Operand(code.table(used), (0, 2)), whole(code.reshaped(matrix, shape))]
    return code.reshaped(code.elementwise(shape, operands, keep), (rows, columns))
