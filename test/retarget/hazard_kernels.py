"""
Random race-free kernels in which moving or sharing the loads of B is often wrong.

A kernel is one or two GEMMs. Each is put together from one choice in each table below. The first
choice of a table is harmless, and is taken often enough that many GEMMs are still retargeted.
"""

import random

import numpy as np

MATRIX_BYTES = 1024
"""Two fragments along n by two along k."""
MATRICES = 24
OFFSET = 2 * MATRIX_BYTES

INDICES = {
    "constant": "mov.u32 %i, 1;",
    "parameter": "mov.u32 %i, %two;",
    "block": "mov.u32 %i, %ctaid.x;",
    "warp": "mov.u32 %i, %warp;",
    "warpgroup": "shr.u32 %i, %warp, 2;",
    "straddling": "add.u32 %i, %warp, %two; shr.u32 %i, %i, 2;",
    "lane": "and.b32 %i, %lane, 1;",
    "selected": "setp.lt.u32 %p, %t, 96; selp.u32 %i, 1, 2, %p;",
    "guarded": "mov.u32 %i, 0; setp.eq.u32 %p, %warp, %two; @%p mov.u32 %i, 3;",
    "branch": "mov.u32 %i, 0; setp.ne.u32 %p, %warp, 1; @%p bra J; mov.u32 %i, 3; J:",
    "counted": "mov.u32 %i, 0; L: add.u32 %i, %i, 1; setp.lt.u32 %p, %i, %warp; @%p bra L;",
    "shuffled": "shfl.sync.idx.b32 %i, %warp, 0, 31, -1;",
    "voted": "setp.lt.u32 %p, %t, 40; vote.sync.ballot.b32 %i, %p, -1; and.b32 %i, %i, 3;",
    "local": "st.local.u32 [own], %warp; ld.local.u32 %i, [own];",
    "generic local": "cvta.local.u64 %at, own; st.u32 [%at], %warp; ld.u32 %i, [%at];",
    "local or global": """
        st.local.u32 [own], %warp; cvta.local.u64 %at, own; setp.eq.u32 %p, %two, 2;
        selp.b64 %at, %at, %table, %p; ld.u32 %i, [%at];""",
    "table": "ld.global.u32 %i, [%table+4];",
    "table by warp": "mad.wide.u32 %at, %warp, 4, %table; ld.global.u32 %i, [%at];",
    "shared by warp": """
        mov.u32 %s, notes; mad.lo.u32 %s, %t, 4, %s; st.shared.u32 [%s], %warp;
        ld.shared.u32 %i, [%s];""",
}

BASES = {
    "parameter": "mov.u64 %wk, %w;",
    "offset": "add.s64 %wk, %w, %offset;",
    "offset first": "add.s64 %wk, %offset, %w;",
    "selected": "setp.eq.u32 %p, %two, 2; selp.b64 %wk, %w, %x, %p;",
    "spilled": "st.local.u64 [own+8], %w; ld.local.u64 %wk, [own+8];",
    "halves": "mov.b64 {%s, %n}, %w; mov.b64 %wk, {%s, %n};",
    "difference": "sub.s64 %at, %w, %x; add.s64 %wk, %x, %at;",
    "rounded": "add.s64 %wk, %w, 15; and.b64 %wk, %wk, -16;",
}

LOAD_GUARDS = {
    "none": "",
    "parameter": "setp.eq.u32 %q, %two, 2;",
    "never": "setp.eq.u32 %q, %two, 3;",
    "lane": "setp.lt.u32 %q, %lane, 20;",
    "warp": "setp.lt.u32 %q, %warp, 3;",
}

WRITERS = {
    "none": None,
    "same pointer": "mov.u64 %at, %wk;",
    "other parameter": "sub.s64 %at, %wk, %w; add.s64 %at, %at, %alias;",
    "other parameter, whole": "mov.u64 %at, %alias;",
    "spilled": "st.local.u64 [own+8], %wk; ld.local.u64 %at, [own+8];",
}

REGION_GUARDS = {
    "none": "",
    "parameter": "setp.ne.u32 %p, %two, 2; @%p bra SKIP;",
    "absent weights": "setp.eq.u64 %p, %null, 0; @%p bra SKIP; mov.u64 %wk, %null;",
    "block": "mov.u32 %n, %ctaid.x; setp.eq.u32 %p, %n, 1; @%p bra SKIP;",
    "warp": "setp.eq.u32 %p, %warp, %two; @%p bra SKIP;",
    "warpgroup": "setp.ge.u32 %p, %t, 128; @%p bra SKIP;",
    "exit": "setp.eq.u32 %p, %warp, 3; @%p ret;",
}

