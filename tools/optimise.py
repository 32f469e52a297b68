"""`xdsl-ptx optimise`: make a kernel faster on Hopper, by retargeting it or by rebuilding it."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Literal, get_args

from xdsl.dialects.builtin import ModuleOp

from ..analyses.limits import block_shape, check_shared_bytes
from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..passes.refit.assumptions import NoRebuild
from ..passes.refit.refusals import check_kernel_pays, stages_operands
from ..passes.wgmma import Decision, Numerics, Options, Outcome, retarget
from ..runtime.launch_file import Launch, read_launch
from .common import dimensions, load_kernel, write_atomically
from .comparison import Comparison, compare_outcomes, diagnosed
from .decompile import block_program, sample_blocks
from .prove import try_proof
from .proving.verdict import Proof
from .recompile import Rebuilder, Rebuilt
from .run_options import add_options, runner_for
from .runner import Outcome as Run
from .runner import Runner
from .triton_compiler import INSTALL, has_triton

Method = Literal["auto", "retarget", "rebuild"]

_WHOLE_LAUNCH = 16
"""The emulator compares a launch of more blocks on a sample of them."""
_TIMED_LAUNCHES = 20
_LARGEST_FAST_ERROR = 0.25
"""A rebuild whose relative error is larger has more than rounding wrong with it."""


@dataclass(frozen=True)
class Optimised:
    """What `optimise` made. `str()` gives the command's account of it."""

    module: ModuleOp
    entry: str
    decisions: tuple[Decision, ...]
    """One for each logical GEMM, in program order, unless the kernel was rebuilt."""
    assumptions: tuple[str, ...]
    """What a launch of the result has to satisfy."""
    prepared_bytes: int
    """The size of the weight image if a kernel `<entry>_prepare` was added, or else zero."""
    rebuilt: str = ""
    """How the kernel was rebuilt from its block program, if it was."""
    notes: tuple[str, ...] = ()
    """Why this result was chosen, and why others were not."""
    comparison: Comparison | None = None
    """Of the original and the result, if a launch was given."""
    proof: Proof | None = None
    """That they agree for all data: in bits, or over the reals under fast numerics."""

    @property
    def changed(self) -> bool:
        return bool(self.rebuilt) or any(decision.retargeted for decision in self.decisions)

    def __str__(self) -> str:
        lines = [f"{self.entry} is rebuilt with Triton: {self.rebuilt}"] * bool(self.rebuilt)
        lines += Outcome([*self.decisions], [*self.assumptions]).account()
        if self.prepared_bytes:
            lines.append(
                f"prepare: pass both kernels a buffer of {self.prepared_bytes} bytes as one more,"
                f" last argument, and run {self.entry}_prepare in one block when the weights change"
            )
        lines += self.notes
        if not self.changed:
            reason = "no GEMM was retargeted" if self.decisions else "it has no GEMM"
            if len(causes := {decision.explanation for decision in self.decisions}) == 1:
                reason += f" ({causes.pop()})"
            lines.append(f"{self.entry} is unchanged: {reason}")
        return "\n".join(lines)


def _retargeted(module: ModuleOp, entry: str | None, options: Options) -> Optimised:
    copy = module.clone()
    kernel = ptx.find_entry(copy, entry)
    name = kernel.symbol
    outcome = retarget(kernel, options)
    decisions, assumptions = tuple(outcome.decisions), tuple(outcome.assumptions)
    return Optimised(copy, name, decisions, assumptions, outcome.prepared_bytes)


def _gain(result: Optimised) -> float:
    assert result.comparison and result.comparison.milliseconds
    return result.comparison.milliseconds[0] / result.comparison.milliseconds[1]


