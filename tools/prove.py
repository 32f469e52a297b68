"""`xdsl-ptx prove`, and the Python call of the same name; see docs/prove.md."""

import argparse
import math
import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from xdsl.dialects.builtin import ModuleOp

from ..dialects.diagnostics import PtxError
from ..runtime.emulator.emulate import MAX_STEPS
from ..runtime.launch_file import Launch, read_launch
from .common import load_kernel, lowered
from .comparison import bits_of
from .proving.prover import Prover
from .proving.subjects import MOST_ELEMENTS, Over, pair
from .proving.verdict import Proof
from .run_options import add_options, runner_for, stages
from .runner import Runner

__all__ = ["Proof", "prove", "try_proof"]

SEARCH_SECONDS = 30.0
_STATUS = {"equal": 0, "different": 1, "undecided": 3}
_MOST_THREADS_UNASKED = 1 << 15


def _quiet(stage: str) -> None:
    pass


def prove(
    first: ModuleOp,
    second: ModuleOp,
    launch: Launch | str | Path,
    launch_b: Launch | str | Path | None = None,
    over: Over = "bits",
    *,
    blocks: Sequence[int] | None = None,
    max_steps: int = MAX_STEPS,
    allow_races: bool = False,
    allow_out_of_bounds: bool = False,
) -> Proof:
    """
    Decide whether two kernels agree for all data, at the sizes and scalars of their launches. A
    kernel that faults on its launch is a `PtxError`.
    """
    if over not in get_args(Over):
        raise PtxError(f"a proof is over 'bits' or 'reals', not '{over}'")
    launch = launch if isinstance(launch, Launch) else read_launch(launch)
    launch_b = read_launch(launch_b) if isinstance(launch_b, str | Path) else launch_b
    runner = Runner("cpu", 0, max_steps, not allow_races, not allow_out_of_bounds, blocks=blocks)
    subjects = pair(lowered(first), lowered(second), launch, launch_b, over)
    return Prover(subjects, runner, _quiet, SEARCH_SECONDS).run()


def try_proof(
    first: ModuleOp,
    second: ModuleOp,
    launch: Launch,
    runner: Runner,
    over: Over = "bits",
) -> Proof:
    """Prove what another command has made, unless that would take long or the emulator cannot."""
    blocks = math.prod(launch.grid) if runner.blocks is None else len(runner.blocks)
    if blocks * math.prod(launch.block) > _MOST_THREADS_UNASKED:
        reason = f"the launch has over {_MOST_THREADS_UNASKED} threads; use 'xdsl-ptx prove'"
        return Proof("undecided", over, (reason,))
    try:
        subjects = pair(lowered(first), lowered(second), launch, None, over)
        seconds = SEARCH_SECONDS / 10
        return Prover(subjects, runner, _quiet, seconds, MOST_ELEMENTS).run()
    except PtxError as error:
        return Proof("undecided", over, (f"the emulator stops: {error.message}",))


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", help="a .ptx or .mlir file")
    add("second", help="the file to compare it with")
    add("--launch-b", metavar="FILE", help="the second kernel's launch file, if it has its own")
    add("--over", choices=get_args(Over), default="bits", help="default: bits")
    add(
        "-o",
        "--witness",
        metavar="FILE",
        help="the launch file for an input on which they differ; default: in a temporary folder",
    )
    add_options(parser, blocks=True)
    parser.epilog = (
        "The exit status is 0 if they are equal, 1 if they are different, 2 after an error, and 3 "
        "if neither could be shown."
    )


def _on_card(modules: Sequence[ModuleOp], launches: Sequence[Launch], runner: Runner) -> list[str]:
    """Run both kernels on a card, and say whether their bytes are the same there."""
    a, b = (
        replace(runner, blocks=None).run(module, launch)
        for module, launch in zip(modules, launches, strict=True)
    )
    shared = [name for name in a.buffers if name in b.buffers]
    differing = [x for x in shared if (bits_of(a.buffers[x]) != bits_of(b.buffers[x])).any()]
    found = f"different bytes in {', '.join(differing)}" if differing else "the same bytes"
    times = [
        f"{sorted(x.milliseconds)[len(x.milliseconds) // 2]:.4f} ms"
        for x in (a, b)
        if x.milliseconds
    ]
    return [
        f"on the card, this input gives {found}",
        *[f"time: {' against '.join(times)}"] * bool(times),
    ]


def _witness_paths(args: argparse.Namespace, needs_two: bool) -> list[Path]:
    path = Path(args.witness or Path(tempfile.mkdtemp(prefix="xdsl-ptx-"), "witness.toml"))
    return [path, *[path.with_stem(f"{path.stem}_b")] * needs_two]


def run(args: argparse.Namespace) -> int:
    if args.witness:
        given = {
            Path(x).resolve() for x in (args.first, args.second, args.launch, args.launch_b) if x
        }
        if not Path(args.witness).suffix:
            raise PtxError("a launch file's name needs a suffix, such as .toml", args.witness)
        if any(path.resolve() in given for path in _witness_paths(args, True)):
            raise PtxError("the witness would overwrite an input", args.witness)
    with stages("reading") as stage, runner_for(args) as runner:
        launch = read_launch(args.launch)
        launch_b = read_launch(args.launch_b) if args.launch_b else None
        modules = [
            load_kernel(args.first, launch.entry),
            _load_second(args.second, launch, launch_b),
        ]
        subjects = pair(modules[0], modules[1], launch, launch_b, args.over)
        proof = Prover(subjects, runner, stage, SEARCH_SECONDS).run(sys.platform == "linux")
        witness, lines = proof.witness, [str(proof)]
        launches = [witness.launch, witness.launch_b] if witness else [x.launch for x in subjects]
        if witness:
            alike = (launches[0].entry, launches[0].globals) == (
                launches[1].entry,
                launches[1].globals,
            )
            paths = _witness_paths(args, launch_b is not None or not alike)
            witness.save(*paths)
            lines.append(f"input: {' and '.join(shlex.quote(str(path)) for path in paths)}")
        if runner.device == "cuda":
            stage("running on the card")
            lines += _on_card(modules, launches, runner)
    print(*lines, sep="\n")
    return _STATUS[proof.verdict]


def _load_second(path: str, launch: Launch, launch_b: Launch | None) -> ModuleOp:
    """With no launch of its own, the second file's only kernel may have any name."""
    try:
        return load_kernel(path, (launch_b or launch).entry)
    except PtxError:
        if launch_b is not None or launch.entry is None:
            raise
        return load_kernel(path, None)
