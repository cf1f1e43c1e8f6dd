"""A report, for a terminal."""

from collections.abc import Iterator, Sequence

from click import style

from replay_runner.verdict import words
from replay_runner.verdict.report import Contrast, Divergence, Report
from replay_runner.views.text import count, one_line, table

_SHOWN = 5
_LEDGER_ROWS = 20
_CONTEXT = 40
_LONGEST_CHANGE = 200
_MOST_CHANGES = 6


def word_diff(recorded: str, replayed: str) -> str:
    """Returns a diff such as `the [-old-]{+new+} word`, with long unchanged stretches left out."""
    pieces, segments = [], words.segments(recorded, replayed)
    for index, (old, new) in enumerate(segments[: 2 * _MOST_CHANGES + 1]):
        if old != new:
            pieces += [style(f"[-{one_line(old, _LONGEST_CHANGE)}-]", fg="red")] if old else []
            pieces += [style(f"{{+{one_line(new, _LONGEST_CHANGE)}+}}", fg="green")] if new else []
            continue
        head = old[:_CONTEXT] if index > 0 else ""
        tail = old[-_CONTEXT:] if index < len(segments) - 1 else ""
        shown = old if len(old) <= len(head) + len(tail) + 1 else f"{head}…{tail}"
        pieces.append(one_line(shown, 4 * _CONTEXT))
    return "".join(pieces) + ("…" if len(segments) > 2 * _MOST_CHANGES + 1 else "")


def _divergence(divergence: Divergence) -> Iterator[str]:
    kind = "" if divergence.kind in divergence.cause else f" ({divergence.kind})"
    yield style(f"step {divergence.step}: {one_line(divergence.cause)}", bold=True) + kind
    rows = [("at", one_line(divergence.subject, 160))] if divergence.subject else []
    rows += [("where", one_line(divergence.where, 160))] if divergence.where else []
    rows += [("field", one_line(divergence.path, 160))] if divergence.path else []
    old, new = words.as_text(divergence.recorded), words.as_text(divergence.replayed)
    is_prose = isinstance(divergence.recorded, str) and isinstance(divergence.replayed, str)
    if divergence.kind == "changed" and is_prose and divergence.path not in ("exit", "wait"):
        ends_alike = old.endswith("\n") and new.endswith("\n")
        rows.append(("diff", word_diff(old[:-1], new[:-1]) if ends_alike else word_diff(old, new)))
    elif divergence.kind in ("changed", "order"):
        rows.append(("recorded", one_line(old, _LONGEST_CHANGE) or "(nothing)"))
        rows.append(("replayed", one_line(new, _LONGEST_CHANGE) or "(nothing)"))
    if nearest := divergence.nearest:
        rows.append(("nearest", f"step {nearest.step}, {one_line(nearest.subject, 160)}"))
    rows += [("note", one_line(divergence.detail, 400))] if divergence.detail else []
    if steps := sorted({echo.step for echo in divergence.echoes}):
        listed = ", ".join(map(str, steps[:8])) + (", …" if len(steps) > 8 else "")
        rows.append(("echoes", f"{len(divergence.echoes)} more, at step {listed}"))
    yield from (f"  {label:<9}{text}" for label, text in rows)


def _contrast(contrast: Contrast) -> tuple[str, ...]:
    old, new = contrast.recorded, contrast.replayed
    if old is None or new is None:
        change = "added" if old is None else "removed"
    elif contrast.kind == "source file":
        change = "edited"
    else:
        change = f"{one_line(old, 40) or 'none'} → {one_line(new, 40) or 'none'}"
    return contrast.kind, one_line(contrast.name, 60), change


def _section(title: str, rows: Sequence[tuple[str, ...]], most: int) -> Iterator[str]:
    if rows:
        yield from ("", style(title, bold=True), *table(rows[:most], "  "))
    if len(rows) > most:
        yield f"  and {len(rows) - most} more (--json lists all)"


def _headline(report: Report) -> str:
    pair = one_line(f"{report.trace_id} → {report.replay_id}", 300)
    if report.verdict == "diverged":
        verdict = style("DIVERGED", fg="red", bold=True)
        return f"{verdict}  {pair}: {count(len(report.divergences), 'divergence')}"
    verdict = style(f"REPRODUCED ({report.verdict})", fg="green", bold=True)
    return f"{verdict}  {pair}: {count(report.exchanges, 'exchange')}, {one_line(report.outcome)}"


def render(report: Report) -> str:
    lines = [_headline(report)]
    errors = [f"  {one_line(line, 200)}" for line in report.stderr_end.splitlines()]
    lines += ["", style("The end of the replay's stderr", bold=True), *errors] if errors else []
    for divergence in report.divergences[:_SHOWN]:
        lines += ["", *_divergence(divergence)]
    if len(report.divergences) > _SHOWN:
        lines += ["", f"and {len(report.divergences) - _SHOWN} more (--json lists all)"]
    tolerated = [
        (
            f"step {item.step}",
            one_line(item.path or item.subject, 50),
            " → ".join(one_line(words.as_text(v), 40) for v in (item.recorded, item.replayed))
            if item.path else "",
            one_line(item.reason),
        )
        for item in report.tolerated
    ]  # fmt: skip
    lines += _section("Tolerated", tolerated, 2 * _SHOWN)
    effects = sorted(report.effects, key=lambda effect: effect.status == "recorded")
    ledger = [
        (
            e.status,
            f"step {e.step}" if e.step else "",
            e.kind,
            one_line(e.subject, 120) + " (rolled back)" * e.rolled_back,
        )
        for e in (effects if len(effects) > _LEDGER_ROWS else report.effects)
    ]
    lines += _section("Effects that the agent attempted", ledger, _LEDGER_ROWS)
    lines += _section("Not compared", [(one_line(t, 300),) for t in report.not_compared], _SHOWN)
    lines += _section(
        "Different in the two runs", list(map(_contrast, report.contrasts)), 2 * _SHOWN
    )
    lines += _section("Secrets", [(one_line(note, 500),) for note in report.secret_notes], _SHOWN)
    unmatched = [(one_line(rule, 300),) for rule in report.unmatched_rules]
    lines += _section("Rules that fit nothing in this run", unmatched, _SHOWN)
    if report.next_command:
        lines += ["", f"Next: {one_line(report.next_command, 300)}"]
    return "\n".join(lines)
