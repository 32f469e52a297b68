"""Variables, parameter lists and directives (ISA 5.4, 11)."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ..dialects.ptx import TYPE_BITS, Directive, Float, Variable
from ..dialects.ptx.grammar import GrammarError, Tokens, is_symbol
from ..dialects.ptx.operands import spell_constant
from ..dialects.ptx.types import STATE_SPACES, storage_bits
from ..dialects.records import Plain

LINKAGES = (".visible", ".extern", ".weak", ".common")
_OPAQUE_TYPES = ("texref", "samplerref", "surfref")
_STATEMENTS = ("pragma", "alias", "callprototype", "calltargets")
_DECIMALS = re.compile(r"\{((?:\s*+(?:-?[1-9]\d{0,17}+|0)\s*+(?:,(?!\s*\})|(?=\})))++)\}", re.ASCII)


def starts_variable(tokens: Tokens) -> bool:
    word = tokens.token[1:].partition("::")[0]
    return tokens.token[:1] == "." and (word in STATE_SPACES or word == "align")


def attribute(tokens: Tokens) -> str:
    """What stands in the parentheses after `.attribute`."""
    tokens.expect("(")
    words: list[str] = []
    depth = 1
    while depth := depth + (tokens.token == "(") - (tokens.token == ")"):
        words.append(tokens.advance() or tokens.expected("')'"))
    tokens.advance()
    return "".join(words)


def _qualifiers(tokens: Tokens, linkage: str, newer: bool) -> Variable:
    """In a PTX `newer` than we know, an unknown word is kept; otherwise it is a mistake."""
    start = tokens.start
    found = Variable("", "", "", linkage=linkage)
    while tokens.token.startswith("."):
        at, word = tokens.start, tokens.advance()[1:]
        if word == "align":
            field = "pointer_align" if found.pointer else "align"
            found = replace(found, **{field: tokens.literal_integer()})
        elif word == "attribute":
            found = replace(found, attribute=attribute(tokens))
        elif word == "ptr":
            found = replace(found, pointer="generic")
        elif word.partition("::")[0] in STATE_SPACES:
            found = replace(found, **{"pointer" if found.pointer else "space": word})
        elif word in ("v2", "v4", "v8"):
            found = replace(found, vector=int(word[1]))
        elif word in TYPE_BITS or word in _OPAQUE_TYPES or (newer and storage_bits(word)):
            found = replace(found, type=word)
        elif f".{word}" in LINKAGES:
            found = replace(found, linkage=word)
        elif newer and word.isidentifier():
            found = replace(found, qualifiers=(*found.qualifiers, word))
        else:
            raise GrammarError(f"unknown type or qualifier '.{word}'", at)
    if found.qualifiers and not found.type:
        found = replace(found, type=found.qualifiers[-1], qualifiers=found.qualifiers[:-1])
    if not tokens.token:
        tokens.expected("the rest of the declaration")
    if not (found.space and found.type):
        raise GrammarError("a declaration needs a state space and a type", start)
    return found


def _dims(tokens: Tokens) -> tuple[int, ...]:
    dims: list[int] = []
    while tokens.accept("["):
        start, unknown = tokens.start, tokens.token == "]"
        dims.append(-1 if unknown else tokens.integer())
        if dims[-1] < 0 and not unknown:
            raise GrammarError("the length of an array cannot be negative", start)
        tokens.expect("]")
    return tuple(dims)


def _address(tokens: Tokens) -> str:
    name = tokens.name()
    if name == "generic" and tokens.accept("("):
        name = f"generic({tokens.name()})"
        tokens.expect(")")
    return f"{name}+{tokens.integer()}" if tokens.token in ("+", "-") else name


def _initial_value(tokens: Tokens) -> Plain:
    if table := _DECIMALS.match(tokens.text, tokens.start):
        # Compilers write tables of millions of bytes.
        tokens.skip_to(table.end())
        return tuple(map(int, table[1].split(",")))
    if tokens.accept("{"):
        return tokens.separated(lambda: _initial_value(tokens), "}")
    if is_symbol(tokens.token):
        address = _address(tokens)
        return f"{address} = {tokens.advance()}" if tokens.accept("=") else address
    value = tokens.constant()
    if isinstance(value, Float):
        return spell_constant(value)
    if not tokens.accept("("):
        return value
    masked = _address(tokens) if is_symbol(tokens.token) else tokens.integer()
    tokens.expect(")")
    return f"0x{value % (1 << 64):X}({masked})"


def variables(
    tokens: Tokens, linkage: str, newer: bool
) -> Iterator[tuple[Variable, int | None, int]]:
    """Each name of a declaration, its count if it is a range such as `%r<9>`, and its place."""
    common = _qualifiers(tokens, linkage, newer)
    while True:
        start, name, count = tokens.start, tokens.name(), None
        if tokens.accept("<"):
            count = tokens.literal_integer()
            tokens.expect(">")
        dims = _dims(tokens)
        initialiser = (_initial_value(tokens),) if tokens.accept("=") else ()
        yield replace(common, name=name, dims=dims, initialiser=initialiser), count, start
        if not tokens.accept(","):
            tokens.expect(";")
            return


def parameters(tokens: Tokens, newer: bool) -> tuple[Variable, ...]:
    def parameter() -> Variable:
        return replace(_qualifiers(tokens, "", newer), name=tokens.name(), dims=_dims(tokens))

    return tokens.separated(parameter, ")") if tokens.accept("(") else ()


def _word(tokens: Tokens) -> int | str:
    text = tokens.advance() or tokens.expected("the rest of the directive")
    return int(text) if text.isdecimal() and len(text) < 21 and text == str(int(text)) else text


def function_directives(tokens: Tokens) -> tuple[tuple[int | str, ...], ...]:
    """`.maxntid 256, 1, 1` and the like, between a function's parameters and its body."""
    found: list[tuple[int | str, ...]] = []
    while tokens.token.startswith(".") and not (
        starts_variable(tokens) or tokens.token in (*LINKAGES, ".func", ".entry", ".file")
    ):
        name = tokens.advance()[1:]
        args: list[int | str] = []
        while (word := tokens.token)[:1].isdecimal() or word[:1] == '"' or is_symbol(word):
            args.append(tokens.literal_integer() if word[0].isdecimal() else tokens.advance())
            tokens.accept(",")
        if name == "pragma":
            tokens.expect(";")
        found.append((name, *args))
    return tuple(found)


