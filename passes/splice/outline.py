"""A copy of a region as a function, in a module of its own."""

import dataclasses

from xdsl.ir import Block, Operation, Region, SSAValue

from ...analyses.cfg.control_flow import terminator
from ...analyses.cuts.interface import Input, Interface, width_of
from ...dialects import ptx
from ...dialects.diagnostics import set_source_file, source_file
from ..cleanup import blocks
from ..cleanup.symbols import declared_name, symbols_used
from . import convention


def outline(interface: Interface, name: str, shared: bool = False) -> ptx.FuncOp:
    """With `shared`, it returns its results through scratch memory."""
    kernel = interface.region.function
    function = _Outliner(interface, name, shared).function
    used = symbols_used(function)
    local = [op.clone() for op in kernel.operations() if _is_for_calls(op, used)]
    first = function.body.blocks[0]
    assert first.first_op is not None
    first.insert_ops_before(local, first.first_op)

    outer = {declared_name(op): op for op in kernel.module.body.ops if declared_name(op) in used}
    header = kernel.module.header.data
    header = dataclasses.replace(header, target=tuple(t for t in header.target if t != "debug"))
    module = ptx.ModuleOp(header, Region(Block([*map(_extern, outer.values()), function])))
    if file := source_file(kernel):
        set_source_file(module, file)
    return function


def _is_for_calls(op: Operation, used: set[str]) -> bool:
    return isinstance(op, ptx.VarOp | ptx.DirectiveOp) and declared_name(op) in used


def _extern(op: Operation) -> Operation:
    if isinstance(op, ptx.FuncOp):
        return convention.declaration(op)
    assert isinstance(op, ptx.VarOp)
    return ptx.VarOp(dataclasses.replace(op.variable.data, linkage="extern", initialiser=()))


