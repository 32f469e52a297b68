"""What the values at a cut's edge are: which register of which fragment, where that is known."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import ptx
from ...dialects.fragments import Multiply, Role
from ..gemm.chains import accumulator_source, uncopied
from ..gemm.gemms import Gemm, Step, find_gemms
from ..gemm.phases import Phase, find_phases
from .interface import Fetch, Input, Interface, register_of, width_of


@dataclass(eq=False)
class Fragment:
    """One operand of a phase's multiplies. C and D are the ends of an accumulator in the phase."""

    phase: int
    role: Role
    index: int
    """From 0, in the order of first use."""
    op: ptx.MatrixOp
    multiply: Multiply
    registers: tuple[ptx.Operand, ...]
    gemm: Gemm
    step: Step

    @property
    def extent(self) -> tuple[range, range]:
        """Its rows and columns in the GEMM's operand; B is k x n."""
        shape, step = self.multiply, self.step
        m, n, k = (
            range(index * size, (index + 1) * size)
            for index, size in ((step.row, shape.m), (step.column, shape.n), (step.k, shape.k))
        )
        return {"a": (m, k), "b": (k, n)}.get(self.role, (m, n))

    @property
    def is_descriptor(self) -> bool:
        return self.multiply.family == "wgmma" and len(self.registers) == 1

    def __str__(self) -> str:
        axes = {"a": ("rows", "k"), "b": ("k", "columns")}.get(self.role, ("rows", "columns"))
        spans = (f"{axis} {r[0]} to {r[-1]}" for axis, r in zip(axes, self.extent, strict=True))
        kind = "descriptor" if self.is_descriptor else "fragment"
        return f"{self.role.upper()} {kind} {self.index} of phase {self.phase}: {', '.join(spans)}"


Cell = tuple[Fragment, int]
"""One of a fragment's registers."""


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    value: Input
    name: str
    """Its register without the `%`, or another identifier; unique on its side."""
    cells: tuple[Cell, ...]

    @property
    def width(self) -> int:
        return width_of(self.value)

    @property
    def type(self) -> str:
        """`pred`, `f32`, `f64`, or bits: `b32`."""
        types: Sequence[str] = ()
        if self.cells:
            types = [self.cells[0][0].multiply.element_type(self.cells[0][0].role)]
        elif isinstance(self.value, Fetch):
            types = self.value.mnemonic.split(".")[-1:]
        elif isinstance(self.value.owner, ptx.InstructionOp):
            types = self.value.owner.types[:1]
        is_float = self.width >= 32 and f"f{self.width}" in types
        return "pred" if self.width == 1 else f"{'f' if is_float else 'b'}{self.width}"

    @property
    def meaning(self) -> str:
        value = self.value
        if self.cells:
            return str(self.cells[0][0])
        if isinstance(value, Fetch):
            place = f"{value.symbol}{f'{value.offset:+}' if value.offset else ''}"
            if value.mnemonic.startswith("ld"):
                return f"kernel parameter {place}"
            return f"{'generic ' * value.mnemonic.startswith('cvta')}address of {place}"
        if isinstance(op := value.owner, ptx.InstructionOp):
            return f"result of {op.mnemonic} at line {op.line}"
        return "set on several paths"


def _copies(value: ptx.Operand) -> Iterator[SSAValue]:
    """The value, and those that it is a copy of."""
    current = value if isinstance(value, SSAValue) else None
    while current is not None:
        yield current
        current = current.owner.copied if isinstance(current.owner, ptx.MovOp) else None


def _identity(registers: Sequence[ptx.Operand]) -> tuple[ptx.Operand, ...]:
    return tuple(map(uncopied, registers))


def _fragments(phase: Phase, steps: dict[ptx.MatrixOp, tuple[Gemm, Step]]) -> list[Fragment]:
    found: dict[tuple[Role, object], Fragment] = {}
    counts = Counter[Role]()
    for op in phase.multiplies:
        if not isinstance(op, ptx.MatrixOp) or op not in steps or op.multiply is None:
            continue
        continued = found.pop(("d", accumulator_source(op)), None)
        operands: list[tuple[Role, object, tuple[ptx.Operand, ...]]] = [
            ("a", _identity(op.a), op.a),
            ("b", _identity(op.b), op.b),
            *([] if continued else [("c", op, op.c)]),
        ]
        for role, key, registers in operands:
            if (role, key) not in found:
                found[role, key] = Fragment(
                    phase.index, role, counts[role], op, op.multiply, registers, *steps[op]
                )
                counts[role] += 1
        index, results = continued.index if continued else counts["c"] - 1, tuple(op.results)
        found["d", op] = Fragment(phase.index, "d", index, op, op.multiply, results, *steps[op])
    return sorted(found.values(), key=lambda fragment: (fragment.role, fragment.index))


class Meanings:
    """Of the cuts of one kernel, before any of them is replaced."""

    def __init__(self, function: ptx.FuncOp):
        steps = {step.op: (gemm, step) for gemm in find_gemms(function) for step in gemm.steps}
        self.phases = find_phases(function)
        self.fragments = [f for phase in self.phases for f in _fragments(phase, steps)]
        self._made: dict[SSAValue, Cell] = {}
        self._read: dict[SSAValue, list[Cell]] = defaultdict(list)
        for fragment in self.fragments:
            for number, register in enumerate(fragment.registers):
                for value in _copies(register):
                    if fragment.role == "d":
                        self._made[value] = (fragment, number)
                    else:
                        self._read[value].append((fragment, number))

    def _cells(self, value: Input, interface: Interface, is_input: bool) -> tuple[Cell, ...]:
        """An input is what the region takes it for, and an output what the region made it as."""
        if isinstance(value, Fetch):
            return ()
        members = interface.region.members
        made = tuple(self._made[copy] for copy in _copies(value) if copy in self._made)
        read = tuple(c for c in self._read[value] if (c[0].op.parent in members) == is_input)
        return (read or made) if is_input else (made or read)

    def ports(self, interface: Interface) -> tuple[list[Port], list[Port]]:
        """The inputs and the outputs."""
        parameters = [param.name for param in interface.region.function.params]

        def side(values: Sequence[Input], is_input: bool) -> list[Port]:
            ports: dict[str, Port] = {}
            for number, value in enumerate(values):
                name = (register_of(value) or "")[1:]
                if isinstance(value, Fetch) and value.mnemonic.startswith("ld"):
                    name = f"param{parameters.index(value.symbol)}_{value.offset}"
                if not name.isidentifier() or not name[-1].isdecimal() or name in ports:
                    name = f"{'input' if is_input else 'output'}{number}"
                ports[name] = Port(value, name, self._cells(value, interface, is_input))
            return list(ports.values())

        return side(interface.inputs, True), side(interface.outputs, False)

    def matrices(self, ports: Sequence[Port]) -> list[dict[Fragment, list[Port]]]:
        """For each phase and role of which every register is among the ports, its fragments."""
        holder = {cell: port for port in reversed(ports) for cell in port.cells}
        groups: dict[tuple[int, Role], list[Fragment]] = defaultdict(list)
        for fragment in self.fragments:
            groups[fragment.phase, fragment.role].append(fragment)
        return [
            {f: [holder[f, n] for n in range(len(f.registers))] for f in group}
            for group in groups.values()
            if all((f, n) in holder for f in group for n in range(len(f.registers)))
            and len({(f.multiply.mnemonic, len(f.registers)) for f in group}) == 1
        ]
