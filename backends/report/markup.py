"""HTML and SVG as element trees, so that text from the input can never become markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """`class_` stands for `class`, and `text_anchor` for `text-anchor`."""
    element = Element(name)
    for key, value in attributes.items():
        text = value if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(key.rstrip("_").replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + (child or "")
        else:
            element.text = (element.text or "") + (child or "")
    return element


def svg(width: float, height: float, *children: Child, class_: str = "") -> Element:
    view = f"0 0 {width:g} {height:g}"
    return tag("svg", *children, viewBox=view, width=width, height=height, class_=class_)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


@dataclass(frozen=True)
class Linker:
    """Makes links into one listing of the page; page.js follows them."""

    listing: int | None
    """None if the page does not hold the source."""

    def __call__(self, lines: Sequence[int], *children: Child, class_: str = "") -> Element:
        link = tag("a", *children, class_=class_) if class_ else tag("a", *children)
        if self.listing is not None and lines[0]:
            link.set("href", f"#{self.listing}:{lines[0]}-{lines[1]}")
        return link
