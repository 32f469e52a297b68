"""Gives a launch other data that is still valid, to check a block program on."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..analyses.number_formats import Array
from ..analyses.program.dataflow import Read, buffer_of, element_moved, steering_arguments
from ..dialects import tile
from ..dialects.ptx import TYPE_BITS, is_float
from ..runtime.arguments import Argument, bytes_of
from ..runtime.launch_file import Launch, Position

_PERIOD = 1_048_573
"""A large buffer repeats after so many elements: a prime, so that no stride is likely to match."""
_BELOW_TWO = 0xBF
"""A float of any type whose bytes have only these bits is finite and less than two."""


def _is_constant(data: Array) -> bool:
    bits = data.reshape(-1).view(f"u{data.itemsize}")
    return bool(bits.min() == bits.max())


def _invented(data: Array, read_as: Collection[str], rng: np.random.Generator) -> Array:
    """Return values for a buffer that holds one, of its sign and size unless it is zero."""
    count, given = min(data.size, _PERIOD), float(data.flat[0])
    if data.dtype.kind not in "iu":
        scaled = given and np.isfinite(given)
        return given * rng.uniform(0.5, 1, count) if scaled else rng.uniform(-1, 1, count)
    floats = any(map(is_float, read_as))
    if data.dtype.kind == "i" and not floats:
        return rng.integers(-100, 100, count)
    drawn = rng.integers(0, 256, count * data.itemsize, np.uint8)
    return (drawn & _BELOW_TWO if floats else drawn).view(data.dtype)


def _vary(data: Array, read_as: Collection[str], rng: np.random.Generator) -> bool:
    """Change a buffer in place, unless it mixes types. Return whether it changed."""
    if _is_constant(data):
        pool = _invented(data, read_as, rng).astype(data.dtype)
    elif len(read_as) <= 1 and all(TYPE_BITS[x] <= 8 * data.itemsize for x in read_as):
        pool = data.reshape(-1)[rng.integers(0, data.size, min(data.size, _PERIOD))]
    else:
        return False
    flat = data.reshape(-1)
    for start in range(0, data.size, _PERIOD):
        flat[start : start + _PERIOD] = pool[: data.size - start]
    return True


def _scaled(argument: Argument, position: Position, chosen: Collection[Position]) -> Argument:
    if isinstance(argument, Mapping):
        return {at: _scaled(field, (*position, at), chosen) for at, field in argument.items()}
    number: Any = argument
    scalable = position in chosen and np.isscalar(number) and np.asarray(number).dtype.kind == "f"
    return np.asarray(number) * 0.875 if scalable else argument


def with_fresh_data(launch: Launch, program: tile.ProgramOp, seed: int) -> tuple[Launch, list[str]]:
    """
    Return a copy of a launch with other data, and the inputs that had to keep theirs. Indices and
    lengths change only if the launch file draws them at random. Outputs start as noise.
    """
    names, steering = program.signature.data.names, steering_arguments(program)
    read_as: defaultdict[str, set[str]] = defaultdict(set)
    for op in program.walk():
        if isinstance(op, Read):
            read_as[names[buffer_of(op).index]].add(element_moved(op))
    args, buffers = launch.instantiate()
    rng, kept = np.random.default_rng(seed), list[str]()
    for name, data in buffers.items():
        redraw = launch.redraws.get(name)
        # The kernel may steer by integers that the program lacks.
        unknown = data.dtype.kind in "iu" and not (name in names and program.arguments[name].uses)
        uniform = data.dtype.kind not in "iu" and data.size > _PERIOD and name not in steering
        if redraw and not (uniform and _vary(data, read_as[name], rng)):
            bytes_of(data)[:] = bytes_of(redraw(seed))
        elif not redraw and (name in steering or unknown or not _vary(data, read_as[name], rng)):
            kept += [name] if read_as[name] else []
    free = {
        position
        for position, name in launch.names.items()
        if name in names and program.arguments[name].uses and name not in steering
    }
    args = [_scaled(argument, (index,), free) for index, argument in enumerate(args)]
    return replace(launch, args=args, buffers=buffers), kept
