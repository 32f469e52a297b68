"""
Chooses how to rebuild a block program, and says when that would not pay.

The rules come from timings on an H200; docs/recompile.md lists them.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from xdsl.dialects import scf

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.gemm.phases import is_multiply
from ...dialects import ptx, tile
from ...dialects.fragments import FP8, Multiply, multiply_of
from ...dialects.tile.shapes import shape_of
from .assumptions import Assumer, NoRebuild
from .formulas import enclosing_loops
from .retile import deepen, split_rows
from .specialise import inline_groups, pin_arguments, specialise

_GROUP_BITS = 256
"""wgmma takes so much of k at a time, and rounds after it."""
_ROW_BITS = 1024
"""The widest swizzle. An operand this deep needs the fewest barriers and descriptors."""
_MOST_ACCUMULATORS = 160
"""Registers of one thread. With more, addresses and fragments are spilled."""
_LEAST_TILE = 64 * 128
_LEAST_DEPTH = 256
_MOST_SPILLED_BYTES = 128
_MOST_LOADS = 4
"""In a thread's iteration, beside its asynchronous copies."""


@dataclass(frozen=True)
class Variant:
    depth: int = 1
    """How many of the original's iterations one iteration takes."""
    parts: int = 1
    """In how many turns a block computes its rows."""
    stages: int = 3

    def __str__(self) -> str:
        words = [f"{self.stages} stages"]
        words += [f"{self.depth} steps of k to an iteration"] * (self.depth > 1)
        words += [f"rows in {self.parts} turns"] * (self.parts > 1)
        return ", ".join(words)


@dataclass(frozen=True)
class Prepared:
    program: tile.ProgramOp
    pinned: Mapping[str, int]
    """The arguments that the program no longer reads, and their values."""
    variant: Variant
    """What could be done of the variant that was asked for."""


def _products(program: tile.ProgramOp) -> list[tuple[tile.GemmOp, Multiply]]:
    gemms = (op for op in program.walk() if isinstance(op, tile.GemmOp))
    return [(op, found) for op in gemms if (found := multiply_of(op.product.data.instruction))]


def _depth_bits(op: tile.GemmOp) -> int:
    return shape_of(op.a)[-1] * tile.block_tile_of(op.a).bits


def pin(program: tile.ProgramOp, numbers: Mapping[str, int]) -> Prepared:
    """Return a copy without groups, in which the arguments that must be fixed are constants."""
    copy = program.clone()
    inline_groups(copy)
    return Prepared(copy, pin_arguments(copy, numbers), Variant())


def prepare(
    pinned: Prepared, numbers: Mapping[str, int], grid: tuple[int, ...], variant: Variant
) -> Prepared:
    """Return a copy that is specialised to a launch, and retiled as far as it can be."""
    assumer = Assumer(pinned.program.clone(), numbers, grid)
    specialise(assumer)
    loops = [op for op in assumer.program.walk() if isinstance(op, scf.ForOp)]
    deepened = [deepen(loop, variant.depth, assumer) for loop in loops if variant.depth > 1]
    split = variant.parts > 1 and split_rows(assumer, variant.parts)
    done = Variant(
        variant.depth if any(deepened) else 1, variant.parts if split else 1, variant.stages
    )
    assumer.program.verify()
    return Prepared(assumer.program, pinned.pinned, done)


