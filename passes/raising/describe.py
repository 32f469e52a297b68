"""Raised ops in the usual notation, for reports."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from ...analyses.idioms.idiom import Idiom
from ...analyses.idioms.results import Epilogue, Port
from ...analyses.symbolic.formulas import grouped
from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW
from ...dialects.tile.formula import Constant, Input, Step, operator, spell_constant

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<",
    "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_CALLS = {"ex2": "exp2", "lg2": "log2"}


def _written(step: Step, args: list[str]) -> str:
    kind = operator(step.mnemonic)
    parts = [grouped(arg, " ") for arg in args]
    symbol = _INFIX.get("".join(kind.modifiers)[:2] if kind.opcode[:3] == "set" else kind.opcode)
    if symbol and len(args) == 2:
        text = f"{parts[0]} {symbol} {parts[1]}"
    elif kind.opcode in ("fma", "mad"):
        text = f"{parts[0]} * {parts[1]} + {args[2]}"
    elif kind.opcode in ("cvt", "widen"):
        text = f"{kind.result}({args[0]})"
    else:
        special = {"selp": "{2} ? {0} : {1}", "neg": "-{0}", "rcp": "1 / {0}"}.get(kind.opcode)
        call = f"{_CALLS.get(kind.opcode, kind.opcode)}({', '.join(args)})"
        text = special.format(*parts) if special else call
    return f"max({text}, 0)" if "relu" in kind.modifiers else text


def _repetition(value: SSAValue) -> str:
    if not isinstance(op := value.owner, tile.BroadcastOp):
        return ""
    axes = {digit.axis for digit in tile.layout_of(op.source).elements}
    wide = {digit.axis for digit in tile.layout_of(value).elements} - axes
    return "per row" if COLUMN in wide else "per column" * (ROW in wide)


def _effects(op: tile.FormulaOp) -> Iterator[str]:
    for step in op.formula.data.steps:
        kind = operator(step.mnemonic)
        if kind.opcode == "cvt":
            narrow = [t[0] in "su" or ptx.TYPE_BITS[t] <= 8 for t in (kind.source, kind.result)]
            yield from ["requantise" if narrow[1] else "dequantise"] * (narrow[0] != narrow[1])
        for place, arg in enumerate(step.args) if isinstance(op, tile.MapOp) else ():
            adds = kind.opcode in ("add", "sub") or (kind.opcode == "fma" and place == 2)
            scales = not adds and kind.opcode in ("mul", "fma")
            value = op.operands[arg.index] if isinstance(arg, Input) else None
            if value is None or not tile.is_tile(value):
                yield from ["scale"] * (scales and not isinstance(arg, int) and len(step.args) < 4)
            elif repetition := _repetition(value):
                yield from [f"{repetition[4:]} {'bias' if adds else 'scale'}"] * (adds or scales)
            elif adds and arg != Input(0) and not any(isinstance(a, Constant) for a in step.args):
                yield "residual"


class _Description:
    def __init__(self, run: Sequence[Operation], idioms: Mapping[Operation, Idiom]):
        self.run, self.inside = run, set(run)
        self.names: dict[SSAValue, str] = {}
        self.inputs: list[Port] = []
        self.formulas: list[str] = []
        self.effects: list[str] = []
        self.constants: dict[str, None] = {}
        for op in run:
            if isinstance(op, tile.FormulaOp | tile.TransposeOp):
                text = self._text(op)
                name = self.names[op.result] = f"y{len(self.formulas)}"
                self.formulas.append(f"{name} = {re.sub(r'^(.*); ([^;]*)$', _where, text)}")
                if op in idioms:
                    self.effects.append(idioms[op].kind)
                else:
                    self.effects += (
                        _effects(op) if isinstance(op, tile.FormulaOp) else ["transpose"]
                    )

    def name(self, value: SSAValue, role: str = "") -> str:
        while isinstance(op := value.owner, tile.ViewOp):
            value, role = op.source, role or _repetition(value)
        if value not in self.names:
            self.names[value] = f"x{len(self.inputs)}"
            self.inputs.append(_port(self.names[value], value, value.owner, role))
        return self.names[value]

    def _text(self, op: tile.FormulaOp | tile.TransposeOp) -> str:
        names = [self.name(value) for value in op.operands]
        if isinstance(op, tile.TransposeOp):
            return f"transpose({names[0]})"
        steps = op.formula.data.steps
        if isinstance(op, tile.ReduceOp):
            term = ", ".join(" * ".join(names[n] for n in factors) for factors in op.terms())
            combiner, axis = op.reduction.data.combiner, op.reduction.data.axis
            partly = "partial_" * (tile.layout_of(op.result).shape[axis] > 1)
            return f"{partly}{'column_' * (axis == ROW)}{combiner.replace('add', 'sum')}({term})"
        for step in steps:
            kind = operator(step.mnemonic)
            for place, arg in enumerate(step.args):
                if isinstance(arg, Constant) and ptx.is_float(kind.operand(place)):
                    self.constants[spell_constant(arg.bits, kind.operand(place))] = None
        return op.formula.data.written(_written, names)

    def outputs(self) -> Iterator[Port]:
        for op in self.run:
            views = [op.result] if isinstance(op, tile.FormulaOp | tile.TransposeOp) else []
            ports: dict[Port, None] = {}
            for value in views:
                for use in value.uses:
                    user = use.operation
                    if isinstance(user, tile.ViewOp):
                        views.append(user.result)
                    elif user not in self.inside or isinstance(user, tile.ToRegistersOp):
                        role = "abc"[use.index] if isinstance(user, tile.ProductOp) else ""
                        ports[_port(self.names[views[0]], value, user, role)] = None
            yield from sorted(ports, key=lambda port: port.line)


def _where(match: re.Match[str]) -> str:
    return f"{match[2]}, where {match[1]}"


def _port(name: str, value: SSAValue, end: object, role: str) -> Port:
    kinds = {
        "gemm": tile.ProductOp,
        "load": tile.LoadOp,
        "store": tile.StoreOp,
        "epilogue": tile.FormulaOp | tile.TransposeOp,
        "constant": tile.SplatOp,
    }
    kind = next((word for word, ops in kinds.items() if isinstance(end, ops)), "registers")
    if isinstance(end, tile.FromRegistersOp):
        end = end.registers[0].owner
        kind = "load" if isinstance(end, ptx.MemoryOp) else kind
    elif isinstance(end, tile.ToRegistersOp):
        users = (use.operation for register in end.registers for use in register.uses)
        if stores := [user for user in users if isinstance(user, ptx.StOp)]:
            kind, end = "store", min(stores, key=ptx.position)
    line = ptx.position(end).line if isinstance(end, Operation) else 0
    role = role or "d" * (kind == "gemm")
    if not tile.is_tile(value):
        return Port(name, None, f"b{ptx.width(value)}", kind, role, line)
    return Port(name, tile.layout_of(value).shape, tile.tile_of(value).element, kind, role, line)


def describe(
    run: Sequence[Operation],
    idioms: Mapping[Operation, Idiom],
    lines: Mapping[Operation, list[int]],
) -> Epilogue:
    found = _Description(run, idioms)
    covered = [line for op in run for line in lines.get(op, ())]
    return Epilogue(
        (min(covered), max(covered)),
        tuple(found.formulas),
        tuple(dict.fromkeys(found.effects)),
        tuple(found.constants),
        tuple(found.inputs),
        tuple(found.outputs()),
    )
