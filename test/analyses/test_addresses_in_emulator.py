"""Static addresses and element formulas against what the emulator observes."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from xdsl_ptx.analyses.memory.describe import describe_memory
from xdsl_ptx.analyses.memory.kernel import KernelMemory
from xdsl_ptx.analyses.memory.operands import AXES, registers, tile_corners
from xdsl_ptx.analyses.symbolic.expressions import Parameter, Register, Symbol, Trip
from xdsl_ptx.dialects import ptx
from xdsl_ptx.dialects.fragments import fragment
from xdsl_ptx.runtime.emulator.emulate import emulate
from xdsl_ptx.runtime.emulator.observer import Observer
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.common import load

ROOT = Path(__file__).parents[2]
LAUNCHES = [path for path in sorted(ROOT.glob("examples/*.toml")) if "large" not in path.stem]
LAUNCHES += sorted(ROOT.glob("test/kernels/ptx/*.toml"))


class Comparer(Observer):
    def __init__(self, kernel, launch, args):
        self.kernel, self.grid = kernel, launch.grid
        self.args = {p.name: arg for p, arg in zip(kernel.function.params, args, strict=True)}
        shape = (np.prod(launch.grid), kernel.block.count)
        self.loops = kernel.addresses.flow.loops
        self.trips = {loop: np.full(shape, -1) for loop in self.loops}
        # A trip is counted at the first unguarded instruction of the loop's header.
        self.counted_at = {
            next(
                o for o in loop.header.ops if isinstance(o, ptx.InstructionOp) and not o.guard
            ): loop
            for loop in self.loops
        }
        self.compared = set()
        self.operands = {}

    def watches(self, op):
        return op in self.counted_at or op in self.kernel.made_by or op in self.kernel.steps

    def executed(self, op, threads, operands, results):
        if loop := self.counted_at.get(op):
            self.trips[loop][threads.grid_block, threads.tid] += 1
            for inner in self.loops:
                if inner.parent is loop:
                    self.trips[inner][threads.grid_block, threads.tid] = -1
        if op in self.kernel.steps and threads.grid_block[0] == 0:
            first_warp = {v: a[:32].copy() for v, a in zip(op.operands, operands, strict=True)}
            self.operands.setdefault(op, first_warp)

    def argument(self, word):
        arg = self.args[word.name]
        return arg[max(o for o in arg if o <= word.offset)] if isinstance(arg, dict) else arg

    def leaf(self, leaf, seen, block):
        if isinstance(leaf, Trip):
            return self.trips[leaf.loop][block] + (self.counted_at.get(seen.op) is leaf.loop)
        if isinstance(leaf, Symbol):
            start = seen.shared_variables[leaf.name]
            assert start % leaf.alignment == 0
            return start // leaf.alignment
        if isinstance(leaf, Register):
            axis = "xyz".index(leaf.name[-1])
            place = np.unravel_index(block, self.grid, order="F")
            return int(self.grid[axis] if leaf.name.startswith("nctaid") else place[axis])
        assert isinstance(leaf, Parameter), f"line {seen.op.line} is unresolved: {leaf.reason}"
        arg = self.argument(leaf)
        return int(arg) if isinstance(arg, np.generic) else 0

    def accessed(self, seen):
        candidates = self.kernel.made_by[seen.op]
        static = [a for a in candidates if a.space == seen.space and a.kind != "mbarrier"]
        if seen.space == "param" or not static or static[0].coordinates:
            return
        for block in np.unique(seen.threads.grid_block).tolist():
            mine = seen.threads.grid_block == block
            tids, offsets = seen.threads.tid[mine], seen.offsets[mine]
            assert self.kernel.addresses.threads(seen.op)[tids].all()
            expected = []
            for access in static:
                if isinstance(access.base, Parameter):
                    assert self.argument(access.base) is seen.buffer
                address = access.descriptor.start if access.descriptor else access.address
                given = {leaf: self.leaf(leaf, seen, block) for leaf in address.leaves}
                expected.append((access, self.kernel.block.spread(address.evaluate(given))))
            self.compare(seen, expected, tids, offsets)
        self.compared.add(seen.op)

    def compare(self, seen, expected, tids, offsets):
        access, starts = expected[0]
        if access.kind in ("load", "store", "atomic"):
            assert (starts[tids].tolist(), access.size) == (offsets.tolist(), seen.size), (
                seen.op.line
            )
            return
        observed = set((offsets[:, None] + np.arange(seen.size)).ravel().tolist())
        block = self.kernel.block
        warps = np.isin(block.numbers // 32, tids // 32) & access.threads
        covered = []
        for access, starts in expected:
            firsts = np.unique(starts[tids if access.op.opcode == "cp" else warps])[:, None]
            if access.descriptor:
                firsts = access.descriptor.swizzled(firsts + access.descriptor.chunks).reshape(
                    -1, 1
                )
            size = 16 if access.descriptor else access.size
            covered.append(set((firsts + np.arange(size)).ravel().tolist()))
        assert observed in covered, seen.op.line


def check_elements(kernel, comparer, buffers):
    """Reads each operand from its buffer by its formula, and compares that with the registers."""
    checked = 0
    for gemm, operands in zip(kernel.gemms, describe_memory(kernel).gemms, strict=True):
        for role, names in AXES.items():
            source, *others = getattr(operands, role)
            place = source.placement
            if others or not place or place.space != "global" or set(source.through) - {"pack"}:
                continue
            if not place.ranges or not place.element or "param" in place.address:
                continue
            layout, size = fragment(gemm.multiply, role), gemm.multiply.element_bits(role) // 8
            where = np.array((layout.transposed() if role == "b" else layout).coordinates()[:32])
            seen = set()
            for step, corner in tile_corners(kernel, gemm, role).items():
                if corner not in seen:
                    seen.add(corner)
                    indices = {n: where[..., i] + corner[i] for i, n in enumerate(names)}
                    formula = place.element.replace("/", "//").replace("[", "np.array([", 1)
                    offsets = eval(formula.replace("][", "])["), {"np": np}, indices)
                    held = [comparer.operands[step.op][v] for v in registers(step.op, role)]
                    data = buffers[place.buffer][offsets[..., None] + np.arange(size)]
                    assert np.stack(held, axis=1).tobytes() == data.tobytes(), source.description
                    checked += 1
    return checked


@pytest.mark.parametrize("path", LAUNCHES, ids=lambda path: path.stem)
def test_static_addresses_are_the_observed_ones(path):
    launch = read_launch(path)
    source = path.with_suffix(".ptx")
    module = load(source if source.exists() else path.with_name("banded.ptx"))
    kernel = KernelMemory(ptx.find_entry(module, launch.entry), launch.block)
    args, _ = launch.instantiate()
    comparer = Comparer(kernel, launch, args)
    before = defaultdict(lambda: None)
    for access in kernel.accesses:
        if access.space == "global" and isinstance(access.base, Parameter):
            array = comparer.argument(access.base)
            before[kernel.buffer(access)] = np.frombuffer(array.tobytes(), np.uint8)
    emulate(
        module,
        launch.entry,
        launch.grid,
        launch.block,
        args,
        launch.shared_bytes,
        observer=comparer,
    )

    listed = {
        a.op for a in kernel.accesses if a.space in ("global", "shared") and a.kind != "mbarrier"
    }
    assert len(comparer.compared) >= 0.9 * len(listed) > 0
    checked = check_elements(kernel, comparer, before)
    assert checked > 1000 or path.stem != "enc4"
