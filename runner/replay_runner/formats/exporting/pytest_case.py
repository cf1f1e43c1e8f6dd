"""A pytest test for a trace, with its fixture."""

import os
from collections.abc import Iterator
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.base.locations import root_in_a_clone
from replay_runner.engine import foreign, trust
from replay_runner.formats.exporting import fixture
from replay_runner.formats.exporting.faults_seen import (
    duplicated_writes,
    name_of_the_next,
    unapproved_tools,
)
from replay_runner.formats.exporting.output import destination
from replay_runner.formats.exporting.python_source import check_name, identifier, literal
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store

_HEAD = '''"""Replays a recorded run on the working tree, in a sandbox with no network.

Written by `replay export`, and yours to edit. It needs replay-hooks installed beside pytest, and
the `replay` program.
"""
'''


def _check(trace: Trace, project: Project) -> None:
    trust.require(trace)
    if reason := foreign.why_only_viewed(trace):
        raise InputError(f"no test can replay trace {trace.id}: {reason}. Record the run.")
    if not trace.complete:
        raise InputError(
            f"trace {trace.id} is incomplete, so no test could pass on it. Record the run again."
        )
    if trace.run.source and not project.config.agent.command:
        raise InputError(
            f"trace {trace.id} came from outside ({trace.run.source}), so it has no command. "
            "Set `command` under [agent] in replay.toml, and export it again."
        )


def _way_to_project(root: Path, folder: Path) -> str:
    """Returns the path from a folder to the project's root, or "" where a fresh clone will show it."""
    return "" if root_in_a_clone(folder) == root else os.path.relpath(root, folder)


def _properties(trace: Trace) -> list[str]:
    lines = []
    for duplicate in duplicated_writes(trace):
        lines += [
            f"# The recording repeats this write, at steps {', '.join(map(str, duplicate.steps))}.",
            f"run.assert_writes({literal(duplicate.name)}, {duplicate.intended})",
        ]
    for name in unapproved_tools(trace):
        lines += [
            "# The recording runs this tool without its approval.",
            f"run.assert_approved({literal(name)})",
        ]
    return lines


def _until(trace: Trace) -> str:
    """Names what a fixed agent goes on to, past a minimized trace's end."""
    original = trace.folder.parent / trace.run.parent
    is_stored = Store.is_valid_id(trace.run.parent) and original.is_dir()
    if is_stored and (name := name_of_the_next(trace, Trace(original))):
        return name
    raise InputError(
        f"trace {trace.id} ends at its failure, and the store does not show what a fixed agent "
        f"would do next. Export the whole run, {trace.run.parent}."
    )


def write(
    trace: Trace, path: Path, *, with_seed: bool, with_git_objects: bool = False
) -> Iterator[str]:
    project = Project.find()
    check_name(path)
    _check(trace, project)
    checks = _properties(trace)
    ends_early = trace.exit and trace.exit.stopped_by == "end"
    until = _until(trace) if checks and ends_early else ""
    bundle = path.with_suffix(".bundle")
    yield from fixture.write(trace, bundle, with_seed=with_seed, with_git_objects=with_git_objects)
    arguments = literal(bundle.name)
    if way := _way_to_project(project.root, destination(path).parent):
        arguments += f", project={literal(way)}"
    if until:
        arguments += f", until={literal(until)}"
    if checks:
        claim, checks = "is_fixed", [*checks, "run.assert_no_new_writes()"]
        faults = [f"repeats {duplicate.name}" for duplicate in duplicated_writes(trace)]
        faults += [f"runs {name} without its approval" for name in unapproved_tools(trace)]
        yield f"the run {' and '.join(faults)}, so the test fails until that is fixed"
    else:
        claim, checks = "is_reproduced", ["run.assert_reproduced()"]
        if trace.exit and trace.exit.status:
            hint = "# The recorded run failed. To test a fix, assert `run.assert_exit_status(0)` instead."
            checks.insert(0, hint)
    body = "".join(f"    {line}\n" for line in (f"run = replay({arguments})", *checks))
    source = f"{_HEAD}\n\ndef test_{identifier(trace.id)}_{claim}(replay):\n{body}"
    path.write_text(source, encoding="utf-8")
