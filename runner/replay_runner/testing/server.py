"""Answers the pytest plugin, which runs in another Python: a line of JSON for each of its lines."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from replay_runner.api import values
from replay_runner.base.errors import ReplayError
from replay_runner.engine.tracing import runner_version
from replay_runner.testing import bundles
from replay_runner.testing.assertions import Assertions
from replay_runner.testing.evidence import Evidence
from replay_runner.testing.marked import MarkedTest
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.views.text import safe

PROTOCOL = 1
"""Raised, here and in the plugin, whenever either side could misread the other."""


@contextlib.contextmanager
def _as_in_the_test(folder: str, environment: dict[str, str]) -> Iterator[None]:
    with contextlib.chdir(folder), mock.patch.dict(os.environ, environment, clear=True):
        yield


def _reference(evidence: Evidence) -> dict[str, Any]:
    """Returns what the plugin hands back with each assertion, so that we need keep no run."""
    return {
        "recorded": str(evidence.recorded.folder), "replayed": str(evidence.replayed.folder),
        "store": str(evidence.store), "remarks": list(evidence.remarks), "until": evidence.until,
    }  # fmt: skip


class _Jobs:
    def __init__(self) -> None:
        self._latest: Evidence | None = None
        self.by_name: dict[str, Callable[..., object]] = {
            "replay bundle": self._replay_bundle,
            "marked test": self._marked_test,
            "assert": self._assert,
            "show": self._show,
        }

    def _replay_bundle(
        self, folder: str, store: str, environment: dict[str, str], **given: Any
    ) -> object:
        with _as_in_the_test(folder, environment):
            self._latest = made = bundles.replay_bundle(
                Path(folder), store=Store(Path(store)), **given
            )
        report, trace = values.Report(made.report), values.Trace(made.replayed)
        fields = {
            name: getattr(trace, name) for name in ("id", "complete", "exit_status", "stdout")
        }
        return {
            "replay": _reference(made), "report": report.to_dict(), "text": str(report),
            "trace": {**fields, "folder": str(made.replayed.folder)},
        }  # fmt: skip

    def _marked_test(
        self, folder: str, environment: dict[str, str], record: Any, **given: Any
    ) -> object:
        with _as_in_the_test(folder, environment):
            return dataclasses.asdict(MarkedTest(**given).run(record))

    def _assert(
        self, replay: dict[str, Any], claim: str, arguments: dict[str, Any], **terms: bool
    ) -> None:
        if not self._latest or _reference(self._latest) != replay:
            old, new = Trace(Path(replay["recorded"])), Trace(Path(replay["replayed"]))
            store, remarks, until = Path(replay["store"]), replay["remarks"], replay["until"]
            self._latest = Evidence(old, new, compare(old, new), store, remarks, until)
        getattr(Assertions(self._latest, **terms), f"assert_{claim}")(**arguments)

    def _show(self, folder: str, step: int | None) -> object:
        return values.Trace(Trace(Path(folder))).to_dict(step=step)

    def answer(self, job: str, arguments: dict[str, Any]) -> dict[str, object]:
        """Any other exception is a bug of ours. It ends the program, and the plugin shows it."""
        try:
            return {"value": self.by_name[job](**arguments)}
        except (ReplayError, OSError) as error:
            return {"error": "failure", "message": safe(str(error))}
        except (AssertionError, ValueError) as error:
            if job != "assert":
                raise
            kind = "value" if isinstance(error, ValueError) else "assertion"
            return {"error": kind, "message": str(error)}


def serve() -> None:
    with open(os.dup(0), "rb") as questions, open(os.dup(1), "w", buffering=1) as answers:
        # No child may read a question, or write among the answers.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        print(json.dumps({"protocol": PROTOCOL, "version": runner_version()}), file=answers)
        jobs = _Jobs()
        for line in questions:
            print(json.dumps(jobs.answer(**json.loads(line))), file=answers)
