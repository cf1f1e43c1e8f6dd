"""Hears which files a recorded agent uses, and puts them into its trace."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.engine import ref_changes, snapshots
from replay_runner.engine.log import RunLog
from replay_runner.sandbox import runtime
from replay_runner.sandbox.git import capture
from replay_runner.sandbox.git.locate import repository_of
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.spec import joined
from replay_runner.sandbox.workspace.seen import is_within
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.sandbox.workspace.used import Use, UsedFiles
from replay_runner.trace.events import ANOTHER_PROCESS, Inputs
from replay_runner.trace.git import Repository
from replay_runner.trace.redaction import dotenv
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.snapshot import manifest_of
from replay_runner.trace.writer import TraceWriter

_USES: dict[str, Use] = {
    "r": "read", "s": "look", "l": "list", "x": "execute", "w": "write", "m": "move", "d": "remove",
}  # fmt: skip


class UseRecorder:
    def __init__(
        self,
        log: RunLog,
        tree: Tree,
        hidden: Collection[str],
        say: Callable[[str], None],
        *,
        in_image: bool,
    ) -> None:
        self._log, self._tree, self._say = log, tree, say
        self._workspace = str(tree.root)
        self.files = UsedFiles(
            tree, tree.paths, hidden, self._learn_secrets, self._is_gits, in_image=in_image
        )
        self._announced: set[str] = set()
        self._captured: dict[str, capture.Captured] = {}
        """By common folder."""
        self._git_folders: dict[str, bool] = {}
        """For each folder that may be a repository's, whether it is."""
        self._new_git_folders: set[str] = set()
        own = repository_of(tree.root)
        self._own_git_folder = str(own.common_folder) if own else ""

    def attach(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        sandbox.handlers["use"] = self._on_use
        sandbox.handlers["held"] = lambda words, _: sandbox.send("release", int(words[0]))
        sandbox.handlers["own-sandbox"] = lambda *_: self._log.fact("own sandbox")
        sandbox.handlers["lock-refused"] = lambda words, path: self._log.fact(
            "lock refused", f"{words[0]} {os.fsdecode(path)}"
        )
        sandbox.handlers["unreadable"] = lambda _, program: self._log.give_up(
            f"`{os.fsdecode(program)}` keeps its memory closed, so the files that it used are unknown."
        )
        self._announce_runtime()

    def _on_use(self, words: list[str], path: bytes) -> None:
        if self._log.gap:
            return
        with self._log.sparing_the_run():
            self.files.note(_USES[words[0]], os.fsdecode(path))
        self._announce_runtime()

    def _announce_runtime(self) -> None:
        if len(self.files.runtime) != len(self._announced):
            self._sandbox.send("quiet", data=joined(self.files.runtime - self._announced))
            self._announced = set(self.files.runtime)

    def _learn_secrets(self, path: str, data: bytes) -> bool:
        if cannot_be_redacted(os.path.join(self._workspace, path), data):
            return False
        if dotenv.is_dotenv(path):
            self._log.redactor.learn_dotenv(data)
        self._log.redactor.scan_file(path, data)
        return True

    def _is_gits(self, path: str, use: Use) -> bool:
        """Whether the path lies in a repository's own folder. The first such use saves its state."""
        above, found, _ = f"{path}/".partition("/.git/")
        folder = f"{above}/.git" if found else self._own_git_folder
        if not (found or is_within(path, self._workspace)) and ".git/" in f"{path}/":
            bare = f"{path}/".partition(".git/")[0] + ".git"  # a remote on this machine
            folder = folder if self.files.is_new(bare) or not os.path.isdir(bare) else bare
        if not (folder and is_within(path, folder)) or (path == folder and use == "look"):
            return False
        if path == folder and use == "write" and not os.path.lexists(path):
            self._new_git_folders.add(folder)
        if folder not in self._git_folders:
            self._git_folders[folder] = self._capture(folder)
        return self._git_folders[folder] and path != folder

    def _capture(self, folder: str) -> bool:
        if folder in self._new_git_folders or self.files.is_new(folder):
            self._new_git_folders.add(folder)
            return True
        location = repository_of(Path(folder))
        if not location or not (
            is_within(str(location.git_folder), folder) or os.path.isfile(folder)
        ):
            return False
        if (common := str(location.common_folder)) not in self._captured:
            self._captured[common] = capture.capture(location, self._clean_for_git)
            self.files.note("look", common)
        return True

    def _clean_for_git(self, path: str, data: bytes) -> bytes:
        return ref_changes.clean(self._log.redactor, self._workspace, path, data)

    def _repositories(self) -> Iterator[Repository]:
        for folder in sorted(self._new_git_folders):
            location = repository_of(Path(folder))
            if location and str(location.common_folder) == folder:
                self._captured.setdefault(folder, capture.absent(location))
        for captured in self._captured.values():
            repository = captured.sealed()
            for what in repository.left_out:
                self._say(f"the trace of {repository.work_tree} lacks {what}")
            yield repository

    def finish(
        self,
        writer: TraceWriter,
        readings: bytes,
        installed_as: str,
        variables: Callable[[], dict[str, str]],
    ) -> None:
        """Logs what the run used and what it changed."""
        log, redactor = self._log, self._log.redactor
        log.end_streams()  # the last output may show that a variable was used
        for change in self.files.changes():
            log.file_changed(change, only_if_touched=True)
        repositories = tuple(self._repositories())
        log.scrub()  # first, since it may replace the snapshot's items
        used = writer.objects.put(snapshots.cleaned(list(self.files.contents()), redactor))
        seen = self.files.seen()
        mounted = runtime.outermost(map(Path, self.files.runtime))
        log.append(
            Inputs(
                snapshot=Body(manifest_of([*writer.snapshot(), *used])),
                seen=Body(seen.dump(lambda text: os.fsdecode(redactor.clean(os.fsencode(text))))),
                runtime=tuple(map(str, mounted)), pins=self.files.pins.finish(),
                repositories=repositories, readings=Body(readings), installed_as=installed_as,
                variables=variables(),
            )
        )  # fmt: skip
        ref_changes.log_all(log, repositories, Path, self._tree.root, self._workspace)
        for change in self._tree.changes(()):
            path = os.path.join(self._workspace, change.item.path)
            if not (self.files.was_changed(path) or _is_our_output(path)):
                log.file_changed(change, written_by=ANOTHER_PROCESS)


def _is_our_output(path: str) -> bool:
    """Whether the caller has sent this command's output to that file."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.lstat(path), os.fstat(descriptor)):
                return True
    return False
