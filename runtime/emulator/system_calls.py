"""The functions that the driver supplies to a kernel: those behind `printf` and `assert`."""

import re
import struct
from collections.abc import Callable

import numpy as np

from ...analyses.ranges import align
from ...analyses.symbolic.expressions import wrapped
from .floats import Array
from .machine import Execution
from .threads import Fault

_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|t|j)?([%cdiouxXpeEfFgGaAs])"
)
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32}
_MAX_WIDTH = 9999


class _Reader:
    """Reads memory for one thread, through generic addresses."""

    def __init__(self, x: Execution, row: int, cursor: int = 0):
        self.x = x.by(x.threads[row : row + 1])
        self.cursor = cursor

    def next(self, size: int) -> int:
        """Return the next of the variable arguments, which lie at their natural alignment."""
        address = align(self.cursor, size)
        self.cursor = address + size
        return int(self.x.load(None, np.array([address]), size)[0])

    def string(self, address: int) -> str:
        if not address:
            return "(null)"
        (target,) = self.x.locate(None, np.array([address], np.uint64).view(np.int64), 1, False)
        rest = target.region.data[target.offsets[0] :]
        length = 256
        while length < len(rest) and rest[:length].all():
            length *= 16
        return rest[:length].tobytes().partition(b"\0")[0].decode(errors="replace")


def _integer(value: int, flags: str, precision: int | None, kind: str) -> tuple[str, str]:
    """Return the prefix of an integer conversion, and its digits."""
    digits = format(abs(value), kind if kind in "oxX" else "d") if value or precision != 0 else ""
    digits = digits.zfill(precision or 0)
    if "#" in flags and kind == "o" and not digits.startswith("0"):
        digits = f"0{digits}"
    if kind in "di":
        return _sign(value < 0, flags), digits
    return f"0{kind}" if "#" in flags and kind in "xX" and value else "", digits


def _float(bits: int, flags: str, precision: int | None, kind: str) -> tuple[str, str]:
    """Return the prefix of a floating-point conversion, and its digits."""
    value, sign = abs(struct.unpack("<d", bits.to_bytes(8, "little"))[0]), _sign(bits >> 63, flags)
    if kind in "aA" and np.isfinite(value):
        digits = re.sub(r"\.?0*p", "p", value.hex()[2:]) if value else "0p+0"
        return (f"{sign}0x", digits) if kind == "a" else (f"{sign}0X", digits.upper())
    kind = {"a": "f", "A": "F"}.get(kind, kind)
    return sign, format(
        value, f"{'#' * ('#' in flags)}.{6 if precision is None else precision}{kind}"
    )


def _sign(negative: int, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " if " " in flags else ""


def _formatted(reader: _Reader, template: str) -> tuple[str, int]:
    """Return the text that C's `printf` makes, and the number of arguments that it takes."""
    count = 0

    def take(size: int) -> int:
        nonlocal count
        count += 1
        return reader.next(size)

    def number(field: str) -> int:
        given = wrapped(take(4), 32) if field == "*" else int(field or 0)
        return max(min(given, _MAX_WIDTH), -_MAX_WIDTH)

    def convert(match: re.Match[str]) -> str:
        flags, length, kind = match[1], match[4], match[5]
        if kind == "%":
            return "%"
        width, precision = number(match[2]), -1 if match[3] is None else number(match[3])
        places = None if precision < 0 else precision
        prefix, zeros = "", False
        if kind == "s":
            text = reader.string(take(8))[:places]
        elif kind == "c":
            text = chr(take(4) & 255)
        elif kind == "p":
            text = f"{pointer:#x}" if (pointer := take(8)) else "(nil)"
        elif kind in "diouxX":
            bits = _INTEGER_BITS.get(length, 64)
            value = take(max(bits // 8, 4)) % (1 << bits)
            value = wrapped(value, bits) if kind in "di" else value
            (prefix, text), zeros = _integer(value, flags, places, kind), places is None
        else:
            prefix, text = _float(take(8), flags, places, kind)
            zeros = text[0].isdecimal()
        if "-" in flags or width < 0:
            return (prefix + text).ljust(abs(width))
        if zeros and "0" in flags:
            return prefix + text.rjust(width - len(prefix), "0")
        return (prefix + text).rjust(width)

    return _CONVERSION.sub(convert, template), count


def _print(x: Execution, templates: Array, arguments: Array) -> Array:
    """As on a card, the result is the number of arguments, or -1 without a format."""
    counts = np.full(x.threads.count, -1, np.int32)
    for row in np.flatnonzero(templates).tolist():
        reader = _Reader(x, row, int(arguments[row]))
        text, counts[row] = _formatted(reader, reader.string(int(templates[row])))
        if x.machine.output:
            x.machine.output(text)
    return counts


def _fail(x: Execution, condition: Array, file: Array, line: Array, *rest: Array) -> Array:
    reader = _Reader(x, 0)
    place = f"{reader.string(int(file[0]))}:{line[0]}"
    message = f"assertion `{reader.string(int(condition[0]))}` failed at {place}"
    raise Fault(message, int(x.threads.ids[0]), "assertion")


SYSTEM_CALLS: dict[str, tuple[tuple[int, ...], Callable[..., Array]]] = {
    "vprintf": ((8, 8), _print),
    "__assertfail": ((8, 8, 4, 8, 8), _fail),
}
"""By name, the bytes of each parameter, and what gives the result for each thread."""
