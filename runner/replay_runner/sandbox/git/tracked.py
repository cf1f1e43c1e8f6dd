"""Makes git in a replay take each private copy of a file for the file that it was recorded with."""

import os
import stat
from collections.abc import Mapping
from typing import NamedTuple

from replay_mocks.exchange import Body
from replay_runner.sandbox.git import folder, own_files
from replay_runner.sandbox.git.folder import OnHost
from replay_runner.sandbox.git.index import Entry, Index
from replay_runner.trace.git import GitFile, Repository


class AsRecorded(NamedTuple):
    """About a private file that has its recorded content."""

    modified_ns: int
    """As the agent will see it."""
    is_redacted: bool = False


def match_index(
    repository: Repository,
    files: dict[str, GitFile],
    on_host: OnHost,
    as_recorded: Mapping[str, AsRecorded],
) -> None:
    """Changes `files`. Git is left to read each tracked file that is not in `as_recorded`."""
    name = os.path.relpath(f"{repository.git_folder}/index", repository.common_folder)
    try:
        index = Index(folder.content(files, name), repository.object_format)
    except ValueError:
        return
    modified, written = set(repository.modified), files[name].modified_ns
    plain: list[Entry] = []
    newest_redacted = None
    for entry in index.entries:
        path = f"{repository.work_tree}/{entry.path}"
        copy = as_recorded.get(path) if entry.is_merged and entry.path not in modified else None
        try:
            status = on_host(path).lstat() if copy else None
        except OSError:
            status = None
        if not (copy and status):
            index.set_modified(entry, 0)
            continue
        index.set_inode(entry, status.st_ino)
        if copy.is_redacted and stat.S_ISREG(status.st_mode):
            index.set_size(entry, status.st_size)
            index.set_modified(entry, copy.modified_ns)
            newest_redacted = max(newest_redacted or 0, copy.modified_ns)
            data = folder.private_place(path, on_host).read_bytes()
            own_files.add_replacement(files, entry.id, data, repository.object_format)
        else:
            plain.append(entry)
    if newest_redacted is not None:
        own_files.add_settings(files, "checkStat = minimal", "trustctime = false")
        # Git reads a file that is as new as the index, whatever its status. The index is made
        # newer than the redacted files, and the others that git would have read are marked.
        if newest_redacted // 10**9 >= written // 10**9:
            for entry in (entry for entry in plain if entry.modified >= written // 10**9):
                index.set_modified(entry, 0)
            written = newest_redacted + 10**9
    update = {"body": Body(index.to_bytes()), "modified_ns": written}
    files[name] = files[name].model_copy(update=update)
