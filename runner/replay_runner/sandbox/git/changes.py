"""Finds what a run did to a repository.

A replay's repository was written by the agent. Only its regular files are read, and git sees them
through a `Reader`, so nothing that it configures or links to is run or opened.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from replay_mocks.codecs import lazy
from replay_mocks.exchange import Body
from replay_runner.sandbox.git import commits, copies, folder, objects, own_files, program, refs
from replay_runner.sandbox.git.folder import Clean, OnHost
from replay_runner.sandbox.git.index import Index
from replay_runner.sandbox.git.reader import Reader, reading
from replay_runner.sandbox.git.restore import object_folders
from replay_runner.trace.git import GitFile, RefChange, Repository
from replay_runner.trace.sealing import SealError

type _Files = dict[str, GitFile]

# What git keeps for itself, full of ids and dates. Its meaning is in the refs and the index.
_BOOKKEEPING = lazy.compile(
    r"(logs|refs|reftable|rebase-merge|rebase-apply|sequencer|rr-cache|fsmonitor--daemon)(/.*)?"
    r"|\w*HEAD|(COMMIT|TAG|NOTES)_EDITMSG|(MERGE|SQUASH|BISECT|NOTES_MERGE)_\w+|AUTO_MERGE"
    r"|index|sharedindex\.\w+|packed-refs|shallow|info/refs|gc\.(log|pid)|.*\.lock"
    rf"|hooks/[\w-]+\.sample|{own_files.SETTINGS}|{own_files.REPLACED}"
)
_NOT_OBJECTS = lazy.compile(
    r"(?!([0-9a-f]{2}(/[0-9a-f]+)?|pack(/[\w-]+\.(pack|idx))?)\Z).*", re.DOTALL
)


def ref_changes(
    repository: Repository,
    on_host: OnHost,
    project_root: Path,
    clean: Clean,
    others: Sequence[Repository] = (),
) -> list[RefChange]:
    """Every ref that moved, and each changed index, config or hook. It starts no git if none did.

    `others` are the run's other repositories, from which it may have cloned, fetched or pushed.
    Raises ReplayError or OSError if the repository cannot be read.
    """
    try:
        place = folder.private_place(repository.common_folder, on_host)
        after = folder.read(place)
    except folder.BehindLink:
        place, after = Path(os.devnull), {}
    before = {file.path: file for file in repository.files}

    def cleaned(text: str) -> str:
        return os.fsdecode(clean(f"{repository.common_folder}/packed-refs", os.fsencode(text)))

    after = {path if path in before else cleaned(path): file for path, file in after.items()}
    changed = [
        path
        for path in sorted((before | after).keys() - own_files.replacements(after).keys())
        if _differs(before.get(path), after.get(path), repository, clean)
    ]
    found = list(_file_changes(repository, before, after, changed, clean))
    if not any(
        refs.is_ref(p) or folder.is_binary_table(p) or p.endswith(("packed-refs", "refs/stash"))
        for p in changed
    ):
        return found
    is_private = place != Path(repository.common_folder)
    known = [repository, *(each for each in others if each is not repository)]
    stores = [] if is_private else objects.with_alternates(place / "objects")
    stores += (store for each in known for store in object_folders(each, project_root))
    with reading(after or before, list(dict.fromkeys(stores))) as reader:
        for each in known:  # the run may have pruned what their refs led to
            with contextlib.suppress(SealError, FileExistsError):
                folder.write(reader.place, copies.unseal(each))
        borrowed = _show_objects(reader, place / "objects" if is_private else None)

        def may_keep(ids: set[str]) -> set[str]:
            # The clone's files hold the real secrets, which a replay's redactor may not know.
            return ids - objects.held([*borrowed, *stores], ids) if is_private else ids

        logged = (refs.logged(before, f"{each}HEAD") for each in refs.worktrees(repository.refs))
        earlier = set(repository.needed).union(*logged, *(refs.ids(each.refs) for each in known))
        named = {
            name if name in repository.refs else cleaned(name): cleaned(value)
            if value.startswith("ref: ")
            else value
            for name, value in reader.refs(after).items()
        }
        redacted = own_files.take_replacements(after, named)
        describer = commits.Describer(
            reader, earlier, repository.work_tree, clean, may_keep, redacted
        )
        moved = list(_moved_refs(repository, named, reader, describer))
        staged = list(_index_changes(repository, before, after, named, reader, describer))
    return [*moved, *staged, *found]


def _differs(
    old: GitFile | None, new: GitFile | None, repository: Repository, clean: Clean
) -> bool:
    if not (old and new):
        return any(file and file.type != "folder" for file in (old, new))
    if old.type != new.type or (old.type == "file" and old.mode != new.mode):
        return True
    if old.body == new.body:
        return False
    if folder.is_binary_table(new.path):
        try:
            indexes = [Index(file.body.read(), repository.object_format) for file in (old, new)]
        except ValueError:
            return True
        return indexes[0].meaning != indexes[1].meaning
    # The redactor may have learned a secret during the run, so both sides go through it now.
    path = f"{repository.common_folder}/{new.path}"
    return clean(path, old.body.read()) != clean(path, new.body.read())


def _show_objects(reader: Reader, private: Path | None) -> list[Path]:
    """Gives the reader the regular files among a replay's objects. Returns its own folder."""
    if private:
        shown = reader.place / "written"
        shown.mkdir()
        for path, status in folder.entries(private, _NOT_OBJECTS):
            if stat.S_ISDIR(status.st_mode):
                (shown / path).mkdir()
            elif stat.S_ISREG(status.st_mode):
                (shown / path).symlink_to(private.absolute() / path)
        with (reader.place / "objects/info/alternates").open("ab") as alternates:
            alternates.write(os.fsencode(f"{shown}\n"))
    return [reader.place / "objects"]


