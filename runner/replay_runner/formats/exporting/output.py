"""Writes an export whole or not at all, and for its owner alone."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replay_runner.base.errors import InputError


def _check_place(path: Path) -> None:
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "not a regular file"
        raise InputError(f"{path} is {what}. Give -o the name of a file.")


@contextlib.contextmanager
def staged(output: Path, store_root: Path) -> Iterator[Path]:
    """Yields a path with the output's name, in an empty folder.

    If the block ends well, that file and all that was written beside it are moved into place.
    """
    _check_place(output)
    output = Path(os.path.realpath(output))
    if output.is_relative_to(store_root):
        raise InputError(f"{output} is inside the store. Give -o a path outside {store_root}.")
    try:
        folder = tempfile.TemporaryDirectory(prefix=".replay-export-", dir=output.parent)
    except OSError as error:
        raise InputError(
            f"cannot write in {output.parent}: {error.strerror}. "
            "Give -o a path in a folder that exists and that you can write to."
        ) from None
    with folder as name:
        yield Path(name, output.name)
        _publish(Path(name), output)


def destination(path: Path) -> Path:
    """Returns where the path that `staged` gave will end up."""
    return path.parent.parent / path.name


def _publish(folder: Path, output: Path) -> None:
    made = {path: output.parent / path.relative_to(folder) for path in sorted(folder.rglob("*"))}
    # The named file goes last, so that it never stands without its fixtures.
    files = sorted(filter(Path.is_file, made), key=lambda path: made[path] == output)
    for path, place in made.items():
        is_wrong_type = place.exists() and place.is_dir() != path.is_dir()
        # Only the named file was offered for overwriting, or an earlier export of that name.
        is_strangers = place.is_file() and not output.exists()
        if is_wrong_type or (is_strangers and place.read_bytes() != path.read_bytes()):
            raise InputError(f"{place} is in the way of this export. Move it, or change -o.")
    for path in files:
        path.chmod(0o600)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    for path in filter(Path.is_dir, made):
        made[path].mkdir(mode=0o700, exist_ok=True)
    for path in files:
        path.replace(made[path])
