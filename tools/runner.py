"""Runs a launch file's kernel on either device."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Operation

from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..runtime import cuda
from ..runtime.arguments import bytes_of
from ..runtime.emulator.emulate import MAX_STEPS, check_kernel, emulate
from ..runtime.emulator.floats import Array
from ..runtime.emulator.observer import Observer
from ..runtime.launch_file import Launch

DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class Outcome:
    buffers: dict[str, Array]
    outputs: list[str]
    """The names of the buffers that the kernel changed, or that the launch calls outputs."""
    milliseconds: list[float]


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

    def run(self, module: Operation, launch: Launch, observer: Observer | None = None) -> Outcome:
        kernel = ptx.find_entry(module, launch.entry)
        args, buffers = launch.instantiate()
        call = (kernel.symbol, launch.grid, launch.block, args, launch.shared_bytes)
        milliseconds: list[float] = []
        if self.device == "cpu":
            emulate(
                kernel,
                *call,
                observer=observer,
                progress=self.progress,
                max_steps=self.max_steps,
                check_races=self.check_races,
                check_bounds=self.check_bounds,
                names=buffers,
            )
        elif self.device == "cuda":
            check_kernel(kernel, launch.grid, launch.block)
            milliseconds = cuda.run(emit(kernel.module), *call, repeat=self.repeat)
        else:
            raise PtxError(f"the device must be 'cpu' or 'cuda', not '{self.device}'")
        outputs = [
            name
            for name, data in buffers.items()
            if name in launch.outputs or not same_bytes(data, launch.buffers[name])
        ]
        return Outcome(buffers, outputs, milliseconds)


def same_bytes(a: Array, b: Array) -> bool:
    return bool((bytes_of(a) == bytes_of(b)).all())
