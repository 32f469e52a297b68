"""What a launch adds to the text and Markdown reports."""

from dataclasses import replace

from xdsl_ptx.backends.report.descriptor import Report
from xdsl_ptx.backends.report.listing import program_parts
from xdsl_ptx.backends.report.program import launch_names
from xdsl_ptx.backends.report.render import render


def text(kernel, form="text", **options):
    return render(Report(schema=1, kernels=(kernel,)), form, **options)


def test_a_report_opens_with_the_formula(launched):
    formula = "out[32, 16] = softmax(scale * q @ k.T) @ v"
    whole, brief = text(launched), text(launched, brief=True)
    assert whole.split("\n")[2:4] == ["With this launch it computes:", f"  {formula}"]
    assert whole.index("\nLaunch\n") < whole.index("def block(") < whole.index("\nGEMMs\n")
    assert "block tile" in brief and "def block(" not in brief and "With --launch" not in brief
    assert f"\n\n    {formula}\n" in text(launched, "markdown")


def test_a_long_formula_gives_way_to_the_sentence(launched):
    program = replace(launched.program, formula="; ".join(f"y{n} = f(x#2)" for n in range(99)))
    lines = text(replace(launched, program=program)).split("\n")
    assert lines[2].startswith("Computes attention") and "  y98 = f(x#2)" in lines
    assert "<td>y98 = f(x#2)</td>" in text(replace(launched, program=program), "html")


def test_a_launch_that_is_refused_says_why(launched):
    refused = text(replace(launched, program=None, program_error="k.ptx:7: a branch on data"))
    assert "no program for this launch: k.ptx:7: a branch on data" in refused
    assert "With --launch" not in refused and "It reads q, k, v; it writes" in refused


def test_struct_fields_take_the_launchs_names(enc4):
    names = {(0,): "params", (0, 8): "inner", (0, 8, 0): "x", (0, 8, 32): "weights"}
    assert launch_names(enc4.kernels[0], names) == {"param_0[8]": "x", "param_0[40]": "weights"}


def test_a_statement_keeps_its_line_wherever_the_comment_stands():
    program = (
        '"""# line 1"""\n\n\ndef block():\n    a = 1  # line 2\n'
        "    # softmax, line 3\n    b = f(a,\n        a)\n\n\ndef f(a, b):\n    return a\n"
    )
    header, block, helpers = program_parts(program)
    assert (header.folded_as, block.folded_as, helpers.folded_as) == (
        "imports and constants", "", "f",
    )  # fmt: skip
    assert [(s.line, s.text.count("\n")) for s in block.statements] == [(0, 1), (2, 1), (3, 3)]
