"""Writes the private repository of a replay, which borrows its objects from the clone at hand."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from replay_mocks.exchange import Body
from replay_runner.base import folders
from replay_runner.base.errors import InputError
from replay_runner.sandbox.git import copies, folder, history, objects, own_files, refs, tracked
from replay_runner.sandbox.git.folder import SECRET_IN_A_NAME, OnHost
from replay_runner.sandbox.git.locate import repository_at, repository_of, small_text
from replay_runner.trace import sealing
from replay_runner.trace.git import GitFile, Repository

_MOUNTS = "/.sandbox-git"
# The empty file and the empty tree, which anyone can name.
_EVERYWHERE = {
    hashlib.new(kind, empty).hexdigest()
    for kind in ("sha1", "sha256")
    for empty in (b"blob 0\0", b"tree 0\0")
}


def mount_target(repository: Repository, number: int) -> str:
    """Returns the path at which the agent sees entry `number` of `object_folders`."""
    name = hashlib.sha256(os.fsencode(repository.common_folder)).hexdigest()[:12]
    return f"{_MOUNTS}/{name}-{number}"


def _clones(repository: Repository, project_root: Path) -> Iterator[Path]:
    """The common folders that may be this repository's now, the likeliest first."""
    if project := repository_of(project_root):
        yield project.common_folder
        # A submodule or a nested clone is at the same place in a project that has moved.
        for recorded in (repository.work_tree, repository.common_folder):
            parts = PurePosixPath(recorded).parts[1:]
            for start in range(len(parts)) if ".." not in parts else ():
                for top in (project.work_tree, project.common_folder):
                    if inner := repository_at(top.joinpath(*parts[start:])):
                        yield inner.common_folder
    if original := repository_at(Path(repository.common_folder)):
        yield original.common_folder


def _clone(repository: Repository, project_root: Path) -> Path | None:
    """The clone that has the most of what is needed.

    A trace may be a stranger's, so it is shown no repository but one whose objects it can name.
    """
    needed = set(repository.needed)
    named = needed | refs.ids(repository.refs)
    best, most = None, (0, 0)
    for clone in dict.fromkeys(_clones(repository, project_root)) if named else ():
        held = objects.held(objects.with_alternates(clone / "objects"), named - _EVERYWHERE)
        if (score := (len(held & needed), len(held))) > most:
            best, most = clone, score
    return best


def object_folders(repository: Repository, project_root: Path) -> list[Path]:
    """The folders on the host that hold the repository's objects. They are only to be read."""
    clone = _clone(repository, project_root)
    return objects.with_alternates(clone / "objects") if clone else []


def restore(
    repository: Repository,
    on_host: OnHost,
    project_root: Path,
    as_recorded: Mapping[str, tracked.AsRecorded] | None = None,
    unredact: Callable[[bytes], bytes] = bytes,
) -> list[str]:
    """Replaces the private repository. Call it after the private files are in place.

    `as_recorded` has, by absolute path, the private files whose content is the trace's copy.
    `unredact` puts stand-ins into a text.
    Returns a sentence for each thing that is missing but may not be needed.
    """
    place = folder.private_place(repository.common_folder, on_host)
    if not repository.files:
        return []
    clone = _clone(repository, project_root)
    stores = objects.with_alternates(clone / "objects") if clone else []
    try:
        packs, no_copies = copies.unseal(repository), ""
    except sealing.SealError as error:
        packs, no_copies = [], str(error)
    files = {file.path: _with_stand_ins(file, unredact) for file in repository.files}
    try:
        _empty(place)
        folder.write(place, [*packs, *_borrowing(repository, stores)])
        available = [place / "objects", *stores]
        notes = _check(repository, available, no_copies)
        notes += [
            f"The trace leaves out {what}."
            for what in repository.left_out
            if what.endswith(SECRET_IN_A_NAME)
        ]
        notes += _limit_history(files, clone)
        if repository.abbreviation not in (0, objects.abbreviation(available)):
            own_files.add_settings(files, f"abbrev = {repository.abbreviation}")
        if as_recorded is not None:
            tracked.match_index(repository, files, on_host, as_recorded)
        history.replace(repository, files, available, unredact)
        folder.write(place, files.values())
        _point_work_trees(repository, files, on_host)
    except (OSError, ValueError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"the repository at {repository.common_folder} cannot be restored: {cause}. "
            "If the disk has room, record the run again."
        ) from None
    return notes