A_SOURCES = {
    "own": "ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%xs];",
    "shared by the warps": """
        mad.wide.u32 %at, %lane, 16, %table; ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%at+32];""",
    "from the next lane": """
        ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%xs];
        mov.u32 %s, notes; mad.lo.u32 %n, %t, 4, %s; bar.warp.sync -1; st.shared.b32 [%n], %a0;
        xor.b32 %n, %t, 1; mad.lo.u32 %n, %n, 4, %s; bar.warp.sync -1; ld.shared.b32 %a0, [%n];""",
    "written by this GEMM": """
        and.b32 %n, %d0, 0x33333333; st.global.b32 [%xs], %n;
        ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%xs];""",
    "overwritten": "ld.global.v4.b32 {%a0, %a1, %a2, %a3}, [%xs]; st.global.b32 [%xs], %lane;",
}

EPILOGUES = {
    "store": "",
    "in place": "and.b32 %n, %d0, 0x33333333; st.global.b32 [%xt], %n;",
    "read back": "st.global.b32 [%yt], %d1; ld.global.b32 %d0, [%yt];",
    "read back through another parameter": """
        st.global.b32 [%yt], %d1; sub.s64 %at, %yt, %y; add.s64 %at, %at, %again;
        ld.global.b32 %d0, [%at];""",
    "through local": "st.local.b32 [own+4], %d2; cvta.local.u64 %at, own; ld.b32 %d0, [%at+4];",
}


