"""Puts a call, or a function's blocks, where a region was."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from ...analyses.cfg.control_flow import terminator
from ...analyses.cuts.interface import Fetch, Interface
from ...dialects import ptx
from ..cleanup import blocks
from ..cleanup.symbols import declared_name, names_in
from . import convention

Substitute = Callable[[Sequence[SSAValue]], tuple[list[Block], list[SSAValue]]]
"""From arguments to blocks, of which the last has no terminator yet, and the result's words."""


def call(
    builder: ptx.Builder, callee: ptx.FuncOp, arguments: Sequence[SSAValue], prefix: str
) -> list[SSAValue]:
    """The words that it returns."""
    params = [
        ptx.Variable(f"{prefix}param{number}", "param", param.type)
        for number, param in enumerate(callee.params)
    ]
    returned = [
        ptx.Variable(f"{prefix}retval", "param", param.type, param.dims, align=param.align)
        for param in callee.returns
    ]
    builder.ops += map(ptx.VarOp, params + returned)
    for param, value in zip(params, arguments, strict=True):
        builder.emit(f"st.param.b{8 * param.size}", ptx.Address(ptx.Symbol(param.name)), value)

    def group(variables: list[ptx.Variable]) -> ptx.Group:
        return ptx.Group(tuple(ptx.Symbol(variable.name) for variable in variables))

    results = [group(returned)] if returned else []
    builder.emit("call.uni", *results, ptx.Symbol(callee.symbol), group(params))
    return [
        builder.value("ld.param.b32", 32, ptx.Address(ptx.Symbol(result.name), offset))
        for result in returned
        for offset in range(0, result.size, 4)
    ]


@dataclass
class Replacement:
    """
    One region's inputs may be another's outputs. So every replacement is connected, to the values
    of the original, before any is rewired, and all are rewired before any region is erased.
    """

    interface: Interface
    values: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    added: list[Block] = field(default_factory=list[Block])

    def connect(self, substitute: Substitute) -> None:
        entry = self.interface.region.blocks[0]
        builder = ptx.Builder()
        builder.ops += self._detach_leftovers()
        arguments = [
            convention.widened(builder, _fetch(builder, v) if isinstance(v, Fetch) else v)
            for v in self.interface.inputs
        ]
        body, words = substitute(arguments)
        blocks.erase(terminator(entry))
        entry.add_ops([*builder.ops, blocks.jump(body[0])])
        for block in reversed(body):
            blocks.insert_after(entry, block)
        self.added = [entry, *body, *self._dispatch(body[-1], words)]

    def rewire(self) -> None:
        for old, new in self.values.items():
            old.replace_all_uses_with(new)

    def finish(self) -> None:
        blocks.erase_blocks(self.interface.region.blocks[1:])
        convention.skip_widening(self.added)

    def _detach_leftovers(self) -> list[Operation]:
        """What the rest of the module may refer to: variables, and debug information."""
        region = self.interface.region
        sections = (op for op in region.function.module.body.ops if isinstance(op, ptx.DirectiveOp))
        mentioned = {name for op in sections for name in names_in(op.directive.data.rows)}

        def stays(op: Operation) -> bool:
            if isinstance(op, ptx.DirectiveOp):
                return op.directive.data.name != "pragma"
            return isinstance(op, ptx.VarOp | ptx.UndefOp) or declared_name(op) in mentioned

        leftovers = [op for block in region.blocks for op in block.ops if stays(op)]
        for op in leftovers:
            op.detach()
        return leftovers

    def _dispatch(self, block: Block, words: list[SSAValue]) -> list[Block]:
        """Takes the exit that the last word names. Returns the block for each."""
        interface, exits = self.interface, self.interface.region.exits
        # An output goes to its register only on the exits where the original has put it there.
        shared = [value for value, numbers in interface.leaving.items() if len(numbers) != 1]
        block.add_ops(self._receive(shared, words))
        landings: list[Block] = []
        for number, old in enumerate(exits):
            own = [value for value, numbers in interface.leaving.items() if numbers == (number,)]
            (leave := terminator(old)).detach()
            landings.append(blocks.insert_after(old, Block([*self._receive(own, words), leave])))
        for number in range(len(exits) - 1, 0, -1):
            builder, otherwise = ptx.Builder(), blocks.insert_after(block, Block())
            taken = builder.value("setp.eq.u32", 1, words[-1], number)
            branch = ptx.CondBraOp.to((landings[number], ()), (otherwise, ()), selector=taken)
            block.add_ops([*builder.ops, branch])
            block = otherwise
        block.add_ops(
            [blocks.jump(landings[0])] if exits else [ptx.Builder().emit("exit"), ptx.EndOp.to()]
        )
        return landings

    def _receive(self, values: list[SSAValue], words: list[SSAValue]) -> list[Operation]:
        interface, builder = self.interface, ptx.Builder()
        for value in values:
            width = ptx.width(value)
            if value in interface.word_of:
                new = convention.from_words(builder, words[interface.word_of[value] :], width)
            elif value in interface.derived:
                leader, offset = interface.derived[value]
                new = builder.value(f"add.s{width}", width, self.values[leader], offset)
            else:
                new = self._recompute(builder, value)
            new.name_hint = value.name_hint
            self.values[value] = new
        return builder.ops

    def _recompute(self, builder: ptx.Builder, value: SSAValue) -> SSAValue:
        op = value.owner
        assert isinstance(op, ptx.InstructionOp)
        index = op.results.index(value)
        if fetches := self.interface.fetches(op):
            return _fetch(builder, fetches[index])
        operands = {operand: self._recompute(builder, operand) for operand in op.operands}
        builder.ops.append(copy := op.clone(operands, clone_name_hints=False))
        copy.properties["at"] = ptx.NOWHERE
        return copy.results[index]


def _fetch(builder: ptx.Builder, fetch: Fetch) -> SSAValue:
    return builder.value(fetch.mnemonic, fetch.width, fetch.operand)
