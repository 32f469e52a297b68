"""Runs a few blocks of a launch under the tracer, and raises their traces to a block program."""

import math

import numpy as np
from xdsl.ir import Operation

from ..analyses.trace.graph import Trace
from ..dialects import ptx, tile
from ..passes.to_program.choices import Choices, refuse
from ..passes.to_program.prepare import prepare
from ..passes.to_program.program import Body, program_of, raise_trace, shows_its_loops
from ..passes.to_program.setting import Buffer, Scalar, Setting
from ..runtime.arguments import DTYPES
from ..runtime.launch_file import Launch
from ..runtime.trace.general import GeneralTracer
from ..runtime.trace.tracer import scalars_of
from .runner import Runner

MOST_PATHS = 8
_MOST_BLOCKS = 1 << 20


def type_name(dtype: object) -> str:
    return next(name for name, known in DTYPES.items() if known == dtype)


def _setting(kernel: ptx.FuncOp, launch: Launch) -> Setting:
    scalars, arguments = scalars_of(launch), dict[str, Scalar | Buffer]()
    for name in (*launch.names.values(), *launch.buffers):
        if name in launch.buffers:
            array = launch.buffers[name]
            arguments[name] = Buffer(type_name(array.dtype), array.shape)
        elif name in scalars:
            at, value = scalars[name]
            bits = int(value.view(f"u{value.itemsize}"))
            arguments[name] = Scalar(type_name(value.dtype), bits, at[0] if at[1:] else None)
    return Setting(kernel.symbol, arguments, launch.grid)


def raise_program(module: Operation, launch: Launch, entry: str | None = None) -> tile.ProgramOp:
    """Return the program of a kernel, which has not been checked."""
    kernel = ptx.find_entry(module.clone(), entry or launch.entry)
    prepare(kernel)
    setting, count = _setting(kernel, launch), math.prod(launch.grid)

    def trace(block: int) -> Trace:
        tracer = GeneralTracer(launch, setting.scalars.keys() - setting.fixed)
        Runner(blocks=[block], check_races=False).run(kernel, launch, tracer)
        return tracer.trace

    bodies: list[Body] = []
    left = np.unique(np.linspace(0, count - 1, min(count, _MOST_BLOCKS)).astype(np.int64))
    middle = np.ravel_multi_index([n // 2 for n in launch.grid], launch.grid, order="F")
    while len(left):
        if len(bodies) == MOST_PATHS:
            refuse(kernel, f"its blocks take more than {MOST_PATHS} different paths")
        # An inner block has the plainest addresses, but its loops may be too short for a pattern.
        candidates = (middle if middle in left else left[len(left) // 2], left[-1], left[0])
        traces: dict[int, Trace] = {}
        for block in dict.fromkeys(map(int, candidates)):
            traces[block] = trace(block)
            if shows_its_loops(traces[block]):
                break
        block = max(traces, key=lambda block: traces[block].element_count)
        bodies.append(raise_trace(traces.pop(block), setting, block, Choices({*setting.fixed})))
        left = left[(left != block) & ~bodies[-1].covers(left)]
    return program_of(bodies, setting)
