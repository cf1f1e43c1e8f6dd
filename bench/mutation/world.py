"""An agent's scratch project, HOME and /tmp, and a view of the machine with nothing else writable."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from bench.mutation.subjects import VARIABLES, Subject
from tests.support.clients import FAKE_KEYS
from tests.support.project import Project
from tests.support.server import Server

REPOSITORY = Path(__file__).resolve().parents[2]


class World:
    def __init__(self, subject: Subject, folder: Path, server: Server, prefix: Path | None) -> None:
        """Empties the folder first. `prefix` is the agent's virtual environment, if it has one."""
        if folder.exists():
            shutil.rmtree(folder)
        self.folder = folder
        variables = server.environment | FAKE_KEYS | {"TZ": "UTC"}
        self.project = Project(folder / "project", "local", variables)
        if prefix:
            self.project.env["PATH"] = f"{prefix / 'bin'}:{self.project.env['PATH']}"
        (folder / "tmp").mkdir()
        for name, text in subject.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self.write(subject.sources)

    def write(self, sources: Mapping[str, str]) -> None:
        for path, text in sources.items():
            if path == VARIABLES:
                self.project.env |= dict(line.split("=", 1) for line in text.splitlines())
            else:
                (self.project.root / path).write_text(text)

    @property
    def wrapper(self) -> tuple[str | Path, ...]:
        """Under it, all processes end with the command. The network stays the caller's."""
        # bubblewrap's own /proc is partly covered, and no sandbox can start under such a one.
        return (
            "unshare", "--map-current-user", "--pid", "--mount-proc", "--kill-child",
            "bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc",
            "--bind", self.folder / "tmp", "/tmp", "--ro-bind", REPOSITORY, REPOSITORY,
            "--ro-bind", self.folder.parent, self.folder.parent, "--bind", self.folder, self.folder,
        )  # fmt: skip
