"""What a report says of a kernel, and in which order."""

from . import words
from .descriptor import Kernel
from .document import Chapter, Section, Table, Text
from .epilogues import epilogue_section, idiom_section
from .folding import Folder
from .memory import memory_sections
from .multiplies import gemm_section, load_section, operand_section, phase_section

_BLOCK_ORIGINS = {
    "given": "",
    "reqntid": "",
    "maxntid": " (from .maxntid)",
    "assumed": " (assumed: give the real one with --block)",
}


def outline(kernel: Kernel, fold: Folder, brief: bool) -> Chapter:
    sections = [
        _finding_section(kernel),
        gemm_section(kernel, fold),
        idiom_section(kernel, fold),
        phase_section(kernel, fold),
    ]
    if not brief:
        sections += [
            epilogue_section(kernel, fold),
            operand_section(kernel, fold),
            load_section(kernel, fold),
            *memory_sections(kernel, fold),
        ]
    return Chapter(kernel.name, _summary(kernel), [s for s in sections if s.blocks])


def _summary(kernel: Kernel) -> str:
    block = ",".join(map(str, kernel.block)) + _BLOCK_ORIGINS[kernel.block_origin]
    place = words.clauses(
        kernel.file, kernel.kind == "func" and "a .func", kernel.target, separator=", "
    )
    calls = kernel.prologue and any(name.startswith("call") for name in kernel.prologue.opcodes)
    work = "no tensor-core multiply" + " outside its calls" * bool(calls)
    if kernel.mma:
        gemms = f" in {words.counted(len(kernel.gemms), 'GEMM')}" if kernel.gemms else ""
        work = f"{kernel.mma} mma{gemms}"
    findings = words.counted(len(kernel.findings), "finding") if kernel.findings else "no findings"
    statements = words.counted(kernel.statements, "statement")
    return f"{place}, block {block}: {statements}, {work}, {findings}."


def _finding_section(kernel: Kernel) -> Section:
    rows: list[list[Text]] = [
        [words.lines_link([finding.line]), finding.severity, str(finding)]
        for finding in kernel.findings
    ]
    return Section("Findings", [Table(("line", "severity", "message"), rows)])
