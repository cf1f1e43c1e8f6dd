"""The results of a sweep that has not ended, from which the same sweep resumes."""

import contextlib
import fcntl
import hashlib
import json
import os
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.engine import mounts
from replay_runner.engine.callers_variables import settings_of_the_caller
from replay_runner.engine.own_output import files_but_our_output
from replay_runner.trace.redaction.project_words import is_code
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep import history
from replay_runner.workflows.sweep.report import Result

_KEPT_FOR = 24 * 3600
_CODE = (".py", ".pth", ".so", ".js", ".mjs", ".cjs", ".ts", ".node", ".rb", ".sh")


def name_for(
    project: Project,
    store: Store,
    outputs: Collection[Path],
    packages: Iterable[str],
    *settings: object,
) -> str:
    """Returns a name that changes with the code, its variables or the settings, but not our outputs."""
    digest = hashlib.sha256(repr((project.config, settings)).encode())
    tree = mounts.workspace_tree(project, store.root)
    files = files_but_our_output(tree, outputs)
    unseen = set(os.environb)
    for item, data in tree.read(sorted(files, key=lambda pair: pair[0].path)):
        digest.update(ascii((item.path, item.mode, len(data))).encode() + data)
        unseen -= {name for name in unseen if name in data} if is_code(item.path) else set()
    named = os.environb.keys() - unseen
    digest.update(ascii(settings_of_the_caller(named, packages)).encode())
    return digest.hexdigest()[:16]


def _times(folder: str) -> Iterator[float]:
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.endswith(_CODE):
                with contextlib.suppress(OSError):
                    yield os.stat(os.path.join(parent, name)).st_ctime


class Journal:
    def __init__(self, store: Store, name: str, *, restart: bool) -> None:
        folder = history.folder_of(store)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in folder.glob("*.journal"):
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > _KEPT_FOR:
                    old.unlink()
        self._path = folder / f"{name}.journal"
        self.ledger = folder / f"{name}.live.journal"
        """Where a live sweep keeps what it has paid for."""
        self._file = self._path.open("a+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise InputError("the same sweep is running already. Wait for it, or end it.") from None
        if restart:
            self._file.truncate(0)
            self.ledger.unlink(missing_ok=True)

    def begin(self, libraries: Iterable[str]) -> float:
        """Returns when the sweep began. It begins anew if code in these folders was edited since."""
        self._file.seek(0)
        with contextlib.suppress(ValueError):
            began = float(self._file.readall().partition(b"\n")[0])
            if all(moment < began for folder in libraries for moment in _times(folder)):
                return began
        self._file.truncate(0)
        self._file.write(str(began := time.time()).encode())
        return began

    def earlier(self) -> list[Result]:
        """Returns the results so far, without errors, since the machine may have been mended."""
        self._file.seek(0)
        results = []
        for line in self._file.readall().splitlines():
            with contextlib.suppress(ValueError):  # a line that a crash cut off
                results.append(Result.model_validate(json.loads(line)))
        return [result for result in results if result.status != "error"]

    def add(self, result: Result) -> None:
        self._file.write(b"\n" + json.dumps(result.model_dump()).encode())

    def finish(self, *, keeps_answers: bool) -> None:
        """With `keeps_answers`, the same live sweep pays only for the calls that this one did not make."""
        self._path.unlink(missing_ok=True)
        if not keeps_answers:
            self.ledger.unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()
