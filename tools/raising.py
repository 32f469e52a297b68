"""Runs a few blocks of a launch under the tracer, and raises their traces to a block program."""

import gc
import math
from collections.abc import Iterable, Iterator

import numpy as np

from ..analyses.trace.graph import Trace
from ..dialects import ptx, tile
from ..dialects.diagnostics import PtxError, set_source_file, source_file
from ..passes.to_program.choices import Choices, refuse
from ..passes.to_program.prepare import prepare
from ..passes.to_program.program import Body, program_of, raise_trace, shows_its_loops
from ..passes.to_program.setting import Buffer, Scalar, Setting
from ..runtime.arguments import DTYPES
from ..runtime.emulator.emulate import check_kernel
from ..runtime.launch_file import Launch
from ..runtime.trace.general import GeneralTracer
from ..runtime.trace.tracer import scalars_of
from .runner import Runner

MOST_PATHS = 8
MOST_ITERATIONS = 12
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
    cluster = check_kernel(kernel, launch.grid, launch.block, launch.cluster)
    return Setting(kernel.symbol, arguments, launch.grid, cluster)


class _Raising:
    """Unless `cautious`, it cuts long loops short, and takes a skipped one to run zero times."""

    def __init__(self, kernel: ptx.FuncOp, launch: Launch, cautious: bool):
        self._kernel, self._launch, self._cautious = kernel, launch, cautious
        self._setting = _setting(kernel, launch)
        self.has_guessed = False

    def _trace(self, block: int, whole: bool) -> Trace:
        symbolic = self._setting.scalars.keys() - self._setting.fixed
        tracer = GeneralTracer(self._launch, block, symbolic, None if whole else MOST_ITERATIONS)
        try:
            Runner(blocks=[block], check_races=False).run(self._kernel, self._launch, tracer)
        except PtxError:
            if not tracer.trace.shortened:
                raise
            return self._trace(block, whole=True)
        return tracer.own_trace()

    def _body(self, candidates: Iterable[int], whole: bool) -> tuple[int, Body]:
        """Raise the first block that shows its loops, or else the one that does most."""
        best: tuple[int, Trace] | None = None
        for block in dict.fromkeys(candidates):
            trace = self._trace(block, whole)
            if not best or trace.element_count > best[1].element_count:
                best = block, trace
            if shows_its_loops(trace):
                break
        assert best is not None
        block, trace = best
        choices = Choices({*self._setting.fixed}, may_guess=not self._cautious)
        if (body := raise_trace(trace, self._setting, block, choices)) is None:
            return self._body([block], whole=True)
        self.has_guessed |= bool(trace.shortened) or choices.has_guessed
        return block, body

    def program(self, exact: bool) -> tile.ProgramOp:
        grid, count = self._launch.grid, math.prod(self._launch.grid)
        bodies: list[Body] = []
        left = np.unique(np.linspace(0, count - 1, min(count, _MOST_BLOCKS)).astype(np.int64))
        # An inner block has the plainest addresses.
        middle = np.ravel_multi_index([n // 2 for n in grid], grid, order="F")
        while len(left):
            if len(bodies) == MOST_PATHS:
                refuse(self._kernel, f"its blocks take more than {MOST_PATHS} different paths")
            candidates = (middle if middle in left else left[len(left) // 2], left[-1], left[0])
            block, body = self._body(map(int, candidates), self._cautious)
            left = left[(left != block) & ~body.covers(left)]
            bodies.append(body)
        if not any(body.effects for body in bodies):
            refuse(self._kernel, "it writes to no buffer in this launch")
        return program_of(bodies, self._setting, exact)


def candidate_programs(kernel: ptx.FuncOp, launch: Launch) -> Iterator[tile.ProgramOp]:
    """Yield the kernel's program, unchecked. If that rests on a guess, one without it follows."""
    module = kernel.module.clone()
    if file := source_file(kernel):
        set_source_file(module, file)
    kernel = ptx.find_entry(module, kernel.symbol)
    exact = prepare(kernel)
    first = _Raising(kernel, launch, cautious=False)
    program = first.program(exact)
    gc.collect()  # The traces lie in cycles, and the check needs their memory.
    yield program
    if first.has_guessed:
        yield _Raising(kernel, launch, cautious=True).program(exact)