class Hazards:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.threads = rng.choice([128, 128, 256])
        self.writes = rng.random() < 0.4
        self.blocks = 1 if self.writes else rng.choice([1, 2])
        self.prepare = rng.random() < 0.4
        self.choices = []
        count = rng.choice([1, 1, 2])
        gemms = ["\n".join(self._gemm(n, last=n == count - 1)) for n in range(count)]
        self.ptx = self._kernel("\n".join(f"{{\n{gemm}\n}}" for gemm in gemms))

    def arguments(self):
        """`alias` is `w` once more, and `again` is `y`."""
        rng, threads = np.random.default_rng(0), self.blocks * self.threads
        # Bytes that are small numbers both as e4m3 and as the high half of an f16.
        sizes = (threads * 32, MATRICES * MATRIX_BYTES, 1024)
        x, w, table = (rng.integers(0x28, 0x40, size, np.uint8) for size in sizes)
        table[:32] = np.arange(8, dtype=np.uint32).view(np.uint8)
        y = np.zeros(threads * 16, np.float32)
        return [np.uint64(OFFSET), x, w, y, w, y, table, np.uint64(0), np.uint32(2)]

    def _choose(self, table, harmless, without=()):
        names = [name for name in table if name not in without]
        name = names[0] if self.rng.random() < harmless else self.rng.choice(names[1:])
        self.choices.append(name)
        return table[name]

    def _gemm(self, number, last):
        rng = self.rng
        iterations = rng.choice([1, 1, 3])
        space = rng.choice([".global", ".global", "", ".shared", "local"])
        self.choices += [f"{iterations} iterations", space or "generic"]
        yield f"{{ {self._choose(INDICES, 0.45)} }}"
        yield self._choose(BASES, 0.5)
        yield f"mad.wide.u32 %wk, %i, {MATRIX_BYTES}, %wk;"
        writer = None
        if self.writes:
            # The result's stated assumption: no other parameter writes B before it is read.
            read_later = not last or iterations > 1 or space == ".shared"
            others = [name for name in WRITERS if "other" in name and read_later]
            writer = self._choose(WRITERS, 0.1, others)
        # The barriers of a kernel that writes its weights are for all warps.
        barriers = self.writes or space == ".shared" or not last
        yield self._choose(REGION_GUARDS, 0.6, ("warp", "warpgroup", "exit") if barriers else ())
        if space == ".shared":
            yield from self._copy_to_shared()
        yield "mov.u32 %k, 0;" + "".join(f" mov.b32 %d{n}, 0;" for n in range(8))
        yield "LOOP:" * (iterations > 1)
        yield from self._loads(space)
        if writer and rng.random() < 0.7:
            yield from self._overwrite(writer)
            writer = None
        elif rng.random() < 0.2:
            yield "bar.sync 0;" if barriers else "bar.warp.sync -1;"
        a_source = self._choose(A_SOURCES, 0.3)
        k, element = rng.choice([(16, "f16"), (32, "e4m3")])
        for step in range(2):
            yield f"add.s64 %xs, %xt, {16 * step}; {a_source}"
            for column in range(2):
                d = "{" + ", ".join(f"%d{4 * column + n}" for n in range(4)) + "}"
                b = 4 * column + 2 * step
                yield f"mma.sync.aligned.m16n8k{k}.row.col.f32.{element}.{element}.f32"
                yield f"    {d}, {{%a0, %a1, %a2, %a3}}, {{%b{b}, %b{b + 1}}}, {d};"
        if writer:
            yield from self._overwrite(writer)
        if iterations > 1:
            if space != ".shared" and rng.random() < 0.5:
                yield f"add.s64 %wk, %wk, {MATRIX_BYTES};"
            yield f"add.u32 %k, %k, 1; setp.lt.u32 %p, %k, {iterations}; @%p bra LOOP;"
        yield self._choose(EPILOGUES, 0.5)
        yield from (f"st.global.b32 [%yt+{32 * number + 4 * n}], %d{n};" for n in range(8))
        yield "SKIP:"

    def _copy_to_shared(self):
        yield "bar.sync 0; setp.lt.u32 %p, %t, 128; mad.wide.u32 %at, %t, 8, %wk;"
        yield "mov.u32 %s, copy; mad.lo.u32 %s, %t, 8, %s;"
        yield "@%p ld.global.v2.b32 {%b0, %b1}, [%at]; @%p st.shared.v2.b32 [%s], {%b0, %b1};"
        yield "bar.sync 0; cvta.shared.u64 %wk, copy;"

    def _loads(self, space):
        guard = self._choose(LOAD_GUARDS, 0.65)
        words, local = self.rng.random() < 0.5, space == "local"
        yield "cvta.to.shared.u64 %at, %wk;" if space == ".shared" else "mov.u64 %at, %wk;"
        yield f"mad.wide.u32 %at, %lane, {4 if words else 32}, %at;"
        branches = guard and self.rng.random() < 0.5
        if guard:
            yield guard + "".join(f" mov.b32 %b{n}, 0;" for n in range(8))
        yield "@!%q bra LOADED;" if branches else ""
        load = ("@%q " if guard and not branches else "") + "ld" + (".global" if local else space)
        if words:
            yield from (f"{load}.b32 %b{n}, [%at+{128 * n}];" for n in range(8))
        else:
            yield f"{load}.v4.b32 {{%b0, %b1, %b2, %b3}}, [%at];"
            yield f"{load}.v4.b32 {{%b4, %b5, %b6, %b7}}, [%at+16];"
        yield "LOADED:" if branches else ""
        if local:
            yield from (f"st.local.b32 [own+{16 + 4 * n}], %b{n};" for n in range(8))
            yield "cvta.local.u64 %at, own;"
            yield from (f"ld.b32 %b{n}, [%at+{16 + 4 * n}];" for n in range(8))

    def _overwrite(self, writer):
        """Thread t changes word t of each matrix that it reaches, so no two write one word."""
        yield f"bar.sync 0; {writer} mad.wide.u32 %at, %t, 4, %at; add.u32 %n, %t, %k;"
        yield "and.b32 %n, %n, 15;"
        store = self.rng.choice(["st.b32", "st.b32", "st.volatile.b32", "red.xor.b32"])
        reach = range(4) if "%at, %alias" in writer and "sub" not in writer else [0]
        yield from (f"{store} [%at+{MATRIX_BYTES * n}], %n;" for n in reach)
        yield "bar.sync 0;"

    def _kernel(self, body):
        pointers = ["offset", "x", "w", "y", "alias", "again", "table", "null"]
        local = ".local .align 16 .b8 own[48];" if "own" in body else ""
        return f"""
.version 8.7
.target sm_89
.address_size 64
.visible .entry k({", ".join(f".param .u64 {name}" for name in pointers)}, .param .u32 two)
{{
.reg .pred %p, %q;
.reg .b32 %t, %lane, %warp, %two, %i, %k, %n, %s, %a<4>, %b<8>, %d<8>;
.reg .b64 {", ".join(f"%{name}" for name in pointers)}, %xt, %xs, %yt, %wk, %at;
.shared .align 16 .b8 copy[{MATRIX_BYTES}];
.shared .align 4 .b8 notes[1024];
{local}
{" ".join(f"ld.param.u64 %{name}, [{name}];" for name in pointers)}
ld.param.u32 %two, [two];
mov.u32 %t, %tid.x; and.b32 %lane, %t, 31; shr.u32 %warp, %t, 5;
mov.u32 %n, %ctaid.x; mad.lo.u32 %n, %n, {self.threads}, %t;
mad.wide.u32 %xt, %n, 32, %x; mad.wide.u32 %yt, %n, 64, %y;
{body}
ret;
}}
"""
