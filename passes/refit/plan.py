"""
Chooses the forms in which a block program is worth compiling for Hopper.

The rules come from timings on an H200; docs/recompile.md lists them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.dialects import scf

from ...dialects import tile
from ...dialects.fragments import Multiply, multiply_of
from ...dialects.tile.shapes import shape_of
from .assumptions import Assumer
from .fit import register_limit
from .formulas import enclosing_loops
from .loads import feed_from_registers, load_in_memory_order, load_once
from .operands import computes_only_b, convert_by_bits, regroup, transpose
from .retile import deepen, enter_only_if_it_runs, only_accumulates, split
from .softmax import branch_on_scalar, spread_over_chains
from .specialise import flatten, pin_arguments, remove_unused, specialise

_ROW_BITS = 1024
"""The widest swizzle. An operand this deep needs the fewest barriers and descriptors."""
_WARP_ROWS = 16
_ACCUMULATOR_SHARE = 0.75
"""Of a thread's registers. With more, addresses and fragments are spilled."""


@dataclass(frozen=True)
class Variant:
    depth: int = 1
    """How many of the original's iterations one iteration takes."""
    parts: int = 1
    """In how many turns a block computes its tile."""
    stages: int = 3
    resident: int = 1
    """How many blocks must fit an SM at once, which limits the registers."""
    transposed: bool = False
    """Whether a computed B changes places with A, which wgmma can take from registers."""

    def __str__(self) -> str:
        words = [f"{self.stages} stages"]
        words += [f"{self.depth} steps of k to an iteration"] * (self.depth > 1)
        words += [f"the tile in {self.parts} turns"] * (self.parts > 1)
        return ", ".join(words + ["transposed"] * self.transposed)


@dataclass(frozen=True)
class Prepared:
    program: tile.ProgramOp
    pinned: Mapping[str, int]
    """The arguments that the program no longer reads, and their values."""
    variant: Variant
    """What could be done of the variant that was asked for."""


def tensor_core_products(program: tile.ProgramOp) -> list[tuple[tile.GemmOp, Multiply]]:
    gemms = (op for op in program.walk() if isinstance(op, tile.GemmOp))
    return [(op, found) for op in gemms if (found := multiply_of(op.product.data.instruction))]


def _main_products(program: tile.ProgramOp) -> list[tile.GemmOp]:
    """Return the products of the innermost loop that has the largest one, the largest first."""
    products = sorted(
        (op for op, _ in tensor_core_products(program)),
        key=lambda op: (-len([*enclosing_loops(op)]), -math.prod(shape_of(op.result))),
    )
    return [op for op in products if op.parent is products[0].parent]


def _depth_bits(op: tile.GemmOp) -> int:
    return shape_of(op.a)[-1] * tile.block_tile_of(op.a).bits


def accumulators_fit(prepared: Prepared, threads: int) -> bool:
    results = [op.result for op in _main_products(prepared.program)]
    bits = sum(math.prod(shape_of(x)) * tile.block_tile_of(x).bits for x in results)
    registers = register_limit(threads, prepared.variant.resident)
    return bits <= 32 * threads * registers * _ACCUMULATOR_SHARE


def pin(program: tile.ProgramOp, numbers: Mapping[str, int]) -> Prepared:
    """Return a copy without groups, in which the arguments that must be fixed are constants."""
    copy = program.clone()
    flatten(copy)
    return Prepared(copy, pin_arguments(copy, numbers), Variant())


def _split(assumer: Assumer, parts: int, warps: int) -> bool:
    """Split the rows while each warp keeps some, or else columns that will become rows."""
    if parts == 1 or not (products := _main_products(assumer.program)):
        return False
    *_, rows, columns = shape_of(products[0].result)
    if rows >= parts * warps * _WARP_ROWS and split(assumer, parts, -2):
        return True
    return computes_only_b(products[0]) and columns >= parts * 128 and split(assumer, parts, -1)


