from pathlib import Path

import pytest
from xdsl_ptx.backends.report.descriptor import Report
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.common import load
from xdsl_ptx.tools.report import describe_launch, describe_module

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def enc4():
    kernels = describe_module(load(ROOT / "examples" / "enc4.ptx"), block=(32, 1, 8))
    return Report(schema=1, kernels=kernels)


@pytest.fixture(scope="session")
def launched():
    """An attention kernel's descriptor, with the program of its launch."""
    path = ROOT / "test" / "kernels" / "ptx" / "tl_flash_mma.ptx"
    (kernel,) = describe_launch(load(path), read_launch(path.with_suffix(".toml")))
    return kernel


@pytest.fixture
def command(capsysbinary, monkeypatch):
    """Runs `xdsl-ptx report` in the project's root, and gives its output."""
    monkeypatch.chdir(ROOT)

    def run(*arguments, status=0):
        assert main(["report", *map(str, arguments)]) == status
        output = capsysbinary.readouterr()
        run.errors = output.err.decode()
        return output.out.decode()

    return run
