"""The docstring at the top of a printed program, and the layout of long lines."""

import ast
import re
import textwrap
from collections.abc import Sequence

from ...dialects import tile
from .code import quoted
from .summary import summarise

WIDTH = 100
_LONGEST_KERNEL_NAME = 60
_LONGEST_FORMULA = 600


def used_names(sources: Sequence[str]) -> set[str]:
    trees = (ast.parse(source) for source in sources)
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def formula(program: tile.ProgramOp) -> str:
    """Return what the example launch computes, one statement to a line, unless that is long."""
    statements = summarise(program).statements
    return "\n".join(statements) if sum(map(len, statements)) <= _LONGEST_FORMULA else ""


def origin(program: tile.ProgramOp) -> str:
    kernel = program.signature.data.kernel
    if len(kernel) > _LONGEST_KERNEL_NAME:
        kernel = f"{kernel[: _LONGEST_KERNEL_NAME - 3]}..."
    scope = " It holds where its assertions do and the kernel's offsets do not overflow."
    return f"Decompiled from {kernel}. Comments give lines of its PTX.{scope}"


def docstring(paragraphs: Sequence[str]) -> str:
    """Quote paragraphs that may hold a user's text, which then cannot end the string."""

    def filled(line: str) -> str:
        indent = "    " * ("= " in line)
        return textwrap.fill(
            quoted(line)[1:-1], WIDTH, subsequent_indent=indent, break_long_words=False,
            break_on_hyphens=False,
        )  # fmt: skip

    body = "\n\n".join("\n".join(map(filled, text.split("\n"))) for text in paragraphs)
    return f'"""\n{body}\n"""'


def _breaks(line: str, depth: int) -> list[tuple[int, int]]:
    """Return the spaces at which a line may break, each after a level that rises with brackets."""
    found: list[tuple[int, int]] = []
    quote = ""
    for place, letter in enumerate(line):
        if quote or letter in "'\"":
            quote = "" if letter == quote and line[place - 1] != "\\" else quote or letter
            continue
        depth += (letter in "([{") - (letter in ")]}")
        if letter == " " and line[:place].strip():
            if line[place - 1] == "," and ":" not in line[place - 2 : place + 2]:  # `[:, None]`
                found.append((2 * depth, place))
            elif line[place + 1 :].split(" ")[0] in ("+", "-", "@", "&", "|", "and", "or"):
                found.append((2 * depth + 1, place))
    return found


def folded(line: str) -> list[str]:
    """Break a long statement at the outermost commas or operators that fit."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    head = re.match(r"\s*(?:\w+ [+*]?= |return |assert )", line)
    if len(line) > WIDTH and head and any(x == 1 and at > head.end() for x, at in _breaks(line, 0)):
        line = f"{head[0]}({line[head.end() :]})"
    lines: list[str] = []
    opened = 0
    while len(line) > WIDTH:
        fitting = [(x, at) for x, at in _breaks(line[: WIDTH + 4], opened) if x > 1 and at <= WIDTH]
        if not fitting:
            break
        level, place = max(fitting, key=lambda x: (x[1] > WIDTH // 3, -x[0], x[1]))
        lines.append(line[:place])
        line, opened = indent + line[place + 1 :], level // 2
    return [*lines, line]
