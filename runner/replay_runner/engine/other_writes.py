"""Logs the writes that a search of the changed files does not find, alike in a recording and a replay.

They are the times that were set on files, the files that were made and removed or overwritten,
the agent's own files in a toolchain's cache, and what went to an inherited descriptor.
"""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from replay_mocks.exchange import Body
from replay_runner.base import limits
from replay_runner.base.errors import PastLimit
from replay_runner.engine import cache_writes
from replay_runner.engine.commands import CommandLog
from replay_runner.engine.log import RunLog
from replay_runner.engine.lost_contents import Lost
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.workspace.seen import as_stored, parents
from replay_runner.sandbox.workspace.tree import Change, Tree, check_written, item_of, read_content
from replay_runner.trace.events import Fact, FactName, Run
from replay_runner.trace.held_contents import HeldContent, OpenContent
from replay_runner.trace.redaction import dotenv
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.set_times import SetTime
from replay_runner.trace.snapshot import Item

type OnHost = Callable[[str], os.PathLike[str] | str]
"""Says where this process finds an absolute path of the agent's."""


class OtherWrites:
    def __init__(self, log: RunLog, run: Run, commands: CommandLog, project: Tree) -> None:
        """`project` says which paths are left out."""
        self._log, self._run, self._commands, self._project = log, run, commands, project
        self._made: set[str] = set()
        self._removed: set[str] = set()
        """Of those that were made."""
        self._times: dict[str, SetTime] = {}
        self._outputs: dict[str, bytearray] = defaultdict(bytearray)

    def attach(self, sandbox: Sandbox) -> None:
        for verb in "made", "removed", "moved", "time-set", "content-kept", "descriptor-output":
            sandbox.handlers[verb] = partial(self._hear, verb)
        sandbox.handlers["content"] = self._hear_content
        sandbox.handlers["unseen-output"] = self._hear_unseen
        sandbox.handlers["sender"] = self._log.threads.hear_sender
        sandbox.handlers["awaited"] = self._log.threads.hear_awaited
        sandbox.handlers["writer"] = self._log.threads.hear_writer

    def _hear_content(self, words: list[str], data: bytes) -> None:
        path, _, content = data.partition(b"\0")
        if self._run.evidence and not self._log.gap:
            with self._log.sparing_the_run():
                stored = as_stored(os.fsdecode(path), self._run.workspace)
                lost = Lost(content, " ".join(words[2:]), words[0] == "removed", words[1])
                self._log.lost_contents.add(stored, lost)

    def _hear_unseen(self, words: list[str], way: bytes) -> None:
        self._log.fact("unseen write", f"to descriptor {words[0]} {way.decode()}")

    def _hear(self, verb: str, words: list[str], data: bytes) -> None:
        if self._log.gap or not self._run.sees_other_writes:
            return
        with self._log.sparing_the_run():
            if verb == "descriptor-output":
                self._add_output(words[0], data)
            else:
                paths = (as_stored(p, self._run.workspace) for p in os.fsdecode(data).split("\0"))
                self._add_history(verb, words, *paths)

    def _add_output(self, number: str, data: bytes) -> None:
        self._outputs[number] += data
        if len(self._outputs[number]) > limits.STREAM_BYTES:
            raise PastLimit(
                f"what the agent wrote to descriptor {number} is past the limit of "
                f"{limits.megabytes(limits.STREAM_BYTES)}. Use a file for that much data."
            )

    def _add_history(self, verb: str, words: list[str], path: str, target: str = "") -> None:
        if verb == "made":
            self._made.add(path)
        elif verb == "content-kept":
            self._log.lost_contents.note_content_kept(path)
        elif verb == "removed" and path in self._made:
            self._removed.add(path)
        elif verb == "time-set" and self._counts(path):
            self._times[path] = SetTime(words[0], int(words[1]) * 10**9 + int(words[2]))
        elif verb == "moved":
            inside = [p for p in self._times if p.startswith(f"{path}/")] if words == ["1"] else []
            for old in filter(self._times.__contains__, (path, *inside)):
                self._times[target + old.removeprefix(path)] = self._times.pop(old)

    def _counts(self, path: str) -> bool:
        return ".git/" not in path and not self._project.ignores_changes_to(path)

    def finish(self, on_host: OnHost) -> set[str]:
        """Logs them all, and returns the files in caches among them."""
        log, touched = self._log, self._log.touched
        if not self._run.sees_other_writes:
            return set()

        def place(path: str) -> str:
            return os.fspath(on_host(os.path.join(self._run.workspace, path)))

        for path in sorted(self._removed & touched):
            if self._removed.isdisjoint(parents(path)) and self._counts(path):
                log.fact("made and removed", path)
        self._log_contents(touched)
        self._log_open_contents(touched)
        if self._run.evidence and (senders := log.threads.senders()):
            log.fact("senders", senders)
        for path, time in sorted(self._times.items()):
            is_agents = not touched.isdisjoint([path, *parents(path)])
            with contextlib.suppress(OSError):
                if is_agents and time.holds_for(os.lstat(place(path))):
                    log.fact("time set", time.as_fact(path))
        for number, data in sorted(self._outputs.items()):
            item = Item(path=f"/dev/fd/{number}", type="file")
            log.file_changed(Change(item, "created", bytes(data)))
        in_caches = set()
        for change in self._files_in_caches(place):
            log.file_changed(change)
            in_caches.add(change.item.path)
        return in_caches

    def _log_contents(self, touched: set[str]) -> None:
        for path, contents in self._log.lost_contents.that_others_could_find(self._removed):
            for held in contents if path in touched and self._counts(path) else ():
                lost, start = held.content, held.start
                name: FactName = "removed content" if lost.was_removed else "overwritten content"
                form, data = self._redacted(path, lost)  # a withheld file's secrets are learned too
                if not cannot_be_redacted(path, lost.data):
                    how = HeldContent(form, held.has_stood, lost.mode, start.at, start.writer, path)
                    value = how.as_fact()
                    self._log.append(Fact(name=name, value=value, at=held.end.at, body=Body(data)))

    def _log_open_contents(self, touched: set[str]) -> None:
        log = self._log
        if not log.open_contents or not log.open_contents.looks:
            return
        log.fact("looks", " ".join(look.as_word() for look in log.open_contents.looks))
        for file, versions, rows in log.open_contents.finish(log.threads.all_who_sent()):
            path = file.path
            if not (
                self._removed.isdisjoint(parents(path)) and path in touched and self._counts(path)
            ):
                continue
            facts: list[tuple[FactName, str, bytes]] = [("open file", file.as_fact(), rows)]
            for each in versions:
                value = OpenContent(each.first, each.last, path).as_fact()
                facts.append(("open content", value, each.data))
            for name, value, data in facts:
                self._learn_from(path, data)
                if not cannot_be_redacted(path, data):
                    body = Body(log.redactor.clean_file(data))
                    log.append(Fact(name=name, value=value, body=body))

    def _redacted(self, path: str, lost: Lost) -> tuple[str, bytes]:
        redactor = self._log.redactor
        if lost.size_and_digest:
            # With no salt, a digest would confirm a guess at a secret in the file.
            digest = redactor.vault.fingerprint(lost.size_and_digest.encode())
            return "digest", f"{lost.size_and_digest.split()[0]} bytes, digest {digest}".encode()
        self._learn_from(path, lost.data)
        return "whole", redactor.clean_file(lost.data)

    def _learn_from(self, path: str, data: bytes) -> None:
        redactor = self._log.redactor
        if dotenv.is_dotenv(path):
            redactor.learn_dotenv(data)
        redactor.scan_file(path, data, is_written=True)

    def _files_in_caches(self, place: Callable[[str], str]) -> Iterator[Change]:
        lineages, total = self._commands.lineages(self._run.command), 0
        for path in sorted(filter(cache_writes.may_be_the_agents, self._log.touched)):
            is_excluded = not path.startswith("/") and self._project.excludes(path)
            writer = self._log.process_of_touch(path)
            if is_excluded or cache_writes.works_for_a_toolchain(lineages(writer)):
                continue
            # A link that has taken a folder's place could lead out of a replay's private files.
            folders = (path, *parents(path))
            with contextlib.suppress(OSError):
                status = os.lstat(place(path))
                if stat.S_ISREG(status.st_mode) and not any(
                    map(os.path.islink, map(place, folders))
                ):
                    check_written(path, status.st_size, total := total + status.st_size)
                    item = item_of(path, stat.S_IFREG, status.st_mode, status.st_mtime_ns)
                    yield Change(item, "changed", read_content(place(path), "file"))
