"""Records what the card in this machine gives for every probe.

    python test/runtime/record_vectors.py

The committed vectors come from H100 and H200 cards, which have the same chip. Inputs are not
stored: they follow from each probe's name.
"""

import argparse
import hashlib
import sys
from pathlib import Path

import numpy as np
from memory_probes import filtering_probes, memory_probes
from scalar_probes import approximate_probes, contraction_probes, exact_probes
from tensor_probes import tensor_probes
from xdsl_ptx import PtxError
from xdsl_ptx.runtime import cuda
from xdsl_ptx.runtime.launch_file import read_launch

VECTORS = Path(__file__).with_name("vectors")
EXAMPLES = Path(__file__).parents[2] / "examples"
RECORDED_EXAMPLES = ("enc4", "opgrad", "mlp_fp8", "banded")


def probe_sets(scale=1):
    return {
        "scalar": list(exact_probes(128 * scale)),
        "tensor": list(tensor_probes(scale)),
        "memory": list(memory_probes(64 * scale)),
        "approximate": list(approximate_probes(256 * scale)),
        "contraction": list(contraction_probes(64 * scale)),
        "filtering": list(filtering_probes(64 * scale)),
    }


def example_digest(name, run):
    """Of all the buffers after an example has run; `run` takes what `cuda.run` takes."""
    launch = read_launch(EXAMPLES / f"{name}.toml")
    args, buffers = launch.instantiate()
    text = (EXAMPLES / f"{name}.ptx").read_text()
    run(text, launch.entry, launch.grid, launch.block, args, launch.shared_bytes)
    digest = hashlib.sha256(b"".join(data.tobytes() for data in buffers.values()))
    return np.frombuffer(digest.digest(), np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=VECTORS)
    parser.add_argument("--scale", type=int, default=1, help="times as many cases as the tests use")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    failed = False
    for name, probes in probe_sets(args.scale).items():
        results = {}
        for probe in probes:
            try:
                results[probe.name] = probe.run(cuda.run)
            except PtxError as error:
                print(f"{probe.name}: {error}", file=sys.stderr)
                failed = True
        np.savez_compressed(args.folder / f"{name}.npz", **results)
    digests = {name: example_digest(name, cuda.run) for name in RECORDED_EXAMPLES}
    np.savez(args.folder / "examples.npz", **digests)
    return failed


if __name__ == "__main__":
    sys.exit(main())