def usual_variant(program: tile.ProgramOp, threads: int) -> Variant:
    """Return the variant that is fastest for kernels like this one."""
    products = [op for op, _ in _products(program)]
    if not products:
        return Variant()
    main = max(
        products, key=lambda op: (len([*enclosing_loops(op)]), math.prod(shape_of(op.result)))
    )
    together = [op for op in products if op.parent is main.parent]
    bits = sum(
        math.prod(shape_of(op.result)) * tile.block_tile_of(op.result).bits for op in together
    )
    if bits // (32 * threads) > _MOST_ACCUMULATORS and shape_of(main.result)[-2] >= threads:
        return Variant(parts=2, stages=2)
    if _depth_bits(main) >= _ROW_BITS:
        return Variant()
    return Variant(stages=4) if together[1:] else Variant(depth=_ROW_BITS // _depth_bits(main))


def fallbacks(variant: Variant, done: Variant) -> Iterator[Variant]:
    """Yield the variants to try in turn without a card, until one fits an SM."""
    stages = 5 if variant.depth > done.depth else variant.stages
    return (replace(done, stages=n) for n in range(stages, 1, -1))


def neighbours(variant: Variant) -> list[Variant]:
    """Return the variants that are worth timing beside the usual one."""
    shapes = dict.fromkeys([(variant.depth, variant.parts), (1, 1), (2 * variant.depth, 1)])
    return [Variant(depth, parts, stages) for depth, parts in shapes for stages in (2, 3, 4, 5)]


def check_exact(program: tile.ProgramOp) -> None:
    if not program.signature.data.exact:
        raise NoRebuild("the block program does not keep the order of every sum")
    for _, multiply in _products(program):
        halved = multiply.family == "wmma" and multiply.a_type == "tf32"
        rounds = ptx.is_float(multiply.a_type) and multiply.a_type != "f64"
        if rounds and (halved or multiply.k * multiply.element_bits("a") != _GROUP_BITS):
            raise NoRebuild(f"wgmma cannot round as {multiply.mnemonic} does")


def _iterations(loop: scf.ForOp, assumer: Assumer) -> float:
    """Return the mean over the launch's blocks, or infinity if that is not known on entry."""
    first, end, step = (assumer.example(x) for x in (loop.lb, loop.ub, loop.step))
    if first is None or end is None or step is None:
        return math.inf
    return float(((end - first) / step).mean())


def check_program_pays(assumer: Assumer, threads: int, exact: bool) -> None:
    """Refuse a program whose rebuild is known to be no faster than the original."""
    program = assumer.program
    if not (products := _products(program)):
        raise NoRebuild("it has no product on tensor cores")
    if threads < 128:
        raise NoRebuild("wgmma needs a block of four warps")
    for op, multiply in products:
        sizes = (*shape_of(op.result), shape_of(op.a)[-1])
        if any(size & size - 1 for size in sizes):
            raise NoRebuild(
                f"Triton would pad the {'x'.join(map(str, sizes))} product to powers of two"
            )
        if exact and multiply.a_type in FP8:
            raise NoRebuild("the rounding of fp8 mma.sync makes wgmma slower; try --numerics fast")
    if max(math.prod(shape_of(op.result)[-2:]) for op, _ in products) < _LEAST_TILE:
        raise NoRebuild("wgmma gains nothing on tiles smaller than 64x128")
    depth = sum(
        shape_of(op.a)[-1] * math.prod(_iterations(loop, assumer) for loop in enclosing_loops(op))
        for op, _ in products
    )
    if depth < _LEAST_DEPTH:
        raise NoRebuild(
            f"a block's products are less than {_LEAST_DEPTH} deep, too few to pipeline"
        )


def _main_loops(kernel: ptx.FuncOp) -> list[list[ptx.InstructionOp]]:
    """Return the instructions of each loop that directly holds an MMA."""
    flow = ControlFlow(kernel)
    loops = {flow.loop_of(block) for block in flow.order if any(map(is_multiply, block.ops))}
    return [
        [op for block in loop.blocks for op in block.ops if isinstance(op, ptx.InstructionOp)]
        for loop in loops
        if loop
    ]


def _stores_shared(loops: list[list[ptx.InstructionOp]]) -> bool:
    return any(
        op.opcode == "stmatrix" or (isinstance(op, ptx.StOp) and op.space == "shared")
        for loop in loops
        for op in loop
    )


def stages_operands(kernel: ptx.FuncOp) -> bool:
    """Return whether a kernel's loops stream their operands through shared memory themselves."""
    loops = _main_loops(kernel)
    multiplies = sum(map(is_multiply, kernel.operations()))
    streaming = [x for x in loops if _stores_shared([x]) or any(op.opcode == "cp" for op in x)]
    return 2 * sum(is_multiply(op) for loop in streaming for op in loop) >= multiplies > 0


def check_body_pays(original: ptx.FuncOp, body: ptx.FuncOp, spilled_bytes: int) -> None:
    """Refuse compiled code that has one of the marks of a slow rebuild."""
    families = {
        op.opcode for op in body.operations() if isinstance(op, ptx.MatrixOp) and is_multiply(op)
    }
    if families != {"wgmma"}:
        raise NoRebuild("Triton does not use wgmma for every product")
    if spilled_bytes > _MOST_SPILLED_BYTES:
        raise NoRebuild(f"the rebuilt body spills {spilled_bytes} bytes a thread")
    loops = _main_loops(body)
    for loop in loops:
        if sum(isinstance(op, ptx.LdOp) and op.space == "global" for op in loop) > _MOST_LOADS:
            raise NoRebuild("Triton cannot copy the operands asynchronously")
    if _stores_shared(loops) and not _stores_shared(_main_loops(original)):
        raise NoRebuild(
            "an operand that the original keeps in registers would pass through shared memory"
        )
