"""
Transposes a product whose warps share A and differ in B, so that they share its right operand.

Two B fragments side by side are an A fragment of the transpose, and an A fragment is two of its B
fragments, register for register. Only the accumulators have to move between lanes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import SSAValue

from ...analyses.contraction import is_product
from ...dialects import ptx
from ...dialects.fragments import FP8
from .instructions import as_register, is_zero
from .panels import Chain, Panel
from .scheduling import SchedulingRegion

_LOW_HALVES, _HIGH_HALVES = 0x5410, 0x7632


def can_transpose(panel: Panel, region: SchedulingRegion) -> bool:
    """Return whether the panel can be transposed, with all new MMAs where its last one stands."""
    initial = (x for row in panel.rows for chain in row for x in chain[0].c)
    if panel.multiply.a_type in FP8 and any(map(is_product, initial)):
        return False  # A transposition would part C's product from the sum that it is fused with.
    last = max(region.position[op] for op in panel.ops)
    ends = (chain[-1] for row in panel.rows for chain in row)
    users = (use.operation for op in ends for result in op.results for use in result.uses)
    return panel.columns % 2 == 0 and all(region.position.get(x, last + 1) > last for x in users)


def transpose(panel: Panel, region: SchedulingRegion) -> Iterator[tuple[ptx.MmaOp, ptx.MmaOp]]:
    """Transpose the panel, and yield each old MMA with one of the new ones that do its work."""
    last = max(panel.ops, key=region.position.__getitem__)
    build = ptx.Builder()
    for column in range(0, panel.columns, 2):
        for row in panel.rows:
            yield from _transpose_pair(build, row[column], row[column + 1])
    region.block.insert_ops_before(build.ops, last)
    for op in reversed(panel.ops):
        region.block.erase_op(op)


def _transpose_pair(
    build: ptx.Builder, left: Chain, right: Chain
) -> Iterator[tuple[ptx.MmaOp, ptx.MmaOp]]:
    multiply = left[0].multiply
    assert multiply is not None
    types = f".{multiply.a_type}.{multiply.b_type}.{multiply.c_type}"
    mnemonic = multiply.mnemonic.replace(
        types, f".{multiply.b_type}.{multiply.a_type}.{multiply.c_type}"
    )
    size = len(left[0].results) // 2
    for half, replaced in enumerate((left, right)):
        ours = slice(half * size, (half + 1) * size)
        sums = [x for chain in (left, right) for x in _transposed(build, chain[0].c[ours])]
        for first, second, old in zip(left, right, replaced, strict=True):
            a = ptx.Vector((first.b[0], second.b[0], first.b[1], second.b[1]))
            results = ptx.Vector(tuple(old.result_types))
            build.at = ptx.PositionAttr(ptx.position(old))
            new = build.emit(
                mnemonic, results, a, ptx.Vector(first.a[half::2]), ptx.Vector(tuple(sums))
            )
            assert isinstance(new, ptx.MmaOp)
            sums = new.results
            yield old, new
        for chain, block in ((left, sums[:size]), (right, sums[size:])):
            for result, value in zip(
                chain[-1].results[ours], _transposed(build, block), strict=True
            ):
                result.replace_all_uses_with(as_register(build, value))


def _transposed(build: ptx.Builder, block: Sequence[ptx.Operand]) -> Sequence[ptx.Operand]:
    """Transpose 8 x 8 elements, held in one register of f16 pairs or two of 32-bit elements."""
    if all(map(is_zero, block)):
        return block

    def moved(word: ptx.Operand) -> SSAValue:
        return build.value("movmatrix.sync.aligned.m8n8.trans.b16", 32, as_register(build, word))

    def regrouped(words: Sequence[ptx.Operand]) -> list[SSAValue]:
        registers = [as_register(build, word) for word in words]
        return [build.value("prmt.b32", 32, *registers, x) for x in (_LOW_HALVES, _HIGH_HALVES)]

    return [moved(block[0])] if len(block) == 1 else regrouped([*map(moved, regrouped(block))])
