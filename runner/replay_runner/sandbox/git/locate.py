"""Finds the repository that a path belongs to, and the paths that it ignores."""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from replay_runner.sandbox.git import program

_WORK_TREE = re.compile(r'^\s*worktree\s*=\s*"?(.+?)"?\s*$', re.MULTILINE | re.IGNORECASE)
_LONGEST_TEXT = 1 << 20


@dataclass(frozen=True)
class Location:
    """A repository's folders, with no link in their paths."""

    work_tree: Path
    """In a bare repository, the git folder."""
    git_folder: Path
    """Holds HEAD and the index."""
    common_folder: Path
    """Holds the objects and branches, which linked worktrees share. It identifies the repository."""


def small_text(path: Path) -> str:
    """A regular file's text, or ""."""
    try:
        if stat.S_ISREG(path.stat().st_mode):
            with path.open("rb") as file:
                return os.fsdecode(file.read(_LONGEST_TEXT)).strip()
    except (OSError, ValueError):
        pass
    return ""


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _common_folder(git_folder: Path) -> Path | None:
    """Returns a git folder's common folder, or None if the path is no git folder."""
    if not os.path.lexists(git_folder / "HEAD"):
        return None
    common = _real(git_folder / small_text(git_folder / "commondir").replace("\0", ""))
    return common if all(os.path.isdir(common / name) for name in ("objects", "refs")) else None


def _work_tree(git_folder: Path) -> Path:
    if git_folder.name == ".git":
        return git_folder.parent
    if pointer := small_text(git_folder / "gitdir"):
        return _real(git_folder / pointer).parent
    named = _WORK_TREE.search(small_text(git_folder / "config"))
    return _real(git_folder / named[1]) if named else git_folder


def repository_at(folder: Path) -> Location | None:
    """The repository of which `folder` is the top of the work tree, or the git folder."""
    if os.path.lexists(git := folder / ".git"):
        if (pointer := small_text(git)).startswith("gitdir:") and "\0" not in pointer:
            git = folder / pointer.removeprefix("gitdir:").strip()
        if common := _common_folder(git):
            return Location(folder, _real(git), common)
    if common := _common_folder(folder):
        return Location(_work_tree(folder), folder, common)
    return None


def repository_of(path: Path) -> Location | None:
    """The innermost repository that holds `path`, in its work tree or its git folder."""
    path = _real(path)
    return next(filter(None, map(repository_at, (path, *path.parents))), None)


def ignored(root: Path) -> set[str]:
    """The paths below `root` that git ignores, relative to it. An ignored folder is one entry."""
    root = _real(root)
    location = repository_of(root)
    if not location or root.is_relative_to(location.git_folder):
        return set()
    try:
        return _ignored(root, location)
    except (program.GitError, program.NoGit):
        return set()


def _ignored(root: Path, location: Location) -> set[str]:
    # These commands read no file's content, so no filter runs.
    environment = {"GIT_DIR": str(location.git_folder), "GIT_WORK_TREE": str(location.work_tree)}

    def listed(*options: str) -> list[str]:
        arguments = ["ls-files", "-z", "--others", "--exclude-standard", *options]
        return program.fields(program.run(arguments, root, environment))

    def named_by_a_rule(paths: list[str]) -> set[str]:
        given = b"".join(os.fsencode(f"./{path}\0") for path in paths)
        arguments = ["check-ignore", "-z", "--stdin"]
        output = program.run(arguments, root, environment, given, statuses=(0, 1)) if paths else b""
        return {path.removeprefix("./") for path in program.fields(output)}

    if root != location.work_tree and named_by_a_rule(["."]):
        return set()
    found = listed("--ignored", "--directory")
    # Git also lists a folder that no rule names, if all that is in it now is ignored.
    folders = named_by_a_rule([path[:-1] for path in found if path.endswith("/")])
    paths = {path for path in found if not path.endswith("/")} | folders
    for entry in listed("--stage", "-t"):
        is_submodule, is_nested = entry[1:9] == " 160000 ", entry[0] == "?" and entry[-1] == "/"
        if is_submodule or is_nested:
            inner = entry.partition("\t")[2] if is_submodule else entry[2:-1]
            if not (root / inner).is_symlink() and repository_at(root / inner):
                paths |= {f"{inner}/{path}" for path in ignored(root / inner)}
    return paths
