"""Recipe files: a cut, and the kernel that it belongs to. See docs/splicing.md."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from ..analyses.cuts.regions import Selection
from ..analyses.gemm.phases import is_statement
from ..dialects import ptx
from ..dialects.diagnostics import source_file
from ..dialects.ptx.form import spell_in_dialect
from ..dialects.ptx.operands import spell
from ..runtime.toml_table import Table

FORMAT = 1


def kernel_hash(kernel: ptx.FuncOp) -> str:
    """Of the statements, whatever the file's comments, layout and other functions."""
    digest = hashlib.sha256()
    number = {block: n for n, block in enumerate(kernel.body.blocks)}
    spellings: dict[int, str] = {}
    for op in filter(is_statement, kernel.operations()):
        if isinstance(op, ptx.InstructionOp):
            if id(form := op.form) not in spellings:
                args = [spell(arg, spell_in_dialect) for arg in form.args]
                spellings[id(form)] = json.dumps([form.guard, form.mnemonic, args])
            words = [spellings[id(form)], *(v.name_hint for v in (*op.results, *op.operands))]
        elif isinstance(op, ptx.TerminatorOp):
            selector = op.selector and op.selector.name_hint
            words = [op.name, *op.flags, selector, *(number[block] for block in op.successors)]
        else:
            words = [op.name]
        digest.update(json.dumps(words).encode())
    return digest.hexdigest()


def recipe_text(kernel: str, digest: str, name: str, selection: Selection) -> str:
    keys = {
        "format": FORMAT,
        "kernel": kernel,
        "sha256": digest,
        "name": name,
        selection.unit: selection.range,
        **({"epilogue": True} if selection.epilogue else {}),
        "body": f"{name}.ptx",
    }
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return "".join(["# For: xdsl-ptx splice KERNEL.ptx --recipe THIS.toml\n", *lines])


@dataclass(frozen=True)
class Recipe:
    table: Table
    kernel: str
    name: str
    selection: Selection
    body: Path

    @staticmethod
    def read(path: str | Path) -> "Recipe":
        table = Table.read(Path(path))
        if table.get("format", int) != FORMAT:
            raise table.error(f"this release reads only format {FORMAT}", "format")
        units = ("phases", "statements")
        table.allow("format", "kernel", "sha256", "name", "epilogue", "body", *units)
        ranges = {unit: table.get(unit, str) for unit in units if unit in table}
        epilogue = table.get("epilogue", bool, False)
        with table.blamed(*list(ranges)[:1]):
            selection = Selection.of(**ranges, epilogue=epilogue)
        body = Path(path).parent / table.get("body", str)
        return Recipe(table, table.get("kernel", str), table.get("name", str), selection, body)

    def check(self, kernel: ptx.FuncOp, digest: str) -> None:
        if self.table.get("sha256", str) != digest or self.kernel != kernel.symbol:
            made_for = "another version of" if self.kernel == kernel.symbol else "the kernel"
            raise self.table.error(
                f"the recipe is for {made_for} '{self.kernel}', not for '{kernel.symbol}' in "
                f"{source_file(kernel) or 'the input'}; make a new one with 'xdsl-ptx cut'",
                "sha256",
            )
