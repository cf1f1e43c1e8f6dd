"""Where the project and its store are."""

import os
from pathlib import Path

from replay_runner.base.errors import InputError

FILE_NAME = "replay.toml"
STORE_NAME = ".replay"
MARKS_FILE = "baselines.json"
"""In a store: what the user has accepted, retired and saved."""
SAVED_FOLDER = "replays"
SAVED_DETAILS = ".details.json"


def has_saved(root: Path) -> bool:
    """Whether a project's `replays/` is for saved baselines. It may have one for other things."""
    folder = root / SAVED_FOLDER
    if any(folder.glob(f"*{SAVED_DETAILS}")):
        return True
    attributes = folder / ".gitattributes"
    return attributes.is_file() and SAVED_DETAILS.encode() in attributes.read_bytes()


def find_root() -> Path:
    """The nearest folder with a replay.toml, a store or saved baselines, up to a repository's top."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise InputError("the current folder no longer exists. Change to your project.") from None
    for folder in (here, *here.parents):
        if folder != here and str(folder) in (os.path.expanduser("~"), "/tmp", "/"):
            break
        if (folder / FILE_NAME).exists() or (folder / STORE_NAME).is_dir() or has_saved(folder):
            return folder
        if (folder / ".git").exists():
            break
    return here


def root_in_a_clone(folder: Path) -> Path | None:
    """Returns the project's root as `find_root` does, for a copy that has no store."""
    above = (folder, *folder.parents)
    return next((f for f in above if (f / FILE_NAME).exists() or (f / ".git").exists()), None)


def store_path(root: Path) -> Path:
    return Path(os.path.expanduser(os.environ.get("REPLAY_STORE") or root / STORE_NAME)).resolve()
