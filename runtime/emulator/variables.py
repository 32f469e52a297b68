"""The `.global` and `.const` variables of a module, as a host sets and reads them."""

from collections.abc import Mapping

import numpy as np

from ...dialects import ptx
from .floats import Array
from .memory import MAX_VARIABLE_BYTES, addresses_in, initial_bytes

_DTYPES = {
    f"{kind}{bits}": np.dtype(f"{code}{bits // 8}")
    for kind, code in zip("busf", "uuif", strict=True)
    for bits in (16, 32, 64)
}


def device_variables(kernel: ptx.FuncOp) -> dict[str, Array]:
    """
    Return the initial contents of the module's `.global` variables.

    Those that start with an address are left out, as it differs from one device to another.
    """
    return {
        variable.name: initial_bytes(variable).view(_DTYPES.get(variable.type, np.uint8))
        for variable in kernel.module.variables
        if variable.space == "global" and variable.linkage != "extern"
        if variable.type in ptx.TYPE_BITS and 0 < variable.size <= MAX_VARIABLE_BYTES
        if not addresses_in(variable)
    }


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
