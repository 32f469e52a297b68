"""What the commands that run kernels share: their options, and a progress line."""

import argparse
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager

from ..dialects.diagnostics import PtxError
from ..runtime.emulator.emulate import MAX_STEPS
from .runner import DEVICES, Runner

_QUIET_SECONDS = 2.0


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, found '{text}'")
    return int(text)


def add_options(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--launch", required=required, metavar="FILE", help="the launch file (TOML)"
    )
    parser.add_argument("--device", choices=DEVICES, default="cpu", help="default: cpu")
    parser.add_argument(
        "--repeat", type=positive, default=0, metavar="N", help="time N more launches on the card"
    )
    emulator = parser.add_argument_group("the emulator")
    emulator.add_argument(
        "--max-steps",
        type=positive,
        default=MAX_STEPS,
        metavar="N",
        help=f"instructions that a batch of blocks may take (default: {MAX_STEPS})",
    )
    emulator.add_argument(
        "--allow-races", action="store_true", help="do not look for shared-memory races"
    )
    emulator.add_argument(
        "--allow-out-of-bounds",
        action="store_true",
        help="let stray global loads give zero, and drop stray global stores",
    )


class Progress:
    """Silent for short runs; then one line on a terminal, or a line now and then in a log."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.due = self.started + _QUIET_SECONDS
        self.terminal = sys.stderr.isatty()
        self.shown = False

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now >= self.due:
            self.due, self.shown = now + (0.2 if self.terminal else 10), True
            text = f"emulating: {done} of {total} blocks done, {now - self.started:.0f} s"
            sys.stderr.write(f"\r{text}\x1b[K" if self.terminal else f"{text}\n")
            sys.stderr.flush()

    def close(self) -> None:
        if self.shown and self.terminal:
            sys.stderr.write("\r\x1b[K")


@contextmanager
def runner_for(args: argparse.Namespace) -> Generator[Runner]:
    if args.repeat and args.device != "cuda":
        raise PtxError("--repeat times a card, and needs --device cuda")
    progress = Progress()
    try:
        yield Runner(
            args.device,
            args.repeat,
            args.max_steps,
            check_races=not args.allow_races,
            check_bounds=not args.allow_out_of_bounds,
            progress=progress,
        )
    finally:
        progress.close()