def _change(old: object, new: object) -> Literal["created", "changed", "deleted"]:
    return "changed" if old and new else "created" if new else "deleted"


def _file_changes(
    repository: Repository, before: _Files, after: _Files, changed: list[str], clean: Clean
) -> Iterator[RefChange]:
    for path in changed:
        name = folder.split_worktree(path)[1]
        if _BOOKKEEPING.fullmatch(name):
            continue
        old, new = before.get(path), after.get(path)
        old_data, data = (
            clean(f"{repository.common_folder}/{path}", file.body.read()) if file else b""
            for file in (old, new)
        )
        if name in ("config", "config.worktree") and new and new.type == "file":
            with contextlib.suppress(program.GitError):  # one that git cannot read is kept whole
                data = _changed_settings(old_data, data)
            if not data and old and old.mode == new.mode:
                continue
        states = [f"{file.type}, mode {file.mode:o}" if file else "" for file in (old, new)]
        yield RefChange(
            git_folder=repository.common_folder, ref=path, type="file", change=_change(old, new),
            before=states[0], after=states[1], body=Body(data),
        )  # fmt: skip


def _changed_settings(old: bytes, new: bytes) -> bytes:
    """Returns a diff of two configs. A name's values keep their order, because the last is in force."""
    if new.replace(own_files.INCLUDE_TEXT, b"") == old:
        return b""
    sides: list[dict[str, list[str]]] = [{}, {}]
    for side, config in zip(sides, (old, new), strict=True):
        for entry in program.settings(config):
            if entry != own_files.INCLUDE_ENTRY:
                side.setdefault(entry.partition("=")[0], []).append(entry)
    names = [
        name for name in sorted(sides[0] | sides[1]) if sides[0].get(name) != sides[1].get(name)
    ]
    rows = (
        f"{sign}{entry}\n"
        for name in names
        for sign, side in zip("-+", sides, strict=True)
        for entry in side.get(name, ())
    )
    return os.fsencode("".join(rows))


def _moved_refs(
    repository: Repository, named: refs.Refs, reader: Reader, describer: commits.Describer
) -> Iterator[RefChange]:
    earlier = repository.refs
    # Local refs first, so that a large fetch does not use up the limits before them.
    names = sorted(
        earlier | named, key=lambda name: (name.startswith(("refs/remotes/", "refs/tags/")), name)
    )
    names = [name for name in names if earlier.get(name) != named.get(name)]
    types = reader.describe(
        filter(refs.OBJECT_ID.fullmatch, (named.get(name, "") for name in names))
    )
    for name in names:
        old, new = earlier.get(name), named.get(name)
        kind = types.get(new or "", ("", 0))[0]
        yield RefChange(
            git_folder=repository.common_folder, ref=name,
            change=_change(old is not None, new is not None), before=old or "",
            after=new if new and kind else describer.text(new or ""),
            tag=describer.tag(new) if new and kind == "tag" else None,
            commits=describer.new_commits(new) if new and kind in ("commit", "tag") else (),
        )  # fmt: skip


def _index_changes(
    repository: Repository,
    before: _Files,
    after: _Files,
    named: refs.Refs,
    reader: Reader,
    describer: commits.Describer,
) -> Iterator[RefChange]:
    """Yields the changes to what each index has and HEAD has not. A commit or a refresh is none."""
    for worktree in refs.worktrees(named):
        states = [
            (
                files,
                refs.resolve(values, f"{worktree}HEAD"),
                folder.content(files, f"{worktree}index"),
            )
            for files, values in ((before, repository.refs), (after, named))
        ]
        if states[0][1:] == states[1][1:] or not (states[0][2] or states[1][2]):
            continue
        diffs: list[list[str] | None] = []
        for files, head, index in states:
            reader.use_index(files, worktree)
            try:
                diffs.append(reader.staged(head) if index or files is after else [])
            except program.GitError:
                diffs.append(None)
        name = f"{worktree}index"
        if (diff := diffs[1]) is None:
            yield RefChange(
                git_folder=repository.common_folder, ref=name, type="file", after="unreadable"
            )
        elif diffs[0] != diff:
            [paths] = describer.paths([diff])
            yield RefChange(
                git_folder=repository.common_folder, ref=name, type="index", paths=paths,
                after="" if len(paths) * 2 == len(diff) else commits.digest(diff),
            )  # fmt: skip
