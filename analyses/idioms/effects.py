"""Notes what unnamed arithmetic does in the field's words: a bias, a scale, a residual."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW
from ...dialects.tile.formula import Constant, Input, Step, Term, operator
from ..cfg.slices import backward_slice
from .tile_flow import ARITHMETIC, TileFlow, View, axes_of, element_count


def _converts(step: Step) -> bool:
    return operator(step.mnemonic).opcode in ("cvt", "widen")


def _unconverted(value: SSAValue) -> View:
    view = View.of(value)
    op = view.base.owner
    if isinstance(op, tile.FormulaOp) and all(map(_converts, op.formula.data.steps)):
        inner = _unconverted(op.operands[0])
        return View(inner.base, (), view.repetition or inner.repetition)
    return view


def _loads_an_address_twice(value: SSAValue) -> bool:
    if isinstance(op := value.owner, tile.LoadOp):
        return len(set(op.access.data.offsets)) < len(op.access.data.offsets)
    owners = {register.owner for register in op.operands} if isinstance(op, Operation) else ()
    addresses = [load.address for load in owners if isinstance(load, ptx.MemoryOp)]
    return len(set(addresses)) < len(addresses)


def _is_data(value: SSAValue) -> bool:
    """Return whether a value depends on a buffer or a GEMM, and so is no mere index."""
    base = View.of(value).base
    roots = base.owner.operands if isinstance(base.owner, tile.FromRegistersOp) else [base]
    for source in backward_slice(roots, lambda op: op.form.is_pure, through_blocks=True):
        if isinstance(op := source.owner, tile.TileOp | ptx.MatrixOp):
            return True
        if isinstance(op, ptx.MemoryOp) and op.space != "param":
            return True
    return False


class Effects:
    def __init__(self, flow: TileFlow):
        self.flow = flow
        self._computed_from_gemm: set[Operation] = set()
        for op in flow.ops:
            if isinstance(op, ARITHMETIC) and any(map(self._follows_gemm, op.operands)):
                self._computed_from_gemm.add(op)

    def _follows_gemm(self, value: SSAValue) -> bool:
        end = self.flow.source(value)
        return end.kind == "gemm" or end.op in self._computed_from_gemm

    def of(self, op: tile.FormulaOp) -> Iterator[str]:
        steps, in_activation = op.formula.data.steps, isinstance(op.parent_op(), tile.ActivationOp)
        from_gemm: dict[Term, bool] = {
            Input(n): self._follows_gemm(value) for n, value in enumerate(op.operands)
        }

        def operand(term: Term) -> View | None:
            """Return the operand that a term is, apart from conversions."""
            while isinstance(term, int) and _converts(steps[term]):
                term = steps[term].args[0]
            return _unconverted(op.operands[term.index]) if isinstance(term, Input) else None

        from_floats: set[Term] = set()
        """Integers among these are an exponent or the like, and not quantised values."""

        def is_quantised(term: Term) -> bool:
            if isinstance(term, int):
                return term not in from_floats and any(map(is_quantised, steps[term].args))
            return isinstance(term, Input) and _is_data(op.operands[term.index])

        for number, step in enumerate(steps):
            from_gemm[number] = any(from_gemm.get(arg) for arg in step.args)
            kind = operator(step.mnemonic)
            if ptx.is_float(kind.result) or not from_floats.isdisjoint(step.args):
                from_floats.add(number)
            if kind.opcode == "cvt":
                narrow = [t[0] in "su" or ptx.TYPE_BITS[t] <= 8 for t in (kind.source, kind.result)]
                if narrow[0] != narrow[1] and (narrow[1] or is_quantised(step.args[0])):
                    yield "requantise" if narrow[1] else "dequantise"
            if not isinstance(op, tile.MapOp) or kind.opcode not in ("add", "sub", "mul", "fma"):
                continue
            for place, arg in enumerate(step.args):
                adds = kind.opcode in ("add", "sub") or place == 2
                view = operand(arg)
                if isinstance(arg, Constant) or (view and self._is_scalar(view)):
                    yield from () if adds else ["scale"]
                elif view and view.repetition:
                    yield f"{view.repetition.removeprefix('per ')} {'bias' if adds else 'scale'}"
                elif view and adds and kind.opcode != "sub":
                    others = step.args[:place] + step.args[place + 1 :]
                    own = in_activation and from_gemm.get(arg)
                    if not own and any(from_gemm.get(other) for other in others):
                        yield from self._addend(view.base, op.result)

    def _is_scalar(self, view: View) -> bool:
        """Return whether an operand is one value, not known to differ between rows or columns."""
        if self._follows_gemm(view.base) and not tile.is_tile(view.base):
            return False
        alone = element_count(view.base) == 1 and self.flow.shape(view.base) in (None, (1, 1))
        return not tile.is_tile(view.base) or (alone and bool(view.repetition))

    def _addend(self, value: SSAValue, total: SSAValue) -> Iterator[str]:
        """Name a tile that is added to a GEMM's result, and that is not seen to repeat."""
        if self.flow.source(value).kind == "gemm":
            return
        is_matrix = self.flow.shape(total) and axes_of(tile.layout_of(total)) == {ROW, COLUMN}
        yield "residual" if is_matrix and not _loads_an_address_twice(value) else "bias or residual"
