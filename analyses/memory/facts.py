"""
What is known of a kernel's memory, as plain data.

Offsets are bytes from a buffer's base, and a range is (start, end) without its end. GEMMs (`G3`)
and shared regions (`S2`) are numbered from 1.
Formulas are those of docs/addresses.md.
"""

from dataclasses import dataclass
from typing import Literal

from ..ranges import Range

Role = Literal["a", "b", "c"]


@dataclass(frozen=True)
class Stride:
    per: str
    """`tid.z`, `(tid.x/32)`, `ctaid.x`, or `trip@LINE` for the loop that starts at that line."""
    bytes: int | str
    """A formula if it is known only at run time."""


@dataclass(frozen=True)
class Placement:
    """
    Where loads find an operand. An offset is one in `ranges` or from `element`, plus `start`, plus
    each stride times its index. That holds for every warp, block and iteration, unless `only_in`
    says otherwise.
    """

    buffer: str
    space: str
    lines: tuple[int, ...]
    ranges: tuple[Range, ...]
    """Empty if lanes are a run-time distance apart."""
    words: Range | None
    """The offsets of the first and of the last word that the first lane loads."""
    strides: tuple[Stride, ...]
    element: str | None
    """The offset of element (m, k) of A, (n, k) of B or (m, n) of C; it may use `warp`."""
    address: str
    """The offset that the first load uses, in full."""
    start: str | None = None
    """A formula for what is known only at run time and is no stride, such as a stage."""
    only_in: tuple[str, ...] = ()
    """`warp 0` or `the first iteration`, if `ranges` and `element` hold for no more than that."""


@dataclass(frozen=True)
class Source:
    kind: Literal["memory", "column_table", "row_table", "shared", "gemm", "accumulator", "zero",
                  "constant", "unresolved"]  # fmt: skip
    """`accumulator` is the GEMM's own result from the trip before."""
    description: str
    """One line that says all the rest."""
    direct: bool = True
    """Whether the operand is this, moved or converted; if not, it is computed from this."""
    through: tuple[str, ...] = ()
    """Of `convert`, `pack`, `transpose`, `shuffle`, `mask` and `arithmetic`."""
    gemm: int | None = None
    permutation: str | None = None
    """Which row and column of that GEMM's result each element is; also through shared memory."""
    placement: Placement | None = None
    regions: tuple[int, ...] = ()
    """The numbers of the shared regions that it is read from."""


@dataclass(frozen=True)
class Operands:
    """The sources of a GEMM, or of the multiplies of one phase."""

    a: tuple[Source, ...]
    b: tuple[Source, ...]
    c: tuple[Source, ...]


@dataclass(frozen=True)
class ParameterField:
    parameter: str
    offset: int
    size: int
    use: Literal["pointer", "texture", "surface", "tensor_map", "value", "unused"]
    buffer: str | None
    lines: tuple[int, ...]


@dataclass(frozen=True)
class Buffer:
    """Global, constant or local memory, a texture or a surface, as one block uses it."""

    name: str
    space: str
    read: bool
    written: bool
    ranges: tuple[Range, ...]
    """For all threads and iterations, less `start` and the strides."""
    complete: bool
    """Whether `ranges` holds every access."""
    gaps: tuple[Range, ...]
    """What nothing touches below the extent; empty unless complete."""
    extent: int | None
    strides: tuple[Stride, ...]
    traffic: int | None
    """The bytes that a block's warps ask for, if every guard that is not known passes."""
    share: float | None
    """Of the traffic to all global buffers, where all of that is known."""
    lines: Range
    """The lines of the first and the last access."""
    start: str | None = None
    """A formula for where the ranges begin, beside the strides."""
    varies_with: tuple[str, ...] = ()
    """The block indices that move the accesses, but by no stride that is known."""


