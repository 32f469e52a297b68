"""Python calls that join passes, backends and the runtime."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..runtime.arguments import Argument
from .common import lowered


def launch(
    module: ModuleOp,
    entry: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Argument],
    shared_bytes: int = 0,
    device: str = "cpu",
) -> None:
    """
    Runs a kernel in the emulator (`cpu`) or on a card (`cuda`). In `args` a NumPy array is a
    buffer, updated in place; a NumPy scalar is passed by value; a dict from byte offset to either
    fills a struct parameter.
    """
    module = lowered(module)
    if device == "cpu":
        from ..runtime.emulator import emulate

        emulate(module, entry, grid, block, args, shared_bytes)
    elif device == "cuda":
        from ..runtime.cuda import run

        run(emit(ptx.find_entry(module, entry).module), entry, grid, block, args, shared_bytes)
    else:
        raise PtxError(f"the device must be 'cpu' or 'cuda', not '{device}'")
