"""What surrounds a replayed agent. Traces that were recorded in the same way share it."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from replay_runner.config import Project
from replay_runner.sandbox import backend as backends
from replay_runner.sandbox import runtime
from replay_runner.sandbox.layout import Layout, Mount
from replay_runner.session import mounts
from replay_runner.session.stage import Stage
from replay_runner.trace.events import Limits, Run


def kind_of(run: Run) -> Hashable:
    """Runs of one kind get the same setting."""
    variables = run.environment.get("HOME"), run.environment.get("PATH")
    return (
        run.workspace,
        run.cwd,
        run.command[:1],
        run.runtime,
        run.image_digest,
        run.limits,
        variables,
    )


@dataclass(frozen=True)
class Setting:
    backend_name: str
    image_digest: str
    limits: Limits
    workspace: str
    home: str
    shown: tuple[Mount, ...]
    """The runtime, and what replay.toml mounts."""
    bytecode: tuple[Mount, ...]
    packages: dict[str, str]

    @classmethod
    def find(
        cls, project: Project, store: Path, run: Run, backend_name: str | None, *, is_current: bool
    ) -> "Setting":
        settings = project.config.sandbox
        reference = (is_current and settings.image) or run.image_digest
        backend = backends.choose(
            backend_name or settings.backend,
            needs_image=bool(reference),
            needs_containers=bool(project.config.tools.containers),
        )
        try:
            digest = backend.find_image(reference).digest if reference else ""
        finally:
            backend.stop()
        shown = mounts.for_replay(
            project, Path(run.workspace), map(Path, run.runtime), store, in_image=bool(digest)
        )
        sites = [] if digest else mounts.python_sites(shown, run)
        needs_bytecode = runtime.lacks_bytecode(sites)
        # The recorded limits hold, unless replay.toml sets others now.
        given = settings.model_fields_set & Limits.model_fields.keys()
        return cls(
            backend.name,
            digest,
            run.limits.model_copy(update={name: getattr(settings, name) for name in given}),
            run.workspace,
            run.environment.get("HOME", "/home/agent"),
            tuple(shown),
            tuple(mounts.bytecode(run.runtime, writable=False) if needs_bytecode else ()),
            runtime.packages(sites, project.root),
        )

    @property
    def mount_points(self) -> dict[str, bool]:
        """Those inside the workspace, each with whether it is a folder."""
        return {
            os.path.relpath(mount.target, self.workspace): not os.path.isfile(mount.source)
            for mount in self.shown
            if Path(mount.target).is_relative_to(self.workspace)
        }

    def layout_on(self, stage: Stage) -> Layout:
        workspace = Mount(self.workspace, str(stage.private_workspace), writable=True)
        return Layout(
            stage.run_folder, self.home, (*self.shown, workspace, *self.bytecode),
            self.limits.memory_mb, self.limits.processes, self.image_digest,
        )  # fmt: skip
