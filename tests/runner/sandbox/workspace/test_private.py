import os
import random

import pytest

from replay_runner.sandbox.workspace.private import PrivateWorkspace
from replay_runner.trace.snapshot import Item

PATHS = ["top", "a/one", "a/b/two", "a/b/c/three", "d/four"]


def fill(workspace, contents):
    items = [Item(path, "file", digest=data.hex()) for path, data in contents.items()]
    workspace.fill(items, lambda due: [(item, contents[item.path]) for item in due], ".")


def state(root):
    return {
        str(path.relative_to(root)): (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }


def test_a_file_is_not_written_again_though_no_item_names_its_folder(tmp_path):
    workspace, written = PrivateWorkspace(tmp_path / "in", (), {}), []
    fill(workspace, {"a/b/two": b"2"})
    workspace.fill(
        [Item("a/b/two", "file", digest="32")], lambda due: written.extend(due) or [], "."
    )
    assert written == []
    assert list(workspace.changes(())) == []


@pytest.mark.parametrize("seed", range(20))
def test_a_copy_that_is_filled_again_equals_a_new_one(tmp_path, seed):
    chance, used = random.Random(seed), PrivateWorkspace(tmp_path / "used", (), {})
    for turn in range(4):
        contents = {path: chance.choice([b"x", b"y"]) for path in chance.sample(PATHS, 3)}
        fill(used, contents)
        fill(PrivateWorkspace(tmp_path / str(turn), (), {}), contents)
        assert state(used.tree.root) == state(tmp_path / str(turn))
        assert list(used.changes(())) == []
        left = used.tree.root / chance.choice(PATHS)
        os.makedirs(left.parent, exist_ok=True)
        left.write_text("the agent's")
        left.parent.chmod(chance.choice([0o700, 0o755]))
        assert used.is_intact()
