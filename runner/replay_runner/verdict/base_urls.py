"""What the verdict says about the base URL that a replayed agent was given."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from replay_mocks.exchange import Exchange
from replay_mocks.matching.fields import split_url
from replay_runner.trace.reader import Trace
from replay_runner.verdict.report import Tolerated


def moved(recorded: Trace, replayed: Trace) -> Iterator[Tolerated]:
    olds = [fact.value.partition(" ")[::2] for fact in recorded.facts("base url")]
    for base, upstream in (fact.value.partition(" ")[::2] for fact in replayed.facts("base url")):
        before = [old for old, same in olds if same == upstream]
        if before and base not in before:
            reason = f"the gateway's base URL for {upstream}, at another address"
            yield Tolerated(step=1, path="url", recorded=before[0], replayed=base, reason=reason)


def _backwards(exchange: Exchange) -> list[str]:
    return split_url(exchange.request.url)[1].partition("?")[0].split("/")[:0:-1]


def remedy(unused: Iterable[Exchange], replayed: Exchange) -> str:
    """Returns advice if a request ends as a recorded one does but goes to another server, or ""."""

    def shared(exchange: Exchange) -> str:
        pairs = zip(_backwards(exchange), _backwards(replayed), strict=False)
        ending = list(takewhile(lambda pair: pair[0] == pair[1], pairs))
        return "".join(f"/{segment}" for segment, _ in reversed(ending))

    origin, method = split_url(replayed.request.url)[0], replayed.request.method
    alike = (e for e in unused if e.request.method == method)
    best = max(alike, key=lambda exchange: len(shared(exchange)), default=None)
    if best is None or len(ending := shared(best)) < 2 or split_url(best.request.url)[0] == origin:
        return ""
    old, new = (e.request.url.partition("?")[0].removesuffix(ending) for e in (best, replayed))
    return f"step {best.step} went to another server. In the agent's base URL, put {old} in place of {new}"
