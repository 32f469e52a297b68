"""The docstring at the top of a printed program, and the layout of long lines."""

import ast
import textwrap
from collections.abc import Sequence

from ...dialects import tile
from .code import quoted

WIDTH = 100
_LONGEST_KERNEL_NAME = 60


def used_names(sources: Sequence[str]) -> set[str]:
    trees = (ast.parse(source) for source in sources)
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def origin(program: tile.ProgramOp) -> str:
    kernel = program.signature.data.kernel
    if len(kernel) > _LONGEST_KERNEL_NAME:
        kernel = f"{kernel[: _LONGEST_KERNEL_NAME - 3]}..."
    assumes = any(isinstance(op, tile.AssumeOp) for op in program.walk())
    scope = " It holds wherever its assertions do." if assumes else ""
    return f"Decompiled from {kernel}. Comments give lines of its PTX.{scope}"


def docstring(paragraphs: Sequence[str]) -> str:
    """Quote paragraphs that may hold a user's text, which then cannot end the string."""

    def filled(line: str) -> str:
        indent = "    " * (" = " in line)
        return textwrap.fill(
            quoted(line)[1:-1], WIDTH, subsequent_indent=indent, break_long_words=False,
            break_on_hyphens=False,
        )  # fmt: skip

    body = "\n\n".join("\n".join(map(filled, text.split("\n"))) for text in paragraphs)
    return f'"""\n{body}\n"""'


def folded(line: str) -> list[str]:
    """Break a long statement inside its brackets, at the outermost comma or operator that fits."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    lines: list[str] = []
    opened = 0
    while len(line) > WIDTH:
        breaks: list[tuple[bool, int, int]] = []
        depth, quote = opened, ""
        for place, letter in enumerate(line[:WIDTH]):
            if quote or letter in "'\"":
                quote = "" if letter == quote and line[place - 1] != "\\" else quote or letter
                continue
            depth += (letter in "([{") - (letter in ")]}")
            after = line[place - 1] == "," or line[place + 1 : place + 3] in ("+ ", "@ ", "& ")
            if letter == " " and depth and after and line[:place].strip():
                breaks.append((place > WIDTH // 2, -depth, place))
        if not breaks:
            break
        _, depth, place = max(breaks)
        lines.append(line[:place])
        line, opened = indent + line[place + 1 :], -depth
    return [*lines, line]
