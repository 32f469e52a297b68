"""What other installed packages add to the commands."""

from importlib.metadata import entry_points

from ..analyses.idioms.functions import Activation
from ..dialects.diagnostics import PtxError

ACTIVATIONS = "xdsl_ptx.activations"


def installed_activations() -> list[Activation]:
    """One for each entry point of the group, in the order of their names."""
    found: list[Activation] = []
    for entry in sorted(entry_points(group=ACTIVATIONS), key=lambda entry: entry.name):
        blamed = f"the entry point '{entry.name} = {entry.value}' of {ACTIVATIONS}"
        try:
            activation = entry.load()
        except Exception as error:
            raise PtxError(f"{blamed} does not load: {error}") from None
        if not isinstance(activation, Activation):
            raise PtxError(f"{blamed} is not an xdsl_ptx.Activation")
        found.append(activation)
    return found
