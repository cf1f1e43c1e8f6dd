import pytest

from replay_runner.base.errors import InputError
from replay_runner.formats.exporting.output import staged


def test_an_export_is_private_and_brings_what_was_written_beside_it(tmp_path):
    with staged(tmp_path / "test_run.py", tmp_path / "store") as path:
        path.write_text("test")
        (path.parent / "fixtures").mkdir()
        (path.parent / "fixtures/run.json").write_text("{}")
    modes = {str(p.relative_to(tmp_path)): p.stat().st_mode & 0o777 for p in tmp_path.rglob("*")}
    assert modes == {"test_run.py": 0o600, "fixtures": 0o700, "fixtures/run.json": 0o600}


def test_a_failed_export_leaves_the_earlier_file(tmp_path):
    (output := tmp_path / "run.har").write_text("earlier")
    with pytest.raises(InputError), staged(output, tmp_path / "store") as path:
        path.write_text("half")
        raise InputError("no")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("run.har", "earlier")]


def test_a_file_that_was_not_named_is_not_overwritten(tmp_path):
    (tmp_path / "conftest.py").write_text("mine")
    with (
        pytest.raises(InputError, match=r"conftest\.py is in the way"),
        staged(tmp_path / "test_run.py", tmp_path / "store") as path,
    ):
        path.write_text("test")
        path.with_name("conftest.py").write_text("generated")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("conftest.py", "mine")]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("store", "is a folder"), ("store/x", "inside the store"), ("no/x", "cannot write in")],
)
def test_a_wrong_place_is_named(tmp_path, name, cause):
    (tmp_path / "store").mkdir()
    with pytest.raises(InputError, match=cause), staged(tmp_path / name, tmp_path / "store"):
        pass
