"""
Building, printing and parsing many operations at once.

These shortcuts reach into xDSL, so they stand together here, and a test compares what they build
with what xDSL's own constructors do.
"""

# pyright: reportPrivateUsage=false

import atexit
import gc
from abc import ABCMeta
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue, SSAValues, Use
from xdsl.parser import AttrParser
from xdsl.printer import Printer

_Op = TypeVar("_Op", bound=Operation)


@contextmanager
def collector_paused() -> Generator[None]:
    """Pause the garbage collector, which doubles the time to build IR and finds nothing."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def keep_until_exit() -> None:
    """
    Exempt all existing objects from garbage collection, also at exit, and collect new ones rarely.
    This is for command-line tools, whose IR lives as long as the process.
    """
    gc.set_threshold(max(gc.get_threshold()[0], 1_000_000))
    gc.freeze()
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


class NoVirtualSubclasses(ABCMeta):
    """Makes `isinstance` several times as fast as it is for other ops, which are ABCs."""

    __instancecheck__ = type.__instancecheck__  # pyright: ignore[reportAssignmentType]


class _Result(OpResult):
    """An `OpResult` that is hashed, compared and read without a call into Python."""

    if not TYPE_CHECKING:
        __hash__, __eq__ = object.__hash__, object.__eq__
        owner, type = property(attrgetter("op")), property(attrgetter("_type"))

    def __init__(self, kind: Attribute, op: Operation, index: int):
        self._type, self.op, self.index = kind, op, index
        self.first_use = self._name = None


def create(
    cls: type[_Op],
    operands: Iterable[SSAValue],
    result_types: Iterable[Attribute],
    properties: dict[str, Attribute],
) -> _Op:
    """Do `cls.create` for an op without successors or regions, in half the time."""
    op = cls.__new__(cls)
    op._operands = SSAValues(operands)
    uses: list[Use] = []
    for index, operand in enumerate(op._operands):
        first = operand.first_use
        operand.first_use = use = Use(op, index, None, first)
        if first is not None:
            first._prev_use = use
        uses.append(use)
    op._operand_uses = tuple(uses)
    op.results = SSAValues([_Result(kind, op, index) for index, kind in enumerate(result_types)])
    op.properties = properties
    op.attributes = {}
    op.location = UNKNOWN_LOC
    op._successors = op._successor_uses = op.regions = ()
    return op


def fill(block: Block, ops: Iterable[Operation]) -> None:
    """Do `block.add_ops` for an empty block and ops that are in no block."""
    previous = None
    for op in ops:
        op.parent, op._prev_op = block, previous
        if previous is None:
            block._first_op = op
        else:
            previous._next_op = op
        previous = op
    block._last_op = previous


def operations(blocks: Iterable[Block]) -> Iterator[Operation]:
    """Yield the ops of these blocks, as `block.ops` does but three times as fast."""
    for block in blocks:
        op = block._first_op
        while op is not None:
            following = op._next_op
            yield op
            op = following


def operands_of(op: Operation) -> tuple[SSAValue, ...]:
    """Return `op.operands` as a tuple, which is much faster to read than xDSL's mutable view."""
    return op._operands


def set_arguments(block: Block, arguments: Iterable[BlockArgument]) -> None:
    """Give a block these arguments of its own. `insert_arg` and `erase_arg` are linear per call."""
    block._args = tuple(arguments)
    for index, argument in enumerate(block._args):
        argument.index = index


def set_valid_hint(value: SSAValue, hint: str) -> None:
    """Set a name hint that is known to be well formed and to have no `_N` suffix."""
    value._name = hint


def resume_at(parser: AttrParser, offset: int) -> None:
    """Continue parsing after text that was read without the lexer."""
    parser._resume_from(offset)


def printed_names(printer: Printer, values: Sequence[SSAValue]) -> list[str] | None:
    """Return the names, without `%`, of values that have all been printed, or else None."""
    names = printer._ssa_values
    try:
        return [names[value] for value in values]
    except KeyError:
        return None
