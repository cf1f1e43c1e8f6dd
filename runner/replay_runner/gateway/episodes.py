"""Sorts traffic into episodes, and decides when each has ended and whether it is kept.

A request joins an episode only by its labels, never by a guess from its timing.
"""

import itertools
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from replay_mocks.exchange import Headers, header, without_headers
from replay_runner.gateway.failures import Failures
from replay_runner.gateway.metrics import Metrics
from replay_runner.gateway.orders import EpisodeHeader, Seal
from replay_runner.gateway.raw_exchange import LARGEST, RawExchange
from replay_runner.gateway.settings import Settings
from replay_runner.gateway.writer_queue import WriterQueue

RUN_HEADER = "x-replay-run-id"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?")
_AFTER_REPLY = 2
"""Seconds of quiet that end an episode to which no caller can come back."""
_MOST_STEPS = 10_000
_MOST_HELD = 1 << 20
_MOST_OPEN = 10_000
_REMEMBERED = 10_000


class Labels(NamedTuple):
    """The headers by which a request names its episode."""

    run_id: str
    trace_id: str

    @classmethod
    def of(cls, headers: Headers, run_header: str) -> "Labels":
        parent = _TRACEPARENT.fullmatch(header(headers, "traceparent").strip())
        run_id = header(headers, run_header) or header(headers, RUN_HEADER)
        return cls(run_id.strip(), parent[1] if parent else "")


def labelled(headers: Headers, run_header: str) -> Headers:
    """Gives an inbound request both labels, so that the agent may pass on either."""
    run_id, trace_id = Labels.of(headers, run_header)
    if not trace_id:
        trace_id = os.urandom(16).hex()
        parent = "traceparent", f"00-{trace_id}-{os.urandom(8).hex()}-01"
        headers = (*without_headers(headers, "traceparent"), parent)
    if not header(headers, run_header).strip():
        headers = (*without_headers(headers, run_header), (run_header, run_id or trace_id))
    return headers


@dataclass(eq=False)
class Episode:
    episode_header: EpisodeHeader
    is_sampled: bool
    patience: float
    keys: set[str] = field(default_factory=set)
    steps: int = 0
    flying: set[RawExchange] = field(default_factory=set)
    quiet_since: float = field(default_factory=time.monotonic)
    has_caller: bool = False
    held: list[RawExchange] | None = field(default_factory=list)
    """Kept in memory while the episode may yet be discarded. None once it is being written."""
    failures: Failures = field(default_factory=Failures)
    gaps: set[str] = field(default_factory=set)


def _key(labels: Labels, client: str) -> str:
    return labels.run_id or labels.trace_id or f"\n{client}"  # no header can hold a line break


