"""The shadows of a batch's registers."""

import numpy as np
from xdsl.ir import SSAValue

from ...analyses.trace.graph import FALSE, Array
from ...dialects import ptx
from ..emulator.threads import Threads
from .shadows import Recorder, full, in_one_form


class ShadowRegisters:
    """
    A value with no shadow is constant. What only some threads write is kept apart for as long as
    just those threads run, as the emulator does with the values themselves.
    """

    def __init__(self, record: Recorder, undefined: Array):
        self._record = record
        self._undefined = undefined
        self._all: dict[SSAValue, Array] = {}
        self._group: Threads | None = None
        self._whole = False
        self._held: dict[SSAValue, Array | None] = {}
        """The group's rows of what it has read or written."""
        self._unsaved: dict[SSAValue, Array] = {}
        """The bits of what the group has written."""

    def read(self, value: SSAValue, threads: Threads) -> Array | None:
        if threads is not self._group:
            self._switch(threads)
        if value in self._held:
            return self._held[value]
        shadow = self._all.get(value)
        if shadow is None and isinstance(value.owner, ptx.UndefOp):
            size = max(ptx.width(value) // 8, 1)
            whole = self._undefined[0] if size <= 8 else self._undefined[None, :size]
            return np.repeat(whole, threads.count, axis=0)
        if shadow is None or self._whole:
            return shadow
        shadow = shadow[threads.ids]
        held = self._held[value] = shadow if shadow.max() >= 0 else None
        return held

    def write(self, value: SSAValue, threads: Threads, shadow: Array | None, bits: Array) -> None:
        if threads is not self._group:
            self._switch(threads)
        if shadow is not None and shadow.item(0) < 0 and shadow.max() < 0:
            shadow = None
        if not self._whole:
            self._held[value], self._unsaved[value] = shadow, bits
        elif shadow is None:
            self._all.pop(value, None)
        else:
            self._all[value] = shadow

    def _switch(self, threads: Threads) -> None:
        for value, bits in self._unsaved.items():
            assert self._group is not None
            # Other threads' constants are not at hand, so every value that is written in part has
            # a shadow.
            others, new = self._all.get(value), self._held[value]
            others = full(threads.batch.size, FALSE) if others is None else others
            new = self._record.register(bits) if new is None else new
            others, new = in_one_form(others, new, bits.itemsize)
            self._all[value] = merged = others.copy()
            merged[self._group.ids] = new
        self._held.clear()
        self._unsaved.clear()
        self._group, self._whole = threads, threads.count == threads.batch.size
