"""Probes of every family of tensor-core multiply. Each block tries one kind of data."""

from itertools import product

import numpy as np
from probe import Probe, awkward_floats, random_bits
from xdsl_ptx.dialects.fragments import ELEMENT_BITS, multiply_of
from xdsl_ptx.runtime.emulator.floats import FORMATS, encode
from xdsl_ptx.runtime.emulator.matrices import fragment_of

KINDS = ("normal", "wide", "subnormal", "special", "cancelling", "huge", "zeros", "large")


def elements(random, kind, name, words, accumulator=False):
    """32-bit words full of elements of type `name`."""
    if name not in FORMATS:
        bits = random_bits(random, words, 32).astype(np.uint32)
        return (bits >> 16) + 0x7FFF8000 if accumulator and kind == "huge" else bits
    format = FORMATS["f32" if name == "tf32" else name]
    count = 4 * words // format.bits.itemsize
    low, normal = format.min_exponent, random.normal(0, 1, count)
    if kind == "wide":
        normal *= 2.0 ** random.randint(max(low, -12), 7, count)
    elif kind == "subnormal":
        # Either subnormal factors or, for the formats of large range, subnormal products.
        middle = low // 2 - 2 if low < -100 and not accumulator else -2
        normal *= 2.0 ** random.choice([low - 2, low, low - 2 if accumulator else middle], count)
    elif kind == "cancelling":
        normal = np.sign(normal) * random.choice([1, 1, 1, 1.125, 2.0 ** max(low, -13)], count)
    elif kind == "huge":
        normal *= 2.0 ** (-low if accumulator else max(-low // 2, 6))
    elif kind == "zeros":
        normal *= (random.randint(0, 12, count) == 0) * 2.0 ** random.choice([low, 0], count)
    elif kind == "large":
        normal *= 2.0 ** random.choice([-6, 0, 4], count)
    elif kind == "whole":
        normal = random.randint(-1, 2, count).astype(np.float64)
    bits = encode(normal, format, finite=True)
    if kind == "special":
        odd = awkward_floats(random, count, format.name).astype(format.bits)
        bits = np.where(random.randint(0, 12, count), bits, odd)
    return bits.view(np.uint32)


def metadata(random, name, words):
    pairs = [0b0100, 0b1110] if name == "tf32" else [0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110]
    return (random.choice(pairs, (words, 8)) << 4 * np.arange(8)).sum(axis=1).astype(np.uint32)


class Registers:
    """Operands that each thread loads from its own row of the input."""

    def __init__(self, multiply):
        self.multiply, self.loads, self.parts, self.words = multiply, [], [], 0

    def add(self, role):
        fragment = None if role == "metadata" else fragment_of(self.multiply, role)
        wide = fragment is not None and fragment.bits == 64
        names = []
        for _ in range(fragment.register_count if fragment else 1):
            names.append(f"%l{self.words // 2}" if wide else f"%r{self.words}")
            self.loads.append(f"ld.global.b{32 << wide} {names[-1]}, [%in+{4 * self.words}];")
            self.words += 1 + wide
        self.parts.append((role, len(names) << wide))
        return names

    @property
    def prologue(self):
        return "\n".join([f"mad.wide.u32 %in, %index, {4 * self.words}, %in;", *self.loads])

    def draw(self, random, kinds, threads):
        def part(kind, role, words):
            if role == "metadata":
                return metadata(random, self.multiply.a_type, words)
            return elements(random, kind, self.multiply.element_type(role), words, role == "c")

        rows = [
            [part(kind, role, threads * words).reshape(threads, -1) for role, words in self.parts]
            for kind in kinds
        ]
        return np.block(rows)


def vector(names):
    return f"{{{', '.join(names)}}}"


def stores(names):
    size = 8 if names[0].startswith("%l") else 4
    lines = [f"st.global.b{8 * size} [%out+{size * n}], {name};" for n, name in enumerate(names)]
    text = "\n".join([f"mad.wide.u32 %out, %index, {size * len(names)}, %out;", *lines])
    return text, size * len(names) // 4


def mma(text, kinds, selector=0):
    opcode = "mma.sp::ordered_metadata" if text.startswith("sp.") else "mma"
    shape, rest = text.removeprefix("sp.").split(".", 1)
    layout = "" if rest.startswith(("row", "col")) else ".row.col"
    multiply = multiply_of(f"{opcode}.sync.aligned.{shape}{layout}.{rest}")
    registers = Registers(multiply)
    a, b, c = (registers.add(role) for role in "abc")
    sparse = f", {registers.add('metadata')[0]}, {selector}" if multiply.sparse else ""
    result = fragment_of(multiply, "d")
    d = c if result.bits == 64 else [f"%r{100 + n}" for n in range(result.register_count)]
    epilogue, words = stores(d)
    operands = ", ".join(map(vector, (d, a, b, c)))
    return Probe(
        f"mma.{text}",
        f"{registers.prologue}\n{multiply.mnemonic} {operands}{sparse};\n{epilogue}",
        lambda random: [registers.draw(random, kinds, 32)],
        (len(kinds), 32 * words),
        grid=len(kinds),
        labels=list(kinds),
    )


def wmma(shape, layouts, a, c, kinds):
    """Through memory, and then the fragments themselves, whose layout the ISA leaves open."""
    types = f"{c}.{c}" if a == "f16" else f"{c}.{a}.{a}.{c}"
    extra = ".and.popc" if a == "b1" else ""
    multiply = multiply_of(f"wmma.mma{extra}.sync.aligned.{layouts}.{shape}.{types}")
    lines, names, first = ["mad.wide.u32 %in, %r150, 6144, %in;"], {}, 0
    for number, (role, layout) in enumerate(zip("abc", [*layouts.split("."), "col"], strict=True)):
        fragment = fragment_of(multiply, role)
        prefix = "%l" if fragment.bits == 64 else "%r"
        names[role] = [f"{prefix}{first + n}" for n in range(fragment.register_count)]
        first += fragment.register_count
        lines.append(
            f"wmma.load.{role}.sync.aligned.{layout}.{shape}.global.{fragment.type} "
            f"{vector(names[role])}, [%in+{2048 * number}];"
        )
    dump, words = stores(names["a"] + names["b"] + names["c"])
    load = "\n".join(["mov.u32 %r150, %ctaid.x;", *lines])

    def inputs(kinds):
        return lambda random: [
            np.array(
                [
                    [elements(random, k, t, 512, n == 2) for n, t in enumerate((a, a, c))]
                    for k in kinds
                ]
            )
        ]

    size = multiply.m * multiply.n * ELEMENT_BITS[c] // 8
    body = f"""{load}
{multiply.mnemonic} {", ".join(vector(names[role]) for role in "cabc")};
mad.wide.u32 %out, %r150, {size}, %out;
wmma.store.d.sync.aligned.row.{shape}.global.{c} [%out], {vector(names["c"])};"""
    name = f"wmma.{shape}.{layouts}.{c}.{a}"
    yield Probe(
        name, body, inputs(kinds), (len(kinds), size // 4), grid=len(kinds), labels=list(kinds)
    )
    yield Probe(f"{name}.fragments", f"{load}\n{dump}", inputs(["normal"]), (1, 32 * words))


def descriptor(swizzle, start, leading, stride, phase=0):
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | phase << 49 | mode << 62


def wgmma(text, kinds, options, a=None, b=None, label="", selector=0):
    """A comes from registers unless it has a descriptor."""
    opcode = "wgmma.mma_async.sp" if text.startswith("sp.") else "wgmma.mma_async"
    multiply = multiply_of(f"{opcode}.sync.aligned.{text.removeprefix('sp.')}")
    registers = Registers(multiply)
    d = registers.add("c")
    left = vector(registers.add("a")) if a is None else "%l10"
    sparse = f"{registers.add('metadata')[0]}, {selector}, " if multiply.sparse else ""
    epilogue, words = stores(d)
    size = 16384 if a or b else 2048
    body = f"""{registers.prologue}
ld.param.u64 %l8, [matrices];
mov.u32 %r150, %ctaid.x;
mad.wide.u32 %l8, %r150, {size}, %l8;
mad.wide.u32 %l8, %thread, 16, %l8;
mad.lo.u32 %at, %thread, 16, %tile;
{" ".join(f"cp.async.cg.shared.global [%at+{n}], [%l8+{n}], 16;" for n in range(0, size, 2048))}
cp.async.wait_all;
fence.proxy.async;
bar.sync 0;
cvt.u64.u32 %l9, %tile;
shr.u64 %l9, %l9, 4;
add.u64 %l10, %l9, {a or 0:#x};
add.u64 %l11, %l9, {b or descriptor(0, 0, 128, 512):#x};
wgmma.fence.sync.aligned;
{multiply.mnemonic} {vector(d)}, {left}, %l11, {sparse}{options};
wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
{epilogue}"""

    def inputs(random):
        shared = [elements(random, kind, multiply.b_type, size // 4) for kind in kinds]
        return [registers.draw(random, kinds, 128), np.array(shared)]

    return Probe(
        f"wgmma.{text}{label}",
        body,
        inputs,
        (len(kinds), 128 * words),
        grid=len(kinds),
        block=128,
        shared_bytes=size,
        labels=list(kinds),
        parameters=".param .u64 in, .param .u64 matrices",
    )


def tensor_probes(rounds):
    kinds, few = KINDS * rounds, ("normal", "huge") * rounds
    fp8 = ("e4m3.e4m3", "e5m2.e5m2", "e4m3.e5m2")
    floats = [f"m16n8k{k}.{d}.f16.f16.{d}" for k in (8, 16) for d in ("f16", "f32")]
    floats += [f"m16n8k{k}.f32.bf16.bf16.f32" for k in (8, 16)]
    floats += [f"m16n8k{k}.f32.tf32.tf32.f32" for k in (4, 8)]
    floats += [f"m16n8k{k}.{d}.{ab}.{d}" for k in (16, 32) for d in ("f16", "f32") for ab in fp8]
    floats += [f"{s}.f64.f64.f64.f64" for s in ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16")]
    floats += ["m8n8k4.row.col.f32.f16.f16.f32", "m8n8k4.col.row.f16.f16.f16.f16"]
    floats += ["m8n8k4.row.row.f32.f16.f16.f16", "m8n8k4.f64.f64.f64.f64.rz"]
    yield from (mma(text, kinds) for text in floats)
    integers = ["m8n8k16.s32.s8.u8.s32", "m16n8k16.s32.u8.s8.s32", "m16n8k32.s32.s8.s8.s32"]
    integers += ["m16n8k32.satfinite.s32.u8.s8.s32", "m8n8k32.s32.s4.u4.s32"]
    integers += ["m16n8k32.s32.u4.s4.s32", "m16n8k64.satfinite.s32.s4.s4.s32"]
    integers += ["m8n8k128.s32.b1.b1.s32.xor.popc", "m16n8k256.s32.b1.b1.s32.and.popc"]
    yield from (mma(text, few) for text in integers)

    for text, selector in (
        ("m16n8k16.f32.f16.f16.f32", 2),
        ("m16n8k32.f32.f16.f16.f32", 1),
        ("m16n8k32.f16.f16.f16.f16", 0),
        ("m16n8k32.f32.bf16.bf16.f32", 0),
        ("m16n8k8.f32.tf32.tf32.f32", 3),
        ("m16n8k16.f32.tf32.tf32.f32", 1),
        ("m16n8k64.f32.e4m3.e4m3.f32", 0),
    ):
        yield mma(f"sp.{text}", kinds, selector)
    for text, selector in (
        ("k32.s32.s8.s8", 1),
        ("k64.s32.u8.s8", 0),
        ("k64.s32.s4.s4", 1),
        ("k128.s32.u4.s4", 0),
    ):
        yield mma(f"sp.m16n8{text}.s32", few, selector)

    for shape, layouts in (
        ("m16n16k16", "row.col"),
        ("m32n8k16", "col.col"),
        ("m8n32k16", "row.row"),
    ):
        for a, c in (("f16", "f16"), ("f16", "f32"), ("bf16", "f32"), ("s8", "s32")):
            yield from wmma(shape, layouts, a, c, kinds if shape == "m16n16k16" else few)
    yield from wmma("m16n16k16", "col.row", "f16", "f32", few)
    yield from wmma("m16n16k8", "row.row", "tf32", "f32", kinds)
    yield from wmma("m8n8k4", "row.col", "f64", "f64", kinds)
    yield from wmma("m8n8k32", "row.col", "s4", "s32", few)
    yield from wmma("m8n8k128", "row.col", "b1", "s32", few)

    for text in ("k16.f32.f16.f16", "k16.f16.f16.f16", "k16.f32.bf16.bf16", "sp.k32.f32.f16.f16"):
        yield wgmma(text.replace("k", "m64n8k"), kinds, "1, 1, -1, 0", selector=1)
    for text in ("k8.f32.tf32.tf32", "k32.f32.e4m3.e4m3", "k32.f16.e4m3.e4m3", "k32.f32.e4m3.e5m2"):
        yield wgmma(f"m64n8{text}", kinds, "1, 1, 1")
    yield wgmma("sp.m64n8k64.f32.e4m3.e4m3", kinds, "1, 1, 1")
    yield wgmma("sp.m64n8k16.f32.tf32.tf32", kinds, "1, 1, 1")
    yield wgmma("m64n8k16.f32.f16.f16", ("special",), "0, -1, 1, 0", label=".discarding")
    for text in ("m64n8k32.s32.s8.u8", "m64n8k32.satfinite.s32.s8.s8", "sp.m64n8k64.s32.s8.s8"):
        yield wgmma(text, few, "1")
    yield wgmma("m64n8k256.s32.b1.b1.and.popc", few, "1")

    for swizzle, transposed in product((0, 32, 64, 128), (0, 1)):
        a = descriptor(
            swizzle, 0 if transposed or swizzle < 64 else 32, 1024, 256 if swizzle < 64 else 1024
        )
        b = descriptor(swizzle, 2048, 2048, 256 if swizzle < 64 else 1024)
        options, label = (
            f"1, 1, 1, {transposed}, {transposed}",
            f".swizzle{swizzle}.trans{transposed}",
        )
        yield wgmma("m64n72k16.f16.f16.f16", ("whole",), options, a, b, label)
    for swizzle in (0, 32, 64, 128):
        a, b = descriptor(swizzle, 0, 2048, 1024), descriptor(swizzle, 8192, 1024, 2048)
        yield wgmma("m64n16k32.f32.e4m3.e4m3", ("whole",), "1, 1, 1", a, b, f".swizzle{swizzle}")
        yield wgmma(
            "sp.m64n16k32.f16.f16.f16", ("whole",), "1, 1, 1, 0, 0", a, b, f".swizzle{swizzle}"
        )
    for phase in (0, 3):
        b = descriptor(128, 384, 16, 1024, phase)
        yield wgmma("m64n16k16.f16.f16.f16", ("whole",), "1, 1, 1, 0", None, b, f".phase{phase}")
