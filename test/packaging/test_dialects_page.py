import runpy
from pathlib import Path

from xdsl_ptx import PTX, TILE

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "dialects.md").read_text(encoding="utf-8")


def test_the_page_is_current():
    made = runpy.run_path(str(DOCS / "make_dialects.py"))["page"]()
    assert made == PAGE, "run `make generated`"


def test_the_page_names_every_op():
    names = [op.name for dialect in (PTX, TILE) for op in dialect.operations]
    opcodes = {word.partition(".")[0] for word in PAGE.split("`")}
    assert [
        n for n in names if f"`{n}`" not in PAGE and n.removeprefix("ptx.") not in opcodes
    ] == []
