"""Makes one array of what a loop reads and the tiles that follow it, such as a pipeline's last."""

from typing import NamedTuple

from .builder import Builder
from .loops import Rolled
from .polynomials import ZERO, Poly
from .values import Value


class _Box(NamedTuple):
    """The operands of a read and of its view."""

    buffer: Value
    offset: Poly
    sizes: list[Poly]
    strides: list[Poly]
    corner: list[Poly]


def _box(read: Value) -> _Box:
    view, rank = read.operands[0], len(read.shape)
    assert isinstance(view, Value)
    buffer = view.operands[0]
    assert isinstance(buffer, Value)
    offset, *numbers = (x for x in (*view.operands, *read.operands) if isinstance(x, Poly))
    return _Box(buffer, offset, *(numbers[n * rank : (n + 1) * rank] for n in range(3)))


def _move(read: Value, box: _Box) -> None:
    view = read.operands[0]
    assert isinstance(view, Value)
    view.operands = box.buffer, box.offset, *box.sizes, *box.strides
    read.operands = view, *box.corner


def _join(builder: Builder, loop: Rolled, swept: Value, later: Value) -> None:
    first, second = _box(swept), _box(later)
    if (first.buffer.name, first.strides) != (second.buffer.name, second.strides):
        return
    tidy = builder.paths.facts.tidy
    for axis, stride in enumerate(first.strides):
        end = tidy(loop.in_iteration(first.corner[axis], loop.trips))
        shift = tidy(end - second.corner[axis])
        continues = tidy(second.offset - first.offset - shift * stride) == ZERO
        if continues and end != first.corner[axis]:
            second.corner[axis], second.sizes[axis] = end, tidy(shift + second.sizes[axis])
            if first.sizes[axis] == end:  # No window of the loop reaches past it.
                first.sizes[axis] = second.sizes[axis]
            _move(swept, first)
            return _move(later, second._replace(offset=first.offset))


def join_remainders(builder: Builder) -> None:
    """Give a read that starts where a loop's reads end the same view as theirs."""
    for scope, swept in builder.reads:
        if scope and not scope[-1].trips.depends_on("data"):
            for outer, later in builder.reads:
                if outer == scope[:-1] and later.element == swept.element:
                    _join(builder, scope[-1], swept, later)
