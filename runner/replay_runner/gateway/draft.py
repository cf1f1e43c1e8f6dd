"""Writes one episode as a trace, redacted."""

import hashlib
import itertools

from replay_runner.base.errors import InputError
from replay_runner.engine import redactors
from replay_runner.engine.log import RunLog
from replay_runner.engine.tracing import runner_version
from replay_runner.gateway.entries import to_entry
from replay_runner.gateway.orders import EpisodeHeader, WriterConfig
from replay_runner.gateway.raw_exchange import RawExchange
from replay_runner.trace.events import Entry, Fact, FactName
from replay_runner.trace.outside import outside_run
from replay_runner.trace.redaction.entries import redact_entry
from replay_runner.trace.redaction.patterned import patterned_data
from replay_runner.trace.store import Store
from replay_runner.trace.writer import TraceWriter
from replay_runner.verdict.source_mask import callers_secrets

_LONGEST_NAME = 100
"""It leaves room for a number."""


def _create(store: Store, run_id: str) -> TraceWriter:
    is_usable = Store.is_valid_id(run_id) and len(run_id) <= _LONGEST_NAME
    name = run_id if is_usable else hashlib.sha256(run_id.encode()).hexdigest()[:12]
    for number in itertools.count(1):
        trace_id = name if number == 1 else f"{name}.{number}"
        try:
            return store.create(trace_id)
        except InputError:
            if not store.folder(trace_id).exists():
                raise
    raise AssertionError


class Draft:
    """An episode's trace, until it is sealed."""

    def __init__(self, writer_config: WriterConfig, episode_header: EpisodeHeader) -> None:
        self._store, self._header = Store(writer_config.store), episode_header
        redactor, salt = redactors.for_new_trace(self._store, writer_config.redact)
        self._redactor = redactor
        redactor.learn(writer_config.token.encode())
        redactor.learn_variables(writer_config.meta.items())
        run_id = redactor.text(episode_header.run_id)
        run = outside_run(
            "gateway", episode_header.started, salt, lacks=["traffic"], runner_version=runner_version(),
            tags=writer_config.tags if episode_header.is_labelled else (*writer_config.tags, "unlabelled"),
            meta=writer_config.meta | {"run_id": run_id},
            redaction=writer_config.redact.model_dump(exclude_defaults=True),
        )  # fmt: skip
        self.writer = _create(self._store, run_id)
        self._log = RunLog(self.writer, redactor)
        self._facts: set[tuple[str, str]] = set()
        self.is_unsafe = False
        """A secret that was recognised late could not be erased."""
        try:
            self._append(run)
        except BaseException:
            self.discard()
            raise
        self._log.assume_scrubbed()

    def _append(self, entry: Entry) -> None:
        self.writer.append(redact_entry(self._redactor, entry))

    def _fact(self, name: FactName, value: str) -> None:
        if value and (name, value) not in self._facts:
            self._append(Fact(name=name, value=value))
            self._facts.add((name, value))

    def _scrub(self) -> None:
        self.is_unsafe = True
        self._log.scrub()
        self.is_unsafe = False

    def write(self, raw: RawExchange) -> None:
        entry = to_entry(raw, self._redactor, self._header.origin)
        self._fact("base url", raw.base_url)
        if not raw.inbound:
            self._fact("reachable", raw.address)
        for placeholder in patterned_data(self._redactor, entry.request):
            self._fact("given", placeholder)
        self._redactor.vault.pin(callers_secrets([entry]))
        self._append(entry)
        self._scrub()

    def seal(self, gaps: tuple[str, ...], failure: str) -> None:
        for gap in gaps:
            self._fact("gap", gap)
        self._fact("failure", failure)
        self._scrub()
        self._log.close()

    def discard(self) -> None:
        self._store.discard(self.writer)
