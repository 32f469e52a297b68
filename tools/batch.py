"""One job over many files: on all cores, with progress on a terminal, and on past a bad file."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from itertools import repeat
from pathlib import Path
from typing import Generic, TypeVar

from ..dialects.diagnostics import PtxError

T = TypeVar("T")


class Batch(Generic[T]):
    """
    Yields `(path, job(path))` in the order of `paths`, in which a folder stands for the `.ptx`
    files under it. A file that fails gets its message on standard error and counts in `failures`.
    `job` and its results must be picklable.
    """

    def __init__(self, job: Callable[[Path], T], paths: Iterable[str | Path]):
        self.job = job
        self.files: list[Path] = []
        self.failures = 0
        for path in map(Path, paths):
            found = _files_under(path) if path.is_dir() else [path]
            if not found:
                self.fail(PtxError("the folder holds no .ptx file", str(path)))
            self.files += found
        self.files = list(dict.fromkeys(self.files))

    def __iter__(self) -> Iterator[tuple[Path, T]]:
        with closing(_outcomes(self.job, self.files)) as outcomes:
            for done, path in enumerate(self.files):
                self._show(f"{done} of {len(self.files)} files")
                try:
                    outcome = next(outcomes)
                finally:
                    self._show("")
                if isinstance(outcome, PtxError):
                    self.fail(outcome)
                else:
                    yield path, outcome

    def fail(self, error: PtxError) -> None:
        self.failures += 1
        print(error, file=sys.stderr)

    def _show(self, progress: str) -> None:
        if len(self.files) > 1 and sys.stderr.isatty():
            sys.stdout.flush()
            print(f"\r\x1b[K{progress}", end="", file=sys.stderr, flush=True)


def _files_under(folder: Path) -> list[Path]:
    return sorted(p for p in folder.rglob("*") if p.suffix.lower() == ".ptx" and not p.is_dir())


def _attempt(job: Callable[[Path], T], path: Path) -> T | PtxError:
    try:
        return job(path)
    except PtxError as error:
        return PtxError(error.message, error.file or str(path), error.line, error.column)
    except OSError as error:
        return PtxError(error.strerror or str(error), str(error.filename or path))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        # Not its text: spelling a piece of IR in it can take longer than the job.
        place = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        advice = "run this file alone with PYTHONDEVMODE=1 for a traceback"
        return PtxError(f"a fault in xdsl-ptx itself: {fault}; {advice}", str(path))


def _outcomes(job: Callable[[Path], T], files: Sequence[Path]) -> Generator[T | PtxError]:
    if len(files) == 1:
        yield _attempt(job, files[0])
        return
    done = 0
    while done < len(files):
        try:
            for outcome in _in_workers(job, files[done:]):
                done += 1
                yield outcome
        except BrokenExecutor:
            # A worker was killed, and the pool does not say over which file: try the next alone.
            try:
                yield from _in_workers(job, files[done : done + 1])
            except BrokenExecutor:
                yield PtxError("its process was killed; out of memory?", str(files[done]))
            done += 1


def _in_workers(job: Callable[[Path], T], files: Sequence[Path]) -> Iterator[T | PtxError]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # Ctrl-C ends a worker at once and in silence.
    pool = ProcessPoolExecutor(
        min(cores, len(files)), initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        yield from pool.map(_attempt, repeat(job), files)
    finally:
        pool.shutdown(cancel_futures=True)
