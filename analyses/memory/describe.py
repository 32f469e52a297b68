"""Maps of a kernel's parameters, buffers, writes, shared memory and staging."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ..cfg.control_flow import Loop, terminator
from ..gemm.phases import find_phases
from ..ranges import union
from ..symbolic.expressions import ZERO, Expression, Parameter, Register, Symbol, Trip
from ..symbolic.values import line_of
from ..union_find import grouped
from . import facts
from .accesses import Access, lines_of
from .copy_groups import Completion, CopyGroups, by_frequency
from .descriptors import descriptor_operands
from .kernel import KernelMemory
from .provenance import Provenance
from .regions import SharedMemory
from .sample_run import LARGE
from .staging import Flight, Staging, barrier_operand
from .strides import as_strides, common_steps, is_index, moved_by


@collector_paused()
def describe_memory(kernel: KernelMemory, shared: SharedMemory | None = None) -> facts.MemoryFacts:
    shared = shared or SharedMemory(kernel)
    provenance = Provenance(kernel, shared)
    gemms = tuple(provenance.operands([step.op for step in gemm.steps]) for gemm in kernel.gemms)
    regions = [
        shared.describe(region, _readers(gemms, number))
        for number, region in enumerate(shared.regions, 1)
    ]
    buffers = _buffers(kernel)
    traffic = [buffer.traffic for buffer in buffers if buffer.space == "global"]
    total = 0 if None in traffic else sum(filter(None, traffic))
    return facts.MemoryFacts(
        block=kernel.block.shape,
        block_origin=kernel.block.origin,
        gemms=gemms,
        phases=tuple(provenance.operands(p.multiplies) for p in find_phases(kernel.function)),
        loops=tuple(_loop(kernel, loop) for loop in kernel.addresses.flow.loops),
        parameters=tuple(f for p in kernel.function.params for f in _fields(kernel, p)),
        buffers=tuple(
            replace(b, share=(b.traffic or 0) / total) if total and b.space == "global" else b
            for b in buffers
        ),
        writes=tuple(_writes(kernel, shared)),
        shared_variables=tuple(_shared_variables(kernel)),
        shared_regions=(*regions, *_barrier_regions(kernel)),
        copies=tuple(_copies(kernel)),
        barriers=tuple(_barriers(kernel, total)),
        descriptors=tuple(_descriptors(kernel)),
        unresolved=tuple(_unresolved(kernel)),
    )


def _readers(gemms: tuple[facts.Operands, ...], region: int) -> tuple[int, ...]:
    return tuple(
        number
        for number, operands in enumerate(gemms, 1)
        if any(region in source.regions for source in (*operands.a, *operands.b, *operands.c))
    )


def _loop(kernel: KernelMemory, loop: Loop) -> facts.LoopFacts:
    addresses, block = kernel.addresses, kernel.block
    threads, count = addresses.threads(loop.header), addresses.trips(loop)
    if loop.header not in loop.latches and not loop.blocks.issuperset(
        terminator(loop.header).successors
    ):
        works = any(isinstance(op, ptx.InstructionOp) and op.effects for op in loop.header.ops)
        count = count if works or count is None else count - 1
    text = None if count is None else addresses.spell(count, threads)
    if count is not None and count.known is not None:
        counts = block.spread(count.constant)
        values = np.unique(counts[threads]).tolist()[::-1]
        if 1 < len(values) <= 4:
            text = "; ".join(f"{n} in {block.describe(threads & (counts == n))}" for n in values)
    ops = [op for member in loop.blocks for op in member.ops]
    last = max(ptx.position(op).line for op in ops)
    gemms = kernel.gemms_of(ops)
    return facts.LoopFacts(line_of(loop.header), last, text, block.describe(threads), gemms)


def _fields(kernel: KernelMemory, parameter: ptx.Variable) -> Iterator[facts.ParameterField]:
    name = parameter.name
    users: dict[tuple[int, int], Access] = {}
    words: dict[tuple[int, int], set[int]] = {}
    for access in kernel.accesses:
        base, offset = access.base, access.offset.integer
        if isinstance(base, Parameter) and base.name == name:
            users.setdefault((base.offset, base.size), access)
        elif isinstance(base, Symbol) and base.name == name:
            if access.kind == "tensor" and offset is not None:
                spans = [(offset, 128)]
                users.setdefault(spans[0], access)
            elif offset is not None and isinstance(access.op, ptx.LdOp) and access.size:
                size = access.op.element_bytes
                spans = [(offset + size * n, size) for n in range(len(access.op.data))]
            else:
                spans = [(0, parameter.size)]
            for span in spans:
                words.setdefault(span, set()).add(access.op.line)
    end = 0
    for offset, size in (*sorted(words), (parameter.size, 0)):
        if offset > end:
            yield facts.ParameterField(name, end, offset - end, "unused", None, ())
        end = max(end, offset + size)
        if size:
            user, lines = users.get((offset, size)), tuple(sorted(words[offset, size]))
            field = facts.ParameterField(name, offset, size, "value", None, lines)
            if user is not None:
                handles = {"texture": "texture", "surface": "surface", "tensor": "tensor_map"}
                field = replace(
                    field, use=handles.get(user.kind, "pointer"), buffer=kernel.buffer(user)
                )
            yield field


def _is_outside(access: Access) -> bool:
    """Whether it goes to a buffer: not to a parameter, shared memory or who knows where."""
    return access.space not in ("param", "shared") and access.kind != "unknown"


def _buffers(kernel: KernelMemory) -> list[facts.Buffer]:
    found: list[facts.Buffer] = []
    outside = filter(_is_outside, kernel.accesses)
    for accesses in grouped(outside, lambda access: (access.space, kernel.buffer(access))):
        first, addressed = accesses[0], not accesses[0].coordinates
        prints = [kernel.footprint(access) for access in accesses]
        alike = [found for found in prints if found.fixed == prints[0].fixed]
        ranges = union(span for found in alike for span in found.ranges) if addressed else ()
        complete = addressed and len(alike) == len(prints) and all(found.exact for found in prints)
        edges = pairwise(((0, 0), *ranges)) if complete else ()
        steps = common_steps(kernel.addresses, accesses) if addressed else {}
        per_block = {index: step for index, step in steps.items() if not isinstance(index, Trip)}
        start = prints[0].fixed - moved_by(per_block)
        leaves = {leaf for access in accesses for leaf in access.offset.leaves - steps.keys()}
        irregular = [leaf for leaf in leaves if is_index(leaf) and not isinstance(leaf, Trip)]
        traffic = [found.traffic for found in prints]
        found.append(
            facts.Buffer(
                name=kernel.buffer(first),
                space=first.space,
                read=any(access.reads for access in accesses),
                written=any(access.writes for access in accesses),
                ranges=ranges,
                complete=complete,
                gaps=tuple((a[1], b[0]) for a, b in edges if a[1] < b[0]),
                extent=ranges[-1][1] if complete and ranges else None,
                strides=tuple(as_strides(kernel.addresses, per_block if complete else steps)),
                traffic=None if None in traffic else sum(filter(None, traffic)),
                share=None,
                lines=(first.op.line, accesses[-1].op.line),
                start=kernel.addresses.spell(start, first.threads)
                if ranges and start != ZERO
                else None,
                varies_with=tuple(sorted(map(str, irregular))),
            )
        )
    return found


def _writes(kernel: KernelMemory, shared: SharedMemory) -> Iterator[facts.Write]:
    for access in kernel.accesses:
        if access.writes and _is_outside(access) and access.space != "local":
            producers, op = kernel.stored_from(access), access.op
            reads = [kernel.loads[p] for p in producers if p in kernel.loads] + kernel.made_by[op]
            leaves = {leaf for c in kernel.addresses.conditions(op) for leaf in c.leaves}
            yield facts.Write(
                line=op.line,
                mnemonic=op.mnemonic,
                buffer=kernel.buffer(access),
                space=access.space,
                size=access.size,
                address=kernel.place(access),
                threads=kernel.block.describe(kernel.addresses.threads(op)),
                conditional=any(isinstance(leaf, Parameter | Register) for leaf in leaves)
                or _guarded_by_data(kernel, op),
                gemms=kernel.gemms_of(producers),
                regions=tuple(sorted({n for read in reads for n in shared.read_from[read]})),
            )


def _guarded_by_data(kernel: KernelMemory, op: ptx.InstructionOp) -> bool:
    """Having got past a wait is no condition."""
    unknown = (term for c in kernel.addresses.conditions(op) for term in c.unresolved)
    return any("mbarrier" not in term.reason for term in unknown)


def _shared_variables(kernel: KernelMemory) -> Iterator[facts.SharedVariable]:
    shared = [access for access in kernel.accesses if access.space == "shared"]
    for variable in kernel.addresses.leaves.shared:
        base = kernel.addresses.leaves.symbol(variable.name).terms[0]
        mine = [access for access in shared if access.base is base]
        prints = [kernel.footprint(access) for access in mine]
        known = all(isinstance(a.base, Symbol) for a in shared) and all(p.exact for p in prints)
        extent = max((end for found in prints for _, end in found.ranges[-1:]), default=0)
        yield facts.SharedVariable(variable.name, variable.size or None, extent if known else None)


def _barrier_regions(kernel: KernelMemory) -> Iterator[facts.SharedRegion]:
    uses = [access for access in kernel.accesses if access.kind == "mbarrier"]
    for accesses in grouped(uses, lambda access: access.base):
        inits = [access for access in accesses if "init" in access.op.modifiers] or accesses
        waits = [access for access in accesses if "wait" in access.op.mnemonic]
        ranges = union(span for access in inits for span in kernel.footprint(access).ranges)
        size = sum(end - start for start, end in ranges)
        waiting = np.logical_or.reduce([~kernel.block.everyone, *(a.threads for a in waits)])
        yield facts.SharedRegion(
            buffer=kernel.buffer(inits[0]),
            kind="mbarriers",
            ranges=ranges,
            exact=all(kernel.footprint(access).exact for access in inits),
            live=(accesses[0].op.line, accesses[-1].op.line),
            write_lines=lines_of(inits),
            read_lines=lines_of(waits),
            writers=kernel.block.describe(inits[0].threads),
            readers=kernel.block.describe(waiting),
            write_address=kernel.place(inits[0]),
            read_address=kernel.place(waits[0]) if waits else None,
            bytes_written=size,
            bytes_read=size if waits else 0,
            permutation=None,
            from_gemms=(),
            from_buffers=(),
            to_gemms=(),
        )


def _flights(kernel: KernelMemory, copies: list[ptx.InstructionOp]) -> dict[object, list[Flight]]:
    """Return each copy's runs. A larger launch is tried if the small one reads some of none."""
    flights = kernel.staging.flights
    inbound = {op for op in copies if kernel.made_by[op][0].space == "shared"}
    if inbound - {flight.op for flight in flights if flight.reader}:
        flights = flights + Staging(kernel.addresses, kernel.accesses, LARGE).flights
    return {group[0].op: group for group in grouped(flights, lambda flight: flight.op)}


