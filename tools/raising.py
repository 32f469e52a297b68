"""Runs a few blocks of a launch under the tracer, and raises their traces to a block program."""

import math

import numpy as np
from xdsl.ir import Operation

from ..analyses.trace.graph import Trace
from ..dialects import ptx, tile
from ..passes.to_program.choices import Choices, refuse
from ..passes.to_program.prepare import prepare
from ..passes.to_program.program import Body, program_of, raise_trace
from ..passes.to_program.setting import Buffer, Scalar, Setting
from ..runtime.arguments import DTYPES
from ..runtime.launch_file import Launch
from ..runtime.trace.tracer import Tracer, scalars_of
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
        tracer = Tracer(launch, setting.scalars.keys() - setting.fixed, any_block=True)
        Runner(blocks=[block], check_races=False).run(kernel, launch, tracer)
        return tracer.trace

    bodies: list[Body] = []
    left = np.unique(np.linspace(0, count - 1, min(count, _MOST_BLOCKS)).astype(np.int64))
    while len(left):
        if len(bodies) == MOST_PATHS:
            refuse(kernel, f"its blocks take more than {MOST_PATHS} different paths")
        block = int(left[-1])
        bodies.append(raise_trace(trace(block), setting, block, Choices({*setting.fixed})))
        left = left[:-1][~bodies[-1].covers(left[:-1])]
    return program_of(bodies, setting)
