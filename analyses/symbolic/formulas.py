"""Expressions as text."""

from .arithmetic import Derived, Ring
from .closed_forms import TABLE, ClosedForm, linear
from .expressions import Expression, Mask, Number, Parameter, Product, Symbol, Term
from .thread_block import ThreadBlock

_INFIX = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "div": "/", "rem": "%"}
_RELATIONS = {"lt": "<", "eq": "=="}
LONGEST = 240


def spell(value: Expression, block: ThreadBlock, threads: Mask | None = None) -> str:
    """Operations nested too deeply to read are cut short with `…`."""
    text = _spell(value, block, threads, 1)
    for depth in range(2, 6):
        if "…" not in text or len(deeper := _spell(value, block, threads, depth)) > LONGEST:
            break
        text = deeper
    return text


def multiple(form: ClosedForm | None, names: list[str]) -> tuple[int, str]:
    """A form times some names, as a part for `linear`."""
    parts = [(1, TABLE)] if form is None else form.parts or [(0, "")]
    scale, name = parts[0] if len(parts) == 1 else (1, f"({linear(parts)})")
    return scale, "*".join(filter(None, (name, *names)))


def grouped(text: str, operators: str = " *") -> str:
    """In parentheses, unless none of the characters `operators` stands outside any."""
    level = 0
    for character in text:
        level += (character == "(") - (character == ")")
        if character in operators and not level:
            return f"({text})"
    return text


def _spell(value: Expression, block: ThreadBlock, threads: Mask | None, depth: int) -> str:
    def of_term(term: Term) -> str:
        if isinstance(term, Ring):
            before, cycle = term.values[: term.restart], term.values[term.restart :]
            return f"ring({', '.join([*map(str, before), str(list(cycle))])})[{term.trip}]"
        if not isinstance(term, Derived):
            return str(term)
        if not depth:
            return "…"
        words = [_spell(operand, block, threads, depth - 1) for operand in term.operands]
        if sign := (_INFIX | _RELATIONS).get(term.name):
            return f"({f' {sign} '.join(map(grouped, words))})"
        name = f"{'us'[term.signed]}{term.bits}" if term.name == "wrap" else term.name
        return f"{name}({', '.join(words)})"

    def of_product(product: Product, factor: Number) -> tuple[bool, str, int]:
        names = sorted(map(of_term, product))
        for term in product:
            if isinstance(term, Symbol) and isinstance(factor, int) and not factor % term.alignment:
                factor //= term.alignment
            elif isinstance(term, Symbol):
                names[names.index(term.name)] = f"({term.name}/{term.alignment})"
        scale, name = multiple(block.form(factor, threads), names)
        first = product[0] if len(product) == 1 else None
        pointer = isinstance(first, Symbol) or (isinstance(first, Parameter) and first.size == 8)
        return not pointer, name, scale

    products = sorted(of_product(product, n) for product, n in value.parts.items() if product)
    form = block.form(value.constant, threads)
    constant = [(1, TABLE)] if form is None else form.parts
    return linear([*((scale, name) for _, name, scale in products), *constant])
