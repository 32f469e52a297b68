"""
Trying a piece of the element graph on sample values, to learn what function it is.

This is close enough for that, library `exp` and `erf` with their bit tricks included. It is not the
emulator: `.approx` functions are taken as exact, and subnormals are never flushed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...dialects import ptx
from ...dialects.tile.formula import Operator
from ..exact_functions import EXACT_COMPARISONS, EXACT_FUNCTIONS
from ..number_formats import FORMATS, ROUND_TO_INTEGER, decode, encode
from .nodes import Kind, Node, cone

_LONGEST_CHAIN = 200

Samples: TypeAlias = NDArray[np.float64]
_Array: TypeAlias = NDArray[Any]

_FLOATS = {name: FORMATS[name] for name in ("f16", "bf16", "tf32", "f32", "f64")}


def _bits(x: _Array, shift: _Array, mask: _Array) -> _Array:
    return np.where(shift < 0, x >> np.abs(shift), x << np.abs(shift)) & mask


_FUNCTIONS: dict[str, Callable[..., _Array]] = {
    **EXACT_FUNCTIONS, "widen": np.positive, "not": np.invert, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift, "shr": np.right_shift,
    "bits": _bits,
}  # fmt: skip


def decoded(bits: _Array, element: str) -> _Array:
    if format := _FLOATS.get(element):
        return decode(bits.astype(format.bits), format)
    spare = 64 - ptx.TYPE_BITS[element]
    return bits << spare >> spare if element[0] == "s" else bits


def encoded(number: _Array, element: str, width: int, modifiers: Sequence[str] = ()) -> _Array:
    if element not in _FLOATS:
        return np.nan_to_num(number).astype(np.int64) & (-1 if width == 64 else (1 << width) - 1)
    rounding = next((modifier for modifier in modifiers if modifier in ROUND_TO_INTEGER), "rn")
    return encode(number.astype(np.float64), _FLOATS[element], rounding).astype(np.int64)


def element_type(node: Node) -> str:
    """Return the float type that a node is made or used as, or else its integer type."""
    if node.kind is Kind.STEP and (node.operator.result in _FLOATS or node.opcode == "cvt"):
        return node.operator.result
    for user in node.users:
        used = user.operator.operand(user.args.index(node)) if user.kind is Kind.STEP else ""
        if used in _FLOATS or (used[:1] == "s" and user.opcode in ("cvt", "max")):
            return used
    if node.opcode == "selp":
        return element_type(node.args[0] if node.args[0].kind is Kind.STEP else node.args[1])
    return {1: "pred", 8: "s8", 16: "f16", 32: "f32"}.get(node.width, "f64")


def _step(node: Node, args: list[_Array]) -> _Array | None:
    if node.is_mask:
        return args[node.args.index(node.variables[0])]
    return evaluate_step(node.operator, node.width, args)


def evaluate_step(kind: Operator, width: int, args: Sequence[_Array]) -> _Array | None:
    """Return the bits of a step's result from those of its arguments, or None if it is unknown."""
    if kind.opcode == "selp":
        return np.where(args[2] != 0, args[0], args[1])
    if any(ptx.is_float(name) and name not in _FLOATS for name in (kind.source, kind.result)):
        return None
    numbers = [decoded(arg, kind.operand(place)) for place, arg in enumerate(args)]
    if kind.opcode in ("setp", "set"):
        compare = EXACT_COMPARISONS.get("".join(kind.modifiers)[:2]) if len(args) == 2 else None
        return compare and encoded(compare(*numbers).astype(np.float64), kind.result, width)
    try:
        result = _FUNCTIONS[kind.opcode](*numbers)
    except (KeyError, TypeError):
        return None
    for modifier in kind.modifiers:
        if modifier in ("rni", "rzi", "rmi", "rpi"):
            result = ROUND_TO_INTEGER[modifier[:2]](result)
        elif modifier == "relu" or (modifier == "sat" and kind.result in _FLOATS):
            result = np.clip(result, 0, 1 if modifier == "sat" else None)
    return encoded(result, kind.result, width, kind.modifiers)


class Trial:
    """Evaluates `nodes`, which are in order, from `given`. Other inputs are arbitrary."""

    ARBITRARY = 0.75

    def __init__(
        self,
        nodes: Sequence[Node],
        given: Mapping[Node, Samples],
        arbitrary: Callable[[Node], float] | None = None,
    ):
        self._arbitrary = arbitrary
        self.inputs: set[Node] = set()
        """Those that were made arbitrary."""
        self._bits: dict[Node, _Array | None] = {}
        with np.errstate(all="ignore"):
            for node, samples in given.items():
                self._bits[node] = encoded(samples, element_type(node), node.width)
            for node in nodes:
                if node not in self._bits and not self._bits.keys().isdisjoint(node.args):
                    args = [self._input(arg) for arg in node.args]
                    known = [arg for arg in args if arg is not None]
                    usable = len(known) == len(args) and node.kind in (Kind.STEP, Kind.MERGE)
                    self._bits[node] = _step(node, known) if usable else None

    def _input(self, node: Node) -> _Array | None:
        if node in self._bits:
            return self._bits[node]
        if node.kind is Kind.CONSTANT:
            return np.array([node.bits], np.uint64).view(np.int64)
        if node.fixed:
            args = [bits for arg in node.args if (bits := self._input(arg)) is not None]
            return _step(node, args) if len(args) == len(node.args) else None
        self.inputs.add(node)
        element = element_type(node)
        value = self._arbitrary(node) if self._arbitrary else self.ARBITRARY
        return encoded(np.array([value if element in _FLOATS else 1.0]), element, node.width)

    def depends(self, node: Node) -> bool:
        return node in self._bits

    def __getitem__(self, node: Node) -> Samples | None:
        """Return a node's values, or None if they are unknown or independent of the given."""
        bits = self._bits.get(node)
        with np.errstate(all="ignore"):
            return None if bits is None else decoded(bits, element_type(node)).astype(np.float64)


class SoleInputs:
    """Finds the nodes that a node is a function of alone: its dominators, seen from the inputs."""

    def __init__(self, parameters_are_constant: bool = False):
        self._skips_parameters = parameters_are_constant
        self._below: dict[Node, Node | None] = {}

    def _nearest(self, top: Node) -> Node | None:
        if top not in self._below:
            for node in cone([top], self._below.__contains__) or ():
                if node not in self._below:
                    self._below[node] = self.common(self._variables(node))
        return self._below[top]

    def _variables(self, node: Node) -> list[Node]:
        if node.kind not in (Kind.STEP, Kind.MERGE):
            return []
        variables = node.variables[:1] if node.is_mask else node.variables
        return [v for v in variables if not (self._skips_parameters and v.is_parameter)]

    def common(self, nodes: Sequence[Node]) -> Node | None:
        """Return the nearest node that all of these are, or are functions of."""
        found = nodes[0] if nodes else None
        for other in nodes[1:]:
            for _ in range(_LONGEST_CHAIN):
                if found is None or other is None or found is other:
                    break
                if found.number > other.number:
                    found = self._nearest(found)
                else:
                    other = self._nearest(other)
            found = found if found is other else None
        return found

    def chain(self, node: Node, limit: int = 24) -> list[Node]:
        """List the nodes that this one is a function of alone, from the nearest down."""
        found: list[Node] = []
        while len(found) < limit and (below := self._nearest(node)):
            found.append(node := below)
        return found
