"""Starts the recorder before a program's first line, and then runs the hook that this one hides."""

import atexit
import importlib
import importlib.util
import json
import os
import sys
from typing import Any


def _start(here: str) -> None:
    # The package gets a name of its own, so that nothing which lies beside it joins the path.
    name, path = "_xdsl_ptx_capture", os.path.join(os.path.dirname(here), "__init__.py")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    module: Any = importlib.import_module(f"{name}.recorder")
    recorder = module.Recorder(module.Settings(**json.loads(os.environ["XDSL_PTX_CAPTURE"])))
    recorder.start()
    atexit.register(recorder.stop)


def _main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    try:
        _start(here)
    except Exception as error:
        print(f"xdsl-ptx capture: nothing is recorded in this process: {error}", file=sys.stderr)
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _main()