def _multiplies(loop: scf.ForOp) -> bool:
    return any(isinstance(op, tile.GemmOp) for op in loop.body.ops)


def _respell(loop: scf.ForOp, assumer: Assumer, warps: int, exact: bool) -> None:
    for op in list(loop.body.ops):
        if isinstance(op, tile.GatherOp):
            load_in_memory_order(op, assumer.formulas)
        elif isinstance(op, tile.MapOp) and only_accumulates(loop):
            convert_by_bits(op)
            feed_from_registers(op, 32 * warps, assumer.formulas)
        elif isinstance(op, tile.MapOp):
            branch_on_scalar(op, assumer.formulas)
        elif isinstance(op, tile.ReduceOp) and op.reduction.data.seeds:
            spread_over_chains(op, assumer.formulas)
        elif isinstance(op, tile.GemmOp) and not exact:
            regroup(op)


def prepare(
    pinned: Prepared,
    numbers: Mapping[str, int],
    grid: tuple[int, ...],
    variant: Variant,
    warps: int,
    exact: bool = True,
) -> Prepared:
    """Return a copy that is specialised to a launch, and retiled as far as it can be."""
    assumer = Assumer(pinned.program.clone(), numbers, grid)
    specialise(assumer)
    loops = [op for op in assumer.program.walk() if isinstance(op, scf.ForOp)]
    deepened = [deepen(loop, variant.depth, assumer) for loop in loops if variant.depth > 1]
    parts = variant.parts if _split(assumer, variant.parts, warps) else 1
    for op in list(assumer.program.walk()):
        if isinstance(op, tile.GatherOp):
            load_once(op, assumer.formulas)
    for loop in filter(_multiplies, loops):
        _respell(loop, assumer, warps, exact)
    turned = [transpose(loop) for loop in loops if variant.transposed]
    for loop in filter(_multiplies, loops):
        enter_only_if_it_runs(loop, assumer.formulas)
    remove_unused(assumer.program)
    done = replace(
        variant,
        depth=variant.depth if any(deepened) else 1,
        parts=parts,
        transposed=any(turned),
    )
    if done.depth < variant.depth:
        # Shallow stages need company to cover a load's latency.
        done = replace(done, stages=variant.stages + 1)
    assumer.program.verify()
    return Prepared(assumer.program, pinned.pinned, done)


def preferred_variants(program: tile.ProgramOp, warps: int) -> list[Variant]:
    """
    List variants from the fastest down, to be tried until one fits an SM. Two resident blocks
    matter most, since one multiplies while the other does its softmax or its epilogue.
    """
    if not (products := _main_products(program)):
        return [Variant()]
    main, loop = products[0], products[0].parent_op()
    usual = Variant(transposed=computes_only_b(main))
    if (depth := _ROW_BITS // _depth_bits(main)) > 1:
        usual = replace(usual, stages=4) if products[1:] else replace(usual, depth=depth)
    # Two stages stall, and are worth it only to overlap a lone warpgroup's softmax.
    streams = isinstance(loop, scf.ForOp) and only_accumulates(loop)
    fewest = {1: 2, 2: 3 if streams or warps > 4 else 2}
    return [
        replace(usual, parts=parts, stages=stages, resident=resident)
        for resident in (2, 1)
        for stages in range(usual.stages, fewest[resident] - 1, -1)
        for parts in (1, 2)
    ]


def timed_variants(program: tile.ProgramOp, warps: int) -> list[Variant]:
    """List the variants that are worth timing."""
    usual, *others = preferred_variants(program, warps)
    changes = [
        {"resident": 3},
        {"stages": 2},
        {"depth": 1},
        {"depth": 2 * usual.depth},
        {"transposed": False},
    ]
    deeper = [replace(usual, stages=usual.stages + 1, resident=resident) for resident in (2, 1)]
    return [usual, *others, *deeper, *(replace(usual, **change) for change in changes)]
