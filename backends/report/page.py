"""The HTML report: one page that needs nothing else, with the source beside it."""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...dialects.ptx.names import demangled
from . import figures, words
from .descriptor import Kernel
from .document import Chapter, Code, Link, Table, pieces, plain
from .folding import Folder
from .graph import graph
from .listing import program_parts
from .multiplies import cut_of

_TEMPLATES = Path(__file__).with_name("templates")


@dataclass
class _Article:
    """One kernel, and the addresses of its links. page.js follows them."""

    id: str
    kernel: Kernel
    chapter: Chapter
    source: int | None
    """The number of the pane that shows its file, if the page has one."""
    _links: Counter[tuple[int, ...]] = field(default_factory=Counter[tuple[int, ...]])

    def section_id(self, title: str) -> str:
        return "-".join([self.id, *title.lower().split()])

    def address(self, lines: Sequence[int]) -> str:
        """Return a new address for these lines, so that each link on the page has its own."""
        self._links[key := tuple(lines)] += 1
        repeat = f"/{self._links[key]}" * (self._links[key] > 1)
        return f"#{self.id}/{lines[0]}-{lines[1]}{repeat}"


def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_rounded,
    )
    filters = cast(dict[str, object], environment.filters)
    filters.update(demangled=demangled, pieces=pieces, plain=plain)
    filters.update(shortened=words.shortened, program_parts=program_parts)
    tests = cast(dict[str, object], environment.tests)
    tests.update({kind.__name__.lower(): kind.__instancecheck__ for kind in (Code, Link, Table)})
    return environment


def _rounded(value: object) -> object:
    return f"{round(value, 1):g}" if isinstance(value, float) else value


def as_html(
    kernels: Sequence[Kernel],
    chapters: Sequence[Chapter],
    fold: Folder,
    sources: Mapping[str | None, str],
) -> str:
    """`sources` has the PTX of the kernels' files; lines of other files are not links."""
    panes = {file: number for number, file in enumerate(sources)}
    articles = [
        _Article(f"k{number}", kernel, chapter, panes.get(kernel.file))
        for number, (kernel, chapter) in enumerate(zip(kernels, chapters, strict=True))
    ]
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    return (
        _environment()
        .get_template("page.html")
        .render(
            articles=articles,
            sources={file: text.removesuffix("\n").split("\n") for file, text in sources.items()},
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            fold=fold,
            figures=figures,
            graph_of=graph,
            cut_of=cut_of,
        )
    )
