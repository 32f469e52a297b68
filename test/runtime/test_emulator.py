"""Control flow, synchronisation, errors and the observer. Numerics are in test_vectors.py."""

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx import PtxError
from xdsl_ptx.runtime.emulator import emulate as emulator
from xdsl_ptx.runtime.emulator.observer import Observer

# The body starts at line 2. %t is the thread, %i its number in the grid, %at its word of shared
# memory and %o its word of the output, where %r0 ends up.
TEMPLATE = (
    ".version 8.7 .target sm_90a .address_size 64 .shared .align 1024 .b8 tile[4096]; "
    ".shared .align 8 .b64 full[2]; {functions} .entry k(.param .u64 out) {directives} {{ "
    ".reg .pred %p<4>; .reg .b32 %r<8>, %t, %i, %at; .reg .b64 %l<4>, %o, %base; "
    "ld.param.u64 %base, [out]; mov.u32 %t, %tid.x; mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ntid.x; "
    "mad.lo.u32 %i, %r1, %r2, %t; mad.wide.u32 %o, %i, 4, %base; mov.u32 %at, tile; "
    "mad.lo.u32 %at, %t, 4, %at; mov.u32 %r0, 0;\n{body}\nst.global.u32 [%o], %r0; ret; }}"
)


def run(body, block=64, grid=1, functions="", directives="", out=None, **options):
    text = TEMPLATE.format(body=body.strip(), functions=functions, directives=directives)
    out = np.zeros(grid * block, np.uint32) if out is None else out
    emulator.emulate(xdsl_ptx.lift(text), "k", grid, block, [out], **options)
    return out.tolist()


def test_loops_with_a_trip_count_for_each_thread_reconverge():
    body = """
        mov.u32 %r1, 0;
        loop: setp.ge.u32 %p0, %r1, %t; @%p0 bra done;
        add.u32 %r0, %r0, %r1; add.u32 %r1, %r1, 1; bra loop;
        done: activemask.b32 %r2; popc.b32 %r2, %r2; mad.lo.u32 %r0, %r0, 100, %r2;"""
    assert run(body, 40) == [sum(range(t)) * 100 + (32 if t < 32 else 8) for t in range(40)]


def test_branch_table():
    body = """
        rem.u32 %r1, %t, 3; table: .branchtargets a, b, c; brx.idx %r1, table;
        a: add.u32 %r0, %r0, 1; b: add.u32 %r0, %r0, 10; c: add.u32 %r0, %r0, 100;"""
    assert run(body, 6) == [111, 110, 100] * 2


def test_blocks_are_numbered_across_batches(monkeypatch):
    monkeypatch.setattr(emulator, "BATCH_THREADS", 96)
    assert run("mov.u32 %r0, %i;", block=5, grid=7) == list(range(35))


def test_only_the_chosen_blocks_run(monkeypatch):
    monkeypatch.setattr(emulator, "BATCH_THREADS", 64)
    assert run("mov.u32 %r0, %i;", block=1, grid=7, blocks=[6, 2, 3]) == [0, 0, 2, 3, 0, 0, 6]
    with pytest.raises(PtxError, match="there is no block 7"):
        run("", block=1, grid=7, blocks=[7])


def test_a_chosen_block_brings_its_cluster():
    body = "mov.u32 %r0, %clusterid.x; mov.u32 %r1, %cluster_ctarank; mad.lo.u32 %r0, %r0, 10, %r1;"
    assert run(body, block=1, grid=6, cluster=2, blocks=[5]) == [0, 0, 0, 0, 20, 21]


@pytest.mark.parametrize(
    ("directives", "cluster", "message"),
    [
        (".explicitcluster", None, "its launch needs a cluster"),
        (".reqnctapercluster 2", 4, "needs a cluster of"),
        (".maxclusterrank 2", 4, "1 to 2 blocks"),
        ("", 3, "not a multiple of the cluster"),
    ],
)
def test_clusters_that_the_driver_refuses(directives, cluster, message):
    with pytest.raises(PtxError, match=message):
        run("", block=1, grid=4, directives=directives, cluster=cluster)


