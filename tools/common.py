"""What the commands share: reading kernels, common options and writing files."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException

from ..analyses.limits import block_shape
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..frontends import source
from ..frontends.outline import only_kernel
from ..frontends.ptx import lift


def context() -> Context:
    """With the dialects that `xdsl-opt` has, since a `.mlir` file may hold their ops too."""
    from xdsl.universe import Universe

    ctx = Context()
    for name, dialect in Universe.get_multiverse().all_dialects.items():
        ctx.register_dialect(name, dialect)
    return ctx


def _read(path: str | Path) -> source.Source:
    with open(path, "rb") as stream:
        return source.read(stream, str(path))


def read_text(path: str | Path, entry: str | None = None) -> str:
    """Return a file's text or a binary's PTX, with the lines that positions count.

    With `entry`, only that kernel and what it needs are kept.
    """
    text, is_binary = _read(path)
    return text if entry is None else only_kernel(text, str(path), entry, keep_lines=not is_binary)


def load_kernel(
    path: str | Path, entry: str | None, keep_others: bool = False, keep_tiles: bool = False
) -> ModuleOp:
    """Load a file for a command that works on one kernel: `entry`, or else the only one.

    A command that writes the file again sets `keep_others`; a binary's others are never lifted.
    """
    if Path(path).suffix == ".mlir":
        return load(path, keep_tiles=keep_tiles)
    text, is_binary = _read(path)
    if is_binary or (entry is not None and not keep_others):
        text = only_kernel(text, str(path), entry, keep_lines=not is_binary)
    return lift(text, str(path))


def lowered(module: ModuleOp, keep_sources: bool = False) -> ModuleOp:
    """Return the module itself if it has no tile ops, or else a lowered copy.

    With `keep_sources`, the copy has the phases and GEMMs that the tile ops record.
    """
    functions = ptx.functions_in(module)
    if not any(op.name.startswith("tile.") for f in functions for op in f.operations()):
        return module
    from ..passes.lowering.lower_tiles import lower_function

    copy = module.clone()
    for function in ptx.functions_in(copy):
        lower_function(function, keep_sources)
    return copy


def load(path: str | Path, entry: str | None = None, keep_tiles: bool = False) -> ModuleOp:
    """Load `.mlir`, PTX or a binary; tile ops are lowered. `entry` spares lifting the others."""
    if Path(path).suffix != ".mlir":
        return lift(read_text(path, entry), str(path))
    text = read_text(path)
    try:
        module = Parser(context(), text, str(path)).parse_module()
        module.verify()
    except ParseError as error:
        place = error.span.get_location()
        raise PtxError(error.msg, str(path), place.line, place.col) from None
    except VerifyException as error:
        raise PtxError(str(error).partition("\n")[0], str(path)) from None
    except RecursionError:
        raise PtxError("the file nests too deeply", str(path)) from None
    if not ptx.modules_in(module):
        raise PtxError("the file holds no ptx.module", str(path), 1, 1)
    return module if keep_tiles else lowered(module)


def dimensions(text: str) -> tuple[int, int, int]:
    """The argparse type of `--block X,Y,Z`."""
    sizes = text.replace("x", ",").strip("()[] ").split(",")
    if len(sizes) > 3 or not all(size.strip().isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"expected up to three positive sizes, found '{text}'")
    try:
        return block_shape([*map(int, sizes)])
    except PtxError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def write_atomically(path: str | Path | None, content: str | bytes) -> None:
    """A failure leaves an existing file as it was. None is standard output."""
    data = content.encode() if isinstance(content, str) else content
    if path is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        return
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        target.write_bytes(data)  # A device or a pipe cannot be replaced.
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".xdsl-ptx-") as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(data)
        os.replace(draft, target)
