from pathlib import Path

import pytest
from xdsl_ptx.tools.cli import main


@pytest.fixture
def command(capsysbinary, monkeypatch):
    """Runs `xdsl-ptx report` in the project's root, and gives its output."""
    monkeypatch.chdir(Path(__file__).parents[2])

    def run(*arguments, status=0):
        assert main(["report", *map(str, arguments)]) == status
        output = capsysbinary.readouterr()
        run.errors = output.err.decode()
        return output.out.decode()

    return run