def test_module_variables_are_set_and_updated():
    options = {"functions": ".const .u32 gain = 1; .global .u32 total = 7;", "block": 4}
    body = "ld.const.u32 %r0, [gain]; red.global.add.u32 [total], %r0;"
    given = {"gain": np.array([5], np.uint32), "total": np.array([100], np.uint32)}
    assert run(body, variables=given, **options) == [5] * 4
    assert given["total"] == 120
    with pytest.raises(PtxError, match="variable 'gian'; it has gain, total"):
        run(body, variables={"gian": given["gain"]}, **options)
    with pytest.raises(PtxError, match="takes 4 contiguous bytes, and 8 were given"):
        run(body, variables={"gain": np.zeros(2, np.uint32)}, **options)


FIBONACCI = (
    ".func (.reg .b32 %f) fib(.param .b32 n) { .reg .pred %p; .reg .b32 %n; .local .b32 saved; "
    "ld.param.b32 %n, [n]; mov.b32 %f, %n; setp.lt.u32 %p, %n, 2; @%p ret; .param .b32 m; "
    "sub.u32 %n, %n, 1; st.param.b32 [m], %n; call (%f), fib, (m); st.local.b32 [saved], %f; "
    "sub.u32 %n, %n, 1; st.param.b32 [m], %n; call (%f), fib, (m); ld.local.b32 %n, [saved]; "
    "add.u32 %f, %f, %n; ret; }"
)


def test_recursion_under_a_guard():
    body = "mov.u32 %r0, 77; setp.ne.u32 %p0, %t, 3; @%p0 call (%r0), fib, (%t);"
    assert run(body, 8, functions=FIBONACCI) == [0, 1, 1, 77, 3, 5, 8, 13]


def test_calls_through_a_table_of_pointers():
    functions = " ".join(
        f".func (.reg .b32 %y) {name}(.reg .b32 %x) {{ {opcode}.u32 %y, %x, 10; ret; }}"
        for name, opcode in (("plus", "add"), ("times", "mul.lo"))
    )
    body = """
        and.b32 %r1, %t, 1; mov.u64 %l0, table; mad.wide.u32 %l0, %r1, 8, %l0;
        ld.global.u64 %l0, [%l0];
        either: .calltargets plus, times; call (%r0), %l0, (%t), either;"""
    functions += " .global .u64 table[2] = {plus, times};"
    assert run(body, 4, functions=functions) == [10, 10, 12, 30]


def test_one_generic_load_from_three_spaces():
    body = """
        .local .b32 own; st.local.u32 [own], 5; st.shared.u32 [%at], 6;
        cvta.local.u64 %l0, own; cvt.u64.u32 %l1, %at; cvta.shared.u64 %l1, %l1;
        cvta.const.u64 %l2, seven;
        setp.eq.u32 %p0, %t, 1; @%p0 mov.b64 %l0, %l1;
        setp.eq.u32 %p0, %t, 2; @%p0 mov.b64 %l0, %l2;
        ld.u32 %r0, [%l0];"""
    assert run(body, 4, functions=".const .u32 seven = 7;") == [5, 6, 7, 5]


def test_threads_that_have_exited_hold_up_no_barrier():
    body = """
        setp.ge.u32 %p0, %t, 70; @%p0 bra late; st.shared.u32 [%at], %t; bar.sync 0;
        xor.b32 %at, %at, 128; ld.shared.u32 %r0, [%at]; bra done;
        late: exit; done:"""
    assert run(body, 128)[:64] == [t ^ 32 for t in range(64)]


