"""Builds the image of the proxy's container from this installation's own files."""

import functools
import hashlib
import io
import os
import platform
import sys
import tarfile
from importlib import metadata
from pathlib import Path

import replay_mocks
from replay_runner.sandbox.docker import DockerBackend
from replay_runner.sandbox.engine import build, explained
from replay_runner.sandbox.layout import BINARIES

BASE_VARIABLE = "REPLAY_BASE_IMAGE"
_NAME = "replay-runner-proxy"
_LIBRARIES = ("mitmproxy", "pydantic")
_RUNNER_FILES = (
    "__init__.py",
    "base/*.py",
    "base/transfer/*.py",
    "proxy/*.py",
    "sandbox/workspace/quota.py",
)
_MOCKS_FILES = ("*.py", "codecs/*.py", "mcp/*.py")
_NATIVE_SOURCES = ("build_hook.py", "*.h", "init/*", "preload/*")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@functools.cache
def build_context(*, with_binaries: bool) -> bytes:
    """Returns the build's tar, laid out as the repository is, where the build hook looks for its files."""
    runner = Path(__file__).parents[2]
    images = runner / "sandbox/images"
    images = images if images.is_dir() else runner.parents[1] / "images"
    places = [
        ("runner/replay_runner", runner, _RUNNER_FILES),
        ("runner/replay_mocks", Path(replay_mocks.__file__).parent, _MOCKS_FILES),
        ("runner/replay_runner/sandbox/bin", BINARIES, ("init", "preload.so"))
        if with_binaries
        else ("images", images, _NATIVE_SOURCES),
    ]
    files = {
        f"replay/{target}/{path.relative_to(folder)}": path.read_bytes()
        for target, folder, patterns in places
        for pattern in patterns
        for path in folder.glob(pattern)
    }
    pins = "".join(f"{name}=={metadata.version(name)}\n" for name in _LIBRARIES)
    files["requirements.txt"] = pins.encode()
    files["Dockerfile"] = (images / "proxy/Dockerfile").read_bytes()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def proxy_image(engine: DockerBackend) -> str:
    """Returns the name of the proxy's image, building it if the engine lacks it."""
    arguments = {}
    if base := os.environ.get(BASE_VARIABLE):
        arguments["BASE_IMAGE"] = DockerBackend.find_image(engine, base).digest
    with explained("look up the proxy's image"):
        fits = engine.api.version()["Arch"] == _ARCHITECTURES.get(platform.machine())
        context = build_context(with_binaries=fits and (BINARIES / "init").exists())
        name = f"{_NAME}:{hashlib.sha256(context + repr(arguments).encode()).hexdigest()[:12]}"
        if engine.has_image(name):
            return name
    print(f"replay: building {name} on the engine, which is needed once", file=sys.stderr)
    remedy = (
        f"On an engine with no network, set {BASE_VARIABLE} to an image with sh, Python 3.13, "
        "mitmproxy 12.2 and pydantic."
    )
    files = io.BytesIO(context)
    build(engine.api, name, remedy, fileobj=files, custom_context=True, buildargs=arguments)
    return name
