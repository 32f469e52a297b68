"""Copies that are read before they have landed, and mbarriers that count the wrong bytes."""

from collections.abc import Iterator

from ..memory.kernel import KernelMemory
from .finding import Finding


def staging_findings(kernel: KernelMemory) -> Iterator[Finding]:
    if not kernel.function.is_entry:
        return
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
    for address, use in staging.barriers.items() if staging.counts_are_whole else ():
        if use.copied is None or use.expected == use.copied:
            continue
        expected, copied = use.expected, use.copied
        if use.first_phase is not None and use.first_phase[0] != use.first_phase[1]:
            expected, copied = use.first_phase
        sure = use.by_one_thread or kernel.block.origin in ("given", "reqntid")
        severity = "error" if sure and not staging.run.guessed else "warning"
        message = (
            f"the mbarrier at {staging.name(address)} expects {expected} bytes, "
            f"but its copies bring {copied}"
        )
        yield Finding("expected_bytes", severity, (use.expects or use.copies)[0].line, message)
