"""The HTML report: one page that needs nothing else, with the source beside it."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from .descriptor import Kernel
from .document import Chapter, Table, Text, pieces, plain
from .figures import fragment_grids, shared_maps, weight_maps
from .folding import Folder
from .graph import graph
from .markup import Child, Linker, shortened, tag

_CHUNK_LINES = 200


def as_html(
    kernels: Sequence[Kernel],
    chapters: Sequence[Chapter],
    fold: Folder,
    sources: Mapping[str | None, str],
) -> str:
    """`sources` has the PTX of the kernels' files; lines of other files are not links."""
    listing = {file: number for number, file in enumerate(sources)}
    script, style = (
        Path(__file__).with_name(name).read_text("utf-8") for name in ("page.js", "page.css")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", kernels[0].name if len(kernels) == 1 else f"{len(kernels)} kernels"),
        tag("style", style),
    )
    index = (
        tag("a", shortened(k.name, 48), href=f"#k{n}", title=k.file or "")
        for n, k in enumerate(kernels)
    )
    articles = (
        _article(kernel, chapter, f"k{number}", fold, Linker(listing.get(kernel.file)))
        for number, (kernel, chapter) in enumerate(zip(kernels, chapters, strict=True))
    )
    main = tag("main", tag("nav", *index) if len(kernels) > 1 else None, *articles)
    panes = (_listing(listing[file], file or "PTX", text) for file, text in sources.items())
    page = tag("html", head, tag("body", main, *panes, tag("script", script)), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _article(kernel: Kernel, chapter: Chapter, anchor: str, fold: Folder, link: Linker) -> Element:
    sections = {"Overview": list(_overview(kernel, fold, link))}
    sections |= {s.title: [_block(block, link) for block in s.blocks] for s in chapter.sections}
    titles = {f"{anchor}-{n}": title for n, title in enumerate(sections) if sections[title]}
    return tag(
        "article",
        tag(
            "header",
            tag("h1", link(kernel.lines, shortened(kernel.name, 120)), title=kernel.name),
            tag("p", chapter.summary),
        ),
        tag("nav", *(tag("a", title, href=f"#{name}") for name, title in titles.items())),
        *(tag("section", tag("h2", t), *sections[t], id=name) for name, t in titles.items()),
        id=anchor,
    )


def _overview(kernel: Kernel, fold: Folder, link: Linker) -> Iterator[Element]:
    def panel(title: str, *figures: Element | None) -> list[Element]:
        shown = [figure for figure in figures if figure is not None]
        return [tag("h3", title), tag("div", *shown, class_="figures")] if shown else []

    flow = panel("Dataflow", graph(kernel, fold, link))
    rest = [
        *panel("Fragment grids by phase: A down, B across", *fragment_grids(kernel, fold, link)),
        *panel("Weights", *weight_maps(kernel, fold, link)),
        *panel("Shared memory", *shared_maps(kernel, link)),
    ]
    if flow or rest:
        yield tag("div", *(tag("div", *part) for part in (flow, rest) if part), class_="overview")


def _inline(text: Text, link: Linker) -> Iterator[Child]:
    for piece in pieces(text):
        yield piece if isinstance(piece, str) else link(piece.lines, piece.text)


def _block(block: Table | Text, link: Linker) -> Element:
    if not isinstance(block, Table):
        return tag("p", *_inline(block, link))
    body = tag("tbody")
    for row in block.rows:
        body.append(tag("tr", *(tag("td", *_inline(cell, link)) for cell in row)))
        if not plain(row[0]):
            body[-1].set("class", "continued")
    head = tag("thead", tag("tr", *(tag("th", column) for column in block.columns)))
    return tag("div", tag("table", head, body), class_="wide")


def _listing(number: int, file: str, text: str) -> Element:
    lines = text.removesuffix("\n").split("\n")
    listing = tag("div", tag("div", class_="chosen"), class_="listing", tabindex=0)
    for start in range(0, len(lines), _CHUNK_LINES):
        chunk = lines[start : start + _CHUNK_LINES]
        numbers = "\n".join(map(str, range(start + 1, start + len(chunk) + 1)))
        parts = (tag("div", numbers, class_="numbers"), tag("code", "\n".join(chunk)))
        listing.append(tag("div", *parts, class_="chunk", style=f"--rows:{len(chunk)}"))
    pane = tag("aside", tag("header", tag("b", file), tag("output")), listing, id=f"source{number}")
    if number:
        pane.set("hidden", "")
    return pane
