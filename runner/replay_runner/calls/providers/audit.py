"""The prompt and tool fields of an audit, derived from decoded model calls."""

import hashlib
from collections.abc import Sequence
from typing import Any

from replay_mocks.exchange import Exchange
from replay_runner.calls.providers.joining import ToolUse, join
from replay_runner.calls.providers.shape import ModelCall


def prompt_fields(call: ModelCall) -> dict[str, Any]:
    """`user_prompt` is the last thing that the user said. A hash covers a role's every message."""
    return {
        "model": call.model,
        "model_parameters": call.parameters,
        "system_prompt_hash": _hash(_texts(call, "system")),
        "developer_prompt_hash": _hash(_texts(call, "developer")),
        "user_prompt": next(reversed(_texts(call, "user")), None),
    }


def tool_fields(calls: Sequence[tuple[Exchange, ModelCall]]) -> list[dict[str, Any]]:
    """A row for each tool call of a run, whose model calls are given in order.

    `status` is `ok`, `error` or `no_result`. It is `error` only where the API marks a result so.
    """
    return [_row(order, use) for order, use in enumerate(join(calls), start=1)]


def _row(order: int, use: ToolUse) -> dict[str, Any]:
    result, returned_in = use.result, use.returned_in
    return {
        "order": order,
        "step": use.asked_in.step,
        "tool_call_id": use.call.id or (result and result.call_id) or None,
        "tool_name": use.call.name,
        "tool_input": use.call.arguments,
        "tool_output": result.content if result and not result.is_error else None,
        "tool_error": result.content if result and result.is_error else None,
        "status": "no_result" if result is None else "error" if result.is_error else "ok",
        # An agent can send a result before the stream that asked for it has closed.
        "latency": max(0.0, returned_in.at - use.asked_in.ended_at) if returned_in else None,
    }


def _texts(call: ModelCall, role: str) -> list[str]:
    return [message.text for message in call.messages if message.role == role and message.text]


def _hash(texts: list[str]) -> str | None:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest() if texts else None
