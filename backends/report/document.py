"""The outline that the text, Markdown and HTML reports share, and the two plain renderings."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH = 120


class Link(NamedTuple):
    """Text that leads to source lines where the format can."""

    text: str
    lines: Sequence[int]
    """The first and the last."""
    cut: str = ""
    """The option of `xdsl-ptx cut` that takes them, such as `--phases 8`."""


Text = str | Link | list[str | Link]


@dataclass
class Table:
    """In text, only the last column wraps."""

    columns: Sequence[str]
    rows: list[list[Text]]

    def without_blanks(self) -> "Table":
        kept = [i for i in range(len(self.columns)) if any(plain(row[i]) for row in self.rows)]
        return Table([self.columns[i] for i in kept], [[row[i] for i in kept] for row in self.rows])


@dataclass
class Code:
    """A Python program."""

    text: str


class Section:
    """Tables, paragraphs and code under a title. Empty ones are dropped, as are empty columns."""

    def __init__(self, title: str, blocks: Iterable[Table | Code | Text]):
        self.title = title
        tidied = (b.without_blanks() if isinstance(b, Table) else b for b in blocks)
        self.blocks = [b for b in tidied if (b.rows if isinstance(b, Table) else b)]


@dataclass
class Chapter:
    """One kernel."""

    title: str
    summary: str
    """What the kernel computes."""
    formula: list[str]
    """Statements that complete the summary."""
    notes: list[str]
    findings: list[Section]
    launch: list[Section]
    """What only a launch tells. The program comes last."""
    sections: list[Section]
    cut: str
    """The start of a command that cuts this kernel; empty if it cannot be cut."""

    def cut_command(self, option: str) -> str:
        return f"{self.cut} {option}" if self.cut and option else ""


def pieces(text: Text) -> list[str | Link]:
    return text if isinstance(text, list) else [text]


def plain(text: Text) -> str:
    """On one line, and without anything that a terminal would obey."""
    joined = "".join(piece if isinstance(piece, str) else piece.text for piece in pieces(text))
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in joined)


def _wrapped(text: str, width: int) -> list[str]:
    """A clause that fits on a line is not broken."""
    clauses = text.split("; ")
    kept = "; ".join(c.replace(" ", "\0") if len(c) < width else c for c in clauses)
    lines = textwrap.wrap(kept, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines] or [""]


def _text_table(table: Table) -> Iterator[str]:
    rows = [list(table.columns), *([plain(cell) for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][:-1]
    indent = sum(widths)
    for *cells, last in rows:
        lead = "".join(map(str.ljust, cells, widths))
        for line in _wrapped(last, max(WIDTH - 2 - indent, 24)):
            yield f"{lead:{indent}}{line}" if indent else line
            lead = ""


def as_text(chapters: Sequence[Chapter]) -> str:
    lines: list[str] = []
    for chapter in chapters:
        title = plain(chapter.title)
        lines += [title, "=" * min(len(title), WIDTH), *_wrapped(plain(chapter.summary), WIDTH)]
        lines += [*(f"  {plain(statement)}" for statement in chapter.formula), ""]
        lines += [*(line for note in chapter.notes for line in _wrapped(plain(note), WIDTH)), ""]
        for section in (*chapter.findings, *chapter.launch, *chapter.sections):
            lines.append(section.title)
            for block in section.blocks:
                if isinstance(block, Table):
                    body = _text_table(block)
                elif isinstance(block, Code):
                    body = map(plain, block.text.splitlines())
                else:
                    body = _wrapped(plain(block), WIDTH - 2)
                lines += [*(f"  {line}".rstrip() for line in body), ""]
    return "\n".join(lines)


# An underscore inside a word and a star between spaces are not markup.
_MARKUP = re.compile(r"[\\`\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<! )\*|\*(?! )")


def _escaped(text: Text) -> str:
    return _MARKUP.sub(r"\\\g<0>", plain(text))


def _indented(code: Iterable[str]) -> str:
    return "\n".join(f"    {plain(line)}".rstrip() for line in code)


def as_markdown(chapters: Sequence[Chapter]) -> str:
    blocks: list[str] = []
    for chapter in chapters:
        blocks += [f"# {_escaped(chapter.title)}", _escaped(chapter.summary)]
        blocks += [_indented(chapter.formula)] if chapter.formula else []
        blocks += map(_escaped, chapter.notes)
        for section in (*chapter.findings, *chapter.launch, *chapter.sections):
            blocks.append(f"## {section.title}")
            for block in section.blocks:
                if isinstance(block, Table):
                    rows = [block.columns, ["---"] * len(block.columns), *block.rows]
                    blocks.append("\n".join(f"| {' | '.join(map(_escaped, r))} |" for r in rows))
                elif isinstance(block, Code):
                    blocks.append(_indented(block.text.splitlines()))
                else:
                    blocks.append(_escaped(block))
    return "\n\n".join(blocks) + "\n"
