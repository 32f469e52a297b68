"""Writes a polynomial as the text of an index formula."""

from collections.abc import Callable
from typing import TypeAlias

from .polynomials import Atom, Monomial, Poly, conjuncts, negated

Names: TypeAlias = Callable[[Atom], str | None]
"""Gives the name of an atom that is an operand or a coordinate."""

_INFIX = {"div": "//", "mod": "%", "and": "&", "or": "|", "xor": "^"}


def _sides(p: Poly) -> tuple[Poly, Poly]:
    """Return two polynomials without negative terms whose difference this is."""
    positive = Poly.of(item for item in p.items if item[1] > 0)
    return positive, positive - p


def _comparison(op: str, p: Poly, names: Names) -> str:
    high, low = _sides(p)
    if op != "ge" and not low.terms:
        return f"{spell(Poly(p.terms), names)} {op} {-p.constant}"
    if op != "ge":
        return f"{spell(high, names)} {op} {spell(low, names)}"
    if not low.terms:
        return f"{spell(high, names)} >= {spell(low, names)}"
    if low.constant == 1 or not high.terms or low.constant % 8 == 1:
        high, low = _sides(p + 1)
        return f"{spell(low, names)} < {spell(high, names)}"
    return f"{spell(low, names)} <= {spell(high, names)}"


def _atom(atom: Atom, names: Names) -> str:
    if name := names(atom):
        return name
    first = atom.args[0]
    if atom.op in ("ge", "eq"):
        return f"({_comparison('==' if atom.op == 'eq' else 'ge', first, names)})"
    if atom.op == "not" and (inner := first.atom) and inner.op == "eq":
        return f"({_comparison('!=', inner.args[0], names)})"
    if atom.op == "not" and len(flags := conjuncts(first)) > 1:
        return f"({' | '.join(spell(negated(x.poly), names) for x in flags)})"
    args = [f"({spell(arg, names)})" for arg in atom.args]
    if atom.op in _INFIX:
        return f"({f' {_INFIX[atom.op]} '.join(args)})"
    texts = {"not": f"({args[0]} == 0)", "exp2": f"(1 << {args[0]})"}
    if atom.op == "table":
        return f"({', '.join(map(str, atom.label))},)[{args[0]}]"
    return texts.get(atom.op, f"{atom.op}({', '.join(args)})")


def _term(monomial: Monomial, factor: int, names: Names, alone: bool) -> str:
    flags = " & ".join(_atom(x, names) for x in monomial if x.is_condition)
    factors = [_atom(x, names) for x in monomial if not x.is_condition]
    product = " * ".join([str(factor)] * (factor != 1 or not factors) + factors)
    if not flags:
        return product
    return f"({flags})" if product == "1" and alone else f"where({flags}, {product}, 0)"


def _common_factor(p: Poly) -> Atom | None:
    """Return an argument that several terms have, as a row's number has its stride."""
    atoms = [x for monomial, _ in p.terms for x in set(monomial) if x.op == "argument"]
    best = max(sorted(atoms, key=lambda x: x.serial), key=atoms.count, default=None)
    return best if best and atoms.count(best) > 1 else None


def spell(p: Poly, names: Names) -> str:
    if atom := _common_factor(p):
        factor = p.factor_of(atom)
        text, rest = f"({spell(factor, names)}) * {_atom(atom, names)}", p - factor * atom.poly
        tail = spell(rest, names)
        return text if not rest.items else f"{text} {tail if tail[0] == '-' else '+ ' + tail}"
    text = ""
    for monomial, factor in sorted(p.items, key=lambda item: item[1] < 0):
        term = _term(monomial, abs(factor), names, alone=len(p.items) == 1 and factor > 0)
        text += f" - {term}" if factor < 0 else f" + {term}"
    return text.removeprefix(" +").strip() or "0"
