"""Puts a printed Triton kernel together with its header, helpers and entry points."""

import ast
import math
from collections.abc import Mapping

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation, SSAValue

from ...analyses.program.indices import constant_index
from ...analyses.program.ranges import Range, Ranges
from ...dialects import tile
from ...dialects.ptx.position import error_at
from ...dialects.tile.shapes import shape_of
from ..program.assumptions import Assumptions, simple_assumptions
from ..program.code import Code, quoted
from ..program.header import docstring, folded, formula, origin, used_names
from ..program.names import identifier
from ..program.steps import Unprintable
from ..program.tiles import Functions
from .elements import dtype, signature_type
from .helpers import HELPERS
from .printer import WITHOUT_FUNCTION, TritonPrinter, conflicting_accesses

ALIGNMENT = 16
"""Triton gains nothing from knowing a larger divisor of an address or a size."""
_RESERVED = frozenset({
    *HELPERS, "tl", "triton", "kernel", "run", "build", "range", "min", "max", "len", "float",
    "grid", "warmup", "options", "params", "specialization", "num_warps", "num_stages", "debug",
    "enable_fp_fusion", "ARGUMENTS", "DIVISORS", "FIXED", "OPTIONS", "ASTSource", "GPUTarget",
    "block_number",
})  # fmt: skip
_ACCUMULATORS = 128 * 128
"""The most elements of accumulators that four warps hold with ease."""

_IMPORTS = """\
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource"""

_RUN = '''\
def run(args, grid):
    """Launch the kernel. `args` holds numbers and torch tensors by name."""
{checks}    kernel[tuple(grid)](*(args[name] for name in ARGUMENTS), **OPTIONS)'''

_SCRATCH = """\
    import torch

    size = {size} * grid[0] * grid[1] * grid[2]
    args = args | {{{name}: torch.empty(size, dtype=torch.uint8, device="cuda")}}
"""
_OWN_SCRATCH = """\
block_number = tl.program_id(2).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
{name} += {size} * (block_number * tl.num_programs(0) + tl.program_id(0))"""

_BUILD = '''\
def build(arch, **options):
    """Compile for "sm_90", "gfx942" or the like, without a card, relying on DIVISORS."""
    if arch.startswith("sm_"):
        target = GPUTarget("cuda", int(arch[3:].rstrip("af")), 32)
    else:
        target = GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    types = dict(zip(kernel.arg_names, ARGUMENTS.values(), strict=True))
    hints = {(n,): [["tt.divisibility", DIVISORS.get(name, 1)]] for n, name in enumerate(ARGUMENTS)}
    return triton.compile(ASTSource(kernel, types, attrs=hints), target, OPTIONS | options)'''


def _dictionary(name: str, items: Mapping[str, object]) -> str:
    pairs = (f"{quoted(k)}: {quoted(v) if isinstance(v, str) else v}" for k, v in items.items())
    return "\n".join(folded(f"{name} = {{{', '.join(pairs)}}}"))


def _warps(program: tile.ProgramOp) -> int:
    """Choose a number of warps, for a caller that does not know the original's."""
    by_body: dict[Operation | None, int] = {}
    for op in program.walk():
        if isinstance(op, tile.GemmOp):
            size = math.prod(shape_of(op.result))
            by_body[op.parent_op()] = by_body.get(op.parent_op(), 0) + size
    return 8 if max(by_body.values(), default=0) > _ACCUMULATORS else 4


def _aligns_accesses(value: SSAValue) -> bool:
    """Return whether an index reaches a tile, a view or a loop other than through a quotient."""
    for use in value.uses:
        if isinstance(op := use.operation, tile.StridedViewOp):
            # A size only matters along an axis whose elements are adjacent.
            axis = use.index - 2
            if not 0 <= axis < len(op.sizes) or constant_index(op.strides[axis]) == 1:
                return True
        elif not isinstance(op, tile.IndexOp):
            if not isinstance(op, tile.AssumeOp):
                return True
        elif (
            _is_term(op.formula.data.tree(), name := f"x{use.index}")
            and not _only_masks_rows(op, name)
            and _aligns_accesses(op.result)
        ):
            return True
    return False


def _only_masks_rows(op: tile.IndexOp, name: str) -> bool:
    """Return whether an operand of a mask cuts no run of adjacent elements."""
    tests = [x for x in ast.walk(op.formula.data.tree()) if isinstance(x, ast.Compare)]
    named = [{x.id for x in ast.walk(test) if isinstance(x, ast.Name)} for test in tests]
    axes = {x for names in named if name in names for x in names if x[0] == "i"}
    for use in op.result.uses:
        user = use.operation
        if not isinstance(user, tile.GatherOp | tile.ScatterOp) or user.mask is not op.result:
            if isinstance(user, tile.MapOp):
                continue
            return False
        offsets = user.offsets.owner
        if not isinstance(offsets, tile.IndexOp) or any(map(tile.is_block_tile, offsets.inputs)):
            return False
        if any(_is_unscaled(offsets.formula.data.tree(), axis) for axis in axes):
            return False
    return bool(tests)


