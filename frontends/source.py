"""From a file as it was saved to the stretches of it that are PTX. Offsets never change."""

import re
from typing import IO

from ..dialects.diagnostics import PtxError
from ..dialects.ptx.grammar import GrammarError

MAX_BYTES = 64 << 20
MAX_STATEMENTS = 1_000_000
"""Each takes about 3.5 KB as IR."""

_COMMENT = re.compile(
    r'"(?:[^"\\\n]|\\[^\n])*+"?|//[^\n]*|/\*(?:.*?\*/)?|#[ \t]*(?:line|\d)[^\n]*', re.DOTALL
)
_BANNER = re.compile(
    r"^(?:Fatbin \w+ code:|member \S.*:|cuobjdump \w+ *:).*(?:\n(?![ \t]*[./]).*)*+", re.MULTILINE
)
_BINARIES = {
    "\x7fELF": "a cubin or another ELF binary; `cuobjdump -ptx` extracts any PTX in it",
    "P\ufffdU\ufffd": "a fatbin; `cuobjdump -ptx` extracts its PTX",
}
_CUDA = re.compile(r"#[ \t]*(include|define|pragma)\b|\b__(global|device)__\b")


def read(stream: IO[bytes], name: str) -> str:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise PtxError(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB", name, 1, 1)
    return data.decode("utf-8", errors="replace")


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


def code(text: str) -> str:
    """`text` with blanks for comments and cuobjdump's banners."""
    if len(text) > MAX_BYTES:
        raise GrammarError(f"the text is larger than the limit of {MAX_BYTES >> 20} MiB", 0)
    for magic, what in _BINARIES.items():
        if text.startswith(magic):
            raise GrammarError(f"this is not PTX text but {what}", 0)
    if "\0" in text[:8]:
        raise GrammarError("this is not PTX text but binary or UTF-16; PTX is UTF-8", 0)
    dumped = "Fatbin " in text or text.startswith("cuobjdump ")
    if dumped:
        text = _BANNER.sub(lambda match: _blank(match[0]), text)
    text = _COMMENT.sub(_without_comment, text)
    start = len(text) - len(text.lstrip())
    if start == len(text):
        raise GrammarError("the dump holds no PTX" if dumped else "the file is empty", 0)
    if not text.startswith(".version", start):
        if _CUDA.search(text, 0, 1 << 16) and ".version" not in text:
            raise GrammarError("this is CUDA source, not PTX; compile it with `nvcc -ptx`", start)
        raise GrammarError("PTX must begin with .version", start)
    if _statements(text) > MAX_STATEMENTS:
        raise GrammarError(f"more than the limit of {MAX_STATEMENTS:,} statements", start)
    return text
