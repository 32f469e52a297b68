"""
The type of the data in a register or a buffer.

Compilers load and store untyped bits, so a type shows only where arithmetic reads or writes them.
Data is followed there through moves, shuffles and shared memory.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeAlias

from xdsl.ir import BlockArgument, OpResult, SSAValue

from ...dialects import ptx
from ..cfg.control_flow import incoming, passed_to
from ..memory.accesses import Access
from ..memory.kernel import KernelMemory
from ..symbolic.values import is_instruction

BIT_FIELDS = "bits"
"""Stands for a type where data is masked or shifted, as packed integers are."""

_Place: TypeAlias = SSAValue | Access
_Found: TypeAlias = _Place | str
"""Another place that holds the same data, or the data's type."""

_STORED_AS = {"tf32": "f32", "s4": BIT_FIELDS, "u4": BIT_FIELDS, "b1": BIT_FIELDS}
_BIT_OPCODES = frozenset(("and", "or", "xor", "not", "lop3", "shl", "shr", "shf", "bfe", "bfi"))
_MOVE_OPCODES = frozenset(("mov", "selp", "prmt", "shfl", "movmatrix"))

_CPP_TYPES = {
    "f16": ("__half", "__half2", "c10::Half", "cutlass::half_t"),
    "bf16": ("__nv_bfloat16", "__nv_bfloat162", "c10::BFloat16", "cutlass::bfloat16_t"),
    "e4m3": ("__nv_fp8_e4m3", "c10::Float8_e4m3fn", "cutlass::float_e4m3_t"),
    "e5m2": ("__nv_fp8_e5m2", "c10::Float8_e5m2", "cutlass::float_e5m2_t"),
    "f32": ("float", "float2", "float4"),
    "f64": ("double", "double2"),
    "u8": ("bool",),
    "s8": ("signed char",),
    "s16": ("short",),
    "s32": ("int",),
    "s64": ("long", "long long"),
}
"""Unsigned and vector integers are missing, as they usually stand for data of another type."""


def pointee_type(spelled: str) -> str | None:
    """Return the PTX type that a C++ type such as `__half const*` points to, if it says."""
    name = spelled.removesuffix("*").removesuffix(" const") if spelled.endswith("*") else None
    return next((found for found, names in _CPP_TYPES.items() if name in names), None)


def agreed_type(types: Iterable[str]) -> str | None:
    """Return the one type that explains all of these uses, if there is one."""
    found = set(types)
    if floats := {name for name in found if name[0] in "fe" or name == "bf16"}:
        # Bit operations on floats take their sign, or pack them.
        return floats.pop() if len(floats) == 1 and found - floats <= {BIT_FIELDS} else None
    integers = sorted(found - {BIT_FIELDS})
    return integers[0] if len({name[1:] for name in integers}) == 1 else None


