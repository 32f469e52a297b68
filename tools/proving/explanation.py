"""Says where the computations of an unequal cell part."""

from ...analyses.proof.fingerprints import UNDEFINED
from ...analyses.proof.outputs import Contents
from ...analyses.proof.parting import Element, find_parting, find_undefined
from .cells import Cells
from .survey import Model, Survey


def _stored(survey: Survey, model: Model, contents: Contents, offset: int) -> Element | None:
    """Return what a kernel last stores to a cell."""
    writes = contents.writes_to(offset)
    if not len(writes.offsets):
        return None
    fingerprints = survey.evaluated(int(writes.batches[-1]), model)
    store = fingerprints.trace.stores[int(writes.stores[-1])]
    whole = store.size == survey.subject.launch.buffers[store.buffer].itemsize
    ptx_type = survey.subject.types[store.buffer] if whole else f"b{8 * store.size}"
    return Element(fingerprints, int(writes.references[-1]), ptx_type, store.op)


def explain(surveys: tuple[Survey, Survey], model: Model, cells: Cells, offset: int) -> list[str]:
    first, second = surveys
    a, b = (_stored(s, model, side, offset) for s, side in zip(surveys, cells.sides, strict=True))
    if a is None or b is None:
        survey, stored, other = (first, a, "second") if a else (second, b, "first")
        return [
            f"{survey.place(stored and stored.user)} writes it, and the {other} kernel does not"
        ]
    for survey, element, side in zip(surveys, (a, b), cells.sides, strict=True):
        if element.number == UNDEFINED:
            return survey.spelled([find_undefined(element)])
        if side.numbers[side.offsets == offset][0] == UNDEFINED:
            return [f"{survey.place(element.user)}: the result depends on the order of atomics"]
    if a.number == b.number:
        places = f"{first.place(a.user)} and {second.place(b.user)}"
        return [f"{places} store the same, but under other conditions or after other updates"]
    a, b = find_parting(a, b)
    return [
        "the computations part here:",
        f"  {first.place(a.op)} {a}",
        f"  {second.place(b.op)} {b}",
    ]
