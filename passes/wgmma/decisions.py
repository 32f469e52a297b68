"""Says what became of each GEMM, and what a launch of the result has to satisfy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...analyses.gemm.gemms import Gemm
from ...dialects import ptx
from .dependences import Dependences, is_read_only
from .options import Decision
from .plan import Plan
from .resources import Resources
from .staging import RowCopy

Texts = Mapping[ptx.MatrixOp, str]


def describe(plan: Plan, prepared: bool) -> Iterator[tuple[ptx.MatrixOp, str]]:
    for stage in plan.stages:
        for tile in stage.tiles:
            element = "f16" if tile.widened else tile.panel.multiply.b_type
            way = "in rows of 16 bytes" if tile.swizzle else "by fragments"
            text = f"wgmma on {element}, staged once for {plan.groups.warps} warps "
            text += "by bulk copies" if prepared else way
            text += ", a trip ahead" if plan.prefetches else ""
            yield from ((op, text) for op in tile.panel.ops)


def decide(gemm: Gemm, done: Texts, refusals: Texts, otherwise: str) -> Decision:
    ops = [step.op for step in gemm.steps]
    changes = Counter(done[op] for op in ops if op in done)
    reasons = Counter(refusals.get(op, otherwise) for op in ops if op not in done)
    texts = [text for counter in (changes, reasons) for text, _ in counter.most_common(1)]
    line = min(op.line for op in ops)
    explanation = "; for the rest, ".join(texts)
    return Decision(gemm.m, gemm.n, gemm.k, line, len(ops), changes.total(), explanation)


def assumptions(plans: Sequence[Plan], resources: Resources) -> Iterator[str]:
    memory = resources.memory
    shape = ",".join(map(str, memory.addresses.block.shape))
    yield f"the card is sm_90 and the block is {shape}; the result requires both"
    staged = (load for plan in plans for stage in plan.stages for load in stage.loads)
    moved = (x for x in staged if memory.accesses(x)[0].space != "shared" and not is_read_only(x))
    if read := _names(memory, moved):
        yield f"what is read through {read} is not written through another parameter before that"
    copies = (copy for plan in plans for stage in plan.stages for copy in stage.copies)
    if rows := _names(memory, (copy.load for copy in copies if isinstance(copy, RowCopy))):
        yield f"the address in {rows} is a multiple of 16"
    if resources.launch_bytes:
        yield f"the launch has {resources.launch_bytes} bytes of dynamic shared memory"


def _names(memory: Dependences, loads: Iterable[ptx.InstructionOp]) -> str:
    return ", ".join(sorted(map(str, {memory.buffer_of(load) for load in loads} - {None})))
