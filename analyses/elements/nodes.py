"""The nodes of the element graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache

from xdsl.ir import Operation, SSAValue

from ...dialects import ptx
from ...dialects.mnemonics import parse_mnemonic
from ...dialects.tile.formula import Operator, decode, operator

COMMUTATIVE = ("add", "mul", "min", "max", "and", "or", "xor", "fma", "mad")
"""In their first two operands."""


class Kind(Enum):
    __hash__ = object.__hash__  # `Enum` hashes the name, in Python.

    CONSTANT = auto()
    LEAF = auto()
    """Bits of a register that arithmetic did not make: a load, a multiply, a block argument."""
    STEP = auto()
    SHUFFLE = auto()
    """Its argument in another lane."""
    TRANSPOSE = auto()
    """Its argument, and the other half of that register, through `movmatrix`."""
    MERGE = auto()
    """A block argument after a two-way branch, read as `selp`; likewise a guarded result."""


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One element in every thread. Equal computations are one node."""

    number: int
    """Arguments have lower numbers."""
    kind: Kind
    width: int
    mnemonic: str = ""
    """As in a `Formula`."""
    args: tuple[Node, ...] = ()
    bits: int = 0
    """Of a constant."""
    value: SSAValue | None = None
    """The first register that holds it, from bit `offset`."""
    offset: int = 0
    fixed: bool = False
    """Whether it is a constant, or made of constants."""
    users: list[Node] = field(default_factory=list["Node"])
    escapes: bool = False
    """Whether something that is not a node reads it."""
    opcode: str = field(init=False)
    op: Operation | None = field(init=False)
    """The op that defines `value`."""

    def __post_init__(self) -> None:
        self.opcode = parse_mnemonic(self.mnemonic).opcode
        self.op = getattr(self.value, "op", None)

    @property
    def operator(self) -> Operator:
        return operator(self.mnemonic)

    @property
    def line(self) -> int:
        return ptx.position(op).line if (op := self.op) else 0

    @property
    def variables(self) -> list[Node]:
        return [arg for arg in self.args if not arg.fixed]

    @property
    def constants(self) -> list[float]:
        """Its constant arguments, as numbers."""
        return [
            decode(arg.bits, self.operator.operand(place))
            for place, arg in enumerate(self.args)
            if arg.kind is Kind.CONSTANT and self.kind in (Kind.STEP, Kind.MERGE)
        ]

    @property
    def is_conversion(self) -> bool:
        """Whether this converts from one float type to another, and does nothing else."""
        return _only_converts(self.mnemonic) if self.opcode == "cvt" else self.opcode == "widen"

    @property
    def is_parameter(self) -> bool:
        """Whether this is a kernel parameter, perhaps converted, and so equal in all elements."""
        if self.is_conversion:
            return self.args[0].is_parameter
        return not self.args and isinstance(op := self.op, ptx.LdOp) and op.space == "param"

    @property
    def is_loaded(self) -> bool:
        """Whether this is loaded from a buffer or from shared memory."""
        return not self.args and isinstance(op := self.op, ptx.LdOp) and op.space != "param"

    @property
    def is_mask(self) -> bool:
        """Whether this selects a value or a constant, by a predicate that is not about data."""
        if self.opcode != "selp":
            return False
        return len(self.variables) == 2 and self.args[2].kind is Kind.LEAF

    @property
    def is_penalty(self) -> bool:
        """Whether this selects one of two constants, as a mask that is added to scores does."""
        return self.opcode == "selp" and self.variables == [self.args[2]] and not self.args[2].args


@cache
def _only_converts(mnemonic: str) -> bool:
    kind = operator(mnemonic)
    plain = not {"relu", "sat", "rni", "rzi", "rmi", "rpi"}.intersection(kind.modifiers)
    return plain and ptx.is_float(kind.result) and ptx.is_float(kind.source)


def may_swap(mnemonic: str, width: int, args: Sequence[Node]) -> bool:
    """
    Whether the first two operands can change places with no change of bits. f64 passes on the first
    NaN, and of two products ptxas fuses the first into a sum.
    """
    opcode = parse_mnemonic(mnemonic).opcode
    products = opcode == "add" and all(arg.opcode == "mul" for arg in args)
    return opcode in COMMUTATIVE and width < 64 and not products


def core(node: Node) -> Node:
    """Strip conversions and masks from a node."""
    while node.is_conversion or node.is_mask:
        node = node.variables[0] if node.variables else node.args[0]
    return node


def in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.number)


def cone(
    roots: Iterable[Node], stop: Callable[[Node], bool], limit: int = 1 << 30
) -> list[Node] | None:
    """Return the backward slice of the roots, with its stops, or None if it exceeds `limit`."""
    seen = set(roots)
    work = list(seen)
    while work:
        if not stop(node := work.pop()):
            work += set(node.args) - seen
            seen.update(node.args)
            if len(seen) > limit:
                return None
    return in_order(seen)
