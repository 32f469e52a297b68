"""The sections on the block program, which only a report with a launch has."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ..program.summary import BufferView
from . import words
from .descriptor import Kernel, Program
from .document import Code, Section, Table, Text
from .epilogues import idiom_rows
from .folding import Folder

_LONGEST_HEADLINE = 600
_USES = {"add": "added to", "min": "lowered atomically", "max": "raised atomically"}


def launch_names(kernel: Kernel, names: Mapping[tuple[int, ...], str]) -> dict[str, str]:
    """Match buffers with a launch's names, whose keys are an argument's index and its offsets."""
    parameters = list(dict.fromkeys(field.parameter for field in kernel.parameters))
    # A field follows the struct that starts with it, and takes its place.
    at = {(index, sum(offsets)): name for (index, *offsets), name in names.items()}
    places = {f.buffer: (parameters.index(f.parameter), f.offset) for f in kernel.parameters}
    return {buffer: at[place] for buffer, place in places.items() if buffer and place in at}


def _statements(program: Program) -> list[str]:
    return program.formula.split("; ") if program.formula else []


def headline(program: Program | None) -> list[str]:
    """Return the formula's statements, unless they are too many to take in at a glance."""
    return _statements(program) if program and len(program.formula) <= _LONGEST_HEADLINE else []


def _sizes(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes)) or "1"


def _gemms(program: Program, fold: Folder) -> Table:
    rows: list[list[Text]] = []
    for gemm, *others in fold.many(program.gemms, lambda gemm: replace(gemm, line=0)):
        remarks = words.clauses(
            gemm.instruction.partition(".")[0],
            gemm.batch > 1 and f"{gemm.batch} side by side",
            others and f"{len(others) + 1} alike",
            separator=", ",
        )
        types = f"{gemm.a} x {gemm.b} -> {gemm.accumulator}"
        line = words.lines_link([gemm.line])
        rows.append([_sizes(gemm.problem), _sizes(gemm.block_tile), types, line, remarks])
    return Table(("GEMM, M x N x K", "block tile", "types", "line", "made of"), rows)


def _array(view: BufferView) -> str:
    if view.indirect:
        return "elements that the data chooses"
    if view.shape is None or view.strides is None:
        return "elements at computed indices"
    strides = view.strides and f"strides {', '.join(map(str, view.strides))}"
    offset = view.offset and f"from element {view.offset}"
    return words.clauses(_sizes(view.shape), strides, offset, separator=", ")


def _buffers(program: Program) -> Table:
    rows: list[list[Text]] = [
        [
            view.name,
            _USES.get(view.use, view.use),
            view.element,
            _sizes(view.tile),
            words.lines_link([view.line]),
            _array(view),
        ]
        for view in program.buffers
    ]
    return Table(("buffer", "use", "type", "block tile", "line", "as an array"), rows)


def program_sections(program: Program, fold: Folder, brief: bool) -> Iterator[Section]:
    idioms = Table(("idiom", "lines", "along", "formula"), idiom_rows(program.idioms, fold))
    yield Section("Launch", [_gemms(program, fold), idioms, _buffers(program)])
    if not headline(program):
        yield Section("Formula", [Table(("statement",), [[x] for x in _statements(program)])])
    if not brief:
        yield Section("Program", [Code(program.numpy)])
