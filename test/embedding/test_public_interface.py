"""
The public names and their signatures, which later releases must keep. After adding to them, run
this file as a script to rewrite public_interface.txt; a line may only gain optional parameters.
"""

import argparse
import dataclasses
import inspect
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.ir import Dialect
from xdsl_ptx.passes.wgmma import Decision
from xdsl_ptx.tools.cli import COMMANDS, main
from xdsl_ptx.tools.cut import Cut
from xdsl_ptx.tools.decompile import Decompiled
from xdsl_ptx.tools.optimise import Optimised
from xdsl_ptx.tools.proving.verdict import Proof
from xdsl_ptx.tools.proving.witness import Witness
from xdsl_ptx.tools.recording import CapturedLaunch
from xdsl_ptx.tools.splicing import Spliced
from xdsl_ptx.universe import UNIVERSE

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("public_interface.txt")
KERNEL = ROOT / "test" / "kernels" / "ptx" / "cu_relu_in_pack.ptx"


def spelled(value):
    if isinstance(value, Dialect):
        return f" is the dialect {value.name}"
    signature = inspect.signature(value)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))


def options_of(command):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"xdsl_ptx.tools.{command.replace('-', '_')}").configure(parser)
    return sorted(option for action in parser._actions for option in action.option_strings)


def interface():
    lines = [name + spelled(getattr(xdsl_ptx, name)) for name in xdsl_ptx.__all__]
    for result in (Cut, Spliced, Optimised, Decision, CapturedLaunch, Decompiled, Proof, Witness):
        fields = " ".join(field.name for field in dataclasses.fields(result))
        lines.append(f"result {result.__name__}: {fields}")
    lines += [f"pass {name}: {load().__name__}" for name, load in UNIVERSE.all_passes.items()]
    lines += [f"command {name}: {' '.join(options_of(name))}" for name in COMMANDS]
    return lines


def test_the_interface_is_as_pinned():
    assert interface() == PINNED.read_text().splitlines()


def test_only_the_listed_names_are_exported():
    assert sorted(name for names in xdsl_ptx._EXPORTS.values() for name in names) == dir(xdsl_ptx)
    with pytest.raises(ImportError):
        from xdsl_ptx import raise_function  # noqa: F401


def test_the_manual_names_all_of_it():
    embedding = (ROOT / "docs" / "embedding.md").read_text()
    assert [name for name in xdsl_ptx.__all__ if not re.search(f"`{name}[`(]", embedding)] == []
    commands = (ROOT / "docs" / "commands.md").read_text()
    wanted = [*(f"`xdsl-ptx {name}" for name in COMMANDS), *map("`{}`".format, UNIVERSE.all_passes)]
    assert [name for name in wanted if name not in commands] == []


def test_the_manuals_python_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"```python\n(.*?)```", Path("docs/embedding.md").read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {"__name__": __name__})


def test_being_installed_imports_nothing_but_the_entry_point():
    program = """
import importlib.metadata, sys, xdsl.xdsl_opt_main
point = importlib.metadata.distribution("xdsl-ptx").entry_points["xdsl_ptx"]
before = set(sys.modules)
point.load()
print(*sorted(set(sys.modules) - before))
"""
    imported = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert imported.split() == ["xdsl_ptx", "xdsl_ptx.universe"]


def test_lift_takes_bytes_as_they_are_saved():
    text = KERNEL.read_text()
    saved = b"\xef\xbb\xbf// \xe9" + text.replace("\n", "\r\n").encode() + b"\0"
    assert str(xdsl_ptx.lift(saved)) == str(xdsl_ptx.lift(text))
    with pytest.raises(xdsl_ptx.PtxError, match=r"^k\.cubin:1:1: error: .* a cubin"):
        xdsl_ptx.lift(b"\x7fELF\x02\x01", "k.cubin")


def test_the_version_is_the_projects(capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.startswith(f"xdsl-ptx {version} ")


def test_commands_read_mlir_that_holds_other_dialects(tmp_path, capsys):
    module = str(xdsl_ptx.lift(KERNEL.read_text())).removesuffix("}")
    (mixed := tmp_path / "mixed.mlir").write_text(module + "func.func private @host(i32)\n}")
    assert main(["check", str(mixed)]) == 0
    mixed.write_text(module + '"func.return"() : () -> ()\n}')
    assert main(["check", str(mixed)]) == 2
    assert re.fullmatch(r".*mixed\.mlir: error: .*func\.return.*\n", capsys.readouterr().err)


def test_a_syntax_error_in_mlir_has_its_line_and_column(tmp_path, capsys):
    (broken := tmp_path / "broken.mlir").write_text("builtin.module {\n  ) }\n")
    assert main(["check", str(broken)]) == 2
    assert capsys.readouterr().err.startswith(f"{broken}:2:3: error: ")


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in interface()))
