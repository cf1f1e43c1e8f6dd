"""Makes a sweep's live calls for one trace: within the rules, the budget and the rate limits."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit

import tenacity

from replay_mocks.exchange import Exchange, Request, Response, header
from replay_runner.base.errors import InputError
from replay_runner.calls.call import Calls
from replay_runner.calls.providers.decode import decode
from replay_runner.engine import trust
from replay_runner.engine.live.budget import Caps
from replay_runner.engine.live.client import Channel
from replay_runner.engine.live.keys import Keys, Refused, allowed_hosts, usual_hosts
from replay_runner.engine.live.policy import LiveCallPolicy, LiveReadPolicy
from replay_runner.engine.runner import Runner
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.workflows.sweep.ledger import Ledger

_BUSY = (429, 503, 529)
_NOT_THE_AGENTS_DOING = (401, 403, 407, 408)
_MOST_TRIES = 8
_LONGEST_PAUSE = 300
_STEP = 0.2


@dataclass(frozen=True)
class LiveOptions:
    model: bool = False
    reads: bool = False
    times: int = 1
    allowed_hosts: tuple[str, ...] = ()
    allow_hosted: bool = False
    caps: Caps = field(default_factory=Caps)
    ledger: Path = Path()


@functools.cache
def ledger_of(options: LiveOptions) -> Ledger:
    return Ledger(options.ledger, options.caps)


def _asked_pause(response: Response) -> float:
    """Returns the seconds that an answer asks us to wait, or 0."""
    after = header(response.headers, "retry-after")
    with contextlib.suppress(ValueError):
        return float(header(response.headers, "retry-after-ms")) / 1000
    with contextlib.suppress(ValueError):
        return float(after)
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(after).timestamp() - time.time()
    return 0


def _is_busy(response: Response) -> bool:
    # OpenAI answers an empty account with 429 too, and no wait mends that.
    return response.status in _BUSY and b"insufficient_quota" not in response.body.read()


def _pause_after(state: tenacity.RetryCallState) -> float:
    assert state.outcome
    asked = _asked_pause(state.outcome.result())
    return min(asked if asked > 0 else 2.0**state.attempt_number, _LONGEST_PAUSE)


class LiveCalls:
    def __init__(self, runner: Runner, recording: Trace, options: LiveOptions) -> None:
        self.options, self.calls, self._ledger = options, Calls(recording), ledger_of(options)
        self._runner, self._recording = runner, recording
        self.has_paused = False
        self.is_over = False
        """Set when the agent has ended, so that a call which has not left yet is dropped."""

    @functools.cached_property
    def _policies(self) -> tuple[LiveCallPolicy | None, LiveReadPolicy]:
        made = [(e.request, self.calls.of(e).kind) for e in self.calls.one_by_one]
        keys = Keys(self._runner.source(self._recording).redactor.vault)
        named, allowed = allowed_hosts(self.options.allowed_hosts), None
        if not trust.was_recorded_here(self._runner.store, self._recording):
            allowed = (
                usual_hosts(urlsplit(request.url).hostname or "" for request, _ in made) | named
            )
        reads = LiveReadPolicy((r for r, kind in made if kind in ("http", "model")), keys, allowed)
        try:
            return LiveCallPolicy(
                (request for request, kind in made if kind == "model"), keys,
                allow_hosted=self.options.allow_hosted, allowed=allowed, new_hosts=named,
                hosted_by_name=self._runner.project.config.live.allow_hosted,
            ), reads  # fmt: skip
        except InputError:
            return None, reads

    async def model(
        self, client: Channel, redactor: Redactor, request: Request, keys: Sequence[str]
    ) -> Response:
        """Returns the model's answer, or the one that was paid for under one of these keys."""
        if paid := self._ledger.answer(keys):
            return paid
        if not (policy := self._policies[0]):
            raise Refused("the trace holds no address of a model. Name its host with --allow-host")
        request = policy.check(client.with_history(request))
        outgoing = policy.with_keys(request)
        guessed = self._ledger.reserve(request)
        try:
            response = await self._patiently(client, redactor, outgoing, policy.keys)
        except (Refused, ConnectionError):
            self._ledger.release(guessed)
            raise
        self._ledger.settle(guessed, request, response, keys if response.status < 400 else ())
        return response

    async def read(self, client: Channel, redactor: Redactor, request: Request) -> Response:
        if self._recording.run.redaction.get("personal"):
            raise Refused("the trace has pseudonyms, which the real server does not know")
        policy = self._policies[1]
        outgoing = policy.with_keys(policy.check(request))
        return await self._patiently(client, redactor, outgoing, policy.keys)

    async def _patiently(
        self, client: Channel, redactor: Redactor, request: Request, keys: Keys
    ) -> Response:
        """Asks until the server has room. Raises if its answer says nothing about the agent."""

        async def ask() -> Response:
            while (left := self._ledger.paused_until - time.time()) > 0 and not self.is_over:
                self.has_paused = True
                await asyncio.sleep(min(left, _STEP))
            if self.is_over:
                raise Refused("the agent had ended")
            return await client.ask(request, keys, redactor)

        async def pause_all_jobs(seconds: float) -> None:
            self._ledger.pause(time.time() + seconds)

        response: Response = await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(_is_busy),
            stop=tenacity.stop_after_attempt(_MOST_TRIES),
            wait=_pause_after,
            sleep=pause_all_jobs,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(ask)
        if response.status in (*_BUSY, *_NOT_THE_AGENTS_DOING) or response.status >= 500:
            call = decode(Exchange(request=request, response=response))
            said = call.error if call else f"HTTP {response.status}"
            raise ConnectionError(f"{urlsplit(request.url).hostname} answered {said[:200]}")
        return response
