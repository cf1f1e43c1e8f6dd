"""The code that a replay runs: the recording's own, or a working tree."""

import copy
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.engine import environment, mounts, outside_code, redactors, snapshots
from replay_runner.engine.callers_variables import CallersVariables, dotenvs_in
from replay_runner.engine.recording.variables import RecordedVariables
from replay_runner.sandbox.workspace.seen import Seen, as_stored
from replay_runner.sandbox.workspace.tree import is_in_left_out_folder
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.dotenv import is_dotenv
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.snapshot import Content
from replay_runner.trace.store import Store


@dataclass(frozen=True)
class Code:
    contents: Sequence[Content]
    """Redacted."""
    redactor: Redactor
    """It knows the secrets that were taken out."""
    git_commit: str = ""
    as_recorded: Sequence[str] = ()
    """The outside files and the `$VARIABLES` that have changed, and that a replay gets as they were."""
    variables: CallersVariables = field(default_factory=CallersVariables)


type CodeSource = Callable[[Trace], Code]


def ignored_in_use(recording: Trace) -> frozenset[str] | None:
    """Returns the ignored files of the project that the run opened, or None if that is unknown."""
    if not recording.run.watched:
        return None
    if "code" in recording.run.lacks:  # it names the files only among the paths that it saw
        seen = Seen.load(recording.run.seen.read())
        opened = (as_stored(p, recording.run.workspace) for p in seen.statuses.keys() - seen.stubs)
        return frozenset(p for p in opened if not (p.startswith("/") or is_in_left_out_folder(p)))
    return frozenset(
        item.path
        for item in recording.snapshot
        if item.on_use and not (item.is_outside or is_in_left_out_folder(item.path))
    )


def code_of(
    read: Sequence[Content],
    redact: Callable[[Redactor], Iterable[Content]],
    redactor: Redactor,
    root: Path,
    commit: str,
) -> Code:
    """Returns the files that were `read`, as `redact` gives them, with the caller's variables."""
    redactor.words = snapshots.words_of(read, root)
    redactor.learn_variables(os.environ.items())
    caller = environment.to_record_on_host(os.environ, root)
    variables = RecordedVariables(caller, redactor, is_sparing=False)
    contents = list(redact(redactor))
    redactor.on_text = None
    given = CallersVariables(variables.values, frozenset(variables.used(())), dotenvs_in(contents))
    return Code(contents, redactor, commit, variables=given)


def _with_recorded_settings(code: Code, recording: Trace) -> Code:
    """Returns the code with the trace's redacted `.env`, since git leaves that out of a clone."""
    held = [item for item in recording.snapshot if is_dotenv(item.path) and not item.is_outside]
    present = {item.path for item, _ in code.contents} if held else set()
    lacking = list(recording.objects.contents(item for item in held if item.path not in present))
    return replace(code, contents=[*code.contents, *lacking]) if lacking else code


class WorkingTree:
    """A `CodeSource`. It reads the files again only for a recording that was redacted otherwise."""

    def __init__(self, project: Project, store: Store) -> None:
        self._project, self._store = project, store
        self._last: tuple[Hashable, Code] | None = None

    def key_of(self, recording: Trace) -> Hashable:
        """Returns what is equal for the recordings that get the same files."""
        outside = outside_code.sources(recording, self._project.root)
        return redactors.kind_of_redaction(recording), ignored_in_use(recording), outside

    def __call__(self, recording: Trace) -> Code:
        project, key = self._project, self.key_of(recording)
        if self._last is None or self._last[0] != key:
            redactor = redactors.for_replay(recording, project.config.redact)
            tree = mounts.workspace_tree(project, self._store.root, ignored_in_use(recording))
            outside = outside_code.sources(recording, project.root)
            read = [*snapshots.read(tree), *outside_code.contents(outside)]
            redact = partial(snapshots.redacted_tree, read, tree, store=self._store)
            commit = snapshots.git_commit(project.root)
            self._last = key, code_of(read, redact, redactor, project.root, commit)
        code = self._last[1]
        if "code" in recording.run.lacks:
            code = _with_recorded_settings(code, recording)
        stale = self.as_recorded(recording, code)
        return replace(code, redactor=copy.deepcopy(code.redactor), as_recorded=stale)

    def as_recorded(self, recording: Trace, code: Code) -> tuple[str, ...]:
        """Returns the inputs that have changed, and that a replay of this code gets as they were."""
        files = outside_code.changed_inputs(recording, {item.path for item, _ in code.contents})
        return *files, *(
            f"${name}" for name in code.variables.as_recorded(recording, code.contents)
        )