def _copies(kernel: KernelMemory) -> Iterator[facts.Copy]:
    addresses = kernel.addresses
    copies = [a.op for a in kernel.accesses if a.op.opcode == "cp" and a.index == 1]
    runs, groups = _flights(kernel, copies), CopyGroups(addresses)
    for op in copies:
        (destination, source), flights = kernel.made_by[op], runs.get(op, [])
        barrier = next(
            (kernel.staging.name(f.barrier) for f in flights if f.barrier is not None), None
        )
        size = source.size or next((flight.box_bytes for flight in flights), None)
        if named := barrier_operand(op):
            barrier = addresses.spell(addresses.value(named), source.threads)
        completion = Completion([], []) if named else groups.completion(op)
        commits, waits = completion.commits, completion.waits
        if barrier:
            waits = by_frequency(addresses, op, (f.wait for f in flights if f.wait))
        readers = (f.reader for f in flights if f.reader and [f.wait] == waits[:1])
        yield facts.Copy(
            line=op.line,
            kind=source.kind if source.kind in ("tensor", "bulk") else "cp.async",
            source=kernel.buffer(source),
            source_address=kernel.place(source),
            destination=kernel.buffer(destination),
            destination_address=kernel.place(destination),
            threads=kernel.block.describe(source.threads),
            bytes=size and size * int(source.threads.sum()),
            barrier=barrier,
            commit_line=commits[0].line if commits else None,
            wait_line=waits[0].line if waits else None,
            consumer_line=next((reader.line for reader in readers), None),
            other_wait_lines=tuple(wait.line for wait in waits[1:]),
        )


