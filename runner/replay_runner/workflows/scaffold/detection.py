"""What a project is made of, as its own files tell."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from replay_runner.base.errors import InputError
from replay_runner.base.loose_json import mapping

_PYTHON_ENTRIES = ("agent.py", "main.py", "app.py")
_NODE_ENTRIES = tuple(f"{name}.{kind}" for name in ("agent", "index") for kind in ("mjs", "js"))
_PYTHON, _NODE = "3.13", "22"
# Lines that refer to other files of the project.
_LOCAL_REQUIREMENT = re.compile(
    r"^\s*(-[ercf]|--(editable|requirement|constraint|find)|\.)|file:|\.whl", re.M
)
_LOCAL_PACKAGE = ("file:", "link:", ".", "/")
_NPM_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")
# npm runs these scripts of the project's own while it installs.
_NPM_SCRIPTS = {
    "preinstall", "install", "postinstall", "prepublish", "preprepare", "prepare", "postprepare",
}  # fmt: skip
EVERYTHING = (".",)


@dataclass(frozen=True)
class Python:
    version: str
    installer: Literal["", "requirements", "poetry", "listed", "build"]
    """`listed` dependencies stand in pyproject.toml; others only a `build` of the project tells."""
    files: tuple[str, ...]
    """What installing the dependencies takes."""
    has_src_folder: bool


@dataclass(frozen=True)
class Node:
    version: str
    is_locked: bool
    files: tuple[str, ...]
    has_login: bool
    """Whether .npmrc holds a credential, which must stay out of the image."""


@dataclass(frozen=True)
class Found:
    name: str
    command: tuple[str, ...]
    python: Python | None
    node: Node | None


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig") if path.is_file() else ""
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def _document(path: Path, parse: Callable[[str], Any]) -> dict[str, Any] | None:
    try:
        return mapping(parse(_text(path))) if path.is_file() else None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"cannot read {path}: {error}. Correct it, then run `replay init` again."
        ) from None


def _word(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""


def _present(root: Path, *names: str) -> tuple[str, ...]:
    return tuple(name for name in names if (root / name).is_file())


def _python_version(root: Path, required: str) -> str:
    if pinned := re.search(r"\b3\.\d+", _text(root / ".python-version")):
        return pinned[0]
    least, most = 0, 99
    for sign, minor, patch in re.findall(r"(==|~=|<=|>=|[<>^~]|^)\s*3\.(\d+)(\.[\d*]+)?", required):
        sign = "==" if sign in ("~", "") else sign  # Poetry's ways to name one minor version
        if sign in ("==", "~=", ">=", ">", "^"):
            least = int(minor)
        if sign in ("==", "<=") or (sign == "~=" and patch):
            most = int(minor)
        elif sign == "<":
            most = int(minor) - (patch in ("", ".0"))
    return f"3.{min(max(int(_PYTHON[2:]), least), most)}"


def _python(root: Path, project: dict[str, Any], poetry: dict[str, Any]) -> Python:
    needs = mapping(poetry.get("dependencies"))
    version = _python_version(root, _word(project.get("requires-python") or needs.get("python")))
    has_src = any(root.glob("src/*/__init__.py"))
    if files := _present(root, "requirements.txt"):
        is_local = _LOCAL_REQUIREMENT.search(_text(root / "requirements.txt"))
        return Python(version, "requirements", EVERYTHING if is_local else files, has_src)
    files = _present(root, "pyproject.toml", "poetry.lock")
    if poetry or len(files) == 2:
        has_paths = any("path" in mapping(need) for need in needs.values())
        return Python(version, "poetry", EVERYTHING if has_paths else files, has_src)
    if "dependencies" in project:
        return Python(version, "listed", files, has_src)
    if "dependencies" in str(project.get("dynamic")):
        return Python(version, "build", EVERYTHING, has_src)
    return Python(version, "", (), has_src)


def _node(root: Path, package: dict[str, Any]) -> Node:
    pinned = re.match(r"v?(\d+)", _text(root / ".nvmrc") or _text(root / ".node-version"))
    has_login = bool(re.search(r"_auth|_password|://\S+@", _text(root / ".npmrc")))
    files = _present(root, "package.json", *_NPM_LOCKS, "yarn.lock")
    files += () if has_login else _present(root, ".npmrc")
    needs = mapping(package.get("dependencies")) | mapping(package.get("devDependencies"))
    if (
        package.get("workspaces")
        or _NPM_SCRIPTS & mapping(package.get("scripts")).keys()
        or any(_word(need).startswith(_LOCAL_PACKAGE) for need in needs.values())
    ):
        files = EVERYTHING
    return Node(pinned[1] if pinned else _NODE, bool(_present(root, *_NPM_LOCKS)), files, has_login)


def _python_command(root: Path, scripts: dict[str, Any], python: str) -> tuple[str, ...]:
    if entries := _present(root, *_PYTHON_ENTRIES):
        return python, entries[0]
    for main in sorted([*root.glob("*/__main__.py"), *root.glob("src/*/__main__.py")]):
        if main.parent.name.isidentifier():
            return python, "-m", main.parent.name
    for target in scripts.values():
        if named := re.fullmatch(r"([\w.]+):(\w+)", _word(target)):
            # The image has the project's dependencies, and not its launchers.
            return python, "-c", f"import sys, {named[1]}; sys.exit({named[1]}.{named[2]}())"
    return ()


def _node_command(root: Path, package: dict[str, Any]) -> tuple[str, ...]:
    start = _word(mapping(package.get("scripts")).get("start"))
    if re.fullmatch(r"node [\w ./=-]+", start):
        return tuple(shlex.split(start))
    if start:  # npm would otherwise ask its registry for updates, and that would be recorded
        return "npm", "start", "--silent", "--no-update-notifier"
    entries = (_word(package.get("main")), *_NODE_ENTRIES)
    return next((("node", name) for name in entries if (root / name).is_file()), ())


def detect(root: Path, python_program: str) -> Found:
    pyproject = mapping(_document(root / "pyproject.toml", tomllib.loads))
    project = mapping(pyproject.get("project"))
    poetry = mapping(mapping(pyproject.get("tool")).get("poetry"))
    package = _document(root / "package.json", json.loads)
    about = poetry | project
    name = _word(about.get("name")) or _word(mapping(package).get("name")) or _word(root.name)
    command = _python_command(root, mapping(about.get("scripts")), python_program)
    is_python = command or package is None or _present(root, "pyproject.toml", "requirements.txt")
    python, node = _python(root, project, poetry) if is_python else None, None
    if package is not None:
        node, command = _node(root, package), command or _node_command(root, package)
    return Found(name or "agent", command, python, node)
