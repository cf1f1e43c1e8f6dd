"""Keeps a project's `replays/` and its store in step. The files decide; the store has copies."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.base.errors import InputError, PastLimit
from replay_runner.base.locations import SAVED_DETAILS, SAVED_FOLDER
from replay_runner.formats.saved import LABEL, document
from replay_runner.trace import arrival, lineage, sealing, seed_and_salt
from replay_runner.trace.lineage import Marks
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.trace.writer import TraceWriter

MOST_BYTES = 100 << 20
_ATTRIBUTES = f"*{SAVED_DETAILS} linguist-generated gitlab-generated\n"


def _digest(text: bytes, details: bytes) -> str:
    return hashlib.sha256(text + b"\0" + details).hexdigest()[:24]


def _replace(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.new")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class SavedFolder:
    """A project's saved baselines, with the marks of its store, which the caller has locked."""

    def __init__(self, root: Path, store: Store, marks: Marks) -> None:
        self._folder, self._store, self._marks = root / SAVED_FOLDER, store, marks
        self._keys: set[str] | None = None

    def path(self, name: str) -> Path:
        return self._folder / f"{name}.yaml"

    def has(self, name: str) -> bool:
        """Whether a name is saved. A file of the user's own may lie in the folder too."""
        path = self.path(name)
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return document.details_path(path).exists() or f"{LABEL}:".encode() in file.read(500)

    def load_all(self) -> list[InputError]:
        """Loads every baseline, and returns the problems of those that cannot be read."""
        names = {path.stem for path in self._folder.glob("*.yaml")} | self._marks.saved.keys()
        problems = []
        self._keys = {lineage.key_of(s.id, s.created) for s in self._store.summaries()}
        for name in sorted(names):
            try:
                self.load(name)
            except InputError as error:
                problems.append(error)
        self._keys = None
        return problems

    def load(self, name: str) -> str:
        """Returns the id of the trace that a name's files hold, or "" if it has none."""
        marks, path = self._marks, self.path(name)
        if not self.has(name):
            marks.saved.pop(name, None)
            return ""
        data = self._read(path)
        if not (key := self._known(name, _digest(*data))):
            baseline = document.read(path, *data)
            key = self._known(name, baseline.digest) or self._add(name, baseline)
            marks.files[f"{name} {_digest(*data)}"] = marks.files[f"{name} {baseline.digest}"] = key
        marks.saved[name], marks.names[key] = key, name
        return lineage.id_in(key)

    def _read(self, path: Path) -> tuple[bytes, bytes]:
        details, shown = document.details_path(path), f"{SAVED_FOLDER}/{path.name}"
        if not Store.is_valid_id(path.stem):
            raise InputError(
                f"{shown} cannot be a baseline's name. Rename both of its files, with letters, "
                "digits, dots, dashes and underscores."
            )
        if not details.is_file():
            raise InputError(
                f"{shown}:1: {details.name} is missing beside it. Commit both files of a baseline, "
                "and check that no .gitignore leaves one out."
            )
        _check_size(shown, max(each.stat().st_size for each in (path, details)))
        return path.read_bytes(), details.read_bytes()

    def _known(self, name: str, digest: str) -> str:
        """Returns the key of the trace that these files gave before, if the store still has it."""
        key = self._marks.files.get(f"{name} {digest}", "")
        if not key or (self._keys and key in self._keys):
            return key
        with contextlib.suppress(InputError):
            trace = Trace(self._store.folder(lineage.id_in(key)))
            if key == lineage.key_of(trace.id, trace.run.created):
                return key
        return ""

    def _add(self, name: str, baseline: document.Baseline) -> str:
        store = self._store
        trace_id = lineage.next_id(store, name) if store.folder(name).exists() else name
        with tempfile.TemporaryDirectory(prefix=".import-", dir=store.root) as scratch:
            folder = Path(scratch, "traces", trace_id)  # as deep as in a store, with no pool
            folder.mkdir(mode=0o700, parents=True)
            writer = TraceWriter(folder)
            snapshot = Body(writer.objects.save(baseline.files)) if baseline.files else Body()
            writer.append(baseline.run.model_copy(update={"snapshot": snapshot, "name": name}))
            for entry in baseline.entries:
                writer.append(entry)
            writer.close()
            if baseline.seed:
                sealed = seed_and_salt.sealed(baseline.seed, "seed").read()
                (folder / seed_and_salt.SEED_FILE).write_bytes(sealed)
            arrival.note_saved(folder)
            store.adopt(folder, trace_id)
        return lineage.key_of(trace_id, baseline.run.created)

    def has_open_seed(self, name: str) -> bool:
        details = document.details_path(self.path(name))
        return details.is_file() and b'"open seed":' in details.read_bytes()

    def save(self, trace: Trace, name: str, *, with_seed: bool = False) -> Path:
        """Writes a baseline's files. A name that was saved with its seed stays so."""
        path, seed = self.path(name), seed_and_salt.seed_of(trace)
        if path.exists() and not self.has(name):
            raise InputError(f"{path} is not a saved baseline. Move it, or choose another --name.")
        if with_seed and seed.why_not:
            raise InputError(
                f"the seed of trace {trace.id} is sealed, and {seed.why_not}. "
                f"Set {sealing.VARIABLE} to the key that it was recorded with, or leave out --with-seed."
            )
        trace.verify()
        open_seed = seed.value if with_seed or self.has_open_seed(name) else b""
        text, details = (part.encode() for part in document.write(trace, path, open_seed))
        _check_size(f"trace {trace.id}", max(len(text), len(details)))
        baseline = document.read(path, text, details)
        events = [entry for entry in baseline.entries if entry.kind != "fact"]
        assert events == trace.events, "the saved text does not give back the trace's steps"
        self._folder.mkdir(exist_ok=True)
        if not os.path.lexists(attributes := self._folder / ".gitattributes"):
            attributes.write_text(_ATTRIBUTES)
        _replace(document.details_path(path), details)
        _replace(path, text)
        marks, key = self._marks, lineage.key_of(trace.id, trace.run.created)
        for digest in (_digest(text, details), baseline.digest):
            marks.files[f"{name} {digest}"] = key
        marks.saved[name], marks.names[key] = key, name
        return path

    def remove(self, name: str) -> None:
        for path in (self.path(name), document.details_path(self.path(name))):
            path.unlink(missing_ok=True)
        self._marks.saved.pop(name, None)


def _check_size(what: str, size: int) -> None:
    if size > MOST_BYTES:
        raise PastLimit(
            f"{what} takes more than the {MOST_BYTES >> 20} MB that a saved baseline's file may. "
            "Share it as a bundle, with `replay export`."
        )
