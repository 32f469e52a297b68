"""Writes dialects.md from the definitions of the ops, types and attributes: `make generated`."""

import ast
import dataclasses
import inspect
import json
import textwrap
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.irdl import IRDLOperation, VariadicDef
from xdsl_ptx.dialects import layout, ptx, tile
from xdsl_ptx.dialects.ptx.table import _RULES, Destination, Effect

PAGE = Path(__file__).with_name("dialects.md")

DESTINATIONS = {
    Destination.NONE: "none",
    Destination.FIRST: "the first, unless it is an address",
    Destination.TIED: "the first, which is also read",
    Destination.RETURNED: "the first, if in parentheses",
    Destination.UNKNOWN: "any",
}


def prose(owner: object) -> Iterator[str]:
    """The paragraphs of a docstring that is the owner's own; indented ones are examples."""
    text = inspect.cleandoc(vars(owner).get("__doc__") or "")
    for paragraph in filter(None, text.split("\n\n")):
        example = paragraph.startswith("    ")
        yield f"```mlir\n{textwrap.dedent(paragraph)}\n```" if example else paragraph


def table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [list(heads), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    cells.insert(1, ["---"] * len(cells[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def member_notes(cls: type) -> dict[str, str]:
    """The strings that follow members in the source of a class and of its bases."""
    notes: dict[str, str] = {}
    for base in (base for base in cls.__mro__[::-1] if base.__module__.startswith("xdsl_ptx")):
        for pair in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            match pair:
                case (
                    ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                    ast.Expr(ast.Constant(str(note))),
                ):
                    notes[name] = " ".join(note.split())
    return notes


def members(op: type[IRDLOperation]) -> Iterator[str]:
    definition, notes = op.get_irdl_definition(), member_notes(op)
    groups = {
        "Operands": definition.operands,
        "Results": definition.results,
        "Properties": [each for each in definition.properties.items() if each[0] != "at"],
        "Regions": definition.regions,
    }
    for title, group in groups.items():
        names = [f"`{name}`{'…' * isinstance(each, VariadicDef)}" for name, each in group]
        if names:
            yield f"{title}: {', '.join(names)}."
    yield from (
        f"`{name}`: {notes[name]}"
        for group in groups.values()
        for name, _ in group
        if name in notes
    )


def describe_op(op: type[Operation]) -> Iterator[str]:
    yield f"#### `{op.name}`"
    yield from prose(op)
    if issubclass(family := op.__mro__[1], tile.TileOp) and family is not tile.TileOp:
        yield from prose(family)
    parts = members(op) if issubclass(op, IRDLOperation) else ()
    yield " ".join([f"Class `{op.__name__}`.", *parts])


def describe_attribute(attribute: type[Attribute]) -> Iterator[str]:
    yield f"#### `{'!' if issubclass(attribute, TypeAttribute) else '#'}{attribute.name}`"
    yield from prose(attribute)
    if record := getattr(attribute, "record", None):
        if ast.get_docstring(ast.parse(inspect.getsource(record)).body[0]):
            yield from prose(record)
        notes = member_notes(record)
        rows = [
            (f"`{f.name}`", default(f), notes.get(f.name, "")) for f in dataclasses.fields(record)
        ]
        yield table(("field", "default", "note"), rows)


def default(field: dataclasses.Field) -> str:
    if field.default is dataclasses.MISSING:
        return "required"
    return f"`{json.dumps(field.default)}`"


def opcodes() -> Iterator[str]:
    grouped: dict[tuple[Destination, Effect], list[str]] = {}
    for opcode, rules in _RULES.items():
        for word, rule in rules:
            name = f"`{opcode}.{word}`" if word else f"`{opcode}`"
            grouped.setdefault((rule.destination, rule.effects), []).append(name)
    rows = [
        (" ".join(names), DESTINATIONS[written], ", ".join(each.name.lower() for each in effects))
        for (written, effects), names in grouped.items()
    ]
    yield "Each opcode is an op of its name. A row with a modifier goes before the opcode's own."
    yield table(("opcodes", "operand written", "effects"), rows)
    yield "\n".join(f"- {name.lower()}: {note}" for name, note in member_notes(Effect).items())


def page() -> str:
    instructions = [op for op in ptx.INSTRUCTIONS if vars(op).get("__doc__")]
    structure = [op for op in ptx.PTX.operations if op not in ptx.INSTRUCTIONS]
    parts = [
        "# The ptx and tile dialects",
        "`make generated` writes this page from the definitions. The classes are in"
        " `xdsl_ptx.dialects.ptx` and\n`xdsl_ptx.dialects.tile`; `…` marks any number of values.",
        "## ptx",
        *prose(ptx),
        *prose(ptx.types),
        "### Structure and branches",
        *(part for op in structure for part in describe_op(op)),
        "### Instructions",
        *prose(ptx.InstructionOp),
        *opcodes(),
        *(part for op in instructions for part in describe_op(op)),
        "### ptx types and attributes",
        *(part for each in ptx.PTX.attributes for part in describe_attribute(each)),
        "## tile",
        *prose(tile),
        "### Ops",
        f"All have the syntax {next(prose(tile.TileOp))}.",
        *(part for op in tile.TILE.operations for part in describe_op(op)),
        "### Layouts",
        *prose(layout),
        "### Formulas",
        *prose(tile.formula),
        "### tile types and attributes",
        *(part for each in tile.TILE.attributes for part in describe_attribute(each)),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
