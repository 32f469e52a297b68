"""Follows the computations of one element in two traces back to where they part."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ...dialects.fragments import multiply_of
from ...dialects.ptx import is_float
from ...dialects.tile.formula import operator, spell_constant
from ..trace.elements import argument_type
from ..trace.graph import BYTE, ELEMENT_SHIFT, Kind, Node
from .arithmetic import function_of, meaning_of
from .fingerprints import UNDEFINED, Fingerprints, width_of
from .hazards import Obstacle


class Element(NamedTuple):
    """One element of an evaluated trace, as a user of some type sees it."""

    model: Fingerprints
    reference: int
    type: str
    user: Operation | None

    @property
    def number(self) -> int:
        return int(self.model.fetch(np.array([self.reference]), self.type)[-1, 0])

    @property
    def node(self) -> Node | None:
        if self.reference < 0:
            return None
        nodes, element = self.model.trace.nodes, self.reference >> ELEMENT_SHIFT
        return nodes[bisect_right(nodes, element, key=lambda node: node.start) - 1]

    @property
    def op(self) -> Operation | None:
        return (self.node and self.node.op) or self.user

    @property
    def operation(self) -> str:
        """What it does, in words that two kernels share if they do the same."""
        node = self.node
        if node is None or node.kind not in (Kind.STEP, Kind.PRODUCT):
            return ""
        if node.kind is Kind.PRODUCT:
            return "product"
        kind = operator(node.name)
        over_reals = self.model.type_index(kind.source)
        return " ".join([kind.opcode, *meaning_of(kind)]) if over_reals else node.name

    def arguments(self) -> list["Element"]:
        if (node := self.node) is None:
            return []
        index = (self.reference >> ELEMENT_SHIFT) - node.start
        if node.kind is Kind.STEP:
            types = (argument_type(node.name, n) for n in range(len(node.args)))
            pairs = [(arg[index], name) for arg, name in zip(node.args, types, strict=True)]
        elif node.kind is Kind.PRODUCT and (multiply := multiply_of(node.name)):
            (a, b, c), (w, m, n) = node.args, np.unravel_index(index, node.args[2].shape)
            pairs = [(c[w, m, n], multiply.c_type)]
            for factors, name in ((a[w, m], multiply.a_type), (b[w, :, n], multiply.b_type)):
                pairs += [(x, name if is_float(name) else "b8") for x in factors]
        elif node.kind is Kind.LOAD:
            pairs = [(node.args[0][index], "b64"), (node.args[1][index], "pred")]
        else:
            pairs = []
        return [Element(self.model, int(x), name, node.op) for x, name in pairs]

    def unconverted(self) -> "Element":
        """Return the element that this one is, where conversions change nothing."""
        found = self
        while found.operation == "cvt" and function_of(
            operator(found.node.name if found.node else "")
        ):
            (found,) = found.arguments()
        return found

    def __str__(self) -> str:
        node = self.node
        if node is None:
            return f"uses the constant {spell_constant(~self.reference, self.type)}"
        if node.kind is Kind.LOAD:
            assert node.values is not None
            offset = node.values[(self.reference >> ELEMENT_SHIFT) - node.start]
            item = width_of(self.model.buffers[node.name]) // 8
            return f"reads element {(offset + (self.reference & BYTE)) // item} of '{node.name}'"
        if node.kind is Kind.UNWRITTEN:
            return f"uses what nothing has written ({node.name})"
        if node.kind is Kind.STEP:
            args = self.arguments()
            shown = (spell_constant(~x.reference, x.type) if x.reference < 0 else "_" for x in args)
            return f"computes {node.name}({', '.join(shown)})"
        return f"computes {node.name or 'a constant'}"


def _differing(left: list[Element], right: list[Element]) -> tuple[Element, Element] | None:
    """Return an argument of each that the other lacks, or else has in another place."""
    ours, theirs = [x.number for x in left], [x.number for x in right]
    only_left = [x for x, number in zip(left, ours, strict=True) if number not in theirs]
    only_right = [x for x, number in zip(right, theirs, strict=True) if number not in ours]
    if only_left and only_right:
        return only_left[0], only_right[0]
    moved = [n for n in range(len(ours)) if ours[n] != theirs[n]]
    return (left[moved[-1]], right[moved[-1]]) if moved else None


def find_parting(a: Element, b: Element) -> tuple[Element, Element]:
    """Descend into arguments that differ for as long as both elements do the same to them."""
    while True:
        a, b = a.unconverted(), b.unconverted()
        left, right = a.arguments(), b.arguments()
        if not a.operation or a.operation != b.operation or len(left) != len(right):
            return a, b
        if (found := _differing(left, right)) is None:
            return a, b
        a, b = found


def find_undefined(element: Element) -> Obstacle:
    """Return the step that first makes an element undefined."""
    while found := next((x for x in element.arguments() if x.number == UNDEFINED), None):
        element = found
    node = element.node
    if node and node.kind is Kind.UNWRITTEN:
        return Obstacle(element.user, f"it uses what nothing has written ({node.name})")
    if node and node.kind is Kind.OPAQUE:
        return Obstacle(element.op, node.name)
    if node and node.op and node.op.name in ("ptx.atom", "ptx.red"):
        return Obstacle(node.op, "the sum depends on the order of the atomics")
    return Obstacle(element.op, "its result is no real number")
