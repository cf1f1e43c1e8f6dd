"""A trace cut down to what a replay on the working tree needs, as a bundle for a repository."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.formats.importing.bundle import packing
from replay_runner.formats.without_code import without_code
from replay_runner.trace.reader import Trace
from replay_runner.trace.seed_and_salt import SEED_FILE
from replay_runner.trace.store import Store
from replay_runner.views.text import count


def _without_code(trace: Trace, store: Store) -> Trace:
    run, files, facts = without_code(trace)
    writer = store.create(trace.id)
    snapshot = Body(writer.objects.save(files)) if trace.snapshot else Body()
    for entry in (run.model_copy(update={"snapshot": snapshot}), *facts, *trace.events):
        writer.append(entry)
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
