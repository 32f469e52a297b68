"""Random integer programs against the emulator, and closed forms against their tables."""

import random

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.analyses.memory.accesses import find_accesses, may_overlap
from xdsl_ptx.analyses.symbolic.addresses import Addresses
from xdsl_ptx.analyses.symbolic.closed_forms import fit, fit_tiles
from xdsl_ptx.analyses.symbolic.expressions import Parameter, ThreadIndex
from xdsl_ptx.analyses.symbolic.thread_block import ANY_BLOCK
from xdsl_ptx.dialects import ptx


def kernel(body, header=""):
    return xdsl_ptx.lift(f"""
.version 8.0
.target sm_90
.address_size 64
.entry k(.param .u64 out, .param .u32 n, .param .u64 other) {header}
{{
.reg .b32 %r<9000>; .reg .b64 %rd<9>; .reg .pred %p<4>; .reg .b16 %h<2>;
.shared .align 16 .b8 tile[4096];
ld.param.u64 %rd0, [out]; ld.param.u32 %r0, [n]; mov.u32 %r1, %tid.x; mov.u32 %r2, %ctaid.x;
{body}
ret;
}}""")


def analysed(body, block=(64, 1, 1), header=""):
    addresses = Addresses(ptx.find_entry(kernel(body, header)), block)
    return addresses, [a for a in find_accesses(addresses) if a.space != "param"]


