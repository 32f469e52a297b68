"""`lower-tiles`: tile ops to instructions, from their operands and properties alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatchmethod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from ...analyses.cfg.control_flow import ControlFlow
from ...dialects import ptx, tile
from ...dialects.bulk import collector_paused, set_arguments
from ...dialects.diagnostics import without_traceback
from ...dialects.fragments import Role, fragment
from ...dialects.layout import Layout, Slot
from ...dialects.mnemonics import parse_mnemonic
from ...dialects.tile.origin import mark_mma, origin_of, sites_of
from ...dialects.tile.products import descriptors_of
from ..cleanup.contraction import bring_together
from ..cleanup.dead_code import erase_with_dead_inputs
from .formulas import evaluate
from .pieces import Packer, Piece, pieces_of, register_width


class _Lowering:
    def __init__(self, keep_sources: bool) -> None:
        self.keep_sources = keep_sources
        self.elements: dict[SSAValue, list[Piece]] = {}
        self.replaced: dict[SSAValue, SSAValue] = {}
        self.lowered: list[Operation] = []
        self.builder = ptx.Builder()
        self.packer = Packer(self.builder)

    def arguments(self, block: Block) -> list[BlockArgument]:
        """Return the block's arguments, with new ones for the registers of each tile."""
        arguments: list[BlockArgument] = []
        for argument in block.args:
            if not tile.is_tile(argument):
                arguments.append(argument)
                continue
            held = tile.tile_of(argument)
            width = register_width(held)
            count = held.bits * held.layout.count // width
            registers = [BlockArgument(ptx.REGISTER_TYPES[width], block, 0) for _ in range(count)]
            self.define(argument, registers)
            arguments += registers
        return arguments

    def passed(self, value: SSAValue) -> Sequence[SSAValue]:
        """Return the registers that a branch passes for one of its operands."""
        if not tile.is_tile(value):
            return self.current([value])
        return self.packer.registers(self.elements[value], register_width(tile.tile_of(value)))

    def block(self, block: Block) -> None:
        self.packer = Packer(self.builder)
        for op in block.ops:
            if isinstance(op, tile.TileOp):
                self.builder.at = op.at
                self.lower(op)
                self.lowered.append(op)
            elif isinstance(op, ptx.TerminatorOp):
                self.builder.at = ptx.PositionAttr(ptx.position(op))
                op.operands = [register for value in op.operands for register in self.passed(value)]
            elif any(operand in self.replaced for operand in op.operands):
                op.operands = self.current(op.operands)
            if self.builder.ops:
                block.insert_ops_before(self.builder.ops, op)
                self.builder.ops = []
            if isinstance(op, ptx.InstructionOp) and "origin" in op.attributes:
                for name in () if self.keep_sources else ("origin", "phase"):
                    op.attributes.pop(name, None)

    def current(self, registers: Sequence[SSAValue]) -> list[SSAValue]:
        return [self.replaced.get(register, register) for register in registers]

    def in_order(self, value: SSAValue, layout: Layout) -> list[Piece]:
        """Return a tile's elements in another layout's order. A register is repeated for each."""
        if not tile.is_tile(value):
            return pieces_of(self.current([value])[0], ptx.width(value)) * layout.count
        elements, slots = self.elements[value], tile.layout_of(value).slots
        return [elements[slots[slot]] for slot in layout.slots]

    def define(self, value: SSAValue, registers: Sequence[SSAValue]) -> None:
        bits = tile.tile_of(value).bits
        self.elements[value] = [piece for r in registers for piece in pieces_of(r, bits)]

    @singledispatchmethod
    def lower(self, op: Operation) -> None:
        if not isinstance(op, tile.DescriptorsOp | tile.YieldOp):
            raise ptx.error_at(op, f"there is no lowering for '{op.name}'")

    @lower.register
    def _group(self, op: tile.GroupOp) -> None:
        for inner in op.body.ops:
            self.builder.at = inner.at if isinstance(inner, tile.TileOp) else op.at
            self.lower(inner)
        last = op.body.block.last_op
        assert last is not None
        for result, value in zip(op.results, self.current(last.operands), strict=True):
            if tile.is_tile(value):
                self.elements[result] = self.elements[value]
            else:
                self.replaced[result] = value

    @lower.register
    def _from_registers(self, op: tile.FromRegistersOp) -> None:
        self.define(op.result, self.current(op.registers))

    @lower.register
    def _to_registers(self, op: tile.ToRegistersOp) -> None:
        elements, start = self.elements[op.tile], 0
        for result in op.registers:
            end = start + ptx.width(result) // elements[0].width
            if result.first_use is not None:
                self.replaced[result] = self.packer.register(elements[start:end])
            start = end

    @lower.register
    def _splat(self, op: tile.SplatOp) -> None:
        result = tile.tile_of(op.result)
        self.elements[op.result] = [Piece(op.value.data.bits, 0, result.bits)] * result.layout.count

    @lower.register
    def _view(self, op: tile.ViewOp) -> None:
        source = self.elements[op.source]
        self.elements[op.result] = [source[number] for number in op.picks]

    @lower.register
    def _concat(self, op: tile.ConcatOp) -> None:
        self.elements[op.result] = [self.elements[part][number] for part, number in op.picks]

    @lower.register
    def _transpose(self, op: tile.TransposeOp) -> None:
        source, slots = self.elements[op.source], tile.layout_of(op.source).slots
        moved: list[SSAValue] = []
        for row, column, copy in list(tile.layout_of(op.result).slots)[::2]:
            pair = self.packer.register([source[slots[column, row + n, copy]] for n in (0, 1)])
            moved.append(self.builder.value("movmatrix.sync.aligned.m8n8.trans.b16", 32, pair))
        self.define(op.result, moved)

    @lower.register
    def _shuffle(self, op: tile.ShuffleOp) -> None:
        route = op.route.data
        mnemonic, controls = f"shfl.sync.{route.mode}.b32", (route.lane, route.clamp, -1)
        registers = self.packer.registers(self.elements[op.source], 32)
        self.define(op.result, [self.builder.value(mnemonic, 32, r, *controls) for r in registers])

    def _accesses(
        self, op: tile.LoadOp | tile.StoreOp
    ) -> Iterator[tuple[ptx.Address, list[ptx.Operand]]]:
        """Yield each instruction's address and stride, with the builder at its source position."""
        access, builder = op.access.data, self.builder
        base, *rest = self.current(op.address)
        bases, width = [base], ptx.width(base)
        if access.swizzle:
            index, bases = rest.pop(0), list[SSAValue]()
            for mask in access.swizzle:
                swizzled = builder.value(f"xor.b{width}", width, index, mask) if mask else index
                bases.append(builder.value(f"add.s{width}", width, base, swizzled))
        addresses = (ptx.Address(base, offset) for base in bases for offset in access.offsets)
        for address, site in zip(addresses, sites_of(op, access.count), strict=True):
            builder.at = ptx.PositionAttr(site.position)
            yield address, [access.stride] if access.stride else [*rest]

    @lower.register
    def _load(self, op: tile.LoadOp) -> None:
        access = op.access.data
        register = ptx.REGISTER_TYPES[access.register_bits(tile.tile_of(op.result))]
        data = _data(access, (register,) * access.registers)
        loads = [
            self.builder.emit(access.instruction, data, address, *stride)
            for address, stride in self._accesses(op)
        ]
        self.define(op.result, [result for load in loads for result in load.results])

    @lower.register
    def _store(self, op: tile.StoreOp) -> None:
        access = op.access.data
        bits = access.register_bits(tile.tile_of(op.tile))
        registers = self.packer.registers(self.elements[op.tile], bits)
        for number, (address, stride) in enumerate(self._accesses(op)):
            data = registers[number * access.registers : (number + 1) * access.registers]
            self.builder.emit(access.instruction, address, _data(access, data), *stride)

    @lower.register
    def _map(self, op: tile.MapOp) -> None:
        layout = tile.layout_of(op.result)
        columns = [self.in_order(value, layout) for value in op.inputs]
        rows = [[column[n] for column in columns] for n in range(layout.count)]
        self.elements[op.result] = evaluate(self.packer, op.formula.data, rows)

    @lower.register
    def _convert(self, op: tile.ConvertOp) -> None:
        rows = [[piece] for piece in self.elements[op.source]]
        self.elements[op.result] = evaluate(self.packer, op.formula.data, rows)

    @lower.register
    def _reduce(self, op: tile.ReduceOp) -> None:
        sources = [self.elements[value] for value in op.inputs]
        rows = [[sources[operand][number] for operand, number in line] for line in op.lines()]
        self.elements[op.result] = evaluate(self.packer, op.formula.data, rows, reduction=True)

    @lower.register
    def _product(self, op: tile.ProductOp) -> None:
        multiply, (_, columns, depth) = op.multiply, op.grid
        values: dict[Role, SSAValue] = {"a": op.a, "b": op.b, "c": op.c}
        made: dict[tuple[Role, int, int], tuple[SSAValue, ...]] = {}

        def slots(role: Role, down: int, across: int) -> list[Slot]:
            layout = fragment(multiply, role)
            top, left = down * layout.shape[0], across * layout.shape[1]
            return [(top + row, left + column, copy) for row, column, copy in layout.slots]

        def registers(role: Role, down: int, across: int) -> tuple[SSAValue, ...]:
            if (role, down, across) not in made:
                elements, where = self.elements[values[role]], tile.layout_of(values[role]).slots
                pieces = [elements[where[slot]] for slot in slots(role, down, across)]
                made[role, down, across] = self.packer.registers(pieces, max(pieces[0].width, 32))
            return made[role, down, across]

        def matrix(role: Role, down: int, across: int, width: int) -> ptx.Operand:
            if tile.is_tile(values[role]):
                return ptx.Vector(registers(role, down, across))
            return self.current(descriptors_of(values[role]))[down * width + across]

        steps = list(op.multiplies())
        # All packing comes first, so that the MMAs are adjacent and form one phase.
        factors = [(matrix("a", r, k, depth), matrix("b", k, c, columns)) for (r, c, k), _ in steps]
        sums = {(r, c): registers("c", r, c) for (r, c, _), _ in steps}
        extra = iter(self.current(op.extra))
        bits = multiply.element_bits("d")
        count = fragment(multiply, "d").count * bits // max(bits, 32)
        register = ptx.REGISTER_TYPES[max(bits, 32)]
        origin, sites = origin_of(op), sites_of(op, len(steps))
        for (cell, trailing), (a, b), site in zip(steps, factors, sites, strict=True):
            (row, column, _), self.builder.at = cell, ptx.PositionAttr(site.position)
            c = sums[row, column]
            if multiply.family == "wgmma":
                args = (ptx.Vector(tuple(ptx.Tied(old, register) for old in c)), a, b)
            else:
                args = (ptx.Vector((register,) * count), a, b, ptx.Vector(c))
            issued = self.builder.emit(multiply.mnemonic, *args, *_trailing(trailing, extra))
            sums[row, column] = tuple(issued.results)
            if self.keep_sources and origin.gemm:
                mark_mma(issued, site.phase, origin, origin.cell(cell))
        found: dict[Slot, Piece] = {}
        for (row, column), results in sums.items():
            pieces = (piece for result in results for piece in pieces_of(result, bits))
            found.update(zip(slots("d", row, column), pieces, strict=True))
        skipped = Piece(0, 0, bits)
        self.elements[op.result] = [found.get(s, skipped) for s in tile.layout_of(op.result).slots]


