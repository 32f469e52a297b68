"""Errors that are the input's fault, and how they reach the user."""

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException, ParseError


class PtxError(DiagnosticException):
    """Bad input or a refused request, with its place where one is known."""

    def __init__(self, message: str, file: str | None = None, line: int = 0, column: int = 0):
        super().__init__(message, file, line, column)
        self.message = message
        self.file = file
        self.line = line
        self.column = column

    def __str__(self) -> str:
        place = [self.file or "<input>"] if self.file or self.line else []
        place += [str(number) for number in (self.line, self.column) if number]
        return f"{':'.join(place)}: error: {self.message}" if place else f"error: {self.message}"


class FatalPtxError(PtxError, SystemExit):
    """
    A `PtxError` that, if nobody catches it, ends the process with its message alone.
    `xdsl-opt` has no other way for a plugin to fail without a traceback.
    """

    def __init__(self, message: str, file: str | None = None, line: int = 0, column: int = 0):
        super().__init__(message, file, line, column)
        self.code = str(self)


@contextmanager
def without_traceback() -> Generator[None]:
    """Report errors as plain messages from the frontends, passes and targets of `xdsl-opt`."""
    try:
        yield
    except PtxError as error:
        raise FatalPtxError(error.message, error.file, error.line, error.column) from None


class _FatalParseError(ParseError, SystemExit):
    """What `FatalPtxError` is to `PtxError`."""


@contextmanager
def parse_errors_without_traceback() -> Generator[None]:
    try:
        yield
    except ParseError as error:
        fatal, place = _FatalParseError(error.span, error.msg), error.span.get_location()
        fatal.code = str(PtxError(error.msg, place.file, place.line, place.col))
        raise fatal from None


def set_source_file(op: Operation, name: str) -> None:
    op.location = FileLineColLoc(StringAttr(name), IntAttr(1), IntAttr(1))


def source_file(op: Operation) -> str | None:
    """Return the file that `op` was lifted from, if that is known."""
    parent: Operation | None = op
    while parent is not None:
        if isinstance(parent.location, FileLineColLoc):
            return parent.location.filename.data
        parent = parent.parent_op()
    return None
