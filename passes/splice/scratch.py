"""Shared memory through which a call returns its results: word i at `4 * (count * lane + i)`."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...analyses.cuts.interface import Interface
from ...analyses.cuts.memory import dead_shared_bytes, shared_variables
from ...analyses.limits import MAX_SHARED_BYTES, MAX_STATIC_SHARED_BYTES
from ...analyses.memory.shared_layouts import SWIZZLE_PERIOD
from ...analyses.ranges import align
from ...analyses.symbolic.addresses import Addresses
from ...analyses.symbolic.thread_block import WARP, Shape
from ...dialects import ptx
from ..cleanup.symbols import declare_before, free_prefix
from .threads import linear_index, special


class Scratch:
    """Every warp has a part of its own for each cut."""

    def __init__(self, interfaces: Sequence[Interface], block: Shape | None):
        kernel = interfaces[0].region.function
        addresses = Addresses(kernel, block)
        self._block = addresses.block
        if self._block.origin == "assumed":
            problem = (
                "the scratch memory depends on the block's size, which the kernel does not state"
            )
            raise ptx.error_at(kernel, f"{problem}; give --block X,Y,Z")
        self._starts: dict[Interface, int] = {}
        self.size = 0
        for interface in interfaces:
            self._starts[interface] = self.size
            self.size += 4 * interface.result_words * align(self._block.count, WARP)
        self.dynamic_bytes = 0
        """How much more dynamic shared memory a launch must give."""

        for dead in dead_shared_bytes(addresses, [each.region for each in interfaces]) or ():
            self._variable, self._offset = dead.variable, align(dead.extent.start, 4)
            end = self._offset + self.size
            if dead.variable.alignment % 4 == 0 and end <= dead.extent.stop:
                where = f"bytes {self._offset} to {end - 1} of {dead.variable.name}"
                self.note = f"the scratch memory is {where}, which are proved dead"
                return
        name = f"{free_prefix(kernel, 'scratch')}words"
        # Whole periods, so that swizzled tiles behind the new bytes keep their alignment.
        size = align(self.size or 1, SWIZZLE_PERIOD)
        total = size + sum(align(variable.size, 16) for variable in shared_variables(kernel))
        self._offset = 0
        if total > MAX_SHARED_BYTES:
            problem = f"{self.size} bytes of scratch memory do not fit in a block's shared memory"
            raise ptx.error_at(kernel, f"{problem}; return through parameters, or cut less")
        if total <= MAX_STATIC_SHARED_BYTES:
            self._variable = ptx.Variable(name, "shared", "b8", (size,), align=16)
            self.note = f"the scratch memory is {size} new bytes of shared memory"
        else:
            self._variable = ptx.Variable(name, "shared", "b8", (-1,), align=16, linkage="extern")
            self.dynamic_bytes = self.size
            self.note = (
                f"the scratch memory does not fit in static shared memory: launch the kernel "
                f"with {self.size} more bytes of dynamic shared memory"
            )
        declare_before(kernel, ptx.VarOp(self._variable))

    def address(self, builder: ptx.Builder, interface: Interface) -> SSAValue:
        """Of this warp's part, in shared memory. A launch that it was not made for traps."""
        base = builder.value("mov.u32", 32, ptx.Symbol(self._variable.name))
        if self._block.origin == "given":
            for axis, size in zip("xyz", self._block.shape, strict=True):
                differs = builder.value("setp.ne.u32", 1, special(builder, f"ntid.{axis}"), size)
                builder.emit("trap", guard=differs)
        if self.dynamic_bytes:
            # The kernel's own dynamic shared memory comes first, and its size is not known.
            given = special(builder, "dynamic_smem_size")
            builder.emit("trap", guard=builder.value("setp.lt.u32", 1, given, self.dynamic_bytes))
            own = builder.value("sub.u32", 32, given, self.dynamic_bytes)
            misaligned = builder.value("setp.ne.u32", 1, builder.value("and.b32", 32, own, 3), 0)
            builder.emit("trap", guard=misaligned)
            base = builder.value("add.u32", 32, base, own)
        base = builder.value("add.u32", 32, base, self._offset + self._starts[interface])
        warp = builder.value("shr.u32", 32, linear_index(builder, "tid"), 5)
        return builder.value("mad.lo.u32", 32, warp, 4 * interface.result_words * WARP, base)


def generic_pointer(builder: ptx.Builder, address: SSAValue) -> SSAValue:
    return builder.value("cvta.shared.u64", 64, builder.value("cvt.u64.u32", 64, address))


def load_words(builder: ptx.Builder, address: SSAValue, count: int) -> list[SSAValue]:
    mine = builder.value("mad.lo.u32", 32, special(builder, "laneid"), 4 * count, address)
    return [builder.value("ld.shared.b32", 32, ptx.Address(mine, 4 * i)) for i in range(count)]
