import shutil
import time
from types import SimpleNamespace

import pytest

from replay_runner.workflows.contracts import git_copy
from tests.support.repositories import sh


@pytest.mark.parametrize(
    "making", ["git clone -q --shared shop other", "git -C shop worktree add -qf ../other main"]
)
def test_the_copy_stands_alone_without_the_branch_that_the_session_made(runs, tmp_path, making):
    started = time.time()
    sh(runs.world, f"{making}; cd other; git branch older", date="2020-01-01T00:00:00Z")
    sh(runs.world / "other", "git checkout -qb notes", date=f"{int(started)} +0000")
    calls = [SimpleNamespace(arguments={"branch": name}) for name in ("notes", "older")]
    session = SimpleNamespace(calls=calls, started=started, ended=time.time() + 1, git_commit="")
    (private := tmp_path / "private").mkdir()
    (private / ".git").mkdir()
    git_copy.copy(runs.world / "other", private, session)
    shutil.rmtree(runs.world)
    assert (
        sh(private, "git branch; git log --format=%s")
        == "* main\n  older\nSay more\nOpen the shop\n"
    )
