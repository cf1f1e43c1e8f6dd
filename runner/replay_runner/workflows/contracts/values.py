"""Compares a call's result and files with the recorded ones. Made-up values bind as in a replay."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from click import unstyle

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.fields import Path, path_text
from replay_runner.base.loose_json import mapping
from replay_runner.engine.recording.server_writes import is_elsewhere
from replay_runner.trace import sqlite_pages
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.verdict import json_files, sqlite_files
from replay_runner.verdict.contents import OTHER_ORDER, ContentComparer
from replay_runner.verdict.ending import TextComparer
from replay_runner.verdict.report import plain
from replay_runner.views.report import word_diff
from replay_runner.views.text import one_line
from replay_runner.workflows.contracts import results
from replay_runner.workflows.contracts.format import AnyFile, Call, Json
from replay_runner.workflows.contracts.report import Change

_LAUNCH_TIME = 0.5
"""The server's clock starts when it is launched, which is up to this much after ours."""
_LEAST_DIFFERING = 5
_FILE_NAME = ("file_name",)
_BESIDE_A_DATABASE = sqlite_pages.LOG_SUFFIX, sqlite_pages.INDEX_SUFFIX, "-journal"


def _tree(result: Json) -> Any:
    tree = json_files.document(json.dumps(result).encode())
    for block in map(mapping, results.as_list(mapping(tree).get("content"))):
        if isinstance(text := block.get("text"), str):
            document = json_files.document(text.encode(errors="surrogatepass"))
            block["text"] = text if document is None else document
    return json.dumps(result) if tree is None else tree


def _described(difference: Difference) -> str:
    old, new = difference.recorded, difference.replayed
    if isinstance(old, str) and isinstance(new, str):
        what = f"is now {unstyle(word_diff(old, new))}"
    else:
        was, now = (
            "absent" if value is ABSENT else one_line(json.dumps(plain(value), ensure_ascii=False))
            for value in (old, new)
        )
        what = f"was {was} and is {now}"
    return "\n".join(filter(None, [f"{path_text(difference.path)} {what}", difference.reason]))


def _state(file: AnyFile | None) -> str:
    return "absent" if file is None else "executable " * file.executable + file.type


