"""
The custom syntax of instructions.

An instruction is one line. It is read with one regular expression and a cache of forms, because
xDSL's lexer would take several times as long as all the rest of a run.
"""

import re
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from xdsl.ir import Attribute, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import ForwardDeclaredValue, Parser
from xdsl.printer import Printer

from .. import bulk
from ..mnemonics import parse_mnemonic
from .form import Form, make_form, parse_in_dialect, spell_in_dialect
from .grammar import GrammarError
from .operands import Operand, Out, Vector, leaves, spell
from .position import NOWHERE, at_statement, spell_position
from .table import rule_for
from .types import CARRY, REGISTER_TYPES

_VALUE = re.compile(r"%([\w$.-]*[\w$-](?:#\d{1,9})?)")
_LINE = re.compile(
    r"""(?:\ ?<(?P<modifiers>[\w.:]*)>)?
    (?P<body>(?:(?!\ at\ \d|\ attributes\ |\ loc\()[^:/\r\n])*)
    (?::(?P<types>(?:[ \t]*,?[ \t]*(?:i\d+|!ptx\.carry))+))?
    (?:[ \t]*at\ (?P<line>\d{1,18}):(?P<statement>\d{1,18}))?""",
    re.VERBOSE,
)
_BODY = re.compile(
    r"\s*(?P<args>.*?)(?:\s*\bwith (?P<implicit>[%, ]*%))?"
    r"(?:\s*\bif (?P<negated>!?)%(?: else [%, ]*%)?)?\s*"
)
_OPEN_STRING = re.compile(r'^(?:[^"/\n]++|/(?!/)|"(?:[^"\\\n]|\\.)*+")*+"', re.MULTILINE)
_TYPES: dict[str, Attribute] = {str(t): t for t in (*REGISTER_TYPES.values(), CARRY)}
_TYPE_NAMES = {id(t): name for name, t in _TYPES.items()}
_Op = TypeVar("_Op", bound=Operation)


@irdl_attr_definition
class _NotYetKnown(ParametrizedAttribute, TypeAttribute):
    """The type of a value that is used above its definition: operand types are not written."""

    name = "ptx.not_yet_known"

    def __ne__(self, other: object) -> bool:
        return False


@contextmanager
def checked_module_text(parser: Parser) -> Generator[None]:
    """Report, with their place, faults in a module's text that xDSL misses or hangs on."""
    text, start = parser.lexer.input.content, parser.pos
    following = text.find("ptx.module <", start)
    end = len(text) if following < 0 else text.rfind("\n", 0, following)
    # xDSL's lexer takes exponential time over a string that is never closed.
    if quote := _OPEN_STRING.search(text, text.rfind("\n", 0, start) + 1, end):
        parser.raise_error("this string is never closed", quote.end() - 1)
    pending = set(parser.forward_ssa_references)
    try:
        yield
    except RecursionError:
        parser.raise_error("nested too deeply")
    for name in parser.forward_ssa_references:
        if name not in pending:
            use = re.compile(rf"%{re.escape(name)}(?![\w$.-])").search(text, start)
            parser.raise_error(f"%{name} is never defined", use.start() if use else start)


def lookup_value(parser: Parser, name: str) -> SSAValue:
    """Return the value `%name`, which may be defined further down."""
    name, _, member = name.partition("#")
    index = int(member or 0)
    if (values := parser.ssa_values.get(name)) is not None:
        if index >= len(values):
            parser.raise_error(f"%{name} has only {len(values)} results")
        return values[index]
    references = parser.forward_ssa_references.setdefault(name, {})
    return references.setdefault(index, ForwardDeclaredValue(_NotYetKnown()))


def parse_optional_value(parser: Parser) -> SSAValue | None:
    operand = parser.parse_optional_unresolved_operand()
    return operand and lookup_value(parser, f"{operand.operand_name}#{operand.index}")


def parse_value(parser: Parser) -> SSAValue:
    return parser.expect(lambda: parse_optional_value(parser), "expected a value")


def _plain_destination(count: int) -> Operand:
    return Out(0) if count == 1 else Vector(tuple(Out(index) for index in range(count)))


@dataclass(frozen=True)
class _Layout:
    text: str
    """With a `%{}` for each value."""
    order: tuple[int, ...]
    """The operand in each place."""


