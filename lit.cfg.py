# ruff: noqa: F821
import os
import sys
from pathlib import Path

import lit.formats

root = Path(__file__).parent

config.name = "xdsl-ptx"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".ptx"]
config.excludes = ["Inputs"]
config.test_source_root = str(root)
config.test_exec_root = str(root / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.substitutions += [
    ("PTX_ROUNDTRIP", "xdsl-opt %s | xdsl-opt --print-op-generic | xdsl-opt -t ptx"),
    ("%examples", str(root / "examples")),
    ("%kernels", str(root / "test" / "kernels" / "ptx")),
]
