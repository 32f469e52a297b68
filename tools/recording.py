"""Turns what `runtime/capture/recorder.py` wrote into PTX, launch files and the card's results."""

import json
import mmap
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from ..dialects import ptx
from ..dialects.diagnostics import PtxError
from ..dialects.ptx.names import demangled, short_name
from ..frontends import binaries, source
from ..frontends.outline import Function, Module, kernels_of, only_kernel, outline
from ..frontends.ptx import lift
from ..runtime.capture.recorder import NOTES
from ..runtime.launch_file import NAME, Launch
from .common import read_text, write_atomically
from .launch_file import parameters_of, used_variables
from .launch_writer import npy_bytes, write_launch
from .recorded_arguments import RecordedArguments

_MOST_STEM, _MOST_NAME = 80, 400


@dataclass(frozen=True)
class CapturedLaunch:
    name: str
    """The kernel's demangled name."""
    launch: Path
    ptx: Path | None
    """None if the program had only machine code."""
    results: Path | None
    """A folder with the buffers that the card changed; None if the kernel did not finish."""
    warnings: tuple[str, ...]


def convert(recording: Path, folder: Path) -> Iterator[CapturedLaunch | str]:
    """Write each recorded launch into `folder` and yield it, or why it is missing."""
    finder = _PtxFinder()
    for path in sorted(recording.glob("*/launch.json"), key=lambda path: int(path.parent.name)):
        record = json.loads(path.read_text())
        try:
            yield _convert(path.parent, record, finder, folder)
        except PtxError as error:
            yield f"{short_name(record['symbol'])}: not recorded, as {error.message}"
    if (recording / NOTES).exists():
        kernels: dict[str, dict[str, None]] = {}
        for line in (recording / NOTES).read_text(encoding="utf-8").splitlines():
            symbol, _, cause = line.partition(": ")
            kernels.setdefault(cause, {})[short_name(symbol)] = None
        for cause, (first, *others) in kernels.items():
            yield f"{first}{f' and {len(others)} more' if others else ''}: {cause}"


def _convert(
    raw: Path, record: dict[str, Any], finder: "_PtxFinder", folder: Path
) -> CapturedLaunch:
    symbol, warnings = record["symbol"], list[str]()
    text = kernel = None
    try:
        text = finder.find([raw / name for name in record["code"]], symbol, record["capability"])
        kernel = None if text is None else ptx.find_entry(lift(text, "its PTX"), symbol)
    except PtxError as error:
        warnings.append(f"its PTX could not be read: {error}")
    if kernel and [2 * p.size for p in kernel.params] != [len(x) for x in record["parameters"]]:
        warnings.append("the PTX that has its name takes other parameters")
        text = kernel = None
    elif text is None and not warnings:
        warnings.append("the program has no PTX for it that this card could run")

    grid, block, cluster = (
        record[key] and tuple(record[key]) for key in ("grid", "block", "cluster")
    )
    names = takewhile(NAME.fullmatch, (name for name, _ in record.get("signature", [])))
    parameters = kernel and parameters_of(kernel, block, [*names])
    given = RecordedArguments(raw, record, parameters)
    warnings += given.warnings
    if kernel and parameters:
        if lines := parameters.loaded_pointers(given.null):
            warnings.append(f"line {lines[0]} loads a pointer, whose memory is not recorded")
        unset = (v.name for v in used_variables(kernel) if not v.initialiser)
        missing = [name for name in unset if name not in given.variables]
        warnings += [
            f"the variable {name} is not recorded, and starts as zeros" for name in missing
        ]
    if not (has_finished := (raw / "finished").exists()):
        warnings.append("it did not finish on the card")
    launch = Launch(
        symbol,
        grid,
        block,
        given.args,
        given.buffers,
        record["shared_bytes"],
        outputs=frozenset(given.results),
        cluster=cluster,
        globals=given.variables,
        names=given.names,
    )

    stem, name = _free_stem(folder, symbol), demangled(symbol).removeprefix("void ")
    header = [name[:_MOST_NAME], f"Recorded on sm_{record['capability']}."]
    header += [f"Warning: {warning}." for warning in warnings]
    path, code, results = (folder / f"{stem}.{suffix}" for suffix in ("toml", "ptx", "card"))
    write_launch(launch, path, header, given.comments)
    if text is not None:
        write_atomically(code, text)
    if has_finished:
        results.mkdir()
        for buffer, array in given.results.items():
            write_atomically(results / f"{buffer}.npy", npy_bytes(array))
    return CapturedLaunch(
        name, path, code if text else None, results if has_finished else None, tuple(warnings)
    )


def _free_stem(folder: Path, symbol: str) -> str:
    """Return a name from the kernel's that no file of `folder` has before its suffix."""
    stem = re.sub(r"\W", "_", short_name(symbol), flags=re.ASCII)[:_MOST_STEM]
    taken = {path.stem for path in folder.iterdir()}
    stems = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(candidate for candidate in stems if candidate not in taken)


class _PtxFinder:
    """Finds kernels in files, and reads each library once."""

    def __init__(self) -> None:
        self._targets: dict[Path, list[str]] = {}
        self._kernels: dict[tuple[Path, str | None], list[tuple[Module, Function]]] = {}

    def find(self, files: list[Path], symbol: str, capability: int) -> str | None:
        """Return the kernel's PTX for the newest target that the card runs, from the first file."""
        for path in files:
            for target in self._targets_in(path, symbol, capability):
                if (path, target) not in self._kernels:
                    text = binaries.dump(path, str(path), target) if target else read_text(path)
                    modules = outline(source.normalised(text), str(path))
                    self._kernels[path, target] = kernels_of(modules)
                for module, kernel in self._kernels[path, target]:
                    if kernel.symbol == symbol:
                        own = module.code[module.start : module.end]
                        return only_kernel(own, str(path), symbol, keep_lines=False)
        return None

    def _targets_in(self, path: Path, symbol: str, capability: int) -> list[str | None]:
        """Return the targets of a binary that are worth reading, or None for a text."""
        if not os.path.isfile(path) or not path.stat().st_size:
            return []
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            if not binaries.binary_kind(data[: binaries.MAGIC_BYTES]):
                return [None]
            # A library registers its kernels by name, even where their code is compressed.
            if data[:4] == b"\x7fELF" and data.find(symbol.encode()) < 0:
                return []
        if path not in self._targets:
            self._targets[path] = binaries.ptx_targets(path)
        return [target for target in reversed(self._targets[path]) if _runs(target, capability)]


def _runs(target: str, capability: int) -> bool:
    number = int(target.removeprefix("sm_").rstrip("af"))
    return number == capability if target.endswith("a") else number <= capability
