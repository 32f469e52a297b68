"""A function's body as a flat list of statements over registers."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from xdsl.ir import Operation

from ..dialects import ptx
from ..dialects.ptx.form import Form, has_destination, make_form
from ..dialects.ptx.grammar import GrammarError, OperandParser, Tokens
from ..dialects.ptx.operands import In, Leaf, Operand, Out
from ..dialects.ptx.position import at_statement
from ..dialects.ptx.table import SPECIAL_REGISTER, Destination, rule_for
from . import declarations
from .scopes import MAX_DEPTH, Names, Register, Scope

_NAME = r"[A-Za-z_$%][\w$]*"
_STATEMENT = re.compile(
    rf"""\s*(?:
        (?P<label>{_NAME})\s*:(?!:)
      | (?P<instruction>(?:@\s*(?P<negated>!?)\s*(?P<guard>{_NAME})\s*)?
        (?P<mnemonic>[A-Za-z_]\w*(?:\s*\.\w+(?:::\w+)*)*+)(?P<operands>[^;]*+));
      | (?P<open>\{{) | (?P<close>\}})
      | \.reg\s*\.(?P<type>\w+)\s+(?P<registers>{_NAME}(?:\s*,\s*{_NAME})*)\s*;
      | (?P<other>)
    )""",
    re.VERBOSE | re.ASCII,
)
_OPERAND_NAME = re.compile(r"(?<![\w.$])([A-Za-z][\w$]*|[_$%][\w$]+)(\.\w+)?", re.ASCII)
_COMPONENTS = {f".{name}": index % 4 for index, name in enumerate("xyzwrgba")}


@dataclass(slots=True)
class Instruction:
    form: Form
    reads: list[Register]
    writes: list[Register]
    at: ptx.PositionAttr


@dataclass(slots=True)
class Branch:
    """`bra`, or with an index, `brx.idx`."""

    targets: list[str]
    flags: list[str]
    guard: Register | None
    index: Register | None
    at: ptx.PositionAttr


Statement = Instruction | Branch | Operation
"""Labels, variables and directives are already ops."""


@dataclass
class Body:
    inputs: list[Register] = field(default_factory=list[Register])
    statements: list[Statement] = field(default_factory=list[Statement])


class BodyParser:
    def __init__(
        self,
        text: str,
        line_of: Callable[[int], int],
        module: Scope,
        forms: dict[object, tuple[Form, tuple[int, ...], tuple[int, ...]]],
        newer_than_known: bool,
    ):
        self.text = text
        self.line_of = line_of
        self.module = module
        self.forms = forms
        """By an instruction's text with its registers left out: its form, reads and writes."""
        self.newer_than_known = newer_than_known
        self.registers, self.symbols = Names(), Names()
        self.scope = Scope(module, self.registers)
        self.body = Body()
        self.carry = Register("cc.cf", ptx.CARRY)
        self.outputs: list[Register] = []
        self.count = 0
        self.tables: dict[str, list[str]] = {}
        self.branches: list[tuple[Branch, Scope, int]] = []
        self.unresolved: list[tuple[str, Scope, int]] = []
        """Names that must turn out to be labels, or symbols that the module declares later."""

    def parse(
        self, start: int, params: tuple[ptx.Variable, ...], returns: tuple[ptx.Variable, ...]
    ) -> int:
        """From after the opening brace to after the closing one, which is returned."""
        for group, registers in ((params, self.body.inputs), (returns, self.outputs)):
            for param in group:
                if param.space == "reg":
                    found = self._declare_register(param, None, start)
                    registers += found if isinstance(found, tuple) else (found,)
                else:
                    self.scope.bindings[param.name] = ptx.Symbol(self.symbols.unique(param.name))
        position, text = start, self.text
        while True:
            match = _STATEMENT.match(text, position)
            assert match is not None
            position = match.end()
            kind = match.lastgroup
            if kind == "instruction":
                self._instruction(match)
            elif kind == "label":
                position = self._label(match["label"], match.start("label"), position)
            elif kind == "open":
                self.scope = Scope(self.scope, self.registers)
                if self.scope.depth > MAX_DEPTH:
                    raise GrammarError(f"scopes nested more than {MAX_DEPTH} deep", position - 1)
            elif kind == "close":
                assert self.scope.parent is not None
                if self.scope.parent is self.module:
                    break
                self.scope = self.scope.parent
            elif kind == "registers":
                for name in match["registers"].replace(",", " ").split():
                    variable = ptx.Variable(name, "reg", match["type"])
                    self._declare_register(variable, None, match.start("registers"))
            else:
                position = self._declaration(Tokens(text, position))
        self._resolve_branches()
        # What runs if control reaches the closing brace.
        form = make_form("ret", (), None, len(self.outputs))
        self.body.statements.append(Instruction(form, self.outputs, [], ptx.NOWHERE))
        return position

    def _at(self, offset: int) -> ptx.PositionAttr:
        self.count += 1
        return at_statement(self.line_of(offset), self.count)

    def _symbol(self, name: str) -> str:
        """A name for a local symbol that hides neither another nor one of the module's."""
        unique = self.symbols.unique(name)
        while unique in self.module.bindings:
            unique = self.symbols.unique(name)
        return unique

    def _declare_register(
        self, variable: ptx.Variable, count: int | None, offset: int
    ) -> Register | tuple[Register, ...]:
        register_type = ptx.REGISTER_TYPES.get(ptx.TYPE_BITS.get(variable.type, 0))
        if register_type is None or variable.dims:
            what = "an array" if variable.dims else f"of type .{variable.type}"
            raise GrammarError(f"a register cannot be {what}", offset)
        if count is not None:
            self.scope.ranges[variable.name] = (count, register_type, variable.vector)
            return ()
        if variable.name in self.scope.bindings:
            raise GrammarError(f"'{variable.name}' is already declared", offset)
        return self.scope.declare_register(variable.name, register_type, variable.vector)

    def _declaration(self, tokens: Tokens) -> int:
        if not tokens.token.startswith("."):
            if ";" not in self.text[tokens.start :]:
                cause = "the file ends inside a function, as if truncated"
                raise GrammarError(cause, min(tokens.start, len(self.text) - 1))
            tokens.expected("an instruction, a label or a declaration")
        if tokens.token in (".entry", ".func", ".visible", ".version"):
            tokens.fail(f"'{tokens.token}' inside a function; a '}}' is missing before it")
        if not (declarations.starts_variable(tokens) or tokens.token in declarations.LINKAGES):
            self.body.statements.append(ptx.DirectiveOp.of(declarations.directive(tokens)))
            return tokens.consumed
        for declared, count, offset in declarations.variables(tokens):
            if declared.space == "reg":
                self._declare_register(declared, count, offset)
                continue
            for variable in declarations.expanded(declared, count, offset):
                name = self._symbol(variable.name)
                self.scope.bindings[variable.name] = ptx.Symbol(name)
                self.body.statements.append(ptx.VarOp(replace(variable, name=name)))
        return tokens.consumed

    def _label(self, name: str, offset: int, end: int) -> int:
        if name in self.scope.labels:
            raise GrammarError(f"the label '{name}' is already defined", offset)
        tokens = Tokens(self.text, end)
        if tokens.token == ".branchtargets":
            targets = declarations.directive(tokens).args
            self.tables[name] = _expand_targets([str(t) for t in targets if t != ","], offset)
            return tokens.consumed
        unique = self._symbol(name)
        if tokens.token in (".callprototype", ".calltargets"):
            self.scope.bindings[name] = ptx.Symbol(unique)
            self.body.statements.append(ptx.DirectiveOp.of(declarations.directive(tokens, unique)))
            return tokens.consumed
        self.scope.labels[name] = unique
        self.body.statements.append(ptx.LabelOp.of(unique, self._at(offset)))
        return end

    def _register(self, name: str, offset: int, predicate: bool) -> Register:
        found = self.scope.lookup(name)
        if not isinstance(found, Register):
            raise GrammarError(f"undeclared register '{name}'", offset)
        if predicate and found.type != ptx.REGISTER_TYPES[1]:
            raise GrammarError(f"the guard '{name}' is not a predicate", offset)
        return found

    def _instruction(self, match: re.Match[str]) -> None:
        negated, guard_name, mnemonic, operands = match.group(3, 4, 5, 6)
        at = self._at(match.start(2))
        guard = self._register(guard_name, match.start(4), True) if guard_name else None
        if mnemonic.startswith(("bra", "brx")) and mnemonic[3:4] in ("", ".", " "):
            self._branch(match, guard, at)
            return

        registers: list[Register] = []
        parts = _OPERAND_NAME.split(operands)
        bound, lookup = self.scope.bindings.get, self.scope.lookup
        shareable = True
        for index in range(1, len(parts), 3):
            found = bound(parts[index]) or lookup(parts[index])
            if type(found) is Register:
                registers.append(found)
                parts[index] = "\0"
            elif isinstance(found, tuple):
                registers += _components(found, parts[index + 1])
                parts[index] = "\1" * len(found)
            elif isinstance(found, ptx.Symbol):
                parts[index] = f"\2{found.name}"
            elif not SPECIAL_REGISTER.fullmatch(parts[index], 1):
                shareable = False
        when = not negated if guard else None
        key = (mnemonic, when, *parts)
        known = self.forms.get(key)
        if known is None:
            known = self._form(match, when, registers)
            # These forms also depend on which registers are the same one, or on the function.
            tied = known[0].rule.destination in (Destination.TIED, Destination.UNKNOWN)
            if shareable and not tied and known[0].opcode != "ret":
                self.forms[key] = known

        form = known[0]
        reads = [registers[slot] for slot in known[1]]
        writes = [registers[slot] for slot in known[2]]
        if form.implicit:
            reads += self.outputs if form.opcode == "ret" else [self.carry]
        if form.rule.writes_carry:
            writes.append(self.carry)
        if guard:
            reads.append(guard)
            reads += [writes[result] for result, old in form.ties.items() if old > form.guard_index]
        self.body.statements.append(Instruction(form, reads, writes, at))

    def _form(
        self, match: re.Match[str], when: bool | None, registers: list[Register]
    ) -> tuple[Form, tuple[int, ...], tuple[int, ...]]:
        """Parses the operands in full. Registers are counted in the order of the text."""
        mnemonic = "".join(match["mnemonic"].split())
        opcode, *modifiers = mnemonic.split(".")
        rule = rule_for(opcode, tuple(modifiers))
        slots = iter(range(len(registers)))

        def resolve(tokens: Tokens) -> Operand:
            offset, name = tokens.start, tokens.name()
            found = self.scope.lookup(name)
            suffix = tokens.token if tokens.start == tokens.consumed else ""
            if isinstance(found, Register):
                return In(next(slots))
            if isinstance(found, tuple):
                if suffix not in _COMPONENTS:
                    return ptx.Vector(tuple(In(next(slots)) for _ in found))
                if not _components(found, tokens.advance()):
                    raise GrammarError(f"'{name}' has no component {suffix}", offset)
                return In(next(slots))
            if found is not None:
                return found
            if name[0] != "%":
                if rule.destination is not Destination.UNKNOWN:
                    self.unresolved.append((name, self.scope, offset))
                return ptx.Symbol(name)
            special = name[1:] + (tokens.advance() if suffix in _COMPONENTS else "")
            # A newer PTX may have more special registers, but none is named like a compiler's.
            plausible = self.newer_than_known and len(name.rstrip("0123456789")) > 4
            if not SPECIAL_REGISTER.fullmatch(special) and not (plausible and opcode == "mov"):
                raise GrammarError(f"undeclared register '{name}'", offset)
            return ptx.Special(special)

        args = OperandParser(self.text, *match.span(6), resolve, opcode == "call").operands()
        reads: list[int] = []
        writes: list[int] = []
        ties: dict[Register, Operand] = {}

        def read(leaf: Leaf) -> Operand:
            if not isinstance(leaf, In):
                return leaf
            reads.append(leaf.index)
            return In(len(reads) - 1)

        def write(leaf: Leaf) -> Operand:
            if not isinstance(leaf, In):
                return leaf
            writes.append(leaf.index)
            return Out(len(writes) - 1)

        def tie(leaf: Leaf) -> Operand:
            if not isinstance(leaf, In):
                return leaf
            if registers[leaf.index] not in ties:
                ties[registers[leaf.index]] = ptx.Tied(read(leaf), write(leaf))
            return ties[registers[leaf.index]]

        roles = [tie if rule.destination is Destination.UNKNOWN else read] * len(args)
        if has_destination(rule, args):
            roles[0] = tie if rule.destination is Destination.TIED else write
        args = tuple(ptx.substitute(arg, role) for arg, role in zip(args, roles, strict=True))
        implicit = len(self.outputs) if opcode == "ret" else int(rule.reads_carry)
        form = make_form(mnemonic, args, when, implicit)
        if form.fault:
            raise GrammarError(form.fault, match.start("mnemonic"))
        return form, tuple(reads), tuple(writes)

    def _branch(self, match: re.Match[str], guard: Register | None, at: ptx.PositionAttr) -> None:
        tokens = Tokens(self.text, *match.span("operands"))
        index = None
        if match["mnemonic"].startswith("brx"):
            index = self._register(tokens.token, tokens.start, False)
            tokens.advance()
            tokens.expect(",")
        offset, target = tokens.start, tokens.name()
        if tokens.token:
            tokens.expected("';'")
        if index and target not in self.tables:
            raise GrammarError(f"there is no .branchtargets named '{target}' above", offset)
        flags = ["uni"] * (".uni" in match["mnemonic"]) + ["not"] * bool(match["negated"])
        branch = Branch(self.tables[target] if index else [target], flags, guard, index, at)
        self.branches.append((branch, self.scope, offset))
        self.body.statements.append(branch)

    def _resolve_branches(self) -> None:
        for branch, scope, offset in self.branches:
            found = [scope.label(name) for name in branch.targets]
            if None in found:
                missing = branch.targets[found.index(None)]
                raise GrammarError(f"there is no label '{missing}'", offset)
            branch.targets = [name for name in found if name]


def _components(vector: tuple[Register, ...], suffix: str | None) -> tuple[Register, ...]:
    index = _COMPONENTS.get(suffix or "")
    return vector if index is None else vector[index : index + 1]


def _expand_targets(words: list[str], offset: int) -> list[str]:
    """`L<3>` stands for L0, L1 and L2."""
    targets: list[str] = []
    for name, count in re.findall(r"([^\s<>]+)(?: < (\d{1,5}) >)?", " ".join(words)):
        targets += [f"{name}{index}" for index in range(int(count))] if count else [name]
    if not targets:
        raise GrammarError(".branchtargets needs a label", offset)
    return targets
