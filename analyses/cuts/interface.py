"""
What crosses the edge of a region: the values that are passed in and out, and those that each side
recomputes. Users' code is written against the order found here, so it must never change.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ptx
from ..cfg.control_flow import ControlFlow, terminator
from ..cfg.liveness import Liveness
from ..symbolic.expressions import wrapped
from ..symbolic.values import block_of
from .regions import Selection

CHEAP = 8
"""The most instructions that are repeated to save passing one value."""


@dataclass(eq=False)
class Region:
    """Whole blocks with one way in. `passes.splice.isolate` makes them."""

    function: ptx.FuncOp
    selection: Selection
    first: ptx.Position
    last: ptx.Position
    blocks: list[Block]
    """In source order. The first has no arguments, and nothing but a jump."""
    exits: list[Block]
    """Those that leave, by number; each is nothing but a jump. Exit 0 runs on, if any does."""

    @cached_property
    def members(self) -> frozenset[Block]:
        return frozenset(self.blocks)

    def defines(self, value: SSAValue) -> bool:
        return block_of(value) in self.members

    def instructions(self) -> Iterator[ptx.InstructionOp]:
        return (op for b in self.blocks for op in b.ops if isinstance(op, ptx.InstructionOp))


@dataclass(frozen=True)
class Fetch:
    """What only the kernel can name: a parameter or a variable's address, by one instruction."""

    mnemonic: str
    width: int
    symbol: str
    offset: int = 0

    @property
    def operand(self) -> ptx.Operand:
        symbol = ptx.Symbol(self.symbol)
        if self.mnemonic.startswith("ld"):
            return ptx.Address(symbol, self.offset)
        return ptx.Offset(symbol, self.offset) if self.offset else symbol


Input: TypeAlias = SSAValue | Fetch


def width_of(value: Input) -> int:
    return value.width if isinstance(value, Fetch) else ptx.width(value)


def register_of(value: Input) -> str | None:
    """The register that held a value in the source."""
    hint = None if isinstance(value, Fetch) else value.name_hint
    return hint and f"%{hint.removesuffix('-')}"


def _displacement(value: SSAValue) -> tuple[SSAValue, int]:
    """The value as another plus a constant."""
    offset = 0
    while isinstance(op := value.owner, ptx.InstructionOp) and op.guard is None:
        if op.mnemonic not in ("add.s64", "add.u64", "add.s32", "add.u32"):
            break
        base, step = op.sources
        if not (isinstance(base, SSAValue) and isinstance(step, int)):
            break
        value, offset = base, offset + step
    return value, offset


