"""A private copy of the project's repository as it is now, less the branches that a session made."""

import json
import os
import re
import shutil
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.base import folders
from replay_runner.sandbox.git import folder, locate, objects, refs
from replay_runner.trace.git import GitFile
from replay_runner.workflows.contracts.format import Session

_LOG_TIME = re.compile(r"> (\d+) [+-]\d{4}")
_BRANCH = "refs/heads/"


def copy(root: Path, private_root: Path, session: Session) -> None:
    if not (location := locate.repository_at(root)):
        return
    # A linked worktree becomes a repository by itself, with nothing that points outside the copy.
    files = folder.read(location.common_folder) | folder.read(location.git_folder)
    files = {
        p: f
        for p, f in files.items()
        if p.split("/")[0] not in ("commondir", "gitdir", "worktrees")
    }
    _drop_recorded_branches(files, session)
    target = private_root / ".git"
    if target.is_dir() and not target.is_symlink():
        folders.remove(target)
    target.unlink(missing_ok=True)
    for store in objects.with_alternates(location.common_folder / "objects"):
        unwanted = shutil.ignore_patterns("alternates", "multi-pack-index*", "commit-graph*")
        shutil.copytree(
            store,
            target / "objects",
            ignore=unwanted,
            copy_function=shutil.copyfile,
            dirs_exist_ok=True,
        )
    folder.write(target, files.values())


def _drop_recorded_branches(files: dict[str, GitFile], session: Session) -> None:
    """Removes the branches that the session made: a contract lacks .git, and none can be made twice."""

    def text(path: str) -> str:
        return os.fsdecode(folder.content(files, path))

    arguments = json.dumps([call.arguments for call in session.calls])
    for ref in [path for path in refs.read(files) if path.startswith(_BRANCH) and path in files]:
        name = ref.removeprefix(_BRANCH)
        born = min(
            [files[ref].modified_ns / 1e9, *map(int, _LOG_TIME.findall(text(f"logs/{ref}")))]
        )
        if json.dumps(name) not in arguments or not int(session.started) <= born <= session.ended:
            continue
        del files[ref]
        files.pop(f"logs/{ref}", None)
        if text("HEAD").strip() == f"ref: {ref}":
            left = re.search(rf"moving from (\S+) to {re.escape(name)}\n", text("logs/HEAD"))
            is_branch = left and not refs.OBJECT_ID.fullmatch(left[1])
            head = f"ref: {_BRANCH}{left[1]}" if left and is_branch else session.git_commit
            files["HEAD"] = GitFile(path="HEAD", body=Body(os.fsencode(f"{head}\n")))
