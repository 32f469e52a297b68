"""Each parameter and each struct field that a kernel reads: its kind, its type and its uses."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from xdsl.ir import SSAValue

from ...dialects import ptx
from ...dialects.mnemonics import TYPE_BITS
from ..limits import TENSOR_MAP_BYTES
from ..memory.accesses import Access, accesses_of
from ..memory.kernel import KernelMemory
from ..symbolic.expressions import Opaque, Parameter, Register, Symbol, Term, Trip, total
from ..symbolic.thread_block import Shape
from ..symbolic.values import is_instruction, line_of
from .data_types import BIT_FIELDS, DataTypes, agreed_type, pointee_type
from .pointers import Pointers, declared_types, final_uses
from .words import loaded_words

_MOST_NAMED, _LONGEST_NAME = 3, 180

Kind = Literal["number", "pointer", "texture", "surface", "tensor_map", "unknown", "unused"]


@dataclass(frozen=True)
class Field:
    """A parameter that is no struct is its own only field."""

    name: str
    offset: int
    size: int
    kind: Kind
    """`unknown` is a word that may be a pointer or a number."""
    type: str | None = None
    """The PTX type of a number, or of a buffer's elements if their uses agree on one."""
    is_read: bool = False
    is_written: bool = False
    """Whether the kernel writes the memory that this leads to."""
    uses: tuple[str, ...] = ()
    """Phrases such as `bounds the loop at line 80`."""


