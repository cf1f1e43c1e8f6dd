"""What every wire format needs to know of an answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from replay_runner.base.loose_json import Object, as_text
from replay_runner.calls.providers.shape import ModelCall

type Events = Iterator[tuple[str, Object]]
"""Each with its name, or "" where the format has none."""


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Any
    has_own_id: bool

    @property
    def arguments_text(self) -> str:
        return as_text({} if self.arguments is None else self.arguments)

    @property
    def arguments_object(self) -> Object:
        """For the formats that can hold only an object."""
        if isinstance(self.arguments, dict):
            return self.arguments
        return {} if self.arguments in (None, "") else {"input": self.arguments}


@dataclass(frozen=True)
class Said:
    call: ModelCall
    id: str
    model: str
    streams_usage: bool = False

    @property
    def calls(self) -> list[Call]:
        """Those that the agent is to run. Most formats require an id."""
        return [
            Call(call.id or f"call_{self.id}_{index}", call.name, call.arguments, bool(call.id))
            for index, call in enumerate(self.call.tool_calls)
            if not call.hosted
        ]

    @property
    def tokens(self) -> tuple[int, int]:
        usage = self.call.usage
        return (usage.input_tokens or 0, usage.output_tokens or 0) if usage else (0, 0)

    def stop_reason(self, *, done: str, tools: str, limit: str, filtered: str) -> str:
        if self.call.filtered:
            return filtered
        return limit if self.call.cut_off else tools if self.calls else done
