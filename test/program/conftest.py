"""Parses block programs, and runs the NumPy that they print as."""

from pathlib import Path

import pytest
from xdsl.parser import Parser
from xdsl_ptx.backends.numpy import print_numpy
from xdsl_ptx.dialects import tile
from xdsl_ptx.tools.common import context

INPUTS = Path(__file__).parents[1] / "filecheck" / "program" / "Inputs"


@pytest.fixture(scope="session")
def parse_program():
    """The block program in a text, or in the file of that name among the inputs."""

    def parse(source):
        text = source if "tile.program" in source else (INPUTS / f"{source}.mlir").read_text()
        module = Parser(context(), text).parse_module()
        module.verify()
        return next(op for op in module.walk() if isinstance(op, tile.ProgramOp))

    return parse


@pytest.fixture(scope="session")
def run_numpy():
    def run(program, args, grid=None):
        names = {}
        exec(print_numpy(program), names)
        names["run"](args, grid or program.signature.data.grid)
        return args

    return run
