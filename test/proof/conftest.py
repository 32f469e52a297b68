import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.runtime.launch_file import Launch
from xdsl_ptx.tools import prove
from xdsl_ptx.tools.nvcc import compile_to_ptx
from xdsl_ptx.tools.proving import prover

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))  # For mutants.py, which also runs as a script.
SHAPES = {
    ("sum_serial", "count_serial", "max_serial"): (4, 1),
    ("sum_by_warp", "count_by", "max_", "softmax", "exp_of", "norm", "copy_vectors"): (4, 32),
    ("sum_by_racing",): (16, 32),
    ("product_wmma",): (1, 32),
    ("product_s",): (4, 64),
}


class Kernels:
    """Those of pairs.cu."""

    def __init__(self):
        self.text = compile_to_ptx(HERE / "pairs.cu", "sm_86", (), HERE)
        self.module = cache(lambda name: xdsl_ptx.lift(self.text, "pairs.ptx", name))

    @staticmethod
    def launch(name):
        grid, block = next((v for k, v in SHAPES.items() if name.startswith(k)), (4, 128))
        random = np.random.default_rng(1)
        x, w = random.normal(size=(2, 512)).astype(np.float32)
        n = random.integers(1, 128, 512, np.int32)
        buffers = {"x": x, "w": w, "n": n, "y": np.zeros(512, np.float32)}
        return Launch(name, (grid, 1, 1), (block, 1, 1), list(buffers.values()), buffers)

    def prove(self, a, b, over="bits", **options):
        modules, launches = map(self.module, (a, b)), map(self.launch, (a, b))
        return xdsl_ptx.prove(*modules, *launches, over, **options)


@pytest.fixture(scope="session")
def kernels():
    return Kernels()


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    """Bound a search by its inputs alone, so that a slow machine gets the same verdicts."""
    monkeypatch.setattr(prover, "_MOST_INPUTS", 48)
    monkeypatch.setattr(prove, "SEARCH_SECONDS", 1e9)
