"""Fits a trace that has no code to a clone at another path, with its interpreter somewhere else."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from replay_runner.engine import environment
from replay_runner.sandbox import runtime
from replay_runner.trace.events import Run


def _in_workspace(run: Run, variable: str) -> list[Path]:
    """Returns the entries of a recorded search path that were the project's own, relative to it."""
    entries = filter(None, run.environment.get(variable, "").split(":"))
    places = (Path(os.path.normpath(Path(run.cwd, entry))) for entry in entries)
    return [p.relative_to(run.workspace) for p in places if p.is_relative_to(run.workspace)]


def variables_here(run: Run, root: Path) -> dict[str, str]:
    """Returns the caller's variables, with the project's own folders first in PATH."""
    own = [str(root / entry) for entry in _in_workspace(run, "PATH") if (root / entry).is_dir()]
    return {**os.environ, "PATH": ":".join([*own, os.environ.get("PATH", os.defpath)])}


def portable_command(run: Run, root: Path) -> tuple[str, ...]:
    """Returns the command with its program to be found on PATH, or () if it can stay as recorded."""
    if run.image_digest or not run.command or "/" not in run.command[0]:
        return ()
    program = Path(os.path.normpath(Path(run.cwd, run.command[0])))
    if (
        program.is_relative_to(run.workspace)
        and (root / program.relative_to(run.workspace)).exists()
    ):
        return ()
    return program.name, *run.command[1:]


def with_own_paths(run: Run, variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables with search paths that lead to where the sandbox shows the clone."""
    found = dict(variables)
    for name in environment.HOST_RUNTIME - {"VIRTUAL_ENV", "PYTHONHOME"}:
        own = [str(run.workspace / entry) for entry in _in_workspace(run, name)]
        if entries := [*own, *(found[name].split(":") if found.get(name) else ())]:
            found[name] = ":".join(dict.fromkeys(entries))
    return found


def editable_installs(
    run: Run, root: Path, command: Sequence[str], caller: Mapping[str, str]
) -> list[Path]:
    """Returns the folders of a moved clone that an editable install names by the clone's own path."""
    if root == Path(run.workspace):
        return []
    sites = runtime.python_sites(command, caller)
    editable = (source for site in sites for source in runtime.editable_sources(site))
    return [source for source in editable if source.is_relative_to(root)]