class KernelParameters:
    def __init__(self, function: ptx.FuncOp, block: Shape | None = None, names: Sequence[str] = ()):
        """`names` replace those that the PTX has for the first parameters."""
        self._names = dict(zip((p.name for p in function.params), names, strict=False))
        kernel = KernelMemory(function, block)
        self.addresses = addresses = kernel.addresses
        # The block may be a guess, so accesses that none of its threads make count too.
        self._accesses = [
            access
            for op in function.operations()
            for access in kernel.made_by.get(op) or accesses_of(addresses, op)
        ]
        self._pointers, self._types = Pointers(addresses, self._accesses), DataTypes(kernel)
        self._words = {
            word: values
            for parameter in function.params
            for word, values in loaded_words(addresses, parameter, self._in(parameter.name)).items()
        }

    def name_of(self, parameter: ptx.Variable, offset: int | None = None) -> str:
        """Return a name for a parameter or one of its fields that a launch file accepts."""
        own = self.addresses.leaves.short_name(parameter.name).lstrip("%")[-_LONGEST_NAME:]
        name = self._names.get(parameter.name, own)
        return name if offset is None or not parameter.dims else f"{name}_{offset}"

    def fields(self, parameter: ptx.Variable) -> list[Field]:
        """Return the fields by rising offset; of a struct, only those that are read."""
        found = [*self._tensor_maps(parameter)]
        words = [word for word in self._words if word.name == parameter.name]
        if not parameter.dims and not any(word.size == parameter.size for word in words):
            whole = self.addresses.leaves.parameter(parameter.name, 0, parameter.size).term
            assert isinstance(whole, Parameter)
            self._words[whole] = [value for word in words for value in self._words[word]]
            words = [whole]
        for word in sorted(words, key=lambda word: -word.size):
            end = word.offset + word.size
            if not any(word.offset < f.offset + f.size and f.offset < end for f in found):
                found.append(self._field(parameter, word))
        return sorted(found, key=lambda field: field.offset)

    def is_copied(self, parameter: ptx.Variable) -> bool:
        """Return whether a parameter's address goes where its reads cannot be followed."""
        ops = filter(is_instruction, self.addresses.function.operations())
        symbol = ptx.Symbol(parameter.name)
        taken = [op.results[0] for op in ops if op.opcode != "ld" and symbol in op.sources]
        uses = final_uses(taken, lambda _, op: op.opcode in ("mov", "cvta", "cvt", "add"))
        return any(op.opcode in ("st", "call") for _, op in uses)

    def loaded_pointers(self, null: Iterable[str] = ()) -> list[int]:
        """Return the lines that load a pointer from a buffer, unless from one named in `null`."""
        own = {value for values in self._words.values() for value in values}
        own.update(x for name in null for a in self._buffers.get(name, ()) for x in a.op.results)
        terms = (term for term in self._pointers.accesses if isinstance(term, Opaque))
        return sorted({t.line for t in terms if "is loaded" in t.reason and t.value not in own})

    def variable_type(self, name: str) -> str | None:
        """Return the type of a module variable's elements, if their uses agree on one."""
        return agreed_type(self._element_types(self._in(name)))

    def _in(self, name: str) -> list[Access]:
        return [a for a in self._accesses if isinstance(a.base, Symbol) and a.base.name == name]

    def _terms(self, word: Parameter) -> set[Term]:
        """Return what stands for a word in expressions: itself, or loads at computed offsets."""
        loads = (self.addresses.value(value).term for value in self._words[word])
        return {word, *(term for term in loads if isinstance(term, Opaque))}

    def _through(self, word: Parameter) -> list[Access]:
        found = [a for term in self._terms(word) for a in self._pointers.accesses.get(term, ())]
        return sorted(found, key=lambda access: access.op.line)

    def _tensor_maps(self, parameter: ptx.Variable) -> Iterator[Field]:
        users: dict[int, list[Access]] = {}
        for access in self._in(parameter.name):
            if access.kind == "tensor" and (offset := access.offset.integer) is not None:
                users.setdefault(offset, []).append(access)
        for offset, accesses in users.items():
            name = self.name_of(parameter, offset if parameter.size > TENSOR_MAP_BYTES else None)
            yield self._resource(name, offset, TENSOR_MAP_BYTES, "tensor_map", accesses)

    def _field(self, parameter: ptx.Variable, word: Parameter) -> Field:
        place = self.name_of(parameter, word.offset), word.offset, word.size
        values, accesses = self._words[word], self._through(word)
        spelled = declared_types(self.addresses.function).get(parameter.name, "")
        pointee = None if parameter.dims else pointee_type(spelled)
        if accesses and word.size == 8:
            kind = accesses[0].space
            kind = kind if kind in ("texture", "surface") else "pointer"
            field = self._resource(*place, kind, accesses)
            return replace(
                field, type=pointee or field.type, uses=(*field.uses, *_null_tests(values))
            )
        bits = 8 * word.size
        if not values:
            return Field(*place, "unused", f"u{bits}", uses=("is never read",))
        if word in self._pointers.known:
            return Field(*place, "pointer", pointee, uses=_first_use(values))
        if word.size == 8 and (doubt := self._pointers.doubt(self._terms(word), values)):
            return Field(*place, "unknown", uses=(doubt,))
        used = agreed_type(self._types.read_as(values)) or ""
        loads = (value.owner for value in values if isinstance(value.owner, ptx.LdOp))
        stated = (parameter.type, *(load.types[-1] for load in loads))
        declared = next((name for name in stated if name[0] == "f"), "")
        if TYPE_BITS.get(name := declared or used) != bits:
            name = f"{'u' if bits == 8 else 's'}{bits}"
        return Field(*place, "number", name, uses=(*self._index_uses(word),) or _first_use(values))

    def _resource(
        self, name: str, offset: int, size: int, kind: Kind, accesses: Sequence[Access]
    ) -> Field:
        reads, writes = [a for a in accesses if a.reads], [a for a in accesses if a.writes]
        uses = [
            f"is {verb} from line {found[0].op.line} on"
            for verb, found in (("read", reads), ("written", writes))
            if found
        ]
        types, element = self._element_types(accesses), None
        if kind == "tensor_map":
            uses.append(f"has {len(accesses[0].coordinates)} dimensions")
        if kind == "pointer" and any(access.kind == "tensor" for access in accesses):
            uses = ["points to a tensor map, which a launch file can pass only by value"]
        elif any(self._pointers.known & self._loaded_terms(access) for access in reads):
            uses.append("holds pointers, which a launch file cannot give")
        elif types == {BIT_FIELDS}:
            # Packed integers have no type of their own, so the step of their addresses decides.
            element = f"u{8 << min(2, *(access.offset.zeros for access in accesses))}"
            uses.append("holds bit fields")
        elif kind not in ("texture", "surface") and not (element := agreed_type(types)) and types:
            uses.append(f"is used as {' and '.join(sorted(types - {BIT_FIELDS}))}")
        if kind == "pointer" and element in TYPE_BITS:
            element = _narrowed(element, accesses)
        return Field(name, offset, size, kind, element, bool(reads), bool(writes), tuple(uses))

    def _loaded_terms(self, access: Access) -> set[Term | None]:
        return {self.addresses.value(result).term for result in access.op.results}

    def _element_types(self, accesses: Sequence[Access]) -> set[str]:
        made = [access for access in accesses if access.threads.any()]
        read = self._types.read_as(access for access in made if access.reads)
        return read | self._types.written_as(access for access in made if access.writes)

    @cached_property
    def _buffers(self) -> dict[str, list[Access]]:
        parameters = self.addresses.leaves.parameters
        return {
            self.name_of(parameters[word.name], word.offset): accesses
            for word in self._words
            if (accesses := self._through(word))
        }

    @cached_property
    def _limits(self) -> dict[str, set[Term]]:
        """The terms that decide whether each buffer is accessed."""
        return {
            name: {t for a in accesses for c in self.addresses.conditions(a.op) for t in c.leaves}
            for name, accesses in self._buffers.items()
        }

    def _index_uses(self, word: Parameter) -> Iterator[str]:
        roles: dict[str, list[str]] = {}
        for name, accesses in self._buffers.items():
            if role := _role_in_addresses(self._terms(word), accesses):
                roles.setdefault(role, []).append(name)
        yield from (f"{role} {_listed(names)}" for role, names in roles.items())
        counts = ((loop, self.addresses.trips(loop)) for loop in self.addresses.flow.loops)
        for loop in [loop for loop, count in counts if count and word in count.leaves][:1]:
            yield f"bounds the loop at line {line_of(loop.header)}"
        if limited := [name for name, terms in self._limits.items() if word in terms]:
            yield f"limits the accesses to {_listed(limited)}"