def test_producer_and_consumer_on_named_barriers():
    body = """
        mov.u32 %r1, 1; setp.lt.u32 %p0, %t, 32; @%p0 bra consume;
        produce: mul.lo.u32 %r2, %r1, %t; st.shared.u32 [%at], %r2; bar.arrive 1, 64;
        bar.sync 2, 64;
        add.u32 %r1, %r1, 1; setp.le.u32 %p1, %r1, 3; @%p1 bra produce; ret;
        consume: bar.sync 1, 64; ld.shared.u32 %r2, [%at+128]; add.u32 %r0, %r0, %r2;
        bar.arrive 2, 64; add.u32 %r1, %r1, 1; setp.le.u32 %p1, %r1, 3; @%p1 bra consume;"""
    assert run(body, grid=2)[64:96] == [6 * t for t in range(32, 64)]


def test_warps_that_spin_on_mbarriers():
    body = """
        setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [full], 32;
        @%p0 mbarrier.init.shared.b64 [full+8], 32; bar.sync 0;
        mov.u32 %r1, 0; setp.ge.u32 %p0, %t, 32; @%p0 bra produce;
        consume: and.b32 %r3, %r1, 1;
        mbarrier.test_wait.parity.shared.b64 %p1, [full], %r3; @!%p1 bra consume;
        ld.shared.u32 %r2, [%at+128]; add.u32 %r0, %r0, %r2; mbarrier.arrive.shared.b64 _, [full+8];
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 5; @%p1 bra consume; bra done;
        produce: add.u32 %r2, %r1, %t; st.shared.u32 [%at], %r2;
        mbarrier.arrive.shared.b64 _, [full]; and.b32 %r3, %r1, 1;
        spin: mbarrier.try_wait.parity.shared.b64 %p1, [full+8], %r3; @!%p1 bra spin;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 5; @%p1 bra produce;
        done:"""
    assert run(body, grid=3)[128:160] == [5 * t + 10 for t in range(32, 64)]


def test_a_wait_that_cannot_succeed_gives_false():
    body = """
        mbarrier.init.shared.b64 [full], 2; mbarrier.arrive.shared.b64 %l0, [full];
        mbarrier.try_wait.shared.b64 %p0, [full], %l0; selp.u32 %r0, 1, 2, %p0;"""
    assert run(body, 1) == [2]


def test_a_lock_orders_its_holders():
    body = """
        lock: atom.shared.cas.b32 %r1, [tile], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra lock;
        ld.shared.u32 %r0, [tile+4]; add.u32 %r2, %r0, 1; st.shared.u32 [tile+4], %r2;
        atom.shared.exch.b32 %r1, [tile], 0;"""
    assert sorted(run(body, 40)) == list(range(40))


@pytest.mark.parametrize("operation", ["add.u32 %r0, [tile], 1", "inc.u32 %r0, [tile], 999"])
def test_atomics_serve_every_thread(operation):
    assert run(f"atom.shared.{operation};", 70, grid=2) == list(range(70)) * 2


