"""Which part of which array each read and write of a block program touches."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import BlockArgument, SSAValue

from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from .indices import Integers
from .samples import ITERATIONS, Samples, loops_around

AccessOp: TypeAlias = tile.ReadOp | tile.WriteOp | tile.GatherOp | tile.ScatterOp


@dataclass(frozen=True, eq=False)
class Window:
    """An axis of a tile that holds consecutive elements along one axis of an array."""

    starts: Integers
    """The coordinate of its first element, in each sample."""
    size: int
    stride: int
    extent: int
    """One more than the largest coordinate that any sample touches."""
    loops: frozenset[scf.ForOp]
    """Those that move it."""

    def covered(self, active: Integers) -> tuple[int, int]:
        """Return the range that the last sampled block sweeps."""
        if not active[-1]:
            return 0, 0
        starts = self.starts[-ITERATIONS:]
        return int(starts.min()), min(int(starts.max()) + self.size, self.extent)


@dataclass(frozen=True, eq=False)
class Access:
    op: AccessOp
    buffer: BlockArgument
    name: str
    value: SSAValue
    windows: tuple[Window | None, ...]
    """For each axis of the tile; None if it has size one or is picked in another way."""
    offsets: Integers
    """Where the array starts in the buffer, in each sample."""
    loops: frozenset[scf.ForOp]
    """Those that move it other than along a window."""
    active: Integers
    indirect: bool
    """Whether its place depends on data."""

    @property
    def writes(self) -> bool:
        return isinstance(self.op, tile.WriteOp | tile.ScatterOp)

    @property
    def use(self) -> str:
        """`read`, `written`, or the combiner of an atomic update."""
        if isinstance(self.op, tile.WriteOp | tile.ScatterOp):
            return self.op.update.data.combiner or "written"
        return "read"

    @property
    def element(self) -> str:
        return tile.block_tile_of(self.value).element

    @property
    def shape(self) -> tuple[int, ...]:
        return tile.block_tile_of(self.value).shape

    @property
    def order(self) -> list[int]:
        """The tile's axes of more than one element, as they lie in memory if it is a box."""
        places = [place for place, size in enumerate(self.shape) if size > 1]
        strides = [window.stride if window and self.is_plain else 0 for window in self.windows]
        if self.indirect and 0 in [strides[place] for place in places]:
            return places  # Data sets that stride.
        return sorted(places, key=lambda place: -strides[place])

    @property
    def is_plain(self) -> bool:
        """Whether the tile is a box of an array."""
        return all(w or size == 1 for w, size in zip(self.windows, self.shape, strict=True))


def _counted_by(samples: Samples, *values: SSAValue) -> frozenset[scf.ForOp]:
    found = (op for value in values for op in samples.sources(value))
    return frozenset(op for op in found if isinstance(op, scf.ForOp))


def _dimensions(samples: Samples, buffer: SSAValue, value: SSAValue) -> tuple[int, ...]:
    """Return the shape that the launch gives a buffer, if it counts elements like the tile's."""
    assert isinstance(buffer, BlockArgument) and isinstance(buffer.type, tile.BufferType)
    alike = TYPE_BITS[buffer.type.data] == tile.block_tile_of(value).bits
    return (samples.example(buffer) if alike else None) or (1,)


def _through_view(
    samples: Samples, op: tile.ReadOp | tile.WriteOp, value: SSAValue, active: Integers
) -> tuple[list[Window | None], Integers, frozenset[scf.ForOp]]:
    view = op.view.owner
    assert isinstance(view, tile.StridedViewOp)
    offsets, placing = samples.scalar(view.offset), [view.offset]
    windows: list[Window | None] = []
    dimensions = _dimensions(samples, view.buffer, value)
    row_length = dimensions[-1] if dimensions[1:] else 0
    axes = zip(tile.block_tile_of(value).shape, op.corner, view.sizes, view.strides, strict=True)
    for axis, (size, *values) in enumerate(axes):
        starts, limits, strides = map(samples.scalar, values)
        if size == 1:
            offsets = offsets + starts * strides
            placing.append(values[0])
            windows.append(None)
            continue
        if len(op.corner) - axis == 1 and (strides == 1).all() and row_length:
            # A flat view of a matrix: a window that stays within a row is a piece of that row.
            first = starts // row_length * row_length
            if not _moves(first) and (starts - first + size <= row_length).all():
                offsets, starts, limits = offsets + first, starts - first, limits - first
        extent = int((np.minimum(starts + size, limits) * active * (starts < limits)).max())
        loops = _counted_by(samples, values[0])
        windows.append(Window(starts, size, int(strides[0]), extent, loops))
    return windows, offsets, _counted_by(samples, *placing)


