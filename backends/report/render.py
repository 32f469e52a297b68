"""The formats of a report. Each is made from the descriptor alone."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from ...dialects.ptx.names import short_name
from .descriptor import Kernel, Report
from .document import as_markdown, as_text
from .folding import Folder
from .outline import outline
from .titles import distinct_titles

SUFFIXES = {"text": ".txt", "markdown": ".md", "json": ".json", "html": ".html"}


def _choices(kernels: Sequence[Kernel]) -> Iterator[str | None]:
    """Yield a short `--entry` for each kernel, or None if it is alone in its file."""
    entries = [kernel for kernel in kernels if kernel.kind == "entry"]
    in_file = Counter(kernel.file for kernel in entries)
    by_short_name = Counter((kernel.file, short_name(kernel.name)) for kernel in entries)
    by_symbol = Counter((kernel.file, kernel.name) for kernel in entries)
    for kernel in kernels:
        if in_file[kernel.file] == 1:
            yield None
        elif by_short_name[kernel.file, short := short_name(kernel.name)] == 1:
            yield short
        else:
            yield kernel.name + f"@{kernel.target}" * (by_symbol[kernel.file, kernel.name] > 1)


def _members(record: Any) -> dict[str, object]:
    """Unlike `asdict`, this copies nothing, which matters with thousands of sources."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def render(
    report: Report,
    form: str,
    *,
    folded: bool = True,
    brief: bool = False,
    sources: Mapping[str | None, str] | None = None,
    entry: str | None = None,
) -> str:
    """
    `sources` has the PTX of each kernel's file, for the page to show, and `entry` is the option
    that chose the kernels. JSON is always whole.
    """
    if form == "json":
        return json.dumps(report, default=_members) + "\n"
    fold = Folder(folded)
    titles = distinct_titles([kernel.name for kernel in report.kernels])
    chapters = [
        outline(kernel, titles[kernel.name], entry or choice, fold, brief)
        for kernel, choice in zip(report.kernels, _choices(report.kernels), strict=True)
    ]
    if form == "html":
        from .page import as_html

        return as_html(report.kernels, chapters, fold, sources or {})
    return as_markdown(chapters) if form == "markdown" else as_text(chapters)