class Episodes:
    def __init__(
        self,
        settings: Settings,
        writer_queue: WriterQueue,
        metrics: Metrics,
        say: Callable[[str], None],
    ) -> None:
        self._settings, self._queue, self._metrics, self._say = settings, writer_queue, metrics, say
        self._by_key: dict[str, Episode] = {}
        self._by_exchange: dict[RawExchange, Episode] = {}
        self._sharers: dict[str, set[Episode]] = {}
        """For each trace id, the open episodes whose callers sent it."""
        self._cut_short: dict[str, str] = {}
        """For the keys of episodes that nobody declared ended: the gap of a sequel."""
        self._serials = itertools.count(1)
        self._has_warned = False
        self.open: dict[int, Episode] = {}

    def _open(self, key: str, run_id: str, *, is_labelled: bool) -> Episode:
        serial = next(self._serials)
        episode_header = EpisodeHeader(serial, run_id, is_labelled, time.time(), time.monotonic())
        episode = Episode(
            episode_header, self._settings.keep.samples(run_id), self._settings.idle, {key}
        )
        self.open[serial] = self._by_key[key] = episode
        if episode.is_sampled:
            episode.held = None
            self._queue.write(episode_header)  # so that even a crash leaves a sign of it
        if len(self.open) > _MOST_OPEN:
            oldest = next(each for each in self.open.values() if not each.flying)
            if oldest is not episode:
                self._close(oldest, f"more than {_MOST_OPEN} episodes were open")
        return episode

    def _episode_for(self, raw: RawExchange, labels: Labels, client: str) -> Episode:
        label, key = labels.run_id or labels.trace_id, _key(labels, client)
        if not label:
            self._note_unlabelled()
        if key in self._by_key:
            return self._by_key[key]
        run_id = label or time.strftime("unlabelled-%Y%m%d-%H%M%S", time.gmtime())
        episode = self._open(key, run_id, is_labelled=bool(label))
        if (gap := self._cut_short.pop(key, "")) and not raw.inbound:
            episode.gaps.add(gap)
        return episode

    def _note_unlabelled(self) -> None:
        self._metrics.count("unlabelled_total")
        if self._settings.agent and not self._has_warned:
            self._has_warned = True
            self._say(
                f"a request came with neither {self._settings.run_header} nor traceparent, so it "
                "is in no caller's episode. Have the agent pass one of them on."
            )

    def begin(self, raw: RawExchange, labels: Labels, client: str) -> None:
        episode = self._episode_for(raw, labels, client)
        raw.at = time.monotonic()
        episode.steps += 1
        raw.step = episode.steps
        episode.flying.add(raw)
        self._by_exchange[raw] = episode
        if raw.inbound:
            episode.has_caller = True
            if labels.run_id == labels.trace_id:
                episode.patience = min(_AFTER_REPLY, episode.patience)
            self._share_trace(episode, labels.trace_id)
        if episode.steps == _MOST_STEPS:
            episode.gaps.add(cause := f"it was cut after {_MOST_STEPS} steps")
            self._retire(episode, cause)

    def _share_trace(self, episode: Episode, trace_id: str) -> None:
        """Sends requests with only this traceparent to the episode too, unless another run has it."""
        sharers = self._sharers.setdefault(trace_id, set())
        sharers.add(episode)
        episode.keys.add(trace_id)
        if len(sharers) == 1:
            self._by_key.setdefault(trace_id, episode)
        elif (owner := self._by_key.get(trace_id)) and owner.episode_header.run_id != trace_id:
            del self._by_key[trace_id]

    def finish(self, raw: RawExchange) -> None:
        if not (episode := self._by_exchange.pop(raw, None)):
            return
        episode.flying.remove(raw)
        episode.quiet_since = time.monotonic()
        try:
            self._take(episode, raw)
        except Exception:
            episode.gaps.add(f"step {raw.step} was lost to a bug in Replay Runner")
            raise
        if not (episode.flying or episode.patience):
            self._close(episode)

    def _take(self, episode: Episode, raw: RawExchange) -> None:
        episode.failures.observe(raw)
        if raw.ending == "open":
            episode.gaps.add(f"step {raw.step} had not ended: {raw.error}")
        if not (episode.is_sampled or self._settings.keep.failures):
            return
        if raw.size > LARGEST:
            episode.gaps.add(f"step {raw.step} is missing: it is over {LARGEST >> 20} MB")
        elif episode.held is None:
            self._queue.write(episode.episode_header, raw)
        else:
            episode.held.append(raw)
            if sum(each.size for each in episode.held) > _MOST_HELD:
                self._write_held(episode)

    def _write_held(self, episode: Episode) -> None:
        held, episode.held = episode.held, None
        for raw in held or ():
            self._queue.write(episode.episode_header, raw)

    def end(self, labels: Labels, client: str, failure: str) -> None:
        """Ends an episode at the agent's word. A server's episode goes on until its reply is out."""
        episode = self._by_key.get(_key(labels, client))
        if episode is None:
            return
        if failure:
            episode.failures.declare(failure)
        if not episode.has_caller:
            self._retire(episode)
            if not episode.flying:
                self._close(episode)

    def _retire(self, episode: Episode, cause: str = "") -> None:
        """Closes an episode to requests. With a `cause`, more may come, and those lack their start."""
        episode.patience = 0
        for key in episode.keys:
            if self._by_key.get(key) is episode:
                del self._by_key[key]
                if cause:
                    self._cut_short[key] = f"it goes on from an episode that had ended: {cause}"
        while len(self._cut_short) > _REMEMBERED:
            del self._cut_short[next(iter(self._cut_short))]

    def _close(self, episode: Episode, cause: str = "") -> None:
        self._retire(episode, cause)
        del self.open[episode.episode_header.serial]
        for key in episode.keys & self._sharers.keys():
            self._sharers[key].discard(episode)
            if not self._sharers[key]:
                del self._sharers[key]
        if failure := episode.failures.reason:
            self._metrics.count("failed_episodes_total")
        if episode.is_sampled or (self._settings.keep.failures and failure):
            self._write_held(episode)
            self._queue.seal(Seal(episode.episode_header, tuple(sorted(episode.gaps)), failure))
        else:
            self._queue.discard(episode.episode_header)
            self._metrics.count("episodes_total", "discarded")

    def close_quiet(self) -> None:
        now = time.monotonic()
        for episode in list(self.open.values()):
            if not episode.flying and now - episode.quiet_since >= episode.patience:
                remedy = "Give each run its own id, or raise --idle"
                cause = f"nothing came for {episode.patience:g} s. {remedy}"
                self._close(episode, cause if episode.episode_header.is_labelled else "")

    @property
    def is_busy(self) -> bool:
        return bool(self._by_exchange)

    def close_all(self) -> None:
        for raw in list(self._by_exchange):
            raw.end("open", "the gateway was stopped")
            self.finish(raw)
        for episode in list(self.open.values()):
            self._close(episode)
