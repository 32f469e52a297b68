"""Probes of textures, surfaces, tensor copies, clusters and barriers."""

from itertools import product

import numpy as np
from probe import Probe, awkward_floats
from xdsl_ptx.runtime.arguments import Surface, TensorMap, Texture

IMAGE = ".param .u64 in, .param .u64 image"
HEIGHT, WIDTH = 6, 10


def texels(random, dtype, channels):
    shape = (HEIGHT, WIDTH, channels)
    if np.dtype(dtype).kind == "f":
        return random.normal(0, 1, shape).astype(dtype)
    return random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def texture(dtype, channels, result, coordinate, cases, **sampler):
    registers = "{%h0, %h1, %h2, %h3}" if result == "f16" else "{%r0, %r1, %r2, %r3}"
    body = f"""
ld.param.u64 %l0, [image];
mad.wide.u32 %in, %index, 8, %in;
ld.global.v2.b32 {{%r8, %r9}}, [%in];
tex.2d.v4.{result}.{coordinate} {registers}, [%l0, {{%r8, %r9}}];
mad.wide.u32 %out, %index, 16, %out;
st.global.v4.b{result[1:]} [%out], {registers};"""

    def inputs(random):
        points = random.uniform(-0.4, 1.4, (cases, 2))
        points *= 1 if sampler.get("normalized") else (WIDTH, HEIGHT)
        points[::4] = np.round(points[::4] * 4) / 4
        points = points.astype(np.int32 if coordinate == "s32" else np.float32)
        return [points, Texture(texels(random, dtype, channels), **sampler)]

    words = [f"{np.dtype(dtype)}x{channels}", result, coordinate, *map(str, sampler.values())]
    name = f"tex.{'.'.join(words)}"
    return Probe(name, body, inputs, (1, 4 * cases), grid=cases // 32, parameters=IMAGE)


def surface(store, dtype, mode):
    """Each thread stores one texel, some outside the surface, and then loads another."""
    size = 4 * np.dtype(dtype).itemsize
    data = "{%r0, %r1, %r2, %r3}"
    body = f"""
ld.param.u64 %l0, [image];
mad.wide.u32 %in, %index, 16, %in;
ld.global.v4.b32 {data}, [%in];
rem.s32 %r8, %thread, 12;
div.s32 %r9, %thread, 12;
sub.s32 %r8, %r8, 1;
sub.s32 %r9, %r9, 1;
mul.lo.s32 %r10, %r8, {size};
cvt.u16.u32 %h0, %r0; cvt.u16.u32 %h1, %r1; cvt.u16.u32 %h2, %r2; cvt.u16.u32 %h3, %r3;
{f"sust.p.2d.v4.b32.zero [%l0, {{%r8, %r9}}], {data};" if store == "p" else ""}
{"sust.b.2d.v4.b16.zero [%l0, {%r10, %r9}], {%h0, %h1, %h2, %h3};" if store == "b" else ""}
membar.gl;
bar.sync 0;
suld.b.2d.cg.v{size // 4}.b32.{mode} {data[: 5 * size // 4 - 1]}}}, [%l0, {{%r10, %r9}}];
mad.wide.u32 %out, %index, 16, %out;
st.global.v4.b32 [%out], {data};""".replace(".v1.", ".")

    def inputs(random):
        values = awkward_floats(random, 4 * 96, "f32").astype(np.uint32)
        if np.dtype(dtype).kind != "f":
            values = random.randint(-300, 300, 4 * 96).astype(np.int32)
        return [values, Surface(texels(random, dtype, 4))]

    name = f"sust.{store}.{np.dtype(dtype)}.{mode}"
    return Probe(name, body, inputs, (1, 4 * 96), block=96, parameters=IMAGE)


def tensor_copy(swizzle, columns):
    """Loads a box that overhangs the tensor, stores it elsewhere, and loads that."""
    size = 16 * columns * 2
    load = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    copy_out = " ".join(
        f"ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [%at+{n}]; "
        f"st.global.v4.b32 [%out+{n}], {{%r0, %r1, %r2, %r3}};"
        for n in (0, 2048)
    )
    body = f"""
mad.lo.u32 %at, %thread, 16, %tile;
st.shared.v4.b32 [%at], {{0, 0, 0, 0}};
st.shared.v4.b32 [%at+2048], {{0, 0, 0, 0}};
fence.proxy.async;
bar.sync 0;
setp.ne.u32 %p0, %thread, 0;
@%p0 bra done;
mov.b64 %l0, map;
cvta.param.u64 %l0, %l0;
mbarrier.init.shared.b64 [%tile+4096], 1;
fence.proxy.async;
mbarrier.arrive.expect_tx.shared.b64 _, [%tile+4096], {size};
{load} [%tile], [%l0, {{40, -3}}], [%tile+4096];
first: mbarrier.try_wait.parity.shared.b64 %p1, [%tile+4096], 0;
@!%p1 bra first;
cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%l0, {{8, 12}}], [%tile];
cp.async.bulk.commit_group;
cp.async.bulk.wait_group 0;
fence.proxy.async;
mbarrier.arrive.expect_tx.shared.b64 _, [%tile+4096], {size};
{load} [%tile+2048], [%l0, {{0, 8}}], [%tile+4096];
second: mbarrier.try_wait.parity.shared.b64 %p1, [%tile+4096], 1;
@!%p1 bra second;
done: bar.sync 0;
mad.wide.u32 %out, %thread, 16, %out;
{copy_out}"""

    def inputs(random):
        data = np.arange(1, 1 + 20 * 72, dtype=np.uint16).reshape(20, 72)
        return [np.zeros(1), TensorMap(data, (16, columns), swizzle)]

    return Probe(
        f"tensor_copy.swizzle{swizzle}.{columns}",
        body,
        inputs,
        (1, 1024),
        block=128,
        shared_bytes=4104,
        parameters=".param .u64 in, .param .align 64 .b8 map[128]",
    )


CLUSTER = """
mov.u32 %r0, %cluster_ctarank;
mad.lo.u32 %at, %thread, 4, %tile;
st.shared.u32 [%at], %index;
barrier.cluster.arrive;
barrier.cluster.wait;
xor.b32 %r1, %r0, 1;
mapa.shared::cluster.u32 %r2, %at, %r1;
ld.shared::cluster.u32 %r1, [%r2];
barrier.cluster.arrive;
barrier.cluster.wait;
mov.u32 %r3, %clusterid.x;
mad.wide.u32 %out, %index, 16, %out;
st.global.v4.b32 [%out], {%r0, %r1, %at, %r3};"""

EARLY_EXIT = """
setp.ge.u32 %p0, %thread, 40;
@%p0 exit;
setp.ge.u32 %p1, %thread, 7;
bar.red.popc.u32 %r0, 0, %p1;
bar.red.and.pred %p2, 0, !%p0;
selp.u32 %r1, 1, 0, %p2;
activemask.b32 %r2;
vote.sync.ballot.b32 %r3, %p1, -1;
mad.wide.u32 %out, %index, 16, %out;
st.global.v4.b32 [%out], {%r0, %r1, %r2, %r3};"""


def memory_probes(cases):
    for channels, result in ((4, "f16"), (4, "f32"), (2, "f32"), (1, "f16")):
        yield texture(np.float16, channels, result, "s32", cases)
    yield texture(np.float32, 1, "f32", "s32", cases, address="border")
    yield texture(np.float32, 4, "f16", "f32", cases)
    yield texture(np.int8, 2, "s32", "f32", cases, address="border")
    yield texture(np.uint16, 1, "u32", "s32", cases)
    for dtype in (np.uint8, np.int8, np.uint16, np.int16):
        yield texture(dtype, 4, "f32", "f32", cases, read="normalized")
    for address in ("clamp", "border", "wrap", "mirror"):
        yield texture(np.float32, 1, "f32", "f32", cases, address=address, normalized=True)
    for store, dtype, mode in (
        ("b", np.float16, "zero"),
        ("b", np.float16, "clamp"),
        *product("p", (np.float16, np.float32, np.uint8, np.int8), ["zero"]),
    ):
        yield surface(store, dtype, mode)
    for swizzle, columns in ((0, 24), (32, 16), (64, 32), (128, 64), (128, 32)):
        yield tensor_copy(swizzle, columns)

    def nothing(random):
        return [np.zeros(1)]

    cluster = ".reqnctapercluster 2, 1, 1"
    yield Probe("cluster", CLUSTER, nothing, (1, 512), grid=4, shared_bytes=128, directives=cluster)
    yield Probe("early_exit", EARLY_EXIT, nothing, (1, 512), block=128)


def filtering_probes(cases):
    for dtype, address in product((np.float16, np.float32), ("clamp", "border")):
        yield texture(dtype, 4, "f32", "f32", cases, filter="linear", address=address)
    yield texture(
        np.float16, 4, "f16", "f32", cases, filter="linear", address="wrap", normalized=True
    )
    yield texture(np.uint8, 4, "f32", "f32", cases, filter="linear", read="normalized")