def _layout(form: Form, unknown: bool) -> _Layout:
    args = form.args
    if form.writes and args[0] == _plain_destination(form.writes):
        args = args[1:]

    def values(start: int, stop: int) -> str:
        return ", ".join(f"%{index}" for index in range(start, stop))

    words = [", ".join(spell(arg, spell_in_dialect) for arg in args)]
    if form.implicit:
        words.append(f"with {values(form.reads, form.guard_index)}")
    if form.guard is not None:
        words.append(f"if {'' if form.guard else '!'}%{form.guard_index}")
        if kept := values(form.guard_index + 1, form.operand_count):
            words.append(f"else {kept}")
    modifiers = form.mnemonic if unknown else ".".join(form.modifiers)
    text = " ".join([f"<{modifiers}>" if modifiers else "", *filter(None, words)])
    # A value's name may hold dots, so a selector stands apart from it.
    text = re.sub(r"(%\d+)\.", r"\1 .", text).replace("{", "{{").replace("}", "}}")
    return _Layout(re.sub(r"%\d+", "%{}", text), tuple(map(int, re.findall(r"%(\d+)", text))))


def print_instruction(op: Operation, form: Form, printer: Printer) -> None:
    layout: _Layout | None = form.__dict__.get("layout")
    if layout is None:
        layout = form.__dict__["layout"] = _layout(form, op.name == "ptx.unknown")
    operands = bulk.operands_of(op)
    values = [operands[index] for index in layout.order]
    types = ", ".join([_TYPE_NAMES.get(id(r.type)) or str(r.type) for r in op.results])
    tail = f"{' : ' if types else ''}{types}{spell_position(op)}"
    if (names := bulk.printed_names(printer, values)) is not None:
        printer.print_string(layout.text.format(*names) + tail)
    else:
        *pieces, last = layout.text.format(*[""] * len(values)).split("%")
        for piece, value in zip(pieces, values, strict=True):
            printer.print_string(piece)
            printer.print_ssa_value(value)
        printer.print_string(last + tail)
    if op.attributes:
        printer.print_op_attributes(op.attributes, print_keyword=True)


@lru_cache(maxsize=1 << 14)
def _read_form(
    mnemonic: str, skeleton: str, types: str
) -> tuple[Form, tuple[int, ...], tuple[Attribute, ...]]:
    """Return the form, the place in the text of each operand, and the result types."""
    result_types: list[Attribute] = []
    for name in types.replace(",", " ").split():
        if name not in _TYPES:
            raise GrammarError(f"{name} is not the type of a register", 0)
        result_types.append(_TYPES[name])
    parts = _BODY.fullmatch(skeleton)
    if parts is None:
        raise GrammarError("expected operands", 0)
    places: list[int] = []
    tied: dict[str, int] = {}
    seen = 0

    def number(match: re.Match[str]) -> str:
        nonlocal seen
        seen += 1
        if match[1] in tied:
            return f"{match[1]}%{tied[match[1]]}"
        if match[1]:
            tied[match[1]] = len(places)
        places.append(seen - 1)
        return f"{match[1] or ''}%{len(places) - 1}"

    text = re.sub(r"(#\d+=)?%(?: (?=\.))?", number, parts["args"])
    args = parse_in_dialect(text, parse_mnemonic(mnemonic).opcode == "call")
    written = len(result_types) - rule_for(mnemonic).writes_carry
    if written > 0 and not any(isinstance(leaf, Out) for leaf in leaves(*args)):
        args = (_plain_destination(written), *args)
    guard = None if parts["negated"] is None else not parts["negated"]
    form = make_form(mnemonic, args, guard, (parts["implicit"] or "").count("%"))
    if {leaf.index for leaf in form.leaves if isinstance(leaf, Out)} != set(range(written)):
        raise GrammarError(f"the operands do not name the {written} results", 0)
    return form, (*places, *range(seen, skeleton.count("%"))), tuple(result_types)


def parse_instruction(cls: type[_Op], parser: Parser) -> _Op:
    text = parser.lexer.input.content
    # The lexer is already one token on, which may be on the next line.
    start = text.rindex(cls.name, 0, parser.pos) + len(cls.name)
    line = _LINE.match(text, start)
    assert line is not None
    modifiers, body, types, source_line, statement = line.groups()
    mnemonic = cls.name[4:] + (f".{modifiers}" if modifiers else "")
    parts = _VALUE.split(body)
    try:
        form, places, result_types = _read_form(
            mnemonic.removeprefix("unknown."), "%".join(parts[::2]), types or ""
        )
    except GrammarError as error:
        parser.raise_error(error.message, start)
    if len(parts) // 2 != body.count("%"):
        parser.raise_error("expected the name of a value after '%'", start)
    at = at_statement(int(source_line), int(statement)) if statement else NOWHERE
    operands = [lookup_value(parser, parts[2 * place + 1]) for place in places]
    op = bulk.create(cls, operands, result_types, {"form": form.attribute, "at": at})
    bulk.resume_at(parser, line.end())
    if text.startswith(" attributes ", line.end()):
        parser.parse_keyword("attributes")
        op.attributes |= parser.parse_optional_attr_dict()
    return op
