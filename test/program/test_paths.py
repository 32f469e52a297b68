"""What a program says of the paths that its trace did not take, on small written kernels."""

from contextlib import nullcontext

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx import PtxError
from xdsl_ptx.runtime.emulator.emulate import emulate

KERNEL = """.version 8.0
.target sm_90
.address_size 64
.entry k(.param .u64 px, .param .u64 py, .param .u32 pn) {{
    .reg .pred p; .reg .b32 i, j, n, t, b; .reg .f32 v, w; .reg .b64 x, y, a;
    .shared .align 4 .b8 s[1024];
    ld.param.u64 x, [px]; ld.param.u64 y, [py]; ld.param.u32 n, [pn];
    mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mad.lo.s32 j, b, 32, t;
    mad.wide.s32 y, j, 4, y; mad.wide.s32 x, t, 4, x;
    {}
END: ret;
}}
"""
LAUNCH = """grid = [{blocks}]
block = [32]
cluster = [{cluster}]
args = [
    {{ name = "x", type = "f32", shape = [40, 32], random = {{ seed = 1 }} }},
    {{ name = "y", type = "f32", shape = [512], output = true }},
    {{ name = "n", type = "s32", value = {n} }},
]"""
SUM = """mov.u32 i, 0; mov.f32 v, 0.0;
LOOP: mad.wide.s32 a, i, 128, x; ld.global.f32 w, [a]; add.f32 v, v, w;
    add.s32 i, i, 1; setp.lt.s32 p, i, n; @p bra LOOP;"""


@pytest.fixture
def program(tmp_path):
    """Decompile a body for one `n`, and return a function that holds it against the emulator."""

    def launch(n, blocks, cluster):
        (tmp_path / "k.toml").write_text(LAUNCH.format(n=n, blocks=blocks, cluster=cluster))
        return xdsl_ptx.read_launch(tmp_path / "k.toml")

    def decompiled(body, n, blocks=3, cluster=1):
        module, names = xdsl_ptx.lift(KERNEL.format(body)), {}
        exec(xdsl_ptx.decompile(module, launch(n, blocks, cluster)).text, names)

        def matches(n):
            args, theirs = launch(n, blocks, cluster).instantiate()
            ours = {name: array.copy() for name, array in theirs.items()}
            names["run"](ours | {"n": n}, (blocks, 1, 1))
            emulate(module, "k", blocks, 32, args, cluster=cluster)
            return np.allclose(ours["y"], theirs["y"], atol=1e-5)

        return matches

    return decompiled


@pytest.mark.parametrize("traced", [5, 30])
def test_a_loop_keeps_its_length_open(program, traced):
    matches = program(f"{SUM} st.global.f32 [y], v;", traced)
    assert all(map(matches, (0, 1, 2, 17, 40)))


@pytest.mark.parametrize("traced, holds_for_more", [(3, False), (14, True)])
def test_a_period_that_the_launch_is_too_short_to_show_is_not_denied(
    program, traced, holds_for_more
):
    body = SUM.replace("mad.wide.s32 a, i,", "shr.u32 j, i, 2; mad.wide.s32 a, j,")
    matches = program(f"{body} st.global.f32 [y], v;", traced)
    assert matches(2)
    with nullcontext() if holds_for_more else pytest.raises(AssertionError, match=r"^$"):
        assert matches(30), "a wrong result"


def test_a_counter_that_is_used_after_its_loop_fixes_the_length(program):
    matches = program(f"{SUM} cvt.rn.f32.s32 w, i; div.rn.f32 v, v, w; st.global.f32 [y], v;", 20)
    assert matches(20)
    with pytest.raises(AssertionError):
        matches(7)


def test_an_exit_after_a_store_does_not_guard_that_store(program):
    body = "ld.global.f32 v, [x]; st.global.f32 [y], v; setp.lt.s32 p, n, 1; @p ret;"
    matches = program(f"{body} st.global.f32 [y + 1024], v;", 4)
    assert matches(9)
    with pytest.raises(AssertionError):
        matches(0)


def test_threads_that_may_exit_neither_read_nor_write(program):
    body = "setp.ge.s32 p, j, n; @p ret; mad.wide.s32 x, b, 128, x; ld.global.f32 v, [x + 4800];"
    matches = program(f"{body} st.global.f32 [y], v;", 80)
    assert all(map(matches, (0, 33, 79)))


def test_an_address_in_shared_memory_that_an_argument_gives_is_asserted(program):
    body = """ld.global.f32 v, [x]; mov.u32 i, s; mad.lo.s32 j, t, 4, i; st.shared.f32 [j], v;
        bar.sync 0; mad.lo.s32 j, n, 4, i; ld.shared.f32 v, [j]; st.global.f32 [y], v;"""
    matches = program(body, 5)
    assert matches(5)
    with pytest.raises(AssertionError):
        matches(6)


def test_a_signed_field_of_the_block_id_keeps_its_sign(program):
    body = "bfe.s32 i, b, 1, 2; mad.wide.s32 x, i, 128, x; ld.global.f32 v, [x + 256];"
    assert program(f"{body} st.global.f32 [y], v;", 1, blocks=16)(1)


def test_blocks_that_take_different_paths_get_a_body_each(program):
    body = f"setp.eq.s32 p, b, 1; mov.f32 v, 2.0; @p bra SKIP; {SUM} SKIP: st.global.f32 [y], v;"
    assert all(map(program(body, 6), (3, 11)))


def test_a_skipped_loop_whose_result_differs_is_not_taken_to_run_zero_times(program):
    body = f"setp.lt.s32 p, b, 1; mov.f32 v, 2.0; mul.lo.s32 n, b, 3; @p bra SKIP; {SUM}"
    assert program(f"{body} SKIP: st.global.f32 [y], v;", 1)(1)


def test_each_block_of_a_cluster_reads_what_its_neighbour_loaded(program):
    body = """mov.u32 i, %clusterid.x; add.s32 i, i, b; mad.wide.s32 x, i, 128, x;
        ld.global.f32 v, [x]; mov.u32 i, s; mad.lo.s32 j, t, 4, i;
        st.shared.f32 [j], v; barrier.cluster.arrive; barrier.cluster.wait;
        mov.u32 i, %cluster_ctarank; xor.b32 i, i, 1; mapa.shared::cluster.u32 j, j, i;
        ld.shared::cluster.f32 w, [j]; sub.f32 v, v, w; st.global.f32 [y], v;
        barrier.cluster.arrive; barrier.cluster.wait;"""
    assert program(body, 1, blocks=6, cluster=2)(1)


def test_a_loop_until_data_is_small_is_refused_with_its_line(program):
    body = """ld.global.f32 v, [x]; abs.f32 v, v;
        HALVE: mul.f32 v, v, 0.5; setp.gt.f32 p, v, 0.01; @p bra HALVE; st.global.f32 [y], v;"""
    with pytest.raises(PtxError, match="depends on data") as caught:
        program(body, 1)
    assert caught.value.line == 11
