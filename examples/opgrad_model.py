"""What opgrad.cu computes, in NumPy."""

from collections.abc import Mapping

import numpy as np


def opgrad(buffers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The outputs for the buffers of opgrad.toml. Cubes are indexed [element, t, s, r]."""
    u = buffers["u"]
    derivatives = {
        "r": np.einsum("il,ekjl->ekji", buffers["dx"], u),
        "s": np.einsum("jl,ekli->ekji", buffers["dy"], u),
        "t": np.einsum("kl,elji->ekji", buffers["dz"], u),
    }
    return {
        f"u{axis}": buffers["quadrature"]
        * sum(buffers[f"d{local}d{axis}"] * derivatives[local] for local in "rst")
        for axis in "xyz"
    }
