"""Rebuilds a kernel from its block program, with Triton, as a drop-in replacement for sm_90."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import IndexType, ModuleOp

from ..backends.triton import print_triton
from ..dialects import ptx, tile
from ..dialects.diagnostics import PtxError
from ..frontends.ptx import lift
from ..passes.refit import plan, refusals
from ..passes.refit.assumptions import Assumer, NoRebuild
from ..passes.refit.fit import Body, TooLarge, fit, register_limit, resident_blocks
from ..passes.refit.guard import Field, Guard
from ..passes.refit.limits import find_limits
from ..passes.refit.plan import Prepared, Variant
from ..passes.refit.specialise import hoist_assumptions, without_assumptions
from ..runtime.arguments import Argument, Pointer
from ..runtime.launch_file import Launch
from .triton_compiler import Compiled, compile_triton

_MOST_SPILLED_BYTES = 128


@dataclass(frozen=True)
class Rebuilt:
    module: ModuleOp
    description: str
    assumptions: tuple[str, ...]


def _arguments(kernel: ptx.FuncOp, launch: Launch) -> Iterator[tuple[str, Argument, Field]]:
    """Yield the numbers and the pointers of a launch, and where the kernel finds each."""
    for (index, *offsets), name in launch.names.items():
        argument = launch.args[index]
        for offset in offsets:
            assert isinstance(argument, Mapping)
            argument = argument[offset]
        place = kernel.params[index].name, sum(offsets)
        if isinstance(argument, np.generic):
            yield name, argument, Field(*place, 8 * argument.itemsize, signed=True)
        elif isinstance(argument, np.ndarray | Pointer):
            yield name, argument, Field(*place, 64)


def _low_bits(value: Argument) -> int:
    """Return a number, or a pointer's offset from the aligned start of its buffer."""
    if isinstance(value, np.generic):
        return int(np.asarray(value))
    return value.offset if isinstance(value, Pointer) else 0


def _listed(names: Sequence[str]) -> str:
    return (
        ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:6])} and {len(names) - 6} more"
    )