def _with_stand_ins(file: GitFile, unredact: Callable[[bytes], bytes]) -> GitFile:
    data = file.body.read()
    if folder.is_binary_table(file.path) or (given := unredact(data)) == data:
        return file
    return file.model_copy(update={"body": Body(given)})


def _empty(place: Path) -> None:
    """Empties a folder. The folder itself stays, because a running sandbox may have it mounted."""
    if place.is_dir():
        place.chmod(0o755)
        for path in place.iterdir():
            if path.is_dir() and not path.is_symlink():
                path.chmod(0o700)
                folders.remove(path)
            else:
                path.unlink()


def _borrowing(repository: Repository, stores: list[Path]) -> Iterator[GitFile]:
    alternates = []
    for number, store in enumerate(stores):
        target = mount_target(repository, number)
        if small_text(store / "info/alternates"):
            # That file names paths on the host, of which git would complain. Links leave it out.
            for name in ("pack", *(f"{byte:02x}" for byte in range(256))):
                path = f"objects/borrowed/{number}/{name}"
                if (store / name).is_dir():
                    yield GitFile(path=path, type="link", body=Body(f"{target}/{name}".encode()))
            yield GitFile(path=f"objects/borrowed/{number}", type="folder")
            target = f"{repository.common_folder}/objects/borrowed/{number}"
        alternates.append(f"{target}\n")
    yield from (GitFile(path=f"objects/{name}", type="folder") for name in ("info", "pack"))
    if alternates:
        yield GitFile(path="objects/info/alternates", body=Body(os.fsencode("".join(alternates))))


def _check(repository: Repository, available: list[Path], no_copies: str) -> list[str]:
    held = objects.held(available, {*repository.needed, *refs.ids(repository.refs)})
    remedy = (
        "Fetch them (`git fetch`, with `--unshallow` in a shallow clone), "
        "or replay in the clone that was recorded."
    )
    if no_copies:
        remedy = (
            f"The trace has sealed copies, but {no_copies}. Set {sealing.VARIABLE} to the text of "
            "~/.config/replay-runner/key on the machine that recorded it, or fetch them."
        )
    elif repository.was_sealed and not repository.sealed.size:
        remedy = (
            "The trace's copies were erased, or it was exported without --with-git-objects. "
            + remedy
        )
    elif repository.left_out:
        remedy = f"The trace leaves out {'; and '.join(repository.left_out)}. {remedy}"
    where = f"the repository that was recorded at {repository.work_tree}"
    if missing := sorted(set(repository.needed) - held):
        raise InputError(
            f"no clone at hand has these git objects of {where}: "
            f"{_some([each[:12] for each in missing])}. {remedy}"
        )
    values = {name: refs.resolve(repository.refs, name) for name in repository.refs}
    broken = [name for name, value in values.items() if value and value not in held]
    return (
        [f"No clone at hand has the objects of {_some(broken)} in {where}. {remedy}"]
        if broken
        else []
    )


def _some(words: list[str]) -> str:
    return ", ".join(words[:3]) + (f" and {len(words) - 3} more" if len(words) > 3 else "")


def _limit_history(files: dict[str, GitFile], clone: Path | None) -> list[str]:
    """Tells git where a shallow clone's history ends, so that it does not fail there."""
    recorded = set(os.fsdecode(folder.content(files, "shallow")).split())
    ends = set(small_text(clone / "shallow").split()) if clone else set()
    if ends <= recorded:
        return []
    text = "".join(f"{each}\n" for each in sorted(recorded | ends))
    files["shallow"] = GitFile(path="shallow", body=Body(os.fsencode(text)))
    return [
        "This clone is shallow, so the agent may see less history. Run `git fetch --unshallow`."
    ]


def _point_work_trees(repository: Repository, files: dict[str, GitFile], on_host: OnHost) -> None:
    """Writes the `.git` file of a submodule or a linked worktree, unless it is there."""
    own = f"{repository.work_tree}/.git"
    if repository.git_folder not in (own, repository.work_tree):
        place = folder.private_place(repository.work_tree, on_host)
        if not os.path.lexists(place / ".git"):
            pointer = Body(os.fsencode(f"gitdir: {repository.git_folder}\n"))
            folder.write(place, [GitFile(path=".git", body=pointer)])
