"""Compares two traces. The result depends on nothing else."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.rules import Rules
from replay_runner.calls.ownership import Ownership
from replay_runner.trace.events import ANOTHER_PROCESS, Command, Connection, FileChange, Http
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.verdict import base_urls, coverage, leftovers, secret_notes, tools
from replay_runner.verdict.commands import CommandComparer
from replay_runner.verdict.connections import compare_connections
from replay_runner.verdict.contrasts import allowed_doubts, contrasts
from replay_runner.verdict.datagrams import compare_datagrams, report_unseen_writes
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.exchanges import ExchangeComparer
from replay_runner.verdict.facts import facts_of
from replay_runner.verdict.files import FileComparer
from replay_runner.verdict.findings import Findings, folded
from replay_runner.verdict.git import compare_git, same_objects
from replay_runner.verdict.own_state import own_state
from replay_runner.verdict.replies import compare_replies
from replay_runner.verdict.report import Divergence, Report, Tolerated
from replay_runner.verdict.results import ResultComparer
from replay_runner.verdict.rotation import report_changed_settings
from replay_runner.verdict.server_logs import ServerLog
from replay_runner.verdict.setups import compare_setups
from replay_runner.verdict.stderr import StderrComparer, end_of_stderr
from replay_runner.verdict.waits import compare_waits

_MOST_NAMED = 20


def _in_order_of_cause(
    on_the_wire: list[Divergence], paired: list[tuple[int, int]], replayed: Trace
) -> list[Divergence]:
    """Sorts divergences as the replay met them. A missing step is met at the next request after it."""

    ends = {command.step: command.ended_at for command in replayed.of_type(Command)}
    begun = [event for event in replayed.events if isinstance(event, Http | Connection | Command)]

    def position(divergence: Divergence) -> tuple[float, int]:
        if divergence.path == "command.status" and divergence.replay_step in ends:
            # A status follows from all that happened while its command ran.
            count = bisect_right(begun, ends[divergence.replay_step], key=lambda event: event.at)
            return begun[max(count, 1) - 1].step + 0.25, -divergence.step
        if divergence.replay_step is not None:
            return divergence.replay_step, divergence.step
        later = bisect_left(paired, (divergence.step, 0))
        return (paired[later][1] - 0.5 if later < len(paired) else float("inf")), divergence.step

    return sorted(on_the_wire, key=position)


def _not_held(
    recorded: Trace, replayed: Trace, findings: Findings, allowed: Collection[Doubt]
) -> Iterator[Divergence]:
    """Yields a divergence for each file that the agent got empty, which puts all that follows in doubt."""
    for fact in replayed.facts("not held"):
        earlier = [event.step for event in replayed.events if event.at <= fact.at]
        last = max((event.step for event in recorded.events), default=1)
        step = min(max(earlier, default=0) + 1, last)
        is_own = fact.value.endswith("/") and own_state(recorded.run, replayed.run)
        if is_own and (reason := Doubt.OWN_LISTING) in allowed:
            findings.tolerated.append(Tolerated(step=step, subject=fact.value, reason=reason))
            continue
        yield Divergence(
            step=step, kind="extra", subject=fact.value,
            replayed=fact.value, cause="file not in the recording",
            detail="the recorded run only saw its name, so the trace lacks its content. "
            "Record the run again; a store of keys that cannot be redacted needs `mounts`",
        )  # fmt: skip


def _given_as_recorded(recorded: Trace, replayed: Trace) -> Iterator[Tolerated]:
    """Yields each input that is otherwise today, so that the replay says nothing of today's."""
    for fact in replayed.facts("as recorded") if replayed.run.parent == recorded.id else ():
        state = "your shell lacks it" if fact.value.startswith("$") else "it has changed since"
        reason = f"{state}, and the replay had the recorded one"
        yield Tolerated(step=1, subject=fact.value, reason=reason)


def find(recorded: Trace, replayed: Trace, rules: Rules) -> Findings:
    """Every divergence by itself, the first cause first."""
    certain = _find(recorded, replayed, rules, set(Doubt))
    doubts = {found.reason for found in certain.tolerated} & set(Doubt)
    if not doubts or doubts <= (allowed := allowed_doubts(recorded, replayed)):
        return certain
    # A doubtful difference is the least likely cause, so it comes last.
    findings = _find(recorded, replayed, rules, allowed)
    places = {(found.step, found.path, found.subject) for found in certain.divergences}
    findings.divergences.sort(key=lambda d: (d.step, d.path, d.subject) not in places)
    return findings


