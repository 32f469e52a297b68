"""PTX modules to the ptx dialect."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, Region
from xdsl.utils.frontend import Frontend

from ..dialects import ptx
from ..dialects.bulk import collector_paused, keep_until_exit
from ..dialects.diagnostics import set_source_file, without_traceback
from ..dialects.ptx.grammar import GrammarError, Tokens
from . import declarations, source
from .body import Body, BodyParser, ModuleState
from .outline import only_kernel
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
        self.header = self._header()
        newer = tuple(map(int, self.header.version.split("."))) > NEWEST_KNOWN
        self.state = ModuleState(line_of, newer)
        self.ops: list[Operation] = []
        self.has_registers = False

    def _header(self) -> ptx.Header:
        tokens = self.tokens
        tokens.expect(".version")
        if not re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}", tokens.token):
            tokens.expected("a version such as 8.5")
        version = tokens.advance()
        tokens.expect(".target")
        target = [tokens.name()]
        while tokens.accept(",") or tokens.accept(".target"):
            target.append(tokens.name())
        size = tokens.literal_integer() if tokens.accept(".address_size") else 0
        return ptx.Header(version, tuple(target), size)

    def parse(self) -> ptx.ModuleOp:
        tokens, scope, newer = self.tokens, self.state.scope, self.state.newer
        while tokens.token not in ("", ".version"):
            linkage = tokens.advance()[1:] if tokens.token in declarations.LINKAGES else ""
            if tokens.token in (".entry", ".func"):
                self.ops.append(self._function(linkage))
            elif linkage or declarations.starts_variable(tokens):
                for variable, count, offset in declarations.variables(tokens, linkage, newer):
                    if variable.space == "reg":
                        scope.declare_registers(variable, count, offset)
                        self.has_registers = True
                    else:
                        scope.declare(
                            variable.name, count, partial(self._variable, variable), offset
                        )
            elif declarations.starts_directive(tokens):
                self.ops.append(ptx.DirectiveOp.of(declarations.directive(tokens, newer)))
            elif not (tokens.accept(";") or tokens.accept("\0")):
                tokens.expected("a directive, a variable or a function")
        for (name, inner), offset in self.state.unresolved.items():
            if not isinstance(scope.lookup(name), ptx.Symbol) and not inner.label(name):
                raise GrammarError(f"undeclared register or variable '{name}'", offset)
        return ptx.ModuleOp(self.header, Region(Block(self.ops)))

    def _variable(self, variable: ptx.Variable, name: str) -> ptx.Symbol:
        # A member of a range exists only once it is named, which an address in here may do.
        for mentioned in re.findall(r"[A-Za-z_$%][\w$]*", str(variable.initialiser)):
            self.state.scope.lookup(mentioned)
        self.ops.append(ptx.VarOp(replace(variable, name=name)))
        return ptx.Symbol(name)

    def _function(self, linkage: str) -> ptx.FuncOp:
        tokens, state = self.tokens, self.state
        start = tokens.start
        at = ptx.PositionAttr(ptx.Position(state.line_of(start)))
        kind = tokens.advance()[1:]
        attribute = declarations.attribute(tokens) if tokens.accept(".attribute") else ""
        returns = declarations.parameters(tokens, state.newer)
        name = tokens.name()
        params = declarations.parameters(tokens, state.newer)
        directives = declarations.function_directives(tokens)
        state.scope.bindings[name] = ptx.Symbol(name)
        region = Region()
        if tokens.token == "{":
            parser = BodyParser(tokens.text, state)
            tokens.skip_to(parser.parse(tokens.end, params, returns))
            # Each kernel starts afresh, so its share of the module's registers is its own.
            if self.has_registers and kind != "entry" and self._uses_module_register(parser.body):
                cause = "registers declared outside functions are supported only in kernels"
                raise GrammarError(f"{cause}, and '{name}' is a .func", start)
            region = build_region(parser.body)
        elif not tokens.accept(";") and not tokens.token.startswith("."):
            tokens.expected("a function body or ';'")
        signature = ptx.Signature(name, kind, linkage, attribute, directives)
        return ptx.FuncOp(signature, params, returns, region, at)

    def _uses_module_register(self, body: Body) -> bool:
        outer = {
            register
            for binding in self.state.scope.bindings.values()
            for register in (binding if isinstance(binding, tuple) else (binding,))
        }
        return any(
            not outer.isdisjoint(s.registers)
            for s in body.statements
            if not isinstance(s, Operation)
        )


def lift(text: str, name: str = "<input>") -> builtin.ModuleOp:
    """One `ptx.module` for each module in `text`. `name` is the file to blame in errors."""
    text = source.normalised(text)
    modules: list[Operation] = []
    with source.located(text, name), collector_paused():
        tokens, line_of = Tokens(source.code_to_lift(text)), _Lines(text)
        while tokens.token:
            modules.append(_ModuleParser(tokens, line_of).parse())
    result = builtin.ModuleOp(modules)
    set_source_file(result, name)
    return result


@dataclass(frozen=True)
class PtxFrontend(Frontend):
    """Reads PTX or a binary that holds some: all of it, or with `entry` one kernel."""

    name = "ptx"

    entry: str | None = None

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> builtin.ModuleOp:
        with without_traceback(), collector_paused():
            text, is_binary = source.read(input, input_name)
            if self.entry is not None:
                text = only_kernel(text, input_name, self.entry, keep_lines=not is_binary)
            module = lift(text, input_name)
            keep_until_exit()
        return module


def frontend_for(suffix: str) -> type[PtxFrontend]:
    """Return the frontend under another name, as `xdsl-opt` looks for one named like the suffix."""
    return type(PtxFrontend.__name__, (PtxFrontend,), {"name": suffix})
