"""Puts a compiled body into a kernel, behind its parameters and ahead of its own body."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.limits import MAX_SHARED_BYTES, MAX_STATIC_SHARED_BYTES
from ...analyses.ranges import align
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from ...dialects.ptx.form import make_form
from ..cleanup import blocks
from ..cleanup.symbols import declare_before, free_prefix, rename, symbols_used
from ..splice.inline import inline
from ..splice.symbols import import_function
from ..wgmma.resources import require_hopper
from .assumptions import NoRebuild
from .guard import Guard

_SWIZZLE_ALIGNMENT = 1024
_SM_REGISTERS, _SM_THREADS, _SM_SHARED_BYTES = 1 << 16, 2048, 228 << 10
_RESERVED_SHARED_BYTES = 1024
"""What the card keeps for itself in each block."""


class TooLarge(NoRebuild):
    """A variant that needs less of an SM may still fit."""


@dataclass(frozen=True)
class Body:
    """A compiled kernel that has its own parameters, and only dynamic shared memory."""

    kernel: ptx.FuncOp
    arguments: Sequence[str]
    """The launch's name for each of its leading parameters. Any others are not used."""
    warps: int
    shared_bytes: int
    registers: int


def _static_shared(kernel: ptx.FuncOp) -> list[ptx.Variable]:
    used = symbols_used(kernel)
    for function in kernel.module.functions:
        if function.symbol in used and _static_shared(function) and function is not kernel:
            raise NoRebuild(f"the function {function.symbol} has shared memory of its own")
    visible = {
        variable.name: variable for variable in (*kernel.module.variables, *kernel.variables)
    }
    return [v for name, v in visible.items() if name in used and v.space == "shared" and v.size]


def _offsets(variables: Sequence[ptx.Variable]) -> tuple[dict[str, int], int]:
    offsets, end = dict[str, int](), 0
    for variable in variables:
        offsets[variable.name] = align(end, variable.alignment)
        end = offsets[variable.name] + variable.size
    return offsets, end


def static_bytes(kernel: ptx.FuncOp, needed: int, dynamic: int) -> int:
    """Return the static shared memory that, with the launch's dynamic, serves both bodies."""
    own = _offsets(_static_shared(kernel))[1]
    size = align(max(own, needed - dynamic), _SWIZZLE_ALIGNMENT)
    # A host that never asked for more gets 48 KiB in all, unless the static part alone is larger.
    if dynamic and own + dynamic <= MAX_STATIC_SHARED_BYTES < size + dynamic:
        return max(size, MAX_STATIC_SHARED_BYTES + _SWIZZLE_ALIGNMENT)
    return size


