"""
Finds addresses that differ only by an XOR with a constant, as the rows of a swizzled tile do.

Each bit of an integer is written as an XOR of variables and perhaps of 1, and held as a set: bit 0
of a Python integer stands for the 1, and each higher bit for a variable. A variable is a bit of an
unknown register, or the AND of two such sets. If two integers have the same variables in every bit,
they differ by a constant XOR, whatever the block's shape and however the compiler spelled them.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import lru_cache, reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import ptx
from .addresses import Addresses

Bits = list[int]
"""From the lowest bit up."""

_DEEPEST = 16
_THREAD_BITS = {"laneid": 5, "tid.x": 10, "tid.y": 10, "tid.z": 6}


class Addend(NamedTuple):
    """One term of an address: apart from its constant bits, the integer `variables ^ mask`."""

    variables: tuple[int, ...]
    mask: int
    register: SSAValue
    factor: int = 1
    """The term is the register times this."""


class Swizzles:
    def __init__(self, addresses: Addresses):
        self._addresses = addresses
        self._variables: dict[Hashable, int] = {}
        self._known: dict[SSAValue, Bits] = {}

    def addends(self, address: SSAValue) -> tuple[list[Addend], int]:
        """Split an address into terms, in an order that ignores their constants, and a constant."""
        addends: list[Addend] = []
        work: list[tuple[ptx.Operand, int]] = [(address, 1)]
        total = 0
        while work:
            term, factor = work.pop()
            if not isinstance(term, SSAValue):
                assert isinstance(term, int)
                total += term
            elif factor == 1 and len(work) + len(addends) < _DEEPEST and (parts := _scaled(term)):
                work += parts
            else:
                bits = self._times(self._bits(term, ptx.width(term), 0), factor)
                mask = sum((bit & 1) << n for n, bit in enumerate(bits) if bit > 1)
                constant = sum(bit << n for n, bit in enumerate(bits) if bit == 1)
                total += constant
                if any(variables := tuple(bit >> 1 for bit in bits)):
                    addends.append(Addend(variables, mask, term, factor))
        return sorted(addends, key=lambda addend: addend[:2]), total

    def _variable(self, key: Hashable) -> int:
        return 2 << self._variables.setdefault(key, len(self._variables))

    def _and(self, a: int, b: int) -> int:
        a, b = sorted((a, b))
        if a <= 1 or a == b:
            return a and b
        return 0 if a ^ b == 1 else self._variable((a, b))

    def _bits(self, operand: ptx.Operand, width: int, depth: int) -> Bits:
        if isinstance(operand, int):
            return [operand >> n & 1 for n in range(width)]
        if isinstance(operand, SSAValue):
            if operand not in self._known:
                op, size, found = operand.owner, ptx.width(operand), None
                if isinstance(op, ptx.InstructionOp) and _is_plain(op) and depth < _DEEPEST:
                    found = self._computed(op, size, depth + 1)
                self._known[operand] = found or self._unknown(operand, size)
            return (self._known[operand] + [0] * width)[:width]
        return self._unknown(operand, width)

    def _unknown(self, operand: ptx.Operand, width: int) -> Bits:
        value = self._addresses.value(operand)
        size = _THREAD_BITS.get(operand.name, width) if isinstance(operand, ptx.Special) else width
        return [self._variable((value, n)) if n < size else 0 for n in range(width)]

    def _computed(self, op: ptx.InstructionOp, width: int, depth: int) -> Bits | None:
        def read(place: int) -> Bits:
            return self._bits(op.sources[place], width, depth)

        signed = op.types[0][0] == "s"
        match op.opcode, op.sources:
            case "mov", [_]:
                return read(0)
            case "not", [_]:
                return [bit ^ 1 for bit in read(0)]
            case "xor", [_, _]:
                return [a ^ b for a, b in zip(read(0), read(1), strict=True)]
            case "and", [_, _]:
                return list(map(self._and, read(0), read(1)))
            case "or", [_, _]:
                return [a ^ b ^ self._and(a, b) for a, b in zip(read(0), read(1), strict=True)]
            case "add", [_, _]:
                return self._sum(read(0), read(1))
            case "shl", [_, int(count)] if 0 <= count < width:
                return [0] * count + read(0)[: width - count]
            case "shr", [_, int(count)] if 0 <= count < width:
                return read(0)[count:] + [read(0)[-1] * signed] * count
            case "mul" | "mad", [_, int(factor), *addend] if factor > 0:
                product = self._times(read(0), factor)
                return self._sum(product, read(2)) if addend else product
            case "bfe", [_, int(start), int(size)] if 0 <= start < start + size <= width:
                field = read(0)[start : start + size]
                return field + [field[-1] * signed] * (width - size)
            case "bfi", [_, _, int(start), int(size)] if 0 <= start < start + size <= width:
                return read(1)[:start] + read(0)[:size] + read(1)[start + size :]
            case _:
                return None

    def _times(self, bits: Bits, factor: int) -> Bits:
        width = len(bits)
        shifts = (n for n in range(width) if factor >> n & 1)
        return reduce(self._sum, (([0] * n + bits)[:width] for n in shifts), [0] * width)

    def _sum(self, first: Bits, second: Bits) -> Bits:
        bits: Bits = []
        carry = 0
        for a, b in zip(first, second, strict=True):
            bits.append(a ^ b ^ carry)
            carry = self._and(a, b) ^ self._and(carry, a ^ b)
        return bits


@lru_cache(maxsize=1 << 12)
def _plain_width(form: ptx.Form) -> int:
    if form.guard is not None or form.effects or form.result_count != 1 or len(form.types) != 1:
        return 0
    if form.modifiers[:-1] not in ((), ("lo",)) or not re.fullmatch(r"[bsu]\d+", form.types[0]):
        return 0
    return ptx.TYPE_BITS[form.types[0]] * all(len(ptx.items(arg)) == 1 for arg in form.args)


def _is_plain(op: ptx.InstructionOp) -> bool:
    """Whether the op is unguarded integer arithmetic of one width, without saturation or carry."""
    return (width := _plain_width(op.form)) > 0 and width == ptx.width(op.results[0])


def summands(value: SSAValue) -> tuple[ptx.Operand, ...]:
    """Return the registers and integers that a plain `add` or `mov` sums to give this value."""
    op = value.owner
    if isinstance(op, ptx.AddOp | ptx.MovOp) and _is_plain(op):
        sources = op.sources
        return sources if all(isinstance(x, int | SSAValue) for x in sources) else ()
    return ()


def _scaled(value: SSAValue) -> list[tuple[ptx.Operand, int]]:
    """Return the summands of an `add`, `mov` or `mad`, each with its constant factor."""
    if isinstance(op := value.owner, ptx.MadOp) and _is_plain(op):
        match op.sources:
            case [SSAValue() as register, int(factor), SSAValue() | int() as addend] if factor > 0:
                return [(register, factor), (addend, 1)]
            case _:
                return []
    return [(part, 1) for part in summands(value)]
