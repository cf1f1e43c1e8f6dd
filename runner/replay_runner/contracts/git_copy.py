"""A private copy of a repository. It works on the files: git would run what the repository sets."""

import contextlib
import json
import re
import shutil
from pathlib import Path

from replay_runner.contracts.format import Session

_LOG_TIME = re.compile(r"> (\d+) [+-]\d{4}")


def copy(root: Path, private_root: Path, session: Session) -> None:
    source, target = root / ".git", private_root / ".git"
    if source.is_file():  # a linked working tree, whose repository is elsewhere
        source = root / source.read_text().removeprefix("gitdir:").strip()
    if not source.is_dir():
        return
    if not target.is_dir() or target.is_symlink():
        target.unlink(missing_ok=True)
    shared = source / "commondir"
    for folder in [source / shared.read_text().strip(), source] if shared.exists() else [source]:
        shutil.copytree(folder, target, ignore=_unwanted, dirs_exist_ok=True)
    _drop_recorded_branches(target, session)


def _unwanted(folder: str, names: list[str]) -> list[str]:
    """What points outside the copy, and the sockets of git's daemons."""
    pointers = ("commondir", "gitdir", "worktrees") if "HEAD" in names else ()
    paths = (Path(folder, name) for name in names)
    return [p.name for p in paths if p.name in pointers or not (p.is_file() or p.is_dir())]


def _drop_recorded_branches(git: Path, session: Session) -> None:
    """A trace holds nothing of .git, and a server cannot create the same branch twice."""
    arguments = json.dumps([call.arguments for call in session.calls])
    for ref in [path for path in (git / "refs/heads").rglob("*") if path.is_file()]:
        name = str(ref.relative_to(git / "refs/heads"))
        log = git / "logs/refs/heads" / name
        born = min([ref.stat().st_mtime, *map(int, _LOG_TIME.findall(_text(log)))])
        if json.dumps(name) not in arguments or not int(session.started) <= born <= session.ended:
            continue
        ref.unlink()
        log.unlink(missing_ok=True)
        if _text(git / "HEAD").strip() == f"ref: refs/heads/{name}":
            left = re.search(rf"moving from (\S+) to {re.escape(name)}\n", _text(git / "logs/HEAD"))
            is_branch = left and not re.fullmatch(r"[0-9a-f]{40,}", left[1])
            head = f"ref: refs/heads/{left[1]}" if left and is_branch else session.git_commit
            (git / "HEAD").write_text(f"{head}\n", errors="surrogateescape")


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
