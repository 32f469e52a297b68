"""Each exported function, given what the kernel gave that region, returns what the region made."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.dialects.layout import Layout
from xdsl_ptx.dialects.tile.origin import sites_of
from xdsl_ptx.passes.lowering.lower_tiles import lower_function
from xdsl_ptx.passes.raising.recognise_phases import raise_function
from xdsl_ptx.passes.to_linalg.convert import export_function
from xdsl_ptx.runtime.emulator.observer import Observer
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.runner import Runner

ROOT = Path(__file__).parents[2]
KERNELS = {path.stem: (path, path) for path in sorted(ROOT.glob("test/kernels/ptx/*.toml"))}
KERNELS |= {
    name: (ROOT / "examples" / source, ROOT / "examples" / f"{name}.toml")
    for name, source in [
        *((name, "banded") for name in ("banded", "causal", "block_sparse")),
        ("opgrad", "opgrad"),
    ]
}
TOLERANCE = {1: 0.07, 2: 0.01, 4: 0.002, 8: 1e-12}
"""Of the largest element, by the bytes in one. An f32 may have passed through f16 or tf32."""


class Probes(Observer):
    """Records the last value of some tiles and registers in the first block."""

    def __init__(self, function: ptx.FuncOp, values):
        self.moves, self.bits, self.products = {}, {}, defaultdict(dict)
        self.shared = {v: v.first_use.operation for v in values if _is_shared(v)}
        for value in dict.fromkeys(values):
            if value not in self.shared:
                self._probe(value)
        for group in [op for op in function.walk() if isinstance(op, tile.GroupOp)][::-1]:
            outputs = list((last := group.body.block.last_op).operands)
            Rewriter.erase_op(last)
            Rewriter.inline_block(group.body.block, InsertPoint.before(group))
            Rewriter.replace_op(group, [], outputs)
        self.operands = {
            value: (sites_of(op, len(list(op.multiplies()))), "a" if op.a is value else "b")
            for value, op in self.shared.items()
        }
        lower_function(function)

    def _probe(self, value):
        builder, registers = ptx.Builder(), [value]
        bits = tile.tile_of(value).bits if tile.is_tile(value) else ptx.width(value)
        width = 16 if bits == 8 else bits
        if tile.is_tile(value):
            count = tile.layout_of(value).count * bits // width
            builder.ops.append(tile.ToRegistersOp.of([value], [IntegerType(width)] * count))
            registers = builder.ops[0].results
        for number, register in enumerate(registers):
            copy = builder.value("mov.pred" if width == 1 else f"mov.b{width}", width, register)
            self.moves[copy.owner] = value, number
        self.bits[value] = np.ma.masked_all((128, len(registers)), f"u{max(width // 8, 1)}")
        owner = value.owner
        place = (
            InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
        )
        Rewriter.insert_op(builder.ops, place)

    def watches(self, op):
        return op in self.moves or isinstance(op, ptx.WgmmaOp)

    def executed(self, op, threads, operands, results):
        if op in self.moves:
            (value, number), chosen = (
                self.moves[op],
                (threads.grid_block == 0) & (threads.tid < 128),
            )
            self.bits[value][threads.tid[chosen], number] = results[0][chosen]

    def multiplied(self, product):
        if product.threads.grid_block[0] == product.threads.tid[0] == 0:
            self.products[ptx.position(product.op)][product.op] = product

    def elements(self, value, layout: Layout, dtype: np.dtype):
        """By thread and element, and whether each thread got there."""
        bits = self.bits[value][: layout.threads]
        return bits.filled(0).view(dtype), ~np.ma.getmaskarray(bits).any(axis=1)

    def matrix(self, value, attributes, dtype: np.dtype) -> np.ndarray:
        if value in self.shared:
            sites, role = self.operands[value]
            products = (
                p for site in dict.fromkeys(sites) for p in self.products[site.position].values()
            )
            steps = [getattr(product, role)[0] for product in products]
            return np.concatenate(steps, axis=1 if role == "a" else 0)
        layout = Layout.parse(attributes.data["ptx.layout"].data)
        elements, reached = self.elements(value, layout, dtype)
        matrix, places = np.zeros(layout.shape, dtype), np.array(layout.coordinates())[reached]
        matrix[places[..., 0], places[..., 1]] = elements[reached]
        return matrix


def _is_shared(value) -> bool:
    return isinstance(value.type, tile.SharedType)


@pytest.mark.parametrize("name", KERNELS)
def test_regions_agree_with_the_emulator(name, mlir):
    source, launch = KERNELS[name]
    check(source.with_suffix(".ptx").read_text(), read_launch(launch), mlir)


@pytest.mark.parametrize("scales", ["1, -1, 1", "0, -1, 1", "later, 1, 1"])
def test_wgmma_scales(scales, mlir):
    """The second product of this kernel continues an accumulator that is not zero."""
    # B keeps its sign, since an observer sees it only after scaling.
    path = KERNELS["cu_flash_wgmma"][0]
    before, _, last = path.with_suffix(".ptx").read_text().rpartition("wgmma.mma_async")
    last, changes = re.subn(r"\w+, 1, 1, 0;", f"{scales}, 0;", last, count=1)
    assert changes
    flag = "{ .reg .pred later; .reg .b32 n; mov.u32 n, %ctaid.x; setp.ne.u32 later, n, 0; "
    check(f"{before}{flag}wgmma.mma_async{last.replace(';', '; }', 1)}", read_launch(path), mlir)


def check(text: str, launch, mlir) -> None:
    module = xdsl_ptx.lift(text)
    kernel = ptx.find_entry(module, launch.entry)
    raise_function(kernel)
    exports = export_function(kernel, None, set())
    for export in exports:
        export.function.verify()
    probes = Probes(kernel, [port.value for e in exports for port in e.arguments + e.results])
    # A probe reads a wgmma's result before the wait.
    Runner(check_races=False).run(module, launch, probes)

    calls = []
    for export in exports:
        function = export.function
        ports = zip(export.arguments, function.arg_attrs, function.args, strict=True)
        calls.append(
            (function, [probes.matrix(p.value, a, mlir.dtype(x.type)) for p, a, x in ports])
        )
    compared = 0
    for export, results in zip(exports, mlir.run(calls), strict=True):
        ports = zip(export.results, export.function.res_attrs, results, strict=True)
        for port, attributes, result in ports:
            layout = Layout.parse(attributes.data["ptx.layout"].data)
            expected, reached = probes.elements(port.value, layout, result.dtype)
            places = np.array(layout.coordinates())
            actual = result.reshape(layout.shape)[places[..., 0], places[..., 1]]
            expected, actual = (x[reached].astype(float) for x in (expected, actual))
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            tolerance = TOLERANCE[result.itemsize] * largest if result.dtype.kind not in "ib" else 0
            np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=str(attributes))
            compared += bool(largest)
    assert compared
