"""Third-party PTX, through `.mlir` text and back, makes the machine code that it made before."""

import csv
from pathlib import Path

import pytest
import xdsl_ptx
from xdsl_ptx.passes.lowering.lower_tiles import LowerTilesPass
from xdsl_ptx.passes.raising.recognise_phases import RecognisePhasesPass
from xdsl_ptx.tools.common import context, read_text

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
if not CORPUS.is_dir():
    pytest.skip("the corpus is absent", allow_module_level=True)

FILES = list(csv.DictReader((CORPUS / "MANIFEST.tsv").read_text().splitlines(), delimiter="\t"))
TENSOR_CORE_FILES = [
    row for row in FILES if any(int(row[family]) for family in ("mma", "wmma", "wgmma", "tcgen05"))
]


@pytest.mark.parametrize("row", FILES, ids=lambda row: row["path"])
def test_machine_code_is_identical(row, machine_code, reparsed):
    text, options = read_text(CORPUS / row["path"]), row["ptxas_args"].split()
    emitted = xdsl_ptx.emit(reparsed(xdsl_ptx.lift(text)))
    assert machine_code(emitted, *options) == machine_code(text, *options)


@pytest.mark.parametrize("row", TENSOR_CORE_FILES, ids=lambda row: row["path"])
def test_raised_and_lowered_code_assembles(row, machine_code, reparsed):
    module = xdsl_ptx.lift(read_text(CORPUS / row["path"]))
    RecognisePhasesPass().apply(context(), module)
    module = reparsed(module)
    LowerTilesPass().apply(context(), module)
    module.verify()
    sections = machine_code(xdsl_ptx.emit(module), *row["ptxas_args"].split())
    assert any(name.startswith(".text.") for name in sections)