def _barriers(kernel: KernelMemory, total: int) -> Iterator[facts.Barrier]:
    staging = kernel.staging
    for address, use in sorted(staging.barriers.items()):
        expected, copied = use.first_phase or (None, None)
        whole = total and use.copied and staging.counts_are_whole and not staging.run.guessed
        yield facts.Barrier(
            name=staging.name(address),
            arrivals=use.arrivals,
            init_line=use.init.line if use.init else None,
            expected_bytes=expected,
            copied_bytes=copied,
            copy_lines=tuple(sorted({op.line for op in use.copies})),
            wait_lines=tuple(sorted({op.line for op in use.waits})),
            share=(use.copied or 0) / total if whole else None,
        )


def _descriptors(kernel: KernelMemory) -> Iterator[facts.Descriptor]:
    for op, accesses in kernel.made_by.items():
        if isinstance(op, ptx.WgmmaOp):
            for role, access in zip(descriptor_operands(op), accesses, strict=True):
                if (found := access.descriptor) is None:
                    yield facts.Descriptor(op.line, role, None, None, None, None, None, None, None)
                    continue
                start: Expression = replace(access, address=found.start).offset
                yield facts.Descriptor(
                    op.line,
                    role,
                    kernel.buffer(access),
                    kernel.addresses.spell(start, access.threads),
                    found.leading,
                    found.stride,
                    found.base_offset,
                    found.swizzle,
                    found.transposed,
                )


def _unresolved(kernel: KernelMemory) -> Iterator[facts.Unresolved]:
    found: dict[tuple[str | None, str], list[Access]] = {}
    for access in kernel.accesses:
        unknown = [term for e in (access.address, *access.coordinates) for term in e.unresolved]
        if not unknown and access.base is None and access.space in ("global", "generic"):
            reason = "the PTX does not tell which term of the address is the pointer"
            found.setdefault((None, reason), []).append(access)
        elif unknown and access.space != "param":
            term = unknown[0]
            reason = term.reason
            if access.kind != "unknown" and term.line != access.op.line:
                reason = f"the address uses a value of line {term.line}: {reason}"
            buffer = None if access.base is None else kernel.buffer(access)
            found.setdefault((buffer, reason), []).append(access)
    for (buffer, reason), accesses in found.items():
        yield facts.Unresolved(lines_of(accesses), buffer, reason)
