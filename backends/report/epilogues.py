"""The sections on idioms and epilogues."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from ...analyses.idioms.results import Epilogue, FoundIdiom, Port
from ...analyses.union_find import grouped
from . import words
from .descriptor import Coverage, Kernel
from .document import Link, Section, Table, Text
from .folding import Folder, series, span
from .multiplies import gemms_by_line

_MOST_RANGES = 32
_AXES = {0: "columns", 1: "rows"}


def idiom_rows(idioms: Sequence[FoundIdiom], fold: Folder) -> list[list[Text]]:
    """Return rows of a kind, its lines, its axis and its formula."""
    rows: list[list[Text]] = []
    for group in fold.many(idioms, lambda idiom: replace(idiom, lines=(0, 0))):
        idiom = group[0]
        name = idiom.kind + f" x{len(group)}" * (len(group) > 1)
        axis = "" if idiom.axis is None else _AXES[idiom.axis]
        over = words.clauses(axis, idiom.width, separator=" of ")
        rows.append([name, words.lines_link(span(i.lines for i in group)), over, idiom.formula])
        if idiom.facts:
            rows.append(["", "", "", "; ".join(f"{f.name}: {f.value}" for f in idiom.facts)])
    return rows


def idiom_section(kernel: Kernel, fold: Folder) -> Section:
    rows = idiom_rows(kernel.idioms, fold)
    for miss in kernel.near_misses:
        rows.append([f"not {miss.kind}", words.lines_link(miss.lines), "", miss.reason])
    table = Table(("kind", "lines", "along", "formula"), rows)
    return Section("Idioms", [table, _coverage(kernel.coverage, fold)])


def _ports(ports: Sequence[Port], preposition: str, gemm_at: Mapping[int, int]) -> str:
    """`y4 16x160 e4m3 to A of G6,8-26`."""

    def end(alike: list[Port]) -> str:
        port = alike[0]
        gemms = [gemm_at[p.line] for p in alike if p.kind == "gemm" and p.line in gemm_at]
        if gemms:
            return f"{port.role.upper()} of " * (port.role != "d") + series(gemms, "G")
        lines = words.listed(dict.fromkeys(str(p.line) for p in alike if p.line), 2)
        return words.clauses(port.kind, lines and f"at {lines}", separator=" ")

    values: list[str] = []
    for value in grouped(ports, lambda port: (port.name, port.shape)):
        port = value[0]
        ends = ", ".join(map(end, grouped(value, lambda port: (port.kind, port.role))))
        size = port.shape and "{}x{}".format(*port.shape)
        repeat = port.kind != "gemm" and port.role
        values.append(
            words.clauses(port.name, size, port.element, repeat, preposition, ends, separator=" ")
        )
    return "; ".join(values)


def _coverage(coverage: Coverage, fold: Folder) -> Text:
    if not coverage.floating:
        return ""
    # Rounded down, so that 100% means all.
    share = words.percent(coverage.raised * 1000 // coverage.floating / 1000)
    count = f"{coverage.raised} of {coverage.floating}"
    text: list[str | Link] = [f"Raised: {count} floating-point and shuffle instructions ({share})"]
    shown = coverage.unraised[:_MOST_RANGES] if fold.enabled else coverage.unraised
    for number, lines in enumerate(shown):
        text += [
            ", " if number else "; the rest are in lines ",
            Link(words.inclusive(lines), lines),
        ]
    more = len(coverage.unraised) - len(shown)
    return [*text, f" and {words.counted(more, 'more range')}." if more else "."]


def epilogue_section(kernel: Kernel, fold: Folder) -> Section:
    """Of repeated epilogues, the first stands for all."""

    def likeness(pair: tuple[int, Epilogue]) -> Hashable:
        _, epilogue = pair
        ports = (*epilogue.inputs, *epilogue.outputs)
        return epilogue.formulas, epilogue.effects, tuple(replace(port, line=0) for port in ports)

    gemm_at = gemms_by_line(kernel)
    rows: list[list[Text]] = []
    for group in fold.all(enumerate(kernel.epilogues, 1), likeness):
        number, epilogue = group[0]
        repeats = series((other for other, _ in group[1:]), "E")
        name = words.clauses(
            ", ".join(epilogue.effects) or "elementwise",
            repeats and f"(and {repeats})",
            separator=" ",
        )
        inputs = _ports(epilogue.inputs, "from", gemm_at)
        outputs = _ports(epilogue.outputs, "to", gemm_at)
        details = [("in", inputs), ("formulas", "; ".join(epilogue.formulas)), ("out", outputs)]
        if len(epilogue.formulas) == 1:
            name, details = words.clauses(f"{name}: {epilogue.formulas[0]}", inputs, outputs), []
        rows.append([f"E{number}", words.lines_link(epilogue.lines), name])
        rows.extend(["", label, text] for label, text in details if text)
    return Section("Epilogues", [Table(("name", "lines", "what it computes"), rows)])
