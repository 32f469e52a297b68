"""Gathers what the analyses know of a function into its descriptor."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

from xdsl.ir import Operation

from ...analyses.checks.finding import Finding
from ...analyses.cuts.regions import Selection, Statements, split_phases
from ...analyses.dataflow import find_dataflow
from ...analyses.gemm import gemms, phases
from ...analyses.gemm.chains import Chains
from ...analyses.idioms.results import Reading
from ...analyses.memory.describe import describe_memory
from ...analyses.memory.descriptors import descriptor_operands
from ...analyses.memory.facts import MemoryFacts
from ...analyses.memory.kernel import KernelMemory
from ...analyses.memory.regions import SharedMemory
from ...analyses.ranges import line_span
from ...dialects import ptx
from ...dialects.diagnostics import source_file
from ...dialects.fragments import Role, fragment
from .descriptor import (
    Coverage,
    Gemm,
    Grid,
    Instruction,
    Kernel,
    Operand,
    Phase,
    Scope,
    Span,
    Stretch,
    Structure,
)
from .folding import series


def describe(
    kernel: KernelMemory,
    raised: ptx.FuncOp,
    reading: Reading,
    findings: Sequence[Finding],
    can_be_cut: bool,
) -> Kernel:
    """`kernel` has a function's instructions, `raised` its tile ops, `reading` their idioms."""
    function, shared = kernel.function, SharedMemory(kernel)
    memory = describe_memory(kernel, shared)
    cuts = Statements(function) if can_be_cut and function.is_entry else None
    statements = list(filter(phases.is_statement, function.operations()))
    runs = phases.find_phases(function)
    gemm_of: dict[Operation, int] = {
        step.op: n for n, gemm in enumerate(kernel.gemms, 1) for step in gemm.steps
    }
    prologue = statements[: statements.index(runs[0].multiplies[0])] if runs else statements
    return Kernel(
        name=function.symbol,
        file=source_file(function),
        kind="entry" if function.is_entry else "func",
        target=function.module.header.data.target[0],
        lines=(
            ptx.position(function).line or _lines(statements)[0],
            _lines([function, *statements])[1],
        ),
        statements=len(statements),
        mma=sum(len(run.multiplies) for run in runs),
        block=memory.block,
        block_origin=memory.block_origin,
        prologue=_stretch(prologue),
        phases=tuple(
            Phase(
                index=run.index,
                statements=(run.first.statement, run.last.statement),
                lines=(run.first.line, run.last.line),
                mma=len(run.multiplies),
                instruction=run.multiplies[0].mnemonic,
                grid=_grid(kernel.chains, run),
                gemms=tuple(sorted({gemm_of[op] for op in run.multiplies if op in gemm_of})),
                operands=operands,
                epilogue=_stretch(run.epilogue),
                cut=_cut(cuts, [run.index]),
            )
            for run, operands in zip(runs, memory.phases, strict=True)
        ),
        gemms=_gemms(kernel.gemms, runs, memory, cuts),
        idioms=reading.idioms,
        near_misses=reading.near_misses,
        epilogues=reading.epilogues,
        coverage=Coverage(reading.floating, reading.raised, reading.unraised),
        dataflow=find_dataflow(raised, shared),
        findings=tuple(findings),
        loops=memory.loops,
        parameters=memory.parameters,
        buffers=memory.buffers,
        writes=memory.writes,
        shared_variables=memory.shared_variables,
        shared_regions=memory.shared_regions,
        copies=memory.copies,
        barriers=memory.barriers,
        descriptors=memory.descriptors,
        unresolved=memory.unresolved,
    )


def _lines(ops: Sequence[Operation]) -> Span:
    return line_span(ptx.position(op).line for op in ops)


def _cut(cuts: Statements | None, numbers: Iterable[int]) -> str | None:
    spelled = series(numbers)
    selections = (Selection.of(phases=part) for part in split_phases(spelled))
    return cuts and cuts.option([(each.first, each.last) for each in selections], spelled)


def _mnemonic(op: Operation) -> str:
    if isinstance(op, ptx.InstructionOp):
        return op.mnemonic
    return "label" if isinstance(op, ptx.LabelOp) else "bra"


def _stretch(ops: Sequence[Operation]) -> Stretch | None:
    if not ops:
        return None
    statements = (ptx.position(ops[0]).statement, ptx.position(ops[-1]).statement)
    opcodes = dict(Counter(map(_mnemonic, ops)).most_common())
    return Stretch(len(ops), statements, _lines(ops), opcodes)


def _grid(chains: Chains, phase: phases.Phase) -> Grid | None:
    grid = chains.fragment_grid(phase.multiplies)
    if not grid.cells:
        return None
    kind = "full" if grid.full else "banded"
    return Grid(grid.a_count, grid.b_count, grid.cells, grid.chain_lengths, kind)


def _instruction(gemm: gemms.Gemm) -> Instruction:
    multiply, op = gemm.multiply, gemm.steps[0].op

    def operand(role: Role) -> Operand:
        shared = isinstance(op, ptx.WgmmaOp) and role in descriptor_operands(op)
        layout = None if shared else str(fragment(multiply, role))
        return Operand(multiply.element_type(role), layout)

    operands = (operand("a"), operand("b"), operand("c"), operand("d"))
    return Instruction(multiply.mnemonic, multiply.m, multiply.n, multiply.k, *operands)


def _gemms(
    found: Sequence[gemms.Gemm],
    runs: Sequence[phases.Phase],
    memory: MemoryFacts,
    cuts: Statements | None,
) -> tuple[Gemm, ...]:
    number = {gemm: n for n, gemm in enumerate(found, 1)}
    phase_of = {op: run.index for run in runs for op in run.multiplies}
    outermost_first = sorted(memory.loops, key=lambda loop: loop.line - loop.last_line)
    loop_of = {n: loop.line for loop in outermost_first for n in loop.gemms}
    return tuple(
        Gemm(
            index=number[gemm],
            m=gemm.m,
            n=gemm.n,
            k=gemm.k,
            scope=cast(Scope, gemm.scope),
            phases=tuple(sorted({phase_of[step.op] for step in gemm.steps})),
            structure=cast(Structure, gemm.structure),
            sparse_operand=gemm.pattern.operand or None,
            bandwidths=gemm.pattern.bandwidths,
            lines=_lines([step.op for step in gemm.steps]),
            mma=len(gemm.steps),
            instruction=_instruction(gemm),
            steps=tuple((s.row, s.column, s.k, s.op.line) for s in gemm.steps),
            loop=loop_of.get(number[gemm]),
            carried=gemm.carried,
            continues=gemm.continues and number[gemm.continues],
            siblings=tuple(sorted(number[sibling] for sibling in gemm.siblings)),
            operands=operands,
            cut=_cut(cuts, (phase_of[step.op] for step in gemm.steps)),
        )
        for gemm, operands in zip(found, memory.gemms, strict=True)
    )
