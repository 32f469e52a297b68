"""What a block program computes in its example launch, as plain data."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import BlockArgument

from ...analyses.idioms.results import Fact, FoundIdiom
from ...analyses.program.accesses import Access
from ...analyses.program.denotation import Denotation
from ...analyses.program.samples import loops_around
from ...analyses.union_find import grouped
from ...dialects import tile
from ...dialects.ptx.position import position
from ...dialects.tile.shapes import shape_of
from .notation import Notation


@dataclass(frozen=True)
class BlockGemm:
    """A matrix product of a block program."""

    line: int
    block_tile: tuple[int, int, int]
    """The m, n and k that a block multiplies in one step."""
    problem: tuple[int, int, int]
    """The m, n and k of the whole product in this launch, where the buffers show them."""
    batch: int
    """How many such tiles a block multiplies side by side."""
    a: str
    """The type of its elements, as are `b` and `accumulator`."""
    b: str
    accumulator: str
    instruction: str


@dataclass(frozen=True)
class BufferView:
    """An array that a block program sees in a buffer. Sizes count its elements."""

    buffer: str
    name: str
    """As in the formula: `weights#2` is the second of several arrays in one buffer."""
    use: str
    """`read`, `written`, or for an atomic update `add`, `min` or `max`."""
    element: str
    tile: tuple[int, ...]
    """What a block takes at a time."""
    shape: tuple[int, ...] | None
    """As far as the launch uses it; null if the tile is not a box of an array."""
    strides: tuple[int, ...] | None
    offset: int | None
    """Null if it differs between blocks or iterations, or comes from data."""
    indirect: bool
    """Whether data decides which elements are taken."""
    line: int


@dataclass(frozen=True)
class Summary:
    statements: tuple[str, ...]
    """
    Assignments without rounding. A target has its shape if the blocks fill it tile by tile.
    `x[...]` is a selection from x, or x in another order.
    """
    gemms: tuple[BlockGemm, ...]
    idioms: tuple[FoundIdiom, ...]
    buffers: tuple[BufferView, ...]

    @property
    def formula(self) -> str:
        return "; ".join(self.statements)


def _gemm(meaning: Denotation, op: tile.GemmOp) -> BlockGemm:
    *batch, m, n = shape_of(op.result)
    k, axes = shape_of(op.a)[-1], meaning.axes
    sizes = [
        axes.extent(x) or size for x, size in zip(axes.of(op.result)[-2:], (m, n), strict=True)
    ]
    depth = axes.extent(axes.of(op.a)[-1]) or k
    irregular = any(isinstance(x, scf.ForOp) for f in (op.a, op.b) for x in meaning[f].axes)
    if isinstance(op.c, BlockArgument) and (irregular or not axes.window(op.a, -1)):
        depth = k * math.prod(int(meaning.samples.trips(loop).max()) for loop in loops_around(op))
    a, b, c = (tile.block_tile_of(x).element for x in (op.a, op.b, op.result))
    problem = sizes[0], sizes[1], depth
    return BlockGemm(
        position(op).line,
        (m, n, k),
        problem,
        math.prod(batch),
        a,
        b,
        c,
        op.product.data.instruction,
    )


def _idioms(program: tile.ProgramOp) -> Iterator[FoundIdiom]:
    for op in program.walk():
        if isinstance(op, tile.IdiomOp) and not isinstance(op, tile.FunctionOp):
            found = op.meaning.data
            first, last = (found.lines or (position(op).line,) * 2)[:2]
            facts = tuple(Fact(*fact) for fact in found.facts)
            axis = found.axis if found.axis >= 0 else None
            yield FoundIdiom(
                found.kind, (first, last), found.formula, axis, found.width or None, facts
            )


def _extents(accesses: Sequence[Access]) -> list[tuple[int, int]]:
    """Return the size and stride of each axis of an array, as they lie in memory."""
    found: dict[int, int] = {}
    for window in (w for access in accesses for w in access.windows if w and w.stride):
        found[window.stride] = max(found.get(window.stride, 0), window.extent)
    return [(found[stride], stride) for stride in sorted(found, reverse=True)]


def _buffer_view(name: str, accesses: Sequence[Access]) -> BufferView:
    first, extents = accesses[0], _extents(accesses)
    fixed = first.is_plain and not first.indirect and not np.diff(first.offsets).any()
    return BufferView(
        buffer=first.name,
        name=name,
        use=first.use,
        element=first.element,
        tile=first.shape,
        shape=tuple(size for size, _ in extents) if first.is_plain else None,
        strides=tuple(stride for _, stride in extents) if first.is_plain else None,
        offset=int(first.offsets[0]) if fixed else None,
        indirect=first.indirect,
        line=position(first.op).line,
    )


def _tiled_shape(meaning: Denotation, writes: Sequence[Access]) -> tuple[int, ...] | None:
    """Return the shape of the array that some writes fill tile by tile, if they do."""
    first, samples = writes[0], meaning.samples
    if not first.is_plain or first.indirect:
        return None
    shape = tuple(size for size, _ in _extents(writes))
    offsets = np.unique(first.offsets[first.active != 0])
    whole = samples.example(first.buffer) or ()
    if len(offsets) > 1:
        blocks = math.prod(samples.program.signature.data.grid)
        tiles = math.prod(-(-w.extent // w.size) for w in first.windows if w and not w.loops)
        steps = math.prod(int(samples.trips(loop).max()) for loop in first.loops)
        if blocks % tiles:
            return None
        shape = (blocks // tiles * steps, *shape)
    return whole if math.prod(whole) == math.prod(shape) and len(whole) >= len(shape) > 0 else shape


def summarise(program: tile.ProgramOp) -> Summary:
    meaning = Denotation(program)
    arrays = grouped(meaning.axes.accesses.values(), lambda x: (x.writes, meaning.axes.array(x)))
    names: dict[Hashable, str] = {}
    buffers: list[BufferView] = []
    for group in grouped(arrays, lambda accesses: (accesses[0].name, accesses[0].writes)):
        for number, accesses in enumerate(group, 1):
            first = accesses[0]
            name = f"{first.name}#{number}" if group[1:] and not first.writes else first.name
            buffers.append(_buffer_view(name, accesses))
            names[first.writes, meaning.axes.array(first)] = name

    notation = Notation(lambda array: names[False, array.key])
    for group in grouped((x for x in arrays if x[0].writes), lambda writes: writes[0].name):
        shape = None if group[1:] else _tiled_shape(meaning, group[0])
        place = "..." if shape is None else ", ".join(map(str, shape or (0,)))
        for write in (write for writes in group for write in writes):
            operator = {"written": "=", "add": "+="}.get(write.use, f"{write.use}=")
            target = f"{write.name}[{place}] {operator}"
            order = tuple(meaning.axes.of(write.value)[place] for place in write.order)
            notation.assign(target, meaning[write.value], order)
    gemms = tuple(_gemm(meaning, op) for op in program.walk() if isinstance(op, tile.GemmOp))
    statements = tuple(dict.fromkeys(notation.statements))
    return Summary(statements, gemms, tuple(_idioms(program)), tuple(buffers))
