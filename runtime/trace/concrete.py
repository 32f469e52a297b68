"""Traces a launch for its own sizes and scalars, batch after batch, as a proof needs."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import cache

import numpy as np
from xdsl.ir import Block, SSAValue

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.trace.graph import (
    DATA,
    ELEMENT_SHIFT,
    FALSE,
    SIZE_SHIFT,
    TRUE,
    Array,
    Kind,
    Node,
    Trace,
    depends_on_data,
)
from ...dialects import ptx
from ...dialects.ptx.form import Form
from ...dialects.ptx.operands import In
from ...dialects.tile.formula import operator
from ..emulator.calls import Call
from ..emulator.machine import Execution, Machine
from ..emulator.memory import SEGMENT_BITS
from ..emulator.races import Races
from ..emulator.threads import Batch, Threads
from ..launch_file import Launch
from ..sanitizer.findings import Findings
from ..sanitizer.races import StrictRaces, Timeline
from .issue import Issue
from .memory import Buffer
from .registers import trace_registers
from .shadows import Recorder, as_bytes, as_whole, full, has_data, is_bits
from .tracer import BOOKKEEPING, Tracer

_RATIONAL = frozenset(("add", "sub", "mul", "fma", "mad", "div", "rcp", "neg", "cvt"))
_MOVES = frozenset(("mov", "selp", "shfl"))
_BARRIERS = frozenset(("bar", "barrier", "mbarrier"))
_MASKABLE = frozenset(("ld", "ldu", "st", "atom", "red", "tex", "suld", "sust", "prefetch"))
_ENVIRONMENT = ("clock", "globaltimer", "smid", "nsmid", "gridid")


class TooLarge(Exception):
    """A batch's trace has more elements than its tracer allows."""


@cache
def _is_rational(mnemonic: str) -> bool:
    """Return whether a step gives a float that is a rational function of its arguments."""
    if mnemonic.partition(".")[0] not in _RATIONAL:
        return False
    kind = operator(mnemonic)
    exact = {"rn", "ftz", "approx", "full"}.issuperset(kind.modifiers)
    return exact and ptx.is_float(kind.result)


@cache
def _reads_environment(form: Form) -> bool:
    return any(isinstance(x, ptx.Special) and x.name.startswith(_ENVIRONMENT) for x in form.leaves)


class _ShortCut(Enum):
    """Instructions that are common enough to be traced without the general machinery."""

    NONE = auto()
    ARITHMETIC = auto()
    """One float from whole registers, taken in order."""
    SHARED_LOAD = auto()
    SHARED_STORE = auto()
    GLOBAL_LOAD = auto()
    CONSTANT = auto()
    """Gives constants if its operands are."""


@cache
def _short_cut(form: Form) -> _ShortCut:
    sources, plain = form.args[1:], form.guard is None and not _reads_environment(form)
    in_order = sources == tuple(map(In, range(len(sources))))
    computes = form.opcode in ("add", "sub", "mul", "fma", "max", "min", "cvt")
    if plain and computes and in_order and {"f16", "f32", "f64"}.issuperset(form.types):
        return _ShortCut.ARITHMETIC
    if plain and form.opcode == "ld" and form.reads == 1 and not form.types[-1].startswith("s"):
        kinds = {"shared": _ShortCut.SHARED_LOAD, "global": _ShortCut.GLOBAL_LOAD}
        whole = form.writes == len(ptx.items(form.args[0])) and form.types[-1] != "b128"
        if whole and isinstance(sources[0], ptx.Address) and sources[0].base == In(0):
            return kinds.get(form.space or "", _ShortCut.NONE)
    if plain and form.mnemonic.replace(".volatile", "").rpartition(".")[0] == "st.shared":
        address = form.args[0]
        if isinstance(address, ptx.Address) and (address.base, *sources) == (In(0), In(1)):
            return _ShortCut.SHARED_STORE
    constant = plain and form.is_pure and not _is_rational(form.mnemonic)
    return _ShortCut.CONSTANT if constant else _ShortCut.NONE


@cache
def _unconditional(count: int) -> tuple[Array, Array]:
    """Return the arguments of loads with constant addresses and no mask."""
    return full(count, FALSE), full(count, TRUE)


class _UnroundedRecorder(Recorder):
    """Keeps arithmetic on constants as nodes, since the emulator's results for it are rounded."""

    def step(self, mnemonic: str, size: int, *args: Array, values: Array | None = None) -> Array:
        if values is not None and _is_rational(mnemonic) and np.max(args) < 0:
            return self.node(Kind.STEP, mnemonic, args, len(values), size, values=values)
        return super().step(mnemonic, size, *args, values=values)


