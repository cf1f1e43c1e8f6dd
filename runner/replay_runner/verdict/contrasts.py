"""What differs between two runs' circumstances. It explains a verdict, and is no divergence."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.reader import Trace
from replay_runner.verdict.report import Contrast


def _aspects(trace: Trace) -> dict[str, Mapping[str, str]]:
    run = trace.run
    return {
        "source file": {
            i.path: i.digest[:12] or "empty" for i in trace.snapshot if i.type != "folder"
        },
        "package": run.packages,
        "program": {pin.called or pin.path: pin.digest[:12] or "missing" for pin in run.pins},
        "image": {"": run.image_digest},
        "environment": run.environment,
        "command": {"": shlex.join(run.command)},
        "commit": {"": run.git_commit},
    }


def allowed_doubts(recorded: Trace, replayed: Trace) -> set[Doubt]:
    """Returns the doubtful differences that no change between the runs can have caused."""
    changed = {contrast.kind for contrast in contrasts(recorded, replayed)} - {"commit"}
    if recorded.run.source or replayed.run.source or changed - {"program", "image"}:
        return set()
    # The agent's own program is compared by itself, but any other may print something else now.
    return {Doubt.OWN_COMMAND, Doubt.OWN_LISTING, Doubt.OWN_TOKEN} if changed else set(Doubt)


def contrasts(recorded: Trace, replayed: Trace) -> Iterator[Contrast]:
    if recorded.run.source or replayed.run.source:
        return  # no outside source sees any of these
    new_aspects = _aspects(replayed)
    found: dict[str, Any]
    for kind, old in _aspects(recorded).items():
        if kind == "source file" and "code" in recorded.run.lacks:
            continue
        new = new_aspects[kind]
        for name in sorted({*old, *new}):
            if old.get(name) != new.get(name):
                found = {"kind": kind, "recorded": old.get(name), "replayed": new.get(name)}
                yield Contrast(name=name, **found)
    old_input, new_input = (trace.stream_bytes("stdin") for trace in (recorded, replayed))
    if not old_input.startswith(new_input) or (
        replayed.run.role != "replay" and old_input != new_input
    ):
        yield Contrast(
            kind="stdin", recorded=f"{len(old_input)} bytes", replayed=f"{len(new_input)} bytes"
        )