def _through_offsets(
    samples: Samples,
    op: tile.GatherOp | tile.ScatterOp,
    value: SSAValue,
    active: Integers,
    dimensions: tuple[int, ...],
) -> tuple[list[Window | None], Integers, frozenset[scf.ForOp]]:
    """Find windows in the launch's array. Past an edge, a tile may wrap round or repeat."""
    shape, loops = tile.block_tile_of(value).shape, _counted_by(samples, op.offsets)
    strides = [math.prod(dimensions[n + 1 :]) for n in range(len(dimensions))]
    offsets = np.broadcast_to(
        samples.at(op.offsets, [np.array(0)] * len(shape)).ravel(), len(active)
    )
    windows: list[Window | None] = []
    for axis, size in enumerate(shape):
        line = samples.plane(op.offsets, shape, axis)
        valid = np.broadcast_to(active[:, None] != 0, line.shape)
        valid = valid & (samples.plane(op.mask, shape, axis) != 0) if op.mask else valid
        steps = np.diff(line)[valid[:, 1:] & valid[:, :-1]] if size > 1 else np.array([])
        stride = int(np.median(steps)) if steps.size else -1
        windows.append(None)
        if size > 1 and not stride and not steps.any():
            windows[-1] = Window(0 * offsets, size, 0, size, frozenset())
        if stride not in strides:
            continue
        length = dimensions[strides.index(stride)] if stride < strides[0] else 1 << 62
        starts = line[:, 0] // stride % length
        straight = line - line[:, :1] == stride * np.arange(size)
        coordinates = starts[:, None] + np.arange(size)
        extent = int(((coordinates + 1) * (valid & straight)).max())
        places, rest = np.divmod(line - line[:, :1] + stride * starts[:, None], stride)
        repeats = (coordinates >= extent) & (rest == 0) & (places >= 0) & (places < extent)
        if extent <= length and not (valid & ~straight & ~repeats).any():
            moving = loops if _moves(starts) else frozenset[scf.ForOp]()
            windows[-1] = Window(starts, size, stride, extent, moving)
            offsets = offsets - starts * stride
    return windows, offsets, loops if _moves(offsets) else frozenset()


def _moves(values: Integers) -> bool:
    """Return whether the samples of some block differ between iterations."""
    return bool(np.diff(values.reshape(-1, ITERATIONS)).any())


def access_of(samples: Samples, op: AccessOp) -> Access:
    assert op.parent is not None
    value = op.tile if isinstance(op, tile.WriteOp | tile.ScatterOp) else op.result
    active = samples.active(op.parent)
    if isinstance(op, tile.ReadOp | tile.WriteOp):
        view = op.view.owner
        assert isinstance(view, tile.StridedViewOp)
        buffer, indices = view.buffer, [view.offset, *op.corner]
        windows, offsets, loops = _through_view(samples, op, value, active)
    else:
        buffer, indices = op.buffer, [op.offsets]
        dimensions = _dimensions(samples, buffer, value)
        windows, offsets, loops = _through_offsets(samples, op, value, active, dimensions)
    assert isinstance(buffer, BlockArgument)
    name = samples.program.signature.data.names[buffer.index]
    indirect = any(map(samples.reads_memory, indices))
    loops &= frozenset(loops_around(op))
    return Access(op, buffer, name, value, tuple(windows), offsets, loops, active, indirect)
