"""Elements as parts of registers. A register is packed or split only when something needs that."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import ptx, tile


class Piece(NamedTuple):
    source: SSAValue | int
    """A register, or constant bits."""
    offset: int
    width: int


def pieces_of(register: SSAValue, width: int) -> list[Piece]:
    return [Piece(register, offset, width) for offset in range(0, ptx.width(register), width)]


def register_width(held: tile.Tile) -> int:
    """Return the width of the registers in which a tile crosses from one block to another."""
    packs = held.bits > 1 and held.bits * held.layout.count % 32 == 0
    return max(held.bits, 32) if packs else held.bits


def constant_of(pieces: Sequence[Piece]) -> int | None:
    bits = 0
    for source, offset, width in reversed(pieces):
        if not isinstance(source, int):
            return None
        bits = bits << width | source >> offset & (1 << width) - 1
    return bits


class Packer:
    """Makes registers within one block, and each only once."""

    def __init__(self, builder: ptx.Builder):
        self.builder = builder
        self._made: dict[tuple[Piece, ...], SSAValue] = {}
        self._halves: dict[SSAValue, tuple[SSAValue, ...]] = {}

    def register(self, pieces: Sequence[Piece]) -> SSAValue:
        """Return a register that holds these pieces, from its low bits up."""
        source, offset, _ = pieces[0]
        total = sum([piece.width for piece in pieces])
        position = offset
        for piece in pieces:
            if piece.source is not source or piece.offset != position:
                break
            position += piece.width
        else:
            if isinstance(source, SSAValue) and offset % total == 0:
                return self._part(source, offset, total)
        key = tuple(pieces)
        if key not in self._made:
            mnemonic = "mov.pred" if total == 1 else f"mov.b{total}"
            if (bits := constant_of(pieces)) is None:
                halves = (pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :])
                parts = ptx.Vector(tuple(map(self.register, halves)))
                self._made[key] = self.builder.value(mnemonic, total, parts)
            elif total == 8:
                self._made[key] = self._part(self.register([Piece(bits, 0, 16)]), 0, 8)
            else:
                self._made[key] = self.builder.value(mnemonic, total, bits)
        return self._made[key]

    def registers(self, pieces: Sequence[Piece], width: int) -> tuple[SSAValue, ...]:
        count = width // pieces[0].width
        return tuple([self.register(pieces[n : n + count]) for n in range(0, len(pieces), count)])

    def _part(self, register: SSAValue, offset: int, width: int) -> SSAValue:
        whole = ptx.width(register)
        if whole == width:
            return register
        half = whole // 2
        if register not in self._halves:
            self._halves[register] = self.builder.values(f"mov.b{whole}", half, 2, register)
        return self._part(self._halves[register][offset // half], offset % half, width)
