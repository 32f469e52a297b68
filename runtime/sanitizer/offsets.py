"""Finds offsets into buffers that are multiplied in 32 bits, and so wrap in a larger launch."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from ...analyses.cfg.control_flow import incoming
from ...analyses.cfg.slices import backward_slice
from ...analyses.gemm.chains import uncopied
from ...analyses.gemm.phases import is_multiply
from ...dialects import ptx
from ...dialects.ptx.operands import In
from ..emulator.floats import Array
from ..emulator.observer import Access
from ..emulator.threads import Threads
from .findings import Findings

_MOST_GIB = 256
"""No card holds a larger buffer."""
_LEAST_CONSTANT_STRIDE = 64
"""A smaller factor picks a field of an element, and not a row."""


class _Term(NamedTuple):
    """A value that is added to an address after it is multiplied by `scale`."""

    value: ptx.Operand
    scale: int
    bits: int
    """The bits that the value may fill before it wraps; zero while it is computed in 64."""


class Offsets:
    def __init__(self, findings: Findings):
        self._findings = findings
        self._factors: dict[ptx.InstructionOp, tuple[str, list[int]]] = {}
        """For each product that has run, a thread and its two factors."""
        self._seen: set[ptx.InstructionOp] = set()
        self._visited: set[SSAValue] = set()
        self._sources, self._compared = cache(_sources), cache(_compared)
        self._has_tiles = cache(_has_tiles)

    def executed(self, op: ptx.InstructionOp, threads: Threads, operands: Sequence[Array]) -> None:
        if op not in self._factors and _is_narrow_product(op):
            args = op.form.args[1:3]
            given = [
                int(operands[x.index].view("i4")[-1]) if isinstance(x, In) else x for x in args
            ]
            factors = [x if isinstance(x, int) else 0 for x in given]
            factors[1] = 1 << min(factors[1], 32) if op.opcode == "shl" else factors[1]
            self._factors[op] = threads.batch.describe(int(threads.ids[-1])), factors

    def accessed(self, access: Access) -> None:
        if access.op in self._seen:
            return
        self._seen.add(access.op)
        bases = (arg.base for arg in access.op.args if isinstance(arg, ptx.Address))
        work = [_Term(base, 1, 0) for base in bases]
        while work:
            value, _, bits = term = work.pop()
            if isinstance(value, SSAValue) and value not in self._visited:
                self._visited.add(value)
                if bits and isinstance(op := value.owner, ptx.InstructionOp):
                    self._judge(op, term, access)
                work += _parts(value, term)

    def _judge(self, op: ptx.InstructionOp, term: _Term, access: Access) -> None:
        """Report an index that grows with the problem, times a stride."""
        function = op.parent_op()
        assert isinstance(function, ptx.FuncOp)
        if op not in self._factors or op.results[0] in self._compared(function):
            return
        if (size := term.scale << term.bits >> 30) > _MOST_GIB:
            return
        who, factors = self._factors[op]
        sources = [self._sources(arg) for arg in op.args[1:3]]
        for index, stride, step in zip(sources, sources[::-1], factors[::-1], strict=True):
            # As in BLAS, a matrix whose tiles go to tensor cores has fewer than 2^31 elements.
            in_matrix = "thread" in index and self._has_tiles(function)
            grows = "data" in index or ("block" in index and not in_matrix)
            given = grows and stride in ({"argument"}, {"data"}) and abs(step) > 1
            if given or ("data" in index and not stride and step >= _LEAST_CONSTANT_STRIDE):
                message = (
                    f"{who} computes an offset in 32 bits for the access at line {access.op.line}; "
                    f"it wraps at 2^{term.bits}, when {access.region.name} exceeds "
                    f"{size} GiB (from index "
                    f"{-(-(1 << term.bits) // abs(step))} at this launch's stride of {step})"
                )
                return self._findings.add("narrow_offset", op, message, "warning")


def _is_narrow_product(op: ptx.InstructionOp) -> bool:
    if op.opcode == "shl":
        return op.types == ("b32",) and isinstance(op.form.args[2], int)
    return op.opcode in ("mul", "mad") and "lo" in op.modifiers and op.types[-1][1:] == "32"


def _has_tiles(function: ptx.FuncOp) -> bool:
    return any(map(is_multiply, function.operations()))


def _compared(function: ptx.FuncOp) -> set[SSAValue]:
    """Return the terms of sums that are compared: coordinates, which a 32-bit size bounds."""
    ops = (op for op in function.operations() if isinstance(op, ptx.InstructionOp))
    roots = [value for op in ops if op.opcode == "setp" for value in op.sources[:2]]
    return backward_slice(roots, lambda op: op.opcode in ("add", "sub", "or", "mov", "min"))


def _parts(value: SSAValue, term: _Term) -> Iterator[_Term]:
    """Yield the terms of which a term is the sum."""
    if isinstance(value, BlockArgument):
        yield from (term._replace(value=passed) for _, passed in incoming(value))
    if not isinstance(op := value.owner, ptx.InstructionOp) or not op.types:
        return
    sources, name = op.sources, op.types[-1]
    widened = term._replace(bits=31 if name[0] == "s" else 32) if name[1:] == "32" else term
    match op.opcode:
        case "add" | "sub" | "or" | "mov" | "cvta" | "selp":
            yield from (term._replace(value=source) for source in sources[:2])
        case "cvt" if name[1:] == "32" and not ptx.is_float(name):
            yield widened._replace(value=sources[0])
        case "shl" if isinstance(sources[1], int):
            yield term._replace(value=sources[0], scale=term.scale << min(sources[1], 64))
        case "mul" | "mad":
            inner, factor = widened if "wide" in op.modifiers else term, uncopied(sources[1])
            if isinstance(factor, int):
                yield inner._replace(value=sources[0], scale=term.scale * abs(factor))
            yield from (term._replace(value=source) for source in sources[2:])
        case _:
            pass


def _sources(operand: ptx.Operand) -> set[str]:
    """Return which of `argument`, `block`, `thread` and `data` a value depends on."""
    found: set[str] = set()
    if isinstance(operand, ptx.Special):
        return {"block" if operand.name.startswith(("ctaid", "clusterid")) else "thread"}
    for value in backward_slice([operand], lambda op: op.opcode != "ld", through_blocks=True):
        if isinstance(op := value.owner, ptx.InstructionOp):
            if op.opcode in ("ld", "atom") and op.form.space != "local":
                found.add("argument" if op.form.space in ("param", "const") else "data")
            found.update(*(_sources(x) for x in op.form.leaves if isinstance(x, ptx.Special)))
    return found
