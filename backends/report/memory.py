"""The sections on memory: parameters, buffers, shared memory, staging and writes."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from ...analyses.memory.facts import Buffer, SharedRegion
from . import words
from .descriptor import Kernel
from .document import Link, Section, Table, Text
from .folding import Folder, series, span
from .words import clauses, known, lines_link


def memory_sections(kernel: Kernel, fold: Folder) -> Iterator[Section]:
    yield Section("Loops", [_loops(kernel)])
    yield Section("Parameters", [_parameters(kernel, fold)])
    yield Section("Buffers", [_buffers(kernel)])
    yield Section("Shared memory", [_shared_variables(kernel), _regions(kernel, fold)])
    yield Section("Asynchronous copies", [_copies(kernel, fold), _barriers(kernel)])
    yield Section("wgmma descriptors", [_descriptors(kernel, fold)])
    yield Section("Writes", [_writes(kernel, fold)])
    yield Section("Unresolved", [_unresolved(kernel, fold)])


def _loops(kernel: Kernel) -> Table:
    rows: list[list[Text]] = [
        [
            f"trip@{loop.line}",
            lines_link((loop.line, loop.last_line)),
            series(loop.gemms, "G"),
            clauses(loop.trips or "not known", loop.threads != "all" and f"run by {loop.threads}"),
        ]
        for loop in kernel.loops
    ]
    return Table(("counter", "lines", "GEMM", "trips"), rows)


def _parameters(kernel: Kernel, fold: Folder) -> Table:
    several = len({field.parameter for field in kernel.parameters}) > 1
    rows: list[list[Text]] = []
    for group in fold.runs(
        kernel.parameters, lambda field: (field.parameter, field.use, field.buffer)
    ):
        first = group[0]
        rows.append(
            [
                words.byte_ranges([(first.offset, group[-1].offset + group[-1].size)]),
                first.use.replace("_", " "),
                lines_link(first.lines[:1]),
                first.buffer or (first.parameter if several else ""),
            ]
        )
    return Table(("bytes", "use", "line", "name"), rows)


def _use(buffer: Buffer) -> str:
    bounds = buffer.ranges and words.byte_ranges([(buffer.ranges[0][0], buffer.ranges[-1][1])])
    gaps = words.listed(words.byte_ranges([gap]) for gap in buffer.gaps)
    return clauses(
        bounds and (bounds if buffer.complete else f"{bounds}, and more that is not resolved"),
        buffer.complete and buffer.ranges and (f"gaps at {gaps}" if gaps else "no gaps"),
        words.strides(buffer.strides),
    )


def _buffers(kernel: Kernel) -> Table:
    rows: list[list[Text]] = [
        [
            Link(buffer.name, buffer.lines),
            buffer.space,
            clauses(buffer.read and "read", buffer.written and "written", separator=", "),
            clauses(buffer.traffic),
            words.percent(buffer.share),
            _use(buffer),
        ]
        for buffer in kernel.buffers
    ]
    return Table(("buffer", "space", "use", "traffic", "share", "bytes that one block uses"), rows)


def _shared_variables(kernel: Kernel) -> str:
    return "; ".join(
        clauses(
            f"{variable.name}: {'dynamic' if variable.size is None else f'{variable.size} bytes'}",
            variable.extent and f"used up to {variable.extent}",
            separator=", ",
        )
        for variable in kernel.shared_variables
    )


def handover(region: SharedRegion) -> str:
    if region.kind == "mbarriers":
        return "mbarriers"
    origin = clauses(series(region.from_gemms, "G"), *region.from_buffers, separator=", ")
    return clauses(
        region.kind,
        origin and f"from {origin}",
        region.to_gemms and f"for {series(region.to_gemms, 'G')}",
        separator=" ",
    )


def region_groups(kernel: Kernel, fold: Folder) -> list[dict[int, SharedRegion]]:
    """Each holds regions by their numbers."""

    def likeness(pair: tuple[int, SharedRegion]) -> Hashable:
        _, region = pair
        return region.buffer, handover(region), region.bytes_written, region.permutation

    return [dict(group) for group in fold.all(enumerate(kernel.shared_regions, 1), likeness)]


def _regions(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    for group in region_groups(kernel, fold):
        region = group[min(group)]
        ranges = [pair for other in group.values() for pair in other.ranges]
        rows.append(
            [
                series(group, "S"),
                lines_link(span(other.live for other in group.values())),
                words.byte_ranges([span(ranges)]) if ranges else "?",
                clauses(
                    handover(region),
                    len(kernel.shared_variables) > 1 and f"in {region.buffer}",
                    not region.exact and "one stage or a part of it",
                    region.kind != "mbarriers"
                    and f"{region.bytes_written} bytes written, {region.bytes_read} of them read",
                ),
            ]
        )
        if region.kind == "mbarriers":
            continue
        for verb, lines, threads, address in (
            ("written", region.write_lines, region.writers, region.write_address),
            ("read", region.read_lines, region.readers, region.read_address),
        ):
            if lines:
                where = [Link(verb, span([lines])), f" by {threads}, first at {address}"]
                rows.append(["", "", "", where])
        if region.permutation:
            rows.append(["", "", "", region.permutation])
    return Table(("region", "live in lines", "bytes", "hand-over"), rows)


def _copies(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    for group in fold.runs(
        kernel.copies,
        lambda c: (c.kind, c.source, c.destination, c.bytes, c.barrier, c.commit_line, c.wait_line),
    ):
        copy = group[0]
        joined = copy.barrier and f"on {copy.barrier}"
        rows.append(
            [
                lines_link(other.line for other in group),
                f"{len(group)} {copy.kind}",
                known(copy.bytes),
                lines_link([copy.commit_line]),
                lines_link([copy.wait_line]),
                lines_link([copy.consumer_line]),
                clauses(
                    f"{copy.source} -> {copy.destination} at {copy.destination_address}",
                    joined,
                    separator=", ",
                ),
            ]
        )
    return Table(("lines", "copies", "bytes each", "commit", "wait", "first use", "route"), rows)


def _barriers(kernel: Kernel) -> Table:
    rows: list[list[Text]] = [
        [
            lines_link([barrier.init_line]),
            known(barrier.arrivals),
            str(len(barrier.copy_lines)),
            known(barrier.expected_bytes),
            known(barrier.copied_bytes),
            words.percent(barrier.share),
            lines_link(barrier.wait_lines[:1]),
            barrier.name,
        ]
        for barrier in kernel.barriers
    ]
    columns = ("init", "arrivals", "copies", "bytes expected", "copied", "share", "first wait")
    return Table((*columns, "mbarrier"), rows)


def _descriptors(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    gemm_at = {step[3]: gemm.index for gemm in kernel.gemms for step in gemm.steps}
    for group in fold.all(
        kernel.descriptors,
        lambda d: (gemm_at.get(d.line), replace(d, line=0, start=None)),
    ):
        first = group[0]
        rows.append(
            [
                lines_link(other.line for other in group),
                series((gemm_at[d.line] for d in group if d.line in gemm_at), "G"),
                first.role.upper(),
                known(first.leading),
                known(first.stride),
                known(first.swizzle) if first.swizzle != 0 else "none",
                clauses(first.base_offset),
                "?" if first.transposed is None else "MN" if first.transposed else "K",
                f"{known(first.start)}" + (f" in {first.buffer}" if first.buffer else ""),
            ]
        )
    columns = ("lines", "GEMM", "", "leading", "stride", "swizzle", "base offset", "major")
    return Table((*columns, "first start"), rows)


def _writes(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    for group in fold.all(kernel.writes, lambda write: replace(write, line=0, address="")):
        write = group[0]
        origin = clauses(series(write.gemms, "G"), series(write.regions, "S"), separator=", ")
        rows.append(
            [
                lines_link(other.line for other in group),
                f"{len(group)} {write.mnemonic}",
                clauses(
                    clauses(write.buffer, origin and f"from {origin}", separator=" "),
                    write.threads != "all" and f"by {write.threads}",
                    write.conditional and "guarded",
                    f"{'first at' if len(group) > 1 else 'at'} {write.address}",
                ),
            ]
        )
    return Table(("lines", "instructions", "to"), rows)


def _unresolved(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    for group in fold.all(kernel.unresolved, lambda entry: (entry.buffer, entry.reason)):
        lines = [line for entry in group for line in entry.lines]
        reason = clauses(group[0].buffer, group[0].reason, separator=": ")
        rows.append([lines_link(lines), str(len(lines)), reason])
    return Table(("lines", "accesses", "reason"), rows)
