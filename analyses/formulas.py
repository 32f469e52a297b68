"""Expressions as text."""

from collections.abc import Iterable

from .arithmetic import Derived, Ring
from .expressions import Expression, Mask, Number, Parameter, Symbol, Term
from .thread_block import ThreadBlock, ThreadForm

TABLE = "table(thread)"
"""Stands for numbers that follow no closed form."""

_INFIX = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "div": "/", "rem": "%"} | {"lt": "<", "eq": "=="}
_DEEPEST = 3


def linear(parts: Iterable[tuple[int, str]]) -> str:
    """A sum of multiples; an empty name makes a constant."""
    text = ""
    for factor, name in parts:
        if factor:
            size = abs(factor)
            word = name if size == 1 and name else f"{size}*{name}" if name else str(size)
            text += (" - " if factor < 0 else " + ") + word if text else "-" * (factor < 0) + word
    return text or "0"


def form_parts(form: ThreadForm | None) -> list[tuple[int, str]]:
    if form is None:
        return [(1, TABLE)]
    fields = [(field.stride, field.variable) for field in form.fields]
    if form.swizzle is not None:
        words = [linear([part]) for part in (*fields, (form.swizzle, "")) if part[0]]
        fields = [(1, f"({' ^ '.join(words)})")]
    return [*fields, (form.constant, "")]


def spell(
    value: Expression, block: ThreadBlock, threads: Mask | None = None, depth: int = 0
) -> str:
    def grouped(text: str) -> str:
        level = 0
        for character in text:
            level += (character == "(") - (character == ")")
            if character in " *" and not level:
                return f"({text})"
        return text

    def of_term(term: Term) -> str:
        if isinstance(term, Ring):
            before, cycle = term.values[: term.restart], term.values[term.restart :]
            return f"ring({', '.join([*map(str, before), str(list(cycle))])})[{term.trip}]"
        if not isinstance(term, Derived):
            return str(term)
        if depth >= _DEEPEST:
            return "…"
        words = [spell(operand, block, threads, depth + 1) for operand in term.operands]
        if term.name in _INFIX:
            return f"({f' {_INFIX[term.name]} '.join(map(grouped, words))})"
        name = f"{'us'[term.signed]}{term.bits}" if term.name == "wrap" else term.name
        return f"{name}({', '.join(words)})"

    def of_product(product: tuple[Term, ...], factor: Number) -> tuple[int, str]:
        names = sorted(map(of_term, product))
        for term in product:
            if isinstance(term, Symbol) and isinstance(factor, int) and not factor % term.alignment:
                factor //= term.alignment
            elif isinstance(term, Symbol):
                names[names.index(term.name)] = f"({term.name}/{term.alignment})"
        parts = [part for part in form_parts(block.form(factor, threads)) if part[0]] or [(0, "")]
        scale, name = parts[0] if len(parts) == 1 else (1, f"({linear(parts)})")
        return scale, "*".join(filter(None, (name, *names)))

    def rank(product: tuple[Term, ...]) -> int:
        first = product[0] if len(product) == 1 else None
        return not (isinstance(first, Symbol) or (isinstance(first, Parameter) and first.size == 8))

    products = [(rank(p), of_product(p, n)) for p, n in value.parts.items() if p]
    products.sort(key=lambda entry: (entry[0], entry[1][1]))
    return linear(
        [*(part for _, part in products), *form_parts(block.form(value.constant, threads))]
    )