def _section_rows(tokens: Tokens) -> tuple[tuple[int | str, ...], ...]:
    def term() -> str:
        sign = tokens.advance() if tokens.token == "-" else ""
        return sign + str(_word(tokens))

    rows: list[tuple[int | str, ...]] = []
    tokens.expect("{")
    while not tokens.accept("}"):
        if not tokens.token.startswith(".b"):
            rows.append((f"{tokens.name()}:",))
            tokens.expect(":")
            continue
        row: list[int | str] = [tokens.advance()[1:]]
        while len(row) == 1 or tokens.accept(","):
            item = term()
            while tokens.token in ("+", "-"):
                item += tokens.advance() + term()
            row.append(int(item) if item.isdecimal() and item == str(int(item[:20])) else item)
        # Compilers write a byte to a line.
        if rows and rows[-1][0] == row[0] == "b8" and len(rows[-1]) + len(row) < 34:
            rows[-1] += tuple(row[1:])
        else:
            rows.append(tuple(row))
    return tuple(rows)


def _free_form(tokens: Tokens, name: str) -> Directive:
    """Ends at a semicolon, or at the end of a line outside brackets and after no comma."""
    args: list[int | str] = []
    depth = 0
    while (
        depth > 0
        or args[-1:] == [","]
        or tokens.token == "{"
        or (tokens.token not in (";", "}", "") and not tokens.starts_line())
    ):
        depth += (tokens.token in ("{", "(")) - (tokens.token in ("}", ")"))
        args.append(_word(tokens))
    return Directive(name, tuple(args), bare=not tokens.accept(";"))


def starts_directive(tokens: Tokens) -> bool:
    return tokens.token[:1] == "." or tokens.text.startswith("@@DWARF", tokens.start)


def directive(tokens: Tokens, newer: bool, label: str = "") -> Directive:
    if tokens.text.startswith("@@DWARF", start := tokens.start):
        end = tokens.text.index("\n", start)
        tokens.skip_to(end)
        return Directive("DWARF", (tokens.text[start + 7 : end].strip(),), bare=True)
    name = tokens.advance()[1:]
    if name == "section":
        return Directive(name, (tokens.advance(),), rows=_section_rows(tokens))
    args: list[int | str] = []
    if name in ("loc", "file"):
        # These have no semicolon: they end at the first token that cannot belong to them.
        while (
            tokens.token[:1].isdecimal()
            or tokens.token[:1] in (",", '"', "+")
            or (args and args[-1] in (",", "function_name"))
        ):
            args.append(_word(tokens))
        return Directive(name, tuple(args))
    if name not in _STATEMENTS:
        if not (newer and name.isidentifier()):
            raise GrammarError(f"unknown or misplaced directive '.{name}'", start)
        return _free_form(tokens, name)
    while not tokens.accept(";"):
        if tokens.token in ("{", "}", ""):
            tokens.expected(f"';' after .{name}")
        args.append(_word(tokens))
    return Directive(name, tuple(args), label)
