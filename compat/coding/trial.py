"""Records one coding agent, replays it with the model stopped, then makes changes that must show."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compat.coding import job, staging
from compat.coding.agents import Agent
from compat.running import PASSES, Document, Miss, Result, describe, replay_report
from tests.support import coding
from tests.support.project import Project


@dataclass(frozen=True)
class Change:
    name: str
    old: str
    new: str
    shows_in: Callable[[Document], bool]
    """Whether a divergence is this change's own effect. `git status` alone would list any edit."""
    path: str = ""
    """By default, the agent's instructions."""
    must_be_first: bool = False


def _is_the_word(found: Document) -> bool:
    return "careful" in str(found["recorded"]) and "careless" in str(found["replayed"])


def _is_the_failed_test(found: Document) -> bool:
    is_the_command = found["cause"].startswith("command") and job.RUN_TESTS in found["subject"]
    return is_the_command or (
        "passed" in str(found["recorded"]) and "FAIL" in str(found["replayed"])
    )


def _is_the_branch(found: Document) -> bool:
    return found["kind"] == "missing" and "refs/heads/main" in found["subject"] + found["path"]


CHANGES = (
    Change("one-word change", "careful", "careless", _is_the_word, must_be_first=True),
    Change("broken test", "== 119", "== 120", _is_the_failed_test, job.TEST),
    Change("dropped commit", "exit 0", "exit 1", _is_the_branch, job.HOOK),
)


def _record(agent: Agent, project: Project) -> None:
    done = project.record(*agent.command, status=None)
    if undone := f"exit status {done.returncode}" if done.returncode else job.left_undone(project):
        raise Miss(f"{undone}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
    events = project.show()["events"]
    for what, kind, text in (
        ("a model call", "llm", ""),
        ("the edit", "file", job.SOURCE),
        ("the test run", "command", job.RUN_TESTS),
        ("the commit", "git", "refs/heads/main"),
    ):
        if not any(event["kind"] == kind and text in json.dumps(event) for event in events):
            raise Miss(f"the trace lacks {what}")
    last_call = [event["step"] for event in events if event["kind"] == "llm"][-1]
    if agent.has_tools and job.FOUND not in json.dumps(project.show(step=last_call)):
        raise Miss("the model was not told what the search found")


def _reproduce_from_the_working_tree(project: Project) -> None:
    """Without this, a change's divergence would prove nothing."""
    report = replay_report(project, "--code", "current")
    if report["verdict"] not in PASSES:
        raise Miss(describe(report))


def _locate(agent: Agent, project: Project, change: Change) -> str:
    path = change.path or agent.instructions_file
    project.edit(path, change.old, change.new)
    try:
        report = replay_report(project, "--code", "current")
    finally:
        project.edit(path, change.new, change.old)
    candidates = report["divergences"][: 1 if change.must_be_first else None]
    if not (found := next(filter(change.shows_in, candidates), None)):
        raise Miss(
            f"it is not {'first' if change.must_be_first else 'named'} in {describe(report)}"
        )
    return f"step {found['step']}, `{found['path'] or found['subject']}`"


def run(
    agent: Agent, path: str, folder: Path, backend: str, replays: int, *, in_a_clone: bool
) -> Result:
    result = Result()
    with staging.staged(agent, path, folder, backend) as project:
        start = coding.run(project, "git", "rev-parse", "HEAD").strip()
        result.attempt("recording", _record, agent, project)
    if result.misses:
        return result
    if in_a_clone:
        project = coding.move_to_a_clone(project, folder / "other", start)
    result.reproduce(project, replays)
    result.attempt("working tree", _reproduce_from_the_working_tree, project)
    for change in CHANGES:
        result.check(change.name, _locate, agent, project, change)
    return result
