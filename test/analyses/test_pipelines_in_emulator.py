"""
What the report prints of pipelined kernels, against the emulator, for every warp and block.

The formulas are evaluated as text, so this tests what a reader sees and not the analyses' terms.
"""

import re
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from xdsl_ptx.analyses.memory.describe import describe_memory
from xdsl_ptx.analyses.memory.kernel import KernelMemory
from xdsl_ptx.analyses.memory.operands import AXES, registers, tile_corners
from xdsl_ptx.analyses.symbolic.values import line_of
from xdsl_ptx.dialects import ptx
from xdsl_ptx.dialects.fragments import fragment
from xdsl_ptx.runtime.emulator.emulate import emulate
from xdsl_ptx.runtime.emulator.observer import Observer
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.common import load

TESTS = Path(__file__).parents[1]
LAUNCHES = [
    *sorted(TESTS.glob("kernels/ptx/*_pipelined_*.toml")),
    *sorted(TESTS.glob("analyses/pipelines/*.toml")),
]
SHARED_BYTES = 1 << 17


def ring(*values):
    *before, cycle = values
    return np.array(before + cycle * 200)


FUNCTIONS = {"ring": ring, "min": np.minimum, "max": np.maximum, "select": np.where}
FUNCTIONS["mulhi"] = lambda a, b: np.int64(a) * b >> 32


@cache
def compiled(formula):
    """None for a formula that says that it is not known, or is cut short."""
    if re.search("…|unknown|table", formula):
        return None
    formula = re.sub(r"(param_\d+)\[(\d+)\]", r"\1_\2", formula)
    return compile(re.sub("[.@]", "_", formula).replace("/", "//"), formula, "eval")


