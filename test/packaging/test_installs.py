"""
Both ways to install, on each supported Python, in clean environments outside the checkout.
They fetch the dependencies with pip. A missing Python is a skip, but a failure in CI.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MISH = ROOT / "test" / "kernels" / "ptx" / "tl_unnamed_mish.ptx"
ENVIRONMENT = {k: v for k, v in os.environ.items() if not re.match("PYTHON|VIRTUAL_ENV|GIT_", k)}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def find_python(version):
    # A pyenv shim runs only the version that is selected.
    selected = {**ENVIRONMENT, "PYENV_VERSION": version}
    for folder in [Path(sys.executable).parent, *os.get_exec_path()]:
        if python := shutil.which(f"python{version}", path=folder):
            command = [python, "-c", "import sys; print(sys.executable)"]
            done = subprocess.run(command, env=selected, capture_output=True, text=True)
            if done.returncode == 0:
                return done.stdout.strip()
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"python{version} is not on PATH")


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("snapshot")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *settings, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(snapshot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(snapshot, folder / "source", ignore=shutil.ignore_patterns(".git"))
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=folder)
    (built,) = folder.glob("xdsl_ptx-*-py3-none-any.whl")
    return built


@dataclass
class Install:
    folder: Path

    def __call__(self, program, *arguments):
        return run(self.folder / "venv" / "bin" / program, *arguments, cwd=self.folder)

    def add(self, *requirements):
        # Seeding each environment with a pip of its own, and compiling everything, is slow.
        pip = [sys.executable, "-m", "pip", "--python", "venv", "--disable-pip-version-check"]
        run(*pip, "install", "--no-compile", *requirements, cwd=self.folder)

    def idioms(self, path):
        (kernel,) = json.loads(self("xdsl-ptx", "report", path, "--format", "json"))["kernels"]
        return [idiom["kind"] for idiom in kernel["idioms"]]


@pytest.fixture(scope="module")
def installs(snapshot, wheel, tmp_path_factory):
    made = {}

    def install(way, version):
        if (way, version) not in made:
            python, new = find_python(version), Install(tmp_path_factory.mktemp(way))
            run(python, "-m", "venv", "--without-pip", "venv", cwd=new.folder)
            new.add(wheel if way == "wheel" else f"git+{snapshot.as_uri()}")
            new("xdsl-ptx", "examples", "examples")
            made[way, version] = new
        return made[way, version]

    return install


def test_the_wheel_holds_the_product_and_no_tests(snapshot, wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    left_out = (".", "test/", "docs/", "benchmarks/", "Makefile", "LICENSE", "README", "pyproject")
    wanted = {f"xdsl_ptx/{name}" for name in files_in(snapshot) if not name.startswith(left_out)}
    assert packed == wanted


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_runs_the_main_job(installs, snapshot, way, version):
    install = installs(way, version)
    assert files_in(install.folder / "examples") == files_in(snapshot / "examples")
    program = "import xdsl_ptx; from xdsl_ptx import *; print(xdsl_ptx.__file__)"
    assert f"{install.folder.resolve()}/venv/lib/python{version}/" in install(
        "python", "-c", program
    )

    install("xdsl-opt", "examples/mlp_f16.ptx", "-o", "mlp.mlir")
    install("xdsl-opt", "-p", "recognise-phases", "mlp.mlir", "-o", "raised.mlir")
    assert "tile.gemm" in (install.folder / "raised.mlir").read_text()
    install("xdsl-opt", "-p", "lower-tiles", "-t", "ptx", "raised.mlir", "-o", "mlp.ptx")
    launch = ["--launch", "examples/mlp_f16.toml"]
    assert "identical" in install("xdsl-ptx", "compare", "examples/mlp_f16.ptx", "mlp.ptx", *launch)
    assert "gelu_tanh" in install("xdsl-ptx", "report", "mlp.ptx", "--format", "html")
    assert "def run(args, grid)" in install("xdsl-ptx", "decompile", "mlp.ptx", *launch)


def test_an_install_reads_enc4(installs):
    options = ["--block", "32,1,8", "--format", "json"]
    report = json.loads(
        installs("git", "3.13")("xdsl-ptx", "report", "examples/enc4.ptx", *options)
    )
    assert len(report["kernels"][0]["phases"]) == 62


def test_another_package_adds_an_idiom(installs):
    install = installs("wheel", "3.11")
    assert install.idioms(MISH) == []
    plugin = shutil.copytree(install.folder / "examples/idiom_plugin", install.folder / "plugin")
    install.add("--no-deps", plugin)
    assert install.idioms(MISH) == ["mish"]
    assert install.idioms(MISH.with_stem("cu_unnamed_snake")) == []
    assert 'tile.activation <kind = "mish"' in install("xdsl-opt", "-p", "recognise-mish", MISH)
    assert "tile.activation" not in install("xdsl-opt", "-p", "recognise-phases", MISH)
    install("xdsl-opt", "-p", "recognise-mish,lower-tiles", "-t", "ptx", MISH, "-o", "mish.ptx")
    launch = ["--launch", MISH.with_suffix(".toml")]
    assert "identical" in install("xdsl-ptx", "compare", MISH, "mish.ptx", *launch)
