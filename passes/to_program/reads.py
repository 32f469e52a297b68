"""Builds tiles that come straight from a buffer."""

import numpy as np

from ...analyses.trace.elements import HOLE
from ...dialects import tile
from .builder import Builder, Request
from .choices import TooIrregular
from .values import Value, broadcast, permuted, reshaped
from .windows import Access, access, inverse, pin_structs, window


def read(builder: Builder, request: Request, fill: int = 0, last: bool = False) -> Value | None:
    """With `last`, read after the innermost loop what its last iteration has loaded."""
    elements, indices, element = builder.elements, builder.indices, request.element
    labels = builder.cones.labels(request.references)
    if not builder.cones.loads[labels.max()]:
        return None
    loads = np.where(labels == labels.max(), request.references, HOLE)
    buffer = elements.kinds[int(labels.max())][1]
    places, mask = indices.loaded(loads)
    # What nobody wants may lie outside the buffer, so it is masked like the zeros.
    known = request.known | ~request.present
    found = access(builder, request.scope, places, mask, known, element)
    filler, scope = (tile.Splat(fill),), request.scope
    if last:
        loop, formulas = scope[-1], (found.offsets, *found.conditions)
        offsets, *conditions = (loop.in_iteration(p, loop.trips - 1) for p in formulas)
        found, scope = Access(offsets, conditions, found.shape), loop.parent
    if seen := window(builder, scope, found, buffer, element):
        made = Value(element, seen.view.shape, tile.ReadOp, (seen.view, *seen.corner), filler)
        made.source = request.source
        builder.reads.append((scope, made))
        return reshaped(broadcast(permuted(made, inverse(seen.order)), seen.split), request.shape)
    pin_structs(builder, found)
    tables = (atom for atom in found.offsets.atoms() if atom.op == "table")
    if not request.scope and any(len(atom.leaves) > 1 for atom in tables):
        raise TooIrregular("its offsets are a table over several axes")
    operands = (Value(element, (), name=buffer), *found.tiles())
    return Value(element, request.shape, tile.GatherOp, operands, filler)
