import dataclasses

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx import PtxError
from xdsl_ptx.runtime.arguments import Surface, TensorMap, Texture
from xdsl_ptx.runtime.launch_file import Launch, read_launch
from xdsl_ptx.tools.cli import main
from xdsl_ptx.tools.launch_writer import write_launch

HEAD = 'grid = 2\nblock = [32, 2]\n[[args]]\nname = "x"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, head=HEAD, encoding="utf-8"):
        (tmp_path / "launch.toml").write_bytes((head + text).encode(encoding))
        return read_launch(tmp_path / "launch.toml")

    return read


def test_a_struct_of_every_kind(read):
    launch = read("""fields = [
        { offset = 0, name = "n", type = "s16", value = -3 },
        { offset = 8, name = "data", type = "bf16", values = [[1, 2.5], [3, 4]] },
        { offset = 16, name = "again", alias = "data" },
        { offset = 24, name = "t", type = "u8", shape = [2, 2], texture = { address = "border" } },
        { offset = 32, name = "s", type = "f16", shape = [2, 2, 4], fill = 1, surface = true },
        { offset = 64, name = "m", type = "f32", shape = [8, 8], tensor_map = { box = [2, 4] } },
    ]""")
    assert (launch.entry, launch.grid, launch.block) == (None, (2, 1, 1), (32, 2, 1))
    (struct,), buffers = launch.instantiate()
    assert struct[0].tobytes() == b"\xfd\xff"
    assert struct[8] is struct[16] is buffers["data"] is not launch.buffers["data"]
    assert buffers["data"].astype(float).tolist() == [[1, 2.5], [3, 4]]
    assert [type(struct[offset]) for offset in (24, 32, 64)] == [Texture, Surface, TensorMap]
    assert struct[24].address == "border"
    assert struct[32].data is buffers["s"] and (buffers["s"] == 1).all()


def test_seeds_give_the_same_data_in_every_release(read):
    def data(text):
        return read(f"shape = 3\n{text}").buffers["x"].astype(float).tolist()

    assert data('type = "e4m3"\nrandom = { seed = 0 }') == [1.75, 0.40625, 1.0]
    assert data('type = "e4m3"\nrandom = { seed = 0, scale = 1e9 }') == [448] * 3
    assert data('type = "s32"\nrandom = { seed = 0, low = 0, high = 10 }') == [5, 0, 3]


def test_parts(read):
    part = '{ offset = 1, type = "u16", values = [0x0201], repeat = 2, stride = 3 }'
    launch = read(f'type = "u8"\nshape = 7\nfill = 9\nparts = [{part}]')
    assert launch.buffers["x"].tolist() == [9, 1, 2, 9, 1, 2, 9]


@pytest.mark.parametrize("name", ["c.npy", "fortran.npy", "big_endian.npy", "bits.npy", "raw.bin"])
def test_data_files_as_people_save_them(read, tmp_path, name):
    data = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(tmp_path / "c.npy", data)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(data))
    np.save(tmp_path / "big_endian.npy", data.astype(">f4"))
    np.save(tmp_path / "bits.npy", data.view(np.uint32))
    data.tofile(tmp_path / "raw.bin")
    launch = read(f'type = "f32"\nshape = [2, 3]\nfile = "{name}"')
    assert launch.buffers["x"].tobytes() == data.tobytes()


