"""The sections on memory: parameters, buffers, shared memory, staging and writes."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import groupby

from ...analyses.memory.facts import Buffer, Copy, ParameterField, SharedRegion
from ...analyses.ranges import spell_bytes
from . import words
from .descriptor import Kernel
from .document import Link, Section, Table, Text, plain
from .folding import Folder, series, span
from .multiplies import gemms_by_line
from .words import clauses, known, lines_link

_LONGEST_START = 60


def memory_sections(kernel: Kernel, fold: Folder) -> Iterator[Section]:
    yield Section("Loops", _loops(kernel, fold))
    yield Section("Parameters", [_parameters(kernel, fold)])
    yield Section("Buffers", [_buffers(kernel, fold)])
    yield Section("Shared memory", [_shared_variables(kernel), _regions(kernel, fold)])
    yield Section("Asynchronous copies", [_copies(kernel, fold), _barriers(kernel)])
    yield Section("wgmma descriptors", [_descriptors(kernel, fold)])
    yield Section("Writes", [_writes(kernel, fold)])
    yield Section("Unresolved", [_unresolved(kernel, fold)])


def _loops(kernel: Kernel, fold: Folder) -> list[Table | Text]:
    rows: list[list[Text]] = []
    others: list[str] = []
    for loop in sorted(kernel.loops, key=lambda loop: loop.line):
        if fold.enabled and not loop.gemms and loop.trips is None:
            others.append(str(loop.line))
            continue
        threads = loop.threads != "all" and f"run by {loop.threads}"
        lines = lines_link((loop.line, loop.last_line))
        trips = clauses(loop.trips or "not known", threads)
        rows.append([f"trip@{loop.line}", lines, series(loop.gemms, "G"), trips])
    rest = f"Without a GEMM or a known trip count, by first line: {', '.join(others)}."
    return [Table(("counter", "lines", "GEMM", "trips"), rows), rest if others else ""]


def _parameters(kernel: Kernel, fold: Folder) -> Table:
    """The fields of a struct by their bytes; parameters of one field by their names."""
    fields = Counter(field.parameter for field in kernel.parameters)

    def likeness(field: ParameterField) -> Hashable:
        whole = fields[field.parameter] == 1
        name = kernel.launch_names.get(field.buffer or "")
        return field.use, name, field.size if whole else (field.parameter, field.buffer)

    rows: list[list[Text]] = []
    for _, alike in groupby(kernel.parameters, likeness if fold.enabled else id):
        group = list(alike)
        first, last = group[0], group[-1]
        rows.append(
            [
                spell_bytes([(first.offset, last.offset + last.size)]),
                first.use.replace("_", " "),
                lines_link(min(field.lines, default=0) for field in group),
                words.names(kernel.launch_names.get(f.buffer or "", "") for f in group),
                words.names(f.parameter.removeprefix(f"{kernel.name}_") for f in group),
            ]
        )
    return Table(("bytes", "use", "loaded in", "in the launch", "parameter"), rows)


def _use(buffer: Buffer) -> str:
    bounds = spell_bytes([span(buffer.ranges)]) if buffer.ranges else ""
    if bounds and buffer.start:
        short = len(buffer.start) < _LONGEST_START
        bounds += f" past {buffer.start if short else 'an offset that is computed at run time'}"
    gaps = words.listed(spell_bytes([gap]) for gap in buffer.gaps)
    return clauses(
        bounds and (bounds if buffer.complete else f"{bounds}, and more that is not resolved"),
        buffer.complete and buffer.ranges and (f"gaps at {gaps}" if gaps else "no gaps"),
        words.strides(buffer.strides),
        buffer.varies_with and f"no known stride per {' or '.join(buffer.varies_with)}",
    )


def _buffers(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    groups = fold.all(kernel.buffers, lambda buffer: replace(buffer, name="", lines=(0, 0)))
    for group in groups:
        buffer, each = group[0], " each" * (len(group) > 1)
        rows.append(
            [
                Link(words.names(other.name for other in group), span(b.lines for b in group)),
                buffer.space,
                clauses(buffer.read and "read", buffer.written and "written", separator=", "),
                f"{buffer.traffic}{each}" if buffer.traffic else "",
                words.percent(buffer.share) + each if buffer.share else "",
                _use(buffer),
            ]
        )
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


def handover(*alike: SharedRegion) -> str:
    region = alike[0]
    if region.kind == "mbarriers":
        return "mbarriers"
    buffers = words.names(name for other in alike for name in other.from_buffers)
    origin = clauses(series(region.from_gemms, "G"), buffers, separator=", ")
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
        route = (region.kind, region.buffer, region.from_gemms, region.to_gemms)
        inputs = region.to_gemms and region.from_buffers
        return route, inputs, _sizes(region, 1), region.bytes_written, region.permutation

    return [dict(group) for group in fold.all(enumerate(kernel.shared_regions, 1), likeness)]


def _sizes(region: SharedRegion, count: int) -> str:
    if not region.exact:
        return "its bytes are a sample or an estimate" if region.ranges else "its bytes are unknown"
    if region.kind == "mbarriers" or not region.bytes_written:
        return ""
    read = f"{region.bytes_read} of them read"
    if not region.reads_known and region.bytes_read < region.bytes_written:
        read = f"at least {read}" if region.bytes_read else "its readers unknown"
    return f"{region.bytes_written} bytes written{' to each' * (count > 1)}, {read}"


def _regions(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    for group in region_groups(kernel, fold):
        region = group[min(group)]
        ranges = [pair for other in group.values() for pair in other.ranges]
        rows.append(
            [
                series(group, "S"),
                lines_link(span(other.live for other in group.values())),
                spell_bytes([span(ranges)]) if ranges else "?",
                clauses(
                    handover(*group.values()),
                    len(kernel.shared_variables) > 1 and f"in {region.buffer}",
                    _sizes(region, len(group)),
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
                by = "all threads" if threads == "all" else threads
                where = [Link(verb, span([lines])), f" by {by}, first at {address}"]
                rows.append(["", "", "", where])
        if region.permutation:
            rows.append(["", "", "", f"a loaded word was stored by {region.permutation}"])
    return Table(("region", "live in lines", "bytes", "hand-over"), rows)


def _waits(copy: Copy) -> Text:
    links = [Link(str(n), (n, n)) for n in (copy.wait_line, *copy.other_wait_lines) if n]
    return [part for link in links for part in (" or ", link)][1:]


def _copies(kernel: Kernel, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    for group in fold.all(
        kernel.copies,
        lambda c: (c.kind, c.destination, c.bytes, c.barrier, c.commit_line, plain(_waits(c))),
    ):
        copy = group[0]
        joined = copy.barrier and f"on {copy.barrier}"
        rows.append(
            [
                lines_link(other.line for other in group),
                f"{len(group)} {copy.kind}",
                known(copy.bytes),
                lines_link([copy.commit_line]),
                _waits(copy),
                lines_link(other.consumer_line for other in group),
                clauses(
                    f"{words.names(other.source for other in group)} -> {copy.destination}",
                    f"{'first at' if len(group) > 1 else 'at'} {copy.destination_address}",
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
    gemm_at = gemms_by_line(kernel)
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
