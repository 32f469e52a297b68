"""Follows undefined values, NaNs and infinities from where they begin to the kernel's outputs."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, terminator
from ...analyses.cfg.slices import backward_slice
from ...dialects import ptx
from ...dialects.ptx.operands import In
from ..emulator.floats import Array
from ..emulator.machine import Execution, Machine
from ..emulator.observer import Access, Product
from ..emulator.threads import Threads
from ..trace.memory import thread_numbers
from .arithmetic import EXCHANGES, follow_registers, may_overflow, overflows
from .findings import Findings
from .marks import BITS, UNDEFINED, UNWRITTEN_REGISTER, Flow, Origins, either, whole
from .timeline import Doubts
from .transfers import TRANSFERS, MarkedMemory, data_operands


class Taint:
    def __init__(self, findings: Findings, doubts: Doubts):
        self._findings = findings
        self._doubts = {line: (cause, np.array([*who])) for line, (cause, who) in doubts.items()}
        self._origins = Origins()
        self._memory = MarkedMemory(self._origins)
        self._flow = cache(ControlFlow)
        self._region = cache(self._region_of)
        self._accesses: list[Access] = []
        self.product: Product | None = None

    def start(self, machine: Machine) -> None:
        self._size = machine.batch.size
        self._registers: dict[SSAValue, Array] = {}
        self._memory.start(machine)
        self._memory.steering = None
        self._steered_until = np.zeros(self._size, np.int64)
        """The id of the block in which a thread's path no longer depends on a marked branch."""

    def finish(self) -> None:
        """Report the marks that the buffers hold."""
        for key, (region, shadow) in self._memory.buffers.items():
            marks = shadow.marks[shadow.flagged]
            numbers, first = np.unique(Origins.numbers(marks), return_index=True)
            for number, mark in zip(numbers[::-1], marks[first][::-1], strict=True):
                store, who = self._memory.stores[key, int(number)]
                self._report(int(mark), f"what {who} stores to {region.name} at line {store.line}")

    def _report(self, mark: int, dependent: str) -> None:
        origin, who = self._origins.of(mark)
        message = f"{who} {origin.cause}, and {dependent} depends on it"
        self._findings.add(origin.kind, origin.op, message)

    def _report_use(self, marks: Array | None, threads: Threads, what: str, line: int) -> None:
        if marks is not None and marks.any():
            who = threads.batch.describe(int(threads.ids[marks.argmax()]))
            self._report(int(marks.max()), f"{what} of {who} at line {line}")

    def accessed(self, access: Access) -> None:
        op = access.op
        if op.opcode in ("call", "ret"):
            # Marks do not follow the few calls that are not inlined.
            return self._memory.write(access, None) if access.writes else None
        self._accesses.append(access)
        if access.writes and (op.opcode in ("atom", "red") or "reduce" in op.modifiers):
            cells = access.region.elements(access.size)
            self._memory.before.append(cells[access.places // access.size])

    def _read(self, value: SSAValue, threads: Threads) -> Array | None:
        marks = self._registers.get(value)
        if marks is None:
            if not isinstance(value.owner, ptx.UndefOp):
                return None
            return np.full((threads.count, max(ptx.width(value) // 8, 1)), UNWRITTEN_REGISTER)
        if threads.count == self._size:
            return marks
        return marks if (marks := marks[threads.ids]).any() else None

    def _write(self, value: SSAValue, threads: Threads, marks: Array | None) -> None:
        if marks is not None and not marks.any():
            marks = None
        old = self._registers.pop(value, None)
        if threads.count < self._size and (old is not None or marks is not None):
            size = max(ptx.width(value) // 8, 1)
            merged = np.zeros((self._size, size), np.int64) if old is None else old.copy()
            merged[threads.ids] = 0 if marks is None else marks
            marks = merged if merged.any() else None
        if marks is not None:
            self._registers[value] = marks

    def forget(self, threads: Threads, values: Sequence[SSAValue]) -> None:
        for value in values if self._registers else ():
            self._write(value, threads, None)

    def issued(
        self, x: Execution, operands: Sequence[SSAValue], results: Sequence[SSAValue]
    ) -> None:
        form, threads = x.op.form, x.threads
        marks = [self._read(value, threads) for value in operands[: form.operand_count]]
        f = Flow(x, self._origins, marks, self._accesses, self.product)
        self._accesses, self.product = [], None
        begins = form.opcode in EXCHANGES or f.accesses or f.product
        begins = begins or (results and may_overflow(form) and overflows(form, x.results[0]))
        if begins or f.is_marked:
            self._follow_guarded(f) if form.guard is not None else self._follow(f)
        if self._memory.steering is not None:
            f.taint(self._memory.steering[threads.ids])
        for index, value in enumerate(results if f.results or self._registers else ()):
            self._write(value, threads, f.results.get(index))

    def _follow_guarded(self, f: Flow) -> None:
        x, form = f.x, f.form
        enabled = x.operands[form.guard_index] == form.guard
        part = Flow(x.by(x.threads[enabled]), f.origins, [], f.accesses, f.product)
        if enabled.any():
            part.x.operands = [values[enabled] for values in x.operands]
            part.x.results = [values[enabled] for values in x.results]
            chosen = (None if m is None else m[enabled] for m in f.operands[: form.guard_index])
            part.operands = [m if m is not None and m.any() else None for m in chosen]
            self._follow(part)
        for index, values in enumerate(x.results):
            old, new = f.operands[form.ties[index]], part.results.get(index)
            if old is not None or new is not None:
                marks = np.zeros((len(values), values.itemsize), np.int64) if old is None else old
                f.results[index] = marks = marks.copy()
                marks[enabled] = 0 if new is None else new

        if (guard := f.operands[form.guard_index]) is not None:
            guard = whole(self._named(guard, x.op, x.threads))
            f.taint(guard)
            if form.opcode in ("ret", "exit") or _writes_output(x.op):
                self._report_use(guard, x.threads, "the guard", x.op.line)
            for access in f.accesses:
                if access.writes and access.space != "global":
                    rows = np.searchsorted(x.threads.ids, access.threads.ids)
                    spread, stored = guard[rows, None], self._memory.read(access)
                    marks = spread.repeat(access.size, axis=1)
                    self._memory.write(access, marks if stored is None else either(stored, marks))

    def _named(self, marks: Array, op: Operation, threads: Threads) -> Array:
        """Make this instruction the origin of the marks of unwritten registers."""
        unwritten = marks | BITS == UNWRITTEN_REGISTER
        if not unwritten.any():
            return marks
        cause = "reads a register that nothing has written"
        new = self._origins.new("unwritten_register", op, threads, cause)
        return np.where(unwritten, new[:, None] & (marks | ~BITS), marks)

    def _follow(self, f: Flow) -> None:
        x, form = f.x, f.form
        if form.opcode in ("call", "ret", "exit") or len(x.results) < form.result_count:
            return
        if form.opcode != "mov":
            f.operands = [m if m is None else self._named(m, x.op, x.threads) for m in f.operands]
        transfer = TRANSFERS.get(form.opcode)
        if transfer is None:
            return follow_registers(f)
        transfer(f, self._memory)
        if form.opcode == "ld" and (doubt := self._doubts.get(x.op.line)):
            racing = np.isin(thread_numbers(x.threads), doubt[1])
            f.taint(self._origins.new("global_race", x.op, x.threads, doubt[0]) * racing)
        if f.is_marked:
            data = set(ptx.leaves(*data_operands(form)))
            marks = f.any_of(*(In(n) for n in range(form.reads) if In(n) not in data))
            if marks is not None and form.opcode in ("ldmatrix", "stmatrix"):
                count = len(ptx.items(form.args[form.opcode == "stmatrix"]))
                marks = marks * (x.threads.lane < 8 * count)
            f.taint(marks)
            if marks is not None and ptx.Effect.WRITE not in form.effects:
                # An undefined address can fault even if nothing needs the result.
                marks = marks * (marks >= UNDEFINED) * bool(f.accesses)
            what = "the store" if form.opcode == "sust" else "the access"
            self._report_use(marks, x.threads, what, x.op.line)

    def branched(self, op: ptx.TerminatorOp, threads: Threads, edge: int) -> None:
        """Pass marks to the block's arguments. After a marked branch, all results get its mark."""
        (target, passed), memory = op.edges[edge], self._memory
        if op.selector is not None and (marks := self._read(op.selector, threads)) is not None:
            self._steer(op, threads, marks)
        steering = None if memory.steering is None else memory.steering[threads.ids, None]
        for argument, marks in zip(
            target.args, [self._read(value, threads) for value in passed], strict=True
        ):
            if steering is not None:
                spread = steering.repeat(max(ptx.width(argument) // 8, 1), axis=1)
                marks = spread if marks is None else either(marks, spread)
            self._write(argument, threads, marks)
        if memory.steering is not None:
            memory.steering[threads.ids[self._steered_until[threads.ids] == id(target)]] = 0
            memory.steering = memory.steering if memory.steering.any() else None

    def _steer(self, op: ptx.TerminatorOp, threads: Threads, marks: Array) -> None:
        assert op.parent is not None
        end, stores = self._region(op.parent)
        marks = whole(self._named(marks, op, threads))
        if stores:
            return self._report_use(marks, threads, "the branch", ptx.position(op).line)
        if self._memory.steering is None:
            self._memory.steering = np.zeros(self._size, np.int64)
        new = (self._memory.steering[threads.ids] == 0) & (marks != 0)
        self._memory.steering[threads.ids[new]] = marks[new]
        self._steered_until[threads.ids[new]] = id(end)

    def _region_of(self, block: Block) -> tuple[Block | None, bool]:
        """Return where the paths from a block meet, and whether they write an output before."""
        function = block.parent_op()
        assert isinstance(function, ptx.FuncOp)
        end = self._flow(function).post_dominator(block)
        seen: set[Block | None] = {end}
        work = list(terminator(block).successors)
        while work:
            if (inner := work.pop()) not in seen:
                seen.add(inner)
                work += terminator(inner).successors
                if any(
                    isinstance(op, ptx.InstructionOp) and _writes_output(op) for op in inner.ops
                ):
                    return end, True
        return end, False


def _writes_output(op: ptx.InstructionOp) -> bool:
    """Return whether the op may write global memory."""
    if op.opcode in ("st", "atom", "red") and op.form.space is None:
        # A debug build has generic addresses even for its stack.
        bases = (arg.base for arg in op.args if isinstance(arg, ptx.Address))
        owners = (v.owner for v in backward_slice(bases, lambda step: step.opcode != "ld"))
        casts = (x for x in owners if isinstance(x, ptx.InstructionOp) and x.opcode == "cvta")
        return all(cast.form.space == "global" for cast in casts)
    return ptx.Effect.WRITE in op.effects and (op.form.space == "global" or op.opcode == "sust")
