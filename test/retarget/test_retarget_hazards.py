"""Whatever a kernel does around its GEMMs, each is kept or the result writes the same bytes."""

import numpy as np
import pytest
from xdsl_ptx import emit, launch, lift, optimise

from .hazard_kernels import Hazards


def buffers_after(module, kernel, prepared_bytes=0):
    args = kernel.arguments()
    image = [np.zeros(prepared_bytes, np.uint8)] if prepared_bytes else []
    if image:
        launch(module, "k_prepare", 1, kernel.threads, [*args, *image])
    launch(module, "k", kernel.blocks, kernel.threads, [*args, *image])
    return [arg.tobytes() for arg in args]


def is_retargeted(seed):
    """Fail if the result differs, races or leaves its buffers."""
    kernel = Hazards(seed)
    original = lift(kernel.ptx)
    result = optimise(original, block=kernel.threads, force=True, prepare=kernel.prepare)
    if not result.changed:
        assert emit(result.module) == emit(original)
        return False
    result.module.verify()
    found = buffers_after(lift(emit(result.module)), kernel, result.prepared_bytes)
    same = found == buffers_after(original, kernel)
    assert same, f"seed {seed}: {kernel.choices}\n{result}"
    return True


@pytest.mark.parametrize("first", range(0, 100, 50))
def test_a_gemm_is_kept_or_gives_the_same_bytes(first):
    retargeted = sum(map(is_retargeted, range(first, first + 50)))
    assert 10 <= retargeted <= 40, "the kernels should lie on both sides of what is legal"
