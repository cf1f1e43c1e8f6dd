"""A run's model calls as a trajectory in the Agent Trajectory Interchange Format (ATIF)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate, dropwhile
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.calls.providers.parts import INSTRUCTING, LINKS
from replay_runner.calls.providers.shape import Message, ModelCall, ToolCall, ToolResult
from replay_runner.calls.providers.token_ids import token_ids
from replay_runner.calls.providers.writing import RequestedTool
from replay_runner.calls.tool_runs import end_of, model_calls
from replay_runner.formats.exporting.encoding import write_lines
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.views import Document
from replay_runner.views.text import count

_VERSION = "ATIF-v1.7"


def _present(fields: Document) -> Document:
    return {name: value for name, value in fields.items() if value or value == 0}


def _tool_call(call: ToolCall, fallback_id: str) -> Document:
    tool = RequestedTool(call.id or fallback_id, call.name, call.arguments, bool(call.id))
    return {"tool_call_id": tool.id, "function_name": tool.name, "arguments": tool.arguments_object}


@dataclass(eq=False)
class _Conversation:
    """Calls of which each repeats the one before it, and adds to it."""

    model: str
    tools: dict[str, Document] = field(default_factory=dict)
    steps: list[Document] = field(default_factory=list)
    last: Http | None = None
    _unanswered: list[tuple[Document, Document]] = field(default_factory=list)
    """Each tool call, with its step."""

    def _add(self, source: str, message: Message, more: Document) -> None:
        number = len(self.steps) + 1
        calls = [_tool_call(c, f"call_{number}_{n}") for n, c in enumerate(message.tool_calls, 1)]
        step = {"step_id": number, "source": source, "message": message.text}
        step |= _present({"reasoning_content": message.reasoning, "tool_calls": calls} | more)
        self._unanswered += [(call, step) for call in calls]
        self.steps.append(step)

    def _add_result(self, result: ToolResult) -> None:
        by_id = (pair for pair in self._unanswered if pair[0]["tool_call_id"] == result.call_id)
        by_name = (
            pair for pair in self._unanswered if result.name in ("", pair[0]["function_name"])
        )
        if not (pair := next(by_id, None) or next(by_name, None)):
            self._add("system", Message(role="system"), {})
            self.steps[-1]["observation"] = {"results": [{"content": result.content}]}
            return
        self._unanswered.remove(pair)
        call, step = pair
        entry = {"source_call_id": call["tool_call_id"], "content": result.content}
        step.setdefault("observation", {"results": []})["results"].append(entry)

    def add_prompt(self, messages: Sequence[Message]) -> None:
        for message in messages:
            for result in message.tool_results:
                self._add_result(result)
            if message.role == "assistant":  # no call of this conversation gave it
                self._add("agent", message, {"is_copied_context": True})
            elif message.text or not message.tool_results:
                source = "system" if message.role in INSTRUCTING else "user"
                self._add(source, Message(role="user", text=message.text), {})

    def add_answer(self, exchange: Http, call: ModelCall, started: float) -> None:
        ids, usage = token_ids(exchange), call.usage
        metrics = {
            "prompt_tokens": usage and usage.input_tokens,
            "completion_tokens": usage and usage.output_tokens,
            "cached_tokens": usage and usage.cached_tokens,
            "prompt_token_ids": ids.prompt,
            "completion_token_ids": ids.answer,
        }
        said = Message(
            role="assistant", text=call.text, reasoning=call.reasoning, tool_calls=call.tool_calls
        )
        self._add("agent", said, {
            "timestamp": datetime.fromtimestamp(started + end_of(exchange), UTC).isoformat(),
            "model_name": call.model, "metrics": _present(metrics), "llm_call_count": 1,
            "extra": {"replay_step": exchange.step},
        })  # fmt: skip
        for result in call.hosted_results:
            self._add_result(result)
        self.tools |= {tool.name: tool.model_dump(exclude_defaults=True) for tool in call.tools}
        self.last = exchange

    def gave(self, answer_id: str) -> bool:
        response = self.last and self.last.response
        return bool(response and f'"{answer_id}"'.encode() in response.body.read())


def _conversations(calls: Sequence[tuple[Http, ModelCall]], started: float) -> list[_Conversation]:
    found: list[_Conversation] = []
    by_prompt: dict[int, _Conversation] = {}
    for exchange, call in calls:
        new = call.messages
        keys = list(accumulate(map(repr, new), lambda key, text: hash((key, text)), initial=0))
        answered = (n for n in reversed(range(len(new))) if new[n].role == "assistant")
        link = next(filter(None, map(call.parameters.get, LINKS)), None)
        if (length := next((n for n in answered if keys[n] in by_prompt), None)) is not None:
            conversation = by_prompt.pop(keys[length])
            new = tuple(dropwhile(lambda message: message.role == "assistant", new[length:]))
        elif link and (linked := next((c for c in reversed(found) if c.gave(link)), None)):
            conversation, new = linked, tuple(m for m in new if m.role not in INSTRUCTING)
        else:
            found.append(conversation := _Conversation(call.model))
        conversation.add_prompt(new)
        conversation.add_answer(exchange, call, started)
        by_prompt[keys[-1]] = conversation
    return found


def _trajectory(trace: Trace, conversation: _Conversation, name: str) -> Document:
    meta = trace.run.meta
    agent = {
        "name": meta.get("agent_name") or "unknown",
        "version": meta.get("release_version") or "unknown",
        "model_name": conversation.model,
        "tool_definitions": [
            {"type": "function", "function": t} for t in conversation.tools.values()
        ],
    }
    return {
        "schema_version": _VERSION, "session_id": meta.get("session_id") or trace.id,
        "trajectory_id": name, "agent": _present(agent), "steps": conversation.steps,
    }  # fmt: skip


def write(trace: Trace, path: Path) -> Iterator[str]:
    every = model_calls(trace.of_type(Http))
    if not (calls := [(exchange, call) for exchange, call in every if not call.error]):
        raise InputError(
            f"trace {trace.id} holds no answered model call, so it makes no trajectory. "
            f"`replay show {trace.id}` lists its steps."
        )
    first, *others = _conversations(calls, trace.run.clock_start)
    inner = [_trajectory(trace, other, f"{trace.id}-{n}") for n, other in enumerate(others, 2)]
    root = _trajectory(trace, first, trace.id) | _present({"subagent_trajectories": inner})
    write_lines(path, [root])
    if failed := len(every) - len(calls):
        yield f"left out {count(failed, 'model call')} that failed"
    if others:
        yield f"put {count(len(others), 'further conversation')} under subagent_trajectories"
    if stripped := sum(any(m.attachments for m in call.messages) for _, call in calls):
        yield f"left out the attachments of {count(stripped, 'call')}"