def in_two_branches(even, odd):
    return f"""
        and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1; add.u32 %r2, %t, 100; mov.u32 %r3, 0;
        again: @%p0 bra odd; {even}; bra done; odd: {odd};
        done: add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 3; @%p1 bra again;"""


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("shfl.sync.bfly.b32 %r0, {}, 1, 31, -1", lambda t: (t ^ 1) + 100 * (t % 2 == 0)),
        ("redux.sync.add.u32 %r0, {}, -1", lambda t: sum(range(32)) + 1600),
        ("setp.gt.u32 %p2, {}, 7; vote.sync.ballot.b32 %r0, %p2, -1", lambda t: 0xFFFFFFAA),
        ("shr.u32 %r4, {}, 5; match.any.sync.b32 %r0, %r4, -1", None),
    ],
)
def test_lanes_exchange_values_across_branches(instruction, expected):
    expected = expected or (lambda t: (0x55555555, 0x0AAAAAAA, 0xA0000000)[t % 2 * (1 + t // 28)])
    body = in_two_branches(instruction.format("%t"), instruction.format("%r2"))
    assert run(body, 32) == [expected(t) for t in range(32)]


def test_shuffles_of_different_modes_do_not_meet():
    shuffle = "shfl.sync.{}.b32 %r0, %t, 1, 31, -1"
    with pytest.raises(PtxError, match="deadlock"):
        run(in_two_branches(shuffle.format("bfly"), shuffle.format("idx")), 32)


@pytest.mark.parametrize(
    ("field", "column", "message"),
    [
        ("box_dim.global.b1024.b32 [%l0], 1, 300", 0, "sizes must be 1 to 256"),
        ("swizzle_mode.global.b1024.b32 [%l0], 1", 0, "64 bytes, more than its swizzle of 32"),
        ("global_stride.global.b1024.b64 [%l0], 0, 72", 0, "multiples of 16 bytes"),
        ("fill_mode.global.b1024.b32 [%l0], 0", 1, "starts 4 bytes into a row"),
    ],
)
def test_forbidden_tensor_copies(field, column, message):
    copy = [f"ld.param.b64 %l1, [map+{n}]; st.global.b64 [%l0+{n}], %l1;" for n in range(0, 128, 8)]
    text = f""".version 8.7 .target sm_90a .address_size 64 .global .align 128 .b8 copy[128];
    .shared .align 1024 .b8 tile[4096]; .entry k(.param .align 64 .b8 map[128]) {{
    .reg .b64 %l<3>; mov.u64 %l0, copy;
    {" ".join(copy)}
    tensormap.replace.tile.{field};
    cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%l0, {{{column}, 0}}], [tile]; ret; }}"""
    tensor = xdsl_ptx.TensorMap(np.zeros((8, 32), np.float32), (4, 16))
    with pytest.raises(PtxError, match=message):
        emulator.emulate(xdsl_ptx.lift(text), "k", 1, 1, [tensor])


def test_a_warp_meets_at_two_different_syncs():
    body = """
        and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra odd;
        bar.warp.sync -1; ld.shared.u32 %r0, [%at+-4]; bra done;
        odd: st.shared.u32 [%at], %t; bar.warp.sync -1; done:"""
    assert run(body, 32) == [t - 1 if t % 2 else 0 for t in range(32)]


COPY = "mad.wide.u32 %l0, %t, 4, %base; cp.async.ca.shared.global [%at], [%l0], 4"
BULK = (
    "mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], 16; "
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%base], 16, [full];"
)
WGMMA = (
    "mov.u32 %r1, tile; shr.u32 %r1, %r1, 4; cvt.u64.u32 %l0, %r1; wgmma.fence.sync.aligned; "
    "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r2, %r3}, %l0, %l0, 0, 1, 1, 0, 0; "
    "wgmma.commit_group.sync.aligned;"
)


def test_cp_async_fills_with_zeros():
    body = f"min.u32 %r1, %t, 4; {COPY}, %r1; cp.async.wait_all; ld.shared.u32 %r0, [%at];"
    ones = np.full(5, 0xFFFFFFFF, np.uint32)
    assert run(body, 5, out=ones) == [0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF]


def test_multicast_reaches_every_block_of_a_cluster():
    body = """
        mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;
        barrier.cluster.arrive; barrier.cluster.wait; setp.eq.u32 %p0, %i, 1;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
            [tile], [%base], 16, [full], 3;
        spin: mbarrier.try_wait.parity.shared.b64 %p1, [full], 0; @!%p1 bra spin;
        ld.shared.u32 %r0, [tile+12];"""
    data = np.arange(4, dtype=np.uint32)
    assert run(body, 1, 2, directives=".reqnctapercluster 2", out=data) == [3, 3, 2, 3]


def test_cp_async_arrives_at_an_mbarrier():
    body = f"""
        mbarrier.init.shared.b64 [full], 64; bar.sync 0;
        {COPY}; cp.async.mbarrier.arrive.noinc.shared.b64 [full];
        spin: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra spin;
        xor.b32 %at, %at, 128; ld.shared.u32 %r0, [%at];"""
    assert run(body, out=np.arange(64, dtype=np.uint32)) == [t ^ 32 for t in range(64)]


def test_bulk_store_and_reduction():
    body = """
        st.shared.v4.u32 [tile], {1, 2, 3, 4}; fence.proxy.async;
        cp.async.bulk.global.shared::cta.bulk_group [%base], [tile], 16;
        cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%base+16], [tile], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;
        st.shared.u32 [tile], 0; ret;"""
    assert run(body, 1, out=np.full(8, 10, np.uint32)) == [1, 2, 3, 4, 11, 12, 13, 14]


def test_asynchronous_store_to_another_block():
    body = """
        mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], 4;
        barrier.cluster.arrive; barrier.cluster.wait; xor.b32 %r1, %i, 1; mov.u32 %r3, full;
        mapa.shared::cluster.u32 %r2, %at, %r1; mapa.shared::cluster.u32 %r3, %r3, %r1;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], %i, [%r3];
        spin: mbarrier.try_wait.parity.shared.b64 %p1, [full], 0; @!%p1 bra spin;
        ld.shared.u32 %r0, [tile];"""
    assert run(body, 1, 2, directives=".reqnctapercluster 2") == [1, 0]


STORE = "add.u32 %r1, %t, 1; st.shared.u32 [%at], %r1;"
RACES = {
    "read after write": (
        64,
        STORE,
        "bar.sync 0;",
        "xor.b32 %at, %at, 128; ld.shared.u32 %r0, [%at];",
    ),
    "within a warp": (32, STORE, "bar.warp.sync -1;", "ld.shared.u8 %r0, [%at+5];"),
    "write after read": (64, "ld.shared.u32 %r0, [tile+252];", "bar.sync 0;", STORE),
    "write after write": (64, STORE, "bar.sync 0;", "st.shared.u32 [%at+128], %t;"),
    "atomic after write": (64, STORE, "bar.sync 0;", "red.shared.add.u32 [tile], 1;"),
    "cp.async": (
        32,
        f"{COPY}; cp.async.commit_group; cp.async.wait_group 1;",
        "cp.async.wait_group 0;",
        "ld.shared.u32 %r0, [%at];",
    ),
    "bulk copy": (
        1,
        BULK,
        "mbarrier.try_wait.parity.shared.b64 %p0, [full], 0;",
        "ld.shared.u32 %r0, [tile];",
    ),
    "wgmma": (128, WGMMA, "wgmma.wait_group.sync.aligned 0;", STORE),
}


@pytest.mark.parametrize("name", RACES)
def test_races(name):
    block, first, remedy, second = RACES[name]
    out = np.zeros(128, np.uint32)
    run(f"{first} {remedy}\n{second}", block, out=out)
    run(f"{first}\n{second}", block, out=out, check_races=False)
    with pytest.raises(PtxError, match=r":3: .* in thread .*shared-memory race.*line 2"):
        run(f"{first}\n{second}", block, out=out)


def test_a_barrier_orders_only_those_who_take_part():
    body = f"{STORE} shr.u32 %r2, %t, 6; bar.sync %r2, 64; xor.b32 %at, %at, {{}};"
    body += "ld.shared.u32 %r0, [%at];"
    assert run(body.format(128), 128) == [(t ^ 32) + 1 for t in range(128)]
    with pytest.raises(PtxError, match="race"):
        run(body.format(256), 128)


def test_threads_may_store_the_same_value():
    assert run("st.shared.u32 [tile], 9; bar.sync 0; ld.shared.u32 %r0, [tile];") == [9] * 64


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.u32 %r0, [%o+4];", r"thread \(63, 0, 0\) of block \(1, 0, 0\): out-of-bounds"),
        ("st.global.u32 [%o+-4], 1;", r"\(0, 0, 0\): out-of-bounds .* offset -4 of argument 1"),
        ("ld.global.u32 %r0, [0];", "address 0x0 is in no buffer"),
        ("ld.shared.u32 %r0, [%at+4000];", r"thread \(24, 0, 0\).*out-of-bounds.*shared memory"),
        (".local .b32 x; ld.local.u32 %r0, [x+4];", "out-of-bounds.*local memory"),
        ("ld.global.u32 %r0, [%base+2];", "misaligned access of 4 bytes at offset 2"),
        ("ld.shared.v2.u32 {%r0, %r1}, [%at];", r"thread \(1, 0, 0\).*misaligned access of 8"),
        ("st.shared.u32 [tile], %t;", "race: another thread stores other data"),
        ("shr.u32 %r1, %t, 5; bar.sync %r1;", r"thread \(0, 0, 0\).*deadlock"),
        ("bar.sync 1, 48;", "not a multiple of 32"),
        ("mbarrier.arrive.shared.b64 _, [full];", "not initialised"),
        (
            "mbarrier.init.shared.b64 [full], 1; "
            "x: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra x;",
            "deadlock",
        ),
        ("forever: bra forever;", "thread .*budget of 9000 steps"),
        ("setp.eq.u32 %p0, %i, 70; @%p0 trap;", r"thread \(6, 0, 0\) of block \(1, 0, 0\)"),
        ("frobnicate.b32 %r0, %r1;", "cannot run 'frobnicate.b32'"),
        ("add.shiny.s32 %r0, %r1, 1;", r"the modifier \.shiny is not known"),
        ("mov.u32 %r0, %envreg3;", "%envreg3 has no value"),
    ],
)
def test_errors_name_the_line(body, message):
    with pytest.raises(PtxError, match=message) as caught:
        run(body, grid=2, max_steps=9000)
    assert caught.value.line == 2


