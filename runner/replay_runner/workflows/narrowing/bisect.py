"""Finds the commit at which a trace stops reproducing.

Invariants:
- A commit is named only if it diverges as `--bad` does and each of its parents reproduces, every
  time that they are tried, and at least once in a new sandbox.
- A commit that cannot be replayed, or that diverges elsewhere, is neither good nor bad.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.engine.console import Console
from replay_runner.engine.runner import Runner
from replay_runner.sandbox.git.program import GitError
from replay_runner.trace import trials
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Divergence, Report
from replay_runner.workflows.narrowing.attempts import StartMode, attempt, keep
from replay_runner.workflows.narrowing.checkout import Checkouts
from replay_runner.workflows.narrowing.git import Repository
from replay_runner.workflows.narrowing.history import Finding, History
from replay_runner.workflows.narrowing.reports import Bisection, Commit

_CONFIRMATIONS: tuple[StartMode, ...] = ("cold", "warm", "warm")
_SHALLOW = "This clone is shallow: `git fetch --unshallow` gets the rest"


@dataclass(frozen=True)
class _Trial:
    finding: Finding
    reason: str = ""
    replayed: tuple[Trace, Report] | None = None


def _place(divergence: Divergence) -> Hashable:
    ending = divergence.replayed if divergence.path == "exit" else ""
    return divergence.kind, divergence.cause, divergence.step, divergence.subject, ending


def _describe(divergence: Divergence) -> str:
    what = divergence.replayed if divergence.path == "exit" else divergence.subject
    return f"step {divergence.step}: {divergence.cause}" + (f" ({what})" if what else "")


def _resolve(repository: Repository, revision: str, option: str) -> str:
    if commit := repository.commit(revision):
        return commit
    remedy = _SHALLOW if repository.shallow_ends else "`git log` lists them"
    raise InputError(f"{option} {revision} is not a commit of this repository. {remedy}.")


class _Search:
    def __init__(
        self, runner: Runner, store: Store, recording: Trace, say: Callable[[str], None]
    ) -> None:
        self._runner, self._store, self._recording, self._say = runner, store, recording, say
        self._repository = Repository(runner.project.root)
        try:
            _ = self._repository.prefix
        except GitError as error:
            raise InputError(
                f"git cannot read {runner.project.root}: {error}\n"
                "`replay bisect` needs a project that is in a git repository."
            ) from None
        self._checkouts = Checkouts(runner.project, store, self._repository, recording)
        self._places: set[Hashable] = set()
        self._by_files: dict[int, _Trial] = {}
        self._tried: dict[str, _Trial] = {}
        self._notes: list[str] = []
        self._replays = 0

    def _replay(self, commit: str, start_mode: StartMode) -> _Trial:
        self._runner.source = lambda recording: self._checkouts.code(commit, recording)
        try:
            replayed = attempt(self._runner, self._recording, "current", start_mode)
        except InputError as error:
            return _Trial("skipped", str(error))
        self._replays += 1
        report = compare(self._recording, replayed)
        if not report.divergences:
            return _Trial("good", "", (replayed, report))
        first = report.divergences[0]
        is_as_bad = not self._places or _place(first) in self._places
        return _Trial("bad" if is_as_bad else "skipped", _describe(first), (replayed, report))

    def _try(self, commit: str, start_mode: StartMode = "warm") -> _Trial:
        try:
            files = hash(self._checkouts.listing(commit))
            trial = self._by_files[files] = self._by_files.get(files) or self._replay(
                commit, start_mode
            )
        except GitError as error:
            trial = _Trial("skipped", str(error))
        self._tried[commit] = trial
        self._say(f"{commit[:12]} {trial.finding}" + (f": {trial.reason}" if trial.reason else ""))
        return trial

    def _range(self, good_name: str, bad_name: str) -> tuple[str, str]:
        repository = self._repository
        good = _resolve(repository, good_name, "--good")
        bad = _resolve(repository, bad_name, "--bad")
        base = repository.merge_base(good, bad)
        if not base:
            remedy = _SHALLOW if repository.shallow_ends else "Give an ancestor of --bad as --good"
            raise InputError(f"{good_name} and {bad_name} have no history in common. {remedy}.")
        if base == bad:
            raise InputError(
                f"--bad {bad_name} is not later than --good {good_name}. Give the commit at which "
                "the trace reproduces as --good, and a later one as --bad. Changes that are not "
                f"committed are replayed by `replay-run {self._recording.id} --code current`."
            )
        if base != good:
            self._notes.append(
                f"{good_name} is no ancestor of {bad_name}, so the search began where they part, "
                f"at {base[:12]}"
            )
        return base, bad

    def _check_ends(self, good: str, bad: str) -> None:
        name = self._recording.id
        if (first := self._try(good, "cold")).finding != "good":
            evidence = f" See `replay diff {name} {self._keep(first)}`." if first.replayed else ""
            notes = "".join(f" Note: {note}." for note in (*self._notes, *self._checkouts.notes))
            raise InputError(
                f"{name} does not reproduce at --good {good[:12]}: {first.reason.rstrip('.')}."
                f"{evidence} Give another --good, and check that `replay-run {name}` reproduces it: "
                f"it may have been recorded with changes that were not committed.{notes}"
            )
        last = self._try(bad)
        if last.finding == "good":
            raise InputError(
                f"{name} reproduces at --bad {bad[:12]}, so there is nothing to find. If "
                f"`replay-run {name} --code current` diverges, the cause is not committed, or the "
                "trace is flaky."
            )
        if not last.replayed:
            raise InputError(
                f"--bad {bad[:12]} cannot be replayed: {last.reason.rstrip('.')}. Give another one."
            )
        self._places = set(map(_place, last.replayed[1].divergences))

    def _confirm(self, commit: str, finding: Finding) -> bool:
        """Leaves the cold replay as the commit's trial, or the first that contradicts."""
        for start_mode in _CONFIRMATIONS:
            trial = self._replay(commit, start_mode)
            if trial.finding != finding:
                said = trial.reason or "reproduced"
                self._notes.append(f"{commit[:12]} should be {finding}, but then gave: {said}")
                if trial.replayed and finding == "good":
                    self._tried[commit] = trial
                return False
            if start_mode == "cold":
                self._tried[commit] = trial
        return True

    def _keep(self, trial: _Trial) -> str | None:
        return keep(self._store, trial.replayed[0]) if trial.replayed else None

    def _row(self, commit: str, flaky: str) -> Commit:
        trial = self._tried.get(commit)
        return Commit(
            commit=commit,
            subject=self._repository.subject(commit),
            finding="flaky" if commit == flaky else trial.finding if trial else "untried",
            reason=trial.reason if trial else "",
        )

    def run(self, good_name: str, bad_name: str) -> Bisection:
        good, bad = self._range(good_name, bad_name)
        parents = self._repository.parents_between(good, bad)
        self._check_ends(good, bad)
        history = History(parents)
        while commit := history.next():
            history.mark(commit, self._try(commit).finding)
        suspects, earlier = history.suspects, parents[history.bad]
        if cut_off := self._repository.shallow_ends.intersection(suspects):
            raise InputError(
                f"the search leads to {min(cut_off)[:12]}, where this shallow clone ends. "
                "`git fetch --unshallow` gets the rest."
            )
        if len(suspects) == 1:
            suspects += self._parents_in_doubt(earlier)
        claims: dict[str, Finding] = {history.bad: "bad"}
        claims |= dict.fromkeys(earlier if len(suspects) == 1 else (), "good")
        self._say(f"confirming {history.bad[:12]}")
        flaky = next((c for c, finding in claims.items() if not self._confirm(c, finding)), "")
        is_found = len(suspects) == 1 and not flaky
        culprit = self._tried[history.bad]
        assert culprit.replayed
        self._keep(culprit)
        return Bisection(
            **dict(culprit.replayed[1]),
            status="found" if is_found else "flaky" if flaky else "ambiguous",
            commit=history.bad if is_found else None,
            suspects=tuple(self._row(commit, flaky) for commit in ([flaky] if flaky else suspects)),
            tried=tuple(self._row(commit, flaky) for commit in self._tried),
            good_replay_id=self._keep(self._tried[earlier[0]]) if is_found and earlier else None,
            replays=self._replays,
            notes=(*self._notes, *self._checkouts.notes),
        )

    def _parents_in_doubt(self, parents: list[str]) -> list[str]:
        """Returns a merge's parents that are not good when tried, though they lead to a good commit."""
        return [p for p in parents if (self._tried.get(p) or self._try(p)).finding != "good"]


def bisect(
    project: Project,
    store: Store,
    recording: Trace,
    *,
    good: str | None,
    bad: str,
    backend_name: str | None,
    say: Callable[[str], None],
) -> Bisection:
    if not (good := good or recording.run.git_commit):
        raise InputError(
            f"{recording.id} was not recorded at a commit. Name one at which it reproduces "
            "with --good."
        )
    recording.verify()
    with trials.beside(store) as scratch, Runner(project, scratch, backend_name) as runner:
        runner.runnable(recording, Console())  # what is wrong with the trace is no commit's fault
        return _Search(runner, store, recording, say).run(good, bad)
