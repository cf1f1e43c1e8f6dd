"""Real git repositories, and a recording and a replay of a shell script that need no agent."""

import os
import shutil
import subprocess
from pathlib import Path

from replay_mocks.exchange import Body
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.rules import Rules
from replay_runner.sandbox.git import capture, changes, locate, restore
from replay_runner.sandbox.git.tracked import AsRecorded
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Item
from replay_runner.trace.writer import TraceWriter
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.facts import facts_of
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.git import compare_git
from tests.support.stored import run_entry

SECRET, PLACEHOLDER = "hunter2-Zq81xLw0", "REPLAY_SECRET_PASSWORD"
IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Ada"), ("EMAIL", "ada@example.test"))
}
PROJECT = """
    git init -q -b main .
    mkdir src; echo 'total = 1' > src/shop.py; echo notes > README; echo build/ > .gitignore
    git add -A; git commit -qm 'Open the shop'
    echo more >> README; git commit -qam 'Say more'
"""


def clean(path, data):
    return data.replace(SECRET.encode(), PLACEHOLDER.encode())


def sh(folder, script, *wrapper, date="2026-01-02T03:04:05Z"):
    folder.mkdir(parents=True, exist_ok=True)
    dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    done = subprocess.run(
        [*wrapper, "sh", "-ec", script], cwd=folder, env=os.environ | IDENTITY | dates, text=True,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout
    return done.stdout


def state_of(folder):
    """Changes with any write below the folder."""
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def files_of(root):
    """A project's files, redacted, as a trace holds them."""
    return [
        (Item(path=str(path.relative_to(root)), type="file", mode=status.st_mode & 0o777,
              modified_ns=status.st_mtime_ns), clean("", path.read_bytes()))
        for path in sorted(root.rglob("*"))
        if path.is_file() and ".git" not in path.relative_to(root).parts and (status := path.stat())
    ]  # fmt: skip


class Runs:
    """Everything that a script may see is below `world`."""

    def __init__(self, folder):
        self.folder, self.world = folder, folder / "world"
        self.root = self.world / "shop"
        self._count = 0

    def on_host(self, path):
        return self.private / Path(path).relative_to(self.world)

    def _trace(self, files, found, **fields):
        self._count += 1
        (folder := self.folder / f"store/traces/run-{self._count}").mkdir(parents=True)
        writer = TraceWriter(folder)
        manifest = Body(writer.objects.save(files))
        writer.append(run_entry(snapshot=manifest, workspace=str(self.root), **fields))
        for step, change in enumerate(found, 1):
            writer.append(change.model_copy(update={"step": step}))
        writer.close()
        return Trace(folder)

    def record(self, script, at="."):
        self.at, self.files = self.root / at, files_of(self.root)
        captured = capture.capture(locate.repository_of(self.at), clean)
        output = sh(self.at, script)
        repository = captured.sealed()
        found = changes.ref_changes(repository, Path, self.root, clean)
        self.recorded = self._trace(self.files, found, repositories=(repository,))
        [self.repository] = self.recorded.run.repositories
        return clean("", output.encode()).decode()

    def replay(self, script, clone=None, files=None, **options):
        """`files` are given in place of the recorded ones."""
        clone, self.private = clone or self.root, self.folder / "private"
        shutil.rmtree(self.private, ignore_errors=True)
        self.on_host(self.at).mkdir(parents=True)
        for item, data in files or self.files:
            (path := self.on_host(self.root / item.path)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(item.mode)
            os.utime(path, ns=(item.modified_ns, item.modified_ns))
        recorded = {item.path: data for item, data in self.files}
        as_recorded = {
            str(self.root / item.path): AsRecorded(item.modified_ns, PLACEHOLDER.encode() in data)
            for item, data in files or self.files
            if recorded.get(item.path) == data
        }
        self.notes = restore.restore(self.repository, self.on_host, clone, as_recorded)
        wrapper = ["bwrap", "--unshare-all", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc"):
            wrapper += "--ro-bind-try", path, path
        for number, folder in enumerate(restore.object_folders(self.repository, clone)):
            wrapper += "--ro-bind", folder, restore.mount_target(self.repository, number)
        wrapper += "--bind", self.private, self.world, "--chdir", self.at
        output = sh(self.folder, script, *wrapper, **options)
        self.changes = changes.ref_changes(self.repository, self.on_host, clone, clean)
        code = "current" if files else "recorded"
        self.replayed = self._trace(files or self.files, self.changes, role="replay", code=code)
        return output

    def compare(self):
        findings = Findings()
        comparer = Comparer(Rules(), facts_of(self.recorded), facts_of(self.replayed))
        compare_git(
            self.recorded, self.replayed, Ending(self.recorded, self.replayed, comparer), findings
        )
        return findings
