"""`xdsl-ptx launch-file`, and the Python call of that name."""

import argparse
import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ..analyses.parameters.fields import Field, KernelParameters
from ..analyses.parameters.pointers import declared_types
from ..analyses.symbolic.thread_block import Shape
from ..analyses.symbolic.values import is_instruction
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..dialects.ptx.names import demangled
from ..passes.cleanup.inline import inline_calls
from ..runtime.arguments import DTYPES
from ..runtime.launch_file import MARK
from .common import load_kernel, lowered, write_atomically
from .launch_writer import Entry, Value, launch_text

_MOST_NAME = 400
_NOUNS = {
    "number": "A number",
    "pointer": "A pointer",
    "texture": "A texture",
    "surface": "A surface",
    "tensor_map": "A tensor map",
    "unknown": "A pointer or a number",
    "unused": "A parameter",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="PTX, .mlir, or a library or other binary")
    parser.add_argument("--entry", help="the kernel: any unique part of its name")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    parser.add_argument("--force", action="store_true", help="overwrite a file that differs")


def run(args: argparse.Namespace) -> int:
    text = launch_file(load_kernel(args.file, args.entry), args.entry)
    is_kept = args.output and Path(args.output).is_file() and not args.force
    if is_kept and Path(args.output).read_bytes() not in (b"", text.encode()):
        raise PtxError("this file exists and differs; --force overwrites it", args.output)
    write_atomically(args.output, text)
    return 0


def parameters_of(
    kernel: ptx.FuncOp, block: Shape | None = None, names: Sequence[str] = ()
) -> KernelParameters:
    """Analyse a kernel in the ptx dialect, for which a launch file is to be written."""
    module = kernel.module.clone()
    copy = module.functions[kernel.module.functions.index(kernel)]
    inline_calls(copy)
    return KernelParameters(copy, block, names)


def launch_file(module: ModuleOp, entry: str | None = None) -> str:
    """Return a launch file for a kernel, with "TODO" for all that its PTX does not tell."""
    kernel = ptx.find_entry(lowered(module), entry)
    parameters = parameters_of(kernel)
    header = [
        textwrap.shorten(
            demangled(kernel.symbol).removeprefix("void "), _MOST_NAME, placeholder="…"
        ),
        f'Replace each "{MARK}". A buffer may have a `file`, `values` or `fill` for its `random`. '
        'A pointer that this launch does not use may be null: `type = "u64"` and `value = 0`.',
        *_warnings(kernel, parameters),
    ]
    writer = _Arguments(parameters)
    types = declared_types(kernel)
    args = [writer.argument(p, types.get(p.name, "")) for p in kernel.params]
    return launch_text(header, [*_settings(kernel)], {"args": args})


def description(field: Field) -> str:
    """Return a sentence that says what a field is used for."""
    *first, last = field.uses or ("is read",)
    return f"{_NOUNS[field.kind]} that {', '.join(first)}{' and ' * bool(first)}{last}."


def used_variables(kernel: ptx.FuncOp) -> list[ptx.Variable]:
    """Return the module variables that a kernel may use and a host may set."""
    symbols = _named(kernel)[1]
    variables = (v for v in kernel.module.variables if v.space in ("global", "const"))
    return [v for v in variables if v.name in symbols and v.size]


def _named(kernel: ptx.FuncOp) -> tuple[set[str], set[str]]:
    """Return the special registers and the symbols that a kernel or its callees may name."""
    functions = [f for f in kernel.module.functions if f is kernel or not f.is_entry]
    ops = (op for function in functions for op in filter(is_instruction, function.operations()))
    leaves = {leaf for op in ops for leaf in op.form.leaves}
    specials = {leaf.name for leaf in leaves if isinstance(leaf, ptx.Special)}
    return specials, {leaf.name for leaf in leaves if isinstance(leaf, ptx.Symbol)}


