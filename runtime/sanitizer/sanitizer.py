"""The observer that runs all of the sanitizer's checks."""

from collections.abc import Callable, Collection, Mapping, Sequence

from xdsl.ir import SSAValue

from ...analyses.checks.finding import Finding
from ...dialects import ptx
from ...dialects.diagnostics import PtxError
from ..emulator.floats import Array
from ..emulator.machine import Execution, Machine
from ..emulator.observer import Access, Follower, Product
from ..emulator.races import Races
from ..emulator.scheduler import KernelError
from ..emulator.threads import Batch, Threads
from .banks import BankConflicts
from .findings import Findings
from .offsets import Offsets
from .races import StrictRaces
from .taint import Taint
from .timeline import Doubts, Timeline


def sanitize(
    run: Callable[[Follower], object], check_races: bool = True
) -> tuple[list[Finding], PtxError | None]:
    """
    Return the findings in a launch, which `run` emulates from the start under an observer, and the
    error if the emulator has given up on it. A fault of the kernel that ends the run is a finding.
    """
    written: set[str] = set()
    doubts: Doubts = {}
    while True:
        sanitizer = Sanitizer(check_races, written, doubts)
        try:
            run(sanitizer)
        except KernelError as error:
            return [*sanitizer.findings(), error.finding], None
        except PtxError as error:
            return sanitizer.findings(), error
        # Runs are deterministic, so the next can make use of what this one has learnt too late.
        incomplete, found = sanitizer.timeline.incomplete_buffers(), sanitizer.timeline.doubts
        if not incomplete and found == doubts:
            return sanitizer.findings(), None
        written, doubts = written | incomplete, found


class Sanitizer(Follower):
    def __init__(self, check_races: bool, written: Collection[str], doubts: Doubts):
        self._findings = Findings()
        self._check_races = check_races
        self._races: StrictRaces | None = None
        self.timeline = Timeline(self._findings, written)
        self._taint = Taint(self._findings, doubts)
        self._banks = BankConflicts()
        self._offsets = Offsets(self._findings)

    def findings(self) -> list[Finding]:
        self._taint.finish()
        self._banks.report(self._findings)
        return self._findings.all()

    def race_check(self, batch: Batch, shared_bytes: int) -> Races | None:
        if self._check_races:
            self._races = StrictRaces(batch, shared_bytes, self.timeline)
        return self._races

    def started(self, machine: Machine, kernel: ptx.FuncOp, buffers: Mapping[str, Array]) -> None:
        self._taint.start(machine)

    def accessed(self, access: Access) -> None:
        self._taint.accessed(access)
        if access.space == "shared":
            self._banks.accessed(access)
        elif access.space == "global":
            self._offsets.accessed(access)

    def multiplied(self, product: Product) -> None:
        self._taint.product = product

    def executed(
        self,
        op: ptx.InstructionOp,
        threads: Threads,
        operands: Sequence[Array],
        results: Sequence[Array],
    ) -> None:
        self._offsets.executed(op, threads, operands)
        if self._races:
            self._races.executed(op, threads)

    def issued(
        self, x: Execution, operands: Sequence[SSAValue], results: Sequence[SSAValue]
    ) -> None:
        self._taint.issued(x, operands, results)
        form = x.op.form
        if self._races and (form.opcode == "exit" or (form.opcode == "ret" and not x.frame.caller)):
            leaving = form.guard is None or x.operands[form.guard_index] == form.guard
            self._races.exit(x.op, x.threads if leaving is True else x.threads[leaving])

    def forgot(self, threads: Threads, values: Sequence[SSAValue]) -> None:
        self._taint.forget(threads, values)

    def branched(
        self, op: ptx.TerminatorOp, threads: Threads, edge: int, operands: Sequence[Array]
    ) -> None:
        self._taint.branched(op, threads, edge)
