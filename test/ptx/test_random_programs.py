"""Seeded random kernels compute the same after any pass and the way out of SSA."""

import os
import random

import numpy as np
import pytest
import xdsl_ptx
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl_ptx.dialects import ptx
from xdsl_ptx.passes.lowering.lower_tiles import LowerTilesPass
from xdsl_ptx.passes.raising.recognise_phases import RecognisePhasesPass
from xdsl_ptx.tools.common import context

SEEDS = range(int(os.environ.get("SEEDS", "12")))
"""Set SEEDS in the environment for a longer search."""
WORDS = [f"%{kind}{index}" for kind in "rf" for index in range(6)]

PROLOGUE = """
.version 8.0
.target sm_80
.address_size 64

.func (.reg .b32 x, .reg .b32 y) mix (.reg .b32 a, .reg .b32 b)
{
    .reg .pred less;
    setp.lt.u32 less, a, b;
    mov.b32 x, b;
    mov.b32 y, a;
    @less ret;
    mov.b32 x, y;
    sub.u32 y, a, b;
}

.entry random (.param .u64 data) .reqntid 32
{
    .reg .b32 %r<6>, %f<6>, %t<4>, %fuel, %choice, %half;
    .reg .b16 %h<2>;
    .reg .b64 %at, %wide;
    .reg .pred %p<3>, %go;
    ld.param.u64 %at, [data];
    mov.u32 %t0, %laneid;
    mad.wide.u32 %at, %t0, 64, %at;
    mov.u32 %fuel, 6;
    mov.b32 %half, 0x38003400;
"""

ANYWHERE = [
    *["mov.b32 {r}, {r};", "mov.b32 {f}, {f};", "mov.pred {p}, {p};"] * 3,
    "mov.b32 %t0, {a}; mov.b32 {a}, {b}; mov.b32 {b}, %t0;",
    "mov.b32 %t0, %r0; mov.b32 %r0, %r1; mov.b32 %r1, %r2; mov.b32 %r2, %t0;",
    "{guard} mov.b32 {r}, {r};",
    "{guard} add.u32 {r}, {r}, {r};",
    "{guard} mad.lo.u32 {r}, {r}, {r}, 11;",
    "{guard} xor.b32 {a}, {b}, 5; xor.b32 {r}, {b}, 5;",
    "{guard} setp.lt.s32 {p}, {r}, {r};",
    "{guard} setp.gt.xor.f32 %p0|%p1, {f}, {f}, !{p};",
    "{guard} not.pred {p}, {p};",
    "selp.b32 {r}, {r}, {r}, {p};",
    "add.cc.u32 {r}, {r}, {r}; {guard} addc.cc.u32 {r}, {r}, {r}; addc.u32 {r}, {r}, 0;",
    "sub.cc.u32 {r}, {r}, {r}; subc.u32 {r}, {r}, {r};",
    "{guard} add.cc.u32 {r}, {r}, {r};",
    "addc.u32 {r}, {r}, 1;",
    "mov.b64 %wide, {{{r}, {r}}}; {guard} mov.b64 {{{a}, {b}}}, %wide;",
    "mov.b32 {{%h0, %h1}}, {r}; mov.b32 {r}, {{%h1, %h0}};",
    "{guard} add.rn.f32 {f}, {f}, {f};",
    "{guard} fma.rn.f32 {f}, {f}, 0.25, {f};",
    "max.f32 {f}, {f}, 0f00000000;",
    "mul.rn.f32 %t0, {f}, -0.01; ex2.approx.f32 %t0, %t0; add.rn.f32 %t0, %t0, 1.0;"
    " rcp.rn.f32 {f}, %t0;",
    "{guard} st.global.b32 [%at+48], {r};",
    "{guard} ld.global.v2.b32 {{{a}, {b}}}, [%at+48];",
    "{guard} call ({a}, {b}), mix, ({r}, {r});",
]
CONVERGED = [
    "shfl.sync.up.b32 {r}|{p}, {r}, 3, 0, -1;",
    "vote.sync.ballot.b32 {r}, {p}, -1;",
    "shfl.sync.bfly.b32 %t0, %f0, 1, 31, -1; add.rn.f32 %f0, %f0, %t0;"
    " shfl.sync.bfly.b32 %t0, %f0, 2, 31, -1; add.rn.f32 %f0, %f0, %t0;",
    "max.f32 %f0, %f0, 0.0; max.f32 %f1, %f1, 0.0; max.f32 %f2, %f2, 0.0; max.f32 %f3, %f3, 0.0;",
    *[
        "cvt.rn.f16x2.f32 %t0, %f1, %f0; cvt.rn.f16x2.f32 %t1, {f}, {f};"
        " mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{%f0, %f1, %f2, %f3}},"
        " {{%t0, %t1}}, {{%half}}, {{%f0, %f1, {f}, %f3}};"
    ]
    * 2,
]