class Witness(Observer):
    """Keeps its own shared memory and copy groups, and checks each statement as it applies."""

    def __init__(self, kernel, facts, launch, args):
        self.kernel, self.facts, self.grid = kernel, facts, launch.grid
        self.checked = Counter()
        self.names, self.arrays = dict(FUNCTIONS), {}
        self.names |= {f"nctaid_{axis}": n for axis, n in zip("xyz", self.grid, strict=True)}
        for parameter, arg in zip(kernel.function.params, args, strict=True):
            name = kernel.addresses.leaves.short_name(parameter.name)
            fields = arg.items() if isinstance(arg, dict) else [(None, arg)]
            for offset, value in fields:
                label = name if offset is None else f"{name}[{offset}]"
                if isinstance(value, np.ndarray):
                    self.arrays[id(value)] = label
                elif isinstance(value, np.integer):
                    self.names[label.replace("[", "_").rstrip("]")] = int(value)
        shape = (np.prod(launch.grid), kernel.block.count)
        self.headers = {
            next(op for op in loop.header.ops if getattr(op, "guard", 1) is None): loop
            for loop in kernel.addresses.flow.loops
        }
        self.trips = {loop: np.full(shape, -1) for loop in self.headers.values()}
        self.data = np.zeros((shape[0], SHARED_BYTES), np.uint8)
        self.writer = np.zeros((shape[0], SHARED_BYTES), np.int32)
        self.copies = {copy.line: copy for copy in facts.copies}
        self.stores = {write.line: write for write in facts.writes}
        self.sides, self.variables = {}, {}
        self.groups = defaultdict(lambda: [[]])
        self.commits, self.waits, self.suppliers = (defaultdict(set) for _ in range(3))
        self.buffers_of = defaultdict(set)
        self.offsets = defaultdict(dict)

    def scope(self, op, blocks, tids):
        names = self.names | {"lane": tids % 32, "warp": tids // 32}
        names |= {name.replace(".", "_"): x[tids] for name, x in self.kernel.block.tid.items()}
        places = np.unravel_index(blocks, self.grid, order="F")
        names |= {f"ctaid_{axis}": place for axis, place in zip("xyz", places, strict=True)}
        for loop, trips in self.trips.items():
            names[f"trip_{line_of(loop.header)}"] = trips[blocks, tids] + (
                self.headers.get(op) is loop
            )
        return names

    def check_address(self, seen, buffer, formula):
        start = self.variables[buffer] if seen.space == "shared" else 0
        assert seen.space == "shared" or self.arrays[id(seen.buffer)] == buffer
        if code := compiled(formula):
            scope = self.scope(seen.op, seen.threads.grid_block, seen.threads.tid)
            assert np.all(start + eval(code, scope) == seen.offsets), (seen.op.line, formula)
            self.checked["addresses"] += 1

    def accessed(self, seen):
        line, blocks = seen.op.line, seen.threads.grid_block[:, None]
        self.variables = seen.shared_variables
        if copy := self.copies.get(line):
            self.sides[seen.space] = seen
            if seen.writes:
                self.check_address(seen, copy.destination, copy.destination_address)
            else:
                self.check_address(seen, copy.source, copy.source_address)
        elif seen.space == "global" and seen.writes and seen.op.opcode == "st":
            self.check_address(seen, self.stores[line].buffer, self.stores[line].address)
        if seen.space == "global":
            self.buffers_of[line].add(self.arrays[id(seen.buffer)])
            scope = self.scope(seen.op, seen.threads.grid_block, seen.threads.tid)
            indices = {k.replace("_", "."): v for k, v in scope.items() if k.startswith("ctaid")}
            indices |= {k.replace("_", "@"): v for k, v in scope.items() if k.startswith("trip")}
            self.indices = list(indices)
            for *key, offset in zip(seen.threads.tid, *indices.values(), seen.offsets, strict=True):
                self.offsets[line][tuple(key)] = offset
        elif seen.space == "shared":
            where = blocks, seen.offsets[:, None] + np.arange(seen.size)
            if seen.writes:
                self.writer[where], self.data[where] = line, 0
            else:
                self.suppliers[line].update(np.unique(self.writer[where]).tolist())

    def executed(self, op, threads, operands, results):
        if loop := self.headers.get(op):
            self.trips[loop][threads.grid_block, threads.tid] += 1
        if op.opcode == "cp":
            self.copy_data()
            for warp in set(zip(threads.grid_block, threads.tid // 32, strict=True)):
                self.follow_groups(op, self.groups[warp])
        elif op in self.kernel.steps:
            held = dict(zip(op.operands, operands, strict=True))
            for role in "ab":
                self.check_operand(op, role, threads, held)

    def copy_data(self):
        target, source = self.sides.pop("shared", None), self.sides.pop("global", None)
        if target and source:
            count = self.kernel.block.count
            ids = [side.threads.grid_block * count + side.threads.tid for side in (target, source)]
            offsets = target.offsets[np.isin(*ids)][:, None] + np.arange(source.size)
            data = source.buffer.reshape(-1).view(np.uint8)
            copied = data[source.offsets[:, None] + np.arange(source.size)]
            self.data[source.threads.grid_block[:, None], offsets] = copied

    def follow_groups(self, op, groups):
        """The last of a warp's groups is the open one."""
        if op.line in self.copies:
            groups[-1].append(op.line)
        elif "commit_group" in op.modifiers:
            for line in groups[-1]:
                self.commits[line].add(op.line)
            groups.append([])
        else:
            while len(groups) - 1 > op.sources[0]:
                for line in groups.pop(0):
                    self.waits[line].add(op.line)

    def check_operand(self, op, role, threads, held):
        """Reads the operand from shared memory by its formula, and compares with the registers."""
        number, step = self.kernel.steps[op]
        gemm, source = self.kernel.gemms[number - 1], getattr(self.facts.gemms[number - 1], role)[0]
        place = source.placement
        if not (place and place.element and source.direct and source.kind == "shared"):
            return
        copied = (self.facts.shared_regions[n - 1].kind == "copies" for n in source.regions)
        moves = [f"({s.bytes})*{s.per}" for s in place.strides] + [place.start or "0"]
        if not all(copied) or not (code := compiled(" + ".join([place.element, *moves]))):
            return
        blocks, tids = threads.grid_block[:, None], threads.tid[:, None]
        scope = self.scope(op, blocks, tids)
        layout = fragment(gemm.multiply, role)
        cells = np.array((layout.transposed() if role == "b" else layout).coordinates())
        cells = cells[threads.tid % 32] + tile_corners(self.kernel, gemm, role)[step]
        offsets = eval(code, scope | dict(zip(AXES[role], np.moveaxis(cells, -1, 0), strict=True)))
        size = gemm.multiply.element_bits(role) // 8
        where = self.variables[place.buffer] + offsets[..., None] + np.arange(size)
        found = self.data[blocks[..., None], where].reshape(len(tids), -1)
        actual = np.stack([held[value] for value in registers(op, role)], axis=1).view(np.uint8)
        applies = np.ones(len(tids), np.bool_)
        for limit in place.only_in:
            assert limit == "the first iteration", "every warp of these kernels has a formula"
            applies = self.trips[gemm.loop][threads.grid_block, threads.tid] == 0
        assert (found == actual)[applies].all(), source.description
        self.checked[role] += int(applies.any())


def witnessed(path, source=None):
    launch, module = read_launch(path), load(source or path.with_suffix(".ptx"))
    kernel = KernelMemory(ptx.find_entry(module, launch.entry), launch.block)
    args, _ = launch.instantiate()
    witness = Witness(kernel, describe_memory(kernel), launch, args)
    emulate(
        module, launch.entry, launch.grid, launch.block, args, launch.shared_bytes, observer=witness
    )
    return witness


@pytest.fixture(scope="module", params=LAUNCHES, ids=lambda path: path.stem)
def witness(request):
    return witnessed(request.param)


def test_addresses_and_operands_hold_in_every_warp_and_block(witness):
    assert min(witness.checked[what] for what in ("addresses", "a", "b")) >= 8, witness.checked


def test_buffers_are_the_arrays_that_are_used(witness):
    used = set().union(*witness.buffers_of.values())
    assert {buffer.name for buffer in witness.facts.buffers} == used
    assert {field.buffer for field in witness.facts.parameters if field.use == "pointer"} == used


def test_strides_hold_between_all_neighbours(witness):
    compared = 0
    for buffer in witness.facts.buffers:
        lines = [line for line, names in witness.buffers_of.items() if buffer.name in names]
        for stride, line in ((stride, line) for stride in buffer.strides for line in lines):
            axis, offsets = 1 + witness.indices.index(stride.per), witness.offsets[line]
            step = eval(compiled(str(stride.bytes)), dict(witness.names))
            for key, offset in offsets.items():
                after = (*key[:axis], key[axis] + 1, *key[axis + 1 :])
                if after in offsets and key[axis] >= 0:
                    assert offsets[after] - offset == step, (buffer.name, stride, line)
                    compared += 1
    assert compared or all(buffer.varies_with for buffer in witness.facts.buffers)


def test_copies_have_their_commits_waits_and_readers(witness):
    for copy in witness.facts.copies:
        assert witness.commits[copy.line] == {copy.commit_line}
        assert copy.wait_line in witness.waits[copy.line]
        assert witness.waits[copy.line] <= {copy.wait_line, *copy.other_wait_lines}
        readers = {line for line, writers in witness.suppliers.items() if copy.line in writers}
        assert copy.consumer_line in (readers or {None})


def test_operands_come_from_their_regions(witness):
    regions = witness.facts.shared_regions
    for operands in witness.facts.gemms:
        for sources in (operands.a, operands.b):
            reads = [line for source in sources for line in source.placement.lines]
            writers = set().union(*(witness.suppliers[line] for line in reads)) - {0}
            named = [regions[n - 1] for source in sources for n in source.regions]
            assert writers <= {line for region in named for line in region.write_lines}
            assert all(writers.intersection(region.write_lines) for region in named)
    for region in (region for region in regions if region.kind == "copies"):
        copied = set().union(*(witness.buffers_of[line] for line in region.write_lines))
        assert set(region.from_buffers) == copied
        assert region.bytes_read or not region.reads_known