def _find(recorded: Trace, replayed: Trace, rules: Rules, allowed: Collection[Doubt]) -> Findings:
    findings = Findings(allowed=allowed)
    objects = same_objects(recorded, replayed, rules)
    comparer = Comparer(rules, facts_of(recorded), facts_of(replayed), objects, allowed)
    sides = Ownership(recorded), Ownership(replayed)
    exchanges = ExchangeComparer(*sides, comparer, findings)
    exchanges.compare()
    compare_setups(*sides, comparer, findings)
    findings.not_compared += exchanges.source_mask.blind_spots()
    compare_connections(*sides, comparer, findings)
    tools.name_what_did_not_run(recorded, replayed, findings)
    if recorded.run.watched and replayed.run.watched:
        CommandComparer(*sides, comparer, findings, allowed).compare()
    compare_waits(recorded, replayed, exchanges.pairs, findings)
    report_changed_settings(recorded, replayed, exchanges.pairs, findings)
    paired = sorted((old.step, new.step) for old, new in exchanges.pairs)
    tools.check_approvals(replayed, {new: old for old, new in paired}, findings)
    findings.divergences = _in_order_of_cause(findings.divergences, paired, replayed)
    findings.divergences[:0] = _not_held(recorded, replayed, findings, allowed)
    findings.tolerated += base_urls.moved(recorded, replayed)
    findings.tolerated += _given_as_recorded(recorded, replayed)
    compare_replies(recorded, replayed, comparer, findings)
    only_stopped_short = all(
        d.kind == "missing" and d.step > (paired[-1][0] if paired else 0)
        for d in findings.divergences
    )
    ending = Ending(recorded, replayed, comparer)
    files = FileComparer(recorded, replayed, ending, findings, allowed)
    log = ServerLog(recorded, replayed, exchanges.pairs, ending)
    results = ResultComparer(recorded, replayed, ending, findings, log)
    lacks = exchanges.source_mask.lacks
    if "files" in lacks:
        files.list_only()
    else:
        files.compare(exchanges.pairs)
        files.report_refused_writes()
        compare_git(recorded, replayed, ending, findings)
    if recorded.run.evidence and replayed.run.evidence:
        compare_datagrams(recorded, replayed, ending, findings)
        report_unseen_writes(recorded, replayed, ending, findings)
    if "stdout" not in lacks:
        results.compare_output()
    before_exit = len(findings.divergences)
    if "exit" in lacks:
        results.check_exit()
    else:
        results.compare_exit()
    has_crashed = replayed.exit and (replayed.exit.exception or replayed.exit.stopped_by)
    has_other_exit = len(findings.divergences) > before_exit
    if only_stopped_short and has_crashed and has_other_exit:
        findings.divergences.insert(0, findings.divergences.pop())  # the rest follows from it
    findings.divergences += leftovers.with_changed_code(recorded, replayed)
    if "stdout" not in lacks:
        StderrComparer(*sides, ending, findings).compare(has_other_exit=has_other_exit)
    return findings


def _blind_spots(recorded: Trace, replayed: Trace) -> Iterator[str]:
    if borrowed := [str(e.step) for e in recorded.of_type(Http) if e.borrowed]:
        yield (
            f"what the server would really answer at step{'s' * (len(borrowed) > 1)} {', '.join(borrowed)}: "
            "those answers were recorded for a different request"
        )
    if replayed.exit and replayed.exit.stopped_by == "end":
        yield "what the agent would have done next: the minimized trace ends there"
    forked = replayed.of_type(Http) if replayed.run.variation else []
    if made_up := [str(e.step) for e in forked if e.answered_by in ("variation", "override")]:
        yield f"the answer at step {', '.join(made_up)} of {replayed.id}, which the fork made up"
    if unwatched := [fact.value for fact in replayed.facts("unwatched")]:
        yield f"what the agent wrote, or tried to write, to {', '.join(unwatched)}"
    if others := [c.path for c in recorded.of_type(FileChange) if c.written_by == ANOTHER_PROCESS]:
        named = ", ".join(others[:_MOST_NAMED]) + (" and more" if others[_MOST_NAMED:] else "")
        yield f"{named}, which something other than the agent changed during the recording"
    if replayed.exit and (left := replayed.exit.left_running):
        yield f"what {', '.join(left)} would have done after the agent's exit"
    run = replayed.run
    for number in sorted({*run.descriptors} - dict(run.outputs).keys()):
        if any(word.endswith(f"/fd/{number}") for word in run.command):
            yield (
                f"what the agent read from /dev/fd/{number}, which is empty in a replay: "
                "give it that input as a file or on stdin, and record again"
            )
    script = os.path.normpath(os.path.join(run.cwd, *run.command[1:2]))
    if run.role == "replay" and script in run.runtime:
        yield f"{script}, which is outside the workspace and ran as it is now"


def _with_source_lines(
    divergences: Sequence[Divergence], recorded: Trace, replayed: Trace
) -> Iterator[Divergence]:
    old, new = (
        {event.step: getattr(event, "where", "") for event in trace.events if divergences}
        for trace in (recorded, replayed)
    )
    for found in divergences:
        if found.replay_step:
            where = new.get(found.replay_step)
        else:  # for anything else, `step` is only the one that was due
            where = old.get(found.step) if found.kind == "missing" else None
        yield found.model_copy(update={"where": where}) if where else found


def compare(recorded: Trace, replayed: Trace) -> Report:
    return report_of(recorded, replayed, find(recorded, replayed, replayed.run.rules))


def report_of(recorded: Trace, replayed: Trace, findings: Findings) -> Report:
    divergences = folded(findings.divergences)
    differing, next_command = tuple(contrasts(recorded, replayed)), ""
    if divergences:
        first = divergences[0]
        trace, step = (replayed, first.replay_step) if first.replay_step else (recorded, first.step)
        if first.path == "exit" and replayed.streams("stderr"):
            trace, step = replayed, replayed.streams("stderr")[-1].step
        next_command = f"replay show {trace.id} --step {step}"
    return Report(
        verdict="diverged" if divergences else "equivalent" if findings.tolerated else "identical",
        trace_id=recorded.id,
        replay_id=replayed.id,
        backend=replayed.run.backend,
        divergences=tuple(_with_source_lines(divergences, recorded, replayed)),
        tolerated=tuple(findings.tolerated),
        effects=tuple(findings.effects),
        contrasts=differing,
        secret_notes=(
            *secret_notes.about_stand_ins(replayed, divergences, differing),
            *secret_notes.about_the_key(replayed, divergences),
        ),
        not_compared=(*findings.not_compared, *_blind_spots(recorded, replayed)),
        unmatched_rules=tuple(
            coverage.unmatched(replayed.run.rules, (recorded, replayed), findings.tolerated)
        ),
        exchanges=len(recorded.of_type(Http)),
        outcome=outcome(replayed.exit),
        stderr_end=end_of_stderr(replayed) if any(d.path == "exit" for d in divergences) else "",
        next_command=next_command,
    )
