"""Where in a buffer the elements of a GEMM's operand lie, for every warp, block and iteration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..ranges import Range, merged
from ..symbolic.closed_forms import fit, fit_tiles, linear
from ..symbolic.expressions import ZERO, Expression, Mask, Product, Vector
from ..symbolic.formulas import multiple
from ..symbolic.thread_block import WARP
from .accesses import Access, lines_of
from .facts import Placement, Role
from .kernel import KernelMemory
from .operands import Loaded, in_all_warps, indices_of, joined
from .strides import as_strides, common_steps, moved_by, warp_strides


@dataclass(frozen=True)
class _Element:
    """The offset of an operand's element: a formula in its indices, plus what all share."""

    formula: str
    start: Expression
    indices: frozenset[str]


def place(
    kernel: KernelMemory,
    role: Role,
    accesses: Sequence[Access],
    elements: Sequence[Loaded],
    element_bytes: int | None,
) -> tuple[Placement, frozenset[str]]:
    """Describe where the accesses find `elements`, and name the indices that decide an address."""
    addresses, block, first = kernel.addresses, kernel.block, accesses[0]
    moves = warp_strides(addresses, accesses)
    per_warp, shift = moves or ([], ZERO)
    described = block.first_warp(first.threads)
    words = _words(kernel, elements) if first.kind == "load" else None
    element = None
    if moves is None and (element := _element(kernel, role, elements, first.threads, True)):
        elements, described = in_all_warps(kernel, elements), first.threads
    elif elements:
        element = _element(kernel, role, elements, first.threads if moves else described, False)

    symbolic = first.offset.symbolic
    start = element.start if element else None
    ranges: tuple[Range, ...] = ()
    if all(access.offset.symbolic == symbolic for access in accesses) and not first.coordinates:
        same = addresses.is_uniform(symbolic, described, in_one_trip=True)
        if same and (not moves or _is_uniform_in_warps(kernel, symbolic, first.threads)):
            leader = int(described.argmax())
            start = symbolic.mapped(lambda factor: int(block.spread(factor)[leader]))
            ranges = _ranges(kernel, accesses, elements, element_bytes, described)

    steps = common_steps(addresses, accesses)
    rest = ZERO if start is None else start + shift - moved_by(steps)
    is_partial = start is not None and not moves and (described != first.threads).any()
    warp = f"warp {int(described.argmax()) // WARP}"
    placement = Placement(
        buffer=kernel.buffer(first),
        space=first.space,
        lines=lines_of(accesses),
        ranges=ranges,
        words=words if ranges else None,
        strides=(*per_warp, *as_strides(addresses, steps)),
        element=element and element.formula,
        address=kernel.place(first),
        start=None if rest == ZERO else addresses.spell(rest, first.threads),
        only_in=(warp,) if is_partial else (),
    )
    return placement, element.indices - {"warp"} if element else frozenset()


def in_first_iteration(placement: Placement) -> Placement:
    return replace(placement, only_in=(*placement.only_in, "the first iteration"))


def _ranges(
    kernel: KernelMemory,
    accesses: Sequence[Access],
    elements: Sequence[Loaded],
    element_bytes: int | None,
    threads: Mask,
) -> tuple[Range, ...]:
    if elements and element_bytes:
        starts = joined([found.coefficient(kernel, ()) for found in elements])
        return merged(starts, starts + element_bytes)
    spread = kernel.block.spread
    spans = [(spread(a.offset.constant)[threads & a.threads], a.size or 1) for a in accesses]
    return merged(joined([s for s, _ in spans]), joined([s + size for s, size in spans]))


def _words(kernel: KernelMemory, elements: Sequence[Loaded]) -> Range | None:
    if not elements:
        return None
    offsets = joined([f.coefficient(kernel, ()).reshape(-1, WARP)[:, 0] for f in elements])
    return int(offsets.min()) // 4 * 4, int(offsets.max()) // 4 * 4


def _is_uniform_in_warps(kernel: KernelMemory, value: Expression, threads: Mask) -> bool:
    is_uniform, warps = kernel.addresses.is_uniform, kernel.block.numbers // WARP
    return is_uniform(value, threads, in_one_trip=True) or all(
        is_uniform(value, threads & (warps == warp), in_one_trip=True)
        for warp in np.unique(warps[threads])
    )


def _element(
    kernel: KernelMemory, role: Role, elements: Sequence[Loaded], threads: Mask, by_warp: bool
) -> _Element | None:
    """Fit a formula to the first warp's elements or, `by_warp`, to those of all the warps."""
    if not elements:
        return None
    elements = in_all_warps(kernel, elements) if by_warp else elements
    indices: dict[str, Vector] = indices_of(role, elements, by_warp)
    products: list[Product] = list({p: 0 for f in elements for p in f.access.offset.parts if p})
    parts: list[tuple[int, str]] = []
    start, used = ZERO, set[str]()
    for product in (*products, ()):
        term = Expression({product: 1})
        values = joined([found.coefficient(kernel, product) for found in elements])
        form = fit(indices, values)
        if form is None and not product and (tiled := fit_tiles(indices, values)):
            form, starts = tiled
            parts.append((1, starts))
            used.update(indices)
        if form is None or not _is_uniform_in_warps(kernel, term, threads):
            return None
        used.update(field.index for field in form.fields)
        if not product:
            parts += form.parts
            continue
        start += term * form.constant
        if form.fields:
            varying = replace(form, constant=0)
            parts.append(multiple(varying, [kernel.addresses.spell(term, threads)]))
    formula, descriptor = linear(parts), elements[0].access.descriptor
    if descriptor is not None and descriptor.swizzle:
        formula = f"swizzle{descriptor.swizzle}({formula})"
    return _Element(formula, start, frozenset(used))
