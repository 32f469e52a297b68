"""Kernel names as people read and type them."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from ..diagnostics import PtxError

_MOST_LISTED = 8
_LISTED_WIDTH = 160


@lru_cache(maxsize=1 << 12)
def demangled(symbol: str) -> str:
    """Return a C++ symbol as source code spells it, and any other symbol unchanged."""
    if not symbol.startswith("_Z"):
        return symbol
    from pycxxfilt import itanium_demangle

    try:
        return itanium_demangle(symbol) or symbol
    except ValueError:
        return symbol


def _split_signature(symbol: str) -> tuple[str, str | None]:
    """Return the demangled name with its template arguments, and its parameter list if any."""
    text, depth = demangled(symbol).removeprefix("void "), 0
    for index in reversed(range(len(text) if text.endswith(")") else 0)):
        depth += (text[index] == ")") - (text[index] == "(")
        if not depth:
            return text[:index], text[index + 1 : -1]
    return text, None


def _outside_brackets(text: str) -> str:
    """Return `text` with a NUL for every bracket and every character between brackets."""
    depth, kept = 0, list[str]()
    for character in text:
        depth += character in "<([{"
        kept.append("\0" if depth else character)
        depth = max(depth - (character in ">)]}"), 0)
    return "".join(kept)


def short_name(symbol: str) -> str:
    """Return a kernel's name without its namespaces, template arguments and parameters."""
    name = _outside_brackets(_split_signature(symbol)[0]).replace("\0", "")
    return name.rpartition("::")[2].rpartition(" ")[2] or symbol


def parameter_types(symbol: str) -> list[str]:
    """Return the C++ type of each parameter, or nothing if the symbol does not give them."""
    text = _split_signature(symbol)[1]
    if not text:
        return []
    commas = [-1, *(match.start() for match in re.finditer(",", _outside_brackets(text)))]
    return [text[a + 1 : b].strip() for a, b in zip(commas, [*commas[1:], len(text)], strict=True)]


def choose_kernel(kernels: Sequence[tuple[str, str]], wanted: str | None, file: str | None) -> int:
    """Return the index of the kernel that `wanted` names, among pairs of a symbol and a target.

    `wanted` is a unique part of a mangled or demangled name, and may end in a target, as in
    `gemm@sm_80`. A whole name wins over a part, and of equal symbols the last is taken.
    None stands for the only kernel.
    """
    if not kernels:
        raise PtxError("the input has no kernel", file)
    part, _, target = (wanted or "").partition("@")
    last = {symbol: index for index, (symbol, of) in enumerate(kernels) if target in ("", of)}
    if not last:
        targets = ", ".join(dict.fromkeys(of for _, of in kernels))
        raise PtxError(f"there is no PTX for '{target}': the input has {targets}", file)
    if part in last:
        return last[part]
    found = _matches(list(last), part) if part else list(last)
    if len(found) == 1:
        return last[found[0]]
    if not part:
        message = f"name the kernel: the input has {_listed(found)}"
    elif found:
        message = f"'{part}' is part of {len(found)} names: {_listed(found)}"
    else:
        nearest = sorted(last, key=lambda symbol: -_likeness(part, symbol))
        known = "the input has" if len(last) <= _MOST_LISTED else "the nearest are"
        message = f"there is no kernel '{part}': {known} {_listed(nearest[:_MOST_LISTED])}"
    raise PtxError(message, file)


def _matches(symbols: Sequence[str], part: str) -> list[str]:
    part = part.replace(" ", "")
    found = [s for s in symbols if part in s or part in demangled(s).replace(" ", "")]

    def is_whole(symbol: str) -> bool:
        name = _split_signature(symbol)[0].replace(" ", "")
        return part == short_name(symbol) or f"::{name}".endswith(f"::{part}")

    return list(filter(is_whole, found)) or found


def _likeness(part: str, symbol: str) -> float:
    name = _split_signature(symbol)[0][:_LISTED_WIDTH]
    spellings = (short_name(symbol), name, symbol[:_LISTED_WIDTH])
    return max(SequenceMatcher(None, part.lower(), text.lower()).ratio() for text in spellings)


def _listed(symbols: Sequence[str]) -> str:
    names = [demangled(symbol).removeprefix("void ") for symbol in symbols[:_MOST_LISTED]]
    names = [name if len(name) <= _LISTED_WIDTH else f"{name[:_LISTED_WIDTH]}..." for name in names]
    if len(symbols) > _MOST_LISTED:
        names.append(f"and {len(symbols) - _MOST_LISTED} more, which `xdsl-ptx list` shows")
    is_long = any("(" in name or len(name) > 60 for name in names)
    return "".join(f"\n  {name}" for name in names) if is_long else ", ".join(names)
