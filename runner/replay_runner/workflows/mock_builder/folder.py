"""Writes the folder from which a mock's image is built."""

import re
import shutil
from importlib import metadata
from pathlib import Path

import replay_mocks
from replay_mocks.server import override_file
from replay_mocks.server.data import MockData
from replay_runner.base.errors import InputError

LIBRARIES = ("brotli", "click", "h11", "pydantic", "uvicorn", "wsproto", "zstandard")
_DATA, _OVERRIDES, _CODE = "mock.json", "overrides.toml", "replay_mocks"
_IMAGE_NAME = re.compile(r"[a-z0-9][a-z0-9._:/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)


def short_name(server: str) -> str:
    """The server's name as one that Docker and file systems take."""
    return re.sub(r"[^a-z0-9]+", "-", server.lower())[:60].strip("-") or "server"


def _template(name: str) -> str:
    installed = Path(__file__).with_name("image_files")
    folder = installed if installed.is_dir() else Path(__file__).parents[4] / "images/mock"
    return (folder / name).read_text()


def write(data: MockData, folder: Path, tag: str, base_image: str, overrides: Path | None) -> bool:
    """Returns whether the mock has overrides. Without a new file, the folder's own is kept."""
    for flag, name in (("--tag", tag), ("--base-image", base_image)):
        if not _IMAGE_NAME.fullmatch(name):
            raise InputError(f"{flag} {name!r} is not an image name. Use a form like shop-mock:1.")
    is_ours = (folder / _DATA).is_file() and (folder / _CODE).is_dir()
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} exists and holds no mock. Choose a new or empty folder with -o."
        )
    if overrides is None and (folder / _OVERRIDES).exists():
        overrides = folder / _OVERRIDES
    rules = override_file.load(overrides, data)

    compose = _template("compose.yaml").replace("@TAG@", tag).replace("@BASE_IMAGE@", base_image)
    source = Path(replay_mocks.__file__).parent
    files = {
        _DATA: data.text().encode(),
        **{f"{_CODE}/{p.relative_to(source)}": p.read_bytes() for p in source.rglob("*.py")},
        _OVERRIDES: overrides.read_bytes() if overrides else _template(_OVERRIDES).encode(),
        "Dockerfile": _template("Dockerfile").encode(),
        "compose.yaml": compose.encode(),
        "requirements.txt": "".join(f"{n}=={metadata.version(n)}\n" for n in LIBRARIES).encode(),
    }
    if is_ours:
        shutil.rmtree(folder / _CODE)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        # The image keeps these modes, and its user owns nothing.
        path.chmod(0o644)
        if path.parent != folder:
            path.parent.chmod(0o755)
    return bool(rules.mcp or rules.http)
