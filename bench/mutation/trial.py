"""Tries the edits of one agent: bare for the oracle, and in a replay for the verdict.

It runs as a process of its own, in a private network that also holds the scripted server.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.mutation import edits
from bench.mutation.edits import Edit
from bench.mutation.observing import Run, run_bare
from bench.mutation.oracle import Finding, Oracle, Unsteady
from bench.mutation.subjects import SUBJECTS, Subject
from bench.mutation.world import World
from tests.support.server import Server

UNEDITED = "unedited"
_UNEDITED_RUNS, _EDITED_RUNS, _RUNS_FOR_A_WAIT = 3, 2, 4
_FIRST_RUN_SECONDS, _LEAST_SECONDS = 120, 15


@dataclass(frozen=True)
class Result:
    name: str
    """The edit's, or `AGENT:unedited` for the replay of the code that was recorded."""
    diff: str
    world: str
    kind: str
    detail: str
    verdict: str
    reason: str
    """The first divergence, or the error."""


class TrialError(Exception):
    pass


class Trial:
    def __init__(self, subject: Subject, folder: Path, server: Server, prefix: Path | None) -> None:
        self._subject, self._folder, self._server, self._prefix = subject, folder, server, prefix
        runs = [self._bare({}, _FIRST_RUN_SECONDS) for _ in range(_UNEDITED_RUNS)]
        if runs[0].status != subject.status or not runs[0].requests:
            raise TrialError(
                f"unedited, it sent {len(runs[0].requests)} requests and exited with "
                f"{runs[0].status}:\n{runs[0].stderr}"
            )
        self._oracle = Oracle(subject, runs)
        self._seconds = _LEAST_SECONDS + 4 * max(run.ended - run.started for run in runs)
        self._recorded = self._record()

    def _bare(self, sources: dict[str, str], seconds: float) -> Run:
        world = World(self._subject, self._folder / "bare", self._server, self._prefix)
        world.write(sources)
        return run_bare(self._subject, world, self._server, seconds)

    def _record(self) -> World:
        world = World(self._subject, self._folder / "recorded", self._server, self._prefix)
        world.project.write("replay.toml", f"[sandbox]\ntimeout = {2 * int(self._seconds)}\n")
        self._subject.serve(self._server)
        done = world.project.record(*self._subject.command, wrapper=world.wrapper, status=None)
        if done.returncode != self._subject.status:
            raise TrialError(f"its recording exited with {done.returncode}:\n{done.stderr}")
        return world

    def _observe(self, edit: Edit) -> Finding:
        edited = {edit.path: edit.after}
        try:
            runs = [self._bare(edited, self._seconds) for _ in range(_EDITED_RUNS)]
            finding = self._oracle.judge(runs)
            # The machine's load may have changed, so both agents are timed again, in turns.
            while "wait" in finding.kind and len(runs) < _RUNS_FOR_A_WAIT:
                self._oracle.learn(self._bare({}, self._seconds))
                runs.append(self._bare(edited, self._seconds))
                finding = self._oracle.judge(runs)
        except subprocess.TimeoutExpired:
            return Finding("undecided", "it did not end in time")
        if finding.world == "same" and edit.alters_masked_value:
            return Finding("undecided", "the edit alters a value that is masked")
        return finding

    def _replay(self, sources: dict[str, str]) -> tuple[str, str]:
        world = self._recorded
        world.write(sources)
        try:
            done = world.project.cli(
                "run", "--backend", "local", "--json", "--code", "current",
                program="replay-run", wrapper=world.wrapper, status=None,
            )  # fmt: skip
            report = json.loads(done.stdout)
        except (AssertionError, ValueError, subprocess.TimeoutExpired) as error:
            return "error", f"there is no report: {error}"
        finally:
            world.write({path: self._subject.sources[path] for path in sources})
        if not (divergences := report.get("divergences")):
            return report["verdict"], str(report["error"] or "")
        keys = "kind", "subject", "path", "recorded", "replayed"
        return report["verdict"], ", ".join(f"{k} {divergences[0][k]!r:.120}" for k in keys)

    def results(self, chosen: Sequence[Edit]) -> Iterator[Result]:
        yield Result(f"{self._subject.name}:{UNEDITED}", "", "same", "", "", *self._replay({}))
        for edit in chosen:
            found = self._observe(edit)
            verdict, reason = self._replay({edit.path: edit.after})
            yield Result(
                edit.name, edit.diff, found.world, found.kind, found.detail, verdict, reason
            )


def main(agent: str, folder: str, prefix: str, *names: str) -> None:
    """Prints each result as a line of JSON."""
    subject = SUBJECTS[agent]
    known = edits.by_name(subject)
    with Server(Path(folder)) as server:
        try:
            trial = Trial(subject, Path(folder), server, Path(prefix) if prefix else None)
            for result in trial.results([known[name] for name in names]):
                print(json.dumps(asdict(result)), flush=True)
        except (TrialError, Unsteady, subprocess.TimeoutExpired) as error:
            sys.exit(f"bench: {agent} cannot be tried, because {error}")
