"""Loads and stores of warp tiles."""

import re
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import IntegerType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)

from ..mnemonics import TYPE_BITS, parse_mnemonic
from ..ptx import Effect, width
from ..ptx.instruction import TableEffects
from ..ptx.table import rule_for
from ..records import RecordAttr
from .base import TileOp
from .movement import check_registers
from .types import Tile, TileType, tile_of


@dataclass(frozen=True)
class Access:
    """One instruction at each offset from a base, moving the thread's elements in order."""

    instruction: str
    offsets: tuple[int, ...]
    registers: int = 1
    """How many registers one instruction moves."""
    stride: int = 0
    """The stride of `wmma.load` or `wmma.store`. If it is not constant, it is the last operand."""
    swizzle: tuple[int, ...] = ()
    """
    The masks of an XOR swizzle. The address operands are then a base and an index, and for each
    mask in turn, every offset is taken from `base + (index ^ mask)`.
    """

    @property
    def count(self) -> int:
        """The number of instructions."""
        return len(self.offsets) * max(len(self.swizzle), 1)

    def register_bits(self, tile: Tile) -> int:
        return tile.bits * tile.layout.count // max(self.count * self.registers, 1)


@irdl_attr_definition
class AccessAttr(RecordAttr[Access]):
    name = "tile.access"
    record = Access


class AccessOp(TileOp):
    access = prop_def(AccessAttr)
    traits = traits_def(TableEffects())
    PRINTED: ClassVar = (("access", AccessAttr),)

    @property
    def effects(self) -> Effect:
        return rule_for(self.access.data.instruction).effects

    def check(self, tile: Tile, address: tuple[SSAValue, ...], direction: Effect) -> None:
        access = self.access.data
        parsed, bits = parse_mnemonic(access.instruction), access.register_bits(tile)
        moves = self.effects & (Effect.READ | Effect.WRITE)
        if moves != direction or parsed.opcode not in _OPCODES:
            self.fail(f"'{access.instruction}' is not a {self.name.partition('.')[2]}")
        is_wmma = parsed.opcode == "wmma"
        strides = len(address) - 1 - bool(access.swizzle)
        if strides < 0 or strides + bool(access.stride) > is_wmma or bits not in (8, 16, 32, 64):
            self.fail("it needs an address, and elements that fill its registers")
        if access.swizzle and width(address[0]) != width(address[1]):
            self.fail("its base and index must have the same width")
        check_registers(self, tile, [bits] * (access.count * access.registers))
        vector = re.search(r"\.[vx](\d+)\b", access.instruction)
        registers = (int(vector[1]) if vector else 1) * (1 + ("m16n16" in parsed.words))
        if not is_wmma and registers != access.registers:
            self.fail(f"'{access.instruction}' moves {registers} registers")
        is_plain = parsed.opcode in ("ld", "ldu", "st")
        if is_plain and not parsed.types:
            self.fail(f"'{access.instruction}' has no type")
        least = TYPE_BITS[parsed.types[-1]] if is_plain else 32
        if bits < least:
            self.fail(f"'{access.instruction}' needs registers of {least} bits")


_OPCODES = ("ld", "ldu", "ldmatrix", "st", "stmatrix", "wmma")


@irdl_op_definition
class LoadOp(AccessOp):
    """
    Loads a tile with `ld`, `ldmatrix` or `wmma.load`, from each thread's own base address.

        %b = tile.load(%base) <instruction = "ld.global.v2.u32", offsets = [0, 256], registers = 2>
            : !tile.tile<16x16xf16, "4r2 8c1 | 2r1 2r8 2c8">
        %a = tile.load(%stage, %row) <instruction = "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
            offsets = [0, 2048], registers = 4, swizzle = [0, 32]>
            : !tile.tile<32x32xf16, "4c2 8r1 | 2c1 2r8 2c8 2r16 2c16">
    """

    name = "tile.load"
    address = var_operand_def(IntegerType)
    result = result_def(TileType)

    def verify_(self) -> None:
        self.check(tile_of(self.result), self.address, Effect.READ)


@irdl_op_definition
class StoreOp(AccessOp):
    """
    Stores a tile with `st`, `stmatrix` or `wmma.store`.

        tile.store(%t, %base) <instruction = "st.global.v2.f32", offsets = [0, 256], registers = 2>
    """

    name = "tile.store"
    tile = operand_def(TileType)
    address = var_operand_def(IntegerType)

    def verify_(self) -> None:
        self.check(tile_of(self.tile), self.address, Effect.WRITE)
