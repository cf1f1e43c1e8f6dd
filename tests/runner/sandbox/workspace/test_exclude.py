"""`exclude` leaves out what git would."""

import subprocess

import pytest

from replay_runner.sandbox.workspace.tree import Tree

FILES = [
    "a.log", "keep.log", "data/x", "src/data/x", "src/b.log", "src/deep/c.txt", "src/d.txt", "out",
    "src/out/y",
]  # fmt: skip


@pytest.mark.parametrize(
    "patterns",
    [["/data"], ["data"], ["**/*.log"], ["*.log", "!keep.log"], ["src/*.txt"], ["out/"],
     ["src/**/*.txt"], ["src", "!src/d.txt"]],
)  # fmt: skip
def test_it_agrees_with_git(tmp_path, patterns):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    tree = Tree(tmp_path, patterns)
    walked = {item.path for item, _ in tree.survey() if item.type == "file"}
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    words = ["git", "-C", tmp_path, "ls-files", "--others", *(f"--exclude={p}" for p in patterns)]
    listed = set(subprocess.check_output(words, text=True).split())
    assert walked == listed == {name for name in FILES if not tree.excludes(name)} != set(FILES)
