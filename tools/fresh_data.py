"""Gives a launch other data that is still valid, to check a block program on."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.dialects import scf

from ..analyses.number_formats import Array
from ..analyses.program.dataflow import (
    Read,
    buffer_of,
    element_moved,
    size_arguments,
    steering_arguments,
)
from ..analyses.program.samples import Samples
from ..backends.program.assumptions import simple_assumptions
from ..dialects import tile
from ..dialects.ptx import TYPE_BITS, is_float
from ..runtime.arguments import Argument, bytes_of
from ..runtime.launch_file import Launch, Position

_PERIOD = 1_048_573
"""A large buffer repeats after so many elements: a prime, so that no stride is likely to match."""
_DEPTH = 512
"""A length that is only summed over shrinks to about this, which saves time."""
_MOST_TRIPS = 48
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


def _with_numbers(launch: Launch, change: Callable[[str, Array], Any]) -> Launch:
    """Return a launch with the same buffers, and each named number as `change` has it."""

    def changed(argument: Argument, position: Position) -> Argument:
        if isinstance(argument, Mapping):
            return {at: changed(field, (*position, at)) for at, field in argument.items()}
        if not np.isscalar(given := cast(Any, argument)):
            return argument
        number = np.asarray(given)
        return number.dtype.type(change(launch.names[position], number))

    return replace(launch, args=[changed(x, (index,)) for index, x in enumerate(launch.args)])


def _samples_at(program: tile.ProgramOp, sizes: Mapping[str, int]) -> Samples:
    signature, copy = program.signature.data, program.clone()
    pairs = zip(signature.names, signature.examples, strict=True)
    examples = tuple((sizes[name],) if name in sizes else given for name, given in pairs)
    copy.signature = tile.SignatureAttr(replace(signature, examples=examples))
    return Samples(copy)


def _assumptions_hold(samples: Samples) -> bool:
    return all(
        (samples.at(op.condition, ()).ravel() | (samples.active(op.parent) == 0)).all()
        for op in samples.program.walk()
        if isinstance(op, tile.AssumeOp) and op.parent
        if not tile.is_block_tile(op.condition) and not samples.reads_memory(op.condition)
    )


def with_smaller_sizes(launch: Launch, program: tile.ProgramOp) -> tuple[Launch, list[int]]:
    """
    Return a launch whose edges cut its tiles elsewhere, and those of its first and last block that
    are quick to run. There are none if the program allows no such launch.
    """
    examples = dict(zip(program.arguments, program.signature.data.examples, strict=False))
    assumed, sizes = simple_assumptions(program), dict[str, int]()
    for name, bounds_output in size_arguments(program).items():
        if name not in examples or name in assumed.fixed:
            continue
        (size,) = examples[name]
        divisors = (n for n, names in assumed.multiples.items() if name in names)
        # A compiler may have been promised the alignment that the size has.
        smaller = size - math.lcm(math.gcd(size, 16), *divisors)
        shallow = [] if bounds_output else [min(smaller, _DEPTH + smaller % _DEPTH)]
        for tried in *shallow, smaller:
            if tried > 0 and _assumptions_hold(_samples_at(program, sizes | {name: tried})):
                sizes[name] = tried
                break
    if not sizes:
        return launch, []
    samples = _samples_at(program, sizes)
    trips = [samples.trips(op) for op in samples.program.walk() if isinstance(op, scf.ForOp)]
    ends = {0: 0, -1: math.prod(launch.grid) - 1}
    quick = [block for n, block in ends.items() if all(x[n] <= _MOST_TRIPS for x in trips)]
    return _with_numbers(launch, sizes.get), quick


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
    free = {name for name, arg in program.arguments.items() if arg.uses} - steering

    def scaled(name: str, number: Array) -> Any:
        return 0.875 * number if name in free and number.dtype.kind == "f" else number

    return _with_numbers(replace(launch, args=args, buffers=buffers), scaled), kept