def test_an_unknown_instruction_is_harmless_until_it_is_reached():
    assert run("bra over; frobnicate.b32 %r0, %r1; over: mov.u32 %r0, 3;", 1) == [3]


def test_stray_accesses_can_be_tolerated():
    body = "ld.global.u32 %r0, [%o+8]; st.global.u32 [%o+4096], 1;"
    assert run(body, 4, out=np.arange(4, dtype=np.uint32), check_bounds=False) == [2, 3, 0, 0]


@pytest.mark.parametrize(
    ("block", "args", "message"),
    [
        (32, [], "takes 1 arguments, but 0"),
        (32, [5], "Python int"),
        (32, [np.int32(5)], "has 4 bytes; its parameter has 8"),
        (32, [np.zeros(64)[::2]], "not a C-contiguous"),
        (32, [{4: np.zeros(1)}], "outside the parameter's 8 bytes"),
        (64, [np.zeros(64)], r"needs a block of \(32, 1, 1\)"),
        ((64, 64), [np.zeros(1)], "at most 1024 threads"),
    ],
)
def test_bad_launches(block, args, message):
    module = xdsl_ptx.lift(TEMPLATE.format(body="", functions="", directives=".reqntid 32"))
    with pytest.raises(PtxError, match=message):
        xdsl_ptx.launch(module, "k", 1, block, args)


def test_the_observer_sees_values_and_addresses():
    class Recorder(Observer):
        def watches(self, op):
            return op.line == 2 and op.opcode == "ld"

        def executed(self, op, threads, operands, results):
            self.loaded = (threads.grid_block.tolist(), threads.tid.tolist(), results[0].tolist())

        def accessed(self, access):
            self.access = access

    recorder, out = Recorder(), np.arange(10, 18, dtype=np.uint32)
    run("setp.eq.u32 %p0, %t, 2; @%p0 ld.u32 %r0, [%o+4];", 4, 2, out=out, observer=recorder)
    assert recorder.loaded == ([0, 1], [2, 2], [13, 17])
    access = recorder.access
    assert (access.space, access.offsets.tolist(), access.writes) == ("global", [12, 28], False)
    assert access.buffer is out
