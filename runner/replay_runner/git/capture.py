"""Takes a repository's state before a run. Nothing is written to the repository."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.git import copies, folder, objects, program, refs
from replay_runner.git.folder import Clean
from replay_runner.git.locate import Location
from replay_runner.git.reader import Reader, is_sha256, reading
from replay_runner.trace.git import GitFile, Repository
from replay_runner.trace.sealing import SealError

_CONVERSIONS = ("core.autocrlf", "core.eol", "core.filemode", "core.symlinks")


@dataclass(frozen=True)
class Captured:
    unsealed: Repository
    """All but the copies of objects."""
    _copies: copies.Copies = field(default_factory=copies.Copies, repr=False)

    def sealed(self) -> Repository:
        """Adds the copies. Call it after the run, because it may make the key in the user's HOME."""
        try:
            return self.unsealed.model_copy(update={"sealed": copies.seal(self._copies)})
        except SealError as error:
            left_out = (*self.unsealed.left_out, f"the objects that no remote has, because {error}")
            return self.unsealed.model_copy(update={"left_out": left_out})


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
    """Call it once for each `common_folder`, before the agent's first write there.

    `.sealed()` of the result gives the Repository. Raises ReplayError or OSError if the
    repository cannot be read.
    """
    common = location.common_folder
    files = folder.read(common)
    stores = objects.with_alternates(common / "objects")
    worktree = "" if location.git_folder == common else f"worktrees/{location.git_folder.name}/"
    settings = _settings(location)
    with reading(files, stores) as reader:
        named = reader.refs(files)
        head = refs.resolve(named, f"{worktree}HEAD")
        staged = {each: _staged(reader, files, named, each) for each in refs.worktrees(named)}
        copied = copies.copy(reader, files, named, head, set().union(*staged.values()))
        reader.use_index(files, worktree)
        modified = _modified(reader, location, settings)

    def cleaned(text: str) -> str:
        return os.fsdecode(clean(str(common / "packed-refs"), os.fsencode(text)))

    needed = objects.held(stores, {head, *copied.bases, *staged.get(worktree, ())})
    is_automatic = settings.get("core.abbrev", "auto") == "auto"
    kept, left_out = _redacted(files, common, clean)
    repository = absent(location).unsealed.model_copy(
        update={
            "files": tuple(file.model_copy(update={"path": cleaned(file.path)}) for file in kept),
            "refs": {cleaned(name): cleaned(value) for name, value in named.items()},
            "object_format": "sha256" if is_sha256(files) else "sha1",
            "abbreviation": objects.abbreviation(stores) if is_automatic else 0,
            "needed": tuple(sorted(needed)),
            "modified": tuple(map(cleaned, modified)),
            "left_out": tuple(filter(None, (*left_out, copied.left_out))),
        }
    )  # fmt: skip
    return Captured(repository, copied)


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
            left_out.append(f"{path}, because a name in it holds a secret")
        else:
            kept.append(file.model_copy(update={"body": Body(cleaned)}))
    return kept, left_out