class _Search:
    """Tries both methods on a kernel, and compares each result with it on a launch."""

    def __init__(self, module: ModuleOp, launch: Launch, options: Options, runner: Runner):
        self.module, self.launch, self.options, self.runner = module, launch, options, runner
        self.kernel = ptx.find_entry(module, launch.entry)
        self.exact, self.timed = options.numerics == "exact", runner.device == "cuda"
        self.notes: list[str] = []
        if self.timed:
            self.runner = replace(runner, repeat=runner.repeat or _TIMED_LAUNCHES)
        elif math.prod(launch.grid) > _WHOLE_LAUNCH:
            self.runner = replace(runner, blocks=sample_blocks(launch.grid))

    @cached_property
    def _original(self) -> Run:
        return self.runner.run(self.module, self.launch)

    def compared(self, result: Optimised) -> Optimised:
        original = self._original
        own = self.runner.run(result.module, self.launch) if result.changed else original
        found = compare_outcomes(original, own, self.launch)
        # Only an exact retargeting is meant to reproduce each phase.
        if self.exact and not result.rebuilt:
            found = diagnosed(found, self.module, result.module, self.launch, self.runner)
        return replace(result, comparison=found)

    def _of(self, rebuilt: Rebuilt) -> Optimised:
        name = self.kernel.symbol
        return Optimised(rebuilt.module, name, (), rebuilt.assumptions, 0, rebuilt.description)

    def _rebuilder(self) -> Rebuilder:
        if not has_triton():
            raise NoRebuild(f"it needs: {INSTALL}")
        program = block_program(self.module, self.launch)
        return Rebuilder(self.module, self.launch, program, self.exact)

    def edited(self, source: Path) -> Optimised:
        source.stat()
        try:
            return self.compared(self._of(self._rebuilder().from_file(source)))
        except NoRebuild as reason:
            raise PtxError(f"no drop-in kernel can be made of it: {reason}", str(source)) from None

    def _timed_gain(self, result: Optimised) -> float:
        own = self.runner.run(result.module, self.launch)
        gain = median(self._original.milliseconds) / median(own.milliseconds)
        self.notes.append(f"timed: {gain:.2f} times as fast: {result.rebuilt}")
        return gain

    def _rebuilt(self) -> Optimised | None:
        """Return the best rebuilt kernel if it agrees with the original, or note why not."""
        force = self.options.force
        try:
            if not force:
                check_kernel_pays(self.kernel, math.prod(self.launch.block))
            rebuilder = self._rebuilder()
            rebuilder.check(force)
            if self.timed:
                result = max(map(self._of, rebuilder.all_variants()), key=self._timed_gain)
            else:
                result = self._of(rebuilder.by_rule(force))
            result = self.compared(result)
        except (NoRebuild, PtxError) as reason:
            self.notes.append(f"not rebuilt: {getattr(reason, 'message', reason)}")
            return None
        assert result.comparison is not None
        for buffer in result.comparison.buffers:
            close = buffer.relative_error <= _LARGEST_FAST_ERROR
            if buffer.first_difference is not None and (self.exact or not close):
                self.notes.append(f"not rebuilt: its results differ from the original's: {buffer}")
                return None
        return result

    def _unchanged(self, retargeted: Optimised, reason: str) -> Optimised:
        kept = tuple(replace(x, retargeted=0, explanation=reason) for x in retargeted.decisions)
        return Optimised(self.module.clone(), self.kernel.symbol, kept, (), 0)

    def _choose(self, method: Method) -> Optimised:
        first = method == "rebuild" or (method == "auto" and stages_operands(self.kernel))
        rebuilt = self._rebuilt() if first else None
        if rebuilt and not self.timed:
            if method == "auto":
                self.notes.append("chosen because the kernel streams tiles through shared memory")
            return rebuilt
        retargeted = _retargeted(self.module, self.kernel.symbol, self.options)
        if method == "rebuild":
            retargeted = self._unchanged(retargeted, "not tried")
        if retargeted.changed:
            retargeted = self.compared(retargeted)
            if self.exact and retargeted.comparison and not retargeted.comparison.identical:
                return retargeted
        if method == "auto" and not first and retargeted.decisions:
            if self.timed or not retargeted.changed:
                rebuilt = self._rebuilt()
            else:
                self.notes.append("not rebuilt: retargeting suits a kernel that stages no tiles")
        if not (results := [x for x in (retargeted, rebuilt) if x and x.changed]):
            return self.compared(retargeted)
        if not self.timed:
            return results[0]
        if retargeted.changed:
            self.notes.append(f"timed: {_gain(retargeted):.2f} times as fast: retargeted")
        if _gain(best := max(results, key=_gain)) > 1 or self.options.force:
            return best
        return self.compared(self._unchanged(retargeted, "no result is faster on this card"))

    def _proof(self, result: Optimised) -> Proof | None:
        assert result.comparison is not None
        if not result.changed or (self.exact and not result.comparison.identical):
            return None
        over = "bits" if self.exact else "reals"
        if math.prod(self.launch.grid) > _WHOLE_LAUNCH:
            reason = f"the launch has over {_WHOLE_LAUNCH} blocks; use 'xdsl-ptx prove'"
            return Proof("undecided", over, (reason,))
        runner = replace(self.runner, device="cpu", repeat=0)
        return try_proof(self.module, result.module, self.launch, runner, over)

    def best(self, method: Method) -> Optimised:
        result = self._choose(method)
        return replace(result, notes=tuple(self.notes), proof=self._proof(result))


