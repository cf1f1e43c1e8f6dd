"""A trace cut down to what a replay on the working tree needs, as a bundle for a repository."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from replay_mocks.exchange import Body
from replay_mocks.matching import provenance, value_index
from replay_mocks.matching.made_up import values_that_may_bind
from replay_runner.formats.importing.bundle import packing
from replay_runner.trace.events import Command, Fact, FileChange, Http
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.dotenv import is_dotenv
from replay_runner.trace.seed_and_salt import SEED_FILE
from replay_runner.trace.snapshot import Content
from replay_runner.trace.store import Store
from replay_runner.views.text import count


def _said(trace: Trace) -> Iterator[bytes]:
    yield trace.stream_bytes("stdout")
    for exchange in trace.of_type(Http):
        yield provenance.request_text(exchange)
        yield from (message.body.read() for message in exchange.messages)
        if exchange.inbound and exchange.response:
            yield exchange.response.body.read()
    for change in trace.of_type(FileChange):
        yield from (change.path.encode(errors="replace"), change.body.read())
    for command in trace.of_type(Command):
        yield from (argument.encode(errors="replace") for argument in command.arguments)
    for moved in trace.of_type(RefChange):
        texts = moved.ref, *(commit.message for commit in moved.commits)
        yield from (text.encode(errors="replace") for text in texts)


def _taken_from(files: Sequence[Content], trace: Trace) -> list[str]:
    """Returns the ids that came from these files, which must not pass for made up once those are gone."""
    pieces = {piece for data in _said(trace) for piece in re.split(rb'[\n"]', data)}
    texts = (piece.decode(errors="replace") for piece in pieces)
    values = {pair for text in texts for pair in values_that_may_bind(text, trace.run.rules)}
    given = b"\0".join(
        part for item, data in files for part in (item.path.encode(errors="replace"), data)
    ).lower()
    return sorted(v for kind, v in values if value_index.finder(v, is_time=kind == "time")(given))


def _without_code(trace: Trace, store: Store) -> Trace:
    files, changed = list(trace.files()), {change.path for change in trace.of_type(FileChange)}
    writer = store.create(trace.id)
    kept = (
        (item, data)
        for item, data in files
        if item.is_outside or item.path in changed or (item.type == "file" and is_dotenv(item.path))
    )
    lacks = (
        trace.run.lacks if trace.run.source else tuple(dict.fromkeys((*trace.run.lacks, "code")))
    )
    snapshot = Body(writer.objects.save(kept)) if files else Body()
    writer.append(trace.run.model_copy(update={"snapshot": snapshot, "lacks": lacks}))
    given = (Fact(name="given", value=value) for value in _taken_from(files, trace))
    for entry in (*trace.facts(), *given):
        writer.append(entry)
    for event in trace.events:
        writer.append(event)
    writer.close()
    if (seed := trace.folder / SEED_FILE).exists():
        shutil.copy(seed, writer.folder)
    return Trace(writer.folder)


def write(
    trace: Trace, path: Path, *, with_seed: bool, with_git_objects: bool = False
) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        small = _without_code(trace, Store(Path(scratch)))
        yield from packing.write(
            small, path, with_seed=with_seed, with_git_objects=with_git_objects
        )
        held = f"{count(len(small.run.environment), 'environment variable')} and "
        held += count(len(small.snapshot), "file")
        if outside := sum(item.is_outside and item.type == "file" for item in small.snapshot):
            held += f" ({outside} from outside the project)"
    yield (
        f"{path.name} holds the run's prompts and answers, {held}, with credentials redacted. "
        "`replay show` on the trace shows what you would commit"
    )
