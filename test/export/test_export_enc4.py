"""enc4's attention and MLP, exported and run by LLVM, against the emulator's taps."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
import xdsl_ptx
from xdsl.context import Context
from xdsl.dialects.func import FuncOp
from xdsl_ptx import ConvertTileToLinalgPass, RecognisePhasesPass
from xdsl_ptx.dialects import ptx
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.runtime.taps import Tap, steps_in_phases
from xdsl_ptx.tools.runner import Runner

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = run_path(str(EXAMPLES / "enc4_model.py"))
TOLERANCE = {"attention": 0.02, "mlp": 0.01}
"""Root mean square of the error, over that of the result."""

PACKED = np.arange(160).reshape(10, 2, 4, 2).swapaxes(1, 2).ravel()
"""The channel at each k of an A that was packed from accumulators."""


@pytest.fixture(scope="module")
def enc4():
    return xdsl_ptx.lift((EXAMPLES / "enc4.ptx").read_text())


@pytest.fixture(scope="module")
def launch():
    return replace(read_launch(EXAMPLES / "enc4.toml"), grid=(1, 1, 1))


@pytest.fixture(scope="module")
def taps(enc4, launch):
    """By phase, with a matrix for each warp."""
    phases = steps_in_phases(ptx.find_entry(enc4), [*range(1, 13), 20, 21, 60])
    tap = Tap([step for (steps,) in phases.values() for step in steps])
    Runner().run(enc4, launch, tap)
    return {number: tap.matrices(steps) for number, (steps,) in phases.items()}


@pytest.fixture(scope="module")
def raised(enc4):
    module = enc4.clone()
    RecognisePhasesPass().apply(Context(), module)
    return module


def exported(raised, phases: str, mlir) -> FuncOp:
    module = raised.clone()
    ConvertTileToLinalgPass(phases=phases).apply(Context(), module)
    module.verify()
    assert {op.dialect_name() for op in module.body.walk()} == {
        *("func", "linalg", "arith", "math", "tensor")
    }
    mlir.tool("mlir-opt", str(module))
    (function,) = module.ops
    return function


def check(name: str, actual, expected: np.ndarray) -> None:
    error = np.linalg.norm(np.array(actual, float)[:, 0] - expected) / np.linalg.norm(expected)
    print(f"{name}: {error:.2%}")
    assert error < TOLERANCE[name]


def test_attention(raised, taps, mlir):
    function = exported(raised, "1-12", mlir)
    arguments = []
    for keys in range(1, 11, 2):
        arguments += [taps[keys].a, taps[keys].b, taps[keys + 1].b]
    arguments.append(taps[11].c)
    heads = [(function, [matrices[head] for matrices in arguments]) for head in range(8)]
    check("attention", mlir.run(heads), taps[12].d)

    # Only Q * K^T rearranges anything: the permutations of k cancel in both products.
    names = Counter(op.name for op in function.body.ops)
    assert (names["linalg.matmul"], names["linalg.reduce"], names["linalg.transpose"]) == (12, 1, 1)
    assert not names["tensor.expand_shape"]


def test_mlp(raised, launch, taps, mlir):
    """Its weights are the plain matrices of the NumPy model, not those that the lanes hold."""
    function = exported(raised, "21-60", mlir)
    weights, parameters = MODEL["Weights"](launch.instantiate()[1]["weights"]), []
    for chunk in [222144] + [232768 + 10304 * n for n in range(19)]:
        parameters += [weights.matrix(chunk, 160, 32), weights.vector(chunk + 5120, 32)]
        parameters.append(weights.matrix(chunk + 5184, 32, 160))
    warps = []
    for packed, residual in zip(taps[21].a, taps[20].d, strict=True):
        normed, bias = packed[:, np.argsort(PACKED)], weights.vector(232448, 160)
        warps.append((function, [normed, *parameters[:2], bias, residual, *parameters[2:]]))
    check("mlp", mlir.run(warps), taps[60].d)

    names = Counter(op.name for op in function.body.ops)
    assert (names["linalg.matmul"], names["linalg.transpose"]) == (40, 0)


def test_the_whole_kernel_is_accepted(raised, mlir):
    module = raised.clone()
    ConvertTileToLinalgPass().apply(Context(), module)
    assert mlir.tool("mlir-opt", str(module)).count("linalg.matmul") == 62