class ConcreteTracer(Tracer):
    """
    Gives `consume` one trace for each batch of blocks; call `finish` after the run for the last.

    Only buffers are inputs, and a batch knows nothing of what earlier ones stored. With
    `unrounded`, float arithmetic on constants makes nodes, which do not depend on data. With
    `races`, the sanitizer's race check runs in place of the emulator's, and reports there.
    """

    def __init__(
        self,
        launch: Launch,
        consume: Callable[[Trace], None],
        most_elements: int,
        unrounded: bool = False,
        races: Findings | None = None,
    ):
        super().__init__(launch)
        self._timeline = races and Timeline(races, ())
        self._races: StrictRaces | None = None
        self._unrounded = unrounded
        self._consume = consume
        self._most_elements = most_elements
        self._running = False

    def race_check(self, batch: Batch, shared_bytes: int) -> Races | None:
        alone = batch.block == batch.grid == (1, 1, 1) and not shared_bytes
        if self._timeline and not alone:
            self._races = StrictRaces(batch, shared_bytes, self._timeline)
        return self._races

    def watches(self, op: ptx.InstructionOp) -> bool:
        return op.opcode in ("fence", "membar", "cp") or super().watches(op)

    def executed(
        self,
        op: ptx.InstructionOp,
        threads: Threads,
        operands: Sequence[Array],
        results: Sequence[Array],
    ) -> None:
        if self._races:
            self._races.executed(op, threads)

    def started(self, machine: Machine, kernel: ptx.FuncOp, buffers: Mapping[str, Array]) -> None:
        self.finish()
        self.trace, self._buffers, self._running = Trace(), {}, True
        self._record = (_UnroundedRecorder if self._unrounded else Recorder)(self.trace)
        self._undefined = self._record.unwritten("a register", 16)
        self._loaded: dict[tuple[str, int, int, int], tuple[Buffer, list[Array]]] = {}
        super().started(machine, kernel, buffers)
        self._memory.checks_agreement = machine.races.enabled

    def finish(self) -> None:
        if self._running:
            self._running = False
            self._consume(self.trace)

    def issued(
        self, x: Execution, operands: Sequence[SSAValue], results: Sequence[SSAValue]
    ) -> None:
        form, trace = x.op.form, self.trace
        if trace.element_count > self._most_elements:
            raise TooLarge(f"the trace of a block has over {self._most_elements} values")
        if (kind := _short_cut(form)) is not _ShortCut.NONE:
            shadows = [self._shadows.read(value, x.threads) for value in operands]
            constant = all(shadow is None for shadow in shadows)
            made: Sequence[Array | None] | None = None
            if kind is _ShortCut.ARITHMETIC:
                made = self._arithmetic(x, shadows)
            elif kind is _ShortCut.CONSTANT and constant:
                made = [None] * len(results)
            elif kind is _ShortCut.SHARED_LOAD and constant:
                made = self._load_shared(x)
            elif kind is _ShortCut.SHARED_STORE and shadows[0] is None:
                made = self._store_shared(x, shadows[1])
            elif kind is _ShortCut.GLOBAL_LOAD and constant:
                made = self._load_global(x)
            if made is not None:
                for value, shadow, bits in zip(results, made, x.results, strict=True):
                    self._shadows.write(value, x.threads, shadow, bits)
                return
        if self._races and form.opcode in ("ret", "exit") and not x.frame.caller:
            leaving = form.guard is None or x.operands[form.guard_index] == form.guard
            self._races.exit(x.op, x.threads if leaving is True else x.threads[leaving])
        super().issued(x, operands, results)

    def _arithmetic(self, x: Execution, args: Sequence[Array | None]) -> list[Array] | None:
        """Make the node, if all threads have whole elements and the first operand is data."""
        trace, record, count, (values,) = self.trace, self._record, x.threads.count, x.results
        whole = [arg for arg in args if arg is not None and arg.ndim == 1]
        if len(whole) < len(args) or not whole[0].item(0) & DATA:
            return None
        if count > 1 and whole[0].min() < 0:
            return None
        size, form = values.itemsize, x.op.form
        if form.opcode == "cvt" and [8 * size, 8 * x.operands[0].itemsize] != [
            ptx.TYPE_BITS[name] for name in form.types
        ]:
            return None
        self._enter(x.op, x.threads)
        start, place = trace.element_count, (len(trace.nodes), x.op, (), record.threads, values)
        trace.nodes.append(
            Node(Kind.STEP, form.mnemonic, tuple(whole), start, count, size, True, *place)
        )
        first = start << ELEMENT_SHIFT | DATA | size.bit_length() - 1 << SIZE_SHIFT
        return [np.arange(first, first + (count << ELEMENT_SHIFT), 1 << ELEMENT_SHIFT)]

    def _load_shared(self, x: Execution) -> list[Array] | None:
        form, count = x.op.form, len(x.results)
        size, address = ptx.TYPE_BITS[form.types[-1]] // 8, form.args[1]
        if x.threads.batch.cluster_size > 1 or any(bits.itemsize != size for bits in x.results):
            return None
        assert isinstance(address, ptx.Address)
        addresses = x.operands[0].astype(np.int64) + address.offset
        data = self._memory.read_shared(x.threads, addresses, size * count)
        if count == 1:
            return [as_whole(data)]
        items = as_whole(data.reshape(-1, size))
        return [items[n::count] for n in range(count)]

    def _store_shared(self, x: Execution, shadow: Array | None) -> list[Array] | None:
        form, (base, bits) = x.op.form, x.operands
        size, address = bits.itemsize, form.args[0]
        if x.threads.batch.cluster_size > 1 or ptx.TYPE_BITS[form.types[-1]] != 8 * size:
            return None
        if size > 4 or (shadow is not None and is_bits(shadow, size)):
            return None
        assert isinstance(address, ptx.Address)
        data = as_bytes(self._record.constants(bits) if shadow is None else shadow, size)
        addresses = base.astype(np.int64) + address.offset
        return [] if self._memory.write_shared(x.threads, addresses, data) else None

    def _load_global(self, x: Execution) -> list[Array] | None:
        """Load whole elements of a buffer that nothing has written."""
        form, threads, size = x.op.form, x.threads, x.results[0].itemsize
        address, key = form.args[1], None
        assert isinstance(address, ptx.Address)
        if threads.count == 1:
            # A serial reference kernel repeats most of its loads.
            key = (form.mnemonic, size, x.operands[0].item(0) + address.offset, threads.ids.item(0))
            if (known := self._loaded.get(key)) and known[0].stored is None:
                return known[1]
        addresses = x.operands[0].astype(np.int64) + address.offset
        buffer, _, offsets = self._memory.in_global_memory(addresses)
        if not buffer or buffer.stored is not None or np.ptp(addresses >> SEGMENT_BITS):
            return None
        if any(bits.itemsize != buffer.item for bits in x.results):
            return None
        if 8 * size != ptx.TYPE_BITS[form.types[-1]]:
            return None
        self._enter(x.op, threads)
        args, count = _unconditional(threads.count), len(x.results)
        made = self._record.node(
            Kind.LOAD, buffer.name, args, threads.count, size * count, data=True, item=size
        )
        node = self.trace.nodes[-1]
        node.values = node.bias = offsets
        items = [made + size * n for n in range(count)]
        if key:
            self._loaded[key] = buffer, items
        return items

    def _count_iterations(
        self, flow: ControlFlow, source: Block, target: Block, threads: Threads
    ) -> None:
        """A proof has no use for loops."""

    def _is_needed(self, i: Issue) -> bool:
        form = i.x.op.form
        if (self._unrounded and _is_rational(form.mnemonic)) or _reads_environment(form):
            return True
        return super()._is_needed(i) or not (form.is_pure or form.opcode in BOOKKEEPING)

    def _trace(self, i: Issue) -> None:
        form = i.x.op.form
        if isinstance(i.x.op, ptx.CallOp) and Call(i.x.op).system_call == "vprintf":
            return i.give_up("printf gives it")
        guarded = form.guard is not None and depends_on_data(i.guard()).any()
        copies = form.opcode == "cp" and ("ca" in form.modifiers or "cg" in form.modifiers)
        if guarded and not (form.is_pure or copies or form.opcode in (*_MASKABLE, "ret", "exit")):
            i.lose(f"data decides whether '{form.mnemonic}' runs")
        elif form.opcode in _BARRIERS and "red" not in form.modifiers and _has_data(i):
            i.lose(f"an operand of '{form.mnemonic}' depends on data")
        super()._trace(i)

    def _compute(self, i: Issue) -> None:
        form = i.x.op.form
        if _reads_environment(form):
            i.give_up("it depends on when or where the block runs")
        elif (self._unrounded and _is_rational(form.mnemonic)) or _has_data(i):
            trace_registers(i)
        elif form.opcode in _MOVES:
            super()._compute(i)


def _has_data(i: Issue) -> bool:
    """Return whether an operand depends on data, the guard and the results' old values aside."""
    count = i.x.op.form.guard_index
    pairs = zip(i.operands[:count], i.x.operands, strict=False)
    return any(shadow is not None and has_data(shadow, bits.itemsize) for shadow, bits in pairs)
