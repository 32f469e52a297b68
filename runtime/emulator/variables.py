"""The `.global` and `.const` variables of a module, as a host sets and reads them."""

from collections.abc import Mapping

from ...dialects import ptx
from .floats import Array


def check_variables(kernel: ptx.FuncOp, contents: Mapping[str, Array]) -> None:
    """Refuse contents for a variable that the module lacks, or that has another size."""
    declared = {
        variable.name: variable
        for variable in kernel.module.variables
        if variable.space in ("global", "const") and variable.linkage != "extern"
    }
    for name, array in contents.items():
        if name not in declared:
            known = f"; it has {', '.join(list(declared)[:8])}" if declared else ""
            message = f"the module defines no .global or .const variable '{name}'{known}"
            raise ptx.error_at(kernel, message)
        if array.nbytes != declared[name].size or not array.flags.c_contiguous:
            message = f"the variable '{name}' takes {declared[name].size} contiguous bytes"
            raise ptx.error_at(kernel, f"{message}, and {array.nbytes} were given")
