"""Finds and changes the names that ops declare and use."""

import dataclasses
import re
from collections.abc import Iterator, Mapping

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation

from ...dialects import ptx
from ...dialects.ptx.form import make_form
from ...dialects.records import Plain

_NAME = re.compile(r"(?<![\w$])[A-Za-z_$%][\w$]*")


def declared_name(op: Operation) -> str:
    """Return the name that the op declares, or an empty string."""
    if isinstance(op, ptx.FuncOp):
        return op.symbol
    if isinstance(op, ptx.VarOp):
        return op.variable.data.name
    if isinstance(op, ptx.LabelOp):
        return op.label.data
    return op.directive.data.label if isinstance(op, ptx.DirectiveOp) else ""


def names_in(data: Plain) -> Iterator[str]:
    """Yield the names in an initialiser, or in the rows of a debug section."""
    if isinstance(data, tuple):
        for item in data:
            yield from names_in(item)
    elif isinstance(data, str):
        yield from _NAME.findall(data)


def symbols_used(op: Operation) -> set[str]:
    if isinstance(op, ptx.FuncOp):
        return {name for inner in op.operations() for name in symbols_used(inner)}
    if isinstance(op, ptx.InstructionOp):
        return {leaf.name for leaf in op.form.leaves if isinstance(leaf, ptx.Symbol)}
    if isinstance(op, ptx.DirectiveOp) and op.directive.data.name == "calltargets":
        return set(names_in(op.directive.data.args))
    return set(names_in(op.variable.data.initialiser)) if isinstance(op, ptx.VarOp) else set()


def symbols_visible(kernel: ptx.FuncOp) -> set[str]:
    declared = map(declared_name, (*kernel.module.body.ops, *kernel.operations()))
    return {*declared, *(param.name for param in kernel.params)} - {""}


def free_prefix(kernel: ptx.FuncOp, wanted: str) -> str:
    """Return a prefix with which no symbol or register of the kernel begins."""
    taken = symbols_visible(kernel)
    for block in kernel.body.blocks:
        for values in (block.args, *(op.results for op in block.ops)):
            taken.update(value.name_hint or "" for value in values)
    prefix = f"{wanted}$"
    while any(name.startswith(prefix) for name in taken):
        prefix += "$"
    return prefix


def _renamed(data: Plain, names: Mapping[str, str]) -> Plain:
    if isinstance(data, tuple):
        return tuple(_renamed(item, names) for item in data)
    return _NAME.sub(lambda m: names.get(m[0], m[0]), data) if isinstance(data, str) else data


def rename(op: Operation, names: Mapping[str, str]) -> None:
    """Rename both what the op declares and what it uses."""
    name = names.get(declared_name(op), declared_name(op))
    if isinstance(op, ptx.FuncOp):
        op.signature = ptx.SignatureAttr(dataclasses.replace(op.signature.data, name=name))
        own = {*map(declared_name, op.operations()), *(p.name for p in op.params + op.returns)}
        unhidden = {old: new for old, new in names.items() if old not in own}
        for inner in op.operations():
            rename(inner, unhidden)
    elif isinstance(op, ptx.VarOp):
        initialiser = tuple(_renamed(value, names) for value in op.variable.data.initialiser)
        variable = dataclasses.replace(op.variable.data, name=name, initialiser=initialiser)
        op.variable = ptx.VariableAttr(variable)
    elif isinstance(op, ptx.LabelOp):
        op.label = StringAttr(name)
    elif isinstance(op, ptx.DirectiveOp) and name:
        args = tuple(names.get(str(arg), arg) for arg in op.directive.data.args)
        directive = dataclasses.replace(op.directive.data, label=name, args=args)
        op.directive = ptx.DirectiveAttr(directive)
    elif isinstance(op, ptx.InstructionOp) and not symbols_used(op).isdisjoint(names):
        form = op.form
        symbols: dict[ptx.Operand, ptx.Operand] = {
            ptx.Symbol(old): ptx.Symbol(names[old]) for old in symbols_used(op) if old in names
        }
        args = tuple(ptx.substitute(arg, lambda leaf: symbols.get(leaf, leaf)) for arg in form.args)
        op.properties["form"] = make_form(form.mnemonic, args, form.guard, form.implicit).attribute


def declare_before(kernel: ptx.FuncOp, op: Operation) -> None:
    kernel.module.body.block.insert_op_before(op, kernel)
