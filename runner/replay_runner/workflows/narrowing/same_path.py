"""Whether a run with something cut took the same way as the whole one.

The recorded model answers whatever it is asked. Were only the failure looked for, a cut that broke a
tool or emptied a prompt would pass for harmless.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence

from replay_runner.calls.providers.decode import has_model_path
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict import words
from replay_runner.verdict.report import Divergence
from replay_runner.workflows.narrowing.failures import without_numbers

_ENVELOPE = re.compile(r"(method|url|headers|ending)\b")
_ESCAPE = re.compile(r"\\+[nrt]")


def words_in(text: str) -> list[str]:
    return re.findall(r"\w+", _ESCAPE.sub(" ", text))


def only_lost_words(old: object, new: object) -> bool:
    before, after = (Counter(words_in(words.as_text(value))) for value in (old, new))
    return after <= before


def is_left_behind(divergence: Divergence) -> bool:
    """Output, files and commits, as opposed to what the agent sent and how it ended."""
    return divergence.path.startswith(("stdout", "files", "git"))


def errors_of(trace: Trace) -> str:
    """Standard error, without the tracebacks' frames and the numbers that vary in logs."""
    lines = os.fsdecode(trace.stream_bytes("stderr")).splitlines()
    return without_numbers("\n".join(line for line in lines if not line.startswith(" ")))


def only_shrank(draft: Trace, divergences: Sequence[Divergence]) -> bool:
    """Whether model calls, output and files only lost words, and all other requests are as they were."""
    model_calls = {e.step for e in draft.of_type(Http) if has_model_path(e.request)}
    return all(
        d.kind == "changed"
        and (is_left_behind(d) or (d.step in model_calls and not _ENVELOPE.match(d.path)))
        and only_lost_words(d.recorded, d.replayed_without_noise or d.replayed)
        for d in divergences
    )
