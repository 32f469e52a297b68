"""A cut's interface as JSON data, and as text made from that. docs/splicing.md lists the keys."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Block

from ..analyses.cfg.control_flow import terminator
from ..analyses.cuts.interface import Interface, register_of
from ..analyses.cuts.meanings import Meanings, Port
from ..analyses.cuts.memory import dead_shared_bytes, is_barrier, traffic
from ..analyses.symbolic.addresses import Addresses
from ..analyses.union_find import grouped
from ..dialects import ptx

SCHEMA = 1
Json = dict[str, Any]


def describe(interface: Interface, name: str, meanings: Meanings, addresses: Addresses) -> Json:
    region = interface.region
    inputs, outputs = meanings.ports(interface)
    dead = dead_shared_bytes(addresses, [region])
    return {
        "schema": SCHEMA,
        "kernel": region.function.symbol,
        "name": name,
        "cut": str(region.selection),
        "statements": [region.first.statement, region.last.statement],
        "lines": [region.first.line, region.last.line],
        "phases": [
            phase.index
            for phase in meanings.phases
            if any(op.parent in region.members for op in phase.multiplies)
        ],
        "inputs": _ports(inputs, meanings),
        "outputs": _ports(outputs, meanings),
        "result_words": interface.result_words,
        "exits": [{"line": _next_line(terminator(each).successors[0])} for each in region.exits],
        "block": {"shape": list(addresses.block.shape), "origin": addresses.block.origin},
        "memory": [
            {
                "access": "write" if each.writes else "read",
                "space": each.space,
                "base": each.base,
                "bytes": each.extent and [each.extent[0], each.extent[-1]],
                "lines": each.lines,
            }
            for each in traffic(addresses, region)
        ],
        "barriers": [
            {"instruction": op.mnemonic, "line": op.line}
            for op in filter(is_barrier, region.instructions())
        ],
        "dead_shared": dead
        and [{"variable": d.variable.name, "bytes": [d.extent[0], d.extent[-1]]} for d in dead],
    }


def _next_line(block: Block) -> int | None:
    """None where the kernel returns at once."""
    seen: set[Block] = set()
    while block not in seen:
        seen.add(block)
        for op in block.ops:
            if isinstance(op, ptx.InstructionOp) and op.opcode == "ret" and op.guard is None:
                return None
            if not isinstance(op, ptx.LabelOp) and ptx.position(op).line:
                return ptx.position(op).line
        block = next(iter(terminator(block).successors), block)
    return None


def _ports(ports: Sequence[Port], meanings: Meanings) -> list[Json]:
    """`fields` are its places in the CUDA header's struct: whole operands become arrays."""
    fields: dict[Port, list[str]] = {port: [] for port in ports}
    matrices = meanings.matrices(ports)
    roles = Counter(next(iter(matrix)).role for matrix in matrices)
    for matrix in matrices:
        first = next(iter(matrix))
        array = first.role + f"_{first.phase}" * (roles[first.role] > 1)
        array += "_" * any(port.name == array for port in ports)
        for fragment, registers in matrix.items():
            for number, port in enumerate(registers):
                fields[port].append(f"{array}[{fragment.index}][{number}]")
    return [
        {
            "register": register_of(port.value),
            "type": port.type,
            "meaning": port.meaning,
            "fields": fields[port] or [port.name],
        }
        for port in ports
    ]


def field_order(port: Json) -> tuple[object, ...]:
    """Arrays by name and index, and then the rest as they come."""
    name, *indices = port["fields"][0].replace("]", "").split("[")
    return (False, len(name), name, *map(int, indices)) if indices else (True,)


def _port_lines(title: str, ports: list[Json]) -> list[str]:
    def place(port: Json) -> str:
        return port["fields"][0].rpartition("[")[0] or port["fields"][0]

    rows = [
        (
            place(run[0]),
            run[0]["type"],
            " ".join(p["register"] or "-" for p in run),
            run[0]["meaning"],
        )
        for run in grouped(sorted(ports, key=field_order), place)
    ]
    widths = [min(max(map(len, column)), 32) for column in zip(*rows, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return [f"{title} ({len(ports)}):" if ports else f"{title}: none", *lines]


def _span(noun: str, ends: Sequence[int]) -> str:
    return f"{noun} {ends[0]}" if ends[0] == ends[-1] else f"{noun}s {ends[0]} to {ends[-1]}"


def _section(title: str, entries: Sequence[str]) -> list[str]:
    return [f"{title}:", *(f"  {entry}" for entry in entries)] if entries else [f"{title}: none"]


def as_text(cut: Json) -> str:
    def access(each: Json) -> str:
        extent = _span("byte", each["bytes"]) if each["bytes"] else "bytes known only at run time"
        place = f"{each['space']} {each['base'] or '(base not known)'}"
        return f"{each['access']}s {place}, {extent}, at {_span('line', each['lines'])}"

    exits = [
        f"{n}: " + (f"goes on at line {each['line']}" if each["line"] else "the kernel returns")
        for n, each in enumerate(cut["exits"])
    ]
    block = ",".join(map(str, cut["block"]["shape"]))
    sure = cut["block"]["origin"] in ("given", "reqntid")
    dead = [f"{d['variable']}, {_span('byte', d['bytes'])}" for d in cut["dead_shared"] or ()]
    lines = [
        f"{cut['cut']} of {cut['kernel']}: {_span('statement', cut['statements'])}, "
        + _span("line", cut["lines"]),
        *_port_lines("inputs", cut["inputs"]),
        *_port_lines("outputs", cut["outputs"]),
        *_section("exits", exits),
        *_section(
            "memory" + f", if the block is {block}" * (bool(cut["memory"]) and not sure),
            list(map(access, cut["memory"])),
        ),
        *_section("barriers", [f"{b['instruction']} at line {b['line']}" for b in cut["barriers"]]),
        *(
            ["dead shared memory: not known without --block"]
            if cut["dead_shared"] is None
            else _section("dead shared memory", dead)
        ),
    ]
    return "\n".join(lines) + "\n"
