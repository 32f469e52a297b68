"""The oracles that several folders of tests share."""

import io
import re
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl_ptx.tools.common import context

OLDEST_ARCHITECTURE = 75
"""That ptxas still makes code for."""


@pytest.fixture(scope="session")
def machine_code():
    """The code and data sections that ptxas makes of a text, by default for its own target."""
    ptxas = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/ptxas")

    def assemble(text, *options):
        if not any(option.startswith("-arch") for option in options):
            number, suffix = re.search(r"\.target\s+sm_(\d+)([af]?)", text).groups()
            options += (f"-arch=sm_{max(int(number), OLDEST_ARCHITECTURE)}{suffix}",)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.ptx").write_text(text, encoding="utf-8")
            command = [ptxas, *options, "k.ptx", "-o", "k.cubin"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            cubin = ELFFile(io.BytesIO(Path(folder, "k.cubin").read_bytes()))
        return {
            section.name: section.data()
            for section in cubin.iter_sections()
            if section.name.startswith((".text.", ".nv.constant", ".nv.global.init"))
        }

    return assemble


@pytest.fixture(scope="session")
def reparsed():
    """A module after it has been verified, printed as `.mlir` text, parsed and verified again."""

    def through_text(module, generic=False):
        module.verify()
        text = io.StringIO()
        Printer(text, print_generic_format=generic).print_op(module)
        module = Parser(context(), text.getvalue()).parse_module()
        module.verify()
        return module

    return through_text