def test_byte_order_mark_and_windows_line_ends(read):
    text = (HEAD + 'type = "u8"\nvalue = 7\n').replace("\n", "\r\n")
    assert read(text, head="", encoding="utf-8-sig").args == [7]
    with pytest.raises(PtxError, match="not UTF-8"):
        read(text, head="", encoding="utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('type = "f16"\nshap = 3', r":6:1: error: args\[0\].shap: .*did you mean 'shape'"),
        ('type = "half"\nshape = 3', r":5:1: .*expected one of u8, .*found 'half'"),
        ('type = "f16"', r":3:1: .*'shape' is missing"),
        ('type = "f16"\nshape = [2, 0]', ":6:1: .*positive integer"),
        ('type = "f16"\nshape = [65536, 65536]', "at most 4 GiB"),
        ('type = "u8"\nvalue = 256', ":6:1: .*out of range for u8"),
        ('type = "f16"\nvalue = 1e6', "out of range for f16"),
        ('type = "s32"\nvalue = 1.5', "s32 takes integers"),
        ('type = "s32"\nvalue = true', "expected a number"),
        ('type = "s32"\nvalues = [[1], [2, 3]]', "rows of equal length"),
        ('type = "s32"\nvalues = [1, 2]\nshape = 3', r"has \[2\] elements, but the shape is \[3\]"),
        ('type = "f32"\nshape = 1\nrandom = { seed = "a" }', r":7:12: .*random.seed: expected an"),
        ('type = "s32"\nshape = 1\nrandom = { seed = 1, scale = 2 }', ":7:22: .*unknown key"),
        ('type = "f32"\nshape = 1\nfill = 1\nrandom = { seed = 1 }', "cannot be given with 'fill'"),
        ('type = "f32"\nfile = "absent.npy"', ":6:1: .*cannot read"),
        ('type = "f32"\nfile = "doubles.npy"', "holds float64, not f32"),
        ('type = "u8"\nshape = 4\nparts = [{ offset = 2, type = "f32", shape = 1 }]', "outside"),
        ('type = "f64"\nshape = [2, 2]\ntexture = true', ":7:1: .*an image holds"),
        ('type = "u8"\nshape = 4\nbyte_offset = 5', ":7:1: .*byte 5 lies outside the buffer's 4"),
        ('type = "u8"\nvalue = 1\n[[args]]\nname = "y"\nalias = "x"\nbyte_offset = 1', "no buffer"),
        ('type = "TODO"\nshape = [2, "TODO"]', ':5:1: .*type: this "TODO" is .*, and 1 more'),
        ('alias = "y"', "no earlier argument"),
        ('type = "u8"\nvalue = 1\n[[args]]\nname = "../y"', r":8:1: .*args\[1\].name: a name is"),
        ('type = "u8"\nvalue = 1\n[[args]]\nname = "x"\nalias = "x"', "used twice"),
        ("type = f16\n", r"launch.toml:5:8: error: Invalid value"),
    ],
)
def test_bad_arguments(read, tmp_path, text, message):
    np.save(tmp_path / "doubles.npy", np.zeros(2))
    with pytest.raises(PtxError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\nnovel = 1", ":1:1: .*reads only format 1"),
        ("grid = 1\nblock = 1\ncluster = [1, 1, 1, 1]", ":3:1: .*one to three sizes"),
        ("block = 32", "'grid' is missing"),
        ("grid = 1\nblock = [32, 64]", ":2:1: .*at most 1024 threads"),
        ("grid = 1\nblock = 1\nshared_bytes = 999999", ":3:1: .*0 to 232448"),
        ("grid = 1\nblock = 1\n[args]", ":3:1: .*a list of tables"),
    ],
)
def test_bad_launches(read, text, message):
    with pytest.raises(PtxError, match=message):
        read(text, head="")


EVERYTHING = """
entry = "k"
grid = [4, 2]
block = 32
cluster = 2
shared_bytes = 256
globals = [{ name = "_ZN1a4gainE$1", type = "f32", values = [1, 2] }]
buffers = [{ name = "pool", type = "bf16", shape = [8, 16], random = { seed = 1 }, output = true }]
[[args]]
name = "x"
type = "e4m3"
shape = 8
random = { seed = 2 }
byte_offset = 2
[[args]]
name = "params"
fields = [
    { offset = 0, name = "k", alias = "pool", byte_offset = 64 },
    { offset = 8, name = "v", alias = "k", byte_offset = 64 },
    { offset = 16, name = "scale", type = "f32", value = 0.1 },
    { offset = 20, name = "i", fields = [{ offset = 2, name = "l", type = "f16", value = -inf }] },
    { offset = 24, name = "t", type = "u8", shape = [2, 2], texture = { address = "border" } },
    { offset = 32, name = "s", type = "f16", shape = [2, 2, 4], fill = 1, surface = true },
    { offset = 40, name = "all", type = "u64", value = 0xffffffffffffffff },
    { offset = 64, name = "m", alias = "k", tensor_map = { box = [2, 8], shape = [4, 16] } },
]
"""


