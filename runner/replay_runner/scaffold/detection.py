"""What a project is made of, as its own files tell."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from replay_runner.errors import InputError

_PYTHON_ENTRIES = ("agent.py", "main.py", "app.py")
_NODE_ENTRIES = tuple(f"{name}.{kind}" for name in ("agent", "index") for kind in ("mjs", "js"))
_PYTHON, _NODE = "3.13", "22"
# Lines that refer to other files of the project.
_LOCAL_REQUIREMENT = re.compile(
    r"^\s*(-[ercf]|--(editable|requirement|constraint|find)|\.)|file:|\.whl", re.M
)


@dataclass(frozen=True)
class Python:
    version: str
    dependencies: Literal["", "requirements.txt", "pyproject.toml"]
    needs_sources: bool
    """Whether installing the dependencies takes more than that one file."""
    has_src_folder: bool


@dataclass(frozen=True)
class Node:
    version: str
    is_locked: bool


@dataclass(frozen=True)
class Found:
    name: str
    command: tuple[str, ...]
    python: Python | None
    node: Node | None


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    data = path.read_bytes()
    is_utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _document(path: Path, parse: Callable[[str], Any]) -> dict[str, Any] | None:
    try:
        return _table(parse(_text(path))) if path.is_file() else None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"cannot read {path}: {error}. Correct it, then run `replay init` again."
        ) from None


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _word(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""


def _python_version(root: Path, required: str) -> str:
    if pinned := re.search(r"\b3\.\d+", _text(root / ".python-version")):
        return pinned[0]
    least, most = 0, 99
    for sign, minor, patch in re.findall(r"(==|~=|<=|>=|<|>)\s*3\.(\d+)(\.[\d*]+)?", required):
        if sign in ("==", "~=", ">=", ">"):
            least = int(minor)
        if sign in ("==", "<=") or (sign == "~=" and patch):
            most = int(minor)
        elif sign == "<":
            most = int(minor) - (patch in ("", ".0"))
    return f"3.{min(max(int(_PYTHON[2:]), least), most)}"


def _python(root: Path, pyproject: dict[str, Any] | None) -> Python:
    project = _table(_table(pyproject).get("project"))
    version = _python_version(root, _word(project.get("requires-python")))
    has_src = any(root.glob("src/*/__init__.py"))
    if (root / "requirements.txt").is_file():
        is_local = bool(_LOCAL_REQUIREMENT.search(_text(root / "requirements.txt")))
        return Python(version, "requirements.txt", is_local, has_src)
    if "dependencies" in project:
        return Python(version, "pyproject.toml", False, has_src)
    if "dependencies" in str(project.get("dynamic")) or "poetry" in _table(
        _table(pyproject).get("tool")
    ):
        return Python(version, "pyproject.toml", True, has_src)
    return Python(version, "", False, has_src)


def _python_command(root: Path, project: dict[str, Any], python: str) -> tuple[str, ...]:
    if script := next((name for name in _PYTHON_ENTRIES if (root / name).is_file()), ""):
        return python, script
    for main in sorted([*root.glob("*/__main__.py"), *root.glob("src/*/__main__.py")]):
        if main.parent.name.isidentifier():
            return python, "-m", main.parent.name
    for target in _table(project.get("scripts")).values():
        if named := re.fullmatch(r"([\w.]+):(\w+)", _word(target)):
            # The image has the project's dependencies, and not its launchers.
            return python, "-c", f"import sys, {named[1]}; sys.exit({named[1]}.{named[2]}())"
    return ()


def _node_command(root: Path, package: dict[str, Any]) -> tuple[str, ...]:
    start = _word(_table(package.get("scripts")).get("start"))
    if re.fullmatch(r"node [\w ./=-]+", start):
        return tuple(shlex.split(start))
    if start:  # npm would otherwise ask its registry for updates, and that would be recorded
        return "npm", "start", "--silent", "--no-update-notifier"
    entries = (_word(package.get("main")), *_NODE_ENTRIES)
    return next((("node", name) for name in entries if (root / name).is_file()), ())


def detect(root: Path, python_program: str) -> Found:
    pyproject = _document(root / "pyproject.toml", tomllib.loads)
    package = _document(root / "package.json", json.loads)
    project = _table(_table(pyproject).get("project"))
    command = _python_command(root, project, python_program)
    is_python = command or pyproject is not None or (root / "requirements.txt").is_file()
    node = None
    if package is not None:
        pinned = re.match(r"v?(\d+)", _text(root / ".nvmrc") or _text(root / ".node-version"))
        node = Node(pinned[1] if pinned else _NODE, (root / "package-lock.json").is_file())
        command = command or _node_command(root, package)
    name = _word(project.get("name")) or _word(_table(package).get("name")) or _word(root.name)
    python = _python(root, pyproject) if is_python or not node else None
    return Found(name or "agent", command, python, node)
