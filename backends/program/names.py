"""Identifiers for the arguments and values of a printed program."""

import ast
import keyword
import re
from collections.abc import Iterable, Sequence
from itertools import count

from xdsl.dialects import scf
from xdsl.ir import Block, SSAValue

from ...dialects import tile
from ...dialects.tile.formula import Input
from ...dialects.tile.program import BlockIdOp, GridSizeOp, IndexOp, ProgramOp
from ...dialects.tile.types import block_tile_of, is_block_tile
from ...dialects.tile.views import GatherOp, ReadOp, ScatterOp, StridedViewOp, WriteOp


def identifier(text: str) -> str:
    """Return the nearest ASCII identifier to a user's text."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")[:40] or "value"
    return f"_{name}" if name[0].isdigit() else name


class Names:
    """Hands out identifiers that differ from each other, from keywords and from reserved names."""

    def __init__(self, reserved: Iterable[str]):
        self.taken = {*reserved, *keyword.kwlist}
        self.reserved: set[str] = set()
        """The names that stay taken when a nested body ends."""

    def reserve(self, *wishes: str) -> str:
        self.reserved.add(name := self.fresh(*wishes))
        return name

    def fresh(self, *wishes: str) -> str:
        """Take the first wish that is free, or else the first with a number."""
        names = [identifier(wish) for wish in wishes]
        numbered = (f"{names[0]}_{n}" for n in count(2))
        name = next((n for n in names if n not in self.taken), "")
        name = name or next(n for n in numbered if n not in self.taken)
        self.taken.add(name)
        return name


def buffer_name(value: SSAValue) -> str:
    """Return the launch file's name for an argument, or for the buffer of a view."""
    if isinstance(value.owner, StridedViewOp):
        value = value.owner.buffer
    program = value.owner.parent_op()
    if not isinstance(program, ProgramOp):
        return "buffer"
    return next((name for name, arg in program.arguments.items() if arg is value), "buffer")


def _shifts_by(op: tile.MapOp, value: SSAValue) -> bool:
    amount = Input(op.inputs.index(value))
    return any(x.mnemonic[:3] == "shr" and x.args[1] == amount for x in op.formula.data.steps)


def _index_names(value: SSAValue) -> list[str]:
    for use in value.uses:
        match user := use.operation:
            case WriteOp() if value in user.corner:
                back = len(user.corner) - user.corner.index(value)
                if len(user.corner) > 1 and back <= 2:
                    return ["column", "first_column"] if back == 1 else ["row", "first_row"]
            case tile.MapOp() if _shifts_by(user, value):
                return ["shifts"]
            case scf.ForOp() if value is user.ub:
                return ["steps"]
            case StridedViewOp() if value is user.offset:
                return ["base", f"{buffer_name(user.buffer)}_base"]
            case GatherOp() | ScatterOp():
                role = "offsets" if value is user.offsets else "inside"
                return [role, f"{buffer_name(user.buffer)}_{role}"]
            case _:
                pass
    if is_block_tile(value):
        return ["mask" if block_tile_of(value).element == "pred" else "index"]
    placed = any(isinstance(use.operation, ReadOp | WriteOp) for use in value.uses)
    return ["at", "start", "first"] if placed else _formula_names(value)


def _formula_names(value: SSAValue) -> list[str]:
    """Name the steps that turn a block's number into the place of its tile."""
    op = value.owner
    assert isinstance(op, IndexOp)
    match op.formula.data.tree():
        case ast.BinOp(ast.BinOp(ast.Name(), ast.Add(), ast.Constant()), ast.FloorDiv()):
            size = op.inputs[0]
            return [f"{buffer_name(size)}_tiles" if isinstance(size.owner, Block) else "tiles"]
        case ast.BinOp(_, ast.FloorDiv()):
            return ["group", "quotient"]
        case ast.BinOp(_, ast.Mod()):
            return ["member", "remainder"]
        case ast.BinOp(ast.Constant(), ast.Mult(), ast.Name()) if isinstance(
            block := op.inputs[0].owner, BlockIdOp
        ):
            return [f"{'xyz'[block.along.data.axis]}0", "index"]
        case ast.Call(ast.Name("min")):
            return ["count", "limit"]
        case _:
            return ["index"]


