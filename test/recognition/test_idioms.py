"""The project's own kernels get exactly their idioms, and the same bits once regenerated."""

import random
import tomllib
from collections import Counter
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.ir import Operation
from xdsl_ptx.analyses.gemm.gemms import find_gemms
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.passes.raising.recognise_phases import raise_function
from xdsl_ptx.runtime.launch_file import read_launch

KERNELS = Path(__file__).parents[1] / "kernels"
EXPECTED = tomllib.loads((KERNELS / "expected.toml").read_text())
UNLIKE_ANY_IDIOM = {"tl_miss_l1_norm", "tl_miss_row_sum"}


def lifted(name):
    return xdsl_ptx.lift((KERNELS / "ptx" / f"{name}.ptx").read_text())


def outputs(module, name):
    launch = read_launch(KERNELS / "ptx" / f"{name}.toml")
    args, buffers = launch.instantiate()
    xdsl_ptx.launch(module, launch.entry, launch.grid, launch.block, args, launch.shared_bytes)
    return [buffer.tobytes() for buffer in buffers.values()]


@pytest.mark.parametrize("name", EXPECTED)
def test_idioms_and_near_misses(name):
    module, expected = lifted(name), EXPECTED[name]
    reading = raise_function(ptx.find_entry(module))
    assert sorted(idiom.kind for idiom in reading.idioms) == sorted(expected["idioms"])
    named = {op.meaning.data.kind for op in module.walk() if isinstance(op, tile.IdiomOp)}
    assert named == set(expected["idioms"])
    missed = "near_miss" in expected and name not in UNLIKE_ANY_IDIOM
    kinds = [expected["near_miss"].partition(":")[0]] if missed else []
    assert [miss.kind for miss in reading.near_misses] == kinds


@pytest.mark.parametrize("name", EXPECTED)
def test_regenerated_from_text_with_the_same_bits(name, reparsed):
    module = lifted(name)
    assert raise_function(ptx.find_entry(module)).raised
    assert outputs(reparsed(module), name) == outputs(lifted(name), name)


def swap_operands(op, rng):
    commutes = op.opcode in ("add", "mul", "fma", "min", "max") and op.guard is None
    if commutes and rng.random() < 0.5:
        first, second, *rest = op.sources
        builder = ptx.Builder()
        builder.emit(op.mnemonic, op.results[0].type, second, first, *rest)
        op.parent.insert_ops_before(builder.ops, op)
        op.results[0].replace_all_uses_with(builder.ops[0].results[0])
        op.parent.erase_op(op)


def add_copies(op, rng):
    for index, value in enumerate(op.operands):
        if ptx.width(value) in (16, 32, 64) and op.opcode != "wgmma" and rng.random() < 0.2:
            builder = ptx.Builder()
            op.operands[index] = builder.value(f"mov.b{ptx.width(value)}", ptx.width(value), value)
            op.parent.insert_ops_before(builder.ops, op)


def is_free(op):
    """Arithmetic, shuffles and synchronous multiplies may go wherever their operands allow."""
    return isinstance(op, ptx.InstructionOp) and not op.effects & ~ptx.Effect.LANES


def reorder(block, rng):
    waits: dict[Operation, set[Operation]] = {}
    fixed, since = [], []
    for op in block.ops:
        waits[op] = {value.owner for value in op.operands if value.owner in waits} | set(fixed[-1:])
        if is_free(op):
            since.append(op)
        else:
            if not isinstance(op, ptx.InstructionOp) or op.effects & ~ptx.Effect.READ:
                waits[op].update(since)
                since = []
            fixed.append(op)
    for op in waits:
        op.detach()
    while waits:
        op = rng.choice([op for op, before in waits.items() if before.isdisjoint(waits)])
        block.add_op(op)
        del waits[op]


def disguised(module, seed):
    rng, function = random.Random(seed), ptx.find_entry(module)
    for change in (swap_operands, add_copies):
        for op in list(function.operations()):
            if isinstance(op, ptx.InstructionOp):
                change(op, rng)
    for block in function.body.blocks:
        reorder(block, rng)
        for value in (*block.args, *(result for op in block.ops for result in op.results)):
            value.name_hint = f"v{rng.randrange(40)}w{ptx.width(value)}"
    return xdsl_ptx.lift(xdsl_ptx.emit(module))


def understanding(module):
    function = ptx.find_entry(module)
    gemms = Counter((g.m, g.n, g.k, g.structure) for g in find_gemms(function))
    reading = raise_function(function)
    idioms = Counter((i.kind, i.axis, i.width, i.formula, i.facts) for i in reading.idioms)
    return gemms, idioms, Counter((miss.kind, miss.reason) for miss in reading.near_misses)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", EXPECTED)
def test_order_operands_names_and_copies_change_nothing(name, seed):
    module = disguised(lifted(name), seed)
    before = outputs(module, name)
    assert understanding(module) == understanding(lifted(name))
    assert outputs(module, name) == before
