"""What this machine offers to the tests."""

import contextlib
import functools
import io
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import docker
import pytest


@functools.cache
def docker_problem():
    try:
        with contextlib.closing(docker.from_env(timeout=10)) as client:
            client.ping()
    except (docker.errors.DockerException, OSError):
        return "no Docker engine answers"
    return None


def containers_of(runner_pid):
    if docker_problem():
        return []
    with contextlib.closing(docker.from_env()) as client:
        return client.api.containers(all=True, filters={"label": f"replay-runner={runner_pid}"})


def processes_with(marker):
    """The ids of the processes whose command line or environment holds this text."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        for name in ("cmdline", "environ"):
            with contextlib.suppress(OSError):
                if marker.encode() in (folder / name).read_bytes():
                    found.append(int(folder.name))
    return found


@contextlib.contextmanager
def busybox_image(tag, changes=(), programs=()):
    """An image with a static shell and no Python, made without pulling anything.

    `programs` come from this machine, with the libraries that they link and no others.
    """
    linked = "".join(subprocess.check_output(["ldd", path], text=True) for path in programs)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(shutil.which("busybox"), "bin/busybox")
        for path in programs:
            tar.add(path, f"bin/{Path(path).name}")
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            tar.add(library)
        for name in ("sh", "wget", "cat", "sleep", "ls", "env"):
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    name = f"replay-runner-test:{tag}"
    with contextlib.closing(docker.from_env()) as client:
        client.api.import_image_from_data(
            archive.getvalue(), repository="replay-runner-test", tag=tag, changes=list(changes)
        )
        digest = client.api.inspect_image(name)["Id"]
        try:
            yield name, digest
        finally:
            client.api.remove_image(digest, force=True)


def _is_compose_2(command):
    done = subprocess.run(f"{command} version --short", shell=True, capture_output=True, text=True)
    return done.returncode == 0 and not done.stdout.startswith("1.")


def compose_command():
    fetched = Path(__file__).parents[2] / ".tools/conda/bin/docker-compose"
    commands = ("docker compose", "docker-compose", shlex.quote(str(fetched)))
    if command := next(filter(_is_compose_2, commands), None):
        return command
    pytest.skip("Docker Compose 2 or later is not installed; scripts/setup --dev fetches it")
