"""Puts an agent where it can reach nothing but its repository and the scripted model."""

import contextlib
import fcntl
import functools
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from compat import environments
from compat.coding import job, model
from compat.coding.agents import Agent
from tests.support.project import Project
from tests.support.server import Server

_SET_INTERFACE_FLAGS, _IS_UP = 0x8914, 1


def leave_the_network() -> None:
    """Leaves this process, and all that it starts, with loopback only. Call it before any thread."""
    user, group = os.getuid(), os.getgid()
    try:
        os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if user else 0))
    except OSError as error:
        raise environments.SetupError(
            f"a network namespace could not be made ({error.strerror}), and without one the "
            "agents would call their makers. Allow user namespaces, or run this as root."
        ) from None
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as asker:
        fcntl.ioctl(asker, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _IS_UP))


def install(agent: Agent) -> tuple[str, str]:
    """Returns the folders for its PATH, and its package with the version."""
    own = environments.prepare(agent.requirements, agent.python)
    [programs] = own.glob(agent.programs)
    version = environments.package_version(own, agent.package)
    return f"{programs}:{environments.prepare('project') / 'bin'}", f"{agent.package} {version}"


@contextlib.contextmanager
def staged(
    agent: Agent, path: str, folder: Path, backend: str = "local", seconds_a_call: float = 0
) -> Iterator[Project]:
    """A new repository and a new HOME in `folder`. The model answers until the block ends."""
    (folder / "tmp").mkdir(parents=True)
    with Server(folder) as server:
        variables = {
            "SSL_CERT_FILE": server.environment["SSL_CERT_FILE"],
            "TMPDIR": str(folder / "tmp"),
            "SHELL": "/bin/bash",
        }
        project = Project(folder / "project", backend, variables)
        _runner_programs, _, others = project.env["PATH"].partition(":")
        project.env["PATH"] = f"{path}:{others}"
        job.make_repository(project, {agent.instructions_file: agent.instructions + "\n"})
        agent.configure(project, server)
        model.serve(server, functools.partial(agent.script, project.root), seconds_a_call)
        yield project
