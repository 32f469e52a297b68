"""Typed access to a TOML file, with errors that give the line and column."""

import bisect
import re
import tomllib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, cast

from ..dialects.diagnostics import PtxError

T = TypeVar("T")
KeyPath = tuple[str | int, ...]

_STATEMENT = re.compile(r"""^[ \t]*(\[\[?[ \t]*[A-Za-z"']|[\w"'.-]+[ \t]*=)""", re.MULTILINE)
_BRACE = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|([{}])""")
_KINDS: dict[type, str] = {
    int: "an integer",
    float: "a number",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


@dataclass(frozen=True)
class Table:
    """One table of a file, and the keys and indices that lead to it."""

    items: dict[str, Any]
    file: Path
    text: str
    path: KeyPath = ()

    @staticmethod
    def read(file: Path) -> "Table":
        try:
            text = file.read_text(encoding="utf-8-sig")
            return Table(tomllib.loads(text), file, text)
        except OSError as error:
            raise PtxError(str(error.strerror), str(file)) from None
        except UnicodeDecodeError:
            raise PtxError("not UTF-8 text", str(file)) from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            match = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error))
            if match:
                raise PtxError(match[1], str(file), int(match[2]), int(match[3])) from None
            raise PtxError(str(error), str(file)) from None

    def __contains__(self, key: str) -> bool:
        return key in self.items

    def places_of(self, value: str) -> list[KeyPath]:
        """Return the path of every key that holds `value`, alone or in a list, at any depth."""

        def search(node: Any, path: KeyPath) -> Iterator[KeyPath]:
            if node == value:
                yield path[:-1] if isinstance(path[-1], int) else path
            elif type(node) in (dict, list):
                for step, child in node.items() if hasattr(node, "items") else enumerate(node):
                    yield from search(child, (*path, step))

        return list(dict.fromkeys(search(self.items, ())))

    def allow(self, *keys: str) -> None:
        for key in self.items:
            if key not in keys:
                close = get_close_matches(key, keys, 1)
                hint = f"did you mean '{close[0]}'?" if close else f"expected {', '.join(keys)}"
                raise self.error(f"unknown key here; {hint}", key)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of `key`, which is required unless there is a default."""
        value = self.items.get(key, default)
        if value is None:
            raise self.error(f"'{key}' is missing")
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise self.error(f"expected {_KINDS[kind]}, found {value!r:.40}", key)
        return cast(T, value)

    def choice(self, key: str, *choices: str, required: bool = False) -> Any:
        """One of `choices`; the first is the default."""
        value = self.get(key, str, None if required else choices[0])
        if value not in choices:
            raise self.error(f"expected one of {', '.join(choices)}, found {value!r:.40}", key)
        return value

    def sizes(self, key: str) -> tuple[int, ...]:
        """A positive integer, or a list of them."""
        if key not in self:
            raise self.error(f"'{key}' is missing")
        sizes: list[Any] = self.items[key] if type(self.items[key]) is list else [self.items[key]]
        if not 1 <= len(sizes) <= 32 or not all(type(n) is int and n > 0 for n in sizes):
            raise self.error("expected a positive integer or a list of them", key)
        return tuple(sizes)

    def table(self, key: str) -> "Table":
        self.get(key, dict)
        return Table(self.items[key], self.file, self.text, (*self.path, key))

    def tables(self, key: str) -> list["Table"]:
        items: Any = self.items.get(key, [])
        if type(items) is not list or not all(
            type(item) is dict for item in self.items.get(key, [])
        ):
            raise self.error(f"expected a list of tables, such as [[{key}]]", key)
        return [
            Table(item, self.file, self.text, (*self.path, key, index))
            for index, item in enumerate(self.items.get(key, []))
        ]

    @contextmanager
    def blamed(self, *key: str) -> Generator[None]:
        """Give the errors raised inside this table's place."""
        try:
            yield
        except PtxError as error:
            raise self.error(error.message, *key) from None

    def error(self, message: str, *key: str | int) -> PtxError:
        path = (*self.path, *key)
        name = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path)[1:]
        before = self.text[: self._position(path)].split("\n")
        message = f"{name}: {message}" if name else message
        return PtxError(message, str(self.file), len(before), len(before[-1]) + 1)

    def _position(self, path: KeyPath) -> int:
        """tomllib keeps no positions, so find the shortest prefix of the file that has `path`."""
        if not path:
            return 0
        starts = [match.start(1) for match in _STATEMENT.finditer(self.text)] + [len(self.text)]

        def defines(statement: int) -> bool:
            for end in starts[statement + 1 :]:
                try:
                    node: Any = tomllib.loads(self.text[:end])
                    for step in path:
                        node = node[step]
                except tomllib.TOMLDecodeError:
                    continue
                except LookupError:
                    return False
                break
            return True

        first = bisect.bisect_left(range(len(starts) - 1), True, key=defines)
        start, end = starts[first], starts[min(first + 1, len(starts) - 1)]
        key = self.text[start:end].partition("=")[0].strip()
        index = path[path.index(key) + 1] if key in path[:-1] else None
        if isinstance(index, int) and index < len(spans := _inline_tables(self.text, start, end)):
            start, end = spans[index]
        uses = list(re.finditer(rf"\b{re.escape(str(path[-1]))}\s*=", self.text[start:end]))
        return start + (uses[0].start() if len(uses) == 1 else 0)


def _inline_tables(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Return where each outermost pair of braces in a stretch of text starts and ends."""
    spans: list[tuple[int, int]] = []
    opened: list[int] = []
    for match in _BRACE.finditer(text, start, end):
        if match[1] == "{":
            opened.append(match.start())
        elif match[1] and opened:
            first = opened.pop()
            spans += [] if opened else [(first, match.end())]
    return spans
