"""Tells the agent's own code from its libraries."""

_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3")


def is_own(file: str, workspace: str) -> bool:
    """Whether a code object's file is the agent's own. images/init/frames.c has the same rule."""
    inside = file[len(workspace) :]
    return (
        file.startswith(workspace + "/")
        and not any(part in inside for part in _INSTALLED)
        and not inside.endswith("/replay_hooks.py")
    )
