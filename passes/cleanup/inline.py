"""
Inlines direct calls, so that analyses of a kernel see the functions that it calls.

An inlined instruction keeps its own line and takes the statement number of the call. Calls stay if
they are indirect, external or recursive, or if the callee uses `alloca` or passes a parameter on.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...analyses.cfg.control_flow import ControlFlow, terminator
from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ...dialects.ptx.types import storage_bits
from . import blocks
from .promote import is_direct_access, promote_variables
from .symbols import declare_before, declared_name, free_prefix, rename, symbols_used

_MOST_OPS = 250_000
"""Inlining can grow a function exponentially, so it stops when it has added this many ops."""


def _calls(ops: Iterator[Operation]) -> list[ptx.CallOp]:
    return [op for op in ops if isinstance(op, ptx.CallOp)]


def _actuals(call: ptx.CallOp) -> tuple[Sequence[ptx.Operand], Sequence[ptx.Operand]]:
    """Return the call's arguments and results."""
    passed = next((x.items for x in call.sources if isinstance(x, ptx.Group)), ())
    return passed, () if call.destination is None else ptx.items(call.destination)


def _fits(formal: ptx.Variable, actual: ptx.Operand) -> bool:
    """Return whether the operand is a variable, or else the registers that make up the formal."""
    if isinstance(actual, ptx.Symbol):
        return formal.type != "pred"
    members, bits = ptx.items(actual), storage_bits(formal.type)
    plain = all(
        ptx.width(x) == bits if isinstance(x, SSAValue) else isinstance(x, int | ptx.Float)
        for x in members
    )
    return plain and len(members) == formal.vector and not formal.dims


def _addressed(callee: ptx.FuncOp) -> set[str] | None:
    """Return the parameters whose addresses are taken, or None if the body cannot be inlined."""
    inputs, outputs = ({p.name for p in formals} for formals in (callee.params, callee.returns))
    addressed: set[str] = set()
    for op in callee.operations():
        used = symbols_used(op) & (inputs | outputs)
        if isinstance(op, ptx.AllocaOp | ptx.StacksaveOp) or op.dialect_name() != "ptx":
            return None
        if isinstance(op, ptx.MemoryOp) and op.space == "param":
            if not is_direct_access(op) or (isinstance(op, ptx.StOp) and used & inputs):
                return None
        elif isinstance(op, ptx.MovOp) and used <= inputs:
            addressed |= used
        elif used:
            return None
    return addressed


