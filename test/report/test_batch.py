"""Many files at once."""

import runpy
import signal
import sys

from xdsl_ptx.tools.batch import Batch
from xdsl_ptx.tools.common import read_text


def folder_of(root, **files):
    for name, text in files.items():
        (root / f"{name}.ptx").write_text(text)
    return root


def test_folders_are_searched_and_results_keep_their_order(tmp_path):
    (tmp_path / "deep").mkdir()
    folder_of(tmp_path / "deep", c="3")
    folder_of(tmp_path, b="2", a="1")
    (tmp_path / "notes.txt").write_text("no")
    batch = Batch(read_text, [tmp_path / "b.ptx", tmp_path])
    assert [(path.stem, text) for path, text in batch] == [("b", "2\n"), ("a", "1\n"), ("c", "3\n")]
    assert batch.failures == 0


def test_a_missing_file_and_an_empty_folder_do_not_stop_the_rest(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    folder_of(tmp_path, a="1")
    batch = Batch(read_text, [tmp_path / "empty", tmp_path / "gone.ptx", tmp_path / "a.ptx"])
    assert [path.stem for path, _ in batch] == ["a"]
    assert batch.failures == 2
    errors = capsys.readouterr().err
    assert "empty: error: the folder holds no .ptx file" in errors
    assert "gone.ptx: error: No such file or directory" in errors
    assert "of 2 files" not in errors


def test_a_fault_and_a_killed_worker_cost_one_file_each(tmp_path, capsys):
    # Each file is the job's own program, since a worker cannot import this module.
    kill = f"import os; os.kill(os.getpid(), {signal.SIGKILL:d})"
    folder_of(tmp_path, a="", b=kill, c="1 / 0", d="")
    batch = Batch(runpy.run_path, [tmp_path])
    assert [path.stem for path, _ in batch] == ["a", "d"]
    killed, fault = capsys.readouterr().err.splitlines()
    assert "b.ptx: error: its process was killed" in killed
    assert "c.ptx: error: a fault in xdsl-ptx itself: ZeroDivisionError" in fault


def test_a_terminal_shows_progress(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(Batch(read_text, [folder_of(tmp_path, a="1", b="2")]))
    assert "1 of 2 files" in capsys.readouterr().err
