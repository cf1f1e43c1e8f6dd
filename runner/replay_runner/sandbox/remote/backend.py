"""The same sandbox, whose mounts are copies in a volume of the proxy's container.

The sandbox binds them by their path on the engine. So it holds no claim on the volume, which goes
with the proxy's container whichever of the two ends first.
"""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path

from replay_runner.base import limits
from replay_runner.base.errors import InputError
from replay_runner.sandbox.backend import Image
from replay_runner.sandbox.docker import DockerBackend
from replay_runner.sandbox.engine import explained
from replay_runner.sandbox.layout import Layout, Mount
from replay_runner.sandbox.remote.attached import Attached
from replay_runner.sandbox.remote.bridge import Bridge
from replay_runner.sandbox.remote.image import proxy_image

_VOLUME = "/stage"
_NOBODY = 65534
# The runner's own count of a private workspace, run where the files are.
_COUNTER = """
import asyncio, pathlib, sys
from replay_runner.base import errors, limits
from replay_runner.sandbox.workspace import quota
limits.WRITTEN_BYTES, limits.FILES = map(int, sys.argv[2:])
try:
    asyncio.run(quota.watch(pathlib.Path(sys.argv[1])))
except errors.PastLimit as error:
    print(error)
"""


class RemoteBackend(DockerBackend):
    bridge: Bridge

    def __init__(self, reason: str) -> None:
        """`reason` is why a sandbox could not start on this machine's own files."""
        super().__init__()
        self.reason = reason
        self.bridge = Bridge()
        # A rootless engine has no higher ids, and no file of ours needs them there.
        self.user = min(self.user[0], _NOBODY), min(self.user[1], _NOBODY)
        self._proxy = self._volume = ""
        self._carried = 0

    def find_image(self, reference: str) -> Image:
        image = super().find_image(reference)
        proxy_image(self)  # now, while a long build can be interrupted
        return image

    def start(self, layout: Layout) -> None:
        if not layout.image:
            raise InputError(
                f"this engine cannot run a sandbox on this machine's files ({self.reason}). "
                "If it shares no files with this machine, the agent needs an image. "
                "Run `replay init` and build its Dockerfile, set `image` under [sandbox] in "
                "replay.toml, and record again. On Linux, `--backend local` needs no image."
            )
        self._start_proxy(proxy_image(self))
        super().start(layout)

    def _start_proxy(self, image: str) -> None:
        self._proxy = f"replay-proxy-{os.urandom(8).hex()}"
        with explained("start the proxy's container"):
            # With `stdin_open` and no `detach`, its input closes when our connection does.
            self.create(self._proxy, image, self._confined(), stdin_open=True, volumes=[_VOLUME])
            mounts = self.api.inspect_container(self._proxy)["Mounts"]
            self._volume = next(m["Source"] for m in mounts if m["Destination"] == _VOLUME)
            self.bridge.attach(self._attach(stdin=1), self._attach(stdout=1, stderr=1))
            self.api.start(self._proxy)

    def _attach(self, **streams: int) -> Attached:
        return Attached(self.api.attach_socket(self._proxy, {"stream": 1, **streams}))

    def _limit(self, place: str) -> None:
        arguments = f"{_VOLUME}/{Path(place).name}", limits.WRITTEN_BYTES, limits.FILES
        with explained("count the workspace's files"):
            command = ["python", "-c", _COUNTER, *map(str, arguments)]
            counter = self.api.exec_create(self._proxy, command)["Id"]
            self.bridge.limit_workspace(Attached(self.api.exec_start(counter, socket=True)))

    def _mounts(self, layout: Layout) -> list[Mount]:
        # Pipes and sockets do not travel, so there are none to cover with the null device.
        mounts = [m for m in layout.all_mounts(f"{self._volume}/bin") if m.source != os.devnull]
        self.bridge.carry(layout.run_folder, "run", may_change=True)
        placed = []
        for mount in mounts:
            source = Path(mount.source)
            if not mount.source or source.is_relative_to(self._volume):
                place = mount.source
            elif source.is_relative_to(layout.run_folder):
                place = str(Path(self._volume, "run", source.relative_to(layout.run_folder)))
            elif not mount.writable and (source / "pyvenv.cfg").exists():
                place = ""  # it is large, and made for an interpreter on this machine
            else:
                inside = (m.target for m in mounts if m.target.startswith(f"{mount.target}/"))
                covered = [os.path.relpath(target, mount.target) for target in inside]
                place = self._carry(source, covered, is_writable=mount.writable)
                if mount.writable and mount.source != mount.target:  # not the user's own folder
                    self._limit(place)
            placed.append(dataclasses.replace(mount, source=place))
        return placed

    def on_engine(self, source: Path) -> str:
        return self._carry(source, (), is_writable=False)

    def _carry(self, source: Path, covered: Collection[str], *, is_writable: bool) -> str:
        self._carried += 1
        self.bridge.carry(source.resolve(), str(self._carried), covered, is_writable=is_writable)
        return f"{self._volume}/{self._carried}"

    def _why_stopped(self) -> str:
        return self.bridge.last_words or "its container stopped. Run `replay doctor`"

    def stop(self) -> None:
        proxy, self._proxy = self._proxy, ""
        super().stop()
        self.remove(proxy)
        self.bridge.close()
        self.api.close()
