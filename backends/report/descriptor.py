"""
The descriptor: all that a report says, as plain data. It is the JSON format, and schema.json is
generated from it. Adding a field keeps the version; anything else needs a new one.
"""

from dataclasses import dataclass, field
from typing import Literal

from ...analyses.checks.finding import Finding
from ...analyses.dataflow import Dataflow
from ...analyses.idioms.results import Epilogue, FoundIdiom, NearMiss
from ...analyses.memory import facts
from ..program.summary import BlockGemm, BufferView

Span = tuple[int, int]
Scope = Literal["warp", "warpgroup"]
Structure = Literal["dense", "banded", "causal", "block_sparse"]


@dataclass(frozen=True)
class Stretch:
    """Statements between multiplies."""

    size: int
    statements: Span
    """The first and the last. Statements are a function's instructions and labels, from 1."""
    lines: Span
    opcodes: dict[str, int]
    """How often each instruction occurs, with its modifiers; the commonest comes first."""


@dataclass(frozen=True)
class Grid:
    """A phase's multiplies, by the distinct A and B fragments that they read."""

    a_fragments: int
    b_fragments: int
    cells: tuple[tuple[int, int], ...]
    """The A and B fragment of each multiply, numbered from 0 as they first appear."""
    chains: tuple[int, ...]
    """The length of each run of multiplies that continue one accumulator."""
    kind: Literal["full", "banded"]
    """Whether every A meets every B. A dense GEMM of several k-steps has a banded grid."""


@dataclass(frozen=True)
class Phase:
    """A maximal run of adjacent tensor-core multiplies."""

    index: int
    """From 1."""
    statements: Span
    """Of the first and the last multiply, as are the lines."""
    lines: Span
    mma: int
    instruction: str
    """Of the first multiply."""
    grid: Grid | None
    """Null for multiplies whose fragments are not known, such as tcgen05's."""
    gemms: tuple[int, ...]
    operands: facts.Operands
    epilogue: Stretch | None
    """What follows, up to the next phase or the end."""
    cut: str | None
    """The option of `xdsl-ptx cut` that takes it, or the least valid region around it."""


@dataclass(frozen=True)
class Operand:
    """A, B, C or D of one multiply."""

    type: str
    layout: str | None
    """Which lane and register hold each element; null if it is read from shared memory."""


@dataclass(frozen=True)
class Instruction:
    """The multiply that a GEMM is made of."""

    mnemonic: str
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    d: Operand


@dataclass(frozen=True)
class Gemm:
    """A logical GEMM, D (m x n) = A (m x k) B (k x n) + C. In a loop, the work of one trip."""

    index: int
    """From 1; text calls it G1."""
    m: int
    n: int
    k: int
    scope: Scope
    """Who computes these sizes."""
    phases: tuple[int, ...]
    structure: Structure
    sparse_operand: str | None
    """`a`, `b` or `d`, if one matrix's skipped tiles explain all gaps."""
    bandwidths: tuple[int, int] | None
    """The tiles that a band reaches left and right of the diagonal."""
    lines: Span
    mma: int
    instruction: Instruction
    steps: tuple[tuple[int, int, int, int], ...]
    """For each multiply in program order: its row, column and k-step in tiles, and its line."""
    loop: int | None
    """The first line of the innermost loop around it."""
    carried: bool
    """Whether its accumulators go on from one trip to the next."""
    continues: int | None
    """The GEMM, in or before another loop, whose result is its C."""
    siblings: tuple[int, ...]
    """If it is one run of columns of a wider GEMM, all those runs."""
    operands: facts.Operands
    cut: str | None
    """As for a phase. It takes whole phases, which may hold parts of other GEMMs."""


@dataclass(frozen=True)
class Coverage:
    """How much of a kernel's arithmetic `recognise-phases` raises."""

    floating: int
    """The floating-point and shuffle instructions, multiplies included."""
    raised: int
    unraised: tuple[Span, ...]
    """The lines of the others."""


@dataclass(frozen=True)
class Program:
    """What the thread blocks of one launch compute."""

    formula: str
    """
    Assignments without rounding, joined by `; `. A target has its shape if the blocks fill it tile
    by tile. `x[...]` is a selection from x, or x in another order.
    """
    gemms: tuple[BlockGemm, ...]
    idioms: tuple[FoundIdiom, ...]
    buffers: tuple[BufferView, ...]
    """What each buffer is read or written as."""
    numpy: str
    """What `xdsl-ptx decompile` writes. A comment that ends in `line N` gives a line of the PTX."""


@dataclass(frozen=True)
class Kernel:
    """A kernel, or a function that multiplies."""

    name: str
    file: str | None
    kind: Literal["entry", "func"]
    target: str
    lines: Span
    statements: int
    mma: int
    block: tuple[int, int, int]
    block_origin: Literal["given", "reqntid", "maxntid", "assumed"]
    prologue: Stretch | None
    """What comes before the first phase."""
    phases: tuple[Phase, ...]
    gemms: tuple[Gemm, ...]
    idioms: tuple[FoundIdiom, ...]
    near_misses: tuple[NearMiss, ...]
    epilogues: tuple[Epilogue, ...]
    """Text calls the first E1."""
    coverage: Coverage
    dataflow: Dataflow
    findings: tuple[Finding, ...]
    loops: tuple[facts.LoopFacts, ...]
    parameters: tuple[facts.ParameterField, ...]
    buffers: tuple[facts.Buffer, ...]
    writes: tuple[facts.Write, ...]
    shared_variables: tuple[facts.SharedVariable, ...]
    shared_regions: tuple[facts.SharedRegion, ...]
    """Text calls the first S1."""
    copies: tuple[facts.Copy, ...]
    barriers: tuple[facts.Barrier, ...]
    descriptors: tuple[facts.Descriptor, ...]
    unresolved: tuple[facts.Unresolved, ...]
    program: Program | None = None
    """Only with a launch."""
    program_error: str | None = None
    """Why the launch could not be decompiled."""
    launch_names: dict[str, str] = field(default_factory=dict[str, str])
    """With a launch, the name that it gives to each of `buffers`."""

    def known_as(self, buffer: str) -> str:
        return self.launch_names.get(buffer, buffer)


@dataclass(frozen=True)
class Report:
    """What `xdsl-ptx report --format json` writes."""

    schema: Literal[1]
    kernels: tuple[Kernel, ...]
