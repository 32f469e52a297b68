"""Forms: what like instructions share, which is all but their registers and position."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import itemgetter

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..mnemonics import parse_mnemonic
from .grammar import GrammarError, OperandParser, Tokens, is_name
from .operands import (
    Address,
    Group,
    In,
    Leaf,
    Operand,
    Out,
    Pair,
    Selected,
    Sink,
    Special,
    Symbol,
    Tied,
    Vector,
    items,
    leaves,
    spell,
    substitute,
)
from .table import Destination, Effect, Rule, is_volatile_register, op_name, rule_for


@dataclass(frozen=True)
class Form:
    """
    The op's operands are: the registers that `args` reads; then `implicit` ones (the carry flag, or
    what `ret` returns); then, if guarded, the predicate and the old value of each untied result.
    Its results are the registers that `args` writes, then the carry flag.
    """

    mnemonic: str
    """The opcode and its modifiers: `ld.global.v4.u32`."""
    args: tuple[Operand, ...]
    guard: bool | None = None
    """The value of the predicate for which the instruction runs; None if it has no guard."""
    implicit: int = 0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.mnemonic, self.args, self.guard, self.implicit))

    @cached_property
    def opcode(self) -> str:
        return parse_mnemonic(self.mnemonic).opcode

    @cached_property
    def op_name(self) -> str:
        return op_name(self.opcode)

    @cached_property
    def modifiers(self) -> tuple[str, ...]:
        return parse_mnemonic(self.mnemonic).modifiers

    @cached_property
    def types(self) -> tuple[str, ...]:
        return parse_mnemonic(self.mnemonic).types

    @cached_property
    def space(self) -> str | None:
        return parse_mnemonic(self.mnemonic).space

    @cached_property
    def rule(self) -> Rule:
        return rule_for(self.mnemonic)

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return tuple(leaves(*self.args))

    @cached_property
    def effects(self) -> Effect:
        if any(isinstance(x, Special) and is_volatile_register(x.name) for x in self.leaves):
            return self.rule.effects | Effect.ORDER
        return self.rule.effects

    @cached_property
    def is_pure(self) -> bool:
        """Whether it has no effects. Testing a `Flag` would be a call into Python."""
        return not self.effects

    @cached_property
    def writes_memory(self) -> bool:
        return Effect.WRITE in self.effects

    @cached_property
    def resolve(self) -> Callable[[tuple[Operand, ...]], tuple[Operand, ...]]:
        """A function that puts an op's results and operands, given in that order, into `args`."""
        results = self.result_count

        def picker(args: tuple[Operand, ...]) -> Callable[..., tuple[Operand, ...]] | None:
            """Several registers are picked without a call into Python."""
            slots = [x.index + results * isinstance(x, In) for x in args if isinstance(x, In | Out)]
            return itemgetter(*slots) if len(slots) == len(args) > 1 else None

        def resolver(arg: Operand) -> Callable[[tuple[Operand, ...]], Operand]:
            if isinstance(arg, In | Out):
                return itemgetter(arg.index + results * isinstance(arg, In))
            if not any(isinstance(leaf, In | Out) for leaf in leaves(arg)):
                return lambda _: arg
            if isinstance(arg, Vector) and (pick := picker(arg.items)):
                return lambda values: Vector(pick(values))
            if isinstance(arg, Vector):
                members = list(map(resolver, arg.items))
                return lambda values: Vector(tuple([get(values) for get in members]))
            getters = {leaf: resolver(leaf) for leaf in leaves(arg)}
            return lambda values: substitute(arg, lambda leaf: getters[leaf](values))

        if pick := picker(self.args):
            return pick
        resolvers = list(map(resolver, self.args))
        return lambda values: tuple([get(values) for get in resolvers])

    @cached_property
    def has_destination(self) -> bool:
        return has_destination(self.rule, self.args)

    @cached_property
    def reads(self) -> int:
        return len({leaf for leaf in self.leaves if isinstance(leaf, In)})

    @cached_property
    def writes(self) -> int:
        return len({leaf for leaf in self.leaves if isinstance(leaf, Out)})

    @cached_property
    def result_count(self) -> int:
        return self.writes + self.rule.writes_carry

    @cached_property
    def _explicit_ties(self) -> dict[int, int]:
        # A tie's leaves are adjacent, and only these rules have ties.
        if self.rule.destination not in (Destination.TIED, Destination.UNKNOWN):
            return {}
        return {
            new.index: old.index
            for old, new in zip(self.leaves, self.leaves[1:], strict=False)
            if isinstance(old, In) and isinstance(new, Out)
        }

    @cached_property
    def ties(self) -> dict[int, int]:
        """For each result that must share a register with an operand, that operand's index."""
        ties = dict(self._explicit_ties)
        if self.guard is not None:
            untied = [index for index in range(self.result_count) if index not in ties]
            ties |= {index: self.guard_index + 1 + n for n, index in enumerate(untied)}
        return ties

    @cached_property
    def guard_index(self) -> int:
        return self.reads + self.implicit

    @cached_property
    def operand_count(self) -> int:
        if self.guard is None:
            return self.guard_index
        return self.guard_index + 1 + self.result_count - len(self._explicit_ties)

    @cached_property
    def fault(self) -> str | None:
        """Why the table does not allow this form, if it does not."""
        rule = self.rule
        if len(self.args) < rule.least_operands:
            found = len(self.args)
            return f"'{self.opcode}' takes at least {rule.least_operands} operands, found {found}"
        if rule.reads_carry != self.implicit and self.opcode != "ret":
            return f"'{self.mnemonic}' {'reads' if rule.reads_carry else 'takes no'} carry flag"
        for kind, count in ((In, self.reads), (Out, self.writes)):
            if any(isinstance(leaf, kind) and leaf.index >= count for leaf in self.leaves):
                return "its operands and results must be numbered from 0 without gaps"
        if rule.destination is Destination.UNKNOWN:
            return None
        read = self.args[self.has_destination :]
        if any(isinstance(leaf, Out) for leaf in leaves(*read)):
            return f"'{self.mnemonic}' does not write that operand"
        # Only an op that writes memory, such as `mbarrier`, may begin with an address instead.
        needed = rule.destination is not Destination.NONE and Effect.WRITE not in rule.effects
        if (self.has_destination or needed) and not _is_writable(self.args[0], rule):
            return f"the destination of '{self.mnemonic}' must be a register"
        if rule.effects & (Effect.READ | Effect.WRITE) and self.opcode in _ADDRESSED:
            place = self.args[self.has_destination]
            if isinstance(place, In | int | Vector | Special | Sink | Pair):
                return f"'{self.mnemonic}' needs an address in brackets"
        return None

    @cached_property
    def attribute(self) -> FormAttr:
        return FormAttr(self)