def register_limit(threads: int, resident: int) -> int:
    """Return the registers of a thread with which an SM holds so many blocks."""
    return min(_SM_REGISTERS // (align(threads, 128) * resident) // 8 * 8, 255)


def resident_blocks(threads: int, registers: int, shared_bytes: int) -> int:
    """Return how many blocks an SM of an H100 holds at once."""
    if shared_bytes > MAX_SHARED_BYTES:
        return 0
    threads = align(threads, 128)
    by_registers = _SM_REGISTERS // (threads * align(registers, 8))
    by_memory = _SM_SHARED_BYTES // (shared_bytes + _RESERVED_SHARED_BYTES)
    return min(by_registers, by_memory, _SM_THREADS // threads)


def _move_into(kernel: ptx.FuncOp, arena: str) -> None:
    """Make the kernel's static shared variables parts of the arena."""
    offsets, symbol = _offsets(_static_shared(kernel))[0], ptx.Symbol(arena)

    def moved(arg: ptx.Operand) -> ptx.Operand:
        match arg:
            case ptx.Symbol(name) if name in offsets:
                return ptx.Offset(symbol, offsets[name])
            case ptx.Offset(ptx.Symbol(name)) | ptx.Address(ptx.Symbol(name)) if name in offsets:
                return replace(arg, base=symbol, offset=arg.offset + offsets[name])
            case _:
                return arg

    for op in list(kernel.operations()):
        if isinstance(op, ptx.VarOp) and op.variable.data.name in offsets:
            blocks.erase(op)
        elif isinstance(op, ptx.InstructionOp) and not symbols_used(op).isdisjoint(offsets):
            form = op.form
            args = tuple(map(moved, form.args))
            op.properties["form"] = make_form(
                form.mnemonic, args, form.guard, form.implicit
            ).attribute
            if not symbols_used(op).isdisjoint(offsets):
                raise NoRebuild(f"line {op.line} names shared memory in a way that cannot be moved")


def _shared_memory(kernel: ptx.FuncOp, prefix: str, static: int, needed: int, guard: Guard) -> str:
    """Declare an arena that runs on into the dynamic shared memory, and return its name."""
    arena, dynamic = f"{prefix}shared", f"{prefix}dynamic"
    addresses: list[SSAValue] = []
    if static:
        _move_into(kernel, arena)
        variable = ptx.Variable(arena, "shared", "b8", (static,), align=_SWIZZLE_ALIGNMENT)
        declare_before(kernel, ptx.VarOp(variable))
        addresses.append(guard.builder.value("mov.u32", 32, ptx.Offset(ptx.Symbol(arena), static)))
    if needed > static or not static:
        variable = ptx.Variable(dynamic, "shared", "b8", (-1,), align=16, linkage="extern")
        declare_before(kernel, ptx.VarOp(variable))
        start = guard.builder.value("mov.u32", 32, ptx.Symbol(dynamic))
        guard.require(guard.special("dynamic_smem_size"), "ge", needed - static)
        guard.require_multiple(start, _SWIZZLE_ALIGNMENT)
        for end in addresses:
            guard.require(start, "eq", end)
    return arena if static else dynamic


def _number_threads(body: ptx.FuncOp, thread: SSAValue) -> None:
    for op in list(body.operations()):
        if isinstance(op, ptx.InstructionOp) and ptx.Special("tid.x") in op.form.leaves:
            if op.opcode != "mov":
                raise NoRebuild("the compiled body reads %tid in an unexpected way")
            op.results[0].replace_all_uses_with(thread)
            blocks.erase(op)


def protect_register_operands(body: ptx.FuncOp) -> None:
    """
    Finish each wgmma that takes A from registers before its loop goes round. Triton leaves some in
    flight past a partial wait, after which ptxas 13.0 reuses their registers.
    """
    flow = ControlFlow(body)
    for block in flow.order:
        around = loop.blocks if (loop := flow.loop_of(block)) else [block]
        nearby = (op for x in around for op in x.ops if isinstance(op, ptx.WgmmaOp))
        if not any(op.multiply and len(op.a) > 1 for op in nearby):
            continue
        ops = [op for op in block.ops if isinstance(op, ptx.WgmmaOp)]
        waits = [op for op in ops if "wait_group" in op.modifiers]
        loops = block.last_op is not None and block in block.last_op.successors
        for wait in waits:
            (allowed,) = wait.sources
            started = sum("commit_group" in op.modifiers for op in ops[: ops.index(wait)])
            if loops and ops[-1] is waits[-1] is not wait and allowed in range(started, 64):
                # The last wait leaves none in flight, so this one has nothing to wait for.
                blocks.erase(wait)
            elif allowed != 0:
                Rewriter.replace_op(wait, ptx.Builder().emit(wait.mnemonic, 0))


def _limit_registers(kernel: ptx.FuncOp, threads: int, resident: int) -> None:
    """Keep the original body, which may want more registers, from costing the new one a block."""
    limit = register_limit(threads, resident)
    signature = kernel.signature.data
    kept = [x for x in signature.directives if x[0] not in ("maxnreg", "minnctapersm")]
    kernel.signature = ptx.SignatureAttr(replace(signature, directives=(*kept, ("maxnreg", limit))))


def fit(
    kernel: ptx.FuncOp,
    body: Body,
    guard: Guard,
    block: Shape,
    dynamic_bytes: int,
    *,
    keep_original: bool = True,
    least_resident: int = 1,
) -> int:
    """
    Run `body` in the blocks that pass the guard. The others run the kernel's own body, or trap if
    that is not kept. Both bodies use the same shared memory. Return how many blocks an SM holds.
    """
    threads, builder = math.prod(block), guard.builder
    if not keep_original:
        blocks.erase_blocks(list(kernel.body.blocks))
        kernel.body.add_block(Block([ptx.Builder().emit("trap"), ptx.EndOp.to()]))
    static = static_bytes(kernel, body.shared_bytes, dynamic_bytes)
    resident = resident_blocks(threads, body.registers, static + dynamic_bytes)
    if resident < least_resident:
        raise TooLarge("the rebuilt body needs more shared memory or registers than an SM has")
    prefix = free_prefix(kernel, "rebuilt")
    arena = _shared_memory(kernel, prefix, static, body.shared_bytes, guard)
    rename(
        body.kernel, {x.name: arena for x in body.kernel.module.variables if x.space == "shared"}
    )
    protect_register_operands(body.kernel)
    require_hopper(kernel.module)
    function = import_function(body.kernel, kernel, prefix)

    for axis, size in zip("xyz", block, strict=True):
        guard.require(guard.special(f"ntid.{axis}"), "eq", size)
    thread = guard.special("tid.x")
    if block[0] != threads:
        row = builder.value(
            "mad.lo.u32", 32, guard.special("tid.z"), block[1], guard.special("tid.y")
        )
        thread = builder.value("mad.lo.u32", 32, row, block[0], thread)
        _number_threads(function, thread)
    widths = [max(8 * parameter.size, 32) for parameter in function.params]
    passed = [
        guard.resized(guard.argument(x), n) for x, n in zip(body.arguments, widths, strict=False)
    ]
    passed += [builder.value(f"mov.b{n}", n, 0) for n in widths[len(passed) :]]

    original, start = kernel.body.blocks[0], Block()
    inlined, _ = inline(function, passed, prefix)
    inlined[-1].add_ops([ptx.Builder().emit("ret"), ptx.EndOp.to()])
    if threads > 32 * body.warps:
        spare = builder.value("setp.ge.u32", 1, thread, 32 * body.warps)
        start.add_op(ptx.Builder().emit("ret", guard=spare))
    start.add_op(blocks.jump(inlined[0]))
    choice = ptx.CondBraOp.to(
        (original, ()), (start, ()), selector=guard.passed, flags=("not", "uni")
    )
    kernel.body.insert_block_before([Block([*builder.ops, choice]), start, *inlined], original)
    _limit_registers(kernel, threads, resident)
    return resident
