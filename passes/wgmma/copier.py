"""The instructions that bring a stage into shared memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from ...analyses.symbolic.thread_block import WARP
from ...dialects import ptx
from ..cleanup.building import fresh_args
from .instructions import repeat_with, widen
from .staging import ROW_BYTES, Anchor, FragmentCopy, RowCopy, Stage, ThreadAddresses
from .threads import PerThread, ThreadValues

Resolve = Callable[[SSAValue], SSAValue]
"""Returns a value of the kernel as it is in the iteration that is being staged."""


def finish_copies(build: ptx.Builder, stage: Stage) -> None:
    """Complete the stage's copies, so that wgmma and bulk copies see them after a barrier."""
    if any(isinstance(copy, RowCopy) and not copy.tile.widened for copy in stage.copies):
        build.emit("cp.async.wait_all")
    build.emit("fence.proxy.async.shared::cta")


class Copier:
    """
    Emits the copies of stages. `begin` emits the loads, and returns a function for the stores.
    """

    def __init__(self, threads: ThreadValues):
        self.threads = threads
        self.build = threads.build
        self._kept: dict[Hashable, SSAValue] = {}

    def begin(self, stage: Stage, slot: SSAValue, resolve: Resolve) -> Callable[[], None]:
        endings = [
            self._rows(copy, slot, resolve)
            if isinstance(copy, RowCopy)
            else self._fragments(copy, slot, resolve)
            for copy in stage.copies
        ]

        def finish() -> None:
            for ending in endings:
                ending()

        return finish

    def _once(self, mnemonic: str, width: int, *sources: ptx.Operand) -> SSAValue:
        key = (mnemonic, *sources)
        if key not in self._kept:
            self._kept[key] = self.build.value(mnemonic, width, *sources)
        return self._kept[key]

    def _plus(self, base: SSAValue, numbers: PerThread) -> ptx.Address:
        first = int(numbers[0, 0])
        if np.any(numbers != first):
            offset, width = self.threads.offset(numbers), ptx.width(base)
            if width == 64:
                offset = self._once("cvt.s64.s32", 64, offset)
            base = self._once(f"add.s{width}", width, base, offset)
        return ptx.Address(base, first)

    def _source(self, place: ThreadAddresses, resolve: Resolve) -> ptx.Address:
        def base_of(anchor: Anchor) -> SSAValue:
            if isinstance(anchor.base, SSAValue):
                return resolve(anchor.base)
            return self._once("mov.u64", 64, anchor.base)

        bases = tuple(map(base_of, place.anchors))
        if bases not in self._kept:
            self._kept[bases] = self.threads.by_warp(bases)
        return self._plus(self._kept[bases], place.offsets)

    def _rows(self, copy: RowCopy, slot: SSAValue, resolve: Resolve) -> Callable[[], None]:
        build, tile, once = self.build, copy.tile, self._once
        source = self._source(copy.source, resolve)
        if copy.load.space is None:
            source = ptx.Address(once("cvta.to.global.u64", 64, source.base), source.offset)
        linear = once("mul.lo.u32", 32, self.threads.thread, ROW_BYTES)
        twist = once("and.b32", 32, once("shr.u32", 32, linear, 3), tile.swizzle - ROW_BYTES)
        target = once("add.u32", 32, slot, once("xor.b32", 32, linear, twist))
        guard = self.threads.among_first(copy.threads)
        if not tile.widened:
            to = ptx.Address(target, copy.start)
            build.emit("cp.async.ca.shared.global", to, source, ROW_BYTES, guard=guard)
            return lambda: None

        cache = ".nc" if "nc" in copy.load.modifiers else ""
        words = build.values(f"ld.global{cache}.v4.b32", 32, 4, source)

        def store() -> None:
            pairs = [widen(build, word, tile.panel.multiply.b_type) for word in words]
            for part, row in enumerate(zip(*pairs, strict=True)):
                to = ptx.Address(target, copy.start + part * tile.part_stride)
                build.emit("st.shared.v4.b32", to, ptx.Vector(row), guard=guard)

        return store

    def _fragments(
        self, copy: FragmentCopy, slot: SSAValue, resolve: Resolve
    ) -> Callable[[], None]:
        build = self.build
        made: dict[Operation, Operation] = {}

        def remake(value: ptx.Operand) -> SSAValue:
            assert isinstance(value, SSAValue)
            if not isinstance(value, OpResult) or (op := value.op) not in copy.ops:
                return resolve(value)
            if op not in made and isinstance(op, ptx.MemoryOp):
                destination, _, *hints = fresh_args(op)
                hints = [remake(x) if isinstance(x, SSAValue) else x for x in hints]
                args = (destination, self._source(copy.sources[op], resolve), *hints)
                made[op] = repeat_with(build, op, args, remake)
            elif op not in made:
                made[op] = build.repeat(op, [remake(x) for x in op.operands])
            return made[op].results[value.index]

        for load in copy.sources:
            remake(load.results[0])

        def store() -> None:
            guard = self.threads.among_first(WARP * copy.warps)
            cores: list[tuple[SSAValue, int]] = []
            for registers, offset in copy.fragments:
                words = [remake(register) for register in registers]
                if copy.tile.widened:
                    pairs = [widen(build, x, copy.tile.panel.multiply.b_type) for x in words]
                    words = [word for part in zip(*pairs, strict=True) for word in part]
                cores += [(word, offset + 8 * ROW_BYTES * n) for n, word in enumerate(words)]
            for first in range(0, len(cores), 4):
                words, offsets = zip(*cores[first : first + 4], strict=True)
                rows = np.resize(np.array(offsets)[:, None] + ROW_BYTES * np.arange(8), WARP)
                to = self._plus(slot, np.array(copy.starts)[:, None] + rows)
                store = f"stmatrix.sync.aligned.m8n8.x{len(words)}.shared.b16"
                build.emit(store, to, ptx.Vector(words), guard=guard)

        return store