class Values:
    """What one session's results and files should be, as its calls go by."""

    def __init__(self, comparer: Comparer, redactor: Redactor, places: Mapping[str, str]) -> None:
        """`places` maps the recorded workspace and home folder to those of the check."""
        self._comparer, self._redactor = comparer, redactor
        self._renamed = {was: now for was, now in places.items() if was != now}
        self._texts = TextComparer(comparer, comparer.moment(0, 0))
        self._contents = ContentComparer(self._texts)
        self._expected: dict[str, AnyFile] = {}
        """By its path in the check, each file's latest recorded state."""
        self._paths: dict[str, str] = {}
        """The path in the check of each file whose name the server made up."""

    def at(self, call: Call, began: float, ended: float) -> None:
        """Says when the call ran in the check. A time in it must be at the recorded offset from that."""
        for moment in self._texts.moment, self._comparer.moment(call.at, began - _LAUNCH_TIME):
            self._comparer.accept(Comparison(moment=moment))
        self._texts.moment = self._comparer.moment(call.ended_at, ended)

    def carry(self, was: str, now: str) -> None:
        """Binds an id that a later call passes back, if it looks drawn at random and was not given."""
        is_drawn = len(was) == len(now) and sum(map(str.__ne__, was, now)) >= _LEAST_DIFFERING
        is_given = self._comparer.was_given(was) or self._comparer.was_given(now)
        if is_drawn and not is_given and self._texts.compare(was, now, ()).real:
            self._renamed[was] = now

    def _real(self, old: Any, new: Any, path: Path) -> list[Difference]:
        return [d for found in self._contents.compare(old, new, path) for d in found.real]

    def of_reply(self, call: Call, reply: Message) -> Iterator[Change]:
        if call.error and (failure := results.failure_of(reply)):
            old = results.substituted(call.error.message, self._renamed)
            for found in self._real(old, self._redactor.text(failure.message), ("error",)):
                yield Change("breaking", "error", "a changed error message", _described(found))
        elif call.result is not None:
            # The recording was redacted by field names too, and not only of known secrets.
            live = json.dumps(results.values_of(jsonrpc.result(reply))).encode()
            new = _tree(json.loads(self._redactor.data(live)))
            old = _tree(results.substituted(call.result, self._renamed))
            for comparison in self._contents.compare(old, new, ("result",), counts=_breaks):
                yield from (_change(d) for d in comparison.real if d.reason != OTHER_ORDER)

    def path_of(self, recorded: str) -> str:
        return self._paths.get(recorded) or str(results.substituted(recorded, self._renamed))

    def is_ignored(self, path: str) -> bool:
        """Whether a rule ignores this file as a whole."""
        return not self._texts.compare(None, b"", ("files", path)).real

    def expect(self, files: Iterable[AnyFile], changed: Iterable[str]) -> list[str]:
        """Takes in a call's recorded files, and returns their paths in the check."""
        files, changed = list(files), set(changed)
        unpaired: dict[int, list[str]] = {}
        for path in sorted(changed - self._expected.keys() - {self.path_of(f.path) for f in files}):
            unpaired.setdefault(self._comparer.outline(path, path=_FILE_NAME), []).append(path)
        for file in files:
            path = self.path_of(file.path)
            is_open = file.type != "absent" and path not in changed and path not in self._expected
            alike = unpaired.get(self._comparer.outline(path, path=_FILE_NAME), [])
            for other in alike if is_open else ():
                if not (comparison := self._texts.compare(path, other, _FILE_NAME)).real:
                    self._texts.accept(comparison)
                    self._paths[file.path] = other
                    alike.remove(other)
                    break
            self._expected[self.path_of(file.path)] = file
        return [self.path_of(file.path) for file in files]

    def with_companions(self, paths: Iterable[str]) -> list[str]:
        """Returns the files to read for these: a database goes with its write-ahead log."""
        stems = {self._database_of(path) or path for path in paths}
        logs = {stem + sqlite_pages.LOG_SUFFIX for stem in filter(self._is_database, stems)}
        return sorted(stems | logs)

    def _recorded(self, path: str) -> bytes:
        data = self._expected[path].content.read() if path in self._expected else b""
        if b"\0" in data:
            return data
        return os.fsencode(results.substituted(os.fsdecode(data), self._renamed))

    def _is_database(self, path: str) -> bool:
        return path in self._expected and sqlite_pages.is_database(self._recorded(path))

    def _database_of(self, path: str) -> str:
        stem = next((path.removesuffix(s) for s in _BESIDE_A_DATABASE if path.endswith(s)), "")
        return stem if self._is_database(stem) else ""

    def of_files(self, live: Mapping[str, AnyFile]) -> Iterator[Change]:
        for path, new in live.items():
            if self._database_of(path) or self.is_ignored(path):
                continue
            old = self._expected.get(path)
            name = old.path if old else path
            if old is None and new.type == "absent" and is_elsewhere(path):
                continue  # the server made it as it started, which a trace does not hold
            if old is None:
                what = "removing" if new.type == "absent" else "writing"
                yield Change("breaking", "file", f"newly {what} `{name}`")
            elif _state(old) != _state(new):
                undone = {old.type: "removing", new.type: "writing"}.get("absent")
                what = f"no longer {undone}" if undone else "another kind of file at"
                detail = f"it was left {_state(old)} and is {_state(new)}"
                yield Change("breaking", "file", f"{what} `{name}`", detail)
            elif real := self._real(*self._held(path, live), ("files", name)):
                yield Change("breaking", "file", f"other content in `{name}`", _described(real[0]))

    def _held(self, path: str, live: Mapping[str, AnyFile]) -> tuple[Any, Any]:
        old, new = self._recorded(path), live[path].content.read()
        if (log := path + sqlite_pages.LOG_SUFFIX) in live and sqlite_pages.is_database(old):
            was = sqlite_files.contents(old, self._recorded(log))
            if was and (now := sqlite_files.contents(new, live[log].content.read())):
                return was, now
        return old, new


def _is_new_field(difference: Difference) -> bool:
    return difference.recorded is ABSENT and isinstance(difference.path[-1], str)


def _breaks(difference: Difference) -> bool:
    return not (_is_new_field(difference) or difference.reason == OTHER_ORDER)


def _change(difference: Difference) -> Change:
    field = re.sub(r"\[\d+]", "[]", path_text(difference.path[1:]))
    if _is_new_field(difference):
        return Change("compatible", "result", f"new result field `{field}`")
    return Change("breaking", "result", f"another value at `{field}`", _described(difference))
