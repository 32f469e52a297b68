"""PTX modules to the ptx dialect."""

import re
from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, Region
from xdsl.utils.frontend import Frontend

from ..dialects import ptx
from ..dialects.bulk import collector_paused, keep_until_exit
from ..dialects.diagnostics import PtxError, set_source_file, without_traceback
from ..dialects.ptx.grammar import GrammarError, Tokens
from . import declarations, source
from .body import BodyParser
from .scopes import Names, Scope
from .ssa import build_region

NEWEST_KNOWN = (9, 0)


class _Lines:
    """Line numbers for offsets that never decrease."""

    def __init__(self, text: str):
        self.text, self.offset, self.line = text, 0, 1

    def __call__(self, offset: int) -> int:
        self.line += self.text.count("\n", self.offset, offset)
        self.offset = offset
        return self.line


class _ModuleParser:
    def __init__(self, tokens: Tokens, line_of: _Lines):
        self.tokens = tokens
        self.line_of = line_of
        self.scope = Scope(None, Names())
        self.forms: dict[object, tuple[ptx.Form, tuple[int, ...], tuple[int, ...]]] = {}
        self.unresolved: list[tuple[str, Scope, int]] = []
        self.header = self._header()

    def _header(self) -> ptx.Header:
        tokens = self.tokens
        tokens.expect(".version")
        if not re.fullmatch(r"\d{1,3}\.\d{1,3}", tokens.token):
            tokens.expected("a version such as 8.5")
        version = tokens.advance()
        tokens.expect(".target")
        target = [tokens.name()]
        while tokens.accept(",") or tokens.accept(".target"):
            target.append(tokens.name())
        size = tokens.literal_integer() if tokens.accept(".address_size") else 0
        return ptx.Header(version, tuple(target), size)

    def parse(self) -> ptx.ModuleOp:
        ops: list[Operation] = []
        while (tokens := self.tokens).token not in ("", ".version"):
            linkage = tokens.advance()[1:] if tokens.token in declarations.LINKAGES else ""
            if tokens.token in (".entry", ".func"):
                ops.append(self._function(linkage))
            elif linkage or declarations.starts_variable(tokens) or tokens.token == ".align":
                for declared, count, offset in declarations.variables(tokens, linkage):
                    if declared.space == "reg":
                        raise GrammarError("registers outside a function are not supported", offset)
                    for variable in declarations.expanded(declared, count, offset):
                        self.scope.bindings[variable.name] = ptx.Symbol(variable.name)
                        ops.append(ptx.VarOp(variable))
            elif tokens.token.startswith("."):
                ops.append(ptx.DirectiveOp.of(declarations.directive(tokens)))
            elif not (tokens.accept(";") or tokens.accept("\0")):
                tokens.expected("a directive, a variable or a function")
        for name, scope, offset in self.unresolved:
            if name not in self.scope.bindings and not scope.label(name):
                raise GrammarError(f"undeclared register or variable '{name}'", offset)
        return ptx.ModuleOp(self.header, Region(Block(ops)))

    def _function(self, linkage: str) -> ptx.FuncOp:
        tokens = self.tokens
        at = ptx.PositionAttr(ptx.Position(self.line_of(tokens.start)))
        kind = tokens.advance()[1:]
        attribute = declarations.attribute(tokens) if tokens.accept(".attribute") else ""
        returns = declarations.parameters(tokens)
        name = tokens.name()
        params = declarations.parameters(tokens)
        directives = declarations.function_directives(tokens)
        self.scope.bindings[name] = ptx.Symbol(name)
        region = Region()
        if tokens.token == "{":
            newer = tuple(map(int, self.header.version.split("."))) > NEWEST_KNOWN
            parser = BodyParser(tokens.text, self.line_of, self.scope, self.forms, newer)
            self.tokens = Tokens(tokens.text, parser.parse(tokens.end, params, returns))
            self.unresolved += parser.unresolved
            region = build_region(parser.body)
        elif not tokens.accept(";") and not tokens.token.startswith("."):
            tokens.expected("a function body or ';'")
        signature = ptx.Signature(name, kind, linkage, attribute, directives)
        return ptx.FuncOp(signature, params, returns, region, at)


def lift(text: str, name: str = "<input>") -> builtin.ModuleOp:
    """One `ptx.module` for each module in `text`. `name` is the file to blame in errors."""
    text = source.normalised(text)
    modules: list[Operation] = []
    try:
        with collector_paused():
            tokens, line_of = Tokens(source.code(text)), _Lines(text)
            while tokens.token:
                parser = _ModuleParser(tokens, line_of)
                modules.append(parser.parse())
                tokens = parser.tokens
    except GrammarError as error:
        line = text.count("\n", 0, error.offset) + 1
        column = error.offset - text.rfind("\n", 0, error.offset)
        raise PtxError(error.message, name, line, column) from None
    result = builtin.ModuleOp(modules)
    set_source_file(result, name)
    return result


@dataclass(frozen=True)
class PtxFrontend(Frontend):
    name = "ptx"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> builtin.ModuleOp:
        with without_traceback(), collector_paused():
            module = lift(source.read(input, input_name), input_name)
            keep_until_exit()
        return module
