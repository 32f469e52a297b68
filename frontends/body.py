"""A function's body as a flat list of statements over registers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from xdsl.ir import Operation

from ..dialects import ptx
from ..dialects.mnemonics import parse_mnemonic
from ..dialects.ptx.form import Form, has_destination, make_form
from ..dialects.ptx.grammar import GrammarError, OperandParser, Tokens
from ..dialects.ptx.operands import In, Leaf, Operand, Out
from ..dialects.ptx.position import at_statement
from ..dialects.ptx.table import SPECIAL_REGISTER, Destination, rule_for
from . import declarations
from .scopes import MAX_DEPTH, Names, Register, Scope

MAX_TARGETS = 1 << 20
"""Of all the branch tables of a module, counted where each is declared and where it is used."""

_NAME = r"(?:[A-Za-z][\w$]*+|[_$%][\w$]++)"
_STATEMENT = re.compile(
    rf"""\s*(?:
        (?P<label>{_NAME})\s*:(?!:)
      | (?P<instruction>(?:@\s*+(?P<negated>!?)\s*+(?P<guard>{_NAME})\s*)?
        (?P<mnemonic>[A-Za-z_]\w*+(?:\s*+\.\w+(?:::\w+)*)*+)(?P<operands>[^;]*+));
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

    @property
    def registers(self) -> list[Register]:
        return self.reads + self.writes


@dataclass(slots=True)
class Branch:
    """`bra`, or with an index, `brx.idx`."""

    targets: list[str]
    flags: list[str]
    guard: Register | None
    index: Register | None
    at: ptx.PositionAttr

    @property
    def registers(self) -> list[Register]:
        return [register for register in (self.guard, self.index) if register]


Statement = Instruction | Branch | Operation
"""Labels, variables and directives are already ops."""


@dataclass
class Body:
    inputs: list[Register] = field(default_factory=list[Register])
    statements: list[Statement] = field(default_factory=list[Statement])


_KnownForm = tuple[Form, tuple[int, ...], tuple[int, ...]]
"""A form, and which of the registers in the instruction's text it reads and writes."""


@dataclass
class ModuleState:
    """What the functions of one module share."""

    line_of: Callable[[int], int]
    newer: bool
    """Its version is above those we know, so unknown words may be right."""
    scope: Scope = field(default_factory=lambda: Scope(None, Names()))
    forms: dict[object, _KnownForm] = field(default_factory=dict[object, _KnownForm])
    """By an instruction's text with its registers left out."""
    unresolved: dict[tuple[str, Scope], int] = field(default_factory=dict[tuple[str, Scope], int])
    """Names that must turn out to be labels, or symbols that the module declares later."""
    edges: int = 0
    """Of its indirect branches so far."""


class BodyParser:
    def __init__(self, text: str, module: ModuleState):
        self.text = text
        self.module = module
        self.registers, self.symbols = Names(), Names()
        self.scope = Scope(module.scope, self.registers)
        self.body = Body()
        self.carry = Register("cc.cf", ptx.CARRY)
        self.outputs: list[Register] = []
        self.count = 0
        self.branches: list[tuple[Branch, Scope, int]] = []

    def parse(
        self, start: int, params: tuple[ptx.Variable, ...], returns: tuple[ptx.Variable, ...]
    ) -> int:
        """From after the opening brace to after the closing one, which is returned."""
        for group, registers in ((params, self.body.inputs), (returns, self.outputs)):
            for param in group:
                if param.space == "reg":
                    self.scope.declare_registers(param, None, start)
                    found = self.scope.bindings[param.name]
                    assert not isinstance(found, ptx.Symbol)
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
                if self.scope.parent is self.module.scope:
                    break
                self.scope = self.scope.parent
            elif kind == "registers":
                for name in match["registers"].replace(",", " ").split():
                    variable = ptx.Variable(name, "reg", match["type"])
                    self.scope.declare_registers(variable, None, match.start("registers"))
            else:
                position = self._declaration(Tokens(text, position))
        self._resolve_branches()
        # What runs if control reaches the closing brace.
        form = make_form("ret", (), None, len(self.outputs))
        self.body.statements.append(Instruction(form, self.outputs, [], ptx.NOWHERE))
        return position

    def _at(self, offset: int) -> ptx.PositionAttr:
        self.count += 1
        return at_statement(self.module.line_of(offset), self.count)

    def _symbol(self, name: str) -> str:
        """A name for a local symbol that hides neither another nor one of the module's."""
        unique = self.symbols.unique(name)
        while unique in self.module.scope.bindings:
            unique = self.symbols.unique(name)
        return unique

    def _declaration(self, tokens: Tokens) -> int:
        if not declarations.starts_directive(tokens):
            if ";" not in self.text[tokens.start :]:
                cause = "the file ends inside a function, as if truncated"
                raise GrammarError(cause, min(tokens.start, len(self.text) - 1))
            tokens.expected("an instruction, a label or a declaration")
        if tokens.token in (".entry", ".func", ".visible", ".version"):
            tokens.fail(f"'{tokens.token}' inside a function; a '}}' is missing before it")
        if not (declarations.starts_variable(tokens) or tokens.token in declarations.LINKAGES):
            note = declarations.directive(tokens, self.module.newer)
            self.body.statements.append(ptx.DirectiveOp.of(note))
            return tokens.consumed
        for variable, count, offset in declarations.variables(tokens, "", self.module.newer):
            if variable.space == "reg":
                self.scope.declare_registers(variable, count, offset)
            else:
                self.scope.declare(variable.name, count, partial(self._variable, variable), offset)
        return tokens.consumed

    def _variable(self, variable: ptx.Variable, name: str) -> ptx.Symbol:
        name = self._symbol(name)
        self.body.statements.append(ptx.VarOp(replace(variable, name=name)))
        return ptx.Symbol(name)

    def _label(self, name: str, offset: int, end: int) -> int:
        if name in self.scope.labels:
            raise GrammarError(f"the label '{name}' is already defined", offset)
        tokens = Tokens(self.text, end)
        if tokens.accept(".branchtargets"):
            self.scope.tables[name] = self._counted(_branch_targets(tokens), offset)
            return tokens.consumed
        unique = self._symbol(name)
        if tokens.token in (".callprototype", ".calltargets"):
            self.scope.bindings[name] = ptx.Symbol(unique)
            note = declarations.directive(tokens, self.module.newer, unique)
            self.body.statements.append(ptx.DirectiveOp.of(note))
            return tokens.consumed
        self.scope.labels[name] = unique
        self.body.statements.append(ptx.LabelOp.of(unique, self._at(offset)))
        return end

    def _counted(self, targets: list[str], offset: int) -> list[str]:
        self.module.edges += len(targets)
        if self.module.edges > MAX_TARGETS:
            raise GrammarError(f"the branch tables have more than {MAX_TARGETS} labels", offset)
        return targets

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
        if mnemonic.startswith(("bra", "brx")) and mnemonic[3:4].strip() in ("", "."):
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
            elif parts[index][0] != "%" or not SPECIAL_REGISTER.fullmatch(parts[index], 1):
                shareable = False
        when = not negated if guard else None
        key = (mnemonic, when, *parts)
        known = self.module.forms.get(key)
        if known is None:
            known = self._form(match, when, registers)
            # These forms also depend on which registers are the same one, or on the function.
            tied = known[0].rule.destination in (Destination.TIED, Destination.UNKNOWN)
            if shareable and not tied and known[0].opcode != "ret":
                self.module.forms[key] = known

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
    ) -> _KnownForm:
        """Parses the operands in full. Registers are counted in the order of the text."""
        mnemonic = "".join(match["mnemonic"].split())
        opcode = parse_mnemonic(mnemonic).opcode
        rule = rule_for(mnemonic)
        slots = itertools.count()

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
                    self.module.unresolved.setdefault((name, self.scope), offset)
                return ptx.Symbol(name)
            special = name[1:] + (tokens.advance() if suffix in _COMPONENTS else "")
            # A newer PTX may have more special registers, but none is named like a compiler's.
            plausible = self.module.newer and len(name.rstrip("0123456789")) > 4
            if not SPECIAL_REGISTER.fullmatch(special) and not (plausible and opcode == "mov"):
                raise GrammarError(f"undeclared register '{name}'", offset)
            return ptx.Special(special)

        args = OperandParser(self.text, *match.span(6), resolve, opcode == "call").operands()
        if next(slots) != len(registers):
            raise GrammarError("cannot tell the operands apart", match.start(6))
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
        targets = self.scope.table(target) if index else [target]
        if not targets:
            raise GrammarError(f"there is no .branchtargets named '{target}' above", offset)
        flags = ["uni"] * (".uni" in match["mnemonic"]) + ["not"] * bool(match["negated"])
        branch = Branch(
            self._counted(targets, offset) if index else targets, flags, guard, index, at
        )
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


def _branch_targets(tokens: Tokens) -> list[str]:
    """`L<3>` stands for L0, L1 and L2."""
    targets: list[str] = []
    while not targets or tokens.accept(","):
        name = tokens.name()
        if not tokens.accept("<"):
            targets.append(name)
            continue
        if not 0 < (count := tokens.literal_integer()) <= MAX_TARGETS - len(targets):
            tokens.fail(f"a branch table must have from 1 to {MAX_TARGETS} labels")
        tokens.expect(">")
        targets += [f"{name}{index}" for index in range(count)]
    tokens.expect(";")
    return targets
