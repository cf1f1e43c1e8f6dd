"""Finds the interpreters and libraries on this machine that a command needs."""

import contextlib
import glob
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from replay_runner.sandbox.layout import SYSTEM_FOLDERS

_PREFIX_MARKS = ("pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "lib/node_modules")
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/var", "/run", "/etc", "/opt", "/mnt", "/srv", "/home")
_MAX_LINKS = 16
_INTERPRETER = re.compile(rb"#![ \t]*(/[^\s\0]+)|\x7fELF.*?\0(/[!-~]*/ld-[!-~]+)\0", re.DOTALL)
_LAUNCHERS = re.compile(
    r"python[\d.]*|node|bun|deno|ruby|perl|php|java|(ba|da|z)?sh|env|make|go|cargo"
    r"|uvx?|pipx|poetry|pytest|np[mx]|pnpm|yarn"
)


def is_runtime_folder(path: str) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return path.endswith("/node_modules") or any(os.path.exists(f"{path}/{m}") for m in marks)


def is_installation(folder: Path) -> bool:
    """Whether the folder holds installed programs or libraries, and nothing of the user's own."""
    is_marked = folder.name in ("node_modules", "site-packages", "dist-packages") or any(
        any(folder.glob(mark)) for mark in _PREFIX_MARKS
    )
    return is_marked and not is_too_wide(folder)


def is_too_wide(path: Path) -> bool:
    """Whether mounting this would show the agent more than a runtime."""
    home = Path.home()
    is_personal = home.is_relative_to(path) or path in (home / ".local", home / ".config")
    return is_personal or str(path) in _SHARED_FOLDERS or path.parts[1:2] in (("proc",), ("dev",))


def _site_folders(prefix: Path) -> list[Path]:
    return sorted(prefix.glob("lib/python3*/site-packages"))


def editable_sources(site: Path) -> Iterator[Path]:
    for listing in site.glob("*.pth"):
        with contextlib.suppress(OSError, ValueError):
            yield from (Path(line) for line in listing.read_text().splitlines() if line[:1] == "/")
    for finder in site.glob("__editable___*_finder.py"):
        with contextlib.suppress(OSError, ValueError):
            line = next((s for s in finder.read_text().splitlines() if s.startswith("MAPPING")), "")
            yield from (Path(word) for word in line.split("'") if word[:1] == "/")


def _prefix_needs(prefix: Path, depth: int) -> Iterator[Path]:
    yield prefix
    for site in _site_folders(prefix):
        yield from editable_sources(site)
    if (prefix / "pyvenv.cfg").exists() and (prefix / "bin/python").is_symlink():
        python = prefix / "bin/python"
        while python.is_symlink() and python.parent == prefix / "bin" and depth < _MAX_LINKS:
            python, depth = _link_target(python), depth + 1
        yield from _program_needs(python, depth)


def _link_target(link: Path) -> Path:
    return Path(os.path.normpath(link.parent / link.readlink()))


def _folder_needs(folder: Path, depth: int = 0) -> Iterator[Path]:
    """Yields the paths that a folder of programs needs."""
    prefix = folder.parent
    if folder.name == "shims":  # pyenv, asdf and mise dispatch to versions kept beside them
        yield prefix
    elif folder.name == "bin" and any(any(prefix.glob(mark)) for mark in _PREFIX_MARKS):
        yield from _prefix_needs(prefix, depth)


def _program_needs(program: Path, depth: int = 0) -> Iterator[Path]:
    if depth >= _MAX_LINKS or not program.is_file():
        return
    yield program
    yield from _folder_needs(program.parent, depth + 1)
    if program.is_symlink():
        yield from _program_needs(_link_target(program), depth + 1)
        return
    if "node_modules" in program.parts:
        yield Path(*program.parts[: program.parts.index("node_modules") + 1])
    if interpreter := interpreter_of(program):
        yield from _program_needs(Path(interpreter), depth + 1)


def interpreter_of(program: Path | str) -> str:
    """Returns the absolute path in a script's first line, or of a program's loader, or ""."""
    with contextlib.suppress(OSError), open(program, "rb") as file:
        found = _INTERPRETER.match(file.read(4096))
        return os.fsdecode(found[1] or found[2]) if found else ""
    return ""


def _needs(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Path]:
    search_path = environment.get("PATH", os.defpath)
    if found := shutil.which(command[0], path=search_path):
        yield from _program_needs(Path(os.path.abspath(found)))
    for word in command[1:]:
        if word[:1] == "/" and os.path.isfile(word) and os.access(word, os.X_OK):
            yield from _program_needs(Path(os.path.normpath(word)))
    if len(command) > 1 and os.path.isfile(command[1]):
        yield Path(os.path.abspath(command[1]))  # a script that lives outside the project
    for folder in map(Path, search_path.split(":")):
        if folder.is_absolute() and not _is_system(folder) and folder.is_dir():
            yield folder
            yield from _folder_needs(folder)
            if folder == Path.home() / ".local/bin":  # where pipx and uv put links to their tools
                for program in folder.iterdir():
                    yield from _program_needs(program)
    for name in ("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "PLAYWRIGHT_BROWSERS_PATH"):
        yield from (Path(p) for p in environment.get(name, "").split(":") if p[:1] == "/")
    yield from _site_folders(Path.home() / ".local")


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in SYSTEM_FOLDERS)


def outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths), key=lambda path: path.parts):
        if not kept or not path.is_relative_to(kept[-1]):
            kept.append(path)
    return kept


