"""The tokens of model calls, and what they cost at list prices."""

from collections.abc import Iterable, Sequence
from typing import Self

from replay_mocks.exchange import Exchange, Model
from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.responses_socket import as_exchanges
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.calls.providers.stored import finished

BYTES_A_TOKEN = 4


class Cost(Model):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0
    """Of the calls whose price is known."""
    unpriced: int = 0
    """How many calls went to a model of unknown price."""
    guessed: int = 0
    """How many answers gave no usage, so that their tokens are guessed from their sizes."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, other: "Cost", times: int = 1) -> Self:
        return self.model_copy(update={n: value + times * getattr(other, n) for n, value in self})

    def __str__(self) -> str:
        tokens = f"{'about ' * bool(self.guessed)}{self.tokens:,} tokens"
        if self.unpriced == self.calls:
            return f"{tokens}, price unknown" if self.calls else tokens
        dollars = f"${self.dollars:,.2f}" if self.dollars >= 0.1 else f"${self.dollars:.4f}"
        return f"{tokens}, {'at least ' * bool(self.unpriced)}{dollars}"


def total(costs: Iterable[Cost]) -> Cost:
    found = Cost()
    for cost in costs:
        found = found.plus(cost)
    return found


def _dollars(model: str, url: str, given: int, cached: int, made: int) -> float | None:
    """Returns the price at that address, or else at the model's maker, as behind a proxy."""
    from genai_prices import Usage, calc_price  # slow to import

    usage = Usage(input_tokens=given, cache_read_tokens=min(cached, given), output_tokens=made)
    for name, address in (model, url), (model.rpartition("/")[2], None):
        try:
            return float(calc_price(usage, name, provider_api_url=address).total_price)
        except (LookupError, ValueError):
            continue
    return None


def of_call(exchange: Exchange, call: ModelCall) -> Cost:
    """Returns a decoded call's cost. One with no answer yet costs its input, and a refused one nothing."""
    if exchange.response and exchange.response.status >= 300:
        return Cost()
    usage, said = call.usage, (call.text, call.reasoning, *map(repr, call.tool_calls))
    given = (usage and usage.input_tokens) or exchange.request.body.size // BYTES_A_TOKEN
    made = usage.output_tokens if usage else None
    made = sum(map(len, said)) // BYTES_A_TOKEN if made is None else made
    cached = (usage and usage.cached_tokens) or 0
    dollars = _dollars(call.model, exchange.request.url, given, cached, made)
    return Cost(
        calls=1, input_tokens=given, output_tokens=made, dollars=dollars or 0,
        unpriced=dollars is None, guessed=not (usage and usage.input_tokens),
    )  # fmt: skip


def of_exchanges(exchanges: Sequence[Exchange]) -> Cost:
    """Returns the cost of those that are model calls."""
    made = (each for e in finished(exchanges) for each in as_exchanges(e) or [e])
    return total(of_call(e, call) for e in made if (call := decode(e)))
