"""What a run may leave on the machine: containers, processes, mounts and temporary files."""

import time
from pathlib import Path

from tests.support import machine


def eventually(condition, patience=60):
    deadline = time.monotonic() + patience
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


class Leftovers:
    """Watches every command that the project starts from now on."""

    def __init__(self, project):
        self._marker, self._runners = str(project.root.parent), []
        self.temporary = project.root.parent / "temporary"
        self.temporary.mkdir()
        project.env["TMPDIR"] = str(self.temporary)
        start = project.start

        def watched(*arguments, **options):
            self._runners.append(start(*arguments, **options))
            return self._runners[-1]

        project.start = watched

    def containers(self):
        return [c["Names"] for runner in self._runners for c in machine.containers_of(runner.pid)]

    def found(self):
        mounts = Path("/proc/self/mounts").read_text().splitlines()
        return [
            *machine.processes_with(self._marker),
            *self.temporary.iterdir(),
            *(mount for mount in mounts if self._marker in mount),
        ] or self.containers()

    def assert_none(self, *, soon=False):
        if soon:
            eventually(lambda: not self.found())
        assert self.found() == []
