from pathlib import Path

from xdsl_ptx.tools.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_an_edited_copy_is_overwritten_only_by_force(tmp_path, capsys):
    command, edited = ["examples", str(tmp_path / "new folder")], tmp_path / "new folder/enc4.toml"
    assert main(command) == 0
    assert main(command) == 0
    edited.write_text("mine")
    assert main(command) == 2
    assert f"{edited}: error: this file exists and differs" in capsys.readouterr().err
    assert edited.read_text() == "mine"
    assert main([*command, "--force"]) == 0
    assert edited.read_bytes() == (EXAMPLES / "enc4.toml").read_bytes()


def test_a_file_is_no_destination(tmp_path, capsys):
    (file := tmp_path / "file").touch()
    assert main(["examples", str(file)]) == 2
    assert capsys.readouterr().err == f"{file}: error: this is not a folder\n"
