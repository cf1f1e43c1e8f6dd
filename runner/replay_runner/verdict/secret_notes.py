"""Says what a replay lacked of its recording's secrets, where that can explain its verdict."""

import os
import re
from collections.abc import Iterator, Sequence

from replay_mocks import placeholders
from replay_runner.trace import sealing
from replay_runner.trace.reader import Trace
from replay_runner.verdict.report import Contrast, Divergence

_MOST_NAMED = 5
_ABOUT_KEYS = re.compile(rb"(?i)REPLAY_SECRET|key\b|secret|token|passw|sign|crypt|credential|\bPEM")
_WHAT_THE_KEY_ADDS = {
    "seed": "the agent would get the recorded random values",
    "salt": "secrets and personal data that it made or that its code holds would be compared",
}


def only_named(trace: Trace) -> set[str]:
    """Returns the variables of which the trace holds neither the value nor its shape."""
    shaped = {fact.value.partition(" ")[0] for fact in trace.facts("shape")}
    prefix, variables = placeholders.PREFIX.decode(), trace.run.environment
    return {
        name
        for name, value in variables.items()
        if trace.run.watched
        and value == prefix + re.sub(r"(?a)\W", "_", name)
        and value not in shaped
    }


def about_the_key(replayed: Trace, divergences: Sequence[Divergence]) -> Iterator[str]:
    reasons = dict(fact.value.partition(" ")[::2] for fact in replayed.facts("no key"))
    if (
        divergences
        and replayed.run.entropy_scheme
        and not (replayed.run.seed.size or "seed" in reasons)
    ):
        yield (
            "The trace has no entropy seed, so the agent got new random values. "
            "A bundle has the seed if it is exported with --with-seed."
        )
    if reasons:
        gains = ", and ".join(text for kind, text in _WHAT_THE_KEY_ADDS.items() if kind in reasons)
        yield (
            f"The recording's {' and '.join(reasons)} could not be opened: "
            f"{next(iter(reasons.values()))}. With its key in {sealing.VARIABLE}, {gains}."
        )


def about_stand_ins(
    replayed: Trace, divergences: Sequence[Divergence], contrasts: Sequence[Contrast]
) -> Iterator[str]:
    if not divergences:
        return
    prefix = placeholders.PREFIX.decode()
    shaped = {fact.value.partition(" ")[0] for fact in replayed.facts("shape")}
    errors = replayed.stream_bytes("stderr") if replayed.exit and replayed.exit.status else b""
    said = os.fsdecode(errors) + repr([found.replayed for found in divergences])
    quoted = set(map(bytes.decode, placeholders.ANY.findall(os.fsencode(said))))
    variables = replayed.run.environment
    if withheld := sorted(name for name in only_named(replayed) if variables[name] in quoted):
        yield (
            f"The trace holds only the name of {_some(withheld)}, because nothing in the recording "
            "showed that it was used. List it in `keep` under [redact], and record again."
        )
    is_changed = any(contrast.kind != "commit" for contrast in contrasts)
    if shaped and (not is_changed or _ABOUT_KEYS.search(errors)):
        named = {name.removeprefix(prefix) for name in shaped if not _is_unnamed(name)}
        suspects = sorted(name for name in named if name in said) or sorted(named)
        paths = (item.path for item in replayed.snapshot if item.redacted)
        files = (f"what {path} holds" for path in paths if not path.startswith(("/usr/", "/opt/")))
        others = [*files, "the other secrets that it met"] if len(named) < len(shaped) else []
        yield (
            f"The agent had stand-ins for {_some([*suspects, *others])}. If it depends on more than "
            "a secret's shape, as on a checksum or a part of it, that is the cause. Record with a "
            "test credential whose variable or field is listed in `keep` under [redact]."
        )


def _is_unnamed(placeholder: str) -> bool:
    return bool(placeholders.UNNAMED.fullmatch(placeholder.encode()))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (" and more" if names[_MOST_NAMED:] else "")