def _narrowed(element: str, accesses: Iterable[Access]) -> str | None:
    """Return the type in memory of data that has this type in registers, which may be wider."""
    bits = min((8 * access.size for access in accesses if access.size), default=64)
    if bits >= TYPE_BITS[element]:
        return element
    return f"{element[0]}{bits}" if element[0] in "su" else None


def _instructions_on(values: Iterable[SSAValue]) -> list[ptx.InstructionOp]:
    uses = final_uses(values, lambda _, op: op.opcode in ("mov", "selp", "cvta"))
    return sorted((op for _, op in uses), key=lambda op: op.line)


def _first_use(values: Iterable[SSAValue]) -> tuple[str, ...]:
    return tuple(
        f"is used by {op.mnemonic} at line {op.line}" for op in _instructions_on(values)[:1]
    )


def _null_tests(values: Iterable[SSAValue]) -> list[str]:
    tests = [op for op in _instructions_on(values) if op.opcode == "setp" and 0 in op.sources]
    return [f"is compared with null at line {op.line}" for op in tests[:1]]


def _role_in_addresses(terms: set[Term], accesses: Iterable[Access]) -> str | None:
    role = None
    for address in dict.fromkeys(access.address for access in accesses):
        factor = total(map(address.coefficient, terms))
        if factor.integer is None:
            along = sorted({_axis(t) for t in factor.terms if isinstance(t, Register | Trip)})
            return f"is a stride{' per ' * bool(along)}{' and '.join(along)} in"
        if factor.integer:
            role = "is an offset or a step in"
        elif terms & address.leaves:
            role = role or "helps to index"
    return role


def _axis(term: Register | Trip) -> str:
    return "iteration" if isinstance(term, Trip) else term.name


def _listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + rest
