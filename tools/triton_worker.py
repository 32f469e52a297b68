"""
Compiles a Triton file for sm_90a: `python -m xdsl_ptx.tools.triton_worker FILE OPTIONS RESULT`.

It is a process of its own because a failing Triton may abort, hang or fill the terminal, and so
that several variants can be compiled at once. The options and the result are JSON.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

NEEDED = ("kernel", "build", "ARGUMENTS", "DIVISORS")


def _compile(path: str, options: dict[str, int], cubin: Path) -> dict[str, Any]:
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    triton: Any = import_module("triton")
    names = runpy.run_path(path)
    if missing := [name for name in NEEDED if name not in names]:
        return {"error": f"it lacks {missing[0]}, which `decompile --to triton` writes", "line": 0}
    built = names["build"]("sm_90", **options)
    if built.metadata.global_scratch_size or built.metadata.num_ctas != 1:
        return {"error": "a drop-in kernel can have no scratch buffer or cluster", "line": 0}
    cubin.write_bytes(built.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
    usage = dict(re.findall(r"\b(REG|STACK):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "ptx": built.asm["ptx"],
        "shared_bytes": built.metadata.shared,
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]),
        "types": names["ARGUMENTS"],
        "divisors": names["DIVISORS"],
    }


def _failure(error: BaseException, path: str) -> dict[str, Any]:
    """Describe the innermost cause, with its line in the file."""
    frames = traceback.extract_tb(error.__traceback__)
    line = next((frame.lineno for frame in frames if frame.filename == path), 0)
    message, cause = "", error
    while cause:
        message = getattr(cause, "error_message", None) or f"{type(cause).__name__}: {cause}"
        node, source = getattr(cause, "node", None), getattr(cause, "src", None)
        if isinstance(cause, SyntaxError):
            line, message = cause.lineno, cause.msg
        elif source and hasattr(node, "lineno"):
            # Triton counts from the start of the function.
            before, found, _ = Path(path).read_text().partition(source.splitlines()[0])
            line = before.count("\n") + getattr(node, "lineno", 0) if found else line
        cause = cause.__cause__
    return {"error": message.strip().partition("\n")[0], "line": line}


def main(path: str, options: str, result: str) -> None:
    try:
        found = _compile(path, json.loads(options), Path(result).with_suffix(".cubin"))
    except Exception as error:
        found = _failure(error, path)
    Path(result).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
