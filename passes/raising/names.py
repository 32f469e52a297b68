"""Keeps the names of idioms true in a raised function that someone has edited."""

from __future__ import annotations

import zlib
from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.ir import Operation, SSAValue

from ...analyses.elements.graph import is_floating
from ...analyses.elements.kernel import Kernel
from ...analyses.idioms.find import KINDS, find_idioms
from ...analyses.idioms.functions import Activation
from ...analyses.idioms.idiom import Idiom
from ...analyses.idioms.tile_flow import ARITHMETIC, line_range, tile_ops
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx, tile
from ..cleanup.groups import inline_group
from ..lowering.lower_tiles import lower_function
from .grouping import name_idioms, runs


def checksum(function: ptx.FuncOp) -> int:
    """Return a number that changes with the function's tile ops, their wiring and their names."""
    numbers: dict[SSAValue, int] = {}
    total = 0
    for op in tile_ops(function):
        data = [op.properties[name] for name, _ in op.PRINTED]
        operands = [numbers.get(value) for value in op.operands if tile.is_tile(value)]
        text = repr((op.name, data, tile.near_miss_of(op), operands))
        total = zlib.crc32(text.encode(), total)
        numbers.update((result, len(numbers)) for result in op.results if tile.is_tile(result))
    return total


def seal(function: ptx.FuncOp, raised: int, kernel: Kernel) -> None:
    """Record that the function's names fit its arithmetic as it now is."""
    limits = tuple(f"line {line}: {message}" for message, line in kernel.limits.items())
    recognition = tile.Recognition(raised, checksum(function), limits)
    function.attributes[tile.RECOGNITION] = tile.RecognitionAttr(recognition)


@contextmanager
def _lowered_copy(function: ptx.FuncOp) -> Generator[ptx.FuncOp]:
    """In the copy, an instruction that comes from tile op n has the statement number -1 - n."""
    assert function.parent is not None
    function.parent.insert_op_after(copy := function.clone(), function)
    try:
        for number, op in enumerate(tile_ops(copy)):
            op.at = ptx.PositionAttr(ptx.Position(ptx.position(op).line, -1 - number))
        lower_function(copy)
        yield copy
    finally:
        function.parent.erase_op(copy, safe_erase=False)


def check_names(
    function: ptx.FuncOp, block: Shape | None, activations: Sequence[Activation]
) -> None:
    """
    Recognise the function's idioms again if it has changed since they were named. A name that is
    neither built in nor among `activations` is its author's, and stays.
    """
    recognition = tile.recognition_of(function)
    if recognition and recognition.checksum == checksum(function):
        return
    known = KINDS | {activation.kind for activation in activations}
    for op in tile_ops(function):
        op.attributes.pop(tile.NEAR_MISS, None)
        if isinstance(op, tile.IdiomOp) and op.meaning.data.kind in known:
            inline_group(op)
    ops = tile_ops(function)

    def maker(instruction: Operation | None) -> Operation | None:
        number = -1 - ptx.position(instruction).statement if instruction else -1
        return ops[number] if number >= 0 and isinstance(ops[number], ARITHMETIC) else None

    meanings: dict[Operation, tile.Meaning] = {}
    with _lowered_copy(function) as copy:
        kernel = Kernel(copy, block)
        raised = sum(is_floating(op) for op in copy.operations())
        steps: dict[Operation | None, set[object]] = {}
        for node in kernel.graph.live:
            if node.args and not (node.fixed or node.is_conversion or node.is_mask):
                steps.setdefault(maker(node.op), set()).add(node)
        for idiom in find_idioms(kernel, activations):
            parts = {op for node in idiom.nodes if (op := maker(node.op))}
            # An activation that has become only one step of an op is not what that op computes.
            whole = all(steps.get(op, set()) <= idiom.nodes for op in parts)
            named = any(isinstance(op.parent_op(), tile.IdiomOp) for op in parts)
            if parts and not named and (whole or idiom.fault or idiom.axis is not None):
                meanings.update(dict.fromkeys(parts, _meaning(idiom, parts)))
    bodies = [op.body.block for op in ops if isinstance(op, tile.EpilogueOp)]
    for run in runs([*function.body.blocks, *bodies]):
        name_idioms(run, meanings)
    seal(function, raised - sum(map(is_floating, function.operations())), kernel)


def _meaning(idiom: Idiom, parts: set[Operation]) -> tile.Meaning:
    lines = [*idiom.lines, *(line for op in parts for line in line_range(op))]
    return idiom.meaning((min(lines), max(lines)))