def _warnings(kernel: ptx.FuncOp, parameters: KernelParameters) -> Iterator[str]:
    if lines := parameters.loaded_pointers():
        yield f"Line {lines[0]} loads a pointer from memory, where a launch file cannot put one."
    for variable in (v for v in used_variables(kernel) if not v.initialiser):
        yield (
            f"The {variable.size} bytes of the variable {variable.name} are zeros unless a table "
            "of [[globals]] sets them."
        )


def _settings(kernel: ptx.FuncOp) -> Iterator[Entry]:
    specials, symbols = _named(kernel)
    directive = kernel.signature.data.directive

    def sizes(*registers: str) -> list[Value]:
        """Mark x and each other axis that the kernel looks at."""
        read = [a for a in "xyz" if any(f"{name}.{a}" in specials for name in registers)]
        count = "xyz".index(read[-1]) + 1 if read else 1
        return [MARK if axis in ("x", *read) else 1 for axis in "xyz"[:count]]

    yield Entry({"entry": kernel.symbol})
    yield Entry({"grid": sizes("ctaid", "nctaid", "clusterid", "nclusterid")})
    block, limit = sizes("tid", "ntid"), [*map(int, directive("maxntid") or ())]
    if required := directive("reqntid"):
        yield Entry({"block": required}, "The PTX requires this block.")
    elif limit and len(block) == 1:
        comment = (
            "The PTX allows at most this block, which is usually the one that it is meant for."
        )
        yield Entry({"block": [math.prod(limit)]}, comment)
    else:
        comment = f"The PTX allows at most {math.prod(limit)} threads." if limit else ""
        yield Entry({"block": block}, comment)
    if directive("explicitcluster") is not None and not directive("reqnctapercluster"):
        yield Entry({"cluster": [MARK]})
    variables = (*kernel.module.variables, *kernel.variables)
    if any(v.space == "shared" and not v.size and v.name in symbols for v in variables):
        yield Entry({"shared_bytes": MARK}, "The kernel uses dynamic shared memory.")


class _Arguments:
    def __init__(self, parameters: KernelParameters):
        self.parameters, self.seed = parameters, 0

    def argument(self, parameter: ptx.Variable, cpp_type: str) -> Entry:
        fields, name = self.parameters.fields(parameter), self.parameters.name_of(parameter)
        declared = f" In C++ it is {textwrap.shorten(cpp_type, 200)}." if cpp_type else ""
        if [field.name for field in fields] == [name]:
            return self._entry(fields[0], declared)
        comment = (
            f"A struct of {parameter.size} bytes; those that no field sets are zero.{declared}"
        )
        members = [self._entry(field, "", {"offset": field.offset}) for field in fields]
        if self.parameters.is_copied(parameter):
            comment += " Its address is passed on, so fields may be missing here."
            members.append(
                Entry({"offset": MARK, "name": f"{name}_n", "type": MARK, "value": MARK})
            )
        return Entry({"name": name}, comment, members)

    def _entry(self, field: Field, more: str, place: dict[str, Value] | None = None) -> Entry:
        if field.kind == "unknown":
            more += " If it is a pointer, give it a `shape` in place of its `value`."
        keys = (place or {}) | {"name": field.name} | self._contents(field)
        return Entry(keys, f"{description(field)}{more}")

    def _contents(self, field: Field) -> dict[str, Value]:
        keys: dict[str, Value] = {"type": field.type if field.type in DTYPES else MARK}
        if field.kind in ("number", "unknown", "unused"):
            return keys | {"value": 0 if field.kind == "unused" else MARK}
        keys["shape"] = [MARK] * (2 if field.kind in ("texture", "surface") else 1)
        if field.is_written:
            keys["output"] = True
        if field.is_read:
            self.seed += 1
            # Integers are often indices, for which the whole range would be out of bounds.
            is_index = field.type in ("s32", "u32", "s64", "u64")
            keys["random"] = {"seed": self.seed} | ({"low": 0, "high": MARK} if is_index else {})
        if field.kind == "tensor_map":
            keys["tensor_map"] = {"box": [MARK], "swizzle": MARK}
        elif field.kind != "pointer":
            keys[field.kind] = True
        return keys