@dataclass(frozen=True)
class Write:
    """One instruction that writes global memory or a surface."""

    line: int
    mnemonic: str
    buffer: str
    space: str
    size: int | None
    address: str
    """The offset, or the coordinates."""
    threads: str
    conditional: bool
    """Whether it also depends on something known only at run time."""
    gemms: tuple[int, ...]
    """Those whose results the data is computed from."""
    regions: tuple[int, ...]
    """Likewise, shared regions."""


@dataclass(frozen=True)
class SharedRegion:
    """Bytes of shared memory from one group of stores or copies to their last reader."""

    buffer: str
    kind: Literal["stores", "copies", "mbarriers"]
    ranges: tuple[Range, ...]
    exact: bool
    """If not, the ranges are a sample or an estimate, and are empty if nothing is known."""
    live: Range
    """The first and last line, both included."""
    write_lines: tuple[int, ...]
    read_lines: tuple[int, ...]
    writers: str
    readers: str
    write_address: str
    read_address: str | None
    """Of the first write and the first read."""
    bytes_written: int
    bytes_read: int
    """How many of those are known to be read."""
    permutation: str | None
    """Which thread's store supplies word `word` of each thread's load number `load`."""
    from_gemms: tuple[int, ...]
    from_buffers: tuple[str, ...]
    to_gemms: tuple[int, ...]
    reads_known: bool = True
    """If not, reads with addresses that are not resolved may take more of it."""


@dataclass(frozen=True)
class SharedVariable:
    name: str
    size: int | None
    """None for dynamic shared memory."""
    extent: int | None
    """The end of the last byte used, if every access is known."""


@dataclass(frozen=True)
class Copy:
    line: int
    kind: Literal["cp.async", "bulk", "tensor"]
    source: str
    source_address: str
    destination: str
    destination_address: str
    threads: str
    bytes: int | None
    """For the whole block, each time that it runs. None if a tensor map from the host decides."""
    barrier: str | None
    commit_line: int | None
    wait_line: int | None
    """The wait that completes it while its pipeline is running."""
    consumer_line: int | None
    """The first read of what it brings, after that wait. None if that is not known."""
    other_wait_lines: tuple[int, ...] = ()
    """The waits that complete it on other paths, as when a loop ends first."""


@dataclass(frozen=True)
class Barrier:
    """An mbarrier."""

    name: str
    """Its address: `smem + 54784`."""
    arrivals: int | None
    init_line: int | None
    expected_bytes: int | None
    """In its first phase, as is the next."""
    copied_bytes: int | None
    copy_lines: tuple[int, ...]
    wait_lines: tuple[int, ...]
    share: float | None
    """Of the block's global traffic."""


@dataclass(frozen=True)
class Descriptor:
    """An operand of wgmma; the fields are None if they are not constant."""

    line: int
    role: Literal["a", "b"]
    buffer: str | None
    start: str | None
    leading: int | None
    stride: int | None
    base_offset: int | None
    swizzle: int | None
    """0, 32, 64 or 128 bytes."""
    transposed: bool | None


@dataclass(frozen=True)
class LoopFacts:
    line: int
    """Formulas call its counter `trip@LINE`."""
    last_line: int
    trips: str | None
    """How often the body runs: `5`, a formula, or `2 in warp 0; 1 in warps 1-3`."""
    threads: str
    gemms: tuple[int, ...]


@dataclass(frozen=True)
class Unresolved:
    lines: tuple[int, ...]
    buffer: str | None
    reason: str


@dataclass(frozen=True)
class MemoryFacts:
    block: tuple[int, int, int]
    block_origin: Literal["given", "reqntid", "maxntid", "assumed"]
    gemms: tuple[Operands, ...]
    phases: tuple[Operands, ...]
    loops: tuple[LoopFacts, ...]
    parameters: tuple[ParameterField, ...]
    buffers: tuple[Buffer, ...]
    writes: tuple[Write, ...]
    shared_variables: tuple[SharedVariable, ...]
    shared_regions: tuple[SharedRegion, ...]
    copies: tuple[Copy, ...]
    barriers: tuple[Barrier, ...]
    descriptors: tuple[Descriptor, ...]
    unresolved: tuple[Unresolved, ...]