def _elements(name: str, formal: ptx.Variable) -> Iterator[tuple[int, ptx.Address]]:
    """Yield the width and address of each register of a formal, as the variable `name` holds it."""
    bits = storage_bits(formal.type)
    return ((bits, ptx.Address(ptx.Symbol(name), n * bits // 8)) for n in range(formal.vector))


def _load(build: ptx.Builder, name: str, formal: ptx.Variable) -> list[SSAValue]:
    return [build.value(f"ld.param.b{n}", n, address) for n, address in _elements(name, formal)]


def _store(build: ptx.Builder, name: str, formal: ptx.Variable, data: Sequence[SSAValue]) -> None:
    for (bits, address), value in zip(_elements(name, formal), data, strict=True):
        build.emit(f"st.param.b{bits}", address, value)


def _register(build: ptx.Builder, operand: ptx.Operand, formal: ptx.Variable) -> SSAValue:
    if isinstance(operand, SSAValue):
        return operand
    if (bits := storage_bits(formal.type)) == 8:
        return build.value("cvt.u8.u32", 8, operand)
    operand = operand.bits_as(bits) if isinstance(operand, ptx.Float) else operand
    return build.value("mov.pred" if bits == 1 else f"mov.b{bits}", bits, operand)


class _Inliner:
    def __init__(self, function: ptx.FuncOp):
        self.function = function
        self.callees = {f.symbol: f for f in function.module.functions if not f.is_entry}
        for op in function.module.body.ops:
            if isinstance(op, ptx.DirectiveOp) and op.directive.data.name == "alias":
                alias, *_, target = map(str, op.directive.data.args)
                self.callees |= {alias: self.callees[target]} if target in self.callees else {}
        self.own = {*map(declared_name, function.operations()), *(p.name for p in function.params)}
        """The function's own names, which would hide the module's from an inlined body."""
        self.prefix, self.numbers = free_prefix(function, "in"), count(1)
        self.budget = _MOST_OPS
        self.locals: dict[str, ptx.Variable] = {}
        """The callees' `.local` variables. Without recursion, one of each serves every call."""
        self.parameters: set[str] = set()
        self.seams: set[Block] = set()
        """The blocks at which inlining has cut straight-line code."""

    def run(self) -> bool:
        function = self.function
        # The last call goes first, so that splitting its block moves few ops.
        work = [(call, (function,)) for call in _calls(function.operations())]
        while work:
            call, stack = work.pop()
            target = call.sources[0]
            callee = self.callees.get(target.name) if isinstance(target, ptx.Symbol) else None
            if callee and callee not in stack and self.budget > 0 and self.accepts(call, callee):
                work += [(inner, (*stack, callee)) for inner in self.inline(call, callee)]
        if not self.seams:
            return False
        for block in list(function.body.blocks):
            while block.parent and self.seams.issuperset(terminator(block).successors):
                if not blocks.absorb_successor(block):
                    break
        entry = function.body.blocks[0]
        entry.insert_ops_before(list(map(ptx.VarOp, self.locals.values())), next(iter(entry.ops)))
        self.promote_parameters()
        return True

    def accepts(self, call: ptx.CallOp, callee: ptx.FuncOp) -> bool:
        passed, returned = _actuals(call)
        if (len(passed), len(returned)) != (len(callee.params), len(callee.returns)):
            return False
        formals = callee.params + callee.returns
        own = {*map(declared_name, callee.operations()), *(formal.name for formal in formals)}
        return (
            all(map(_fits, formals, (*passed, *returned)))
            and not any(isinstance(x, ptx.Symbol) and x in passed for x in returned)
            and all(formal.size for formal in formals)
            and self.own.isdisjoint(symbols_used(callee) - own)
            and _addressed(callee) is not None
        )

    def inline(self, call: ptx.CallOp, callee: ptx.FuncOp) -> list[ptx.CallOp]:
        """Put the callee's body in place of the call. Return the calls that the body makes."""
        prefix, at = f"{self.prefix}{next(self.numbers)}$", ptx.position(call)
        _hoist_static_variables(callee)
        before, after = ptx.Builder(at), ptx.Builder(at)
        passed, returned = _actuals(call)
        names: dict[str, str] = {}
        copied = {name: prefix + name for name in _addressed(callee) or ()}
        for formal, actual in zip(
            callee.params + callee.returns, (*passed, *returned), strict=True
        ):
            if isinstance(actual, ptx.Symbol):
                names[formal.name] = actual.name
            elif not formal.registers:
                names[formal.name] = f"{prefix}${formal.name.lstrip('%')}"
                before.ops.append(ptx.VarOp(dataclasses.replace(formal, name=names[formal.name])))
        self.parameters.update(names.values())

        arguments: list[SSAValue] = []
        for formal, actual in zip(callee.params, passed, strict=True):
            if isinstance(actual, ptx.Symbol):
                arguments += _load(before, actual.name, formal) if formal.registers else ()
            elif formal.registers:
                arguments += (_register(before, x, formal) for x in ptx.items(actual))
            else:
                data = [_register(before, x, formal) for x in ptx.items(actual)]
                _store(before, names[formal.name], formal, data)
            if formal.name in copied:
                _copy_to_local(before, names[formal.name], copied[formal.name], formal)

        widths = [storage_bits(formal.type) for formal in callee.returns for _ in formal.registers]
        end = Block(arg_types=[ptx.REGISTER_TYPES[width] for width in widths])
        registers, results = iter(end.args), list[SSAValue]()
        for formal, actual in zip(callee.returns, returned, strict=True):
            data = [next(registers) for _ in formal.registers]
            if not isinstance(actual, ptx.Symbol):
                results += data or _load(after, names[formal.name], formal)
            elif data:
                _store(after, actual.name, formal, data)

        body = self.copy_body(callee, prefix, names, copied, at.statement)
        calls = _calls(op for block in body for op in block.ops)
        first = Block([*before.ops, blocks.jump(body[0], arguments)])
        end.add_ops(after.ops)
        self.replace(call, [first, *body, end], results)
        self.seams.update((first, body[0], end))
        blocks.branch_instead_of_returning(body, end)
        return calls

    def copy_body(
        self,
        callee: ptx.FuncOp,
        prefix: str,
        formals: dict[str, str],
        copied: dict[str, str],
        statement: int,
    ) -> list[Block]:
        """Return a copy of the callee's blocks that has the caller's names for its parameters."""
        copy = callee.clone()
        flow = ControlFlow(copy)
        blocks.erase_blocks([block for block in flow.blocks if not flow.reachable(block)])
        ops = list(copy.operations())
        self.budget -= len(ops)
        names = {name: prefix + name.lstrip("%") for op in ops if (name := declared_name(op))}
        for op in ops:
            if isinstance(op, ptx.VarOp) and (variable := op.variable.data).space == "local":
                names[variable.name] = name = f"{self.prefix}{callee.symbol}${variable.name}"
                self.locals[name] = dataclasses.replace(variable, name=name)
                blocks.erase(op)
        names |= formals
        for op in copy.operations():
            rename(op, names | copied if copied and isinstance(op, ptx.MovOp) else names)
            if line := ptx.position(op).line:
                op.properties["at"] = ptx.PositionAttr(ptx.Position(line, statement))
            for result in op.results:
                result.name_hint = result.name_hint and prefix + result.name_hint
        body = [copy.body.detach_block(block) for block in list(copy.body.blocks)]
        for argument in (argument for block in body for argument in block.args):
            argument.name_hint = argument.name_hint and prefix + argument.name_hint
        return body

    def replace(self, call: ptx.CallOp, body: list[Block], results: list[SSAValue]) -> None:
        """Run these blocks where the call stood. The last of them has no terminator yet."""
        head = call.parent
        assert head is not None
        tail = head.split_before(call, arg_types=call.result_types)
        self.function.body.insert_block_before(body, tail)
        body[-1].add_op(blocks.jump(tail, results))
        if call.guard is None:
            head.add_op(blocks.jump(body[0]))
        else:
            skip = (tail, [call.old_value(result.index) for result in call.results])
            flags = ["not"] if call.form.guard else []
            at = ptx.PositionAttr(ptx.position(call))
            head.add_op(
                ptx.CondBraOp.to(skip, (body[0], ()), selector=call.guard, flags=flags, at=at)
            )
        for result, argument in zip(call.results, tail.args, strict=True):
            argument.name_hint = result.name_hint
            result.replace_all_uses_with(argument)
        blocks.erase(call)
        self.seams.add(tail)

    def promote_parameters(self) -> None:
        """Turn the `.param` variables that no remaining call needs into registers."""
        declared: dict[str, ptx.VarOp] = {}
        needed: set[str] = set()
        for op in self.function.operations():
            if isinstance(op, ptx.VarOp) and op.variable.data.space == "param":
                declared[op.variable.data.name] = op
            elif not is_direct_access(op):
                needed |= symbols_used(op)
        names = (self.parameters & declared.keys()) - needed
        promote_variables(self.function, names)
        for name in names:
            blocks.erase(declared[name])


def _copy_to_local(build: ptx.Builder, source: str, name: str, formal: ptx.Variable) -> None:
    """Copy a parameter to local memory, where its address points (ISA 5.1.6.4)."""
    build.ops.append(ptx.VarOp(dataclasses.replace(formal, name=name, space="local")))
    size = next(n for n in (4, 2, 1) if formal.size % n == formal.alignment % n == 0)
    for offset in range(0, formal.size, size):
        origin, place = (ptx.Address(ptx.Symbol(x), offset) for x in (source, name))
        build.emit(f"st.local.b{8 * size}", place, build.value(f"ld.param.b{8 * size}", 32, origin))


def _hoist_static_variables(callee: ptx.FuncOp) -> None:
    """Move to the module the variables that all calls share, such as those in `.shared` space."""
    variables = (op for op in callee.operations() if isinstance(op, ptx.VarOp))
    if static := [op for op in variables if op.variable.data.space not in ("local", "param")]:
        prefix = free_prefix(callee, callee.symbol)
        names = {declared_name(op): prefix + declared_name(op).lstrip("%") for op in static}
        for op in callee.operations():
            rename(op, names)
        # A caller may stand above the callee.
        first = next(op for op in callee.module.body.ops if isinstance(op, ptx.FuncOp))
        for op in static:
            op.detach()
            declare_before(first, op)


def inline_calls(function: ptx.FuncOp) -> bool:
    """Inline the function's calls, and theirs, in place. Return whether there were any."""
    if not _calls(function.operations()):
        return False
    with collector_paused():
        return _Inliner(function).run()


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Inlines each kernel's direct calls. The called functions stay in the module."""

    name = "ptx-inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in ptx.functions_in(op):
            if function.is_entry:
                inline_calls(function)