class Rebuilder:
    """Makes drop-in kernels from one block program. Each step raises `NoRebuild` with a reason."""

    def __init__(self, module: ModuleOp, launch: Launch, program: tile.ProgramOp, exact: bool):
        self.module, self.launch, self.exact = module, launch, exact
        self.kernel = ptx.find_entry(module, launch.entry)
        refusals.check_registers(self.kernel)
        found = list(_arguments(self.kernel, launch))
        self.values = {name: argument for name, argument, _ in found}
        self.fields = {name: field for name, _, field in found}
        self.numbers: dict[str, int] = {}
        for name, arg in program.arguments.items():
            if arg.first_use and name not in self.fields:
                raise NoRebuild(f"'{name}' is not a number or a pointer among the parameters")
            if arg.first_use and isinstance(arg.type, IndexType):
                # A block program reads every integer with a sign.
                number = np.asarray(self.values[name])
                self.numbers[name] = int(number.view(f"i{number.itemsize}"))
        self.pinned = plan.pin(program, self.numbers)
        self.threads = math.prod(launch.block)
        if self.threads < 32:
            raise NoRebuild("Triton needs a block of at least one warp")
        self.warps = 1 << (self.threads // 32).bit_length() - 1

    def check(self, force: bool) -> None:
        if self.exact:
            refusals.check_exact(self.pinned.program)
        if not force:
            assumer = Assumer(self.pinned.program, self.numbers, self.launch.grid)
            refusals.check_program_pays(assumer, self.exact)

    def _prepared(self, variants: Sequence[Variant]) -> Iterator[Prepared]:
        """Yield the distinct programs that come of some variants."""
        seen, grid = set[Variant](), self.launch.grid
        for variant in variants:
            found = plan.prepare(self.pinned, self.numbers, grid, variant, self.warps, self.exact)
            hopeless = variant.resident > 1 and not plan.accumulators_fit(found, 32 * self.warps)
            if not hopeless and found.variant not in seen:
                seen.add(found.variant)
                yield found

    def _compile(self, prepared: Prepared) -> Compiled:
        program, variant = without_assumptions(prepared.program), prepared.variant
        source = print_triton(program, exact=self.exact, warps=self.warps)
        registers = register_limit(self.threads, variant.resident)
        return compile_triton(source, num_stages=variant.stages, maxnreg=registers)

    def by_rule(self, force: bool) -> Rebuilt:
        """Build the first of the preferred variants that fits an SM."""
        refusal = NoRebuild()
        for prepared in self._prepared(plan.preferred_variants(self.pinned.program, self.warps)):
            compiled = self._compile(prepared)
            try:
                tolerated = force and prepared.variant.resident == 1
                if compiled.spilled_bytes > _MOST_SPILLED_BYTES and not tolerated:
                    raise TooLarge(f"each thread would spill {compiled.spilled_bytes} bytes")
                return self._fit(prepared, compiled, str(prepared.variant), judged=not force)
            except TooLarge as error:
                refusal = error
        raise refusal

    def all_variants(self) -> list[Rebuilt]:
        """Build the variants that are worth timing, as far as they can be built."""
        programs = list(self._prepared(plan.timed_variants(self.pinned.program, self.warps)))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = [pool.submit(self._compile, prepared) for prepared in programs]
        found: dict[str, Rebuilt] = {}
        reasons: list[Exception] = []
        for prepared, job in zip(programs, jobs, strict=True):
            try:
                rebuilt = self._fit(prepared, job.result(), str(prepared.variant))
                found.setdefault(rebuilt.description, rebuilt)
            except (NoRebuild, PtxError) as error:
                reasons.append(error)
        if not found:
            raise reasons[0]
        return [*found.values()]

    def from_file(self, path: Path) -> Rebuilt:
        """Build a user's Triton. It is not the original, which therefore cannot stand in for it."""
        compiled = compile_triton(path, num_warps=self.warps)
        shared = compiled.shared_bytes
        if resident_blocks(self.threads, compiled.registers, shared) == 1:
            limit = register_limit(self.threads, 2)
            if resident_blocks(self.threads, limit, shared) > 1:
                tight = compile_triton(path, num_warps=self.warps, maxnreg=limit)
                compiled = tight if tight.spilled_bytes <= _MOST_SPILLED_BYTES else compiled
        for name, spelled in compiled.types.items():
            if (value := self.values.get(name)) is None:
                raise PtxError(f"the launch has no number or buffer named '{name}'", str(path))
            if not _serves_as(value, spelled):
                raise PtxError(f"the launch's '{name}' is no {spelled}", str(path))
        assumer = Assumer(self.pinned.program.clone(), self.numbers, self.launch.grid)
        hoist_assumptions(assumer)
        prepared = Prepared(assumer.program, self.pinned.pinned, Variant())
        return self._fit(prepared, compiled, f"from {path}", keep_original=False)

    def _guard(self, prepared: Prepared, compiled: Compiled) -> tuple[Guard, list[str]]:
        """Return the tests of all that the compiled code relies on, and an account of them."""
        guard, tested = Guard(self.fields), list[str]()
        free = {name: n for name, n in self.numbers.items() if name not in prepared.pinned}
        limits = find_limits(self.pinned.program, prepared.program, free, self.launch.grid)
        for name, number in prepared.pinned.items():
            guard.require(guard.argument(name), "eq", number)
        if prepared.pinned:
            tested.append(f"{_listed([*prepared.pinned])}: as in this launch")
        by_divisor: dict[int, list[str]] = {}
        for name, divisor in compiled.divisors.items():
            if name in compiled.types:
                value = self.values[name]
                if _low_bits(value) % divisor:
                    raise NoRebuild(f"'{name}' is not a multiple of {divisor} in this launch")
                guard.require_multiple(guard.argument(name), divisor)
                by_divisor.setdefault(divisor, []).append(name)
        tested += [f"{_listed(names)}: multiples of {n}" for n, names in by_divisor.items()]
        for name, allowed in limits.arguments.items():
            guard.require_within(guard.argument(name), allowed)
        for axis, allowed in zip("xyz", limits.grid, strict=True):
            guard.require_within(guard.special(f"nctaid.{axis}"), allowed)
        bounded = any(allowed.low for allowed in (*limits.arguments.values(), *limits.grid))
        scope = (
            f"within a factor of {limits.factor} of"
            if bounded
            else f"at most {limits.factor} times"
        )
        tested.append(f"sizes, strides and the grid: {scope} this launch's")
        guard.require_assumptions(prepared.program)
        return guard, tested

    def _fit(
        self,
        prepared: Prepared,
        compiled: Compiled,
        description: str,
        judged: bool = False,
        keep_original: bool = True,
    ) -> Rebuilt:
        function = ptx.find_entry(lift(compiled.ptx, "<triton>"))
        if judged:
            refusals.check_operands_pay(prepared.program)
            refusals.check_body_pays(self.kernel, function, prepared.variant.transposed)
        guard, tested = self._guard(prepared, compiled)
        if keep_original:
            tested.append("the block needs no mask that no block of this launch needs")
        body = Body(
            function, [*compiled.types], self.warps, compiled.shared_bytes, compiled.registers
        )
        module, launch = self.module.clone(), self.launch
        kernel = ptx.find_entry(module, self.kernel.symbol)
        resident = fit(
            kernel,
            body,
            guard,
            launch.block,
            launch.shared_bytes,
            keep_original=keep_original,
            least_resident=prepared.variant.resident,
        )
        otherwise = "runs the original" if keep_original else "traps"
        tested.append(f"the block is {','.join(map(str, launch.block))}, with enough shared memory")
        assumptions = (
            "the card is sm_90",
            "a block does not read through one parameter what it has written through another",
            f"what each block tests when it starts, or else it {otherwise}:"
            + "".join(f"\n  {x}" for x in tested),
        )
        blocks = f"{resident} blocks" if resident > 1 else "one block"
        description += f"; {compiled.registers} registers, {blocks} to an SM"
        return Rebuilt(module, description, assumptions)


def _serves_as(value: Argument, spelled: str) -> bool:
    if not isinstance(value, np.generic):
        return spelled.startswith("*")
    if value.dtype.kind in "iu":
        return spelled[0] in "iu"
    return spelled[0] in "fb" and spelled[2:].startswith(str(8 * value.itemsize))
