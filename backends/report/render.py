"""The formats of a report. Each is made from the descriptor alone."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from .descriptor import Report
from .document import as_markdown, as_text
from .folding import Folder
from .outline import outline
from .page import as_html

SUFFIXES = {"text": ".txt", "markdown": ".md", "json": ".json", "html": ".html"}


def render(
    report: Report,
    form: str,
    *,
    folded: bool = True,
    brief: bool = False,
    sources: Mapping[str | None, str] | None = None,
) -> str:
    """`sources` has the PTX of each kernel's file, for the page to show. JSON is always whole."""
    if form == "json":
        return json.dumps(asdict(report)) + "\n"
    fold = Folder(folded)
    chapters = [outline(kernel, fold, brief) for kernel in report.kernels]
    if form == "html":
        return as_html(report.kernels, chapters, fold, sources or {})
    return as_markdown(chapters) if form == "markdown" else as_text(chapters)
