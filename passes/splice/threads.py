"""Instructions that number a thread or a block. `%warpid` will not do: it may change."""

from xdsl.ir import SSAValue

from ...dialects import ptx


def special(builder: ptx.Builder, name: str) -> SSAValue:
    return builder.value("mov.u32", 32, ptx.Special(name))


def linear_index(builder: ptx.Builder, register: str) -> SSAValue:
    """Of `tid` in the block, or of `ctaid` in the grid, with x running fastest."""
    index = special(builder, f"{register}.z")
    for axis in "yx":
        size, within = (special(builder, f"{n}{register}.{axis}") for n in ("n", ""))
        index = builder.value("mad.lo.u32", 32, index, size, within)
    return index