def optimise(
    module: ModuleOp,
    entry: str | None = None,
    *,
    block: int | Sequence[int] | None = None,
    numerics: Numerics = "exact",
    shared_bytes: int | None = None,
    force: bool = False,
    prepare: bool = False,
    launch: Launch | None = None,
    device: str | Runner = "cpu",
    method: Method = "auto",
    source: str | Path | None = None,
) -> Optimised:
    """
    Makes one kernel faster on sm_90, in a copy of the module; see docs/optimise.md.

    `block` and `shared_bytes` are those of the launch. With a whole `launch` the kernel may be
    rebuilt instead of retargeted, or be built from the Triton file `source`, and the result is
    compared with it on `device`.
    """
    if numerics not in get_args(Numerics):
        raise PtxError(f"the numerics must be 'exact' or 'fast', not '{numerics}'")
    if method not in get_args(Method):
        raise PtxError(f"the method must be 'auto', 'retarget' or 'rebuild', not '{method}'")
    check_shared_bytes(shared_bytes or 0)
    shape = None if block is None else block_shape(block)
    if launch is None:
        if source or method == "rebuild":
            raise PtxError("rebuilding a kernel needs its launch")
        return _retargeted(module, entry, Options(shape, numerics, shared_bytes, force, prepare))
    if prepare:
        raise PtxError("--launch runs one kernel, and so cannot check --prepare")
    if shape not in (None, launch.block):
        raise PtxError("--block differs from the block of the launch file")
    if shared_bytes is not None:
        launch = replace(launch, shared_bytes=shared_bytes)
    launch = replace(launch, entry=ptx.find_entry(module, entry or launch.entry).symbol)
    options = Options(launch.block, numerics, launch.shared_bytes, force)
    search = _Search(module, launch, options, Runner(device) if isinstance(device, str) else device)
    return search.edited(Path(source)) if source else search.best(method)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kernel", help="a .ptx or .mlir file")
    add("-o", "--output", metavar="FILE", help="default: standard output")
    add("--entry", metavar="NAME", help="the kernel, if the file has several")
    add("--block", type=dimensions, metavar="X,Y,Z", help="default: from --launch or .reqntid")
    add(
        "--numerics",
        choices=get_args(Numerics),
        default="exact",
        help="exact (the default) keeps every bit on sm_90; fast multiplies fp8 natively",
    )
    add("--shared-bytes", type=int, metavar="N", help="the launch's dynamic shared memory")
    add("--force", action="store_true", help="also rewrite what is legal but would not pay")
    add("--prepare", action="store_true", help="add a kernel that lays the weights out once")
    add(
        "--method",
        choices=get_args(Method),
        default="auto",
        help="rewrite the GEMMs in place, or decompile the kernel and compile it with Triton",
    )
    add("--with", dest="source", metavar="FILE", help="build this edited Triton file instead")
    add_options(parser, required=False)
    parser.epilog = (
        "With --launch both kernels are run and compared. If exact numerics then differ, nothing is"
        " written and the exit status is 1. An edited file is expected to differ."
    )


def run(args: argparse.Namespace) -> int:
    launch = read_launch(args.launch) if args.launch else None
    if launch is None and (args.repeat or args.device != "cpu"):
        raise PtxError("--device and --repeat need --launch")
    if launch is None and (args.source or args.method == "rebuild"):
        raise PtxError("--with and --method rebuild need --launch")
    if launch and args.block not in (None, launch.block):
        raise PtxError("--block differs from the block of the launch file", args.launch)
    entry = args.entry or (launch and launch.entry)
    original = load_kernel(args.kernel, entry, keep_others=True)
    kernel = ptx.find_entry(original, entry)
    if not (launch or args.block or kernel.signature.data.directive("reqntid")):
        raise ptx.error_at(kernel, "the block's shape is unknown; give --block or --launch")
    with runner_for(args) as runner:
        result = optimise(
            original,
            kernel.symbol,
            block=args.block,
            numerics=args.numerics,
            shared_bytes=args.shared_bytes,
            force=args.force,
            prepare=args.prepare,
            launch=launch,
            device=runner,
            method=args.method,
            source=args.source,
        )
    account = sys.stdout if args.output else sys.stderr
    print(result, file=account, flush=True)
    if result.comparison:
        print(result.comparison, file=account)
        if args.numerics == "exact" and not (args.source or result.comparison.identical):
            return 1
    if result.proof:
        print(result.proof.summary, file=account)
        if args.numerics == "exact" and result.proof.verdict == "different":
            return 1
    write_atomically(args.output, emit(result.module))
    return 0