def program(seed):
    """Blocks that branch anywhere, backwards while there is fuel. Even seeds never diverge."""
    rng = random.Random(seed)
    converged, blocks = seed % 2 == 0, rng.choice([1, 3, 5, 8])

    class Registers(dict):
        """Each `{r}`, `{f}` or `{p}` is drawn afresh."""

        def __missing__(self, kind):
            return f"%{kind}{rng.randrange(3 if kind == 'p' else 6)}"

    lines = [PROLOGUE]
    lines += [f"ld.global.b32 {word}, [%at+{4 * index}];" for index, word in enumerate(WORDS)]
    lines += [f"setp.lt.s32 %p{index}, %r{index}, 0;" for index in range(3)]
    lines.append("add.cc.u32 %t0, %r0, %r1;")
    for block in range(blocks):
        lines.append(f"B{block}:")
        for _ in range(rng.randrange(24 // blocks + 4)):
            a, b = rng.sample(WORDS[:6], 2)
            guard = rng.choice(["", f"@%p{rng.randrange(3)}", f"@!%p{rng.randrange(3)}"])
            template = rng.choice(ANYWHERE + CONVERGED * 2 * converged)
            lines.append(template.format_map(Registers(a=a, b=b, guard=guard)))
        chooser = "%fuel" if converged else rng.choice(WORDS[:6])
        later = [f"B{rng.randint(block + 1, blocks)}" for _ in range(2)]
        lines += rng.choice(
            [
                [],
                [f"bra {later[0]};"],
                [
                    f"and.b32 %choice, {chooser}, 1; setp.ne.u32 %go, %choice, 0;",
                    f"@%go bra {later[0]};",
                ],
                [
                    f"and.b32 %choice, {chooser}, 1;",
                    f"T{block}: .branchtargets {', '.join(later)};",
                    f"brx.idx %choice, T{block};",
                ],
                *[
                    [
                        "sub.s32 %fuel, %fuel, 1; setp.le.s32 %go, %fuel, 0;",
                        f"@!%go bra B{rng.randint(0, block)};",
                    ]
                ]
                * 3,
            ]
            if blocks > 1
            else [[]]
        )
    lines.append(f"B{blocks}:")
    lines += [f"st.global.b32 [%at+{4 * index}], {word};" for index, word in enumerate(WORDS)]
    lines += [f"@%p{index} st.global.b8 [%at+{56 + index}], 1;" for index in range(3)]
    return "\n".join([*lines, "}"])


def results(module):
    rng = np.random.default_rng(0)
    data = rng.integers(0, 1 << 32, (32, 16), np.uint32)
    data[:, 6:12] = rng.normal(size=(32, 6)).astype(np.float32).view(np.uint32)
    xdsl_ptx.launch(module, "random", 1, 32, [data])
    return data


def values(module):
    for function in ptx.functions_in(module):
        for block in function.body.blocks:
            yield from block.args
            yield from (result for op in block.ops for result in op.results)


def strip_hints(module, rng):
    for value in values(module):
        value.name_hint = None


def scramble_hints(module, rng):
    for value in values(module):
        value.name_hint = rng.choice([None, "a", "b", "x", "r1", value.name_hint])


def propagate_copies(module, rng):
    for op in list(module.walk()):
        if isinstance(op, ptx.MovOp) and (source := op.copied) is not None:
            op.results[0].replace_all_uses_with(source)
            op.parent.erase_op(op)


def hoist(module, rng):
    """Moves pure instructions up to their operands, so that carries and old values overlap."""
    for op in list(module.walk()):
        if isinstance(op, ptx.InstructionOp) and not op.effects and rng.random() < 0.7:
            makers, before = {operand.owner for operand in op.operands}, op
            while isinstance(before.prev_op, ptx.InstructionOp) and before.prev_op not in makers:
                before = before.prev_op
            if before is not op:
                op.detach()
                before.parent.insert_op_before(op, before)


def shuffle_blocks(module, rng):
    for function in ptx.functions_in(module):
        _, *blocks = function.body.blocks
        for block in rng.sample(blocks, len(blocks)):
            function.body.add_block(function.body.detach_block(block))


def dce_and_cse(module, rng):
    CommonSubexpressionElimination().apply(context(), module)
    DeadCodeElimination().apply(context(), module)


def raise_and_lower(module, rng):
    RecognisePhasesPass().apply(context(), module)
    module.verify()
    LowerTilesPass().apply(context(), module)


PIPELINES = [
    [],
    [propagate_copies],
    [propagate_copies, hoist, shuffle_blocks, strip_hints],
    [propagate_copies, hoist, dce_and_cse, scramble_hints],
    [raise_and_lower],
]


@pytest.mark.parametrize("seed", SEEDS)
def test_results_survive(seed, reparsed):
    text = program(seed)
    expected = results(xdsl_ptx.lift(text))
    for pipeline in PIPELINES:
        module, rng = xdsl_ptx.lift(text), random.Random(seed)
        for step in pipeline:
            step(module, rng)
        emitted = xdsl_ptx.emit(reparsed(module))
        steps = [step.__name__ for step in pipeline]
        assert np.array_equal(results(xdsl_ptx.lift(emitted)), expected), steps


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_ptxas_accepts_the_copies(seed, machine_code):
    module, rng = xdsl_ptx.lift(program(seed)), random.Random(seed)
    for step in (propagate_copies, hoist, shuffle_blocks, scramble_hints):
        step(module, rng)
    assert ".text.random" in machine_code(xdsl_ptx.emit(module))