def _distinguishing_buffer(value: SSAValue, products: Sequence[tile.GemmOp]) -> str | None:
    """Return a buffer that one of several products multiplies, and no other does."""

    def buffers(op: tile.GemmOp) -> list[str]:
        owners = (
            x.owner.source.owner if isinstance(x.owner, tile.PermuteOp) else x.owner
            for x in (op.b, op.a)
        )
        return [buffer_name(x.operands[0]) for x in owners if isinstance(x, ReadOp | GatherOp)]

    shared = {name for op in products if op is not value.owner for name in buffers(op)}
    own = buffers(value.owner) if isinstance(value.owner, tile.GemmOp) else []
    return next((name for name in own if name not in shared), None)


def suggest(value: SSAValue) -> list[str]:
    """Return names that say what a value is, the best first."""
    if value.name_hint:
        read = isinstance(value.owner, ReadOp | GatherOp)
        return [value.name_hint, *[f"{value.name_hint}_tile"] * read]
    for use in value.uses:
        group = use.operation.parent_op() if isinstance(use.operation, tile.YieldOp) else None
        if group and (name := group.results[use.index].name_hint):
            return [name, f"new_{name}"]
    match op := value.owner:
        case Block() if isinstance(op.parent_op(), scf.ForOp):
            place = op.args.index(value)
            assert op.last_op is not None
            if not place:
                return ["step", "inner_step"]
            last = op.last_op.operands[place - 1]
            named = last.name_hint or isinstance(last.owner, tile.GemmOp | tile.ReduceOp)
            products = [x.owner for x in op.last_op.operands if isinstance(x.owner, tile.GemmOp)]
            if products[1:] and (own := _distinguishing_buffer(last, products)):
                return [f"{own}_acc"]
            return suggest(last) if named else ["total"]
        case BlockIdOp() | GridSizeOp():
            return [
                f"{'block' if isinstance(op, BlockIdOp) else 'grid'}_{'xyz'[op.along.data.axis]}"
            ]
        case IndexOp():
            return _index_names(value)
        case StridedViewOp():
            return [f"{buffer_name(op.buffer)}_view"]
        case ReadOp() | GatherOp():
            return [f"{buffer_name(op.operands[0])}_tile"]
        case tile.BiasOp():
            return ["biased"]
        case tile.NormOp():
            return ["normed"]
        case tile.SoftmaxOp():
            return ["weights"]
        case tile.MaskOp():
            return ["masked"]
        case tile.ActivationOp():
            return ["activated"]
        case tile.GemmOp():
            return ["acc", "product"]
        case tile.ReduceOp():
            return [
                {"add": "total", "max": "largest", "min": "smallest"}[op.reduction.data.combiner]
            ]
        case _:
            pass
    for use in value.uses:
        if isinstance(user := use.operation, tile.GemmOp) and isinstance(op, tile.MapOp):
            return ["acc" if value is user.c else "left" if value is user.a else "right"]
        if isinstance(user := use.operation, WriteOp | ScatterOp):
            return [f"{buffer_name(user.operands[1])}_tile"]
    if isinstance(op, Block) or (isinstance(op, tile.MapOp) and op.formula.data.steps[1:]):
        return ["value"]
    tiles = [x for x in op.operands if is_block_tile(x)]
    if (
        len(tiles) == 1
        and isinstance(op, tile.MapOp)
        and not op.formula.data.steps[0].mnemonic.startswith(("cvt", "widen"))
    ):
        return ["value" if block_tile_of(value).shape else "factor"]
    return suggest(tiles[0]) if len(tiles) == 1 else ["value"]
