"""
Which words of a kernel's parameters are pointers, and which accesses go through each.

`Addresses.pointer` names a buffer only where one is certain. Here an access may have several, as
after `condition ? p : q`, and what is known of one word settles others: nothing multiplies a
pointer or adds two.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from ...dialects import ptx
from ...dialects.ptx.names import parameter_types
from ..cfg.control_flow import incoming, passed_to
from ..memory.accesses import Access
from ..symbolic.addresses import Addresses
from ..symbolic.arithmetic import Derived
from ..symbolic.expressions import Expression, Opaque, Parameter, Term
from ..symbolic.pointers import possible_pointers
from ..symbolic.values import is_instruction

_KEEP_POINTERS = frozenset(("mov", "add", "sub", "selp", "and", "or", "shfl"))
_NUMBER_TYPES = ("long", "unsigned long", "long long", "double")
"""`unsigned long long` is missing, as that is also a texture or a surface."""


def declared_types(function: ptx.FuncOp) -> dict[str, str]:
    """Return the C++ type of each parameter by its name, if the function's symbol gives them."""
    names, types = [p.name for p in function.params], parameter_types(function.symbol)
    return dict(zip(names, types, strict=True)) if len(names) == len(types) else {}


class Pointers:
    def __init__(self, addresses: Addresses, accesses: Sequence[Access]):
        self._addresses = addresses
        self.known: set[Term] = set()
        """The pointers, and the handles of textures and surfaces."""
        self._numbers: set[Term] = set()
        self._read_declarations()
        outside = [a for a in accesses if a.space not in ("shared", "local", "param")]
        pointers = dict.fromkeys(access.address for access in outside)
        for address in pointers:
            scaled = address - possible_pointers(address)
            self._numbers.update(term for term in scaled.terms if isinstance(term, Parameter))
        for op in filter(is_instruction, addresses.function.operations()):
            if op.opcode == "cvta" and "global" in op.modifiers:
                pointers[addresses.value(op.sources[0])] = None
        progress = -1
        while progress < (progress := len(self.known) + len(self._numbers)):
            for address in pointers:
                self.known.update(self._bases(address))
        self.accesses: dict[Term, list[Access]] = {}
        """The accesses that go through each of `known`, or may."""
        for access in outside:
            for base in self._bases(access.address):
                self.accesses.setdefault(base, []).append(access)

    def _read_declarations(self) -> None:
        types = declared_types(self._addresses.function)
        for parameter in self._addresses.function.params:
            if parameter.size == 8 and not parameter.dims:
                (word,) = self._addresses.leaves.parameter(parameter.name, 0, 8).terms
                spelled = types.get(parameter.name, "")
                if parameter.pointer or spelled.endswith(("*", "&")):
                    self.known.add(word)
                elif spelled in _NUMBER_TYPES or parameter.type == "f64":
                    self._numbers.add(word)

    def _bases(self, address: Expression) -> set[Term]:
        """Return the terms that an address may have as its pointer, and learn the others' kind."""
        bases, entered, work = set[Term](), set[Term](), [address]
        while work:
            terms = _candidates(work.pop())
            chosen = [term for term in terms if self._within(term) & self.known]
            if not chosen:
                chosen = [term for term in terms if not self._within(term) & self._numbers]
                if len(chosen) != 1:
                    continue
            for term in terms:
                if term not in chosen:
                    self._numbers |= self._within(term)
                elif (choices := choices_of(self._addresses, term)) is None:
                    bases.add(term)
                elif term not in entered:
                    entered.add(term)
                    work += choices
        return bases

    def _within(self, term: Term) -> set[Term]:
        """Return a term and the candidates in all that it chooses between."""
        found, work = {term}, [term]
        while work:
            choices = choices_of(self._addresses, work.pop()) or ()
            fresh = {inner for choice in choices for inner in _candidates(choice)} - found
            found |= fresh
            work += fresh
        return found

    def doubt(self, terms: set[Term], values: Iterable[SSAValue]) -> str | None:
        """Return why a word that no access goes through may still be a pointer, if it may."""

        def keeps_pointer(value: SSAValue, op: ptx.InstructionOp) -> bool:
            keeps = op.opcode in _KEEP_POINTERS or (op.opcode == "mad" and op.sources[2] is value)
            return keeps and all(ptx.width(result) == 64 for result in op.results)

        for value, op in () if terms & self._numbers else final_uses(values, keeps_pointer):
            places = (source for source in op.sources if isinstance(source, ptx.Address))
            if value in ptx.leaves(*places):
                if op.form.space not in ("shared", "local", "param") or op.opcode == "cp":
                    return f"is added to another 64-bit value for the address at line {op.line}"
            elif op.opcode == "call" or (op.opcode == "st" and op.form.space == "param"):
                return f"is passed to a function at line {op.line}"
            elif op.opcode == "st":
                return f"is stored at line {op.line}"
        return None


def _candidates(value: Expression) -> list[Term]:
    # A product such as `predicate * p` comes from a choice between p and null.
    return [term for term in possible_pointers(value).terms if np.max(term.bounds[1]) > 1]


def choices_of(addresses: Addresses, term: Term) -> list[Expression] | None:
    """Return the values that a term chooses between or aligns, or None if it is neither."""
    if isinstance(term, Derived):
        return list(term.operands[term.name == "select" :])
    if isinstance(term, Opaque) and isinstance(term.value, BlockArgument):
        return [addresses.value(passed) for _, passed in incoming(term.value)]
    return None


def final_uses(
    values: Iterable[SSAValue], passes_on: Callable[[SSAValue, ptx.InstructionOp], bool]
) -> Iterator[tuple[SSAValue, ptx.InstructionOp]]:
    """Yield each use of the values, looking through branches and the ops that pass them on."""
    work = list(values)
    seen = set(work)
    while work:
        value = work.pop()
        for use in value.uses:
            op, results = use.operation, list[SSAValue]()
            if not is_instruction(op):
                results += filter(None, [passed_to(op, use.index)])
            elif passes_on(value, op):
                results += op.results
            else:
                yield value, op
            work += (result for result in results if result not in seen)
            seen.update(results)
