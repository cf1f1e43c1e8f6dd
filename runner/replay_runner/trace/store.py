"""The folder that holds a project's traces. Listing them loads no reader, which is slow to import."""

import contextlib
import difflib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from replay_runner.base.errors import InputError
from replay_runner.trace import index, unbegun

if TYPE_CHECKING:
    from replay_runner.trace.reader import Trace
    from replay_runner.trace.writer import TraceWriter

ORDINARY_FILES = "ordinary-files"
_VALID_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_OWN_NAMES = (
    "traces", "files", "sweeps", "salt", "salt.[0-9]*", "index.sqlite*", "audit.jsonl", ".trials",
    ".replay-scratch", "known-secrets", ORDINARY_FILES, "baselines.json*",
)  # fmt: skip


class Store:
    """Lists, opens and creates the traces in a store's folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._traces = root / "traces"

    def _check_root(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise InputError(
                f"the store {self.root} is a file. Move it away, or set REPLAY_STORE to a folder."
            )

    def ids(self) -> list[str]:
        self._check_root()
        if not self._traces.is_dir():
            return []
        folders = (entry for entry in os.scandir(self._traces) if entry.is_dir())
        return sorted(entry.name for entry in folders if not unbegun.is_abandoned(entry.path))

    def drop_abandoned(self) -> None:
        """Removes what writers left that were killed before their first entry."""
        for folder in list(self._traces.glob("*")):
            unbegun.remove(folder)

    def folder(self, trace_id: str) -> Path:
        return self._traces / trace_id

    def summaries(self) -> list[index.Summary]:
        return index.summaries(self.root, self.ids())

    def resolve(self, name: str, *, replays: bool = False) -> str:
        """Returns the id for a name. `last` is the newest baseline, or with `replays` the newest replay."""
        if _VALID_ID.fullmatch(name) and (self._traces / name).is_dir():
            if unbegun.is_abandoned(self._traces / name):
                raise InputError(
                    f"trace {name} is incomplete: its recorder was killed before the run began. "
                    "Record it again."
                )
            return name
        first = name.removesuffix(".1")  # its successor is NAME.2, and may have taken the bare name
        if first != name and _VALID_ID.fullmatch(first) and (self._traces / first).is_dir():
            return first
        ids = self.ids()
        if not ids:
            raise InputError(
                f"no trace {name!r}: there are no traces in {self.root}. "
                "Record one with `replay record -- COMMAND`."
            )
        if name == "last":
            known = index.summaries(self.root, ids, may_miss_damage=True)
            fitting = [s.id for s in known if (s.role == "replay") == replays]
            if not fitting:
                wanted = "replays" if replays else "recordings"
                raise InputError(f"there are no {wanted} in {self.root}. See `replay list`.")
            return fitting[-1]
        found = [trace_id for trace_id in ids if name and trace_id.startswith(name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{name!r} fits {len(found)} traces ({', '.join(found[:5])}). Give more of the id."
            )
        close = difflib.get_close_matches(name, ids, 1)
        guess = f"Did you mean {close[0]}? " if close else ""
        raise InputError(f"no trace {name!r} in {self.root}. {guess}`replay list` shows them all.")

    def open(self, name: str, *, replays: bool = False) -> "Trace":
        from replay_runner.trace.reader import Trace

        return Trace(self._traces / self.resolve(name, replays=replays))

    @staticmethod
    def is_valid_id(trace_id: str) -> bool:
        return trace_id != "last" and bool(_VALID_ID.fullmatch(trace_id))

    @contextlib.contextmanager
    def _claim(self, trace_id: str | None) -> Iterator[Path]:
        if trace_id is not None and not self.is_valid_id(trace_id):
            raise InputError(
                f"{trace_id!r} cannot be a trace id. Use up to 128 letters, digits, dots, dashes "
                "and underscores, starting with a letter or digit; `last` is taken."
            )
        self.prepare()
        folder = self._traces / (trace_id or os.urandom(6).hex())
        unbegun.remove(folder)
        with unbegun.making(self._traces):
            try:
                folder.mkdir(mode=0o700)
            except FileExistsError:
                raise InputError(
                    f"trace {folder.name} exists, and a trace is never overwritten. "
                    "Choose another --id."
                ) from None
            yield folder

    def adopt(self, finished: Path, trace_id: str) -> Path:
        """Moves a whole trace's folder into the store, in one step."""
        with self._claim(trace_id) as folder:
            return finished.replace(folder)

    def create(self, trace_id: str | None = None) -> "TraceWriter":
        from replay_runner.trace.writer import TraceWriter

        with self._claim(trace_id) as folder:
            try:
                return TraceWriter(folder)
            except OSError:
                shutil.rmtree(folder, ignore_errors=True)
                raise

    def discard(self, writer: "TraceWriter") -> None:
        """Removes a trace whose agent never started, or whose run is made again."""
        writer.objects.keep_only([])
        shutil.rmtree(writer.folder, ignore_errors=True)

    def prepare(self) -> None:
        if not self._traces.is_dir():
            self._check_root()
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.listdir(self.root):
                with contextlib.suppress(OSError):  # an empty folder that was made for us
                    if not self.root.stat().st_mode & stat.S_ISVTX:
                        self.root.chmod(0o700)
            self._traces.mkdir(mode=0o700, exist_ok=True)
        self._hide_from_git()

    def _hide_from_git(self) -> None:
        """Writes the store's .gitignore. Where the user has files too, it names only ours."""
        path = self.root / ".gitignore"
        lines = path.read_bytes().splitlines() if path.exists() else []
        if b"*" in lines or not os.access(self.root, os.W_OK):
            return
        is_ours = all(
            any(fnmatchcase(name, own) for own in _OWN_NAMES) for name in os.listdir(self.root)
        )
        wanted = [b"*"] if is_ours else [f"/{name}".encode() for name in _OWN_NAMES]
        if missing := [line for line in wanted if line not in lines]:
            with path.open("ab") as file:
                file.write(b"\n" * bool(lines) + b"\n".join(missing) + b"\n")

    def salt_input(self) -> bytes:
        """Returns the random bytes from which, with the key, the store's salt is worked out."""
        self.prepare()
        path = self.root / "salt"
        if not path.exists():
            partial = self.root / f"salt.{os.getpid()}"
            partial.touch(mode=0o600)
            partial.write_bytes(os.urandom(32))
            with contextlib.suppress(FileExistsError):
                os.link(partial, path)
            partial.unlink()
        if len(salt := path.read_bytes()) != 32:
            raise InputError(f"{path} is damaged. Delete it: each trace holds its own copy.")
        return salt
