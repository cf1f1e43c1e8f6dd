"""The two files of a saved baseline: the text that people review, and its details."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from replay_mocks.exchange import Body
from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_DETAILS
from replay_runner.calls.providers.decode import decode
from replay_runner.formats.saved import FORMAT, LABEL, bodies, checks, steps, yaml_text
from replay_runner.formats.saved.history import Folding, Unfolding
from replay_runner.formats.without_code import without_code
from replay_runner.trace import sealing, seed_and_salt
from replay_runner.trace.events import Entry, Event, Fact, Http, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content, items_from_json
from replay_runner.views.text import one_line

_HEADING = "# Written by `replay save`. To change it, run `replay sweep` and `replay accept`.\n"
_OF_THIS_STORE = {"parent", "accepted_from", "name", "snapshot", "variation"}
# These seldom change when a replay is accepted, so each has a line of its own.
_STEADY = ("environment", "packages", "seen", "repositories")


class Baseline(NamedTuple):
    run: Run
    files: list[Content]
    entries: list[Entry]
    seed: bytes
    digest: str
    """Of its content, however its files are laid out."""


def details_path(path: Path) -> Path:
    return path.with_name(path.stem + SAVED_DETAILS)


def _fit_to_share(run: Run) -> Run:
    """Returns the run without git's objects, and with its seed and salt sealed, as format 1's are not."""

    def sealed(stored: Body, kind: seed_and_salt.Kind) -> Body:
        is_sealed = sealing.is_sealed(stored.read())
        return stored if is_sealed else seed_and_salt.sealed(stored.read(), kind)

    return run.model_copy(
        update={
            "seed": sealed(run.seed, "seed"),
            "secret_salt": sealed(run.secret_salt, "salt"),
            "repositories": tuple(
                r.model_copy(update={"sealed": Body()}) for r in run.repositories
            ),
            "role": "minimized" if run.role == "minimized" else "recording",
        }
    )


def _comments(event: Event) -> Iterator[str]:
    """Yields what a model's stream says, since nobody can read it in pieces."""
    if isinstance(event, Http) and (call := decode(event)) and call.streamed:
        said = [call.text, *(f"{t.name}({json.dumps(t.arguments)})" for t in call.tool_calls)]
        for text in filter(None, said):
            yield f"# The model says: {''.join(filter(str.isprintable, one_line(text, 400)))}\n"


def write(trace: Trace, path: Path, seed: bytes) -> tuple[str, str]:
    """Returns the text and the details. They hold the seed as it is, if one is given."""
    run, files, facts = without_code(trace)
    fields = _fit_to_share(run).model_dump(exclude_defaults=True, exclude=_OF_THIS_STORE)
    fields["command"] = shlex.join(run.command)
    names = [
        n for n in ("command", "tags", "meta") if n in fields and yaml_text.can_hold(fields[n])
    ]
    head = {LABEL: FORMAT} | {name: fields.pop(name) for name in names}
    if borrowed := sum(exchange.borrowed for exchange in trace.of_type(Http)):
        head["answers made for another request"] = borrowed
    files.sort(key=lambda content: content[0].path)
    if held := [i.path for i, _ in files if i.type == "file" and yaml_text.can_hold(i.path)]:
        head["files in the details"] = held
    history, hidden, pieces = Folding(), [], [_HEADING, yaml_text.dump(head), "steps:\n"]
    for event in trace.events:
        shown, rest = steps.split(event, history)
        pieces += "\n", *_comments(event), yaml_text.dump([shown])
        hidden.append(rest)
    text = "".join(pieces)
    details = {
        LABEL: FORMAT,
        "steps": hidden,
        **{name: fields.pop(name) for name in _STEADY if name in fields},
        "files": [
            [item._replace(size=0, digest="", object="", offset=0).as_json(), Body(data)]
            for item, data in files
        ],
        **({"open seed": seed.hex()} if seed else {}),
        "run": fields | {"facts": [fact.model_dump(exclude_defaults=True) for fact in facts]},
        "text": checks.of_text(path, text),
    }
    lines = {name: _line(value) for name, value in details.items()}
    digests = {name: checks.digest_of(json.loads(line)) for name, line in lines.items()}
    lines["checks"] = _line(digests)
    return text, "{\n" + ",\n".join(f'"{name}": {line}' for name, line in lines.items()) + "\n}\n"


def _line(value: Any) -> str:
    return json.dumps(value, default=bodies.as_hidden, separators=(",", ":"))


def _check_format(path: Path, text: str) -> None:
    if (label := re.search(rf"(?m)^{LABEL}: *(\d{{1,9}})", text)) and int(label[1]) > FORMAT:
        raise InputError(
            f"{path} was written by a newer Replay Runner: it has format {label[1]}, and this "
            f"version reads up to {FORMAT}. Upgrade replay-runner."
        )


def read(path: Path, text_data: bytes, details_data: bytes) -> Baseline:
    text = checks.text_of(path, text_data)
    _check_format(path, text)
    details_text = checks.text_of(details_path(path), details_data)
    plain = checks.checked_details(details_path(path), details_text)
    try:
        shown = checks.checked_text(path, text, plain["text"])
        details = json.loads(details_text, object_hook=bodies.from_hidden)
        return _baseline(shown, details, checks.digest_of(plain["checks"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise checks.problem(details_path(path), 1, "it does not hold a whole run") from None


def _baseline(shown: dict[str, Any], details: dict[str, Any], digest: str) -> Baseline:
    fields = details["run"] | {name: details[name] for name in _STEADY if name in details}
    fields |= {name: shown[name] for name in ("command", "tags", "meta") if name in shown}
    fields["command"] = shlex.split(fields["command"])
    history, pairs = Unfolding(), zip(shown["steps"] or (), details["steps"], strict=True)
    return Baseline(
        Run.model_validate(fields),
        [(items_from_json([item])[0], body.read()) for item, body in details["files"]],
        [*map(Fact.model_validate, fields["facts"]), *(steps.joined(*p, history) for p in pairs)],
        bytes.fromhex(details.get("open seed", "")),
        digest,
    )
