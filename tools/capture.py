"""`xdsl-ptx capture`, and the context manager of that name."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from ..dialects.diagnostics import PtxError
from ..runtime.capture import startup
from ..runtime.capture.driver import CaptureError
from ..runtime.capture.recorder import Recorder, Settings
from .recording import CapturedLaunch, convert
from .run_options import positive

MAX_LAUNCHES, MAX_BYTES = 32, 256 << 20


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,18}) ?([KMG]?)(?:i?B)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"expected a size such as 64M or 2G, found '{text}'")
    return int(match[1]) << 10 * ("", "K", "M", "G").index(match[2].upper())


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -o FOLDER [options] -- python program.py"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument(
        "--kernel", default="", metavar="REGEX", help="only kernels whose name has a match"
    )
    for option, kind, default, text in (
        ("--skip", int, 0, "launches of each kernel to pass over first"),
        ("--per-kernel", positive, 1, "launches of each kernel to record"),
        ("--max-launches", positive, MAX_LAUNCHES, "launches to record in all"),
    ):
        parser.add_argument(
            option, type=kind, default=default, metavar="N", help=f"{text} (default: {default})"
        )
    parser.add_argument(
        "--max-bytes",
        type=_size,
        default=MAX_BYTES,
        metavar="SIZE",
        help=f"input data to record in all (default: {MAX_BYTES >> 20}M)",
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the command to run")


@contextmanager
def _recording(folder: Path, kernel: str, *limits: int) -> Generator[Settings]:
    """Check the settings, and make a place for the recording on the disk of `folder`."""
    skip, per_kernel, max_launches, max_bytes = limits
    try:
        re.compile(kernel)
    except re.error as error:
        raise PtxError(f"'{kernel}' is no regular expression: {error}") from None
    if min(skip, max_bytes) < 0 or min(per_kernel, max_launches) < 1:
        raise PtxError("no limit may be negative, and at least one launch must be allowed")
    if folder.exists() and not folder.is_dir():
        raise PtxError("the output must be a folder", str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.absolute(), prefix=".recording-") as raw:
        wheels = [sysconfig.get_path("purelib")]
        yield Settings(raw, kernel, skip, per_kernel, max_launches, max_bytes, wheels)


@contextmanager
def capture(
    folder: str | Path,
    kernel: str = "",
    *,
    skip: int = 0,
    per_kernel: int = 1,
    max_launches: int = MAX_LAUNCHES,
    max_bytes: int = MAX_BYTES,
) -> Generator[list[CapturedLaunch]]:
    """Record this process's launches into `folder`. The list is filled when the block ends."""
    folder, captured = Path(folder).absolute(), list[CapturedLaunch]()
    with _recording(folder, kernel, skip, per_kernel, max_launches, max_bytes) as settings:
        recorder = Recorder(settings)
        try:
            recorder.start()
        except CaptureError as error:
            raise PtxError(str(error)) from None
        try:
            yield captured
        finally:
            recorder.stop()
            for result in convert(Path(settings.folder), folder):
                if isinstance(result, str):
                    warnings.warn(result, stacklevel=3)
                else:
                    captured.append(result)


def run(args: argparse.Namespace) -> int:
    command = args.program[args.program[:1] == ["--"] :]
    if not command:
        raise PtxError("give the program after --, as in: capture -o FOLDER -- python program.py")
    limits = args.skip, args.per_kernel, args.max_launches, args.max_bytes
    with _recording(args.output, args.kernel, *limits) as settings:
        status, is_empty = run_recorded(command, settings), True
        for result in convert(Path(settings.folder), args.output):
            print(_account(result), file=sys.stderr, flush=True)
            is_empty = False
    if is_empty:
        which = f" that matches '{args.kernel}'" if args.kernel else ""
        print(f"warning: no Python process was seen to launch a kernel{which}", file=sys.stderr)
    return status


def run_recorded(command: Sequence[str], settings: Settings) -> int:
    """Run a command with a recorder in each Python process, and return a shell's status for it."""
    path = filter(None, (*startup.__path__, os.environ.get("PYTHONPATH")))
    added = {"PYTHONPATH": os.pathsep.join(path), "XDSL_PTX_CAPTURE": json.dumps(asdict(settings))}
    with subprocess.Popen(command, env=os.environ | added, close_fds=False) as process:
        # Ctrl-C reaches the program by itself. What it had launched until then is still wanted.
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        terminate = signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
        status = process.wait()
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
    return status if status >= 0 else 128 - status


def _account(result: CapturedLaunch | str) -> str:
    if isinstance(result, str):
        return f"warning: {result}"
    line = f"{result.launch}: recorded" + (f", with {result.ptx.name}" if result.ptx else "")
    return "\n".join([line, *(f"  warning: {warning}" for warning in result.warnings)])