class Interface:
    def __init__(self, region: Region, flow: ControlFlow):
        function = region.function
        self.region = region
        self.blocks = [block for block in region.blocks if flow.reachable(block)]
        self._parameters = {param.name for param in function.params}
        self._addressable = {
            variable.name: variable
            for variable in function.module.variables + function.variables
            if variable.space != "param" and variable.type in ptx.TYPE_BITS
        } | {param.name: param for param in function.params}
        self._costs: dict[Operation, tuple[int, bool]] = {}

        self.derived: dict[SSAValue, tuple[SSAValue, int]] = {}
        """Inputs and outputs that are not passed, being a constant away from one that is."""
        self.recomputed: dict[ptx.InstructionOp, None] = {}
        """The cheap instructions, from either side, that the body needs; definitions first."""
        self.leaving = self._leaving(flow)
        """Each value that is needed afterwards, and the exits on which it is."""
        costly = [value for value in self.leaving if not self.is_cheap(value.owner)]
        self.outputs = self._underived((value, self.leaving[value]) for value in costly)

        self._wanted: dict[Input, None] = {}
        for block in self.blocks:
            for op in block.ops if block not in region.exits else ():
                if not self.is_cheap(op):
                    self._want_operands(op)
        passed = set(self._underived((v, ()) for v in self._wanted if isinstance(v, SSAValue)))
        self.inputs = [v for v in self._wanted if isinstance(v, Fetch) or v in passed]
        for value in (*self.inputs, *self.outputs):
            if isinstance(value, SSAValue) and (value.type == ptx.CARRY or ptx.width(value) > 64):
                what = "the carry flag" if value.type == ptx.CARRY else "a 128-bit register"
                culprit = value.owner if isinstance(value.owner, Operation) else function
                raise self._refusal(culprit, f"{what} would cross its edge")

    @property
    def result_words(self) -> int:
        """The 32-bit words that are returned: the outputs, and then which of several exits."""
        return self.output_words + (len(self.region.exits) > 1)

    @property
    def output_words(self) -> int:
        return sum(1 + (ptx.width(value) == 64) for value in self.outputs)

    @cached_property
    def word_of(self) -> dict[SSAValue, int]:
        """Each output's first word."""
        words: dict[SSAValue, int] = {}
        count = 0
        for value in self.outputs:
            words[value] = count
            count += 1 + (ptx.width(value) == 64)
        return words

    def _refusal(self, op: Operation, reason: str) -> Exception:
        return ptx.error_at(op, f"cannot cut {self.region.selection}: {reason}")

    def _leaving(self, flow: ControlFlow) -> dict[SSAValue, tuple[int, ...]]:
        region = self.region
        jumps = [terminator(block) for block in region.exits]
        escaping = [
            value
            for block in self.blocks
            for values in (block.args, *(op.results for op in block.ops))
            for value in values
            if not isinstance(value.owner, ptx.UndefOp)
            and any(
                use.operation.parent not in region.members or use.operation in jumps
                for use in value.uses
            )
        ]
        live = Liveness(flow, escaping).live_out
        return {
            value: tuple(
                number
                for number, block in enumerate(region.exits)
                if value in live[block] or value in jumps[number].operands
            )
            for value in escaping
        }

    def _underived(self, values: Iterable[tuple[SSAValue, Hashable]]) -> list[SSAValue]:
        """The first of each family of addresses; only those with equal tags are related."""
        leaders: dict[Hashable, tuple[SSAValue, int]] = {}
        for value, tag in values:
            base, offset = _displacement(value)
            leader, start = leaders.setdefault((base, tag), (value, offset))
            if leader is not value:
                self.derived[value] = (leader, int(wrapped(offset - start, ptx.width(value))))
        return [leader for leader, _ in leaders.values()]

    def address(self, symbol: ptx.Operand, width: int = 0) -> Fetch | None:
        """How the kernel takes a variable's address; None for anything else."""
        if not isinstance(symbol, ptx.Symbol) or symbol.name not in self._addressable:
            return None
        width = width or (32 if self._addressable[symbol.name].space == "shared" else 64)
        return Fetch(f"mov.u{width}", width, symbol.name)

    def addresses(self, op: ptx.InstructionOp) -> dict[ptx.Operand, Fetch]:
        """What stands in for each variable that an instruction names."""
        width = ptx.width(op.results[0]) if op.opcode in ("mov", "cvta") and op.results else 0
        found = {leaf: self.address(leaf, width) for leaf in op.form.leaves}
        generic = isinstance(op, ptx.MemoryOp) and op.space is None
        return {
            leaf: Fetch(f"cvta.{self._addressable[fetch.symbol].space}.u64", 64, fetch.symbol)
            if generic
            else fetch
            for leaf, fetch in found.items()
            if fetch
        }

    def _parameter_at(self, operand: ptx.Operand) -> tuple[str, int] | None:
        if isinstance(operand, ptx.Symbol):
            return (operand.name, 0) if operand.name in self._parameters else None
        if isinstance(operand, ptx.Address | ptx.Offset):
            base, offset = operand.base, operand.offset
        elif isinstance(operand, SSAValue):
            value, offset = _displacement(operand)
            if not isinstance(move := value.owner, ptx.MovOp) or move.guard is not None:
                return None
            base = move.source
        else:
            return None
        found = self._parameter_at(base)
        return found and (found[0], int(wrapped(found[1] + offset, 64)))

    def fetches(self, op: Operation | Block) -> list[Fetch] | None:
        """For each result, if the op reads a kernel parameter or takes its generic address."""
        if not isinstance(op, ptx.InstructionOp) or op.form.space != "param" or not op.results:
            return None
        if "to" in op.modifiers or (place := self._parameter_at(op.sources[0])) is None:
            return None
        symbol, offset = place
        if not isinstance(op, ptx.LdOp):
            return [Fetch(op.mnemonic, ptx.width(op.results[0]), symbol, offset)]
        return [
            Fetch(
                f"ld.param.{op.types[-1]}", ptx.width(item), symbol, offset + n * op.element_bytes
            )
            for n, item in enumerate(op.data)
            if isinstance(item, SSAValue)
        ]

    def _cost(self, op: Operation | Block, budget: int = CHEAP) -> tuple[int, bool]:
        """The instructions that compute this from nothing, and whether any reads a parameter."""
        costly = (CHEAP + 1, False)
        if not budget or not isinstance(op, ptx.InstructionOp) or op.form.ties or op.form.implicit:
            return costly
        if self.fetches(op):
            return 1, True
        # ptxas may fuse a float product into its user, so a copy of one might round otherwise.
        fusible = op.opcode == "mul" and any(map(ptx.is_float, op.types))
        if op.effects or fusible or op.form.rule.writes_carry:
            return costly
        cost, reads = 1, False
        for operand in op.operands:
            more, also = self._cost(operand.owner, budget - cost)
            cost, reads = cost + more, reads or also
            if cost > budget:
                return costly
        return cost, reads

    def is_cheap(self, op: Operation | Block) -> bool:
        """Whether a few instructions compute this from constants, symbols and parameters."""
        if isinstance(op, Block):
            return False
        if op not in self._costs:
            self._costs[op] = self._cost(op)
        return self._costs[op][0] <= CHEAP

    def _want(self, value: SSAValue) -> None:
        op, inside = value.owner, self.region.defines(value)
        # An outer value that comes from a parameter is no dearer to pass than the parameter.
        if (
            isinstance(op, ptx.InstructionOp)
            and self.is_cheap(op)
            and (inside or self.fetches(op) or not self._costs[op][1])
        ):
            if op not in self.recomputed:
                self._want_operands(op)
                self.recomputed[op] = None
        elif not inside and not isinstance(op, ptx.UndefOp):
            self._wanted[value] = None

    def _want_operands(self, op: Operation) -> None:
        operands = op.operands
        if isinstance(op, ptx.InstructionOp):
            if fetches := self.fetches(op):
                self._wanted.update(dict.fromkeys(fetches))
                operands = operands[op.form.guard_index :]
            else:
                self._check(op)
                self._wanted.update(dict.fromkeys(self.addresses(op).values()))
        for operand in operands:
            self._want(operand)

    def _check(self, op: ptx.InstructionOp) -> None:
        if op.opcode in ("alloca", "stacksave", "stackrestore"):
            raise self._refusal(op, "it changes the kernel's stack")
        if isinstance(op, ptx.LdOp) and op.space == "param" and op.form.reads:
            raise self._refusal(op, "it reads a kernel parameter at an offset that is not constant")
        if any(isinstance(arg, ptx.Element) for arg in op.form.args):
            raise self._refusal(op, "it indexes an array by name, which has no form for a pointer")
