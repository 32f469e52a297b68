"""Files as people save them, broken ones, and ones past the limits."""

import contextlib
import io
import os
import random
import re
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError
from xdsl_ptx import PtxError
from xdsl_ptx.frontends import source
from xdsl_ptx.tools.common import context

CONSTRUCTS = sorted(Path(__file__).parent.glob("constructs/*.ptx"))
MUTATIONS = int(os.environ.get("MUTATIONS", "25"))
"""Of each file. Set MUTATIONS in the environment for a longer search."""

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


def kernel(body):
    """`body` starts on line 6."""
    return f"{HEADER}.entry k (.param .u64 out) {{\n.reg .b32 %r<4>; .reg .pred p;\n{body}\n}}\n"


def printed(module):
    text = io.StringIO()
    Printer(text).print_op(module)
    return text.getvalue()


CLEAN = kernel("top: // note\nadd.s32 %r1, %r2, /* one */ 1;\n@p bra top;").encode()
SAVED = {
    "bom": b"\xef\xbb\xbf" + CLEAN,
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "nul": CLEAN + b"\0\0",
    "no final newline": CLEAN.rstrip(),
    "latin-1 comments": CLEAN.replace(b"note", b"caf\xe9 \x85").replace(b"one", b"\xff\xfe"),
    "tabs": CLEAN.replace(b" ", b"\t"),
    "line marker": CLEAN.replace(b"// note", b'#line 3 "k.ptx"'),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_way_a_file_was_saved_changes_nothing(name):
    assert printed(xdsl_ptx.lift(SAVED[name])) == printed(xdsl_ptx.lift(CLEAN))


BROKEN = [
    (b"", "1:1", "the file is empty"),
    (b"// nothing\n", "1:1", "the file is empty"),
    (b"\x7fELF\x02\x01\x01\x33", "1:1", "a cubin"),
    (b"\x50\xed\x55\xba\x01\x00", "1:1", "a fatbin"),
    (CLEAN.decode().encode("utf-16"), "1:1", "UTF-16"),
    ("\n#include <cuda.h>\n__global__ void k() {}", "2:1", "CUDA source"),
    ("\nFatbin elf code:\n====\narch = sm_80\n", "1:1", "holds no PTX"),
    (".target sm_80", "1:1", "must begin with .version"),
    (HEADER + "/* open", "4:1", "never closed"),
    (HEADER + ".entyr k () { ret; }", "4:1", "unknown or misplaced directive '.entyr'"),
    (HEADER + ".global .u33 x;", "4:9", "unknown type"),
    (HEADER + ".global .u32 x[-1];", "4:16", "negative"),
    (HEADER + ".reg .b32 g;\n.func f () { mov.b32 g, 1; }", "5:1", "only in kernels"),
    (kernel("add.s32 %r1, %r4, 1;"), "6:14", "undeclared register '%r4'"),
    (kernel("ld.param.u32 %r1, [in];"), "6:20", "undeclared register or variable 'in'"),
    (kernel("{ .reg .b32 x; } mov.b32 %r1, x;"), "6:31", "undeclared"),
    (kernel("@p bra nowhere;"), "6:8", "no label 'nowhere'"),
    (kernel("bra inner; { inner: ret; }"), "6:5", "no label 'inner'"),
    (kernel("a: a: ret;"), "6:4", "already defined"),
    (kernel("@%r1 ret;"), "6:2", "not a predicate"),
    (kernel("mov.b32 %r1, 1\nmov.b32 %r2, 2;"), "7:1", "expected ',' or ';'"),
    (kernel("add.s32 1, %r1, %r2;"), "6:1", "must be a register"),
    (kernel("mov.b32 [out], %r1;"), "6:1", "must be a register"),
    (kernel("add.s32 %r1, %r2;"), "6:1", "at least 3 operands"),
    (kernel("ld.u32 %r1, %r2;"), "6:1", "address in brackets"),
    (kernel("mov.b32 %r1, 1 / 0;"), "6:18", "division by zero"),
    (kernel("mov.b32 %r1, 09;"), "6:14", "invalid number"),
    (kernel("mov.b32 %r1,\xa01;"), "6:13", r"found '\xa0'"),
    (kernel("{ ret;") + ".entry other () {}", "8:1", "'}' is missing"),
    # Limits
    (kernel("{" * 256 + "}" * 256), "6:256", "nested more than 256"),
    (kernel(f"mov.b32 %r1, {'(' * 100}1{')' * 100};"), "6:114", "nested more than 100"),
    (HEADER + f".global .u32 x = {'{' * 5000}", "4:119", "nested more than 100"),
    (kernel("t: .branchtargets L<2000000000>;"), "6:31", "1048576 labels"),
    (kernel("ret;" * source.MAX_STATEMENTS), "1:1", "1,000,000 statements"),
]


@pytest.mark.parametrize(("text", "place", "cause"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_fault_is_named_and_placed(text, place, cause):
    with pytest.raises(PtxError, match=f"^k.ptx:{place}: error: .*{re.escape(cause)}"):
        xdsl_ptx.lift(text, "k.ptx")


def test_a_path_beyond_ascii_survives_text(reparsed):
    line = '.file 1 "/home/josé/核.cu"'
    assert line in xdsl_ptx.emit(reparsed(xdsl_ptx.lift(HEADER + line)))


def test_a_huge_file_is_refused():
    with pytest.raises(PtxError, match="larger than the limit of 64 MiB"):
        xdsl_ptx.lift(b" " * (source.MAX_BYTES + 1))


def test_input_at_the_limits_is_read(reparsed):
    body = f"{'{' * 255} mov.b32 %r1, {'(' * 99}7{')' * 99}; {'}' * 255}"
    assert "mov.b32 %r1, 7;" in xdsl_ptx.emit(reparsed(xdsl_ptx.lift(kernel(body))))


def test_only_the_named_members_of_a_range_exist():
    body = ".reg .b32 %x<2000000000>; .local .b32 y<2000000000>; ld.local.b32 %x1999999999, [y77];"
    emitted = xdsl_ptx.emit(xdsl_ptx.lift(kernel(body)))
    assert re.findall(r"\.(?:reg|local) .*", emitted) == [
        ".reg .b32 %x1999999999;",
        ".local .b32 y77;",
    ]


def test_a_file_cut_anywhere_in_a_function_is_refused():
    text = CLEAN.decode()
    for length in range(text.index("(.param") + 1, text.rindex("}")):
        with pytest.raises(PtxError, match=r"^k.ptx:\d+:\d+: error"):
            xdsl_ptx.lift(text[:length], "k.ptx")


def mutants(text, seed):
    """With a token or two dropped, doubled, exchanged or replaced."""
    rng = random.Random(seed)
    tokens = re.findall(r"\s*(?:[\w%$.]+|\S)", text)
    strangers = [*'{}[]()<>,;:|!@#%_-+=."\0\\é', " 1.5", " -1", " " + "9" * 30, " .v8", " 0f1"]
    for _ in range(MUTATIONS):
        mutant = tokens.copy()
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(mutant))
            other = rng.choice(rng.choice([tokens, strangers]))
            mutant[at : at + 1] = rng.choice([[], [other], [other, mutant[at]], [mutant[at]] * 2])
        yield "".join(mutant)


@pytest.mark.parametrize("path", CONSTRUCTS, ids=lambda path: path.stem)
def test_mutated_ptx_is_refused_or_survives_text(path, reparsed):
    for text in mutants(path.read_text(), path.stem):
        try:
            module = xdsl_ptx.lift(text)
        except PtxError as error:
            assert error.line and error.column
        else:
            assert xdsl_ptx.emit(reparsed(module)) == xdsl_ptx.emit(module)


@pytest.mark.parametrize("path", CONSTRUCTS, ids=lambda path: path.stem)
def test_mutated_mlir_raises_only_diagnostics(path):
    for text in mutants(printed(xdsl_ptx.lift(path.read_text())), path.stem):
        with contextlib.suppress(PtxError, ParseError):
            module = Parser(context(), text).parse_module()
            module.verify()
            assert ".version" in xdsl_ptx.emit(module)
