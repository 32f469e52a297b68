"""The emulator runs each kernel before and after the rewrite, and looks for races as it does."""

import random
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from xdsl_ptx import emit, launch, lift
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.comparison import compare
from xdsl_ptx.tools.optimise import optimise

from .gemm_kernels import LAYOUTS, Gemm

EXAMPLES = Path(__file__).parents[2] / "examples"
TYPES = [
    ("f16", "f16", "f32"),
    ("f16", "f16", "f16"),
    ("bf16", "bf16", "f32"),
    ("tf32", "tf32", "f32"),
    ("e4m3", "e4m3", "f16"),
    ("e4m3", "e5m2", "f32"),
    ("u8", "s8", "s32"),
]


def output(module, gemm, *extra, entry="gemm"):
    args = gemm.arguments()
    launch(module, entry, gemm.blocks if entry == "gemm" else 1, 32 * gemm.warps, [*args, *extra])
    return args[3]


def rewritten(gemm, **options):
    result = optimise(lift(gemm.ptx()), block=32 * gemm.warps, force=True, **options)
    result.module.verify()
    text = emit(result.module)
    assert "mma.sync" not in text, result
    return result, text


def check_exact(gemm):
    result, text = rewritten(gemm)
    expected = output(lift(gemm.ptx()), gemm)
    assert len(np.unique(expected)) > 100
    assert output(lift(text), gemm).tobytes() == expected.tobytes()
    return str(result), text


def random_gemm(seed):
    rng = random.Random(seed)
    layout = list(LAYOUTS)[seed % len(LAYOUTS)]
    warps = rng.choice([4, 4, 8, 12])
    columns = rng.randint(1, 7)
    return Gemm(
        *TYPES[seed % len(TYPES)],
        layout,
        rows=rng.choice([1, 1, 2]),
        columns=columns + columns % 2 * (layout == "fragments"),
        steps=rng.randint(1, 4),
        trips=rng.randint(1, 3),
        chunks=rng.choice([1, 1, 2]),
        warps=warps,
        sharing=warps if layout == "shared" else rng.choice([4, warps]),
        bias=rng.random() < 0.5,
    )


@pytest.mark.parametrize("seed", range(21))
def test_all_types_and_layouts_keep_their_bits(seed):
    check_exact(random_gemm(seed))


@pytest.mark.parametrize("types", [TYPES[0], TYPES[4], TYPES[5]])
def test_warps_that_share_a_use_the_transposed_product(types):
    account, _ = check_exact(Gemm(*types, "fragments", rows=2, sharing=1, bias=True, trips=2))
    assert "transposed" in account


def test_wide_gemm_is_cut_into_panels_and_stages():
    _, text = check_exact(Gemm("e4m3", "e4m3", "f32", "fragments", columns=26, steps=4, trips=2))
    assert text.count("bar.sync") > 3


def test_like_chunks_are_rolled_into_a_loop():
    gemm = Gemm("e4m3", "e4m3", "f16", "fragments", columns=20, steps=2, chunks=7, bias=True)
    _, text = check_exact(gemm)
    assert "nounroll" in text
    assert text.count("wgmma.mma_async") < 2 * gemm.steps * gemm.chunks


def test_fast_numerics_multiply_fp8_natively():
    gemm = Gemm("e4m3", "e4m3", "f32", steps=4, trips=2, bias=True)
    _, text = rewritten(gemm, numerics="fast")
    assert "k32.f32.e4m3.e4m3" in text
    expected, found = output(lift(gemm.ptx()), gemm), output(lift(text), gemm)
    assert 0 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 1e-3


@pytest.mark.parametrize(
    "gemm",
    [
        Gemm(steps=3, trips=3, chunks=2, blocks=2),
        Gemm("e4m3", "e4m3", "f16", "fragments", columns=20, steps=2, chunks=4, warps=8),
    ],
)
def test_prepared_weights_give_the_same_bits(gemm):
    result, text = rewritten(gemm, prepare=True)
    module, image = lift(text), np.zeros(result.prepared_bytes, np.uint8)
    expected = output(lift(gemm.ptx()), gemm)
    assert not output(module, gemm, image).any()
    output(module, gemm, image, entry="gemm_prepare")
    assert output(module, gemm, image).tobytes() == expected.tobytes()


@pytest.mark.parametrize(("name", "retargeted"), [("enc4", 24), ("mlp_fp8", 13), ("mlp_f16", 2)])
def test_examples_keep_their_bits(name, retargeted):
    original = lift((EXAMPLES / f"{name}.ptx").read_text())
    small = read_launch(EXAMPLES / f"{name}.toml")
    result = optimise(original, block=small.block)
    assert sum(d.retargeted == d.multiplies for d in result.decisions) == retargeted
    comparison = compare(original, lift(emit(result.module)), small)
    assert comparison.identical and not comparison.warnings, comparison


@pytest.mark.parametrize(
    "gemm",
    [
        Gemm("e4m3", "e4m3", "f32", columns=12, steps=4, chunks=3, bias=True),
        Gemm("f16", "f16", "f16", "fragments", rows=2, sharing=1, bias=True, trips=2),
    ],
)
def test_ptxas_neither_serialises_nor_spills(gemm, tmp_path):
    text = rewritten(gemm)[1]
    (tmp_path / "k.ptx").write_text(text)
    ptxas = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/ptxas")
    command = [ptxas, "-v", "-arch=sm_90a", "k.ptx"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "serialized" not in log and " 0 bytes spill stores" in log
