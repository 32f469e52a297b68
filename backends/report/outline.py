"""What a report says of a kernel, and in which order."""

import shlex

from . import words
from .descriptor import Kernel
from .document import Chapter, Section, Table, Text
from .epilogues import epilogue_section, idiom_section
from .folding import Folder
from .memory import memory_sections
from .multiplies import gemm_section, load_section, operand_section, phase_section
from .program import headline, program_sections
from .summary import summary

_BLOCK_ORIGINS = {
    "given": "",
    "reqntid": "",
    "maxntid": " (from .maxntid)",
    "assumed": " (assumed: give the real one with --block)",
}


def outline(kernel: Kernel, title: str, entry: str | None, fold: Folder, brief: bool) -> Chapter:
    """`entry` is what `--entry` needs to choose the kernel in its file, if anything."""
    cut = _command("cut", kernel, entry) if kernel.kind == "entry" else ""
    if cut and kernel.block_origin == "given":
        cut += f" --block {','.join(map(str, kernel.block))}"
    sections = [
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
    notes = [_identity(kernel)]
    launch = program_sections(kernel.program, fold, brief) if kernel.program else ()
    if kernel.program or kernel.program_error:
        notes.append("Findings are from the PTX alone; check --launch also runs a sanitizer.")
    if kernel.program_error:
        notes.append(f"There is no program for this launch: {kernel.program_error}")
    elif kernel.kind == "entry" and not kernel.program:
        notes.append(
            "With --launch FILE this report gives the formula and a NumPy program; "
            f"to start that file, run: {_command('launch-file', kernel, entry)}"
        )
    findings, launch, sections = (
        [section for section in part if section.blocks]
        for part in ([_finding_section(kernel)], launch, sections)
    )
    formula = headline(kernel.program)
    sentence = "With this launch it computes:" if formula else summary(kernel)
    return Chapter(title, sentence, formula, notes, findings, launch, sections, cut)


def _command(name: str, kernel: Kernel, entry: str | None) -> str:
    file = kernel.file or "K.ptx"
    file = f"./{file}" if file.startswith("-") else file
    return shlex.join(["xdsl-ptx", name, file, *(["--entry", entry] if entry else [])])


def _identity(kernel: Kernel) -> str:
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
