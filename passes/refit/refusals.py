"""Says when a rebuild could not be exact, or is known not to pay. See docs/recompile.md."""

import math

from xdsl.dialects import scf

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.gemm.phases import is_multiply
from ...analyses.program.ranges import Ranges
from ...dialects import ptx, tile
from ...dialects.fragments import FP8
from ...dialects.tile.shapes import shape_of
from .assumptions import Assumer, NoRebuild
from .formulas import Formulas, enclosing_loops
from .loads import contiguous_bit
from .plan import tensor_core_products
from .rearrange import axis_bits, source_bits

_GROUP_BITS = 256
"""wgmma takes so much of k at a time, and rounds after it."""
_LEAST_TILE = 64 * 64
_LEAST_DEPTH = 256
_MOST_LOADS = 4
"""In a thread's iteration, beside its asynchronous copies."""


def check_exact(program: tile.ProgramOp) -> None:
    if not program.signature.data.exact:
        raise NoRebuild("the block program does not keep the order of every sum")
    for _, multiply in tensor_core_products(program):
        halved = multiply.family == "wmma" and multiply.a_type == "tf32"
        rounds = ptx.is_float(multiply.a_type) and multiply.a_type != "f64"
        if rounds and (halved or multiply.k * multiply.element_bits("a") != _GROUP_BITS):
            raise NoRebuild(f"wgmma cannot round as {multiply.mnemonic} does")


def check_registers(kernel: ptx.FuncOp) -> None:
    """The original body stays in the result, whose number of registers is the new body's."""
    for op in kernel.operations():
        if isinstance(op, ptx.InstructionOp) and op.opcode == "setmaxnreg":
            raise NoRebuild(f"setmaxnreg on line {op.line} counts on the registers of the old code")


def check_kernel_pays(kernel: ptx.FuncOp, threads: int) -> None:
    """Refuse a kernel that is not worth decompiling."""
    if threads < 128:
        raise NoRebuild("wgmma needs a block of four warps")
    if any(
        isinstance(op, ptx.InstructionOp) and op.opcode == "wgmma" for op in kernel.operations()
    ):
        raise NoRebuild("it uses wgmma already")


def _iterations(loop: scf.ForOp, assumer: Assumer) -> float:
    """Return the mean over the launch's blocks, or infinity if that is not known on entry."""
    first, end, step = (assumer.example(x) for x in (loop.lb, loop.ub, loop.step))
    if first is None or end is None or step is None:
        return math.inf
    return float(((end - first) / step).mean())


def check_program_pays(assumer: Assumer, exact: bool) -> None:
    """Refuse a program whose rebuild is known to be no faster than the original."""
    program = assumer.program
    if not (products := tensor_core_products(program)):
        raise NoRebuild("it has no product on tensor cores")
    for op, multiply in products:
        sizes = (*shape_of(op.result), shape_of(op.a)[-1])
        if any(size & size - 1 for size in sizes):
            raise NoRebuild(
                f"Triton would pad the {'x'.join(map(str, sizes))} product to powers of two"
            )
        if exact and multiply.a_type in FP8:
            raise NoRebuild("the rounding of fp8 mma.sync makes wgmma slower; try --numerics fast")
    if max(math.prod(shape_of(op.result)[-2:]) for op, _ in products) < _LEAST_TILE:
        raise NoRebuild("wgmma gains nothing on tiles smaller than 64x64")
    depth = sum(
        shape_of(op.a)[-1] * math.prod(_iterations(loop, assumer) for loop in enclosing_loops(op))
        for op, _ in products
    )
    if depth < _LEAST_DEPTH:
        raise NoRebuild(
            f"a block's products are less than {_LEAST_DEPTH} deep, too few to pipeline"
        )


def check_operands_pay(program: tile.ProgramOp) -> None:
    """Refuse a specialised program whose B wgmma could not read as it lies in memory."""
    formulas = Formulas(Ranges())
    for op, multiply in tensor_core_products(program):
        source, bits = source_bits(op.b)
        if multiply.element_bits("b") == 16 or not isinstance(source.owner, tile.GatherOp):
            continue
        depth = [bits[bit] for bit in axis_bits(shape_of(op.b), len(shape_of(op.b)) - 2)]
        if (bit := contiguous_bit(source.owner, formulas)) is not None and bit not in depth:
            raise NoRebuild(f"wgmma takes {multiply.b_type} only if it is contiguous along k")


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


def check_body_pays(original: ptx.FuncOp, body: ptx.FuncOp, transposed: bool) -> None:
    """Refuse compiled code that has one of the marks of a slow rebuild."""
    families = {
        op.opcode for op in body.operations() if isinstance(op, ptx.MatrixOp) and is_multiply(op)
    }
    if families != {"wgmma"}:
        raise NoRebuild("Triton does not use wgmma for every product")
    loops = _main_loops(body)
    for loop in loops:
        if sum(isinstance(op, ptx.LdOp) and op.space == "global" for op in loop) > _MOST_LOADS:
            raise NoRebuild("Triton cannot copy the operands asynchronously")
    # Transposing gains more than it costs to reorder the loaded operand there.
    if _stores_shared(loops) and not transposed and not _stores_shared(_main_loops(original)):
        raise NoRebuild(
            "an operand that the original keeps in registers would pass through shared memory"
        )
