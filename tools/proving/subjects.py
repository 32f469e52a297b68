"""The two kernels of a proof, each with its launch, and ready to be traced."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...analyses.cfg.slices import backward_slice
from ...analyses.contraction import is_approximate_division
from ...analyses.trace.graph import Array, Trace
from ...dialects import ptx
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import PtxError
from ...passes.cleanup.contraction import pin_contraction
from ...passes.cleanup.flatten import flatten_branches
from ...passes.cleanup.inline import inline_calls
from ...runtime.arguments import DTYPES
from ...runtime.launch_file import Launch
from ...runtime.sanitizer.findings import Findings
from ...runtime.trace.concrete import ConcreteTracer
from ..comparison import bits_of
from ..launch_writer import type_name
from ..runner import Runner

Over: TypeAlias = Literal["bits", "reals"]

MOST_ELEMENTS = 1 << 27
"""Of the trace of one batch. Each takes about 60 bytes."""
_MOST_VARIABLE_BYTES = 64 << 20


def _depends_on_memory(condition: SSAValue, arm: Sequence[ptx.InstructionOp]) -> bool:
    owners = (value.owner for value in backward_slice([condition], lambda _: True, True))
    return any(
        isinstance(op, ptx.InstructionOp) and ptx.Effect.READ in op.effects
        for op in owners
        if not (isinstance(op, ptx.LdOp) and op.form.space == "param")
    )


def _fitted(data: Array, like: Array) -> Array:
    """Return `data` in the shape of `like`, from which it takes the elements that it lacks."""
    flat = data.reshape(-1)[: like.size]
    if len(flat) < like.size:
        flat = np.concatenate((flat, like.reshape(-1)[len(flat) :]))
    return flat.reshape(like.shape)


@dataclass(frozen=True)
class Subject:
    module: ModuleOp
    launch: Launch
    over: Over
    ordinal: str
    """`first` or `second`."""

    @property
    def block_count(self) -> int:
        return math.prod(self.launch.grid)

    @cached_property
    def types(self) -> dict[str, str]:
        return {name: type_name(data.dtype) for name, data in self.launch.buffers.items()}

    @cached_property
    def infinite_buffers(self) -> list[str]:
        """Those that hold an infinity in the launch, as an additive mask does."""
        buffers = self.launch.buffers.items()
        return [name for name, x in buffers if x.dtype.kind not in "iu" and np.isinf(x).any()]

    @cached_property
    def traced_launch(self) -> Launch:
        """The launch with noise in each buffer of one float, which would hide races."""
        noise = np.random.default_rng(0).uniform(0.5, 1, 4099)
        return self.given({
            name: np.resize(noise.astype(data.dtype), data.shape)
            for name, data in self.launch.buffers.items()
            if data.dtype.kind not in "iu" and not np.ptp(bits_of(data))
        })  # fmt: skip

    @cached_property
    def opcodes(self) -> set[str]:
        return {op.opcode for op in self.prepared.operations() if isinstance(op, ptx.InstructionOp)}

    @cached_property
    def prepared(self) -> ptx.FuncOp:
        """A copy of the kernel in which one run shows both sides of each short branch on data."""
        kernel = ptx.find_entry(self.module.clone(), self.launch.entry)
        ops = (op for function in kernel.module.functions for op in function.operations())
        for op in ops if self.over == "reals" else ():
            # ptxas would put a rounded reciprocal in the place of a constant divisor.
            if isinstance(op, ptx.InstructionOp) and is_approximate_division(op):
                op.properties["form"] = replace(op.form, mnemonic="div.rn.f32").attribute
        for function in kernel.module.functions:
            if function.body.blocks and (function is kernel or not function.is_entry):
                pin_contraction(function)
        inline_calls(kernel)
        flatten_branches(kernel, _depends_on_memory, ("red", "atom"))
        return kernel

    def given(self, data: Mapping[str, Array]) -> Launch:
        """Return the launch with other contents in some buffers. It shares their arrays."""
        old = self.launch.buffers
        new = {name: _fitted(data.get(name, x), x) for name, x in old.items()}
        args = copy.deepcopy(self.launch.args, {id(old[name]): x for name, x in new.items()})
        return replace(self.launch, args=args, buffers=new)

    def trace(
        self,
        runner: Runner,
        launch: Launch,
        consume: Callable[[Trace], None],
        batch_threads: int,
        races: Findings | None = None,
    ) -> dict[str, Array]:
        """Give `consume` the trace of each batch, and return the buffers after the run."""
        tracer = ConcreteTracer(launch, consume, MOST_ELEMENTS, self.over == "reals", races)
        tracer.batch_threads = batch_threads = batch_threads
        with collector_paused():
            outcome = runner.run(self.prepared.module, launch, tracer)
            tracer.finish()
        return outcome.buffers


def _with_variables(module: ModuleOp, launch: Launch) -> Launch:
    """Make data of the module's variables that have no initial value, which only a host can set."""
    kernel = ptx.find_entry(module, launch.entry)
    used = {
        leaf.name
        for function in kernel.module.functions
        for op in function.operations()
        if isinstance(op, ptx.InstructionOp) and (function is kernel or not function.is_entry)
        for leaf in op.form.leaves
        if isinstance(leaf, ptx.Symbol)
    }
    added = {
        variable.name: np.zeros(variable.size, np.uint8).view(DTYPES.get(variable.type, np.uint8))
        for variable in kernel.module.variables
        if variable.space in ("global", "const") and variable.linkage != "extern"
        if variable.name in used and variable.name not in launch.buffers
        if variable.type in ptx.TYPE_BITS and 0 < variable.size <= _MOST_VARIABLE_BYTES
        if not variable.initialiser
    }
    buffers, names = launch.buffers | added, (*launch.globals, *added)
    return replace(launch, entry=kernel.symbol, buffers=buffers, globals=names)


def pair(
    first: ModuleOp, second: ModuleOp, launch: Launch, launch_b: Launch | None, over: Over
) -> tuple[Subject, Subject]:
    """Return both subjects. A buffer that both launches name has the first one's data."""
    if launch_b is None:
        kernels = [function.symbol for function in ptx.functions_in(second) if function.is_entry]
        launch_b = replace(launch, entry=kernels[0]) if len(kernels) == 1 else launch
    a = Subject(first, _with_variables(first, launch), over, "first")
    b = Subject(second, _with_variables(second, launch_b), over, "second")
    for name, ours in a.types.items():
        if (theirs := b.types.get(name, ours)) != ours:
            raise PtxError(
                f"'{name}' holds {ours} for the first kernel, but {theirs} for the second; "
                "buffers are matched by name"
            )
    return a, replace(b, launch=b.given(a.launch.buffers))
