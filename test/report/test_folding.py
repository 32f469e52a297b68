"""Folding repeats loses nothing."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl_ptx.backends.report.folding import Folder, series
from xdsl_ptx.backends.report.words import names

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "groups"),
    [("aaab", "aaa b"), ("xababac", "x aaa bb c"), ("abcabc", "aa bb cc"), ("aba", "a b a")],
)
def test_runs(text, groups):
    assert ["".join(group) for group in Folder().runs(text, str)] == groups.split()
    assert Folder(enabled=False).runs(text, str) == [[letter] for letter in text]


@quick
@given(st.text("abc", max_size=40))
def test_runs_keep_every_item_and_join_only_equals(text):
    groups = Folder().runs(range(len(text)), text.__getitem__)
    assert sorted(item for group in groups for item in group) == list(range(len(text)))
    assert all(len({text[item] for item in group}) == 1 for group in groups)


def test_series():
    assert series([6, *range(8, 27)], "G") == "G6,8-26"
    assert series(range(21, 60, 2)) == "21,23..59"
    assert names(["out", "p_7", "p_8", "p_9"]) == "out, p_7-9"


@quick
@given(st.sets(st.integers(1, 24)))
def test_a_series_reads_back(numbers):
    found = set()
    for first, last, second, end in re.findall(
        r"(\d+)(?:-(\d+)|,(\d+)\.\.(\d+))?", series(numbers)
    ):
        step = int(second) - int(first) if second else 1
        found.update(range(int(first), int(last or end or first) + 1, step))
    assert found == numbers