class DataTypes:
    def __init__(self, kernel: KernelMemory):
        self.kernel = kernel

    def read_as(self, places: Iterable[_Place]) -> set[str]:
        """Return the types as which the data of these registers or reads is first used."""
        return self._search(places, forward=True)

    def written_as(self, places: Iterable[_Place]) -> set[str]:
        """Return the types as which the data of these registers or writes was last computed."""
        return self._search(places, forward=False)

    def _search(self, places: Iterable[_Place], forward: bool) -> set[str]:
        work: list[_Place] = list(places)
        seen, types = set(work), set[str]()
        while work:
            place = work.pop()
            if isinstance(place, Access):
                steps = self._across(place, forward)
            else:
                steps = self._users(place) if forward else self._sources(place)
            for found in steps:
                if isinstance(found, str):
                    types.add(_STORED_AS.get(found, found.removesuffix("x2").removesuffix("x4")))
                elif found not in seen:
                    seen.add(found)
                    work.append(found)
        return types

    def _across(self, access: Access, forward: bool) -> Iterator[_Found]:
        """Step from one side of an access to the other: to its registers, or to its memory."""
        op = access.op
        if access.reads != forward and access.writes == forward:
            if access.space == "shared":
                yield from self._partners(access, forward)
        elif isinstance(op, ptx.WgmmaOp):
            if op.multiply and access.descriptor:
                yield op.multiply.element_type(access.descriptor.role)
        elif op.opcode == "cp":
            yield from (other for other in self.kernel.made_by[op] if other is not access)
        elif op.types and (op.opcode in ("wmma", "atom", "red") or _states_type(op.types[-1])):
            yield op.types[-1] if op.types[-1] in _STORED_AS else _typed(op.types[-1])
        else:
            data = op.results if forward else ptx.leaves(*op.sources[1:2])
            yield from (value for value in data if isinstance(value, SSAValue))

    @cached_property
    def _shared(self) -> list[Access]:
        accesses = self.kernel.accesses
        return [a for a in accesses if a.space == "shared" and a.kind != "mbarrier"]

    def _partners(self, access: Access, forward: bool) -> Iterator[Access]:
        """Yield the next reads of a write's bytes, or a read's last writes, up to any reuse."""
        at, bits = self._shared.index(access), self.kernel.footprint(access).bits
        order = [*self._shared[at + 1 :], *self._shared[:at]][:: 1 if forward else -1]
        for loop in self.kernel.addresses.loops_around(access.op)[-1:]:
            order.sort(key=lambda other, loop=loop: other.op.parent not in loop.blocks)
        has_met, epochs = False, self.kernel.epochs
        for other in order:
            theirs = self.kernel.footprint(other).bits
            if other.base is not access.base or (bits and theirs and not bits & theirs):
                continue
            if other.reads if forward else other.writes:
                has_met = True
                yield other
            elif has_met or (other.kind != access.kind and epochs[other.op] != epochs[access.op]):
                return

    def _users(self, value: SSAValue) -> Iterator[_Found]:
        for use in value.uses:
            op = use.operation
            if not is_instruction(op):
                yield from filter(None, [passed_to(op, use.index)])
            elif op.guard is not None and use.index >= op.form.guard_index:
                yield from (op.results[r] for r, tie in op.form.ties.items() if tie == use.index)
            elif isinstance(op, ptx.MatrixOp) and op.multiply:
                for role, operands in (("a", op.a), ("b", op.b), ("c", op.c)):
                    if value in operands:
                        yield getattr(op.multiply, f"{role}_type")
            elif op in self.kernel.made_by:
                if value in ptx.leaves(*op.sources[1:2]) and op.opcode != "cp":
                    yield from self._stored(op)
            elif _widens_bf16(op) and self._is_f32(op.results[0]):
                yield "bf16"
            elif self._moves(op):
                if value in ptx.leaves(*_moved(op)):
                    yield from (result for result in op.results if ptx.width(result) > 1)
            elif op.types:
                yield BIT_FIELDS if op.opcode in _BIT_OPCODES else _typed(op.types[-1])

    def _stored(self, op: ptx.InstructionOp) -> Iterator[_Found]:
        if op.types and op.opcode in ("wmma", "atom", "red"):
            yield _typed(op.types[-1])
        else:
            yield from self.kernel.made_by[op]

    def _is_f32(self, value: SSAValue) -> bool:
        return "f32" in self.read_as([value]) if ptx.width(value) == 32 else False

    def _sources(self, value: SSAValue) -> Iterator[_Found]:
        if isinstance(value, BlockArgument):
            yield from (passed for _, passed in incoming(value))
            return
        assert isinstance(value, OpResult)
        if not is_instruction(op := value.op):
            return
        if isinstance(op, ptx.MatrixOp) and op.multiply:
            yield op.multiply.d_type
        elif op in self.kernel.made_by:
            yield from (access for access in self.kernel.made_by[op] if not access.writes)
        elif self._moves(op):
            yield from (x for x in ptx.leaves(*_moved(op)) if isinstance(x, SSAValue))
        elif op.types:
            name = op.types[0]
            wide = f"{name[0]}{ptx.width(value)}" if "wide" in op.modifiers else name
            yield BIT_FIELDS if op.opcode in _BIT_OPCODES else _typed(wide)

    def _moves(self, op: ptx.InstructionOp) -> bool:
        """Return whether the op only rearranges bytes, and mixes in none of its own."""
        if isinstance(op, ptx.CvtOp):
            is_plain = op.modifiers == op.types and all(name[0] == "u" for name in op.types)
            return is_plain and "u64" not in op.types[:1]
        if op.opcode == "prmt":
            return not any(self.kernel.addresses.value(x).integer for x in op.sources[:2])
        return op.opcode in _MOVE_OPCODES


def _moved(op: ptx.InstructionOp) -> tuple[ptx.Operand, ...]:
    return op.sources[: 2 if op.opcode in ("selp", "prmt") else 1]


def _states_type(name: str) -> bool:
    """Loads of any type are spelled `.b` or `.u`, but only floats `.f` and signed bytes `.s8`."""
    return name[0] == "f" or name in ("s8", "s16")


def _typed(name: str) -> str:
    return BIT_FIELDS if name[0] == "b" and name[1].isdecimal() else name


def _widens_bf16(op: ptx.InstructionOp) -> bool:
    """Return whether the op puts 16 bits above 16 zeros, as targets without a `cvt` for it do."""
    if op.opcode == "mov":
        return ptx.items(op.sources[0])[:-1] == (0,)
    constant = op.sources[1] if op.opcode in ("shl", "and") else None
    return isinstance(constant, int) and constant % 2**32 == (16, 0xFFFF0000)[op.opcode == "and"]
