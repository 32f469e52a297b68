"""
Formulas to instructions. A packed step stays packed: ptxas fuses a `mul` and an `add` only if both
have the same form, so the form is part of the result.
"""

from collections import defaultdict
from collections.abc import Sequence

from ...dialects import ptx
from ...dialects.tile.formula import (
    AS_FMA,
    Constant,
    Formula,
    Input,
    Operator,
    Step,
    decode,
    operator,
)
from .pieces import Packer, Piece, constant_of, pieces_of

Arguments = tuple[Piece, ...]


def _operand(packer: Packer, pieces: Sequence[Piece], element: str) -> ptx.Operand:
    bits = constant_of(pieces) if len(pieces) == 1 else None
    if bits is not None and element in ("f32", "f64"):
        return ptx.Float(bits, pieces[0].width)
    if bits is not None and element != "pred" and not ptx.is_float(element):
        return int(decode(bits, element))
    return packer.register(pieces)


def _instruction(packer: Packer, step: Step, members: Sequence[Arguments]) -> list[Piece]:
    """Emit one instruction for one element, or for two if the step is packed."""
    kind, builder = operator(step.mnemonic), packer.builder
    width = step.width * len(members)
    columns = list(zip(*members, strict=True))
    if kind.opcode == "widen":
        result = packer.register([Piece(0, 0, 16), *columns[0]])
    elif kind.opcode == "bfly":
        mask = _operand(packer, columns[1][:1], "s32")
        result = builder.value("shfl.sync.bfly.b32", 32, packer.register(columns[0]), mask, 31, -1)
    elif kind.opcode == "bits":
        shift, mask = (int(decode(constant_of(c[:1]) or 0, "s32")) for c in columns[1:])
        mnemonic = f"{'shr' if shift < 0 else 'shl'}.b{width}"
        result = builder.value(mnemonic, width, packer.register(columns[0]), abs(shift))
        mask %= 1 << step.width
        result = builder.value(f"and.b{width}", width, result, mask | mask << width - step.width)
    elif "fma" in kind.modifiers:
        place, bits, others = AS_FMA[kind.opcode]
        placed = {
            place: (Piece(bits, 0, 16),) * len(members),
            **dict(zip(others, columns, strict=True)),
        }
        mnemonic = step.mnemonic.replace(f"{kind.opcode}.fma", "fma.rn")
        result = builder.value(mnemonic, width, *(packer.register(placed[n]) for n in range(3)))
    else:
        result = builder.value(step.mnemonic, width, *_sources(packer, kind, columns))
    return pieces_of(result, step.width)


def _sources(packer: Packer, kind: Operator, columns: list[Arguments]) -> list[ptx.Operand]:
    if kind.packed and not kind.packed_sources:
        # A conversion of two registers into one takes the upper half first.
        return [_operand(packer, [piece], kind.source) for piece in reversed(columns[0])]
    return [_operand(packer, column, kind.operand(n)) for n, column in enumerate(columns)]


def _mate(piece: Piece) -> Piece:
    """Return the other half of the packed pair that a piece is in."""
    source, offset, width = piece
    return piece if isinstance(source, int) else Piece(source, offset ^ width, width)


def _pairs(calls: list[Arguments], by_register: bool) -> list[tuple[Arguments, Arguments]]:
    waiting = dict.fromkeys(calls)
    pairs: list[tuple[Arguments, Arguments]] = []
    for call in list(waiting) if by_register else ():
        mate = tuple(map(_mate, call))
        if call in waiting and mate in waiting and mate != call:
            del waiting[call], waiting[mate]
            pairs.append((mate, call) if call[0].offset & call[0].width else (call, mate))
    rest = list(waiting)
    return pairs + [(rest[n], rest[min(n + 1, len(rest) - 1)]) for n in range(0, len(rest), 2)]


def evaluate(
    packer: Packer, formula: Formula, inputs: Sequence[Sequence[Piece]], reduction: bool = False
) -> list[Piece]:
    """Emit a formula for each list of inputs, and return the results."""
    # Steps of equal depth do not depend on each other, and so can share instructions.
    depths: list[int] = []
    levels: dict[tuple[int, object], list[int]] = defaultdict(list)
    for index, step in enumerate(formula.steps):
        depths.append(1 + max((depths[a] for a in step.args if isinstance(a, int)), default=0))
        constants = tuple(arg for arg in step.args if isinstance(arg, Constant))
        levels[depths[-1], (step.mnemonic, constants) if reduction else index].append(index)

    values: dict[int, list[Piece]] = {}
    for _, indices in sorted(levels.items(), key=lambda level: level[0][0]):
        step = formula.steps[indices[0]]
        kind = operator(step.mnemonic)
        calls: dict[int, list[Arguments]] = {}
        for index in indices:
            columns = [
                values[arg]
                if isinstance(arg, int)
                else [row[arg.index] for row in inputs]
                if isinstance(arg, Input)
                else [Piece(arg.bits, 0, ptx.TYPE_BITS[kind.operand(place)])] * len(inputs)
                for place, arg in enumerate(formula.steps[index].args)
            ]
            calls[index] = list(zip(*columns, strict=True))
        everything = [call for some in calls.values() for call in some]
        groups = _pairs(everything, reduction) if kind.packed else zip(dict.fromkeys(everything))
        results: dict[Arguments, Piece] = {}
        for group in groups:
            results.update(zip(group, _instruction(packer, step, group), strict=True))
        values |= {index: [results[call] for call in some] for index, some in calls.items()}
    return values[len(formula.steps) - 1]
