"""Parses block programs, and runs the Triton that they print as, compiled, on the emulator."""

import runpy

import numpy as np
import pytest
import xdsl_ptx
from xdsl.parser import Parser
from xdsl_ptx.backends.triton import print_triton
from xdsl_ptx.dialects import tile
from xdsl_ptx.tools.common import context


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")


@pytest.fixture(scope="session")
def parse_program():
    def parse(text):
        module = Parser(context(), text).parse_module()
        module.verify()
        return next(op for op in module.walk() if isinstance(op, tile.ProgramOp))

    return parse


@pytest.fixture
def load_triton(tmp_path):
    def load(program, **options):
        path = tmp_path / "printed.py"
        path.write_text(print_triton(program, **options))
        return runpy.run_path(str(path))

    return load


@pytest.fixture
def run_triton(load_triton):
    """Update the arrays in `args` as the program does. Return the printed module's names."""

    def run(program, args, **options):
        names = load_triton(program, **options)
        built = names["build"]("sm_90")
        scalars = {"i32": np.int32, "fp32": np.float32}
        passed = [scalars.get(t, np.asarray)(args[name]) for name, t in names["ARGUMENTS"].items()]
        xdsl_ptx.launch(
            xdsl_ptx.lift(built.asm["ptx"]),
            "kernel",
            program.signature.data.grid,
            32 * built.metadata.num_warps,
            [*passed, np.uint64(0), np.uint64(0)],
            shared_bytes=built.metadata.shared,
        )
        return names

    return run
