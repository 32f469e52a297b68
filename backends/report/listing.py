"""Splits a decompiled program into the statements that the HTML report links to their PTX."""

import io
import re
import tokenize
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

_LINE_COMMENT = re.compile(r"\bline (\d+)$")
_DEFINITION = re.compile(r"^(?:def|class) (\w+)", re.MULTILINE)


class Statement(NamedTuple):
    text: str
    line: int
    """The line of the PTX that its comment gives, or 0."""


class Part(NamedTuple):
    statements: list[Statement]
    folded_as: str
    """What stands for a part that is hidden at first. It is empty for the others."""


def _statements(program: str) -> Iterator[Statement]:
    lines, start, source = io.StringIO(program).readlines(), 0, 0
    for token in tokenize.generate_tokens(io.StringIO(program).readline):
        if token.type == tokenize.COMMENT and (match := _LINE_COMMENT.search(token.string)):
            source = int(match[1])
        elif token.type == tokenize.NEWLINE or (token.type == tokenize.NL and token.line.isspace()):
            yield Statement("".join(lines[start : token.end[0]]), source)
            start, source = token.end[0], 0


def program_parts(program: str) -> Iterator[Part]:
    """Show the definitions that lead to the PTX, and fold the header and the helpers."""
    chunks = [list(_statements(chunk + "\n")) for chunk in program.rstrip().split("\n\n\n")]
    has_links = any(statement.line for chunk in chunks for statement in chunk)
    for is_shown, run in groupby(chunks, lambda c: not has_links or any(s.line for s in c)):
        statements = [s for chunk in run for s in (*chunk, Statement("\n\n", 0))][:-1]
        names = [name for s in statements for name in _DEFINITION.findall(s.text)]
        yield Part(statements, "" if is_shown else ", ".join(names) or "imports and constants")
