"""
A trace: the arithmetic that some blocks did, as a graph of single elements.

Moves, packs, shuffles, copies and shared memory leave no mark. A node is one step as many threads
took it, with one element for each. Its arguments are arrays of *references*:

- A negative reference is a constant, with the bits `~reference`. Whatever depends on nothing but
  the thread's number is a constant.
- Any other names a byte of an element: `element << 9 | flags | byte`. The byte is 0, except that a
  load's element is a whole access, from which each user takes as many bytes as its type has.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Operation

from ..cfg.control_flow import Loop

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

ELEMENT_SHIFT = 9
DATA = 1 << 8
"""The element depends on a buffer or a float argument, and not only on sizes and the block's id."""
ACCESS = 1 << 7
"""The element is an access, from which any run of bytes may be taken."""
SIZE_SHIFT = 5
"""Two bits give the logarithm of the element's bytes, or for an access of its buffer's type's."""
BYTE = 31
FALSE, TRUE = ~0, ~1

Iterations: TypeAlias = tuple[tuple[Loop, int], ...]
"""The loops around an instruction, outermost first, each with the iterations that it has done."""


class Kind(Enum):
    INPUT = auto()
    """A scalar argument, `%ctaid.x` or `%nctaid.x`, by its `name`."""
    CONSTANT = auto()
    """64-bit `values` that do not fit in a reference."""
    LOAD = auto()
    """
    Bytes of the buffer `name`, from offset `args[0] + bias` where the mask `args[1]` holds, and
    zeros elsewhere. In this run the offsets were `values`.
    """
    STEP = auto()
    """The step `name` of a `tile.Formula`, on single elements."""
    PRODUCT = auto()
    """The MMA `name` on `args` of shapes [w, m, k], [w, k, n] and [w, m, n]; row-major elements."""
    UNWRITTEN = auto()
    """Registers or memory that nothing has written; `name` says which."""
    OPAQUE = auto()
    """Depends on its `args` in a way that the trace does not describe; `name` says why."""


@dataclass(eq=False, slots=True)
class Node:
    kind: Kind
    name: str
    args: tuple[Array, ...]
    start: int
    """The number of its first element."""
    count: int
    size: int
    """Bytes to an element."""
    data: bool
    time: int
    """Its index in `Trace.nodes`. Arguments come earlier."""
    op: Operation | None = None
    iterations: Iterations = ()
    threads: Array | None = None
    """For each element, or each matrix of a product: `block * 1024 + thread`, both linear."""
    values: Array | None = None
    """The bits that the elements had in this run, where the emulator computed them."""
    bias: Array | None = None
    own_mask: Array | None = None
    """Of a load: its mask without the condition that the thread has not exited, if that differs."""


class Store(NamedTuple):
    """Elements of `size` bytes that one instruction writes to a buffer, addressed as for a load."""

    buffer: str
    size: int
    elements: Array
    address: Array
    bias: Array
    mask: Array
    offsets: Array
    combiner: str
    """Empty, or the step of an atomic update: `add.f32`."""
    op: Operation
    iterations: Iterations
    threads: Array
    time: int


class Condition(NamedTuple):
    """The trace describes these threads only if each of their predicates equals `holds`."""

    predicates: Array
    holds: bool
    op: Operation
    iterations: Iterations
    threads: Array
    time: int
    loop: Loop | None = None
    """The loop that one way leaves, if there is one."""
    leaves: bool = False
    """Whether the threads went the way that leaves `loop`, or that exits if there is no loop."""
    guards_rest: bool = False
    """Whether the other way exits without a store."""
    after_store: bool = False


@dataclass
class Trace:
    nodes: list[Node] = field(default_factory=list[Node])
    stores: list[Store] = field(default_factory=list[Store])
    conditions: list[Condition] = field(default_factory=list[Condition])
    shortened: set[Loop] = field(default_factory=set[Loop])
    """The loops that the run left early. Their last condition is still that of staying."""
    gaps: list[tuple[Operation, str]] = field(default_factory=list[tuple[Operation, str]])
    """Effects that the trace could not follow. With any, it describes this run's data alone."""

    @property
    def element_count(self) -> int:
        return self.nodes[-1].start + self.nodes[-1].count if self.nodes else 0

    def node_numbers(self) -> Array:
        """Return the index of each element's node."""
        counts = [node.count for node in self.nodes]
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def depends_on_data(references: Array) -> Array:
    return (references >= 0) & (references & DATA != 0)
