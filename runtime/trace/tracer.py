"""The observer that records a trace while the emulator runs a launch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, Loop, terminator
from ...analyses.trace.graph import FALSE, Array, Condition, Iterations, Kind, Trace
from ...dialects import ptx
from ..arguments import Argument
from ..emulator.instructions import behaviour_of
from ..emulator.instructions.decoder import cast
from ..emulator.machine import Execution, Machine
from ..emulator.memory import PARAM_START
from ..emulator.observer import Access, Follower
from ..emulator.threads import Threads
from ..launch_file import Launch, Position
from .issue import Issue
from .matrices import MATRICES
from .memory import Buffer, ShadowMemory, thread_numbers
from .register_file import ShadowRegisters
from .registers import trace_registers
from .shadows import Recorder, as_bytes, full
from .transfers import TRANSFERS

_HANDLERS = TRANSFERS | MATRICES
BOOKKEEPING = frozenset({
    "bar", "barrier", "mbarrier", "membar", "fence", "prefetch", "prefetchu", "applypriority",
    "createpolicy", "nanosleep", "setmaxnreg", "pmevent", "griddepcontrol", "elect", "activemask",
})  # fmt: skip
"""Opcodes that neither move nor compute data."""


def scalars_of(launch: Launch) -> dict[str, tuple[Position, np.generic]]:
    """Return the arguments and struct fields that are numbers, by name."""

    def leaves(argument: Argument, at: Position) -> Iterator[tuple[Position, np.generic]]:
        if isinstance(argument, np.generic):
            yield at, argument
        elif isinstance(argument, Mapping):
            for offset, field in argument.items():
                yield from leaves(field, (*at, offset))

    found = (leaf for n, argument in enumerate(launch.args) for leaf in leaves(argument, (n,)))
    return {launch.names[at]: (at, value) for at, value in found}


class Tracer(Follower):
    """
    Records in `trace` what the blocks that the emulator runs compute from the launch's buffers.

    The scalar arguments named in `symbolic`, and with `any_block` the block's id and the grid's
    size, become inputs of the trace. All others are constants, and so are the addresses and masks
    that follow from them.
    """

    def __init__(self, launch: Launch, symbolic: Collection[str] = (), any_block: bool = False):
        self.trace = Trace()
        self._launch = launch
        self._symbolic = symbolic
        self._any_block = any_block
        self._origin: tuple[int, ...] = ()
        """The block whose id is the input, if not the first that runs."""
        self._record = Recorder(self.trace)
        self._buffers: dict[int, Buffer] = {}
        self._undefined = self._record.unwritten("a register", 16)
        self._flow = cache(ControlFlow)
        self._shared_reads: list[Access] = []
        self._group: Threads | None = None

    def started(self, machine: Machine, kernel: ptx.FuncOp, buffers: Mapping[str, Array]) -> None:
        record, batch, memory = self._record, machine.batch, machine.memory
        record.op, record.iterations, record.threads = None, (), None
        if not self._buffers:
            self._buffers = {id(array): Buffer(name, array) for name, array in buffers.items()}
        parameters = ~memory.param.data.astype(np.int64)
        for name, ((index, *offsets), value) in scalars_of(self._launch).items():
            if name in self._symbolic:
                start = memory.symbols[kernel][kernel.params[index].name].address - PARAM_START
                shadow = as_bytes(self._input(name, value), value.itemsize)
                parameters[start + sum(offsets) :][: value.itemsize] = shadow[0]
        self._memory = ShadowMemory(machine, record, self._buffers, parameters)
        for buffer in self._buffers.values():
            place = memory.module_symbols.get(buffer.name)
            if place and place.space == "const" and buffer.name in self._launch.globals:
                self._memory.constant_buffers[place.address] = buffer
        self._shadows = ShadowRegisters(record, self._undefined)
        self._iterations: list[Iterations] = [()]
        self._iteration_of = np.zeros(batch.size, np.int64)
        self._specials: dict[str, Array] = {}
        for axis, letter in enumerate("xyz" if self._any_block else ""):
            ids = batch.block_coordinates[axis].astype(np.int32)
            start = np.int32(self._origin[axis]) if self._origin else ids[0]
            first = full(len(ids), int(self._input(f"%ctaid.{letter}", start)[0]))
            own = record.step("add.s32", 4, first, record.constants(ids - start), values=ids)
            size = self._input(f"%nctaid.{letter}", np.int32(batch.grid[axis]))
            self._specials[f"ctaid.{letter}"] = own.repeat(batch.stride)
            self._specials[f"nctaid.{letter}"] = size.repeat(batch.size)
            width = full(batch.size, ~batch.cluster[axis])
            for name in ("", "n"):
                blocks = self._specials[f"{name}ctaid.{letter}"]
                self._specials[f"{name}clusterid.{letter}"] = record.step(
                    "div.u32", 4, blocks, width
                )

    def _input(self, name: str, value: np.generic) -> Array:
        size, data = value.itemsize, value.dtype.kind not in "iu"
        bits = np.array([value]).view(f"u{size}")
        return self._record.node(Kind.INPUT, name, (), 1, size, data=data, values=bits)

    def watches(self, op: ptx.InstructionOp) -> bool:
        return op.opcode == "wgmma"

    def accessed(self, access: Access) -> None:
        if access.op.opcode == "wgmma":
            self._shared_reads.append(access)

    def _enter(self, op: Operation, threads: Threads) -> None:
        record = self._record
        if threads is not self._group:
            self._group, self._group_numbers = threads, thread_numbers(threads)
        record.op, record.threads = op, self._group_numbers
        record.iterations = self._iterations[self._iteration_of[threads.ids[0]]]

    def issued(
        self, x: Execution, operands: Sequence[SSAValue], results: Sequence[SSAValue]
    ) -> None:
        op, form, threads = x.op, x.op.form, x.threads
        pairs = zip(operands, x.operands, strict=True)
        shadows = [self._shadow(value, op.parent, threads, bits) for value, bits in pairs]
        reads, self._shared_reads = self._shared_reads, []
        handler, computed = _HANDLERS.get(form.opcode), x.results
        issue = Issue(x, self._record, shadows, self._specials, reads)
        inputs = not all(map(issue.is_constant, form.args)) if self._specials else False
        if handler or inputs or self._is_needed(issue):
            self._enter(op, threads)
            self._trace(issue)
        for index, (value, bits) in enumerate(zip(results, computed, strict=True)):
            self._shadows.write(value, threads, issue.results.get(index), bits)

    def _shadow(
        self, value: SSAValue, user: Block | None, threads: Threads, bits: Array
    ) -> Array | None:
        return self._shadows.read(value, threads)

    def _is_needed(self, i: Issue) -> bool:
        """Return whether an instruction that touches no memory may give more than constants."""
        return any(shadow is not None for shadow in i.operands)

    def _trace(self, i: Issue) -> None:
        x, form = i.x, i.x.op.form
        guard = None if form.guard is None else i.guard()
        if form.opcode in ("ret", "exit"):
            if guard is not None and (guard >= 0).any():
                self._exit(x, guard, x.operands[form.guard_index] == form.guard)
            return
        if form.opcode == "call":
            i.lose("it calls a function")
            return
        if guard is not None and not form.effects:
            i.x = _unguarded(x)
        if guard is not None and (guard == FALSE).all():
            pass
        elif handler := _HANDLERS.get(form.opcode):
            handler(i, self._memory)
        elif form.opcode in BOOKKEEPING and "red" not in form.modifiers:
            pass
        elif ptx.Effect.WRITE in form.effects and form.opcode not in BOOKKEEPING:
            i.lose(f"'{form.mnemonic}' is not traced")
        else:
            self._compute(i)
        for index, bits in enumerate(i.x.results if guard is not None else ()):
            assert guard is not None
            new, old = i.results.get(index), i.operand(form.ties[index])
            new = self._record.register(bits) if new is None else new
            if not (i.zero_if_disabled and (old == FALSE).all()):
                i.results[index] = i.record.select(guard, new, old, bits.itemsize)

    def _compute(self, i: Issue) -> None:
        form = i.x.op.form
        if not all(map(i.is_constant, form.args)) or form.implicit:
            trace_registers(i)

    def _exit(self, x: Execution, guard: Array, exits: Array) -> None:
        for rows, leaves in ((exits & (guard >= 0), True), (~exits & (guard >= 0), False)):
            if rows.any():
                record, threads = self._record, thread_numbers(x.threads[rows])
                place = (x.op, record.iterations, threads, len(self.trace.nodes))
                self.trace.conditions.append(
                    Condition(guard[rows], leaves, *place, None, leaves, not leaves)
                )

    def branched(
        self, op: ptx.TerminatorOp, threads: Threads, edge: int, operands: Sequence[Array]
    ) -> None:
        source, (target, passed) = op.parent, op.edges[edge]
        assert source is not None
        function = source.parent_op()
        assert isinstance(function, ptx.FuncOp)
        flow = self._flow(function)
        self._enter(op, threads)
        if (
            op.selector is not None
            and (shadow := self._shadows.read(op.selector, threads)) is not None
        ):
            self._note_branch(op, flow, edge, shadow, operands[0])
        start = op.selects + sum(len(block.args) for block in op.successors[:edge])
        pairs = zip(passed, operands[start:], strict=False)
        shadows = [self._shadow(value, target, threads, bits) for value, bits in pairs]
        for argument, shadow, bits in zip(target.args, shadows, operands[start:], strict=False):
            self._shadows.write(argument, threads, shadow, bits)
        self._count_iterations(flow, source, target, threads)

    def _count_iterations(
        self, flow: ControlFlow, source: Block, target: Block, threads: Threads
    ) -> None:
        left, entered = _loops_around(flow, source), _loops_around(flow, target)
        if left != entered or (entered and target is entered[-1].header):
            for number in map(int, np.unique(self._iteration_of[threads.ids])):
                kept = [
                    pair
                    for pair in self._iterations[number]
                    if pair[0] in entered or pair[0] not in left
                ]
                if entered and target is entered[-1].header:
                    again = entered[-1] in left
                    kept.append((entered[-1], kept.pop()[1] + 1 if again else 0))
                self._iterations.append(tuple(kept))
                those = threads.ids[self._iteration_of[threads.ids] == number]
                self._iteration_of[those] = len(self._iterations) - 1

    def _note_branch(
        self, op: ptx.TerminatorOp, flow: ControlFlow, edge: int, shadow: Array, bits: Array
    ) -> None:
        record = self._record
        assert op.parent is not None and record.threads is not None
        if isinstance(op, ptx.CondBraOp):
            predicates, holds = record.elements(shadow, 1, 1)[:, 0], bool(bits[0])
        else:
            index = record.elements(shadow, 4, 4)[:, 0]
            predicates, holds = record.step("setp.eq.u32", 1, index, record.constants(bits)), True
        loop, target = flow.loop_of(op.parent), op.successors[edge]
        if loop and all(block in loop.blocks for block in op.successors):
            loop = None
        others = [block for block in op.successors if block is not target]
        leaves = target not in loop.blocks if loop else _exits_quietly(target)
        place = (op, record.iterations, record.threads, len(self.trace.nodes))
        quiet = all(map(_exits_quietly, others))
        self.trace.conditions.append(Condition(predicates, holds, *place, loop, leaves, quiet))


def _unguarded(x: Execution) -> Execution:
    """Return a pure instruction's run with the results that it has if every guard holds."""
    fresh = replace(x, results=list(x.results), observer=None)
    behaviour_of(x.op.form).run(fresh)
    fresh.results = [
        cast(new, old.dtype) for new, old in zip(fresh.results, x.results, strict=True)
    ]
    return fresh


def _loops_around(flow: ControlFlow, block: Block) -> list[Loop]:
    loops: list[Loop] = []
    loop = flow.loop_of(block)
    while loop:
        loops.insert(0, loop)
        loop = loop.parent
    return loops


def _exits_quietly(block: Block) -> bool:
    """Return whether the kernel ends from here on without another store or decision."""
    seen: set[Block] = set()
    while block not in seen:
        seen.add(block)
        for op in block.ops:
            if isinstance(op, ptx.InstructionOp) and op.effects:
                return op.opcode in ("ret", "exit") and op.guard is None
        if len(successors := terminator(block).successors) != 1:
            return False
        block = successors[0]
    return False
