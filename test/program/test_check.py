"""The check passes a right program, and refuses one that is wrong in any way that data can show."""

import numpy as np
import pytest
from xdsl_ptx import PtxError, lift, read_launch
from xdsl_ptx.dialects import ptx
from xdsl_ptx.tools.fresh_data import with_fresh_data
from xdsl_ptx.tools.program_check import check_program, sample_blocks

KERNEL = """.version 8.0
.target sm_80
.address_size 64
.entry pick(.param .u64 x, .param .u64 from, .param .u64 y, .param .u32 n, .param .f32 scale) {
    .reg .pred p; .reg .b16 h; .reg .b32 i, j, k, v, s; .reg .b64 a;
    mov.u32 i, %ctaid.x; mov.u32 j, %tid.x; mad.lo.u32 i, i, 64, j;
    ld.param.u32 k, [n]; setp.ge.u32 p, i, k; @p ret;
    ld.param.u64 a, [from]; mad.wide.u32 a, i, 4, a; ld.global.u32 j, [a];
    ld.param.u64 a, [x]; mad.wide.u32 a, j, 4, a; ld.global.f32 v, [a];
    ld.param.f32 s, [scale]; mul.f32 v, v, s; ex2.approx.f32 v, v; cvt.rn.f16.f32 h, v;
    ld.param.u64 a, [y]; mad.wide.u32 a, i, 2, a; st.global.b16 [a], h;
}
"""
LAUNCH = """grid = [40]
block = [64]
args = [
    { name = "x", type = "f32", shape = [50] },
    { name = "from", type = "s32", file = "from.npy" },
    { name = "y", type = "f16", shape = [2560] },
    { name = "n", type = "s32", value = 2550 },
    { name = "scale", type = "f32", value = 1.5 },
]
"""
PROGRAM = """
tile.program <kernel = "pick", names = ["x", "from", "y", "n", "scale"], grid = [40, 1, 1]> {
^bb0(%x: !tile.buffer<f32>, %from: !tile.buffer<s32>, %y: !tile.buffer<f16>, %n: index,
     %scale: !tile.tile<f32>):
  %block = tile.block_id <axis = 0> : index
  %i = tile.index(%block) <"64 * x0 + i0"> : !tile.tile<64xs32>
  %inside = tile.index(%i, %n) <"x0 < x1"> : !tile.tile<64xpred>
  %j = tile.gather(%from, %i, %inside) <bits = 0> : !tile.tile<64xs32>
  %v = tile.gather(%x, %j, %inside) <bits = 0> : !tile.tile<64xf32>
  %h = tile.map(%v, %scale) <"cvt.rn.f16.f32(ex2.approx.f32(mul.f32(x0, x1)))"> : !tile.tile<64xf16>
  tile.scatter(%h, %y, %i, %inside) <> at 11:20
}
"""


@pytest.fixture
def launch(tmp_path):
    np.save(tmp_path / "from.npy", np.arange(2560, dtype=np.int32) * 7 % 50)
    (tmp_path / "pick.toml").write_text(LAUNCH)
    return read_launch(tmp_path / "pick.toml")


def checked(program, launch):
    return check_program(ptx.find_entry(lift(KERNEL, "pick.ptx"), None), program, launch)


def test_a_right_program_passes(parse_program, launch):
    check = checked(parse_program(PROGRAM), launch)
    assert check.errors["y"] < 1e-4
    assert "fresh data (but for from) in 8 of 40 blocks" in str(check)
    assert not launch.buffers["x"].any()


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("x0 < x1", "x0 <= x1", "element 2550 of 'y'"),
        ("x0 < x1", "x0 < x1 - 1", "element 2549 of 'y'"),
        ("x0 < x1", "(x0 < x1) & (x0 != 70 % 64)", "element 6 of 'y'"),
        ("x0 < x1", "x0 < 0", "element 0 of 'y'"),
        ("64 * x0 + i0", "64 * min(x0, 1) + i0", "of 'y'"),
        ("64 * x0 + i0", "64 * x0 + i0 - 9999", "IndexError"),
        ("mul.f32(x0, x1)", "mul.f32(x0, 1.5)", "of 'y'"),
        ("mul.f32(x0, x1)", "mul.f32(abs.f32(x0), x1)", "of 'y'"),
        ("mul.f32(x0, x1)", "fma.rn.f32(x0, x1, 0.005)", "'y' is"),
        ("ex2.approx.f32(mul.f32(x0, x1))", "add.f32(mul.f32(x0, x1), 1.0)", "of 'y'"),
    ],
)
def test_a_wrong_program_is_refused(parse_program, launch, old, new, cause):
    with pytest.raises(PtxError, match=f"pick.ptx:.*fails its check.*{cause}"):
        checked(parse_program(PROGRAM.replace(old, new)), launch)


def test_a_check_that_sees_no_number_is_no_check(parse_program, tmp_path, launch):
    (tmp_path / "pick.toml").write_text(LAUNCH.replace("2550", "0"))
    with pytest.raises(PtxError, match="write no finite number"):
        checked(parse_program(PROGRAM), read_launch(tmp_path / "pick.toml"))


def test_indices_change_only_as_the_launch_file_draws_them(parse_program, tmp_path):
    drawn = "shape = [2560], random = { seed = 1, low = 3, high = 50 }"
    (tmp_path / "pick.toml").write_text(LAUNCH.replace('file = "from.npy"', drawn))
    launch = read_launch(tmp_path / "pick.toml")
    fresh, kept = with_fresh_data(launch, parse_program(PROGRAM), 1)
    indices = fresh.buffers["from"]
    assert not kept and (indices != launch.buffers["from"]).any()
    assert (indices.min(), indices.max()) == (3, 49)


@pytest.mark.parametrize("grid", [(1, 1, 1), (7, 1, 1), (3, 3, 1), (3, 3, 3), (2**31 - 1, 9, 5)])
def test_the_sample_has_corners_and_is_small(grid):
    blocks, (x, y, z) = sample_blocks(grid), grid
    assert {0, x - 1, x * y - x, x * y * z - 1} <= set(blocks)
    assert min(8, x * y * z) <= len(blocks) <= 10 and blocks[-1] < x * y * z
