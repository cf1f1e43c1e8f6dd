"""Tells the agent's own code from its libraries."""

import os

_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3")


def _is_installed(file: str) -> bool:
    return any(part in file for part in _INSTALLED) or file.endswith("/replay_hooks.py")


def own_path(file: str, workspace: str) -> str:
    """Returns the path in the project of a code object's file, or "" if it is not the agent's own.

    images/init/python_memory.c has the same rule.
    """
    if file.startswith("/") and not (file.startswith(workspace + "/") or _is_installed(file)):
        file = os.path.realpath(file)
    is_inside = file.startswith(workspace + "/") and not _is_installed(file[len(workspace) :])
    return file if is_inside else ""


def is_own(file: str, workspace: str) -> bool:
    return bool(own_path(file, workspace))
