"""One instruction as the tracer sees it: the shadows of its operands and of its results."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ...analyses.trace.graph import FALSE, TRUE, Array, Kind
from ...dialects import ptx
from ...dialects.ptx.operands import In, Out
from ..emulator.instructions.decoder import reader
from ..emulator.machine import Execution
from ..emulator.observer import Access
from .shadows import Recorder, as_bytes, full, is_bits


@dataclass(slots=True)
class Issue:
    x: Execution
    """For all threads at the instruction, whatever their guard."""
    record: Recorder
    operands: list[Array | None]
    """None for a constant."""
    specials: Mapping[str, Array]
    """The shadows of special registers, for each thread of the batch."""
    shared_reads: list[Access]
    """What a wgmma has read from shared memory."""
    zero_if_disabled: bool = False
    """Whether the results are zero already where the guard fails."""
    results: dict[int, Array] = field(default_factory=dict[int, Array])
    """A result that is left out is a constant."""

    def arg(self, position: int) -> ptx.Operand:
        return self.x.op.form.args[position]

    def operand(self, index: int) -> Array:
        shadow, values = self.operands[index], self.x.operands[index]
        return self.record.register(values) if shadow is None else shadow

    def bytes_at(self, position: int, ptx_type: str = "b32") -> Array:
        """Return the shadow of each byte of an operand, which may be a vector."""
        size, items = ptx.TYPE_BITS[ptx_type] // 8, ptx.items(self.arg(position))
        parts = [self.record.bytes_of(self.shadow(item, ptx_type), size) for item in items]
        return np.concatenate(parts, axis=1)

    def guard(self) -> Array:
        form = self.x.op.form
        if form.guard is None:
            return full(self.x.threads.count, TRUE)
        predicates = self.operand(form.guard_index)
        return predicates if form.guard else self.record.negated(predicates)

    def is_constant(self, operand: ptx.Operand) -> bool:
        return not any(
            self.operands[leaf.index] is not None
            if isinstance(leaf, In)
            else isinstance(leaf, ptx.Special) and leaf.name in self.specials
            for leaf in ptx.leaves(operand)
        )

    def size(self, operand: ptx.Operand, ptx_type: str) -> int:
        """Return the bytes of a register, or for any other operand those of the type."""
        if isinstance(operand, In):
            return self.x.operands[operand.index].itemsize
        return max(ptx.TYPE_BITS[ptx_type] // 8, 1)

    def shadow(self, operand: ptx.Operand, ptx_type: str) -> Array:
        """Return the shadow of an operand's low bytes, as many as the type has."""
        size = max(ptx.TYPE_BITS[ptx_type] // 8, 1)
        match operand:
            case In(index) if self.operands[index] is not None or size > 8:
                shadow, held = self.operand(index), self.size(operand, ptx_type)
                if held <= size:
                    return shadow
                if is_bits(shadow, held):
                    return shadow[:, : 8 * size]
                return as_bytes(shadow, held)[:, :size]
            case ptx.Special(name) if name in self.specials:
                shadow = self.specials[name][self.x.threads.ids]
                return shadow if size == 4 else as_bytes(shadow, 4)[:, :size]
            case ptx.Not(inner):
                return self.record.negated(self.shadow(inner, "pred"))
            case ptx.Vector((only,)) | ptx.Tied(only, _):
                return self.shadow(only, ptx_type)
            case _:
                return self.record.constants(self.values(operand, ptx_type))

    def values(self, operand: ptx.Operand, ptx_type: str) -> Array:
        return reader(operand, ptx_type)(self.x)

    def elements(self, operand: ptx.Operand, ptx_type: str, piece: int = 0) -> Array:
        """Return the operand as elements of `piece` bytes, `[thread, piece]`; by default one."""
        size = max(ptx.TYPE_BITS[ptx_type] // 8, 1)
        return self.record.elements(self.shadow(operand, ptx_type), size, piece or size)

    def element(self, operand: ptx.Operand, ptx_type: str) -> Array:
        return self.elements(operand, ptx_type)[:, 0]

    def write(self, operand: ptx.Operand, shadow: Array, size: int, signed: bool = False) -> None:
        """Give a result `size` bytes, which are extended if its register has more."""
        while isinstance(operand, ptx.Vector | ptx.Tied):
            operand = operand.items[0] if isinstance(operand, ptx.Vector) else operand.new
        if not isinstance(operand, Out):
            return
        held = self.x.results[operand.index].itemsize
        if held > size and signed:
            element = self.record.elements(shadow, size, size)[:, 0]
            values = self.x.results[operand.index]
            shadow = self.record.step(f"cvt.s{8 * held}.s{8 * size}", held, element, values=values)
        elif held > size:
            shadow = shadow if is_bits(shadow, size) else as_bytes(shadow, size)
            zeros = np.full((len(shadow), shadow.shape[1] // size * (held - size)), FALSE)
            shadow = np.concatenate((shadow, zeros), axis=1)
        self.results[operand.index] = shadow

    def give_up(self, reason: str) -> None:
        """Make the results opaque functions of all operands."""
        args = [
            column
            for shadow, values in zip(self.operands, self.x.operands, strict=True)
            if shadow is not None
            for column in self.record.elements(shadow, values.itemsize, min(values.itemsize, 8)).T
        ]
        for index, values in enumerate(self.x.results):
            size = values.itemsize
            made = self.record.node(
                Kind.OPAQUE, reason, args, len(values), size, data=True, item=min(size, 8)
            )
            self.record.trace.nodes[-1].values = values
            self.results[index] = made

    def lose(self, reason: str) -> None:
        """Note an effect that the trace does not follow."""
        gaps = self.record.trace.gaps
        if (self.x.op, reason) not in gaps:
            gaps.append((self.x.op, reason))
