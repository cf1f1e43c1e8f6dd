"""Takes a repository's state before a run. Nothing is written to the repository."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.sandbox.git import copies, folder, history, objects, program, refs
from replay_runner.sandbox.git.folder import Clean
from replay_runner.sandbox.git.locate import Location
from replay_runner.sandbox.git.reader import Reader, is_sha256, reading
from replay_runner.trace.git import GitFile, Repository
from replay_runner.trace.sealing import SealError

_CONVERSIONS = ("core.autocrlf", "core.eol", "core.filemode", "core.symlinks")


@dataclass(frozen=True, repr=False)
class Captured:
    """A repository's state, with the parts that are not redacted still in memory."""

    repository: Repository
    copied: copies.Copies = field(default_factory=copies.Copies)
    versions: history.Versions = field(default_factory=dict)
    clean: Clean | None = None

    def sealed(self) -> Repository:
        """Returns the repository, sealed. Call it after the run: it may make the key in the user's HOME.

        It calls `clean` again, so it comes before the trace's last scrubbing.
        """
        update: dict[str, object] = {}
        if self.clean:
            work_tree = self.repository.work_tree
            update["redacted"] = tuple(history.redacted(self.versions, work_tree, self.clean))
        try:
            sealed = copies.seal(self.copied)
            update |= {"sealed": sealed, "was_sealed": sealed.size > 0}
        except SealError as error:
            lost = f"the objects that no remote has, because {error}"
            update["left_out"] = (*self.repository.left_out, lost)
        return self.repository.model_copy(update=update)


def absent(location: Location) -> Captured:
    """The earlier state of a repository that the run itself made."""
    return Captured(
        Repository(
            git_folder=str(location.git_folder),
            common_folder=str(location.common_folder),
            work_tree=str(location.work_tree),
        )
    )


def capture(location: Location, clean: Clean) -> Captured:
    """Takes a repository's state. Call it once per `common_folder`, before the agent writes there.

    `.sealed()` of the result gives the Repository. Raises ReplayError or OSError if the
    repository cannot be read.
    """
    common = location.common_folder
    files = folder.read(common)
    stores = objects.with_alternates(common / "objects")
    worktree = "" if location.git_folder == common else f"worktrees/{location.git_folder.name}/"
    object_format = "sha256" if is_sha256(files) else "sha1"
    with reading(files, stores) as reader:
        named = reader.refs(files)
        head = refs.resolve(named, f"{worktree}HEAD")
        staged = {each: _staged(reader, files, named, each) for each in refs.worktrees(named)}
        reader.use_index(files, worktree)
        # Each half starts several gits in turn, and the agent's next write waits for both.
        with ThreadPoolExecutor(1) as beside:
            all_staged = set().union(*staged.values())
            copying = beside.submit(copies.copy, reader, files, named, head, all_staged)
            settings = _settings(location)
            modified = _modified(reader, location, settings)
            index = folder.content(files, f"{worktree}index")
            versions = history.recent_versions(reader, head, index, object_format, modified)
        copied = copying.result()

    def cleaned(text: str) -> str:
        return os.fsdecode(clean(str(common / "packed-refs"), os.fsencode(text)))

    needed = objects.held(stores, {head, *copied.bases, *staged.get(worktree, ())})
    is_automatic = settings.get("core.abbrev", "auto") == "auto"
    kept, left_out = _redacted(files, common, clean)
    kept += _empty_object_folders(common)
    repository = absent(location).repository.model_copy(
        update={
            "files": tuple(file.model_copy(update={"path": cleaned(file.path)}) for file in kept),
            "refs": {cleaned(name): cleaned(value) for name, value in named.items()},
            "object_format": object_format,
            "abbreviation": objects.abbreviation(stores) if is_automatic else 0,
            "needed": tuple(sorted(needed)),
            "modified": tuple(map(cleaned, modified)),
            "left_out": tuple(filter(None, (*left_out, copied.left_out))),
        }
    )  # fmt: skip
    return Captured(repository, copied, versions, clean)


def _empty_object_folders(common: Path) -> Iterator[GitFile]:
    """Yields the object folders, empty: `ls -l` of the git folder shows how many there are."""
    for place in (common / "objects", *sorted(common.glob("objects/*/"))):
        with contextlib.suppress(FileNotFoundError):
            path = str(place.relative_to(common))
            yield GitFile(path=path, type="folder", modified_ns=place.stat().st_mtime_ns)


def _settings(location: Location) -> dict[str, str]:
    """The settings in force, the user's own included. Listing them runs nothing."""
    environment = {"GIT_DIR": str(location.git_folder)}
    listed = program.fields(program.run(["config", "--list", "-z"], Path("/"), environment))
    return {name: value for name, _, value in (entry.partition("\n") for entry in listed)}


def _staged(reader: Reader, files: dict[str, GitFile], named: refs.Refs, worktree: str) -> set[str]:
    """The objects that an index has and its HEAD has not."""
    if not folder.content(files, f"{worktree}index"):
        return set()
    reader.use_index(files, worktree)
    rows = [row.split() for row in reader.staged(refs.resolve(named, f"{worktree}HEAD"))[::2]]
    found = {row[3] for row in rows if row[1] not in ("000000", "160000")}
    if any(row[4] == "U" for row in rows):
        found |= {row.split()[1] for row in program.fields(reader.run("ls-files", "-u", "-z"))}
    return found


def _modified(reader: Reader, location: Location, settings: dict[str, str]) -> list[str]:
    """Goes by the index's statuses, and reads only the files for which those do not settle it."""
    if location.work_tree == location.git_folder or not location.work_tree.is_dir():
        return []
    options = [
        w
        for name in _CONVERSIONS
        if name in settings
        for w in ("-c", f"{name}={settings[name] or 'true'}")
    ]
    where = reader.environment | {"GIT_WORK_TREE": str(location.work_tree)}
    output = program.run([*options, "ls-files", "-z", "--modified"], location.work_tree, where)
    return sorted(set(program.fields(output)))


def _redacted(
    files: dict[str, GitFile], common: Path, clean: Clean
) -> tuple[list[GitFile], list[str]]:
    """Returns the files to keep, and words for those that are not kept."""
    kept, left_out = [], []
    for path, file in files.items():
        data = file.body.read()
        cleaned = clean(str(common / path), data) if data else data
        if folder.is_binary_table(path) and cleaned != data:
            left_out.append(f"git's {path}, {folder.SECRET_IN_A_NAME}")
        else:
            kept.append(file.model_copy(update={"body": Body(cleaned)}))
    return kept, left_out
