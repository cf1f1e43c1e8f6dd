"""Lets a replayed agent keep a base URL of `replay gateway`, which stands for an upstream."""

import weakref
from urllib.parse import urlsplit

from replay_mocks.exchange import Headers
from replay_mocks.matching.fields import split_url
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.proxy.base_urls import Target, redirected
from replay_runner.sandbox.observer import is_loopback
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace


class BaseUrls:
    """Resolves requests to a gateway's base URL. Any other server may have a path such as /openai.

    A gateway's address is the recorded one, loopback, or one that the agent was given in a
    variable.
    """

    def __init__(self, recording: Trace, log: RunLog) -> None:
        self._log, self._variables = log, recording.run.environment.values()
        pairs = [fact.value.partition(" ")[::2] for fact in recording.facts("base url")]
        self._upstreams = {base.rpartition("/")[2]: upstream for base, upstream in pairs}
        self._gateways = {split_url(base)[0] for base, _ in pairs}
        outbound = (e for e in recording.of_type(Http) if pairs and not e.inbound)
        self._addresses = {split_url(e.request.url)[0]: e.address for e in outbound}
        self._prefixes = weakref.WeakKeyDictionary[PendingExchange, tuple[str, str]]()

    def _is_gateway(self, origin: str, address: str) -> bool:
        if origin in self._addresses:
            return False
        is_given = any(f"{value}/".startswith(f"{origin}/") for value in self._variables)
        host = address.rpartition(":")[0].strip("[]")
        return origin in self._gateways or is_given or is_loopback(host)

    def resolve(self, pending: PendingExchange) -> None:
        """Turns a request to a base URL into a request to the upstream."""
        head = pending.head
        target, origin = Target.parse(head.target), f"{head.scheme}://{head.authority}"
        upstream = self._upstreams.get(target.name)
        if not upstream or head.is_for_proxy or not self._is_gateway(origin, pending.address):
            return
        self._log.fact("base url", f"{origin}/{target.name} {upstream}")
        self._prefixes[pending] = upstream, target.prefix
        parts = urlsplit(upstream)
        head.scheme, head.authority = parts.scheme, parts.netloc
        head.target = target.beneath(parts.path)
        head.headers = tuple(
            (k, parts.netloc if k.lower() == "host" else v) for k, v in head.headers
        )
        pending.address = self._addresses.get(split_url(upstream)[0], pending.address)

    def for_agent(self, pending: PendingExchange, headers: Headers) -> Headers:
        if pending not in self._prefixes or not pending.request:
            return headers
        return tuple(redirected(headers, pending.request.url, *self._prefixes[pending]))