def find(
    command: Sequence[str], environment: Mapping[str, str], workspace: Path, inside: Iterable[Path]
) -> list[Path]:
    """Host paths to mount. `inside` are the workspace's own runtime folders."""
    needs = [*_needs(command, environment), *(p for f in inside for p in _prefix_needs(f, 0))]
    return _mountable(needs, workspace)


def beneath(environment: Path, workspace: Path) -> list[Path]:
    """The interpreter and the editable packages that a virtual environment stands on."""
    return _mountable(_prefix_needs(environment, 0), workspace)


def _mountable(needs: Iterable[Path], workspace: Path) -> list[Path]:
    spelled = (Path(os.path.normpath(path)) for path in needs if path.exists())
    return outermost(
        place
        for path in spelled
        for place in (path, path.resolve())
        if not (_is_system(place) or is_too_wide(place) or place.is_relative_to(workspace))
        and not (workspace.is_relative_to(place) and not is_runtime_folder(str(place)))
    )


def _behind_shim(program: Path, environment: Mapping[str, str]) -> Path:
    """The program that pyenv would choose."""
    if program.parent.name != "shims":
        return program
    root = program.parent.parent
    choices = [
        *(folder / ".python-version" for folder in (Path.cwd(), *Path.cwd().parents)),
        root / "version",
    ]
    chosen = environment.get("PYENV_VERSION") or next(
        (c.read_text() for c in choices if c.is_file()), ""
    )
    version = next(iter(chosen.replace(":", " ").split()), "")
    found = sorted(root.glob(f"versions/{glob.escape(version)}*/bin/{glob.escape(program.name)}"))
    return found[-1] if version and found else program


def python_sites(command: Sequence[str], environment: Mapping[str, str]) -> list[Path]:
    """The site-packages of the Python that the command runs, or else of the one on its PATH."""
    for name in (command[0], "python3"):
        if found := shutil.which(name, path=environment.get("PATH", os.defpath)):
            for prefix in _program_needs(_behind_shim(Path(os.path.abspath(found)), environment)):
                if prefix.is_dir() and (sites := _site_folders(prefix)):
                    return sites
    return []


def installed_as(command: Sequence[str], environment: Mapping[str, str], workspace: Path) -> str:
    """Returns the name of an agent that runs none of the project's code as its own, or ""."""
    found = shutil.which(command[0], path=environment.get("PATH", os.defpath))
    if not found or _LAUNCHERS.fullmatch(name := os.path.basename(found)):
        return ""
    program = Path(found).resolve()
    is_installed = not program.is_relative_to(workspace) or any(
        is_runtime_folder(str(folder)) for folder in program.parents
    )
    needs = _program_needs(Path(os.path.abspath(found)))
    sites = [site for prefix in needs if prefix.is_dir() for site in _site_folders(prefix)]
    editable = [source for site in sites for source in editable_sources(site)]
    with contextlib.suppress(OSError), program.open("rb") as file:
        start = file.read(4096)
        is_packaged = start.startswith(b"\x7fELF") or any(map(is_installation, program.parents))
        entry = re.findall(rb"from (\w+)[\w.]* import", start)[-1:]
        is_copied = any((site / os.fsdecode(module)).is_dir() for site in sites for module in entry)
        is_editable = (editable and not is_copied) or any(
            source.is_relative_to(workspace) for source in editable
        )
        return name if is_installed and is_packaged and not is_editable else ""
    return ""


def packages(sites: Iterable[Path], workspace: Path) -> dict[str, str]:
    versions = {}
    for site in sites:
        for info in site.glob("*.dist-info"):
            name, _, version = info.stem.partition("-")
            versions[name.lower().replace("_", "-")] = version
    with contextlib.suppress(OSError, ValueError, KeyError, AttributeError):
        lock = json.loads((workspace / "node_modules/.package-lock.json").read_bytes())
        for path, package in lock["packages"].items():
            versions[f"npm:{path.removeprefix('node_modules/')}"] = str(package.get("version", ""))
    return dict(sorted(versions.items()))
