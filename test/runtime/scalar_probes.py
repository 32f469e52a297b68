"""Probes of the instructions that take a few registers: one kernel for each family."""

from itertools import product

import numpy as np
from probe import Probe, awkward_floats, awkward_integers
from xdsl_ptx.dialects.ptx import TYPE_BITS, is_float
from xdsl_ptx.runtime.emulator.floats import FORMATS, encode

ROUNDINGS = (".rn", ".rz", ".rm", ".rp")
INTEGERS = ("u16", "s16", "u32", "s32", "u64", "s64")


def operands(random, count, name):
    if name.endswith("x2"):
        low, high = (operands(random, count, name[:-2]) for _ in range(2))
        return low | high << np.uint64(TYPE_BITS[name] // 2)
    if is_float(name):
        return awkward_floats(random, count, name)
    return awkward_integers(random, count, TYPE_BITS[name])


def register(name, number):
    """Register 0 is the destination; 1 to 4 hold the inputs, at every width."""
    return f"%{ {1: 'p', 8: 'h', 16: 'h', 32: 'r', 64: 'l'}[TYPE_BITS[name]] }{number}"


def form(mnemonic, result, *sources):
    registers = [register(name, number) for number, name in enumerate((result, *sources))]
    return f"{mnemonic} {', '.join(registers)};", result


def family(name, source, forms, cases, draw=operands):
    body = ["mad.wide.u32 %in, %index, 8, %in;", "mad.wide.u32 %out, %index, 8, %out;"]
    for number, (text, result) in enumerate(forms):
        # Loading afresh keeps ptxas from sharing work between the instructions.
        for bits, n in product((16, 32, 64), range(1, 5)):
            if (source_register := register(f"b{bits}", n)) in text:
                offset = 8 * cases * (n - 1)
                body.append(f"ld.volatile.global.b{bits} {source_register}, [%in+{offset}];")
        body.append(text)
        if result == "pred":
            body.append("selp.u32 %r0, 1, 0, %p0;")
            result = "u32"
        if result:
            bits = max(TYPE_BITS[result], 16)
            body.append(f"st.global.b{bits} [%out], {register(result, 0)};")
        body.append(f"add.u64 %out, %out, {8 * cases};" * (number + 1 < len(forms)))
    return Probe(
        name,
        "\n".join(body),
        lambda random: [np.stack([draw(random, cases, source) for _ in range(4)])],
        (len(forms), cases),
        np.uint64,
        cases // 32,
        shared_bytes=1024,
        labels=[text for text, _ in forms],
    )


def spelled(*parts):
    """Every mnemonic made of one choice from each part."""
    return ["".join(p) for p in product(*([p] if isinstance(p, str) else p for p in parts))]


def alike(name, count, *parts):
    return [form(f"{m}.{name}", name, *[name] * count) for m in spelled(*parts)]


def float_forms(name):
    ftz = ("", ".ftz") if name in ("f32", "f16", "f16x2") else ("",)
    sat = ("", ".sat") if len(ftz) == 2 else ("",)
    roundings = ROUNDINGS if name in ("f32", "f64") else (".rn",)
    forms = alike(name, 2, ("add", "sub", "mul"), roundings, ftz, sat)
    forms += alike(name, 3, "fma", roundings, ftz, sat) + alike(name, 1, ("abs", "neg"), ftz)
    extremes = ("",) if name == "f64" else ("", ".NaN", ".xorsign.abs", ".NaN.xorsign.abs")
    forms += alike(name, 2, ("min", "max"), ftz, extremes)
    relations = spelled((".eq", ".ne", ".lt", ".geu", ".neu", ".num", ".nan"), ftz)
    if name.endswith("x2"):
        forms += [
            form(f"set{r}.{to}.{name}", to, name, name) for r in relations for to in (name, "u32")
        ]
        forms.append((f"setp.lt.{name} %p1|%p0, %r1, %r2;", "pred"))
    else:
        forms += [form(f"setp{r}.{name}", "pred", name, name) for r in relations]
    if name in ("f32", "f64"):
        forms += alike(name, 2, "div", roundings, ftz) + alike(name, 2, "copysign")
        forms += alike(name, 1, ("rcp", "sqrt"), roundings, ftz)
        kinds = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
        forms += [form(f"testp.{kind}.{name}", "pred", name) for kind in kinds]
        forms += [form(f"set.lt.{to}.{name}", to, name, name) for to in ("f16", "f32", "s32")]
        forms += alike(name, 3, "mad.rz")
    else:
        forms += alike(name, 3, "fma.rn", ftz, ".relu")
    noftz = "" if name in ("f32", "f64") else ".noftz"
    bits, a, b, d = TYPE_BITS[name], *(register(name, n) for n in (1, 2, 0))
    for space, cell in (("global", "%out"), ("shared", "%at")):
        text = f"mad.lo.u32 %at, %thread, 8, %tile; st.{space}.b{bits} [{cell}], {a}; "
        text += f"atom.{space}.add{noftz}.{name} {d}, [{cell}], {b}; "
        forms.append((text + f"ld.volatile.{space}.b{bits} {d}, [{cell}];", name))
    return forms


def conversion_forms(name):
    def to(result, *parts, count=1):
        return [form(f"cvt{m}.{result}.{name}", result, *[name] * count) for m in spelled(*parts)]

    whole, relu, finite = spelled(ROUNDINGS, "i"), ("", ".relu"), ("", ".satfinite")
    if name in ("e4m3x2", "e5m2x2"):
        return to("f16x2", ".rn", relu)
    fp8 = [
        f
        for result in ("e4m3x2", "e5m2x2")
        for f in to(result, ".rn.satfinite", relu, count=1 + (name == "f32"))
    ]
    if name == "f16x2":
        return fp8
    if not is_float(name):
        forms = [f for result in ("f16", "bf16", "f32", "f64") for f in to(result, ROUNDINGS)]
        forms += [f for result in ("u8", "s8", *INTEGERS) for f in to(result, "")]
        forms += to("f32", ".rn.sat")
        narrower = [r for r in ("u8", "s8", *INTEGERS) if TYPE_BITS[r] < TYPE_BITS[name]]
        other_sign = {"u": "s", "s": "u"}[name[0]] + name[1:]
        return forms + [f for result in (*narrower, other_sign) for f in to(result, ".sat")]
    integers = INTEGERS if name == "bf16" else ("u8", "s8", *INTEGERS)
    forms = [f for result in integers for f in to(result, (".rni", ".rzi"))]
    forms += to("s32", (".rmi", ".rpi")) + to(name, whole)
    if name == "f32":
        forms += to("s32", ".rpi.ftz") + to("f32", ("", ".ftz", ".sat", ".ftz.sat", ".rpi.ftz"))
        forms += to("f64", ("", ".ftz")) + to("f16", ROUNDINGS, ("", ".ftz", ".sat")) + fp8
        forms += (
            to("bf16", ROUNDINGS, ("", ".ftz"))
            + to("tf32", ".rna", finite)
            + to("tf32", (".rn", ".rz"), relu)
        )
        for half in ("f16", "bf16"):
            forms += to(half, (".rn", ".rz"), (".relu", ".satfinite", ".relu.satfinite"))
            forms += to(f"{half}x2", (".rn", ".rz"), relu, finite, count=2)
    elif name == "f64":
        forms += [f for result in ("f16", "bf16", "f32") for f in to(result, ROUNDINGS)]
        forms += to("f32", (".rn.ftz", ".rn.sat")) + to("f64", ".sat")
    else:
        forms += to("f32", ("", ".ftz", ".sat") if name == "f16" else ("", ".ftz")) + to("f64", "")
        forms += to("bf16" if name == "f16" else "f16", ".rn")
    return forms


def integer_forms(name):
    bits, signed = TYPE_BITS[name], name[0] == "s"
    plain, wide = f"b{bits}", f"{name[0]}{2 * bits}"
    forms = alike(name, 2, ("add", "sub", "mul.lo", "mul.hi", "min", "max", "div", "rem"))
    forms += [*alike(name, 3, ("mad.lo", "mad.hi", "sad")), form(f"shr.{name}", name, name, "u32")]
    forms += [form(f"setp.{r}.{name}", "pred", name, name) for r in ("lt", "ge")]
    if signed:
        forms += alike(name, 1, ("abs", "neg"))
    else:
        forms += [*alike(plain, 1, ("not", "cnot")), form(f"shl.{plain}", name, name, "u32")]
    if bits < 64:
        forms.append(form(f"mul.wide.{name}", wide, name, name))
        forms.append(form(f"mad.wide.{name}", wide, name, name, wide))
    if bits == 16:
        return forms
    forms += [form(f"bfe.{name}", name, name, "u32", "u32")]
    forms += [form(f"bfind{m}.{name}", "u32", name) for m in ("", ".shiftamt")]
    d, a, b, c, e = (register(name, n) for n in range(5))
    for first, second in product(("add", "sub"), ("addc", "subc", "madc.hi", "madc.lo")):
        sources = f"{c}, {e}" + (f", {a}" if "." in second else "")
        text = f"{first}.cc.{name} {d}, {a}, {b}; {second}.cc.{name} {d}, {sources};"
        forms += [(text, name), (f"{text} addc.{name} {d}, 0, 0;", name)]
    if not signed:
        forms += [form(f"{m}.{plain}", "u32", name) for m in ("popc", "clz")]
        forms += [*alike(plain, 1, "brev"), form(f"bfi.{plain}", name, name, name, "u32", "u32")]
    if bits == 64:
        return forms
    forms += alike(name, 2, "mul24", (".lo", ".hi")) + alike(name, 3, "mad24", (".lo", ".hi"))
    forms += alike(name, 2, "szext", (".clamp", ".wrap"))
    forms += alike(name, 3, ("dp4a", "dp2a.lo", "dp2a.hi"), (".u32", ".s32"))
    forms += alike(f"{name[0]}16x2", 2, ("add", "min", "max"))
    for opcode, sat in product(("vadd", "vsub", "vabsdiff", "vmin", "vmax"), ("", ".sat")):
        forms.append((f"{opcode}.{name}.s32.u32{sat} %r0, %r1.h1, %r2.b2;", name))
    forms.append((f"vmin.{name}.{name}.{name}.max %r0, %r1, %r2, %r3;", name))
    forms.append((f"vshr.{name}.{name}.u32.clamp.add %r0, %r1, %r2, %r3;", name))
    if signed:
        forms += alike(name, 2, ("add.sat", "sub.sat", "min.relu", "max.relu"))
        forms += alike(name, 3, ("mad.hi.sat", "mad24.hi.sat", "slct.s32"))
        forms += alike(name, 2, "cvt.pack.sat", (".u16", ".s16"))
        return forms + alike("b32", 3, "cvt.pack.sat", (".u8", ".s8", ".u4", ".s2"), ".s32")
    modes = ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16")
    forms += [form(f"prmt.b32{mode}", *[name] * 4) for mode in modes]
    forms += alike(plain, 3, "shf", (".l", ".r"), (".clamp", ".wrap"))
    forms += alike(plain, 2, "bmsk", (".clamp", ".wrap"))
    forms += [(f"lop3.b32 %r0, %r1, %r2, %r3, {table};", name) for table in (0x1A, 0xE8)]
    text = "and.b32 %r2, %r2, 31; rem.u32 %r3, %r3, 9; sub.s32 %r3, %r3, 4;"
    return [*forms, (f"{text} fns.b32 %r0, %r1, %r2, %r3;", name)]


def lane_forms():
    forms = []
    for mode, control in product(("up", "down", "bfly", "idx"), (0, 31, 0x181F, 0x1C00, "%r3")):
        text = f"shfl.sync.{mode}.b32 %r0|%p0, %r1, %r2, {control}, -1;"
        forms += [(text, "u32"), (text, "pred")]
    test = "setp.gt.u32 %p1, %r1, 0;"
    forms += [(f"{test} vote.sync.{m}.pred %p0, %p1, -1;", "pred") for m in ("all", "any", "uni")]
    texts = [f"{test} vote.sync.ballot.b32 %r0, !%p1, -1;", "match.any.sync.b32 %r0, %r1, -1;"]
    texts += ["match.all.sync.b32 %r0|%p0, %r1, -1;", "elect.sync %r0|%p0, -1;"]
    texts += [f"redux.sync.{m} %r0, %r1, -1;" for m in ("add.s32", "min.s32", "max.u32", "xor.b32")]
    texts += ["movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;"]
    texts += [f"mov.u32 %r0, %lanemask_{m};" for m in ("eq", "lt", "le", "gt", "ge")]
    texts += [f"{test} bar.red.popc.u32 %r0, 1, %p1;"]
    for store, load, word in product(("", ".trans"), ("", ".trans"), (0, 3)):
        texts.append(
            "xor.b32 %at, %thread, 5; mad.lo.u32 %at, %at, 16, %tile; "
            f"stmatrix.sync.aligned.m8n8.x4{store}.shared.b16 [%at], {{%r1, %r2, %r3, %r4}}; "
            "bar.sync 0; mad.lo.u32 %at, %thread, 16, %tile; "
            f"ldmatrix.sync.aligned.m8n8.x4{load}.shared.b16 {{%r10, %r11, %r12, %r13}}, [%at]; "
            f"bar.sync 0; mov.b32 %r0, %r1{word};"
        )
    return forms + [(text, "u32") for text in texts]


def within_a_turn(random, count, name):
    return random.uniform(-np.pi, np.pi, count).astype(np.float32).view(np.uint32).astype(np.uint64)


def exact_probes(cases):
    for name in ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64"):
        yield family(f"arithmetic.{name}", name, float_forms(name), cases)
    for name in INTEGERS:
        yield family(f"arithmetic.{name}", name, integer_forms(name), cases)
    for name in ("e4m3x2", "e5m2x2", "f16", "f16x2", "bf16", "f32", "f64", *INTEGERS):
        yield family(f"cvt.{name}", name, conversion_forms(name), cases)
    yield family("lanes", "u32", lane_forms(), cases)


def approximate_probes(cases):
    ftz = ("", ".ftz")
    forms = alike("f32", 1, ("rcp", "sqrt", "rsqrt", "ex2", "lg2"), ".approx", ftz)
    forms += alike("f32", 1, "tanh.approx") + alike("f32", 2, "div", (".approx", ".full"), ftz)
    yield family("approx.f32", "f32", forms, cases)
    forms = alike("f32", 1, ("sin", "cos"), ".approx", ftz)
    yield family("approx.angles.f32", "f32", forms, cases, within_a_turn)
    forms = alike("f64", 1, ("rsqrt.approx", "rsqrt.approx.ftz", "rcp.approx.ftz"))
    yield family("approx.f64", "f64", forms, cases)
    yield family("approx.f16", "f16", alike("f16", 1, ("ex2.approx", "tanh.approx")), cases)
    yield family("approx.bf16", "bf16", alike("bf16", 1, ("ex2.approx.ftz", "tanh.approx")), cases)


def ordinary(random, count, name):
    """Values whose products are inexact and of a size with each other."""
    if name.endswith("x2"):
        return ordinary(random, count, name[:-2]) | ordinary(random, count, name[:-2]) << 16
    return encode(random.normal(0, 1, count), FORMATS[name]).astype(np.uint64)


def contraction_forms(name):
    """In each text, a to d are the inputs, m and n temporaries, and r is the result."""
    texts = [
        "mul m, a, b; add r, c, m",
        "mul m, a, b; sub r, m, c",
        "mul m, a, b; neg m, m; sub r, c, m",
        "mul.rn m, a, b; add r, c, m",
        "mul m, a, b; add.rn r, c, m",
        "mul m, a, b; add r, m, m",
        "mul m, a, b; mul n, c, d; add r, m, n",
        "mul m, a, b; mul n, c, d; sub r, n, m",
        "mul m, a, b; add n, m, c; add r, m, n",
        "mul m, a, b; add n, m, c; max r, m, n",
        "mul m, a, b; mul n, c, d; add n, m, n; add r, m, n",
        "mul m, a, b; mul m, m, c; add r, m, d",
        "mul m, a, b; abs m, m; add r, m, c",
    ]
    if name == "f32":
        texts += ["mul.ftz m, a, b; add r, m, c", "mul.ftz m, a, b; add.ftz.sat r, m, c"]
        texts += ["div.full r, a, 3.0", "div.approx m, a, 7.0; add r, m, c", "div.full r, a, 1e38"]
        texts += ["div.full m, a, b; sub r, c, m", "div.approx.ftz m, a, b; add.ftz r, m, c"]
        texts += ["ex2.approx m, 0.3; mul r, m, a", "mul m, a, 1.0; mul n, b, c; add r, m, n"]
    numbers = dict(zip("rabcdmn", range(7), strict=True))

    def spell(statement):
        mnemonic, operands = statement.split(" ", 1)
        operands = [register(name, numbers[x]) if x in numbers else x for x in operands.split(", ")]
        return f"{mnemonic}.{name} {', '.join(operands)};"

    forms = [" ".join(map(spell, text.split("; "))) for text in texts]
    product, total = map(spell, texts[0].split("; "))
    for between in ("membar.cta;", "bar.sync 0;", "@%p1 st.shared.b32 [%tile], %thread;"):
        forms.append(f"setp.eq.u32 %p1, %thread, 999; {product} {between} {total}")
    return [(text, name) for text in forms]


def contraction_probes(cases):
    for name in ("f16", "f16x2", "bf16x2", "f32", "f64"):
        yield family(f"contraction.{name}", name, contraction_forms(name), cases, ordinary)