def plain(value):
    """A launch or a part of one, in a form that `==` compares bit for bit."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if dataclasses.is_dataclass(value):
        return type(value), plain(vars(value) | {"files": None, "redraws": None})
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [*map(plain, value)] if isinstance(value, list) else value


def test_clusters_globals_and_pointers_into_buffers(read):
    launch = read(EVERYTHING, head="")
    (x, params), buffers = launch.instantiate()
    assert (launch.cluster, launch.globals) == ((2, 1, 1), ("_ZN1a4gainE$1",))
    assert buffers["_ZN1a4gainE$1"].tolist() == [1, 2]
    assert x.data is buffers["x"] and x.offset == 2
    assert [params[at].offset for at in (0, 8, 64)] == [64, 128, 64]
    assert all(params[at].data is buffers["pool"] for at in (0, 8, 64))
    assert params[64].view.tobytes() == buffers["pool"][2:6].tobytes()
    assert launch.names[1, 20, 2] == "l"


def test_a_written_launch_reads_back_the_same(read, tmp_path):
    launch, path = read(EVERYTHING, head=""), tmp_path / 'a "b"' / "é.toml"
    write_launch(launch, path, ["two\nlines\0"], {(1, 8): "a comment"})
    again = read_launch(path)
    assert plain(again) == plain(launch)
    with pytest.raises(PtxError, match="would be overwritten"):
        write_launch(again, path)


def test_a_launch_without_names_keeps_its_aliases_and_a_nans_payload(tmp_path):
    data, nan = np.arange(4, dtype=np.int16), np.uint32(0x7FC00123).view(np.float32)
    launch = Launch(None, (1, 1, 1), (1, 1, 1), [data, data, nan], {"x": data})
    write_launch(launch, tmp_path / "k.toml")
    first, second, scalar = read_launch(tmp_path / "k.toml").args
    assert first is second and first.tolist() == [0, 1, 2, 3]
    assert scalar.tobytes() == nan.tobytes()


def test_reseeding_changes_only_random_data(read, tmp_path):
    first = read(EVERYTHING, head="")
    second = read_launch(tmp_path / "launch.toml", reseed=1)
    changed = [n for n, data in first.buffers.items() if plain(data) != plain(second.buffers[n])]
    assert changed == ["pool", "x"]


RING = """
.version 8.0
.target sm_90
.address_size 64
.const .u32 gain = 1;
.global .u32 last;
.entry ring (.param .u64 out) {
    .reg .b32 %rank, %gain, %block;
    .reg .b64 %at;
    mov.u32 %rank, %cluster_ctarank;
    mov.u32 %block, %ctaid.x;
    ld.const.u32 %gain, [gain];
    mul.lo.u32 %rank, %rank, %gain;
    ld.param.u64 %at, [out];
    mad.wide.u32 %at, %block, 4, %at;
    st.global.u32 [%at], %rank;
    red.global.max.u32 [last], %rank;
}
"""


def test_a_run_uses_the_cluster_and_the_variables_and_saves_its_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.ptx").write_text(RING)
    (tmp_path / "k.toml").write_text("""
        grid = 4
        block = 1
        cluster = 2
        globals = [
            { name = "gain", type = "u32", values = [7] },
            { name = "last", type = "u32", values = [3] },
        ]
        args = [{ name = "out", type = "u32", shape = 4, fill = 9 }]
    """)
    assert main(["run", "k.ptx", "--launch", "k.toml", "--save-inputs"]) == 0
    assert main(["run", "k.ptx", "--launch", "out/inputs.toml", "-o", "again"]) == 0
    assert np.load("out/inputs/out.npy").tolist() == [9] * 4
    for folder in ("out", "again"):
        assert np.load(f"{folder}/out.npy").tolist() == [0, 7, 0, 7]
        assert np.load(f"{folder}/last.npy").tolist() == [7]
    out, gain = np.zeros(4, np.uint32), np.array([2], np.uint32)
    xdsl_ptx.launch(xdsl_ptx.lift(RING), None, 4, 1, [out], cluster=4, globals={"gain": gain})
    assert out.tolist() == [0, 2, 4, 6]