_ADDRESSED = frozenset(("ld", "ldu", "st", "atom", "red", "ldmatrix", "stmatrix", "wmma"))


def has_destination(rule: Rule, args: tuple[Operand, ...]) -> bool:
    if not args or rule.destination in (Destination.NONE, Destination.UNKNOWN):
        return False
    if rule.destination is Destination.RETURNED:
        return isinstance(args[0], Group)
    return not isinstance(args[0], Address)


def _is_writable(operand: Operand, rule: Rule) -> bool:
    if isinstance(operand, Vector | Group | Pair):
        return all(_is_writable(member, rule) for member in items(operand))
    if isinstance(operand, Selected):
        return _is_writable(operand.operand, rule)
    if rule.destination is Destination.TIED:
        return isinstance(operand, Tied)
    returned = rule.destination is Destination.RETURNED and isinstance(operand, Symbol)
    return returned or isinstance(operand, Out | Sink)


@lru_cache(maxsize=1 << 14)
def make_form(
    mnemonic: str, args: tuple[Operand, ...], guard: bool | None = None, implicit: int = 0
) -> Form:
    """Return a form from a cache, so that equal forms share their cached properties."""
    return Form(mnemonic, args, guard, implicit)


def spell_in_dialect(leaf: Leaf | Tied) -> str | None:
    """Spell a leaf in the dialect, where `%` means an SSA value and symbols take `@`."""
    match leaf:
        case In(index):
            return f"%{index}"
        case Out(index):
            return f"#{index}"
        case Tied(In(old), Out(new)):
            return f"#{new}=%{old}"
        case Symbol(name):
            return f"@{name.replace('%', '$$percent$')}"
        case Special(name):
            return name
        case _:
            return None


def parse_in_dialect(text: str, call: bool) -> tuple[Operand, ...]:
    """Parse a list of operands as `spell_in_dialect` writes them."""

    def resolve(tokens: Tokens) -> Operand:
        name = tokens.advance() if is_name(tokens.token) else tokens.expected("a name")
        if name[0] in "%#":
            if not name[1:].isdecimal() or len(name) > 9:
                tokens.fail(f"invalid operand '{name}'")
            return (In if name[0] == "%" else Out)(int(name[1:]))
        if name[0] == "@":
            return Symbol(name[1:].replace("$$percent$", "%"))
        return Special(name + tokens.advance() if tokens.token.startswith(".") else name)

    return OperandParser(text, 0, len(text), resolve, call).operands()


_GENERIC = re.compile(r"(@!?)?([\w.:]+) ?(.*?)(?: with (\d{1,9}))?")


@irdl_attr_definition
class FormAttr(Data[Form]):
    """
    Seen only in the generic syntax: `#ptx.form<"@! ld.global.u32 #0, [%0+4]">`, where `%n` is
    operand n and `#n` is result n.
    """

    name = "ptx.form"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Form:
        with parser.in_angle_brackets():
            text = parser.parse_str_literal()
        match = _GENERIC.fullmatch(re.sub(r"^(@!?) ", r"\1", text))
        if match is None:
            parser.raise_error("expected an instruction")
        guard, mnemonic, operands, implicit = match.groups()
        try:
            args = parse_in_dialect(operands, mnemonic.startswith("call"))
        except GrammarError as error:
            parser.raise_error(error.message)
        return make_form(mnemonic, args, guard == "@" if guard else None, int(implicit or 0))

    def print_parameter(self, printer: Printer) -> None:
        form = self.data
        words = [
            {None: "", True: "@", False: "@!"}[form.guard],
            form.mnemonic,
            ", ".join(spell(arg, spell_in_dialect) for arg in form.args),
        ]
        text = " ".join(words).strip() + (f"  with {form.implicit}" if form.implicit else "")
        with printer.in_angle_brackets():
            printer.print_string_literal(text)
