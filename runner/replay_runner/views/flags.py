"""Signs of trouble in a run. They point at where to look, and are no part of the verdict."""

import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from replay_mocks.hooks import HOST as HOOKS_HOST
from replay_mocks.mcp.calls import has_mcp_headers
from replay_runner.base.loose_json import mapping, objects, parse
from replay_runner.calls.call import Call, http_call, plain_call
from replay_runner.calls.effects import Effect, of_mcp_tool, was_refused
from replay_runner.calls.providers.shape import ToolResult
from replay_runner.trace.events import Http, Run
from replay_runner.verdict.words import as_text
from replay_runner.views import Document, tools
from replay_runner.views.conversation import Conversations, Turn, content_of
from replay_runner.views.file_edits import FileEdits, is_edit
from replay_runner.views.session_calls import SessionCalls
from replay_runner.views.text import brief

type Kind = Literal[
    "repeated_call", "tool_error", "cut_off", "task_dropped", "system_dropped", "duplicated_write"
]

_CALLS_REMEMBERED = 10
_QUOTED = 120
_READS_AS_ERROR = re.compile(r"\s*(error\b|\w*(error|exception):|traceback \()", re.IGNORECASE)
_sorted_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


@dataclass(frozen=True)
class Flag:
    step: int
    kind: Kind
    message: str
    earlier_step: int | None = None


class _Asked(NamedTuple):
    signature: str
    step: int
    call_id: str
    is_edit: bool


class _Thread(NamedTuple):
    """What is remembered of a conversation, as of one call."""

    task: tuple[str, ...]
    asked: tuple[_Asked, ...] = ()
    is_new: bool = True


def _quote(text: str) -> str:
    return brief(text, _QUOTED)


def _signature(name: str, arguments: Any) -> str:
    return f"{name}({_sorted_json(arguments or {})})"


def is_failure(result: ToolResult) -> bool:
    """Whether a tool failed. OpenAI's and Gemini's formats have no mark, so the text has to tell."""
    if result.is_error or _READS_AS_ERROR.match(result.content):
        return True
    return '"error"' in result.content and bool(mapping(parse(result.content)).get("error"))


def _opening(turn: Turn) -> _Thread:
    return _Thread(tuple(m.text for m in turn.messages if m.role == "user" and m.text))


def _still_holds(turn: Turn, text: str) -> bool:
    return any(text in content_of(message) for message in turn.messages)


def _newest_results(turn: Turn) -> Iterator[ToolResult]:
    for message in reversed(turn.messages):
        if message.role == "assistant":
            break
        yield from message.tool_results


def _last_asked(asked: tuple[_Asked, ...], signature: str) -> int | None:
    """Returns the step of the same call, unless an edit was asked for since."""
    for each in reversed(asked):
        if each.signature == signature:
            return each.step
        if each.is_edit:
            break
    return None


