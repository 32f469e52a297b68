"""Puts a printed block program together with its header, helpers and entry points."""

from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import IndexType

from ...dialects import tile
from ...dialects.ptx import is_float
from ..program.assumptions import Assumptions, simple_assumptions
from ..program.code import Code, Precedence, quoted
from ..program.header import WIDTH, docstring, folded, formula, origin, used_names
from ..program.tiles import Functions
from .elements import dtype_name
from .helpers import DTYPES, HELPERS
from .printer import RESERVED, WITHOUT_FUNCTION, NumpyPrinter
from .repeats import rolled

_RUN = '''\
def run(args, grid):
    """Run every block. `args` holds numbers and arrays by name; the arrays change in place."""
    assert all(np.asarray(value).flags.c_contiguous for value in args.values())
    for x, y, z in np.ndindex(*grid):
        block(args, grid, x, y, z)'''

_MOST_LISTED = 3
"""More fixed arguments go in a dictionary."""
_IMPORTS = {
    "math": "import math",
    "itemgetter": "from operator import itemgetter",
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
}


def _getters(names: Mapping[str, str]) -> Iterator[str]:
    """Yield statements that give arguments their identifiers, as many to a line as fit."""

    def getter(some: Sequence[str]) -> str:
        keys = ", ".join(map(quoted, some))
        source = f"itemgetter({keys})(args)" if some[1:] else f"args[{keys}]"
        return f"{', '.join(names[name] for name in some)} = {source}"

    line: list[str] = []
    for name in names:
        if line and len(getter([*line, name])) > WIDTH - 4:
            yield getter(line)
            line = []
        line.append(name)
    if line:
        yield getter(line)


def _unpack(printer: NumpyPrinter, program: tile.ProgramOp, assumed: Assumptions) -> None:
    """Give the arguments their names, and assert what is assumed of them."""
    plain: dict[str, str] = {}
    numbers: list[str] = []
    tested = {name for names in assumed.multiples.values() for name in names}
    for name, arg in program.arguments.items():
        users = [use.operation for use in arg.uses if use.operation not in assumed.ops]
        given = f"args[{quoted(name)}]"
        if isinstance(arg.type, tile.BufferType):
            # A buffer with one view lends that its name, and is not named itself.
            if users[1:] or not all(isinstance(op, tile.StridedViewOp) for op in users):
                given = plain[name] = printer.names.fresh(name)
            printer.bind(arg, Code(given, element=arg.type.data, repeatable=True))
        elif isinstance(arg.type, IndexType):
            if users or name in tested:
                given = plain[name] = printer.names.fresh(name)
            printer.bind(arg, Code(given, repeatable=True))
        elif users:
            element, own = tile.block_tile_of(arg).element, printer.names.fresh(name)
            dtype = dtype_name(element)
            typed = f"{dtype}({given})" if is_float(element) else f"{dtype}(np.array({given}))"
            numbers.append(f"{own} = {typed}")
            printer.bind(arg, Code(own, element=element))
    for statement in (*_getters(plain), *numbers):
        printer.emit(statement)
    if len(assumed.fixed) > _MOST_LISTED:
        printer.require(Code("all(args[name] == value for name, value in FIXED.items())"))
    else:
        for name, number in assumed.fixed.items():
            printer.require(Code(f"{plain.get(name, f'args[{quoted(name)}]')} == {number}"))
    examples = dict(zip(program.arguments, program.signature.data.examples, strict=False))
    sizes = [
        own
        for name, own in plain.items()
        if isinstance(program.arguments[name].type, IndexType)
        and name in examples.keys() - assumed.fixed.keys()
        and examples[name][0] >= 0
    ]
    if sizes:
        printer.require(Code(f"min({', '.join(sizes)}) >= 0" if sizes[1:] else f"{sizes[0]} >= 0"))
    for test in assumed.multiple_tests(plain):
        printer.require(Code(test, Precedence.COMPARISON))


def _definitions(program: tile.ProgramOp, assumed: Assumptions) -> list[str]:
    """Return `block`, `run`, the idioms' functions, and the helpers that any of them needs."""
    functions = Functions(program, RESERVED, WITHOUT_FUNCTION)
    printer = NumpyPrinter(functions, assumed.ops)
    printer.grid = [printer.names.fresh(f"block_{axis}") for axis in "xyz"]
    _unpack(printer, program, assumed)
    arguments = set(printer.names.taken)
    printer.block(program.body.block)
    printer.statements = rolled(printer.statements, arguments)
    head = ['@np.errstate(all="ignore")', f"def block(args, grid, {', '.join(printer.grid)}):"]
    own = ["\n".join([*head, *(printer.lines or ["    pass"])]), _RUN, *functions.sources()]
    needed = used_names(own) & HELPERS.keys()
    while more := (used_names([HELPERS[name] for name in needed]) & HELPERS.keys()) - needed:
        needed |= more
    return own + [source for name, source in HELPERS.items() if name in needed]


def _aliases(names: Sequence[str]) -> list[str]:
    groups = [names[start : start + 4] for start in range(0, len(names), 4)]
    return [f"{', '.join(g)} = {', '.join(DTYPES[name] for name in g)}" for g in groups]


def print_numpy(program: tile.ProgramOp, note: str = "") -> str:
    """
    Return a Python module that defines `run(args, grid)`, and `block(args, grid, x, y, z)` for one
    block. Its docstring ends with `note`. Raise `PtxError` for a step that NumPy lacks.
    """
    assumed = simple_assumptions(program)
    definitions = _definitions(program, assumed)
    used = used_names(definitions)
    constants = _aliases([name for name in DTYPES if name in used])
    used |= used_names(constants)
    if "FIXED" in used:
        pairs = ", ".join(f"{quoted(name)}: {number}" for name, number in assumed.fixed.items())
        constants += folded(f"FIXED = {{{pairs}}}")
    imports = [statement for name, statement in _IMPORTS.items() if name in used]
    header = docstring([text for text in (formula(program), origin(program), note) if text])
    top = "\n\n".join(filter(None, [header, "\n".join(imports), "\n".join(constants)]))
    return "\n\n\n".join([top, *definitions]) + "\n"
