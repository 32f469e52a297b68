"""Each construct of PTX, through `.mlir` text and back, makes the machine code it made before."""

from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl_ptx.tools.common import context

HERE = Path(__file__).parent
FILES = sorted([*HERE.glob("constructs/*.ptx"), *HERE.glob("../cases/*.ptx")])
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


@each_file
def test_machine_code_is_identical(path, machine_code, reparsed):
    module = xdsl_ptx.lift(path.read_text())
    emitted = xdsl_ptx.emit(reparsed(module))
    assert emitted == xdsl_ptx.emit(reparsed(module, generic=True))
    assert machine_code(emitted) == machine_code(path.read_text())


@each_file
def test_code_without_dead_ops_or_name_hints_assembles(path, machine_code):
    module = xdsl_ptx.lift(path.read_text())
    DeadCodeElimination().apply(context(), module)
    for op in module.walk():
        for value in (*op.results, *(op.parent.args if op.parent else ())):
            value.name_hint = None
    module.verify()
    assert any(name.startswith(".text.") for name in machine_code(xdsl_ptx.emit(module)))
