"""What the package is made of, and which of its parts may import which."""

import ast
import re
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())

MAY_IMPORT = {
    "dialects": set(),
    "frontends": {"dialects"},
    "analyses": {"dialects"},
    "passes": {"dialects", "analyses"},
    "backends": {"dialects", "analyses"},
    "runtime": {"dialects", "analyses"},
    "tools": {"dialects", "frontends", "analyses", "passes", "backends", "runtime"},
}
NOT_INSTALLED = {"benchmarks", "build", "docs", "examples", "test"}


def sources(layer):
    return sorted((ROOT / layer).rglob("*.py"))


def package_of(path):
    return ".".join(["xdsl_ptx", *path.parent.relative_to(ROOT).parts])


def imports(path):
    """Each import as written, also those in functions and those only for types."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)


def test_every_folder_of_code_is_a_known_layer():
    folders = {path.parent.name for path in ROOT.glob("[!.]*/*.py")}
    assert folders - NOT_INSTALLED == set(MAY_IMPORT)


def test_the_list_of_packages_is_complete():
    found = {package_of(path) for layer in MAY_IMPORT for path in sources(layer)}
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted({"xdsl_ptx", *found})


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    wrong = [
        f"{path.relative_to(ROOT)}: {name}"
        for path in sources(layer)
        for name in imports(path)
        if name.startswith(".")
        and resolve_name(name, package_of(path)).split(".")[1] not in {layer, *MAY_IMPORT[layer]}
    ]
    assert wrong == []


def test_absolute_imports_are_of_declared_dependencies():
    declared = {re.match(r"\w+", each)[0] for each in PROJECT["project"]["dependencies"]}
    wrong = [
        f"{path.relative_to(ROOT)}: {name}"
        for layer in MAY_IMPORT
        for path in sources(layer)
        for name in imports(path)
        if name.partition(".")[0] not in {"", *declared, *sys.stdlib_module_names}
    ]
    assert wrong == []