def _data(access: tile.Access, members: tuple[ptx.Operand, ...]) -> ptx.Operand:
    scalar = len(members) == 1 and parse_mnemonic(access.instruction).opcode in ("ld", "st")
    return members[0] if scalar else ptx.Vector(members)


def _trailing(words: Sequence[int | str], registers: Iterator[SSAValue]) -> list[ptx.Operand]:
    open_vectors: list[list[ptx.Operand]] = [[]]
    for word in words:
        if word == "{":
            open_vectors.append([])
        else:
            closed = ptx.Vector(tuple(open_vectors.pop())) if word == "}" else None
            open_vectors[-1].append(closed or (word if isinstance(word, int) else next(registers)))
    return open_vectors[0]


def lower_function(function: ptx.FuncOp, keep_sources: bool = False) -> None:
    """
    Replace the function's tile ops and tile arguments, in place. With `keep_sources`, each MMA is
    marked so that `find_phases` and `find_gemms` give those of the source. The marks are for a copy
    that is only analysed: a rewrite would leave them stale.
    """
    function.attributes.pop(tile.RECOGNITION, None)
    has_tiles = any(tile.is_tile(x) for block in function.body.blocks for x in block.args)
    if not has_tiles and not any(isinstance(op, tile.TileOp) for op in function.operations()):
        return
    with collector_paused():
        flow, lowering = ControlFlow(function), _Lowering(keep_sources)
        for block in flow.blocks:
            set_arguments(block, lowering.arguments(block))
        for block in (*flow.order, *(b for b in flow.blocks if not flow.reachable(b))):
            lowering.block(block)
        erase_with_dead_inputs(lowering.lowered)
        bring_together(function, local=True)


@dataclass(frozen=True)
class LowerTilesPass(ModulePass):
    """Regenerates the instructions of every tile op."""

    name = "lower-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with without_traceback():
            for function in ptx.functions_in(op):
                lower_function(function)
