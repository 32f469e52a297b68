"""`xdsl-ptx check`, and the Python call of the same name: likely bugs. See docs/checks.md."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..analyses.checks.finding import Finding
from ..analyses.checks.run import merged_findings
from ..analyses.limits import block_shape
from ..analyses.symbolic.thread_block import Shape
from ..dialects import ptx
from ..dialects.bulk import collector_paused
from ..dialects.diagnostics import PtxError
from ..frontends.ptx import lift
from ..passes.cleanup.inline import inline_calls
from ..runtime.launch_file import Launch, as_launch
from ..runtime.sanitizer.sanitizer import sanitize
from .batch import Batch
from .cli import BAD_INPUT
from .common import dimensions, load, load_kernel, lowered
from .recognition import recognise_functions
from .run_options import add_options, runner_for
from .runner import Runner


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="PTX or .mlir files, or folders")
    parser.add_argument("--entry", help="check only this kernel")
    parser.add_argument(
        "--block", type=dimensions, metavar="X,Y,Z", help="the block's shape, if the PTX lacks it"
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    add_options(parser, required=False, blocks=True, cards=False)


class _Checked(NamedTuple):
    findings: list[Finding]
    error: PtxError | None = None
    """Why the sanitizer has not run the kernel to its end, unless that is the kernel's fault."""


def check(
    source: str | ModuleOp,
    launch: Launch | str | Path | None = None,
    *,
    entry: str | None = None,
    block: int | Sequence[int] | None = None,
) -> list[dict[str, Any]]:
    """
    Return the findings in PTX text or in a module, which stays unchanged, as they are in JSON.
    With a launch or its file, the kernel also runs under the sanitizer.
    """
    module = lift(source) if isinstance(source, str) else source
    shape = None if block is None else block_shape(block)
    if launch is None:
        return [asdict(finding) for finding in _static_findings(module, entry, shape)]
    findings, error = _check_launch(module, _for_kernel(launch, entry, shape), Runner())
    if error:
        raise error
    return [asdict(finding) for finding in findings]


@collector_paused()
def _static_findings(module: ModuleOp, entry: str | None, block: Shape | None) -> list[Finding]:
    def choose(module: ModuleOp) -> list[ptx.FuncOp]:
        return ptx.functions_in(module) if entry is None else [ptx.find_entry(module, entry)]

    functions = recognise_functions(module, choose, block)
    # A fault in a called function is found there and again wherever it is inlined.
    return list(dict.fromkeys(found for function in functions for found in function.findings()))


def _for_kernel(given: Launch | str | Path, entry: str | None, block: Shape | None) -> Launch:
    """Return the launch with the chosen kernel. The options must not contradict it."""
    launch = as_launch(given, block=block)
    if entry and launch.entry not in (None, entry):
        raise PtxError(f"the launch is for the kernel '{launch.entry}', not '{entry}'")
    return as_launch(launch, entry)


def _check_launch(module: ModuleOp, launch: Launch, runner: Runner) -> _Checked:
    entry = ptx.find_entry(module, launch.entry).symbol
    plain = lowered(module)
    kernel = ptx.find_entry(plain, entry)
    if any(isinstance(op, ptx.InstructionOp) and op.opcode == "call" for op in kernel.operations()):
        plain = plain.clone()
        inline_calls(kernel := ptx.find_entry(plain, entry))
    found, error = sanitize(partial(runner.run, plain, launch), runner.check_races)
    # What the run has shown need not be guessed at as well.
    shown = {(finding.kind, finding.line) for finding in found}
    static = _static_findings(module, entry, launch.block)
    static = [finding for finding in static if (finding.kind, finding.line) not in shown]
    findings = sorted([*static, *merged_findings(kernel, found)], key=lambda f: f.line)
    return _Checked(findings, error)


def _check_file(args: argparse.Namespace, path: Path) -> _Checked:
    if args.launch is None:
        with collector_paused():
            module = load(path, args.entry, keep_tiles=True)
        return _Checked(_static_findings(module, args.entry, args.block))
    launch = _for_kernel(args.launch, args.entry, args.block)
    with runner_for(args) as runner:
        return _check_launch(load_kernel(path, launch.entry, keep_tiles=True), launch, runner)


def run(args: argparse.Namespace) -> int:
    if args.launch is None and (args.blocks or args.allow_races or args.allow_out_of_bounds):
        raise PtxError("the options of the emulator need --launch")
    batch = Batch(partial(_check_file, args), args.files)
    records: list[dict[str, Any]] = []
    for path, (findings, error) in batch:
        for finding in findings:
            records.append({"file": str(path), **asdict(finding)})
            if args.format == "text":
                print(f"{path}:{finding.line}: {finding.severity}: {finding}")
        if error:
            batch.fail(error)
    if args.format == "json":
        print(json.dumps({"schema": 1, "findings": records}, indent=2))
    if args.blocks and not batch.failures:
        print("note: only the chosen blocks and their clusters ran", file=sys.stderr)
    failed = any(args.strict or record["severity"] == "error" for record in records)
    return BAD_INPUT if batch.failures else int(failed)
