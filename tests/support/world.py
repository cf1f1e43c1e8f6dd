"""Runs a command bare and then recorded, from the same start, and compares what each did."""

import shutil
import subprocess


def state_of(folders):
    """Every path in the folders, with its mode and content. The store is no part of the world."""

    def content(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

    return {
        path: (path.lstat().st_mode, content(path))
        for folder in folders
        for path in folder.rglob("*")
        if ".replay" not in path.parts
    }


def _assert_same(expected, found):
    (files, calls), (files_found, calls_found) = expected, found
    assert calls_found == calls, f"the server got {calls_found}, not {calls}"
    assert files_found == files, f"these differ: {files.items() ^ files_found.items()}"


class World:
    """The folders that an agent may touch, and the server that it calls."""

    def __init__(self, project, server, folders, spare):
        self.project, self.server, self._folders, self._spare = project, server, folders, spare

    def state(self):
        calls = [(seen.method, seen.path, seen.body) for seen in self.server.requests]
        return state_of(self._folders), calls

    def run_bare(self, *command, wrapper=()):
        return subprocess.run(
            [*wrapper, *command], cwd=self.project.root, env=self.project.env, timeout=200,
            stdin=subprocess.DEVNULL, capture_output=True, text=True,
        )  # fmt: skip

    def record_as_bare(self, *command, wrapper=(), afterwards=lambda: None):
        """Returns the recording's output, once it is known to have done what a bare run does."""
        copies = {folder: self._spare / str(n) for n, folder in enumerate(self._folders)}
        for folder, copy in copies.items():
            shutil.copytree(folder, copy, symlinks=True)
        bare = self.run_bare(*command, wrapper=wrapper)
        assert bare.returncode == 0, bare.stderr
        afterwards()
        expected = self.state()

        self.server.requests.clear()
        for folder, copy in copies.items():
            shutil.rmtree(folder)
            shutil.move(copy, folder)
        recorded = self.project.record(*command, wrapper=wrapper)
        afterwards()
        assert recorded.stdout == bare.stdout, f"bare:\n{bare.stdout}recorded:\n{recorded.stdout}"
        _assert_same(expected, self.state())
        return recorded

    def replay(self, *flags, status=0):
        """Returns the report, once it is known that the replay touched nothing."""
        before = self.state()
        report = self.project.replay(*flags, status=status)
        _assert_same(before, self.state())
        return report

    def assert_reproduced(self, recorded):
        replayed = self.project.stdout_of(self.replay()["replay_id"])
        assert replayed == recorded.stdout, replayed
