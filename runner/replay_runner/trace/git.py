"""What a trace holds of a git repository: its state before the run, and the refs that moved."""

from typing import Literal

from replay_mocks.exchange import Body, Model


class GitFile(Model):
    """A file, folder or link in a git folder."""

    path: str
    """Relative to the common folder."""
    type: Literal["file", "folder", "link"] = "file"
    mode: int = 0o644
    modified_ns: int = 0
    body: Body = Body()


class Lines(Model):
    """Text that takes the place of the lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    text: Body


class RedactedObject(Model):
    """An earlier version of a file that holds a secret."""

    id: str
    lines: tuple[Lines, ...]


class Repository(Model):
    """A repository that the run used, as it was before the run. It includes its linked worktrees."""

    git_folder: str
    common_folder: str = ""
    """Where the objects and branches are. It is `git_folder`, except in a linked worktree."""
    work_tree: str = ""
    files: tuple[GitFile, ...] = ()
    """Everything but the objects, redacted. Empty if the run made the repository."""
    refs: dict[str, str] = {}
    """Each ref's object id, or `ref: ` and the ref that it stands for."""
    object_format: Literal["sha1", "sha256"] = "sha1"
    abbreviation: int = 0
    """The digits of a short id, where git chose that by the number of objects; otherwise 0."""
    needed: tuple[str, ...] = ()
    """The objects without which HEAD and the index cannot be read."""
    modified: tuple[str, ...] = ()
    """The tracked files whose content was not that in the index."""
    redacted: tuple[RedactedObject, ...] = ()
    sealed: Body = Body()
    """The objects that the clone could lose. They are not redacted, and leave only on request."""
    was_sealed: bool = False
    """With `sealed` empty, the copies were erased, or left out of a bundle."""
    left_out: tuple[str, ...] = ()
    """What a limit kept out of the trace, in words."""


class PathChange(Model):
    """A path that a commit or the index changes."""

    path: str
    change: Literal["created", "changed", "deleted", "unmerged"]
    mode: str = ""
    """As git writes it, such as 100644."""
    id: str = ""
    content: Body | None = None
    """Redacted. None where only the id is kept."""
    is_only_redacted: bool = False
    """In a replay: the new content is the trace's redacted copy of the old."""


class Commit(Model):
    id: str
    tree: str
    parents: tuple[str, ...] = ()
    author: str = ""
    message: str = ""
    paths: tuple[PathChange, ...] = ()
    """Against the first parent."""
    has_all_paths: bool = True


class Tag(Model):
    """An annotated tag."""

    target: str
    message: str = ""


class RefChange(Model):
    """A ref that the run created, moved or deleted, or another change in a git folder."""

    kind: Literal["git"] = "git"
    step: int = 0
    at: float = 0
    after_step: int = 0
    """The last step that had begun when the ref was last written."""
    where: str = ""
    """As a `Step` has it: the line that started the git which last wrote the ref."""
    git_folder: str
    ref: str
    """The path in the common folder: `refs/heads/main`, `HEAD`, `index`, `hooks/pre-commit`."""
    type: Literal["ref", "index", "file"] = "ref"
    change: Literal["created", "changed", "deleted"] = "changed"
    before: str = ""
    after: str = ""
    """A ref's value. For a file, its type and mode. For an index past the limit, a digest."""
    commits: tuple[Commit, ...] = ()
    """Those that no ref led to before the run, each after its parents."""
    tag: Tag | None = None
    paths: tuple[PathChange, ...] = ()
    """For an index: what is staged after the run."""
    body: Body = Body()
    """A file's content. For a config, the settings that were removed (-) and added (+)."""

    @property
    def summary(self) -> str:
        """The change in a few words, with no object id."""
        if self.type == "index":
            return f"staged {', '.join(p.path for p in self.paths[:5]) or 'nothing'}" + (
                f" and {len(self.paths) - 5} more" if len(self.paths) > 5 else ""
            )
        if self.commits:
            title = self.commits[-1].message.partition("\n")[0]
            more = f" and {len(self.commits) - 1} more" if len(self.commits) > 1 else ""
            return f'committed "{title}"{more} to {self.ref}'
        if self.after.startswith("ref: "):
            return f"pointed {self.ref} at {self.after.removeprefix('ref: ')}"
        is_move = self.type == "ref" and self.change == "changed"
        return f"{'moved' if is_move else self.change} {self.ref}"
