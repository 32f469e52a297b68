"""`xdsl-ptx list`, and the Python call `list_kernels`."""

import argparse
import json
import re
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from ..backends.ptx import emit
from ..dialects.fragments import multiply_of
from ..dialects.ptx.names import choose_kernel, demangled
from ..frontends.outline import Function, Module, kernels_of, only_kernel, outline
from .common import load, read_text, write_atomically

# The pattern starts with a literal, which makes searching fifty megabytes quick.
_MULTIPLY = re.compile(r"mma(?<![\w$%]mma)(?:_async)?\.[\w.:]+")
_FAMILY = re.compile(r"(?:wmma|wgmma|tcgen05)\.\Z")


@dataclass(frozen=True)
class ListedKernel:
    name: str
    """The demangled name."""
    symbol: str
    target: str
    size: int
    """The bytes of PTX in the kernel and the functions that it calls."""
    multiplies: dict[str, int]
    """How many tensor-core instructions of each kind those hold."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="PTX, .mlir, or a library or other binary")
    parser.add_argument("--entry", help="only this kernel: any unique part of its name")
    parser.add_argument("--ptx", action="store_true", help="print the PTX in place of the list")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--mangled", action="store_true", help="show symbols as the PTX has them")


def list_kernels(path: str | Path, entry: str | None = None) -> list[ListedKernel]:
    """Return the kernels of a file in its order, or the one that `entry` names, lifting none."""
    kernels = kernels_of(outline(_ptx_of(path), str(path)))
    if entry is not None:
        named = [(kernel.symbol, module.target) for module, kernel in kernels]
        kernels = [kernels[choose_kernel(named, entry, str(path))]]
    return [_listed(module, kernel) for module, kernel in kernels]


def _ptx_of(path: str | Path, entry: str | None = None) -> str:
    if Path(path).suffix != ".mlir":
        return read_text(path, entry)
    text = emit(load(path))
    return text if entry is None else only_kernel(text, str(path), entry, keep_lines=False)


def _listed(module: Module, kernel: Function) -> ListedKernel:
    code, functions = module.code, {kernel}
    if code.find("call", kernel.start, kernel.end) >= 0:
        functions |= module.reached_from([(kernel.start, kernel.end)])
    mnemonics: Counter[str] = Counter()
    for function in sorted(functions, key=lambda function: function.start):
        for match in _MULTIPLY.finditer(code, function.start, function.end):
            family = _FAMILY.search(code, match.start() - 8, match.start())
            mnemonics[(family[0] if family else "") + match[0]] += 1
    kinds: Counter[str] = Counter()
    for mnemonic, count in mnemonics.items():
        kinds[_kind(mnemonic)] += count
    size = sum(function.end - function.start for function in functions)
    return ListedKernel(demangled(kernel.symbol), kernel.symbol, module.target, size, dict(kinds))


def _kind(mnemonic: str) -> str:
    if found := multiply_of(mnemonic):
        return f"{found.family}.m{found.m}n{found.n}k{found.k}.{found.a_type}"
    return mnemonic.partition(".")[0]


def run(args: argparse.Namespace) -> int:
    if args.ptx:
        write_atomically(None, _ptx_of(args.file, args.entry))
        return 0
    kernels = list_kernels(args.file, args.entry)
    if args.format == "json":
        listing = {"schema": 1, "kernels": [asdict(kernel) for kernel in kernels]}
        write_atomically(None, json.dumps(listing, indent=2) + "\n")
        return 0
    rows = [
        (
            kernel.target,
            f"{kernel.size / 1000:.1f} kB",
            ", ".join(f"{n} {kind}" for kind, n in kernel.multiplies.items()) or "no multiplies",
            kernel.symbol if args.mangled else kernel.name.removeprefix("void "),
        )
        for kernel in kernels
    ]
    # The name comes last, as that of a template can run to thousands of characters.
    a, b, c = (max((len(row[column]) for row in rows), default=0) for column in range(3))
    for target, size, multiplies, name in rows:
        print(f"{target:{a}}  {size:>{b}}  {multiplies:{c}}  {name}")
    if not rows:
        print(f"{args.file}: note: there is no kernel", file=sys.stderr)
    return 0
