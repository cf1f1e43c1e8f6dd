"""Mock images, made without pulling anything. A mock's container serves HTTP on `MOCK_PORT`."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

import docker
from packaging.requirements import Requirement

from replay_runner.workflows.mock_builder.folder import LIBRARIES

MOCK_PORT = 8000
_BASE = "replay-runner-test-python"
_UNUSED = re.compile(
    r"(^|/)(site-packages|tests?|idlelib|tkinter|turtledemo|ensurepip|pydoc_data|config-[^/]*)/"
    r"|\.opt-\d\.pyc$|/_(test|tkinter|cffi|curses)[^/]*\.so$"
)


def _distributions(names):
    for name in names:
        yield (found := metadata.distribution(name))
        needs = map(Requirement, found.requires or ())
        yield from _distributions(
            need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})
        )


def _python_files(libraries):
    """From a path in the image to the file on this machine."""
    python, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    inside = f"usr/local/{stdlib.relative_to(sys.base_prefix)}"
    files = {"usr/local/bin/python": python, "bin/sh": Path(shutil.which("sh"))}
    for folder, subfolders, names in stdlib.walk():
        subfolders[:] = [name for name in subfolders if not _UNUSED.search(f"{name}/")]
        files |= {f"{inside}/{(folder / n).relative_to(stdlib)}": folder / n for n in names}
    files = {name: path for name, path in files.items() if not _UNUSED.search(name)}
    for distribution in _distributions(libraries):
        for file in distribution.files:
            if ".." not in file.parts and not _UNUSED.search(str(file)):
                files[f"usr/local/packages/{file}"] = Path(file.locate())
    binaries = [python, files["bin/sh"], *(p for p in files.values() if p.suffix == ".so")]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", linked)):
        is_loader = Path(library).name.startswith("ld-")
        files[library[1:] if is_loader else f"usr/local/lib/{Path(library).name}"] = Path(library)
    return files, f"{inside}/site-packages"


def _import_python(client, tag, libraries):
    files, site_packages = _python_files(libraries)
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        with tarfile.open(archive.name, "w", dereference=True) as tar:
            for name, path in files.items():
                tar.add(path, name.replace("usr/local/packages", site_packages))
        settings = [
            "PATH=/usr/local/bin:/bin",
            "LD_LIBRARY_PATH=/usr/local/lib",
            "PYTHONHOME=/usr/local",
        ]
        changes = [f"ENV {setting}" for setting in settings]
        client.api.import_image_from_file(archive.name, _BASE, tag, changes=changes)


@functools.cache
def python_base_image(libraries=LIBRARIES):
    """This machine's Python and these libraries: no pip, and no runner. It is kept for reuse."""
    versions = sorted({f"{d.name} {d.version}" for d in _distributions(libraries)})
    recipe = repr((sys.version, versions, _UNUSED.pattern)).encode()
    tag = hashlib.sha256(recipe).hexdigest()[:12]
    with contextlib.closing(docker.from_env()) as client, open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other workers want the same image
        if not client.api.images(f"{_BASE}:{tag}"):
            _import_python(client, tag, libraries)
    return f"{_BASE}:{tag}"


@contextlib.contextmanager
def mock_image(project, *arguments):
    """Runs `replay mock build` with these trace ids and flags, and yields the image's name."""
    name = f"replay-runner-test-mock:{os.urandom(6).hex()}"
    project.cli("mock", "build", *arguments, "--tag", name, "--base-image", python_base_image())
    try:
        yield name
    finally:
        with contextlib.closing(docker.from_env()) as client:
            # The layers below it are the next build's cache.
            client.api.remove_image(name, force=True, noprune=True)


def remove_layers_above(image_id):
    """A build that fails leaves its first steps behind, and they keep their base from going."""
    with contextlib.closing(docker.from_env()) as client:
        for image in client.api.images(all=True):
            if image["ParentId"] == image_id:
                remove_layers_above(image["Id"])
                client.api.remove_image(image["Id"], noprune=True)
