"""Where the modules and functions of PTX text lie, found without lifting any of them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ..dialects.ptx.grammar import GrammarError
from ..dialects.ptx.names import choose_kernel
from . import source

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_NAME = r"[A-Za-z_$%][\w$]*+"
_TOP_LEVEL = re.compile(
    rf"""{_STRING}
    | (?P<version>\.version)\b
    | \.target\s+(?P<target>\w+)
    | (?:\.(?:visible|extern|weak)\s+)?\.(?P<kind>entry|func)\b
      (?:\s*(?:\.attribute\s*)?\((?:[^()]|\([^()]*\))*+\))*+ \s*(?P<name>{_NAME})""",
    re.VERBOSE,
)
# Old compilers end a prototype without a semicolon, at whatever is declared next.
_REST_OF_HEADER = re.compile(
    r"(?:\([^()]*\)|\.pragma[^;]*;|[^{;.(]+"
    r"|\.(?!(?:entry|func|visible|extern|weak|version|global|const|shared|section)\b))*+"
)
_UP_TO_BRACE = re.compile(rf'(?:[^{{}}"]++|\{{[^{{}}"]*+\}}|{_STRING})*+')
_WORD = re.compile(_NAME)


@dataclass(frozen=True)
class Function:
    """A definition or a prototype, by its offsets in the text."""

    symbol: str
    is_entry: bool
    start: int
    end: int
    has_body: bool


@dataclass(eq=False)
class Module:
    code: str = field(repr=False)
    """The whole file, with blanks for comments."""
    start: int
    end: int = 0
    target: str = ""
    functions: list[Function] = field(default_factory=list[Function])

    @cached_property
    def _named(self) -> dict[str, list[Function]]:
        named: dict[str, list[Function]] = {}
        for function in self.functions:
            named.setdefault(function.symbol, []).append(function)
        return named

    def reached_from(self, spans: Iterable[tuple[int, int]]) -> set[Function]:
        """Return the functions that these stretches of text name, directly or through others."""
        found, work = set[Function](), list(spans)
        while work:
            for word in self._named.keys() & set(_WORD.findall(self.code, *work.pop())):
                work += [(f.start, f.end) for f in self._named[word] if f not in found]
                found.update(self._named[word])
        return found

    def spans_without(self, functions: Iterable[Function]) -> Iterator[tuple[int, int]]:
        """Yield the stretches of the module that lie outside these functions, given in order."""
        start = self.start
        for function in functions:
            yield start, function.start
            start = function.end
        yield start, self.end

    def spans_for(self, function: Function) -> list[tuple[int, int]]:
        """Return the stretches that make a module of one function and all that it may need."""
        if self.code.find(".debug_info", self.start, self.end) >= 0:
            return [(self.start, self.end)]  # It refers to labels in every function.
        needed = self.reached_from(
            [(function.start, function.end), *self.spans_without(self.functions)]
        )
        return list(self.spans_without(f for f in self.functions if f not in needed))


def outline(text: str, name: str) -> list[Module]:
    """Return the modules of normalised text. `name` is the file to blame in errors."""
    with source.located(text, name):
        code = source.code(text)
        modules: list[Module] = []
        position = 0
        while match := _TOP_LEVEL.search(code, position):
            position = match.end()
            if match["version"] or not modules:
                modules.append(Module(code, match.start()))
            elif match["target"]:
                modules[-1].target = modules[-1].target or match["target"]
            elif match["kind"]:
                position = _skip(_REST_OF_HEADER, code, position)
                has_body = code.startswith("{", position)
                if has_body:
                    position = _end_of_body(code, position)
                elif code.startswith(";", position):
                    position += 1
                modules[-1].functions.append(
                    Function(
                        match["name"], match["kind"] == "entry", match.start(), position, has_body
                    )
                )
    for module, end in zip(modules, [*(m.start for m in modules[1:]), len(code)], strict=False):
        module.end = end
    return modules


def _skip(pattern: re.Pattern[str], code: str, position: int) -> int:
    match = pattern.match(code, position)
    return match.end() if match else position


def _end_of_body(code: str, opening: int) -> int:
    depth, position = 1, opening + 1
    while depth:
        position = _skip(_UP_TO_BRACE, code, position)
        if position == len(code):
            raise GrammarError("this function is never closed; is the file truncated?", opening)
        depth += 1 if code[position] == "{" else -1
        position += 1
    return position


def kernels_of(modules: Iterable[Module]) -> list[tuple[Module, Function]]:
    return [(m, f) for m in modules for f in m.functions if f.is_entry and f.has_body]


def only_kernel(text: str, name: str, entry: str | None, keep_lines: bool = True) -> str:
    """Return normalised text without all that one kernel does not need.

    `entry` is as for `choose_kernel`, or the whole name of a `.func`. With `keep_lines`, empty
    lines stand in for what is left out, so that the rest keeps its line numbers.
    """
    modules = outline(text, name)
    defined = [(m, f) for m in modules for f in m.functions if f.has_body]
    if len(defined) < 2:
        return text
    chosen = [(m, f) for m, f in defined if f.symbol == entry]
    if not chosen:
        kernels = kernels_of(modules)
        one = kernels[choose_kernel([(f.symbol, m.target) for m, f in kernels], entry, name)]
        chosen = (
            [one] if "@" in (entry or "") else [k for k in kernels if k[1].symbol == one[1].symbol]
        )
    pieces: list[str] = []
    position = 0
    for module, function in chosen:
        for start, end in module.spans_for(function):
            if keep_lines:
                pieces += ["\n" * text.count("\n", position, start), text[start:end]]
            elif piece := module.code[start:end].strip():
                pieces.append(f"{piece}\n\n")
            position = end
    return "".join(pieces)
