"""What the commands that run kernels share: their options, and a progress line."""

import argparse
import re
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager

from ..dialects.diagnostics import PtxError
from ..runtime.emulator.emulate import MAX_STEPS
from .runner import DEVICES, Runner

_QUIET_SECONDS = 2.0
_MAX_CHOSEN_BLOCKS = 1 << 16


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, found '{text}'")
    return int(text)


def block_list(text: str) -> list[int]:
    """Parse numbers and inclusive ranges, such as `0,5,8-11`."""
    blocks: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,19})(?:-(\d{1,19}))?\s*", item)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(f"expected blocks such as 0,5,8-11, found '{text}'")
        first, last = int(match[1]), int(match[2] or match[1])
        if len(blocks) + last - first >= _MAX_CHOSEN_BLOCKS:
            raise argparse.ArgumentTypeError(f"at most {_MAX_CHOSEN_BLOCKS} blocks can be chosen")
        blocks += range(first, last + 1)
    return blocks


def add_options(
    parser: argparse.ArgumentParser, required: bool = True, blocks: bool = False, cards: bool = True
) -> None:
    """Add the options that `runner_for` reads. With `blocks`, they include `--blocks`."""
    parser.add_argument(
        "--launch", required=required, metavar="FILE", help="the launch file (TOML)"
    )
    parser.set_defaults(device="cpu", repeat=0, blocks=None)
    if cards:
        parser.add_argument("--device", choices=DEVICES, default="cpu", help="default: cpu")
        parser.add_argument(
            "--repeat", type=positive, metavar="N", help="time N more launches on the card"
        )
    emulator = parser.add_argument_group("the emulator")
    if blocks:
        emulator.add_argument(
            "--blocks",
            type=block_list,
            metavar="LIST",
            help="run only these blocks, numbered from 0 with x fastest, such as 0,5,8-11",
        )
    emulator.add_argument(
        "--max-steps",
        type=positive,
        default=MAX_STEPS,
        metavar="N",
        help=f"instructions that a batch of blocks may take (default: {MAX_STEPS})",
    )
    emulator.add_argument("--allow-races", action="store_true", help="do not look for races")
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
        self.show(f"emulating: {done} of {total} blocks done")

    def show(self, doing: str) -> None:
        now = time.monotonic()
        if now >= self.due:
            self.due, self.shown = now + (0.2 if self.terminal else 10), True
            text = f"{doing}, {now - self.started:.0f} s"
            sys.stderr.write(f"\r{text}\x1b[K" if self.terminal else f"{text}\n")
            sys.stderr.flush()

    def close(self) -> None:
        if self.shown and self.terminal:
            sys.stderr.write("\r\x1b[K")


@contextmanager
def stages(first: str) -> Generator[Callable[[str], None]]:
    """Show progress for work that cannot count its steps. Yield a function to name each stage."""
    names, done, progress = [first], threading.Event(), Progress()

    def tick() -> None:
        while not done.wait(0.2):
            progress.show(names[-1])

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield names.append
    finally:
        done.set()
        ticker.join()
        progress.close()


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
            blocks=args.blocks,
        )
    finally:
        progress.close()
