"""`xdsl-ptx examples`: copies out the examples, which are installed with the package."""

import argparse
from pathlib import Path

from ..dialects.diagnostics import PtxError
from .common import write_atomically

EXAMPLES = Path(__file__).parents[1] / "examples"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="it is made if it is missing")
    parser.add_argument("--force", action="store_true", help="overwrite files that differ")


def _is_built(name: Path) -> bool:
    return any(part in ("__pycache__", "build") or ".egg-info" in part for part in name.parts)


def run(args: argparse.Namespace) -> int:
    names = sorted(path.relative_to(EXAMPLES) for path in EXAMPLES.rglob("*") if path.is_file())
    files = {args.folder / n: (EXAMPLES / n).read_bytes() for n in names if not _is_built(n)}
    if args.folder.exists() and not args.folder.is_dir():
        raise PtxError("this is not a folder", str(args.folder))
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content and not args.force:
            raise PtxError("this file exists and differs; --force overwrites it", str(path))
    for path, content in files.items():
        write_atomically(path, content)
    print(f"copied {len(files)} files to {args.folder}")
    return 0
