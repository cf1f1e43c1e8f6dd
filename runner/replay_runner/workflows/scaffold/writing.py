"""Puts the files in place, and says what to do next."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from replay_runner.base.errors import InputError, MachineError
from replay_runner.base.locations import FILE_NAME, find_root
from replay_runner.sandbox import backends
from replay_runner.workflows.scaffold import files
from replay_runner.workflows.scaffold.detection import detect


def _needs_image() -> bool:
    try:
        backend = backends.choose("auto", needs_image=False)
    except MachineError:
        return sys.platform != "linux"
    backend.stop()
    return bool(backend.bridge)


def _create(path: Path, text: str) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Run this in your project's own folder."
        ) from None
    return True


def initialise(root: Path) -> Iterator[str]:
    """Yields what it has to tell. No file that exists is changed."""
    outer, needs_image = find_root(), _needs_image()
    found = detect(root, "python" if needs_image or shutil.which("python") else "python3")
    texts = files.texts(found, needs_image=needs_image)
    if os.path.lexists(root / "Dockerfile"):  # its build may need what ours leaves out
        del texts[".dockerignore"]
    written = [name for name, text in texts.items() if _create(root / name, text)]
    for name in texts:
        yield f"wrote {name}" if name in written else f"kept {name}, which exists"
    if FILE_NAME in written:
        if outer in root.parents:
            yield (
                f"Commands run here no longer see the settings and traces of {outer}. "
                "If you meant that project, delete the new files."
            )
        yield "Next:"
        if needs_image:
            yield f"  docker build -t {files.image_name(found)} ."
        yield "  replay record" + ("" if found.command else " -- COMMAND")
