"""Runs a batch of blocks to its end.

Threads at the same step form a convergent group, which runs one instruction for all of them at a
time. A group diverges where its threads branch apart or some must wait. The group that is furthest
behind runs first, so groups reconverge where their paths join.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...analyses.checks.finding import Finding
from ...analyses.ranges import align
from ...analyses.source_lines import source_lines
from ...dialects import ptx
from ...dialects.diagnostics import PtxError
from .calls import Call
from .floats import Array
from .instructions.decoder import cast
from .machine import Execution, Frame, Machine
from .memory import LOCAL_START
from .observer import Follower
from .program import Program, Step, register_type
from .threads import Fault, Threads, Unsupported

MAX_CALL_DEPTH = 1000
_MAX_TIMEOUTS = 1000
_TICK_STEPS = 2048
_UNSET = np.zeros(0)


class KernelError(PtxError):
    """The kernel is at fault, and not its launch or the emulator."""

    finding: Finding


class ConvergentGroup(dict[SSAValue, Array]):
    """Threads at one step, and the values that they have computed since their last suspension."""

    def __init__(self, threads: Threads, frame: Frame):
        self.threads = threads
        self.frame = frame
        self.whole = threads.count == threads.batch.size
        self.fetched: dict[SSAValue, Array] = {}

    def __missing__(self, value: SSAValue) -> Array:
        found = self.fetched.get(value)
        if found is None:
            found = self.frame.registers[value]
            found = self.fetched[value] = found if self.whole else found.take(self.threads.ids)
        return found

    def forget(self, values: list[SSAValue]) -> None:
        for value in values:
            if self.pop(value, None) is None:
                self.fetched.pop(value, None)

    def save(self) -> None:
        """Write the values to the frame. Arrays may be shared, so none is changed in place."""
        registers = self.frame.registers
        for value, array in self.items():
            if self.whole:
                registers[value] = array
            else:
                old = registers.get(value)
                new = np.zeros(self.threads.batch.size, array.dtype) if old is None else old.copy()
                new[self.threads.ids] = array
                registers[value] = new
        self.clear()
        self.fetched.clear()


@dataclass
class _Suspended:
    threads: Threads
    frame: Frame
    index: int
    waiting: bool
    """It runs again only when all others have had their turn."""


class Scheduler:
    def __init__(
        self,
        machine: Machine,
        program_of: Callable[[ptx.FuncOp], Program],
        max_steps: int,
        tick: Callable[[], None],
        follower: Follower | None = None,
    ):
        self.machine = machine
        self.program_of = program_of
        self.max_steps = max_steps
        self.tick = tick
        self.follower = follower
        self.suspended: dict[tuple[tuple[int, ...], Frame], _Suspended] = {}
        self.frames: dict[tuple[Frame, int, ptx.FuncOp], Frame] = {}

    def run(self, entry: ptx.FuncOp) -> None:
        machine = self.machine
        top = LOCAL_START + machine.memory.frame_bytes[entry]
        threads = Threads(machine.batch, np.flatnonzero(machine.alive))
        try:
            machine.reserve_local(top - LOCAL_START)
        except Fault as fault:
            raise ptx.error_at(entry, fault.message) from None
        self._suspend(ConvergentGroup(threads, Frame(entry, LOCAL_START, top)), 0)

        steps_before, timeouts, phases = -1, 0, 0
        while self.suspended:
            if runnable := [
                key for key, suspended in self.suspended.items() if not suspended.waiting
            ]:
                suspended = self.suspended.pop(min(runnable, key=lambda key: key[0]))
                self._advance(ConvergentGroup(suspended.threads, suspended.frame), suspended.index)
                continue
            stuck = machine.steps == steps_before
            if stuck:
                phases, before = sum(m.phase for m in machine.mbarriers.values()), phases
                timeouts = timeouts + 1 if phases == before else 0
                if machine.timed_out or timeouts > _MAX_TIMEOUTS:
                    raise self._deadlock()
            steps_before, machine.timed_out = machine.steps, stuck
            for suspended in self.suspended.values():
                suspended.waiting = False

    def _suspend(self, group: ConvergentGroup, index: int, waiting: bool = False) -> None:
        group.save()
        key, threads = ((*group.frame.path, index), group.frame), group.threads
        if other := self.suspended.get(key):
            ids = np.concatenate((other.threads.ids, threads.ids))
            threads, waiting = Threads(threads.batch, np.sort(ids)), waiting and other.waiting
        self.suspended[key] = _Suspended(threads, group.frame, index, waiting)

    def _advance(self, group: ConvergentGroup, index: int) -> None:
        """Run a group until it ends, splits, waits or catches up with another."""
        machine, program = self.machine, self.program_of(group.frame.function)
        machine.polled = False
        step = program.steps[index]
        try:
            while True:
                step = program.steps[index]
                operands = [group[value] for value in step.operands]
                if step.behaviour and step.behaviour.ready and self._waits(group, index, operands):
                    return
                machine.steps += 1
                if machine.steps > self.max_steps:
                    message = f"the budget of {self.max_steps} steps is used up; an endless loop?"
                    raise Fault(message, kind="")
                if machine.steps % _TICK_STEPS == 0:
                    self.tick()

                if step.behaviour:
                    self._execute(group, step, step.behaviour.run, operands)
                elif isinstance(step.op, ptx.UndefOp):
                    zeros = np.zeros(group.threads.count, register_type(step.op.result))
                    group[step.op.result] = zeros
                elif isinstance(step.op, ptx.TerminatorOp):
                    group.forget(step.dying)
                    following = self._branch(group, index, step.op, operands)
                    if following is None:
                        return
                    index = following
                    continue
                elif self._leaves(group, index, step, operands):
                    return
                group.forget(step.dying)
                if self.follower:
                    self.follower.forgot(group.threads, step.dying)
                index += 1
        except Fault as fault:
            raise self._error(step.op, fault, group.threads) from None

    def _execution(
        self, group: ConvergentGroup, step: Step, operands: Sequence[Array]
    ) -> Execution:
        """The instruction for those threads whose guard holds, which may be none."""
        op, threads = step.op, group.threads
        assert isinstance(op, ptx.InstructionOp)
        enabled = _enabled(op, operands)
        if enabled is not None:
            threads, operands = threads[enabled], [operand[enabled] for operand in operands]
        results = [_UNSET] * len(op.results)
        return Execution(self.machine, group.frame, op, threads, operands, results, step.observer)

    def _execute(
        self,
        group: ConvergentGroup,
        step: Step,
        run: Callable[[Execution], None],
        operands: list[Array],
    ) -> None:
        x = self._execution(group, step, operands)
        results: list[Array] = []
        if x.threads.count:
            try:
                run(x)
            except Fault as fault:
                raise self._error(x.op, fault, x.threads) from None
            results = [
                cast(array, register_type(value))
                for value, array in zip(step.results, x.results, strict=False)
            ]
            if step.observer:
                shown = x.operands[: x.op.form.operand_count]
                step.observer.executed(x.op, x.threads, shown, results)
        if x.threads is not group.threads and step.results:
            enabled, ties = _enabled(x.op, operands), x.op.form.ties
            merged = [operands[ties[number]].copy() for number in range(len(step.results))]
            for old, new in zip(merged, results, strict=False):
                old[enabled] = new
            results = merged
        group.update(zip(step.results, results, strict=True))
        self._show(group, step, operands, results)

    def _show(
        self, group: ConvergentGroup, step: Step, operands: list[Array], results: list[Array]
    ) -> None:
        if self.follower and isinstance(op := step.op, ptx.InstructionOp):
            x = Execution(self.machine, group.frame, op, group.threads, operands, results, None)
            self.follower.issued(x, step.operands, step.results[: len(results)])

    def _waits(self, group: ConvergentGroup, index: int, operands: list[Array]) -> bool:
        """Suspend the group if some of its threads cannot run the step yet."""
        if ((*group.frame.path, index), group.frame) in self.suspended:
            self._suspend(group, index)
            return True
        step = self.program_of(group.frame.function).steps[index]
        assert step.behaviour and step.behaviour.ready
        x = self._execution(group, step, operands)
        if not x.threads.count or (ready := step.behaviour.ready(x)).all():
            return False
        group.save()
        held = x.threads[~ready]
        self._suspend(ConvergentGroup(held, group.frame), index, waiting=True)
        if held.count < group.threads.count:
            free = ConvergentGroup(
                group.threads[~np.isin(group.threads.ids, held.ids)], group.frame
            )
            self.machine.steps += 1
            self._execute(free, step, step.behaviour.run, [free[value] for value in step.operands])
            self._suspend(free, index + 1)
        return True

    def _branch(
        self, group: ConvergentGroup, index: int, op: ptx.TerminatorOp, operands: list[Array]
    ) -> int | None:
        """The group's next step, or None if it is suspended."""
        starts, successors = self.program_of(group.frame.function).starts, op.successors
        if not successors:
            raise Fault("control reaches the end of the function")
        choice = None
        if isinstance(op, ptx.CondBraOp):
            choice = (operands[0] != op.taken_when).view(np.uint8)
        elif op.selects:
            choice = operands[0]
            group.threads.require(choice < len(successors), "the branch index is out of range")

        def arguments(edge: int) -> tuple[Block, list[Array]]:
            start = op.selects + sum(len(successors[other].args) for other in range(edge))
            return successors[edge], operands[start : start + len(successors[edge].args)]

        if choice is None or (choice == choice[0]).all():
            edge = 0 if choice is None else int(choice[0])
            if self.follower:
                edge = self.follower.steer(op, group.threads, edge)
                self.follower.branched(op, group.threads, edge, operands)
            block, values = arguments(edge)
            group.update(zip(block.args, values, strict=True))
            spinning = self.machine.polled and starts[block] <= index
            place = (*group.frame.path, starts[block])
            yields = spinning and (self.machine.timed_out or bool(self.suspended))
            if not yields and not any(
                key == place or (key < place and not other.waiting)
                for (key, _), other in self.suspended.items()
            ):
                return starts[block]
            self._suspend(group, starts[block], waiting=spinning)
            return None

        group.save()
        for edge in np.flatnonzero(np.bincount(choice)).tolist():
            (block, values), taken = arguments(edge), choice == edge
            part = ConvergentGroup(group.threads[taken], group.frame)
            if self.follower:
                self.follower.branched(op, part.threads, edge, [x[taken] for x in operands])
            part.update(zip(block.args, [value[taken] for value in values], strict=True))
            self._suspend(part, starts[block], self.machine.polled and starts[block] <= index)
        return None

    def _leaves(
        self, group: ConvergentGroup, index: int, step: Step, operands: list[Array]
    ) -> bool:
        """Run `call`, `ret` or `exit`. Returns whether the group is suspended."""
        self._show(group, step, operands, [])
        x = self._execution(group, step, operands)
        if x.op.form.guard is not None:
            group.update(
                (value, operands[x.op.form.ties[n]]) for n, value in enumerate(step.results)
            )
        if not x.threads.count:
            return False
        staying = group.threads.count - x.threads.count
        ends = x.op.opcode == "exit" or (x.op.opcode == "ret" and not group.frame.caller)
        if staying or x.op.opcode == "call":
            group.save()
        if staying:
            others = group.threads[~np.isin(group.threads.ids, x.threads.ids)]
            self._suspend(ConvergentGroup(others, group.frame), index + 1)
        if ends:
            self.machine.alive[x.threads.ids] = False
            self.machine.barriers.threads_exited()
        elif x.op.opcode == "call":
            self._call(x, index)
        else:
            self._return(x)
        return True

    def _call(self, x: Execution, index: int) -> None:
        call, memory = Call(x.op), self.machine.memory
        if len(x.frame.path) >= MAX_CALL_DEPTH:
            raise Fault(f"calls are nested more than {MAX_CALL_DEPTH} deep", kind="")
        targets = call.target(x)
        for address in np.unique(targets).tolist():
            which = targets == address
            caller = x.by(x.threads[which])
            caller.operands = [operand[which] for operand in x.operands]
            function = memory.function_at(address)
            if function is None or function.is_entry or function not in memory.frame_bytes:
                raise Fault("it calls an address that is no function", int(caller.threads.ids[0]))
            base = align(x.frame.top, 256 if memory.frame_bytes[function] >= 256 else 32)
            fresh = Frame(function, base, base + memory.frame_bytes[function], x.frame)
            fresh.path = (*x.frame.path, index)
            callee = caller.by(caller.threads)
            callee.frame = self.frames.setdefault((x.frame, index, function), fresh)
            self.machine.reserve_local(fresh.top - LOCAL_START)
            group = ConvergentGroup(callee.threads, callee.frame)
            values = call.pass_arguments(caller, callee)
            group.update(zip(function.body.blocks[0].args, values, strict=True))
            self._suspend(group, 0)

    def _return(self, x: Execution) -> None:
        frame, index = x.frame.caller, x.frame.path[-1]
        assert frame is not None
        step = self.program_of(frame.function).steps[index]
        assert isinstance(step.op, ptx.InstructionOp)
        results = [_UNSET] * len(step.results)
        caller = Execution(self.machine, frame, step.op, x.threads, (), results, step.observer)
        Call(step.op).take_results(caller, x, list(x.operands[: x.op.form.guard_index]))
        group = ConvergentGroup(x.threads, frame)
        for value, array in zip(step.results, results, strict=True):
            group[value] = cast(array, register_type(value))
        self._suspend(group, index + 1)

    def _error(self, op: Operation, fault: Fault, threads: Threads) -> PtxError:
        name = op.mnemonic if isinstance(op, ptx.InstructionOp) else op.name.removeprefix("ptx.")
        if isinstance(fault, Unsupported):
            return ptx.error_at(op, f"the emulator cannot run '{name}': {fault.message}")
        thread = int(threads.ids[0]) if fault.thread is None else fault.thread
        who, function = threads.batch.describe(thread), op.parent_op()
        assert isinstance(function, ptx.FuncOp)
        source = source_lines(function).get(ptx.position(op).line)
        cause = f"'{name}' in {who}: {fault.message}"
        error = ptx.error_at(op, cause + f" ({source})" * bool(source))
        if not fault.kind:
            return error
        stopped = KernelError(error.message, error.file, error.line, error.column)
        stopped.finding = Finding(fault.kind, "error", error.line, cause)
        return stopped

    def _deadlock(self) -> PtxError:
        waits = [
            (self.program_of(suspended.frame.function).steps[suspended.index].op, suspended.threads)
            for suspended in sorted(self.suspended.values(), key=lambda s: s.threads.ids[0])
        ]
        message = "deadlock: it waits for something that no thread will do"
        for op, threads in waits[1:4]:
            message += f"; {threads.batch.describe(int(threads.ids[0]))} waits at line "
            message += str(ptx.position(op).line)
        return self._error(waits[0][0], Fault(message, kind="deadlock"), waits[0][1])


def _enabled(op: ptx.InstructionOp, operands: Sequence[Array]) -> Array | None:
    """Where the guard holds; None if it does everywhere."""
    form = op.form
    if form.guard is None:
        return None
    enabled = operands[form.guard_index] == form.guard
    return None if enabled.all() else enabled
