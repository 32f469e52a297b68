"""A region that is exported and put back changes nothing, however it is called."""

import dataclasses
import difflib
import random
import re
from pathlib import Path

import pytest
from xdsl_ptx import PtxError, emit, lift
from xdsl_ptx.analyses.cuts.regions import Selection
from xdsl_ptx.dialects import ptx
from xdsl_ptx.dialects.bulk import collector_paused
from xdsl_ptx.passes.splice.edits import Edit, apply_edits
from xdsl_ptx.passes.splice.isolate import isolate
from xdsl_ptx.passes.splice.outline import outline
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.comparison import compare
from xdsl_ptx.tools.cut import cut

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "test/kernels/ptx"


def exported(text: str, selections: list[Selection], shared: bool = False) -> list[ptx.FuncOp]:
    """Through text, as a user's bodies come."""
    interfaces = isolate(ptx.find_entry(lift(text)), selections)
    return [ptx.functions_in(lift(emit(outline(i, "body", shared).module)))[0] for i in interfaces]


def spliced(text, selections, block=None, **options):
    module = lift(text)
    bodies = exported(text, selections, options.get("shared", False))
    edits = [Edit(s, body, **options) for s, body in zip(selections, bodies, strict=True)]
    outcome = apply_edits(ptx.find_entry(module), edits, block)
    module.verify()
    return emit(module), outcome


def assert_identical(original: str, result: str, launch) -> None:
    comparison = compare(lift(original), lift(result), launch)
    assert comparison.identical and not comparison.warnings, comparison


@collector_paused()
def test_a_sample_of_enc4():
    """Phase 61 is the body of a loop, and 12-13 has two exits."""
    text = (ROOT / "examples/enc4.ptx").read_text()
    selections = [Selection.of(phases) for phases in ("1-10", 11, "12-13", "21-60", 61, 62)]
    launch = dataclasses.replace(read_launch(ROOT / "examples/enc4.toml"), grid=(1, 1, 1))
    assert_identical(text, spliced(text, selections)[0], launch)


def working(module, first: int, last: int) -> Selection:
    """These statements, or those that the refusal suggests."""
    try:
        cut(module, statements=f"{first}-{last}")
    except PtxError as error:
        return Selection.of(statements=re.search(r"--statements (\S+)", str(error))[1])
    return Selection("statements", first, last)


@pytest.mark.parametrize(
    "options", [{}, {"inline": False}, {"inline": False, "shared": True}], ids=str
)
@pytest.mark.parametrize(
    "name", ["tl_layer_norm_loops", "tl_flash_wgmma", "cu_layer_norm_branch", "cu_softmax_block"]
)
def test_random_statements(name, options):
    text, launch = (KERNELS / f"{name}.ptx").read_text(), read_launch(KERNELS / f"{name}.toml")
    module = lift(text)
    count = max(ptx.position(op).statement for op in ptx.find_entry(module).operations())
    first, last = sorted(random.Random(f"{name}{options}").sample(range(1, count + 1), 2))
    result, outcome = spliced(text, [working(module, first, last)], launch.block, **options)
    more = launch.shared_bytes + outcome.dynamic_shared_bytes
    assert_identical(text, result, dataclasses.replace(launch, shared_bytes=more))


def test_adjacent_cuts_in_a_triton_loop_keep_their_own_interfaces():
    text = (KERNELS / "tl_flash_mma.ptx").read_text()
    selections = [Selection.of(1, epilogue=True), Selection.of(2)]
    together = exported(text, selections)
    for selection, body in zip(selections, together, strict=True):
        assert emit(exported(text, [selection])[0].module) == emit(body.module)
    assert_identical(text, spliced(text, selections)[0], read_launch(KERNELS / "tl_flash_mma.toml"))


def test_code_outside_the_cut_keeps_its_text():
    text = (KERNELS / "cu_flash_mma.ptx").read_text()
    before, after = emit(lift(text)), spliced(text, [Selection.of(2)])[0]

    def code(text: str) -> list[str]:
        return [line for line in text.splitlines() if ".reg" not in line]

    diff = list(difflib.unified_diff(code(before), code(after), n=0, lineterm=""))[2:]
    removed = [line for line in diff if line.startswith("-")]
    assert sum(line.startswith("@@") for line in diff) == 1
    assert removed and all("mma.sync" in line for line in removed)
