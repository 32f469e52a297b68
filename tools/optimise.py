"""`xdsl-ptx optimise`: retarget a kernel's GEMMs to wgmma."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from xdsl.dialects.builtin import ModuleOp

from ..analyses.limits import block_shape, check_shared_bytes
from ..backends.ptx import emit
from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..passes.wgmma import Decision, Numerics, Options, Outcome, retarget
from ..runtime.launch_file import read_launch
from .common import dimensions, load_kernel, write_atomically
from .comparison import compare
from .run_options import add_options, runner_for


@dataclass(frozen=True)
class Optimised:
    """What `optimise` made. `str()` gives the command's account of it."""

    module: ModuleOp
    entry: str
    decisions: tuple[Decision, ...]
    """One for each logical GEMM, in program order."""
    assumptions: tuple[str, ...]
    """What a launch of the result has to satisfy."""
    prepared_bytes: int
    """The size of the weight image if a kernel `<entry>_prepare` was added, or else zero."""

    @property
    def changed(self) -> bool:
        return any(decision.retargeted for decision in self.decisions)

    def __str__(self) -> str:
        lines = Outcome([*self.decisions], [*self.assumptions]).account()
        if self.prepared_bytes:
            lines.append(
                f"prepare: pass both kernels a buffer of {self.prepared_bytes} bytes as one more,"
                f" last argument, and run {self.entry}_prepare in one block when the weights change"
            )
        if not self.changed:
            reason = "no GEMM was retargeted" if self.decisions else "it has no GEMM"
            if len(causes := {decision.explanation for decision in self.decisions}) == 1:
                reason += f" ({causes.pop()})"
            lines.append(f"{self.entry} is unchanged: {reason}")
        return "\n".join(lines)


def optimise(
    module: ModuleOp,
    entry: str | None = None,
    *,
    block: int | Sequence[int] | None = None,
    numerics: Numerics = "exact",
    shared_bytes: int | None = None,
    force: bool = False,
    prepare: bool = False,
) -> Optimised:
    """
    Retargets the GEMMs of one kernel to wgmma, in a copy of the module; see docs/optimise.md.
    `block` and `shared_bytes` are those of the launch.
    """
    if numerics not in get_args(Numerics):
        raise PtxError(f"the numerics must be 'exact' or 'fast', not '{numerics}'")
    check_shared_bytes(shared_bytes or 0)
    shape = None if block is None else block_shape(block)
    copy = module.clone()
    kernel = ptx.find_entry(copy, entry)
    name = kernel.symbol
    outcome = retarget(kernel, Options(shape, numerics, shared_bytes, force, prepare))
    decisions, assumptions = tuple(outcome.decisions), tuple(outcome.assumptions)
    return Optimised(copy, name, decisions, assumptions, outcome.prepared_bytes)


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
    add_options(parser, required=False)
    parser.epilog = (
        "With --launch both kernels are run and compared. If exact numerics then differ, nothing is"
        " written and the exit status is 1."
    )


def run(args: argparse.Namespace) -> int:
    launch = read_launch(args.launch) if args.launch else None
    block, entry, shared_bytes = args.block, args.entry, args.shared_bytes
    if launch is not None:
        if args.prepare:
            raise PtxError("--launch runs one kernel, and so cannot check --prepare")
        if block not in (None, block_shape(launch.block)):
            raise PtxError("--block differs from the block of the launch file", args.launch)
        block, entry = launch.block, entry or launch.entry
        shared_bytes = launch.shared_bytes if shared_bytes is None else shared_bytes
    elif args.repeat or args.device != "cpu":
        raise PtxError("--device and --repeat need --launch")

    original = load_kernel(args.kernel, entry, keep_others=True)
    kernel = ptx.find_entry(original, entry)
    if block is None and kernel.signature.data.directive("reqntid") is None:
        raise ptx.error_at(kernel, "the block's shape is unknown; give --block or --launch")
    result = optimise(
        original,
        kernel.symbol,
        block=block,
        numerics=args.numerics,
        shared_bytes=shared_bytes,
        force=args.force,
        prepare=args.prepare,
    )
    account = sys.stdout if args.output else sys.stderr
    print(result, file=account, flush=True)
    if launch is not None:
        with runner_for(args) as runner:
            comparison = compare(original, result.module, launch, runner)
        # Under fast numerics every phase differs, which says nothing.
        shown = replace(comparison, diagnosis="") if args.numerics == "fast" else comparison
        print(shown, file=account)
        if args.numerics == "exact" and not comparison.identical:
            return 1
    write_atomically(args.output, emit(result.module))
    return 0