class _Outliner:
    def __init__(self, interface: Interface, name: str, shared: bool):
        self.interface = interface
        self.params = convention.parameters(interface, name, shared)
        self.returns = convention.returns(interface, name, shared)
        self.values: dict[Input, SSAValue] = {}
        self.copies: list[Operation] = []
        """Their operands are still the kernel's values, since a use may precede its definition."""
        self.blocks = {block: blocks.block_like(block.args) for block in interface.blocks}
        self.prologue = ptx.Builder()
        self._receive()
        for block, copy in self.blocks.items():
            self.values.update(zip(block.args, copy.args, strict=True))
            if block not in interface.region.exits:
                copy.add_ops([new for op in block.ops for new in self._copy(op)])
        for number, block in enumerate(interface.region.exits):
            self.blocks[block].add_ops(self._return(number))
        for op in self.copies:
            op.operands = [self._value(operand) for operand in op.operands]
        entry = self.blocks[interface.blocks[0]]
        entry.insert_ops_before(self.prologue.ops, terminator(entry))
        signature = ptx.Signature(name, linkage="visible")
        body = Region(list(self.blocks.values()))
        self.function = ptx.FuncOp(signature, self.params, self.returns, body)

    def _load(self, builder: ptx.Builder, param: ptx.Variable) -> SSAValue:
        place = ptx.Address(ptx.Symbol(param.name))
        return builder.value(f"ld.param.{param.type}", 8 * param.size, place)

    def _receive(self) -> None:
        interface, builder = self.interface, self.prologue
        for value, param in zip(interface.inputs, self.params, strict=False):
            self.values[value] = convention.narrowed(
                builder, self._load(builder, param), width_of(value)
            )
            if isinstance(value, SSAValue):
                self.values[value].name_hint = value.name_hint
        for value, (leader, offset) in interface.derived.items():
            if not interface.region.defines(value):
                width = ptx.width(value)
                self.values[value] = builder.value(
                    f"add.s{width}", width, self.values[leader], offset
                )
                self.values[value].name_hint = value.name_hint
        for op in interface.recomputed:
            if op.parent not in interface.region.members:
                builder.ops += self._instruction(op)

    def _value(self, value: SSAValue) -> SSAValue:
        if isinstance(value.owner, ptx.UndefOp) and value not in self.values:
            self.prologue.ops.append(undefined := value.owner.clone())
            self.values[value] = undefined.results[0]
        return self.values.get(value, value)

    def _copy(self, op: Operation) -> list[Operation]:
        if isinstance(op, ptx.InstructionOp):
            unneeded = self.interface.is_cheap(op) and op not in self.interface.recomputed
            return [] if unneeded else self._instruction(op)
        if isinstance(op, ptx.TerminatorOp):
            self.copies.append(op.clone(block_mapper=self.blocks))
            return self.copies[-1:]
        # Debug information refers to the kernel's files and sections, and stays there.
        is_target = isinstance(op, ptx.LabelOp) and op.prev_op is None
        is_pragma = isinstance(op, ptx.DirectiveOp) and op.directive.data.name == "pragma"
        return [op.clone()] if is_target or is_pragma else []

    def _instruction(self, op: ptx.InstructionOp) -> list[Operation]:
        builder, form = ptx.Builder(ptx.position(op)), op.form
        when = bool(form.guard)
        if fetches := self.interface.fetches(op):
            for index, (fetch, result) in enumerate(zip(fetches, op.results, strict=True)):
                mnemonic = "cvt.u8.u8" if fetch.width == 8 else f"mov.b{fetch.width}"
                old = [op.old_value(index)] if op.guard else []
                source = self.values[fetch]
                builder.emit(mnemonic, result.type, source, guard=op.guard, when=when, old=old)
        elif addresses := self.interface.addresses(op):
            self._with_addresses(op, {k: self.values[v] for k, v in addresses.items()}, builder)
        else:
            builder.ops.append(op.clone())
        self.copies += builder.ops
        made = [result for new in builder.ops for result in new.results]
        for result, copy in zip(reversed(op.results), reversed(made), strict=False):
            copy.name_hint = result.name_hint
            self.values[result] = copy
        return builder.ops

    def _with_addresses(
        self, op: ptx.InstructionOp, addresses: dict[ptx.Operand, SSAValue], builder: ptx.Builder
    ) -> None:
        """The same instruction with registers for the variables that it names."""
        leaves: dict[ptx.Operand, ptx.Operand] = {**addresses, **{r: r.type for r in op.results}}

        def argument(arg: ptx.Operand) -> ptx.Operand:
            if isinstance(arg, ptx.Offset) and arg.base in addresses:
                width = ptx.width(base := addresses[arg.base])
                return builder.value(f"add.s{width}", width, base, arg.offset)
            return ptx.substitute(arg, lambda leaf: leaves.get(leaf, leaf))

        builder.emit(
            op.mnemonic,
            *map(argument, op.args),
            guard=op.guard,
            when=bool(op.form.guard),
            old=op.operands[op.form.guard_index + 1 :],
            implicit=op.implicit,
        )

    def _return(self, number: int) -> list[Operation]:
        interface, builder = self.interface, ptx.Builder()
        words: dict[int, ptx.Operand] = {}
        for value, first in interface.word_of.items():
            if number in interface.leaving[value]:
                words.update(enumerate(convention.to_words(builder, self.values[value]), first))
        if len(interface.region.exits) > 1:
            words[interface.output_words] = builder.value("mov.u32", 32, number)
        if self.returns:
            store, base = "st.param.b32", ptx.Symbol(self.returns[0].name)
        elif words:
            lane = builder.value("mov.u32", 32, ptx.Special("laneid"))
            scratch = self._load(builder, self.params[-1])
            stride = 4 * interface.result_words
            store, base = "st.b32", builder.value("mad.wide.u32", 64, lane, stride, scratch)
        else:
            return [builder.emit("ret"), ptx.EndOp.to()]
        for index, word in words.items():
            builder.emit(store, ptx.Address(base, 4 * index), word)
        builder.emit("ret")
        return [*builder.ops, ptx.EndOp.to()]
