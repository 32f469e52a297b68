"""Runs a launch file's kernel on either device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation

from ..analyses.ranges import spell_numbers, union
from ..analyses.symbolic.thread_block import Shape
from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..runtime import cuda
from ..runtime.arguments import bytes_of
from ..runtime.emulator.emulate import MAX_STEPS, check_kernel, clusters_of, emulate
from ..runtime.emulator.floats import Array
from ..runtime.emulator.observer import Observer
from ..runtime.emulator.variables import check_variables, device_variables
from ..runtime.launch_file import Launch

DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class Outcome:
    buffers: dict[str, Array]
    outputs: list[str]
    """The names of the buffers that the kernel changed, or that the launch calls outputs."""
    milliseconds: list[float]
    coverage: str = ""
    """A sentence that says which blocks ran, unless all did."""
    variables: dict[str, tuple[Array, Array]] = field(
        default_factory=dict[str, tuple[Array, Array]]
    )
    """The module's other `.global` variables, before and after the kernel."""

    @property
    def changed_variables(self) -> dict[str, Array]:
        return {name: pair[1] for name, pair in self.variables.items() if not same_bytes(*pair)}


@dataclass(frozen=True)
class Runner:
    """A device and its settings. All but `repeat` are as for `emulate`."""

    device: str = "cpu"
    repeat: int = 0
    """Timed launches on a card."""
    max_steps: int = MAX_STEPS
    check_races: bool = True
    check_bounds: bool = True
    progress: Callable[[int, int], None] | None = None
    blocks: Sequence[int] | None = None
    output: Callable[[str], object] | None = None

    def run(self, module: Operation, launch: Launch, observer: Observer | None = None) -> Outcome:
        kernel = ptx.find_entry(module, launch.entry)
        cluster = check_kernel(kernel, launch.grid, launch.block, launch.cluster)
        args, buffers = launch.instantiate()
        variables = {name: buffers[name] for name in launch.globals}
        others = {
            name: (initial, initial.copy())
            for name, initial in device_variables(kernel).items()
            if name not in variables
        }
        variables |= {name: current for name, (_, current) in others.items()}
        call = (kernel.symbol, launch.grid, launch.block, args, launch.shared_bytes)
        milliseconds: list[float] = []
        if self.device == "cpu":
            emulate(
                kernel,
                *call,
                cluster=launch.cluster,
                variables=variables,
                blocks=self.blocks,
                observer=observer,
                progress=self.progress,
                max_steps=self.max_steps,
                check_races=self.check_races,
                check_bounds=self.check_bounds,
                names=buffers,
                output=self.output,
            )
        elif self.device == "cuda":
            if self.blocks is not None:
                raise PtxError("a card runs every block; only the emulator can run chosen ones")
            check_variables(kernel, variables)
            milliseconds = cuda.run(
                emit(kernel.module),
                *call,
                repeat=self.repeat,
                cluster=launch.cluster,
                variables=variables,
            )
        else:
            raise PtxError(f"the device must be 'cpu' or 'cuda', not '{self.device}'")
        outputs = [
            name
            for name, data in buffers.items()
            if name in launch.outputs or not same_bytes(data, launch.buffers[name])
        ]
        return Outcome(buffers, outputs, milliseconds, self._coverage(launch.grid, cluster), others)

    def _coverage(self, grid: Shape, cluster: Shape) -> str:
        count = len(clusters_of(self.blocks, grid, cluster)) * math.prod(cluster)
        if self.blocks is None or count == math.prod(grid):
            return ""
        chosen = spell_numbers(union((number, number + 1) for number in self.blocks))
        others = " and the rest of their clusters" if count > len(set(self.blocks)) else ""
        return f"only {count} of {math.prod(grid)} blocks ran ({chosen}{others})"


def same_bytes(a: Array, b: Array) -> bool:
    return bool((bytes_of(a) == bytes_of(b)).all())