class Watcher:
    """Raises the flags of a run, whose exchanges it must be given in order."""

    def __init__(
        self,
        conversations: Conversations,
        run: Run,
        edits: FileEdits | None = None,
        name: Callable[[int], str] = "step {}".format,
    ) -> None:
        self._run, self._name = run, name
        self._edits, self._last_edit = edits or FileEdits(), 0
        self._conversations, self._rules = conversations, run.rules
        self._has_prompts = "content" not in run.lacks
        self._threads: dict[int, _Thread] = {}
        self._tool_calls: deque[tuple[str, int]] = deque(maxlen=_CALLS_REMEMBERED)
        self._repeats_asked: set[str] = set()
        self._writes: dict[object, tuple[int, str]] = {}
        self._listed: dict[tuple[str, str], Effect] = {}
        self._last_tool_error = 0

    def flags_at(self, exchange: Http, annotation: Document) -> list[Flag]:
        if exchange.inbound:
            return []
        if turn := self._conversations.turn(exchange.step):
            return list(self._model_call(turn))
        if exchange.messages and (flags := list(self._session(exchange))):
            return flags
        if "mcp" in annotation or "hook" in annotation:
            return list(self._tool(exchange.step, annotation))
        if "subject" in annotation:
            return list(self._service(exchange, annotation))
        return list(self._request(exchange))

    @cached_property
    def _of_sessions(self) -> tuple[SessionCalls, "Watcher"]:
        calls = SessionCalls(self._edits)
        watcher = Watcher(calls.conversations, self._run, calls.edits, calls.name)
        watcher._repeats_asked = self._repeats_asked
        return calls, watcher

    def _session(self, session: Http) -> Iterator[Flag]:
        """Flags the model calls of a WebSocket session, all at the step that they share."""
        calls, watcher = self._of_sessions
        for turn in calls.add(session):
            for flag in watcher._model_call(turn):
                message = f"call {calls.places[turn.step][1]}: {flag.message}"
                earlier = calls.places[flag.earlier_step][0] if flag.earlier_step else None
                yield Flag(session.step, flag.kind, message, earlier)

    def _tool_error(self, step: int, message: str) -> Flag:
        self._last_tool_error = step
        return Flag(step, "tool_error", _quote(message))

    def _model_call(self, turn: Turn) -> Iterator[Flag]:
        earlier = self._conversations.previous(turn)
        if earlier and self._conversations.continued(turn):
            thread = self._threads[earlier.step]
            yield from self._losses(earlier, turn, thread)
            task = tuple(text for text in thread.task if _still_holds(turn, text))
            asked = self._still_current(thread.asked, earlier, turn)
            thread = _Thread(task, asked, thread.is_new and turn.dialogue == earlier.dialogue)
        else:
            thread = _opening(turn)
        yield from self._failed_results(earlier, turn)
        if turn.call.cut_off and not (turn.call.error and not turn.call.text):
            reason = turn.call.stop_reason or "its stream ended early"
            yield Flag(turn.step, "cut_off", _quote(f"the answer was cut off ({reason})"))
        is_resent = earlier and earlier.exchange.request.body == turn.exchange.request.body
        is_resent = is_resent and self._has_prompts
        if earlier and is_resent and not (earlier.call.error or earlier.call.cut_off):
            message = f"the same request as at {self._name(earlier.step)}, which was answered"
            yield Flag(turn.step, "repeated_call", message, earlier.step)
        asked = thread.asked
        for place, call in enumerate(turn.call.tool_calls):
            signature = _signature(call.name, call.arguments)
            step = None if is_resent else _last_asked(asked, signature)
            # The calls before it in this answer run first, and may change a file.
            if step and not (place and step < turn.step and self._leads_to_edit(turn)):
                self._repeats_asked.add(signature)
                message = f"{_quote(signature)} was already called at {self._name(step)}"
                yield Flag(turn.step, "repeated_call", message, step)
            if edits := is_edit(call.name, call.arguments):
                self._last_edit = turn.step
            asked = (*asked, _Asked(signature, turn.step, call.id, edits))[-_CALLS_REMEMBERED:]
        self._threads[turn.step] = _Thread(thread.task, asked, thread.is_new)

    def _leads_to_edit(self, turn: Turn) -> bool:
        following = next(self._conversations.after(turn.step), None)
        return self._edits.between(turn.step, following.step if following else math.inf)

    def _still_current(
        self, asked: tuple[_Asked, ...], earlier: Turn, turn: Turn
    ) -> tuple[_Asked, ...]:
        """Returns the calls that no changed file has outdated, now that their results are in."""
        if self._edits.between(earlier.step, turn.step):
            # What the last call wrote itself, such as a report, is no reason to make it again.
            return asked[-1:] if earlier.call.tool_calls else ()
        if self._last_edit < earlier.step:
            return asked
        failed = {(earlier.step, r.call_id) for r in _newest_results(turn) if is_failure(r)}
        return tuple(
            each._replace(is_edit=False) if (each.step, each.call_id) in failed else each
            for each in asked
        )

    def _losses(self, earlier: Turn, turn: Turn, thread: _Thread) -> Iterator[Flag]:
        if turn.has_unseen_history or not self._has_prompts:
            return
        # A later message of the first call may be a passing note, such as the state of a page.
        for task in thread.task[: 1 if thread.is_new else None]:
            if not _still_holds(turn, task):
                message = f"the task fell out of the context: “{_quote(task)}”"
                yield Flag(turn.step, "task_dropped", message, earlier.step)
                break
        now, then = turn.instructions, earlier.instructions
        for text in then:
            if text and not _still_holds(turn, text):
                is_cut = any(text.startswith(rest.rstrip(". …")) for rest in now)
                if is_cut or len(now) < len(then):
                    what = "was cut short" if is_cut else "fell out of the context"
                    message = f"a system message {what}: “{_quote(text)}”"
                    yield Flag(turn.step, "system_dropped", message, earlier.step)
                    break

    def _failed_results(self, earlier: Turn | None, turn: Turn) -> Iterator[Flag]:
        """Flags tools that ran inside the agent, whose failure shows only in the next request."""
        fresh = list(turn.call.hosted_results)
        if earlier and self._last_tool_error <= earlier.step and turn.prints != earlier.prints:
            fresh += _newest_results(turn)
        for result in filter(is_failure, fresh):
            calls = earlier.call.tool_calls if earlier else ()
            name = result.name or next((c.name for c in calls if c.id == result.call_id), "a tool")
            yield Flag(turn.step, "tool_error", _quote(f"{name} failed: {result.content}"))

    def _tool(self, step: int, annotation: Document) -> Iterator[Flag]:
        part = annotation.get("mcp") or annotation["hook"]
        server = part.get("server", "")
        if part.get("method") == "tools/list":
            for tool in objects(mapping(part.get("result")).get("tools")):
                self._listed[server, as_text(tool.get("name"))] = of_mcp_tool(tool)
        if annotation["kind"] != "tool" and part.get("method") != "tools/call":
            return
        name = as_text(part.get("name"))
        if failure := tools.failure(part):
            yield self._tool_error(step, f"{name} failed: {failure}")
        signature = _signature(name, part.get("arguments"))
        effect = self._listed.get((server, name)) or of_mcp_tool({})
        if part.get("guarded") or (effect.kind == "write" and not effect.is_idempotent):
            if earlier := self._writes.get((server, signature)):
                message = f"{_quote(signature)} was already run at step {earlier[0]}"
                yield Flag(step, "duplicated_write", message, earlier[0])
            self._writes[server, signature] = step, ""
        elif (
            (first := dict(self._tool_calls).get(signature))
            and signature not in self._repeats_asked
            and not (first < self._last_edit or self._edits.between(first + 1, step))
        ):
            message = f"{_quote(signature)} was already called at step {first}"
            yield Flag(step, "repeated_call", message, first)
        self._tool_calls.append((signature, step))
        if not failure and is_edit(name, part.get("arguments")):
            self._last_edit = step

    def _request(self, exchange: Http) -> Iterator[Flag]:
        request, response, step = exchange.request, exchange.response, exchange.step
        if (
            request.method == "GET"
            and response
            and response.status < 400
            and exchange.ending != "dropped"
        ):
            return  # most requests are such, and the checks below are slow
        is_plumbing = HOOKS_HOST in request.url or has_mcp_headers(exchange)
        if is_plumbing or self._rules.reason_to_skip(request):
            return
        subject = f"{request.method} {request.url}"
        if response and response.status >= 400:
            yield self._tool_error(step, f"{subject} answered {response.status}")
        elif exchange.ending == "dropped" or (not response and exchange.ending == "cancelled"):
            yield self._tool_error(step, f"{subject} got no whole answer")
        if (call := http_call(exchange)).kind == "http":
            yield from self._repeated_write(exchange, call)

    def _service(self, exchange: Http, annotation: Document) -> Iterator[Flag]:
        if self._rules.reason_to_skip(exchange.request):
            return
        response, subject = exchange.response, annotation["subject"]
        if exchange.ending == "dropped":
            yield self._tool_error(exchange.step, f"{subject} got no whole answer")
        elif response and response.status >= 400 and not annotation["setup"]:
            yield self._tool_error(exchange.step, f"{brief(subject, 40)}: {annotation['outcome']}")
        call = plain_call(exchange)
        # A query that calls a function may write, but a second one is no sign of trouble.
        is_query = annotation["kind"] != "grpc" and call.effect.kind == "unknown"
        if not (is_query or annotation.get("rolled_back")):
            yield from self._repeated_write(exchange, call)

    def _repeated_write(self, exchange: Http, call: Call) -> Iterator[Flag]:
        step, subject = exchange.step, call.label
        is_harmless = call.effect.is_idempotent or call.effect.looks_like_a_read
        if call.effect.may_write and not (is_harmless or was_refused(exchange)):
            content, key = call.identity
            earlier = self._writes.get(content)
            if earlier and not (key and key == earlier[1]):
                how = "another idempotency key" if key else "no idempotency key"
                message = f"{_quote(subject)} was already sent at step {earlier[0]}, with {how}"
                yield Flag(step, "duplicated_write", message, earlier[0])
            self._writes[content] = step, key
