"""The ptx dialect to PTX text."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.target import Target

from ..dialects import ptx
from ..dialects.bulk import collector_paused, keep_until_exit
from ..dialects.diagnostics import PtxError, source_file, without_traceback
from ..dialects.ptx.operands import In, Leaf, Out, spell
from . import declarations
from .registers import FLAG, Allocation, Register, is_undefined, sequence


def _template(form: ptx.Form) -> str:
    """A format string over the names of the results and then of the operands."""

    def place(leaf: Leaf | ptx.Tied) -> str | None:
        register = leaf.new if isinstance(leaf, ptx.Tied) else leaf
        if isinstance(register, In | Out):
            return f"\1{register.index + form.result_count * isinstance(register, In)}\2"
        return None

    guard = "" if form.guard is None else f"@{'!' * (not form.guard)}{place(In(form.guard_index))} "
    text = f"\t{guard}{form.mnemonic} {', '.join(spell(arg, place) for arg in form.args)}".rstrip()
    return text.replace("{", "{{").replace("}", "}}").replace("\1", "{").replace("\2", "}") + ";"


def _register_declarations(registers: Sequence[Register]) -> list[str]:
    numbered: dict[str, list[tuple[int, Register]]] = defaultdict(list)
    lines: list[str] = []
    for register in registers:
        stem = register.name.rstrip("0123456789")
        digits = register.name[len(stem) :]
        plain = digits and len(digits) < 9 and digits == str(int(digits))
        numbered[stem].append((int(digits) if plain and not register.declared else -1, register))
    for stem, members in sorted(numbered.items()):
        count, width = max(number for number, _ in members) + 1, members[0][1].width
        uniform = all(number >= 0 and register.width == width for number, register in members)
        if uniform and count <= 1000 * len(members):
            lines.append(f"\t.reg {_type(width)} {stem}<{count}>;")
        else:
            lines += [f"\t.reg {_type(r.width)} {r.name};" for _, r in members if not r.declared]
    return lines


def _type(width: int) -> str:
    return ".pred" if width == 1 else f".b{width}"


class _FunctionWriter:
    def __init__(self, function: ptx.FuncOp, symbols: set[str], templates: dict[int, str]):
        self.taken: set[str] = set()
        """The function's labels and variables."""
        for op in function.operations():
            if not op.name.startswith("ptx."):
                advice = "; run lower-tiles first" if op.name.startswith("tile.") else ""
                raise ptx.error_at(op, f"'{op.name}' is not a PTX instruction{advice}")
            if type(op) is ptx.LabelOp:
                if op.label.data in self.taken:
                    raise ptx.error_at(op, f"the label '{op.label.data}' is defined twice")
                self.taken.add(op.label.data)
            elif type(op) is ptx.VarOp:
                self.taken.add(op.variable.data.name)
        self.taken.update(param.name for param in function.params + function.returns)
        self.templates = templates
        self.allocation = Allocation(function, symbols | self.taken)
        self.lines: list[str] = []
        self.new_labels = map("$L_new{}".format, itertools.count())
        self.labels: dict[Block, str] = {}
        self.detours: list[tuple[str, ptx.Edge]] = []
        """Edges whose copies need a block of their own."""

    def write(self) -> list[str]:
        allocation = self.allocation
        blocks = allocation.flow.blocks
        arguments = (allocation.of[argument] for argument in blocks[0].args)
        self._copy(list(zip(arguments, allocation.inputs, strict=True)))
        starts: dict[Block, int] = {}
        for block in blocks:
            starts[block] = len(self.lines)
            self.lines.append("")
            for op in block.ops:
                self._operation(op)
        for label, edge in self.detours:
            self.lines.append(f"{label}:")
            self._jump(edge, None)
        for block, label in self.labels.items():
            if not isinstance(block.first_op, ptx.LabelOp):
                self.lines[starts[block]] = f"{label}:"
        registers = dict.fromkeys([*allocation.inputs, *allocation.outputs, *allocation.scratch])
        registers.update(dict.fromkeys(allocation.of.values()))
        return ["{", *_register_declarations(list(registers)), "", *filter(None, self.lines), "}"]

    def _new_label(self) -> str:
        return next(label for label in self.new_labels if label not in self.taken)

    def _label(self, block: Block) -> str:
        if block not in self.labels:
            first = block.first_op
            named = isinstance(first, ptx.LabelOp)
            self.labels[block] = first.label.data if named else self._new_label()
        return self.labels[block]

    def _copy(self, moves: list[tuple[Register, Register]], guard: str = "") -> None:
        for to, origin in sequence(moves, self.allocation):
            # There is no mov of eight bits.
            mnemonic = "cvt.u8.u8" if to.width == 8 else f"mov{_type(to.width)}"
            self.lines.append(f"\t{guard}{mnemonic} {to.name}, {origin.name};")

    def _moves(
        self, targets: Sequence[SSAValue], values: Sequence[SSAValue]
    ) -> list[tuple[Register, Register]]:
        of = self.allocation.of
        return [
            (of[target], of[value])
            for target, value in zip(targets, values, strict=True)
            if of[target] is not of[value] and not is_undefined(value)
        ]

    def _operation(self, op: Operation) -> None:
        if isinstance(op, ptx.InstructionOp):
            self._instruction(op)
        elif isinstance(op, ptx.TerminatorOp):
            self._terminator(op)
        elif isinstance(op, ptx.LabelOp):
            self.lines.append(f"{op.label.data}:")
        elif not isinstance(op, ptx.UndefOp):
            self.lines.append(f"\t{_declaration(op)}")

    def _instruction(self, op: ptx.InstructionOp) -> None:
        form, of = op.form, self.allocation.of
        names = [of[value].name for value in (*op.results, *op.operands)]
        if (template := self.templates.get(id(form))) is None:
            template = self.templates[id(form)] = _template(form)
        text = template.format(*names)
        if form.opcode == "call" and "{" in text:
            text = self._with_vector_registers(text, op)
        if not (form.ties or form.implicit or form.rule.writes_carry):
            self.lines.append(text)
            return
        guard = f"@{'!' * (not form.guard)}{of[op.guard].name} " if op.guard else ""
        moves = self._moves([op.results[r] for r in form.ties], [*map(op.old_value, form.ties)])
        self._copy(moves)
        if moves and isinstance(op, ptx.WgmmaOp):
            # The function's own fence came before these copies.
            self.lines.append(f"\t{guard}wgmma.fence.sync.aligned;")
        if form.opcode == "ret":
            returned = zip(self.allocation.outputs, op.implicit, strict=True)
            self._copy([(to, of[value]) for to, value in returned], guard)
        elif form.implicit and (saved := of[op.implicit[0]]) is not FLAG:
            self.lines.append(f"\tadd.cc.u32 {self.allocation.fresh(32).name}, {saved.name}, -1;")
        self.lines.append(text)
        if form.rule.writes_carry and (saved := of[op.results[-1]]) is not FLAG:
            self.lines.append(f"\t{guard}addc.u32 {saved.name}, 0, 0;")

    def _with_vector_registers(self, call: str, op: ptx.InstructionOp) -> str:
        """A call takes a vector only as a vector register, so one is declared around it."""
        before, after = ["\t{"], ["\t}"]
        groups = (arg.items for arg in op.args if isinstance(arg, ptx.Group))
        vectors = [arg.items for group in groups for arg in group if isinstance(arg, ptx.Vector)]
        for number, vector in enumerate(vectors):
            values = [value for value in vector if isinstance(value, SSAValue)]
            scalars = f"{{{', '.join(self.allocation.of[value].name for value in values)}}}"
            kind, name = f".v{len(values)}{_type(ptx.width(values[0]))}", f"%vector${number}$"
            before.append(f"\t.reg {kind} {name};")
            if values[0].owner is not op or op.guard:
                before.append(f"\tmov{kind} {name}, {scalars};")
            if values[0].owner is op:
                after.insert(0, f"\tmov{kind} {scalars}, {name};")
            call = call.replace(scalars, name, 1)
        return "\n".join([*before, call, *after])

    def _target(self, edge: ptx.Edge) -> str:
        """A label to branch to that makes the edge's copies."""
        if not self._moves(edge[0].args, edge[1]):
            return self._label(edge[0])
        self.detours.append((self._new_label(), edge))
        return self.detours[-1][0]

    def _jump(self, edge: ptx.Edge, following: Block | None, uni: str = "") -> None:
        self._copy(self._moves(edge[0].args, edge[1]))
        if edge[0] is not following:
            self.lines.append(f"\tbra{uni} {self._label(edge[0])};")

    def _terminator(self, op: ptx.TerminatorOp) -> None:
        assert op.parent is not None
        edges, uni = op.edges, ".uni" * ("uni" in op.flags)
        selector = op.selector and self.allocation.of[op.selector].name
        if isinstance(op, ptx.BrxOp):
            table = self._new_label()
            self.lines.append(f"\t{table}: .branchtargets {', '.join(map(self._target, edges))};")
            self.lines.append(f"\tbrx.idx{uni} {selector}, {table};")
        elif isinstance(op, ptx.CondBraOp):
            guard = f"@{'!' * (not op.taken_when)}{selector}"
            self.lines.append(f"\t{guard} bra{uni} {self._target(edges[0])};")
            self._jump(edges[1], op.parent.next_block)
        elif edges:
            self._jump(edges[0], None if isinstance(op, ptx.BraOp) else op.parent.next_block, uni)


