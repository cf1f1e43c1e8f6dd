"""No snapshot, link or working folder reaches outside the workspace."""

import contextlib
import os
import random

import pytest

from replay_runner.base.config import RedactSettings
from replay_runner.base.errors import InputError
from replay_runner.engine import snapshots
from replay_runner.sandbox.workspace.private import PrivateWorkspace
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.snapshot import Item
from tests.support.fuzz import SCALE


@pytest.fixture
def outside(tmp_path):
    """Fails the test if anything in it changes."""
    (folder := tmp_path / "outside").mkdir()
    (folder / "a").write_text("private")

    def state():
        return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}

    before = state()
    yield folder
    assert state() == before


def fill(workspace, contents, cwd="."):
    data = dict(contents)
    workspace.fill(list(data), lambda items: [(item, data[item]) for item in items], cwd)


def test_a_link_that_the_last_replay_left_is_not_written_through(tmp_path, outside):
    workspace, link = (
        PrivateWorkspace(tmp_path / "in", (), {}),
        (Item(path="l", type="link"), b"../outside"),
    )
    fill(workspace, [link])
    with pytest.raises(InputError, match="twice"):
        fill(workspace, [link, (Item(path="l/a", type="file"), b"x")])


def test_a_working_folder_outside_is_not_made(tmp_path, outside):
    with pytest.raises(InputError, match="outside the workspace"):
        fill(PrivateWorkspace(tmp_path / "in", (), {}), [], "../outside/new")


def test_any_snapshots_in_turn(tmp_path, outside):
    chance, restored = random.Random(1), 0
    paths = (
        "a",
        "b",
        "a/a",
        "a/b",
        "b/a",
        "a/a/a",
        "./a",
        "a/",
        "m",
        "m/a",
        "../outside/b",
        "c" * 300,
    )
    targets = bytes(outside), bytes(outside / "a"), b"../outside", b"a", b".", b"", b"\0"

    def content():
        kind, time = (
            chance.choice(["file", "folder", "link", "link"]),
            chance.choice([0] * 20 + [1 << 99]),
        )
        item = Item(path=chance.choice(paths), type=kind, mode=0o700, modified_ns=time)
        return item, chance.choice(targets) if kind == "link" else b""

    for number in range(100 * SCALE):
        workspace, contents = PrivateWorkspace(tmp_path / str(number), (), {"m/a": True}), []
        with contextlib.suppress(InputError):
            for _ in range(4):
                contents = [*contents[-2:], content()]
                fill(workspace, contents, chance.choice([".", ".", "b/b"]))
                assert all(change.data != b"private" for change in workspace.changes(paths))
                restored += 1
    assert restored > 100


def test_links_are_stored_as_links_and_never_waited_on(tmp_path, outside):
    (root := tmp_path / "in").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for name, target in ("folder", outside), ("file", outside / "a"), (".env", tmp_path / "pipe"):
        (root / name).symlink_to(target)
    tree = Tree(root)
    contents = snapshots.redacted_tree(
        snapshots.read(tree), tree, Redactor(bytes(32), RedactSettings())
    )
    assert {item.path: item.type for item, _ in contents} == dict.fromkeys(os.listdir(root), "link")
    (root / ".git").mkdir()
    (root / ".git/HEAD").write_text("ref: ../../outside/a")
    assert snapshots.git_commit(root) == ""
