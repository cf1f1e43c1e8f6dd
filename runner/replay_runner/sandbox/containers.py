"""Throwaway tool containers. They share the sandbox's network, so they have no way out either."""

import contextlib
import os
from pathlib import Path

import docker.errors
import docker.types

from replay_runner.base.config import ContainerSettings
from replay_runner.base.errors import InputError
from replay_runner.sandbox.docker import DockerBackend
from replay_runner.sandbox.engine import FAILURES, explained
from replay_runner.sandbox.layout import Layout

_LOG_LINES = 8


class ToolContainer:
    """One tool's container. Its methods block."""

    def __init__(self, backend: DockerBackend, settings: ContainerSettings, root: Path) -> None:
        self._backend, self._api, self.settings = backend, backend.api, settings
        self._image = backend.find_image(settings.image)
        self._name = f"replay-tool-{os.urandom(8).hex()}"
        self._mounts = {target: root / source for source, target in settings.mounts.items()}
        for source in self._mounts.values():
            if not (source.is_file() or source.is_dir()):
                raise InputError(
                    f"the tool container for {settings.address} mounts {source}, which is no file "
                    "or folder. Correct `mounts` under [[tools.containers]] in replay.toml."
                )

    def start(self, layout: Layout) -> None:
        mounts = [
            docker.types.Mount(target, self._backend.on_engine(source), type="bind", read_only=True)
            for target, source in self._mounts.items()
        ]
        self._backend.has_strays = True
        with explained(f"start the tool container for {self.settings.address}"):
            self._api.create_container(
                self._image.digest,
                name=self._name,
                command=list(self.settings.command) or None,
                environment=dict(self.settings.environment),
                labels=self._backend.labels,
                use_config_proxy=False,
                host_config=self._api.create_host_config(
                    network_mode=f"container:{self._backend.container}",
                    # A database's entry script changes user and owner, so it keeps the rights for that.
                    cap_drop=["ALL"],
                    cap_add=["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID", "KILL"],
                    security_opt=["no-new-privileges"],
                    mem_limit=layout.memory_mb << 20,
                    pids_limit=layout.processes,
                    log_config=docker.types.LogConfig(type="json-file", config={"max-size": "1m"}),
                    mounts=mounts,
                ),
            )
            self._api.start(self._name)

    def has_exited(self) -> bool:
        with explained("look at a tool container"):
            return not self._api.inspect_container(self._name)["State"]["Running"]

    def passes_check(self) -> bool:
        if not self.settings.ready:
            return True
        with explained("run a readiness check"), contextlib.suppress(docker.errors.APIError):
            check = self._api.exec_create(self._name, list(self.settings.ready))["Id"]
            self._api.exec_start(check)
            return bool(self._api.exec_inspect(check)["ExitCode"] == 0)
        return False

    def last_words(self) -> str:
        with explained("read a tool container's log"):
            return str(self._api.logs(self._name, tail=_LOG_LINES).decode(errors="replace")).strip()

    def remove(self) -> None:
        with contextlib.suppress(*FAILURES):
            self._api.remove_container(self._name, force=True, v=True)
