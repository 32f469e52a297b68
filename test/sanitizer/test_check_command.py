"""`check --launch` as a command: its formats, options and exit status."""

import json
from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.runtime.launch_file import Launch
from xdsl_ptx.tools.cli import main

# The body is line 2. %o is the thread's word of the output, the same in every block.
KERNEL = (
    ".version 8.7 .target sm_90 .address_size 64 .entry k(.param .u64 out) {{ .reg .b32 %r<3>; "
    ".reg .b64 %o; ld.param.u64 %o, [out]; mov.u32 %r0, %tid.x; mad.wide.u32 %o, %r0, 4, %o;\n"
    "{}\nret; }}"
)
LAUNCH = 'grid = 2\nblock = 32\nargs = [{name = "out", type = "u32", shape = 32}]'
RACE = "mov.u32 %r1, %ctaid.x; st.global.u32 [%o], %r1;"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(body, *options, name="check"):
        monkeypatch.chdir(tmp_path)
        Path("k.ptx").write_text(KERNEL.format(body))
        Path("k.toml").write_text(LAUNCH)
        return main([name, "k.ptx", "--launch", "k.toml", *options]), *capsys.readouterr()

    return run


def test_text_and_json_agree(command):
    status, text, _ = command(RACE)
    (found,) = json.loads(command(RACE, "--format", "json")[1])["findings"]
    assert (status, found["kind"], found["line"]) == (1, "global_race", 2)
    assert text == "{file}:{line}: {severity}: {message} [{kind}]\n".format(**found)


def test_run_accepts_what_only_the_sanitizer_finds(command):
    assert command(RACE, name="run")[0] == 0


def test_the_options_of_the_emulator(command):
    assert command(RACE, "--allow-races") == (0, "", "")
    status, _, note = command(RACE, "--blocks", "1")
    assert status == 0 and "only the chosen blocks" in note
    assert main(["check", "k.ptx", "--blocks", "1"]) == 2


@pytest.mark.parametrize(("option", "value"), [("--block", "64"), ("--entry", "other")])
def test_options_that_contradict_the_launch(command, option, value):
    status, _, error = command(RACE, option, value)
    assert status == 2 and value in error


def test_an_unfinished_run_keeps_its_findings(command):
    status, text, error = command(f"{RACE} again: bra again;", "--max-steps", "100")
    assert status == 2 and "global_race" in text and "budget" in error


@pytest.mark.parametrize(("rows", "status"), [(2, 0), (3, 1)])
def test_a_tensor_store_drops_what_lies_outside(rows, status):
    """Only two of the box's four rows are written."""
    text = """.version 8.7 .target sm_90 .address_size 64 .shared .align 128 .b8 tile[64];
        .entry k(.param .align 64 .b8 map[128]) { .reg .b64 %map;
        st.shared.v2.b64 [tile], {1, 2}; st.shared.v2.b64 [tile+16], {3, 4}; fence.proxy.async;
        cvta.param.u64 %map, map;
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; ret; }"""
    out = np.zeros((rows, 4), np.float32)
    launch = Launch("k", (1, 1, 1), (1, 1, 1), [xdsl_ptx.TensorMap(out, (4, 4))], {"out": out})
    assert [f["kind"] for f in xdsl_ptx.check(text, launch)] == ["unwritten_memory"] * status


def test_a_deadlock_is_a_finding(command):
    status, text, _ = command("and.b32 %r1, %r0, 1; bar.sync %r1;")
    assert status == 1 and text.startswith("k.ptx:2: error:") and "[deadlock]" in text
