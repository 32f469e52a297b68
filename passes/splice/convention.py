"""
How values cross a call. Each input is one `.param` of 32 or 64 bits. The results are 32-bit words,
returned as one array or stored to scratch memory. Narrow registers and predicates take a word.
"""

import dataclasses
from collections.abc import Sequence

from xdsl.ir import Block, OpResult, Region, SSAValue

from ...analyses.cuts.interface import Interface, register_of, width_of
from ...analyses.gemm.chains import uncopied
from ...dialects import ptx
from ..cleanup.dead_code import erase_with_dead_inputs


def widened(builder: ptx.Builder, value: SSAValue) -> SSAValue:
    width = ptx.width(value)
    if width == 1:
        return builder.value("selp.u32", 32, 1, 0, value)
    return builder.value(f"cvt.u32.u{width}", 32, value) if width < 32 else value


def narrowed(builder: ptx.Builder, value: SSAValue, width: int) -> SSAValue:
    if width == 1:
        return builder.value("setp.ne.u32", 1, value, 0)
    return builder.value(f"cvt.u{width}.u32", width, value) if width < 32 else value


def skip_widening(blocks: Sequence[Block]) -> None:
    """
    Once a body is inlined, a 16-bit value need not pass through a word. ptxas does not see that,
    and would unpack and repack halves that could have stayed in one register.
    """
    conversions = [op for block in blocks for op in block.ops if isinstance(op, ptx.CvtOp)]
    widenings = {
        op.results[0]: op.sources[0]
        for op in conversions
        if op.mnemonic == "cvt.u32.u16" and op.guard is None
    }
    for op in conversions:
        if op.mnemonic not in ("cvt.u16.u32", "cvt.u16.u16") or op.guard is not None:
            continue
        word, (result,) = uncopied(op.sources[0]), op.results
        half = widenings.get(word) if isinstance(word, OpResult) else None
        if isinstance(half, SSAValue) and half.type == result.type:
            assert op.parent is not None
            op.parent.insert_op_before(move := ptx.Builder().emit("mov.b16", half.type, half), op)
            result.replace_all_uses_with(move.results[0])
            erase_with_dead_inputs([op])


def to_words(builder: ptx.Builder, value: SSAValue) -> Sequence[SSAValue]:
    if ptx.width(value) == 64:
        return builder.values("mov.b64", 32, 2, value)
    return [widened(builder, value)]


def from_words(builder: ptx.Builder, words: Sequence[SSAValue], width: int) -> SSAValue:
    """Always a new value, from the first word or two."""
    if width == 64:
        return builder.value("mov.b64", 64, ptx.Vector(tuple(words[:2])))
    if width == 32:
        return builder.value("mov.b32", 32, words[0])
    return narrowed(builder, words[0], width)


def parameters(interface: Interface, name: str, shared: bool) -> list[ptx.Variable]:
    """With `shared`, the last is a generic pointer to the warp's scratch memory."""
    widths = [max(width_of(value), 32) for value in interface.inputs] + [64] * shared
    return [ptx.Variable(f"{name}_param_{n}", "param", f"b{w}") for n, w in enumerate(widths)]


def returns(interface: Interface, name: str, shared: bool) -> list[ptx.Variable]:
    size = 0 if shared else 4 * interface.result_words
    return [ptx.Variable(f"{name}_results", "param", "b8", (size,), align=4)] if size else []


def declaration(function: ptx.FuncOp) -> ptx.FuncOp:
    """The function's prototype, for a module that does not define it."""
    signature = dataclasses.replace(function.signature.data, linkage="extern")
    return ptx.FuncOp(signature, function.params, function.returns, Region())


def check_signature(interface: Interface, function: ptx.FuncOp, shared: bool) -> None:
    def fail(found: str, wanted: str) -> Exception:
        problem = f"'{function.symbol}' {found}, but {interface.region.selection} {wanted}"
        return ptx.error_at(function, f"wrong signature: {problem}; 'xdsl-ptx cut' lists them")

    wanted = parameters(interface, "", shared)
    if len(function.params) != len(wanted):
        scratch = ", the scratch pointer included" * shared
        raise fail(f"takes {len(function.params)} parameters", f"passes {len(wanted)}{scratch}")
    for number, (param, expected) in enumerate(zip(function.params, wanted, strict=True)):
        if param.space != "param" or param.dims or param.size != expected.size:
            found = f"{param.size} bytes of .{param.space}{' array' * bool(param.dims)}"
            raise fail(f"takes {found} as parameter {number}", f"passes a .param .{expected.type}")
    size = sum(param.size for param in returns(interface, "", shared))
    if len(function.returns) > 1 or any(param.space != "param" for param in function.returns):
        raise fail("does not return one .param", f"needs its {size} bytes of results in one")
    if (found := sum(param.size for param in function.returns)) != size:
        raise fail(f"returns {found} bytes", f"needs {size} bytes of results")
    if size and (missing := _unwritten(interface, function)) is not None:
        result = f"{register_of(missing) or 'an output'}, at byte {4 * interface.word_of[missing]}"
        raise ptx.error_at(function, f"'{function.symbol}' never returns {result} of its results")


def _unwritten(interface: Interface, function: ptx.FuncOp) -> SSAValue | None:
    """The first output that no instruction stores."""
    results = ptx.Symbol(function.returns[0].name)
    stored: set[int] = set()
    for op in function.operations():
        if isinstance(op, ptx.InstructionOp) and results in op.form.leaves:
            if not isinstance(op, ptx.StOp):
                return None  # Its address is taken.
            start = op.address.offset
            stored.update(range(start, start + op.element_bytes * len(op.data)))
    needed = (value for value in interface.outputs if interface.leaving[value])
    return next((value for value in needed if 4 * interface.word_of[value] not in stored), None)