def _is_unscaled(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return False
    named = isinstance(node, ast.Name) and node.id == name
    return named or any(_is_unscaled(part, name) for part in ast.iter_child_nodes(node))


def _is_term(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.RShift):
        # Half of a size may still be a stride.
        small = isinstance(node.right, ast.Constant) and node.right.value in (1, 2, 4, 8)
        return small and _is_term(node.left, name)
    named = isinstance(node, ast.Name) and node.id == name
    return named or any(_is_term(part, name) for part in ast.iter_child_nodes(node))


def _divisors(
    program: tile.ProgramOp, names: Mapping[str, str], assumed: Assumptions
) -> dict[str, int]:
    """Return the powers of two that divide the traced launch's addresses and sizes."""
    signature, found = program.signature.data, dict[str, int]()
    examples = dict(zip(signature.names, signature.examples, strict=False))
    for name in names:
        arg = program.arguments[name]
        known = [n for n, divided in assumed.multiples.items() if name in divided]
        if isinstance(arg.type, tile.BufferType):
            found[name] = ALIGNMENT
        elif isinstance(arg.type, IndexType) and _aligns_accesses(arg):
            numbers = examples.get(name) or known or [1]
            found[name] = max(math.gcd(number, ALIGNMENT) for number in numbers)
    return {name: divisor for name, divisor in found.items() if divisor > 1}


def _parameters(
    printer: TritonPrinter, program: tile.ProgramOp, assumed: Assumptions
) -> tuple[list[str], dict[str, str]]:
    """Name the arguments that the kernel uses. Return its parameters, and each one's type."""
    parameters: list[str] = []
    types: dict[str, str] = {}
    for name, arg in program.arguments.items():
        if all(use.operation in assumed.ops for use in arg.uses):
            printer.bind(arg, Code("0", repeatable=True))
            continue
        own = printer.names.fresh(name)
        if isinstance(arg.type, tile.BufferType):
            element = arg.type.data
            types[name] = f"*{signature_type(element)}"
        elif isinstance(arg.type, IndexType):
            element, fixed = "index", assumed.fixed.get(name, 0)
            types[name] = "i32" if Range(fixed, fixed).fits(32) else "i64"
        else:
            element = tile.block_tile_of(arg).element
            types[name] = signature_type(element)
        printer.bind(arg, Code(own, element=element))
        parameters.append(own + f": {dtype(element)}" * tile.is_block_tile(arg))
    return parameters, types


def _checks(assumed: Assumptions) -> str:
    spelling = {x: f"args[{quoted(x)}]" for names in assumed.multiples.values() for x in names}
    tests = ["all(args[name] in (n, n % 2**32) for name, n in FIXED.items())"] * bool(assumed.fixed)
    tests += [f"({test})" for test in assumed.multiple_tests(spelling)]
    return "".join(f"{line}\n" for test in tests for line in folded(f"    assert {test}"))


def print_triton(
    program: tile.ProgramOp,
    note: str = "",
    *,
    exact: bool = True,
    plain_sums: bool = False,
    warps: int | None = None,
    scratch_bytes: int = 0,
) -> str:
    """
    Return a Python module that defines `kernel`, `run(args, grid)` and `build(arch)`. Its docstring
    ends with `note`. With `plain_sums` Triton chooses the order of sums; unless it is `exact` it
    also multiplies fp8 natively. With `scratch_bytes`, the last argument is a buffer that `run`
    allocates, of which each block has so much. Raise `PtxError` for what Triton lacks.
    """
    assumed = simple_assumptions(program)
    steps = (
        s for op in program.walk() if isinstance(op, tile.FormulaOp) for s in op.formula.data.steps
    )
    reserved = _RESERVED | {identifier(step.mnemonic) for step in steps}
    functions = Functions(program, reserved, WITHOUT_FUNCTION)
    printer = TritonPrinter(functions, assumed.ops)
    fixed: dict[SSAValue, Range] = {
        program.arguments[x]: Range(n, n) for x, n in assumed.fixed.items()
    }
    printer.exact, printer.ranges = exact, Ranges(fixed)
    printer.ordered = exact and not plain_sums
    printer.conflicting = conflicting_accesses(program)
    try:
        parameters, types = _parameters(printer, program, assumed)
    except Unprintable as error:
        raise error_at(program, f"cannot be printed as Triton: {error}") from None
    scratch = ""
    if scratch_bytes:
        # No loop reads the part of the scratch buffer that it writes.
        own = {use.operation for use in program.body.block.args[-1].uses}
        printer.conflicting, printer.waits_after_stores = conflicting_accesses(program) - own, True
        scratch = _SCRATCH.format(name=quoted([*types][-1]), size=scratch_bytes)
        for line in _OWN_SCRATCH.format(name=parameters[-1], size=scratch_bytes).splitlines():
            printer.emit(line)
    printer.block(program.body.block)

    head = folded(f"def kernel({', '.join(parameters)}):")
    definitions = ["\n".join(["@triton.jit", *head, *(printer.lines or ["    pass"])])]
    definitions += [f"@triton.jit\n{source}" for source in functions.sources()]
    definitions += printer.instructions.values()
    needed = used_names(definitions) & HELPERS.keys()
    while more := (used_names([HELPERS[name] for name in needed]) & HELPERS.keys()) - needed:
        needed |= more
    definitions += [source for name, source in HELPERS.items() if name in needed]

    options = {"num_warps": warps or _warps(program), "num_stages": 3, "enable_fp_fusion": False}
    tables = {"ARGUMENTS": types, "DIVISORS": _divisors(program, types, assumed)}
    tables |= {"FIXED": assumed.fixed} if assumed.fixed else {}
    constants = [
        _dictionary(name, items) for name, items in (tables | {"OPTIONS": options}).items()
    ]
    header = docstring([text for text in (formula(program), origin(program), note) if text])
    entries = ["\n".join(constants), _RUN.format(checks=_checks(assumed) + scratch), _BUILD]
    return "\n\n\n".join([f"{header}\n\n{_IMPORTS}", *definitions, *entries]) + "\n"
