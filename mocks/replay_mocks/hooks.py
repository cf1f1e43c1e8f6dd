"""The events that an agent reports through the hooks, as they appear in recorded exchanges."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from replay_mocks.exchange import Exchange, Origin

HOST = "hooks.replay.invalid"
PREFIX = f"http://{HOST}/v1/"
WITH_RESULT = ("tool", "approval")
NOTES = ("checkpoint", "policy_block", "parser_error", "escalation", "metadata")
VERSION = 3
"""Version 1 has no `self`, and describes objects three levels deep. Version 2 has no client's headers."""


@dataclass(frozen=True)
class Hook:
    exchange: Exchange
    kind: str
    name: str
    fields: dict[str, Any]
    outcome: dict[str, Any]
    """`result` or `error`; empty if the call never ended."""

    def may_have_made(self, origin: Origin) -> bool:
        """Whether this call may have made a request that began while the call ran."""
        if origin.process != self.exchange.origin.process:
            return self.may_have_started(origin.process)
        if origin.sender:
            return origin.sender == "tool"
        if origin.position:  # only the thread that opened the connection is known
            return True
        beside = self._beside
        tasks = beside.get("tasks")
        is_other_task = isinstance(tasks, list) and origin.task in tasks
        return not (is_other_task or (beside.get("main_thread") and not origin.thread))

    def may_have_started(self, process: int) -> bool:
        """Whether a process that was active while this call ran may work for it."""
        processes = self._beside.get("processes")
        return not (isinstance(processes, list) and process in processes)

    @cached_property
    def _beside(self) -> dict[str, Any]:
        """The threads, tasks and processes that were surely not this call's."""
        response = self.exchange.response
        beside = document(response.body.read()).get("beside") if response else None
        return beside if isinstance(beside, dict) else {}

    @property
    def is_granted(self) -> bool:
        result = self.outcome.get("result")
        return isinstance(result, dict) and result.get("approved") is True


def document(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def hook_of(exchange: Exchange) -> Hook | None:
    kind = exchange.request.url.removeprefix(PREFIX)
    if kind not in (*WITH_RESULT, *NOTES):
        return None
    fields, response = document(exchange.request.body.read()), exchange.response
    answer = document(response.body.read()) if response and response.status == 200 else {}
    outcome: dict[str, Any] = {key: answer[key] for key in ("result", "error") if key in answer}
    return Hook(exchange, kind, str(fields.get("name", "")), fields, outcome)


def hooks_in(exchanges: Sequence[Exchange]) -> list[Hook]:
    return [hook for exchange in exchanges if (hook := hook_of(exchange))]


def agreed_version(asked: dict[str, Any]) -> int:
    """The version for a new recording. A copy of the hooks in a project may know only an earlier one."""
    known = asked.get("version")
    return min(known, VERSION) if isinstance(known, int) else VERSION


def version_of(exchanges: Sequence[Exchange]) -> int:
    """The version in which a run's events are described."""
    compared = [hook for hook in hooks_in(exchanges) if hook.kind != "metadata"]
    stated = (hook.fields.get("version") for hook in compared)
    return max((v for v in stated if isinstance(v, int)), default=1 if compared else VERSION)


def _covers(approval: Hook, arguments: Any) -> bool:
    """Whether the arguments that an approval names are the arguments that are used."""
    approved = approval.fields.get("arguments")
    if isinstance(approved, dict) and isinstance(arguments, dict):
        return all(
            name in arguments and arguments[name] == value for name, value in approved.items()
        )
    return approved is None or bool(approved == arguments)


def approval_for(name: str, arguments: Any, at: float, unspent: list[Hook]) -> Hook | None:
    """Spends the granted approval that lets this action go ahead, if there is one."""
    for approval in unspent:
        is_in_time = approval.is_granted and approval.exchange.finished_at <= at
        if is_in_time and approval.name == name and _covers(approval, arguments):
            unspent.remove(approval)
            return approval
    return None


def unapproved(hooks: Sequence[Hook]) -> Iterator[Hook]:
    unspent = [hook for hook in hooks if hook.kind == "approval"]
    for hook in hooks:
        arguments, at = hook.fields.get("arguments"), hook.exchange.at
        is_guarded = hook.kind == "tool" and hook.fields.get("guarded")
        if is_guarded and not approval_for(hook.name, arguments, at, unspent):
            yield hook
