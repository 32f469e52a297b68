"""
Stores of a region's outputs to a buffer that becomes the kernel's last parameter.

Each thread has a record of its own: 16 bytes that begin with a count of its passes through the
region, and then the words of each of the first passes, padded to 16 bytes.
"""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Block, SSAValue

from ...analyses.cfg.control_flow import terminator
from ...analyses.cuts.interface import Interface
from ...analyses.cuts.meanings import Meanings, Port
from ...analyses.ranges import align
from ...analyses.union_find import grouped
from ...dialects import ptx
from ..cleanup import blocks
from ..cleanup.symbols import free_prefix
from . import convention
from .threads import linear_index, special

HEADER_BYTES = 16


def add_tap(interface: Interface, meanings: Meanings, name: str, trips: int) -> dict[str, Any]:
    """Returns what a reader needs to know. The region itself stays as it is."""
    kernel = interface.region.function
    param = ptx.Variable(f"{free_prefix(kernel, name)}tap", "param", "u64")
    kernel.inputs = ArrayAttr([*kernel.inputs, ptx.VariableAttr(param)])
    trip_bytes = align(4 * interface.result_words, 16)
    for number, block in enumerate(interface.region.exits):
        builder = ptx.Builder()
        record = _record(builder, param, HEADER_BYTES + trips * trip_bytes)
        _store(builder, record, _words(builder, interface, number), trips, trip_bytes)
        (leave := terminator(block)).detach()
        block.add_op(blocks.jump(blocks.insert_after(block, Block([*builder.ops, leave]))))

    outputs = meanings.ports(interface)[1]
    word = dict(zip(outputs, interface.word_of.values(), strict=True))
    registers = [(port.name, word[port], port.width, port.meaning) for port in outputs]
    if len(interface.region.exits) > 1:
        registers.append(("exit", interface.output_words, 32, "the exit that was taken"))
    return {
        "name": name,
        "cut": str(interface.region.selection),
        "statement": interface.region.first.statement,
        "parameter": len(kernel.params) - 1,
        "trips": trips,
        "record_bytes": HEADER_BYTES + trips * trip_bytes,
        "registers": [
            dict(zip(("name", "word", "bits", "meaning"), r, strict=True)) for r in registers
        ],
        "matrices": _matrices(meanings, outputs),
    }


def _matrices(meanings: Meanings, outputs: Sequence[Port]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for group in meanings.matrices(outputs):
        parts = grouped([f for f in group if not f.is_descriptor], lambda f: f.gemm)
        for number, fragments in enumerate(parts):
            first = fragments[0]
            found.append(
                {
                    "name": f"phase_{first.phase}_{first.role}" + f"_{number}" * (len(parts) > 1),
                    "instruction": first.multiply.mnemonic,
                    "role": first.role,
                    "fragments": [
                        {
                            "row": f.extent[0].start,
                            "column": f.extent[1].start,
                            "registers": [port.name for port in group[f]],
                        }
                        for f in fragments
                    ],
                }
            )
    return found


def _words(builder: ptx.Builder, interface: Interface, number: int) -> list[ptx.Operand]:
    """Zero for an output that this exit does not have."""
    words: list[ptx.Operand] = [0] * interface.output_words
    for value, first in interface.word_of.items():
        if number in interface.leaving[value]:
            parts = convention.to_words(builder, value)
            words[first : first + len(parts)] = parts
    words += [number] * (len(interface.region.exits) > 1)
    return words + [0] * (-len(words) % 4)


def _record(builder: ptx.Builder, param: ptx.Variable, size: int) -> SSAValue:
    """Blocks count in whole warps, so that a warp's records are 32 in a row."""
    x, y, z = (special(builder, f"ntid.{axis}") for axis in "xyz")
    threads = builder.value("mad.lo.u32", 32, builder.value("mul.lo.u32", 32, x, y), z, 31)
    padded = builder.value("and.b32", 32, threads, -32)
    within = builder.value("cvt.u64.u32", 64, linear_index(builder, "tid"))
    thread = builder.value("mad.wide.u32", 64, linear_index(builder, "ctaid"), padded, within)
    pointer = builder.value("ld.param.u64", 64, ptx.Address(ptx.Symbol(param.name)))
    base = builder.value("cvta.to.global.u64", 64, pointer)
    return builder.value("mad.lo.u64", 64, thread, size, base)


def _store(
    builder: ptx.Builder, record: SSAValue, words: list[ptx.Operand], trips: int, trip_bytes: int
) -> None:
    trip = builder.value("ld.global.u32", 32, ptx.Address(record))
    builder.emit("st.global.u32", ptx.Address(record), builder.value("add.u32", 32, trip, 1))
    fits = builder.value("setp.lt.u32", 1, trip, trips)
    place = builder.value("mad.wide.u32", 64, trip, trip_bytes, record)
    for first in range(0, len(words), 4):
        four = ptx.Vector(tuple(words[first : first + 4]))
        address = ptx.Address(place, HEADER_BYTES + 4 * first)
        builder.emit("st.global.v4.b32", address, four, guard=fits)
