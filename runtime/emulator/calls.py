"""Passing arguments to a function and results back, between registers and `.param` variables."""

import math
from collections.abc import Sequence

import numpy as np

from ...dialects import ptx
from .floats import Array
from .instructions.decoder import Reader, reader, writer
from .machine import Execution
from .memory import element_type
from .system_calls import SYSTEM_CALLS
from .threads import Fault


class Call:
    """The operands of a `call`."""

    def __init__(self, op: ptx.InstructionOp):
        form = op.form
        self.returned = ptx.items(form.args[0]) if form.has_destination else ()
        target, *rest = form.args[form.has_destination :]
        self.target: Reader = reader(target, "s64")
        self.passed = rest[0].items if rest and isinstance(rest[0], ptx.Group) else ()
        name = target.name if isinstance(target, ptx.Symbol) else ""
        self.system_call = name if name in SYSTEM_CALLS else ""
        """The name of the callee, if the driver has such a function."""

    def pass_arguments(self, caller: Execution, callee: Execution) -> list[Array]:
        """Returns the values of the callee's `.reg` parameters."""
        registers: list[Array] = []
        for formal, actual in _paired(callee.frame.function.params, self.passed, "arguments"):
            data = _read(caller, actual, formal)
            if formal.registers:
                registers += _split(data, formal)
            else:
                _store(callee, formal.name, formal, data)
        return registers

    def call_system(self, x: Execution) -> None:
        """Run the function `system_call` for all the threads, and give them its result."""
        sizes, function = SYSTEM_CALLS[self.system_call]
        formals = [ptx.Variable("", "param", f"b{8 * size}") for size in sizes]
        arguments = [
            _split(_read(x, actual, formal), formal)[0]
            for formal, actual in _paired(formals, self.passed, "arguments")
        ]
        result = _join([function(x, *arguments)])
        for actual in self.returned[:1]:
            _write(x, actual, ptx.Variable("", "param", "b32"), result)

    def take_results(self, caller: Execution, callee: Execution, registers: list[Array]) -> None:
        for formal, actual in _paired(callee.frame.function.returns, self.returned, "results"):
            if count := len(formal.registers):
                data, registers = _join(registers[:count]), registers[count:]
            else:
                data = _load(callee, formal.name, formal)
            _write(caller, actual, formal, data)


def _read(caller: Execution, actual: ptx.Operand, formal: ptx.Variable) -> Array:
    if isinstance(actual, ptx.Symbol):
        return _load(caller, actual.name, formal)
    return _join([reader(item, formal.type)(caller) for item in ptx.items(actual)])


def _write(caller: Execution, actual: ptx.Operand, formal: ptx.Variable, data: Array) -> None:
    if isinstance(actual, ptx.Symbol):
        _store(caller, actual.name, formal, data)
    else:
        for item, value in zip(ptx.items(actual), _split(data, formal), strict=True):
            writer(item)(caller, value)


def _paired(
    formals: list[ptx.Variable], actuals: Sequence[ptx.Operand], what: str
) -> list[tuple[ptx.Variable, ptx.Operand]]:
    if len(formals) != len(actuals):
        raise Fault(f"the function has {len(formals)} {what}, the call {len(actuals)}")
    return list(zip(formals, actuals, strict=True))


def _join(values: list[Array]) -> Array:
    """The bytes of each thread's values, as a row."""
    return np.stack(values, axis=1).view(np.uint8)


def _split(data: Array, formal: ptx.Variable) -> list[Array]:
    dtype = np.bool_ if formal.type == "pred" else element_type(data.shape[1] // formal.vector)
    return list(np.ascontiguousarray(data.view(dtype).T))


def _piece(x: Execution, name: str, formal: ptx.Variable) -> int:
    return math.gcd(formal.size, x.find(name).address, 8)


def _load(x: Execution, name: str, formal: ptx.Variable) -> Array:
    address, size = x.address_of(name, generic=True), _piece(x, name, formal)
    return _join([x.load(None, address + at, size) for at in range(0, formal.size, size)])


def _store(x: Execution, name: str, formal: ptx.Variable, data: Array) -> None:
    address, size = x.address_of(name, generic=True), _piece(x, name, formal)
    for index, column in enumerate(data.view(element_type(size)).T):
        x.store(None, address + index * size, column)
