"""Where the project and its store are."""

import os
from pathlib import Path

from replay_runner.base.errors import InputError

FILE_NAME = "replay.toml"
STORE_NAME = ".replay"


def find_root() -> Path:
    """The nearest folder with a replay.toml or a store, up to the top of a repository."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise InputError("the current folder no longer exists. Change to your project.") from None
    for folder in (here, *here.parents):
        if folder != here and str(folder) in (os.path.expanduser("~"), "/tmp", "/"):
            break
        if (folder / FILE_NAME).exists() or (folder / STORE_NAME).is_dir():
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