def random_instruction(rng, d):
    """Nothing here overflows: a product or left shift has a factor of at most 64."""
    a, b, c = (
        f"%r{rng.randrange(max(d - 5, 0), d) if rng.random() < 0.5 else rng.randrange(d)}"
        for _ in "abc"
    )
    mask = rng.choice([1, 3, 12, 31, 96, 255, 0x1F0, -1, -16, -64, 1024])
    t, small = rng.choice(["s32", "u32"]), rng.randrange(1, 7)
    relation = rng.choice(["lt", "le", "gt", "ge", "eq", "ne"])
    return rng.choice(
        [
            f"{rng.choice(['add', 'sub', 'min', 'max'])}.{t} %r{d}, {a}, {rng.choice([b, mask])};",
            f"{rng.choice(['and', 'or', 'xor'])}.b32 %r{d}, {a}, {rng.choice([b, mask, mask])};",
            f"{rng.choice(['and', 'or', 'xor'])}.b32 %r{d}, {a}, {mask};",
            f"shl.b32 %r{d}, %r{rng.randrange(3)}, {small};",
            f"mad.lo.s32 %r{d}, %r{rng.randrange(3)}, {rng.choice([3, 24, 64, '%r1'])}, {a};",
            f"shr.s32 %r{d}, {a}, {rng.choice([small, 31])};",
            f"shr.u32 %r{d}, {a}, {small}; and.b32 %r{d}, %r{d}, {rng.choice([7, 1023])};",
            f"shr.u32 %r{d}, {a}, 27;",
            f"div.s32 %r{d}, {a}, {small};",
            f"rem.{t} %r{d}, {a}, {small};",
            f"bfe.{t} %r{d}, {a}, {small}, {rng.randrange(1, 9)};",
            f"bfi.b32 %r{d}, {a}, {b}, {small}, {rng.randrange(1, 6)};",
            f"lop3.b32 %r{d}, {a}, {b}, {mask}, {rng.randrange(256)};",
            f"prmt.b32 %r{d}, {a}, 0, {rng.choice([0x4440, 0x4401, 0x4410])};",
            f"mul.hi.s32 %r{d}, {a}, 0x55555556;",
            f"{rng.choice(['not.b32', 'neg.s32', 'abs.s32', 'popc.b32', 'clz.b32'])} %r{d}, {a};",
            f"cvt.u16.u32 %h0, {a}; cvt.s32.{rng.choice(['s16', 'u16', 's8'])} %r{d}, %h0;",
            f"setp.{relation}.{t} %p0, {a}, {rng.choice([b, 0, mask])};"
            f" selp.b32 %r{d}, {b}, {c}, %p0;",
            f"setp.{relation}.{t} %p0, {a}, 16; setp.lt.{rng.choice(['and', 'or', 'xor'])}.s32"
            f" %p1, {b}, {c}, !%p0; mov.b32 %r{d}, {a}; @!%p1 add.s32 %r{d}, {b}, 4;",
            f"setp.{relation}.{t} %p0, {a}, {b}; mov.b32 %r{d}, {c}; @%p0 bra L{d};"
            f" add.s32 %r{d}, {a}, 1; L{d}:",
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    rng, count = random.Random(seed), 24
    body = "mad.lo.s32 %r99, %r2, 64, %r1; mul.wide.u32 %rd1, %r99, 128; add.s64 %rd1, %rd0, %rd1;"
    for d in range(3, count):
        body += f"\n{random_instruction(rng, d)} st.global.u32 [%rd1+{4 * d}], %r{d};"
    module, n = kernel(body), rng.randrange(-70, 300)
    out = np.zeros((3, 64, 32), np.int32)
    xdsl_ptx.launch(module, "k", 3, 64, [out, np.int32(n), np.uint64(0)])
    addresses = Addresses(ptx.find_entry(module), (64, 1, 1))
    stores = [op for op in addresses.function.operations() if isinstance(op, ptx.StOp)]
    for d, store in enumerate(stores, 3):
        value = addresses.value(store.data[0])
        assert not value.unresolved or "too long" in value.unresolved[0].reason
        for block in range(3) if not value.unresolved else ():
            given = {leaf: n if isinstance(leaf, Parameter) else block for leaf in value.leaves}
            found = addresses.block.spread(value.evaluate(given)).astype(np.int32)
            assert found.tolist() == out[block, :, d].tolist(), (store.line, addresses.spell(value))


@pytest.mark.parametrize("seed", range(20))
def test_without_a_block_shape_values_are_exact_even_if_they_overflow(seed):
    rng, count = random.Random(seed), 16
    body = "mad.lo.s32 %r99, %r2, 64, %r1; mul.wide.u32 %rd1, %r99, 128; add.s64 %rd1, %rd0, %rd1;"
    body += "mad.lo.s32 %r3, %r1, 0x7654321, %r0; mad.lo.s32 %r4, %r2, 0x40000000, 0x7ffffff8;"
    for d in range(5, count):
        widen = rng.choice(["cvt.u64.u32", "cvt.s64.s32"])
        body += f"\n{random_instruction(rng, d)} {widen} %rd2, %r{d};"
        body += f" st.global.u64 [%rd1+{8 * d}], %rd2;"
    module, n = kernel(body), rng.choice([-3, 2**31 - 2, -(2**31)])
    out = np.zeros((3, 64, 16), np.int64)
    xdsl_ptx.launch(module, "k", 3, 64, [out, np.int32(n), np.uint64(0)])
    addresses = Addresses(ptx.find_entry(module), ANY_BLOCK)
    stores = [op for op in addresses.function.operations() if isinstance(op, ptx.StOp)]
    for d, store in enumerate(stores, 5):
        value = addresses.value(store.data[0])
        for block in range(3) if not value.unresolved else ():
            numbers = {Parameter: n, ThreadIndex: np.arange(64)}
            found = value.evaluate({x: numbers.get(type(x), block) for x in value.leaves})
            assert (found == out[block, :, d]).all(), (store.line, addresses.spell(value))


@pytest.mark.parametrize("seed", range(30))
def test_closed_forms_give_their_tables(seed):
    rng = np.random.default_rng(seed)
    n, k = (index.ravel() for index in np.indices((32, 16 if seed % 2 else 30)))
    a, b, c, d = rng.integers(1, 600, 4)
    if seed % 2:
        values = (a * (n % 2) ^ 128 * n ^ 16 * (n % 8) ^ 2 * k) + 8192
    else:
        values = a * (n % 8) - b * (n // 8) + c * (k % 5) + d * (k // 5) + 7
    formula = str(fit({"n": n, "k": k}, values)).replace("/", "//")
    assert (eval(formula, {"n": n, "k": k}) == values).all()
    assert fit({"n": n, "k": k}, rng.permutation(values)) is None


def test_irregular_tiles():
    k = np.arange(128)
    form, starts = fit_tiles({"k": k}, np.array([0, 500, 640, 780])[k // 32] + 2 * (k % 32))
    assert (str(form), starts) == ("2*(k%32)", "[0, 500, 640, 780][k/32]")


STORE = "cvt.u64.u32 %rd1, %r3; add.s64 %rd1, %rd0, %rd1; st.global.u8 [%rd1], 0;"


def offset_and_trips(body):
    addresses, (access,) = analysed(body)
    counts = [addresses.trips(loop) for loop in addresses.flow.loops]
    return addresses.spell(access.offset), [c and addresses.spell(c) for c in counts]


def test_a_counter_that_runs_on_through_an_inner_loop():
    assert offset_and_trips(f"""mov.u32 %r3, 0; mov.u32 %r4, 0;
OUTER: mov.u32 %r5, 4;
INNER: {STORE} add.s32 %r3, %r3, 16; sub.s32 %r5, %r5, 1; setp.ne.s32 %p0, %r5, 0; @%p0 bra INNER;
add.s32 %r4, %r4, 1; setp.lt.s32 %p0, %r4, %r0; @%p0 bra OUTER;""") == (
        "64*trip@11 + 16*trip@12",
        ["max(n - 1, 0) + 1", "4"],
    )


def test_ring_stages_and_values_one_trip_behind():
    assert offset_and_trips(f"""mov.u32 %r3, 0; mov.u32 %r4, 0; mov.u32 %r5, 0;
LOOP: {STORE} add.s32 %r4, %r4, 1; setp.eq.s32 %p0, %r4, 3; selp.b32 %r4, 0, %r4, %p0;
shl.b32 %r3, %r4, 8; add.s32 %r5, %r5, 32; setp.lt.s32 %p0, %r5, 200; @%p0 bra LOOP;""") == (
        "ring([0, 256, 512])[trip@11]",
        ["7"],
    )


def test_loaded_indices_are_unresolved_but_keep_their_base():
    _, (_, store) = analysed(f"ld.global.u32 %r3, [%rd0]; {STORE}")
    assert str(store.base) == "out"
    assert [term.reason for term in store.offset.unresolved] == ["it is loaded from global memory"]


def test_long_chains_need_no_recursion():
    chain = "".join(f"add.s32 %r{n + 1}, %r{n}, 1;\n" for n in range(4, 5004))
    addresses, (store,) = analysed(f"mov.u32 %r4, %r1; {chain} mov.u32 %r3, %r5004; {STORE}")
    assert addresses.spell(store.offset) == "tid.x + 5000"


def test_threads_and_uniformity():
    addresses, (first, second) = analysed(
        """setp.ge.u32 %p0, %r1, 96; @%p0 ret; st.global.u8 [%rd0], 0;
        setp.lt.u32 %p1, %r1, %r0; @!%p1 bra END; st.global.u8 [%rd0], 1; END:""",
        block=(128, 1, 1),
    )
    assert addresses.block.describe(first.threads) == "warps 0-2"
    assert addresses.run_together(first.op, first.threads)
    assert not addresses.run_together(first.op, addresses.block.everyone)
    assert not addresses.run_together(second.op, second.threads)


@pytest.mark.parametrize(
    ("header", "body", "shape", "origin"),
    [
        (".reqntid 32, 2", "", (32, 2, 1), "reqntid"),
        (".maxntid 128", "", (128, 1, 1), "maxntid"),
        ("", "mov.u32 %r3, %tid.z;", (32, 1, 8), "assumed"),
    ],
)
def test_block_shapes(header, body, shape, origin):
    block = analysed(body, None, header)[0].block
    assert (block.shape, block.origin) == (shape, origin)


def test_overlap():
    addresses, (even, odd, wide, mine, others) = analysed("""
        mov.u32 %r3, tile; mad.lo.s32 %r3, %r1, 8, %r3; ld.param.u64 %rd2, [other];
        st.shared.u32 [%r3], 0; st.shared.u32 [%r3+4], 0; st.shared.u64 [%r3+504], 0;
        st.global.u32 [%rd0], 0; st.u32 [%rd2], 0;""")
    assert not may_overlap(addresses, even, odd)
    assert may_overlap(addresses, odd, wide)
    assert not may_overlap(addresses, even, others)
    assert may_overlap(addresses, mine, others)
    assert not may_overlap(addresses, mine, others, distinct_parameters=True)


def test_overlap_relies_on_no_guessed_block_and_knows_other_blocks():
    body = """mad.lo.s32 %r3, %r2, 256, %r1; cvt.u64.u32 %rd1, %r3; add.s64 %rd1, %rd0, %rd1;
        st.global.u8 [%rd1], 0; st.global.u8 [%rd1+256], 0;"""
    addresses, accesses = analysed(body)
    assert not may_overlap(addresses, *accesses)
    assert may_overlap(addresses, *accesses, across_blocks=True)
    addresses, accesses = analysed(body, block=None)
    assert may_overlap(addresses, *accesses)


@pytest.mark.parametrize(
    ("body", "base"),
    [
        ("add.s64 %rd1, %rd0, %rd2;", None),
        ("cvta.to.global.u64 %rd2, %rd2; add.s64 %rd1, %rd0, %rd2;", "other"),
        ("ld.global.u8 %r3, [%rd2+8]; add.s64 %rd1, %rd0, %rd2;", "other"),
        ("mad.lo.s64 %rd1, %rd0, 4, %rd2;", "other"),
        ("ld.global.u64 %rd3, [%rd2]; add.s64 %rd1, %rd3, %rd0;", None),
        ("and.b64 %rd3, %rd2, -16; add.s64 %rd1, %rd3, %rd0;", None),
        ("selp.b64 %rd3, %rd2, 0, %p0; add.s64 %rd1, %rd3, %rd0;", None),
        ("setp.eq.u32 %p0, %r1, 0; selp.b64 %rd3, %rd2, 0, %p0; add.s64 %rd1, %rd3, %rd0;", None),
        ("mov.b64 %rd3, {%r0, %r2}; add.s64 %rd1, %rd3, %rd0;", None),
    ],
)
def test_a_wide_offset_is_not_taken_for_the_buffer(body, base):
    start = "ld.param.u64 %rd2, [other]; setp.eq.u32 %p0, %r0, 0;"
    _, accesses = analysed(f"{start} {body} st.global.u8 [%rd1], 0;")
    assert (accesses[-1].base and str(accesses[-1].base)) == base
