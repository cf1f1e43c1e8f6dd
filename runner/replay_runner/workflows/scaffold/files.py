"""The text of the files that `replay init` writes."""

import json
import re
from collections.abc import Iterator

from replay_runner.base.locations import FILE_NAME
from replay_runner.workflows.scaffold.detection import EVERYTHING, Found, Node, Python

_LIST_DEPENDENCIES = (
    """print(*tomllib.load(open("pyproject.toml", "rb"))["project"]"""
    """["dependencies"], sep="\\n")"""
)
_PIP = "python -m pip install --no-cache-dir"
_INSTALL_WITH_POETRY = (
    "python -m venv /tmp/poetry",
    f"/tmp/poetry/bin/{_PIP} poetry",
    "python -m venv /opt/venv",
    "VIRTUAL_ENV=/opt/venv /tmp/poetry/bin/poetry install --no-root --only main --no-cache",
    "rm -r /tmp/poetry",
)
_NOT_FOR_THE_ENGINE = (".replay", ".git", "**/.env*", "**/.venv", "**/venv", "**/node_modules")


def image_name(found: Found) -> str:
    return "-".join([*re.findall(r"[a-z0-9]+", found.name.lower()[:60]), "sandbox"])


def texts(found: Found, *, needs_image: bool) -> dict[str, str]:
    logins = (".npmrc",) if found.node and found.node.has_login else ()
    files = {
        FILE_NAME: _settings(found, needs_image),
        "Dockerfile": _dockerfile(found),
        ".dockerignore": (*_NOT_FOR_THE_ENGINE, *logins),
    }
    return {name: "".join(f"{line}\n" for line in lines) for name, lines in files.items()}


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _settings(found: Found, needs_image: bool) -> Iterator[str]:
    yield from ("[agent]", f"name = {_quoted(found.name)}")
    yield f"command = {_quoted(found.command)}" if found.command else '# command = ["./agent"]'
    yield from ("", "[sandbox]", f"# Build it with: docker build -t {image_name(found)} .")
    if not needs_image:
        yield "# With no image, the agent runs on this machine's own interpreter and libraries."
    yield f"{'' if needs_image else '# '}image = {_quoted(image_name(found))}"


def _dockerfile(found: Found) -> Iterator[str]:
    python, node = found.python, found.node
    node_image = f"node:{node.version}-slim" if node else ""
    yield "# The agent's runtime and dependencies. Its code comes from the project, at each run."
    yield f"ARG BASE_IMAGE={f'python:{python.version}-slim' if python else node_image}"
    yield from ("FROM ${BASE_IMAGE}", "WORKDIR /opt/agent")
    if python:
        yield from _python_steps(python)
    if python and node:
        yield f"COPY --from={node_image} /usr/local /usr/local"
    if node:
        yield from _node_steps(node)


def _run(*commands: str) -> str:
    return "RUN " + " \\\n    && ".join(commands)


def _python_steps(python: Python) -> Iterator[str]:
    if python.files:
        yield f"COPY {' '.join(python.files)} ./"
    match python.installer:
        case "requirements":
            yield _run(f"{_PIP} -r requirements.txt")
        case "poetry":
            yield from (_run(*_INSTALL_WITH_POETRY), "ENV PATH=/opt/venv/bin:$PATH")
        case "build":
            yield _run(f"{_PIP} .")
        case "listed":
            reader = "tomllib" if int(python.version[2:]) >= 11 else "pip._vendor.tomli as tomllib"
            listing = f"python -c 'import {reader}; {_LIST_DEPENDENCIES}' > requirements.txt"
            yield _run(listing, f"{_PIP} -r requirements.txt")
    if python.has_src_folder or python.files == EVERYTHING:
        yield "# The project's code goes before any copy of it that was installed above."
        yield f"ENV PYTHONPATH={'src' if python.has_src_folder else '.'}"


def _node_steps(node: Node) -> Iterator[str]:
    if node.has_login:
        yield "# .npmrc holds a credential, so it is left out. Mount it as a build secret if needed."
    if node.files == EVERYTHING:
        yield "# Installing takes the project's files. Build again when a local package changes."
    yield f"COPY {' '.join(node.files)} ./"
    yield "# Node looks for modules in every folder above the project, and so finds /node_modules."
    yield "# The project's own node_modules comes first: delete it if it was built for macOS."
    yield _run(f"npm {'ci' if node.is_locked else 'install'}", "ln -s /opt/agent/node_modules /")
    yield "ENV PATH=/node_modules/.bin:$PATH"
