"""Turns a function into blocks of a kernel, with registers in place of its `.param` variables."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, terminator
from ...dialects import ptx
from ..cleanup import blocks
from ..cleanup.symbols import declared_name, rename, symbols_used


def inline(
    function: ptx.FuncOp, arguments: Sequence[SSAValue], prefix: str
) -> tuple[list[Block], list[SSAValue]]:
    """
    Takes the function's blocks, and returns them with the words of its result.
    The last block is where it returns to, and is left without a terminator.
    """
    end = Block([ptx.EndOp.to()])
    original = list(function.body.blocks)
    function.body.add_block(end)
    blocks.branch_instead_of_returning(original, end)
    flow = ControlFlow(function)
    blocks.erase_blocks([b for b in flow.blocks if not flow.reachable(b) and b is not end])

    passed = dict(zip((param.name for param in function.params), arguments, strict=True))
    for op in list(function.operations()):
        if isinstance(op, ptx.LdOp) and (name := _named(op)) in passed:
            _load_argument(op, passed[name])
    words = _promote_results(function, end) if function.returns else []
    own = {*passed, *(param.name for param in function.returns)}
    for op in function.operations():
        if symbols_used(op) & own:
            problem = "a body that uses a parameter in this way cannot be inlined"
            raise ptx.error_at(op, f"{problem}; splice it with --no-inline")

    _keep_names_apart(function, prefix)
    blocks.erase(terminator(end))
    return [function.body.detach_block(block) for block in list(function.body.blocks)], words


def _named(op: ptx.MemoryOp) -> str:
    base = op.address.base
    return base.name if op.space == "param" and isinstance(base, ptx.Symbol) else ""


def _replace(op: Operation, builder: ptx.Builder) -> None:
    assert op.parent is not None
    op.parent.insert_ops_before(builder.ops, op)
    blocks.erase(op)


def _resized(builder: ptx.Builder, value: SSAValue, width: int, as_type: str) -> SSAValue:
    """The low bits that `as_type` covers, extended as a load does. Always a new value."""
    bits, kind = ptx.TYPE_BITS[as_type], "s" if as_type[0] == "s" else "u"
    if ptx.width(value) == width == bits >= 16:
        return builder.value(f"mov.b{width}", width, value)
    return builder.value(f"cvt.{kind}{width}.{kind}{bits}", width, value)


def _if_guarded(
    builder: ptx.Builder, op: ptx.InstructionOp, new: SSAValue, old: SSAValue
) -> SSAValue:
    width, when = ptx.width(new), bool(op.form.guard)
    mnemonic = "cvt.u8.u8" if width == 8 else f"mov.b{width}"
    return builder.emit(mnemonic, new.type, new, guard=op.guard, when=when, old=[old]).results[0]


def _load_argument(load: ptx.LdOp, argument: SSAValue) -> None:
    builder, width = ptx.Builder(), ptx.width(argument)
    if not 0 <= load.address.offset <= width // 8 - load.element_bytes * len(load.data):
        raise ptx.error_at(load, "this reads past the end of its parameter")
    for number, result in enumerate(load.data):
        if not isinstance(result, SSAValue):
            continue
        shift = 8 * (load.address.offset + number * load.element_bytes)
        value = builder.value(f"shr.u{width}", width, argument, shift) if shift else argument
        value = _resized(builder, value, ptx.width(result), load.types[-1])
        if load.guard:
            value = _if_guarded(builder, load, value, load.old_value(load.results.index(result)))
        value.name_hint = result.name_hint
        result.replace_all_uses_with(value)
    _replace(load, builder)


def _store_result(store: ptx.StOp, words: list[SSAValue]) -> None:
    builder, size = ptx.Builder(), store.element_bytes
    if not 0 <= store.address.offset <= 4 * len(words) - size * len(store.data) or size > 8:
        raise ptx.error_at(store, "this writes outside the words of the results")
    for number, item in enumerate(store.data):
        index, byte = divmod(store.address.offset + number * size, 4)
        width = max(8 * size, 32)
        if isinstance(item, SSAValue):
            value = _resized(builder, item, width, store.types[-1])
        else:
            bits = item.bits_as(width) if isinstance(item, ptx.Float) else item
            value = builder.value(f"mov.b{width}", width, bits)
        if size < 4:
            value = builder.value("bfi.b32", 32, value, words[index], 8 * byte, 8 * size)
        parts = builder.values("mov.b64", 32, 2, value) if size == 8 else (value,)
        for at, part in enumerate(parts, index):
            words[at] = _if_guarded(builder, store, part, words[at]) if store.guard else part
    _replace(store, builder)


def _promote_results(function: ptx.FuncOp, end: Block) -> list[SSAValue]:
    """Follows the words of the result from the stores to `end`, through block arguments."""
    (result,) = function.returns
    flow, word_type = ControlFlow(function), ptx.REGISTER_TYPES[32]
    stores = {
        block: [op for op in block.ops if isinstance(op, ptx.StOp) and _named(op) == result.name]
        for block in flow.order
    }
    later: set[Block] = set()
    work = [block for block in flow.order if stores[block]]
    while work:
        work += (fresh := set(terminator(work.pop()).successors) - later)
        later |= fresh

    undefined = ptx.UndefOp.of(word_type)
    flow.blocks[0].insert_op_before(undefined, next(iter(flow.blocks[0].ops)))
    unwritten: list[SSAValue] = [undefined.result] * (result.size // 4)
    joins = {block for block in later if len(flow.predecessors(block)) > 1}
    arity = {block: len(block.args) for block in flow.order}
    state: dict[Block, list[SSAValue]] = {}
    for block in flow.order:
        if block in joins:
            state[block] = [block.insert_arg(word_type, len(block.args)) for _ in unwritten]
        else:
            state[block] = list(state[flow.predecessors(block)[0]] if block in later else unwritten)
        for store in stores[block]:
            _store_result(store, state[block])
    for block in flow.order:
        branch = terminator(block)
        operands = iter(list(branch.operands)[branch.selects :])
        edges = [
            (to, [next(operands) for _ in range(arity[to])] + (state[block] if to in joins else []))
            for to in branch.successors
        ]
        blocks.set_edges(branch, edges)
    return state.get(end, unwritten)


def _keep_names_apart(function: ptx.FuncOp, prefix: str) -> None:
    ops = list(function.operations())
    names = {name: prefix + name.lstrip("%") for op in ops if (name := declared_name(op))}
    for op in ops:
        rename(op, names)
        if "at" in op.properties:
            # Its own numbers would be taken for the kernel's.
            op.properties["at"] = ptx.NOWHERE
    for block in function.body.blocks:
        for values in (block.args, *(op.results for op in block.ops)):
            for value in values:
                value.name_hint = value.name_hint and prefix + value.name_hint
