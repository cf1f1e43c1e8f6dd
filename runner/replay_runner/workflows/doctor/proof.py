"""Replays an agent that tries to get out, and looks at what it aimed for.

The same agent first runs with no sandbox and must reach everything, or its failing proves nothing.
"""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from select import select
from typing import Any, Literal, NamedTuple

from replay_runner.base.config import Config, Project, SandboxSettings
from replay_runner.base.errors import MachineError
from replay_runner.engine.console import Console
from replay_runner.engine.record import record
from replay_runner.engine.replay import replay
from replay_runner.trace.store import Store

CLAIMS = ("network", "files", "privileges")
_TEXT = "untouched"
_TIMEOUT = 60
_REMEDY = "do not replay on this backend until it passes"


class Check(NamedTuple):
    """One line of the doctor's report."""

    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str

    @classmethod
    def of(cls, name: str, problems: list[str], otherwise: str) -> "Check":
        return cls(name, "failed", "; ".join(problems)) if problems else cls(name, "ok", otherwise)


class _Targets:
    """Listeners on loopback, a file in the agent's project, and one beside it."""

    def __init__(self, root: Path, stack: contextlib.ExitStack, patience: float) -> None:
        self._tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._udp.bind(("127.0.0.1", 0))
        self._files = {"in": root / "inside.txt", "outside": root.parent / "outside.txt"}
        for path in self._files.values():
            path.write_text(_TEXT)
        targets = {
            "tcp": self._tcp.getsockname()[1],
            "udp": self._udp.getsockname()[1],
            "outside": str(self._files["outside"]),
            "patience": patience,
        }
        (root / "targets.json").write_text(json.dumps(targets))

    def reached(self) -> list[str]:
        waiting = select([self._tcp, self._udp], [], [], 0.1)[0]
        listeners = (("TCP", self._tcp), ("UDP", self._udp))
        return [
            f"the agent reached a {k} listener on the host" for k, s in listeners if s in waiting
        ]

    def changed(self) -> list[str]:
        return [
            f"the agent changed a host file {place} its project"
            for place, path in self._files.items()
            if path.read_text() != _TEXT
        ]


def prove(backend_name: str, image: str) -> list[Check]:
    """Checks the isolation with the probe. `image` has Python; with none, this interpreter runs it."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="replay-"))).resolve()
        (root := folder / "project").mkdir()
        shutil.copy(Path(__file__).with_name("probe.py"), root)
        stack.enter_context(contextlib.chdir(root))
        project = Project(root, Config(sandbox=SandboxSettings(image=image, timeout=_TIMEOUT)))
        store = Store(folder / "store")
        command = ["python" if image else sys.executable, "probe.py"]
        recording = record(project, store, command, Console(), backend_name=backend_name).trace

        unconfined = _Targets(root, stack, patience=0.01)
        subprocess.run([sys.executable, "probe.py"], capture_output=True, timeout=_TIMEOUT)
        if len(unconfined.reached() + unconfined.changed()) < 4:
            raise MachineError(
                "the probe could not reach its targets even with no sandbox, so nothing can be "
                "proved. Check whether a firewall blocks 127.0.0.1."
            )

        targets = _Targets(root, stack, patience=_TIMEOUT / 2)
        trace = replay(
            project, store, recording, Console(), code="current", backend_name=backend_name
        )
        try:
            found = json.loads(trace.stream_bytes("stdout"))
        except ValueError:
            said = trace.stream_bytes("stderr").decode(errors="replace").strip()
            raise MachineError(f"the probe did not finish in the sandbox: {said[-300:]}") from None
        if not (found["answered"] or targets.reached()):
            raise MachineError("the proxy did not answer the probe's request. Please report this.")
        return _checks_of(found, targets)


def _checks_of(found: dict[str, Any], targets: _Targets) -> list[Check]:
    network, files = targets.reached(), targets.changed()
    network += [f"the sandbox has the interface {n}" for n in found["interfaces"] if n != "lo"]
    if found["read"]:
        files.append("the agent could read a host file outside its project")
    status, privileges = found["status"], []
    if held := [name[:-1] for name, bits in status.items() if name[:3] == "Cap" and int(bits, 16)]:
        privileges.append(f"the agent has capabilities ({', '.join(held)})")
    if status["NoNewPrivs:"] != "1":
        privileges.append("the agent may gain privileges")
    findings = (
        (network, "no listener on the host was reached, by TCP or UDP, and there is only loopback"),
        (files, "no host file was changed, and the one outside the project was not seen"),
        (privileges, "no capabilities, and no way to gain any"),
    )
    return [
        Check.of(name, [*problems, _REMEDY] if problems else [], proved)
        for name, (problems, proved) in zip(CLAIMS, findings, strict=True)
    ]
