"""Raises a kernel and a launch to a block program."""

from xdsl.dialects.builtin import ModuleOp

from ..dialects import ptx, tile
from ..runtime.launch_file import Launch


def raise_program(module: ModuleOp, launch: Launch, kernel_name: str | None) -> tile.ProgramOp:
    """Return the program unchecked, and with its idioms not yet named."""
    raise ptx.error_at(ptx.find_entry(module, kernel_name), "no kernel can be raised this far yet")
