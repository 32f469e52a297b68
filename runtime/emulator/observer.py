"""A hook for watching a kernel run in the emulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from ...dialects import ptx
from .floats import Array
from .memory import Region
from .races import Races
from .threads import Batch, Threads

if TYPE_CHECKING:
    from .machine import Execution, Machine


@dataclass(frozen=True)
class Access:
    """What one instruction reads or writes in one buffer or state space."""

    op: ptx.InstructionOp
    threads: Threads
    """One for each offset. A thread repeats if it makes several accesses."""
    space: str
    """`global`, `shared`, `local`, `const` or `param`; generic addresses are resolved."""
    region: Region
    places: Array
    """Offsets in the region, which holds the shared or local memory of the whole batch."""
    offsets: Array
    """Bytes from the start of the buffer, or of the block's or thread's part of the space."""
    size: int
    writes: bool
    shared_variables: Mapping[str, int]
    """The offset of each shared variable that the instruction's function can name."""

    @property
    def buffer(self) -> Array | None:
        """The array that was passed to the kernel, if the access is to one."""
        return self.region.source


@dataclass(frozen=True)
class Product:
    """`d = a @ b + c`, as values. The first axis is over the warps or warpgroups of `threads`."""

    op: ptx.InstructionOp
    threads: Threads
    a: Array
    b: Array
    c: Array
    d: Array


class Observer:
    """Subclass this and override what you need. The arrays must not be changed.

    Blocks run in batches, and threads that diverge run in separate calls: `threads.grid_block` and
    `threads.tid` say whose each element is. Threads whose guard is false are left out.
    """

    def watches(self, op: ptx.InstructionOp) -> bool:
        """Whether to call the other methods for `op`. Asked once for each op."""
        return True

    def executed(
        self,
        op: ptx.InstructionOp,
        threads: Threads,
        operands: Sequence[Array],
        results: Sequence[Array],
    ) -> None:
        """`operands` and `results` match the op's, as unsigned bits or, for predicates, bools."""

    def accessed(self, access: Access) -> None:
        """Called before `executed`."""

    def multiplied(self, product: Product) -> None:
        """Called before `executed`, for a tensor-core multiply."""


class Follower(Observer):
    """An observer that keeps state beside the registers, and so sees every value that changes."""

    batch_threads: int | None = None
    """The most threads of a batch, for a follower that keeps much for each."""

    def race_check(self, batch: Batch, shared_bytes: int) -> Races | None:
        """Return a check for the batch that takes the place of the emulator's own, if any."""

    def started(self, machine: "Machine", kernel: ptx.FuncOp, buffers: Mapping[str, Array]) -> None:
        """Called before each batch of blocks, with the launch's arrays by name."""

    def issued(
        self, x: "Execution", operands: Sequence[SSAValue], results: Sequence[SSAValue]
    ) -> None:
        """Called after `executed`, for all threads at an instruction, whatever their guard.

        A call, `ret` or `exit` is shown before it happens, without results.
        """

    def forgot(self, threads: Threads, values: Sequence[SSAValue]) -> None:
        """Called after `issued` with values that these threads will not read again."""

    def steer(self, op: ptx.TerminatorOp, threads: Threads, edge: int) -> int:
        """Return the edge that threads are to take, all of which have chosen this one."""
        return edge

    def branched(
        self, op: ptx.TerminatorOp, threads: Threads, edge: int, operands: Sequence[Array]
    ) -> None:
        """Called for the threads that take one edge of a branch."""