def _declaration(op: Operation) -> str:
    if isinstance(op, ptx.VarOp):
        return f"{declarations.variable(op.variable.data)};"
    if isinstance(op, ptx.DirectiveOp):
        return declarations.directive(op.directive.data)
    raise ptx.error_at(op, f"'{op.name}' cannot stand here in PTX")


def _module(module: ptx.ModuleOp) -> str:
    lines = [*declarations.header(module), ""]
    templates: dict[int, str] = {}
    # Only these can clash with a register's name.
    names = [variable.name for variable in module.variables] + [f.symbol for f in module.functions]
    symbols = {name for name in names if name.startswith("%")}
    for op in module.body.ops:
        if isinstance(op, ptx.FuncOp):
            body = _FunctionWriter(op, symbols, templates).write() if op.body.first_block else [";"]
            lines += [*declarations.signature(op), *body, ""]
        else:
            lines.append(_declaration(op))
    return "\n".join(lines).rstrip() + "\n"


def emit(root: Operation) -> str:
    """
    The text of each PTX module at or under `root`. Several follow one another, each after a
    comment: `lift` reads that again, while ptxas takes one at a time.
    """
    modules = ptx.modules_in(root)
    if not modules:
        raise PtxError("the input holds no ptx.module; is it empty?", source_file(root))
    with collector_paused():
        texts = [_module(module) for module in modules]
    if len(texts) == 1:
        return texts[0]
    return "\n".join(
        f"// Module {number} of {len(texts)}; for it alone, use -t 'ptx{{module={number}}}'\n{text}"
        for number, text in enumerate(texts, start=1)
    )


@dataclass(frozen=True)
class PtxTarget(Target):
    name = "ptx"

    module: int | None = None
    """Which of several modules to write, from 1."""

    def emit(self, ctx: Context, module: builtin.ModuleOp, output: IO[str]) -> None:
        modules = ptx.modules_in(module)
        with without_traceback(), collector_paused():
            if self.module is not None and not 0 < self.module <= len(modules):
                cause = f"there is no module {self.module}: the input has {len(modules)}"
                raise PtxError(cause, source_file(module))
            output.write(emit(module if self.module is None else modules[self.module - 1]))
            keep_until_exit()
