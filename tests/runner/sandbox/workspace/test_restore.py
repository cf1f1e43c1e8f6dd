import os

import pytest

from replay_runner.base.errors import InputError
from replay_runner.sandbox.workspace.restore import restore
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.snapshot import Item


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "outside").mkdir()
    return Tree(tmp_path / "inside")


@pytest.mark.parametrize("path", ["../outside/x", "a/../../outside/x", "{root}/outside/x", ""])
def test_a_path_that_leaves_the_folder_is_refused(tree, tmp_path, path):
    with pytest.raises(InputError, match="outside the workspace"):
        restore([(Item(path=path.format(root=tmp_path), type="file"), b"x")], tree)
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize("kind", ["file", "folder", "link"])
def test_nothing_is_written_through_a_link(tree, tmp_path, kind):
    contents = [(Item(path="a", type="link"), b"../outside"), (Item(path="a/x", type=kind), b"x")]
    with pytest.raises(InputError, match="twice"):
        restore(contents, tree)
    assert not list((tmp_path / "outside").iterdir())


def test_a_change_that_keeps_size_and_date_is_seen(tree):
    item = Item(path="a", type="file", modified_ns=10**18)
    restore([(item, b"old")], tree)
    assert list(tree.changes(())) == []
    restore([(item, b"new")], Tree(tree.root))
    assert [(change.change, change.data) for change in tree.changes({"a"})] == [("changed", b"new")]


def test_a_file_that_goes_during_a_walk_does_not_take_its_neighbours_along(tmp_path, monkeypatch):
    for name in ("kept", "fleeting"):
        (tmp_path / name).touch()
    entries = list(os.scandir(tmp_path))
    (tmp_path / "fleeting").unlink()
    monkeypatch.setattr(os, "scandir", lambda _: entries)
    assert [item.path for item, _ in Tree(tmp_path).survey()] == ["kept"]
