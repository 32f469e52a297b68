"""The Python calls that have no command of their own name."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from ..analyses.limits import block_shape, grid_shape
from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..frontends import ptx as frontend
from ..frontends import source
from ..frontends.outline import only_kernel
from .common import lowered

if TYPE_CHECKING:
    from ..runtime.arguments import Argument
    from ..runtime.emulator.floats import Array


def lift(text: str | bytes, name: str = "<input>", entry: str | None = None) -> ModuleOp:
    """
    A `builtin.module` with a `ptx.module` for each module in `text`, which may be the bytes of a
    file, a library included, or of NVRTC. `name` is the file to blame in errors. With `entry`, only
    that kernel and what it needs are lifted.
    """
    text, is_binary = (text, False) if isinstance(text, str) else source.read(BytesIO(text), name)
    if entry is not None:
        text = only_kernel(source.normalised(text), name, entry, keep_lines=not is_binary)
    return frontend.lift(text, name)


def launch(
    module: ModuleOp,
    entry: str | None,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Argument],
    shared_bytes: int = 0,
    device: str = "cpu",
    *,
    allow_races: bool = False,
    allow_out_of_bounds: bool = False,
    cluster: int | Sequence[int] | None = None,
    globals: Mapping[str, Array] | None = None,
) -> None:
    """
    Runs the kernel `entry`, or for None the only one, in the emulator (`cpu`) or on a card
    (`cuda`). In `args` a NumPy array is a buffer, updated in place; a NumPy scalar is passed by
    value; a dict from byte offset to either fills a struct parameter. `globals` holds the contents
    of module variables, which are updated like buffers.
    """
    module = lowered(module)
    if device == "cpu":
        from ..runtime.emulator.emulate import emulate

        emulate(
            module,
            entry,
            grid,
            block,
            args,
            shared_bytes,
            cluster=cluster,
            variables=globals,
            check_races=not allow_races,
            check_bounds=not allow_out_of_bounds,
            output=sys.stdout.write,
        )
    elif device == "cuda":
        from ..runtime.cuda import run
        from ..runtime.emulator.emulate import check_kernel
        from ..runtime.emulator.variables import check_variables

        kernel = ptx.find_entry(module, entry)
        shape = check_kernel(kernel, grid_shape(grid), block_shape(block), cluster)
        check_variables(kernel, globals or {})
        call = (emit(kernel.module), kernel.symbol, grid, block, args, shared_bytes)
        run(*call, cluster=None if cluster is None else shape, variables=globals)
    else:
        raise PtxError(f"the device must be 'cpu' or 'cuda', not '{device}'")
