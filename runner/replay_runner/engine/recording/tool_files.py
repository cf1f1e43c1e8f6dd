"""The files that tools write while recording, which a replay must put there in their place."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable

from replay_mocks.exchange import Body
from replay_runner.engine.log import RunLog
from replay_runner.engine.recording.server_writes import ServerWrites, is_elsewhere
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.workspace.tree import is_bookkeeping
from replay_runner.trace.events import FileChange
from replay_runner.trace.redaction.credential_files import cannot_be_redacted

_ABSOLUTE_PATH = re.compile(rb"/[\w./@%+=-]*\w")
_MOST_MENTIONED = 64
_MOST_WATCHED = 256


class ToolFiles:
    """Tracks written files by owner: the number of a server's stdio proxy, or a hooked call's step."""

    def __init__(self, log: RunLog, workspace: str) -> None:
        self._log, self._workspace = log, workspace
        self._touched: dict[int, dict[str, tuple[int, str]]] = defaultdict(dict)
        self._watched: dict[int, dict[str, tuple[int, str]]] = defaultdict(dict)
        """A file that a server keeps open changes with no further sign."""
        self._outside: dict[int, dict[str, tuple[int, str]]] = defaultdict(dict)
        self._states: dict[str, object] = {}
        self.elsewhere = ServerWrites(workspace, lambda path: log.fact("unwatched", path))

    def touch(self, owner: int, path: str, process: int, program: str) -> None:
        self.elsewhere.touch(owner, path, process, program)
        if path.startswith("/"):
            self._outside[owner][path] = process, program
        elif not is_bookkeeping(path):
            self._touched[owner][path] = process, program
            self._log.foreign.add(path)

    def touched_by_agent(self, path: str, process: int, program: str) -> None:
        for watched in self._watched.values():
            watched.pop(path, None)
        self._states.pop(path, None)
        self.elsewhere.forget(path)
        self._log.touch(path, process, program)

    def give_to_agent(self, owners: Iterable[int]) -> None:
        """Credits the agent with the files of children that were no servers after all."""
        for owner in owners:
            touched = self._touched.pop(owner, {}) | self._outside.pop(owner, {})
            for path, toucher in touched.items():
                self.touched_by_agent(path, *toucher)

    def give_processes_to_agent(self, owner: int, processes: Container[int]) -> None:
        """Credits the agent with the files of the programs that it started beside a hooked call."""
        for touched in (self._touched[owner], self._outside[owner]):
            for path in [path for path, (process, _) in touched.items() if process in processes]:
                self.touched_by_agent(path, *touched.pop(path))

    def due(self, owner: int, answer: bytes) -> dict[str, tuple[int, str]]:
        """Returns an owner's files to save. Outside the workspace, only those that the answer names."""
        named = map(os.fsdecode, _ABSOLUTE_PATH.findall(answer))
        written = self._outside.get(owner, {})
        mentioned = [p for p in named if p in written or p.startswith("/tmp/")][:_MOST_MENTIONED]
        outside = (path for path in mentioned if not f"{path}/".startswith(f"{self._workspace}/"))
        watched = self._watched[owner] | self._touched.pop(owner, {})
        self._watched[owner] = dict(list(watched.items())[-_MOST_WATCHED:])
        return dict.fromkeys(outside, (0, "")) | watched

    async def capture(
        self, sandbox: Sandbox, paths: dict[str, tuple[int, str]], name: str, step: int
    ) -> None:
        for path, (process, program) in sorted(paths.items()):
            kind, mode, data = await sandbox.get_file(os.path.join(self._workspace, path))
            state = kind, mode, hashlib.sha256(data).digest()
            is_outside = path.startswith("/")
            if (
                kind == "unreadable"
                or self._states.get(path) == state
                or (is_outside and kind != "file" and path not in self._states)
            ):
                continue
            if is_elsewhere(path) and cannot_be_redacted(path, data):
                self._log.fact("unwatched", path)
                continue
            self._states[path] = state
            self._log.redactor.scan_file(path, data, is_written=True)
            change = {
                "step": self._log.next_step(), "at": self._log.now(), "path": path,
                "change": "deleted" if kind == "absent" else "changed",
                "type": "file" if kind == "absent" else kind,
                "mode": mode if kind == "file" else 0,
                "body": Body(self._log.redactor.clean_file(data)), "after_step": step,
                "process": process, "program": program, "written_by": name,
            }  # fmt: skip
            self._log.append(FileChange.model_validate(change))
