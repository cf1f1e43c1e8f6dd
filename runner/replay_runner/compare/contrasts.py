"""What differs between two runs' circumstances. It explains a verdict, and is no divergence."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from replay_runner.compare.report import Contrast
from replay_runner.trace.reader import Trace

_INPUTS = ("source file", "environment", "command", "stdin")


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


def had_same_inputs(recorded: Trace, replayed: Trace) -> bool:
    """Whether the replay was given the recording's files, variables, command and input."""
    return not any(found.kind in _INPUTS for found in contrasts(recorded, replayed))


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
