"""Copies that are read before they have landed, and mbarriers that count the wrong bytes."""

from collections.abc import Iterator

from xdsl.ir import Block

from ...dialects import ptx
from ..memory.kernel import KernelMemory
from ..memory.regions import SharedMemory
from ..memory.staging import barrier_operand
from .finding import Finding


def staging_findings(kernel: KernelMemory) -> Iterator[Finding]:
    if kernel.function.is_entry:
        yield from _early_reads(kernel)
        yield from _reads_that_never_wait(kernel)
        yield from _byte_counts(kernel)


def _early_reads(kernel: KernelMemory) -> Iterator[Finding]:
    staging, addresses = kernel.staging, kernel.addresses
    reported: set[object] = set()
    for early in staging.early_reads:
        copy, read, wait = early.flight.op, early.read, early.flight.wait
        assert copy.parent is not None
        # The run takes warps with different roles in an order of its own.
        if read.parent not in addresses.reachable_from(copy.parent) or {copy, read} & reported:
            continue
        reported |= {copy, read}
        when = f"before its wait at line {wait.line}" if wait else "and nothing has waited for it"
        message = f"this reads what the copy at line {copy.line} brings, {when}"
        yield Finding(
            "read_before_wait", "error" if early.certain else "warning", read.line, message
        )


def _reads_that_never_wait(kernel: KernelMemory) -> Iterator[Finding]:
    """Where some warps copy and others read, the readers must wait, or meet a thread that has."""
    addresses = kernel.addresses
    ops = [op for op in kernel.function.operations() if isinstance(op, ptx.InstructionOp)]
    copies = [
        a for a in kernel.accesses if a.writes and a.op.opcode == "cp" and barrier_operand(a.op)
    ]
    if not copies:
        return
    after_wait = set[Block]()
    for op in ops:
        if op.parent and (
            op.opcode == "call" or (op.opcode == "mbarrier" and "wait" in op.mnemonic)
        ):
            after_wait |= addresses.reachable_from(op.parent)
    if any(op.opcode in ("bar", "barrier") and op.parent in after_wait for op in ops):
        return
    for region in SharedMemory(kernel).regions:
        copy = region.writes[0]
        reads = [read.op for read in region.reads if read.op.parent not in after_wait]
        assert copy.op.parent is not None
        if (
            copy in copies
            and reads
            and reads[0].parent not in addresses.reachable_from(copy.op.parent)
        ):
            message = (
                f"this reads what the copy at line {copy.op.line} brings, and never waits for it"
            )
            yield Finding("read_before_wait", "error", reads[0].line, message)


def _byte_counts(kernel: KernelMemory) -> Iterator[Finding]:
    staging = kernel.staging
    for address, use in staging.barriers.items() if staging.counts_are_whole else ():
        if use.copied is None or use.expected == use.copied:
            continue
        expected, copied = use.expected, use.copied
        if use.first_phase is not None and use.first_phase[0] != use.first_phase[1]:
            expected, copied = use.first_phase
        sure = use.by_one_thread or kernel.block.is_certain
        severity = "error" if sure and not staging.run.guessed else "warning"
        message = (
            f"the mbarrier at {staging.name(address)} expects {expected} bytes, "
            f"but its copies bring {copied}"
        )
        yield Finding("expected_bytes", severity, (use.expects or use.copies)[0].line, message)
