"""Bringing a function from another module into a kernel's, with their names kept apart."""

import dataclasses
import re

from xdsl.ir import Operation

from ...analyses.source_lines import debug_location
from ...dialects import ptx
from ...dialects.diagnostics import set_source_file, source_file
from ..cleanup.blocks import erase
from ..cleanup.symbols import declare_before, declared_name, rename, symbols_used


def import_function(function: ptx.FuncOp, kernel: ptx.FuncOp, prefix: str) -> ptx.FuncOp:
    """
    Returns a copy that is in no module yet. What it uses is added to the kernel's module:
    definitions under new names, and `.extern` declarations unless the kernel has that name.
    """
    copy = _private_copy(function)
    assert isinstance(copy, ptx.FuncOp)
    if file := source_file(function):
        set_source_file(copy, file)
    if function.module is kernel.module:
        return copy
    _merge_headers(function, kernel)
    declarations = [op for op in function.module.body.ops if declared_name(op)]
    needed, size = symbols_used(function), -1
    while size != len(needed):
        size = len(needed)
        needed.update(*(symbols_used(op) for op in declarations if declared_name(op) in needed))
    declarations = [op for op in declarations if declared_name(op) in needed]
    names = {declared_name(op): prefix + declared_name(op) for op in declarations if _defines(op)}
    present = set(map(declared_name, kernel.module.body.ops))
    for op in declarations:
        if declared_name(op) in names:
            rename(imported := _private_copy(op), names)
            declare_before(kernel, imported)
        elif declared_name(op) not in present:
            declare_before(kernel, op.clone())
    rename(copy, names)
    return copy


def _defines(op: Operation) -> bool:
    if isinstance(op, ptx.FuncOp):
        return op.body.first_block is not None
    return isinstance(op, ptx.VarOp) and op.variable.data.linkage != "extern"


def _private_copy(op: Operation) -> Operation:
    """Without linkage, and without the debug information that needs its module's files."""
    copy = op.clone()
    if isinstance(copy, ptx.VarOp):
        copy.variable = ptx.VariableAttr(dataclasses.replace(copy.variable.data, linkage=""))
    elif isinstance(copy, ptx.FuncOp):
        copy.signature = ptx.SignatureAttr(dataclasses.replace(copy.signature.data, linkage=""))
        for inner in list(copy.operations()):
            if debug_location(inner):
                erase(inner)
    return copy


def _merge_headers(function: ptx.FuncOp, kernel: ptx.FuncOp) -> None:
    def numbers(text: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", text)))

    theirs, ours = (x.module.header.data.architecture for x in (function, kernel))
    if numbers(theirs) > numbers(ours) or (theirs[-1:].isalpha() and theirs != ours):
        raise ptx.error_at(function, f"the body is for {theirs}, but the kernel is for {ours}")
    header = kernel.module.header.data
    version = max(header.version, function.module.header.data.version, key=numbers)
    kernel.module.header = ptx.HeaderAttr(dataclasses.replace(header, version=version))
