"""What `report` and `check` start from: each function raised, beside its instructions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ..analyses.checks.finding import Finding
from ..analyses.checks.run import find_faults
from ..analyses.gemm.phases import is_multiply
from ..analyses.idioms.results import Reading
from ..analyses.memory.kernel import KernelMemory
from ..analyses.symbolic.thread_block import Shape
from ..dialects import ptx
from ..passes.cleanup.inline import inline_calls
from ..passes.raising.recognise_phases import raise_function
from .common import lowered
from .plugins import installed_activations


@dataclass(frozen=True)
class Recognised:
    raised: ptx.FuncOp
    reading: Reading
    memory: KernelMemory
    """Of the instructions. Those of a raised input have the phases and GEMMs that it records."""
    calls_mma: bool
    """Whether inlining has brought MMAs in, so that `cut` would number the phases differently."""

    def findings(self) -> list[Finding]:
        return find_faults(self.memory, self.reading.near_misses)


def _mma_count(function: ptx.FuncOp) -> int:
    return sum(map(is_multiply, function.operations()))


def recognise_functions(
    module: ModuleOp, choose: Callable[[ModuleOp], Sequence[ptx.FuncOp]], block: Shape | None
) -> Iterator[Recognised]:
    """Recognise the chosen functions of a module, raised or not, which stays unchanged."""
    places = [ptx.functions_in(module).index(function) for function in choose(module)]
    copy, activations = module.clone(), installed_activations()
    functions = ptx.functions_in(copy)
    own_mmas = {n: _mma_count(functions[n]) for n in places}
    inlined = [inline_calls(functions[n]) for n in places if functions[n].is_entry]
    plain = ptx.functions_in(lowered(copy.clone() if any(inlined) else module, keep_sources=True))
    for n in places:
        calls_mma = _mma_count(functions[n]) != own_mmas[n]
        reading = raise_function(functions[n], block, activations)
        yield Recognised(functions[n], reading, KernelMemory(plain[n], block), calls_mma)
