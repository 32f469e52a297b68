"""From a file as it was saved to the stretches of it that are PTX. Offsets never change."""

import os
import re
import shutil
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from ..dialects.diagnostics import PtxError
from ..dialects.ptx.grammar import GrammarError
from . import binaries

MAX_BYTES = 64 << 20
MAX_STATEMENTS = 1_000_000
"""Each takes about 3.5 KB as IR."""

_COMMENT = re.compile(
    r'"(?:[^"\\\n]|\\[^\n])*+"?|//[^\n]*|/\*(?:.*?\*/)?|#[ \t]*(?:line|\d)[^\n]*', re.DOTALL
)
_BANNER = re.compile(
    r"\n(?:Fatbin \w+ code:|member \S.*:|cuobjdump \w+ *:).*(?:\n(?![ \t]*[./]).*)*+"
)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")
_CUDA = re.compile(r"#[ \t]*(include|define|pragma)\b|\b__(global|device)__\b")


class Source(NamedTuple):
    text: str
    is_binary: bool
    """Whether the text is what `cuobjdump -ptx` prints of the file."""


def read(stream: IO[bytes], name: str) -> Source:
    """Return the normalised text of a file, or the PTX inside a binary."""
    head = stream.read(binaries.MAGIC_BYTES)
    if binaries.binary_kind(head):
        if isinstance(path := getattr(stream, "name", None), str) and os.path.isfile(path):
            return Source(normalised(binaries.dump(Path(path), name)), True)
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, "input").open("wb") as copy:
                copy.write(head)
                shutil.copyfileobj(stream, copy)
            return Source(normalised(binaries.dump(Path(copy.name), name)), True)
    if kind := binaries.foreign_kind(head):
        raise PtxError(f"this is {kind}", name, 1, 1)
    data = head + stream.read(MAX_BYTES + 1 - len(head))
    if len(data) > MAX_BYTES:
        raise PtxError(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB", name, 1, 1)
    return Source(normalised(data.decode("utf-8", errors="replace")), False)


def _blank(text: str) -> str:
    return "\n".join([" " * len(line) for line in text.split("\n")])


def _without_comment(match: re.Match[str]) -> str:
    if match[0] == "/*":
        raise GrammarError("this comment is never closed", match.start())
    return match[0] if match[0][0] == '"' else _blank(match[0])


def normalised(text: str) -> str:
    """Without a byte-order mark, trailing NULs or carriage returns."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\0\x1a \t\n") + "\n"


def _statements(text: str) -> int:
    """Instructions, declarations, labels and `.loc` lines, counted before any is built."""
    labels = text.count(":") - 2 * text.count("::")
    return text.count(";") + labels + text.count(".loc") - text.count(".local")


@contextmanager
def located(text: str, name: str) -> Generator[None]:
    """Give the errors raised inside their file, line and column."""
    try:
        yield
    except GrammarError as error:
        line = text.count("\n", 0, error.offset) + 1
        column = error.offset - text.rfind("\n", 0, error.offset)
        raise PtxError(error.message, name, line, column) from None


def code_to_lift(text: str) -> str:
    """Return `code(text)`, unless there is too much of it to lift."""
    advice = "; --entry lifts one kernel without the others" * (
        text.count(".entry", 0, MAX_BYTES) > 1
    )
    if len(text) > MAX_BYTES:
        raise GrammarError(f"the text is larger than the limit of {MAX_BYTES >> 20} MiB{advice}", 0)
    text = code(text)
    if _statements(text) > MAX_STATEMENTS:
        cause = f"more than the limit of {MAX_STATEMENTS:,} statements{advice}"
        raise GrammarError(cause, len(text) - len(text.lstrip()))
    return text


def code(text: str) -> str:
    """`text` with blanks for comments and cuobjdump's banners."""
    if text.startswith(("\x7fELF", "P\ufffdU\ufffd")):
        raise GrammarError("this is a cubin, a fatbin or a library; read it as bytes, not text", 0)
    if "\0" in text[:8]:
        raise GrammarError("this is not PTX text but binary or UTF-16; PTX is UTF-8", 0)
    dumped = "Fatbin " in text or text.startswith("cuobjdump ")
    if dumped:
        text = _BANNER.sub(lambda match: _blank(match[0]), "\n" + text)[1:]
    text = _COMMENT.sub(_without_comment, text)
    start = len(text) - len(text.lstrip())
    if start == len(text):
        raise GrammarError("the dump holds no PTX" if dumped else "the file is empty", 0)
    if not text.startswith(".version", start):
        if _CONTROL.search(text, 0, 1 << 10):
            raise GrammarError("this is neither PTX text nor a binary of a kind that holds PTX", 0)
        if _CUDA.search(text, 0, 1 << 16) and ".version" not in text:
            raise GrammarError("this is CUDA source, not PTX; compile it with `nvcc -ptx`", start)
        raise GrammarError("PTX must begin with .version", start)
    return text
