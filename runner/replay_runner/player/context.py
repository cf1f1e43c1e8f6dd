"""A model call as the player shows it: what the model saw, what it thought, and what came of it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from replay_mocks.codecs import eventstream
from replay_mocks.exchange import Response
from replay_runner.base.loose_json import mapping, parse
from replay_runner.calls.providers.joining import join
from replay_runner.calls.providers.shape import Message, ModelCall
from replay_runner.calls.providers.streams import unframe
from replay_runner.verdict import words
from replay_runner.views import Document
from replay_runner.views.changes import Change, changes_since
from replay_runner.views.conversation import Conversations, Turn, content_of
from replay_runner.views.flags import is_failure

_OPENING_TAG = re.compile(r"<(think|thinking|reasoning|scratchpad|analysis)>", re.IGNORECASE)
_THOUGHT = re.compile(r"^[ \t*]{0,8}(?:Thought|Reasoning|Plan)\**:\**", re.MULTILINE)
_AFTER_THOUGHT = re.compile(r"^[ \t*]{0,8}(?:Action|Final Answer|Answer)\**:", re.MULTILINE)
_NUMBERED = re.compile(r"^ {0,4}(?:Step \d+[:.]|\d+[.)]) +\S.*", re.MULTILINE)
type Piece = tuple[float, str, str]
"""Its time, `text` or `reasoning`, and its characters."""

_PROSE_KEYS = ("content", "text", "delta", "thinking", "reasoning", "reasoning_content", "refusal")
# How PNG, JPEG, GIF and WebP begin in base64. Every API sends inline images so.
_IMAGE = re.compile(r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/_-]{32,}={0,2}")
_PLACE = re.compile(r"(\w+)(?:\[(\d+)\])?")


def _written_out(call: ModelCall) -> str:
    text = call.text
    if tag := _OPENING_TAG.search(text):
        return text[tag.end() :].partition(f"</{tag[1]}>")[0]
    if thought := _THOUGHT.search(text):
        end = _AFTER_THOUGHT.search(text, thought.end())
        return text[thought.end() : end.start() if end else None]
    if call.tool_calls:
        return text
    steps = _NUMBERED.findall(text)
    return "\n".join(steps) if len(steps) > 1 else ""


def _thinking(call: ModelCall) -> dict[str, str] | None:
    """Returns a call's reasoning. Its `source` says if the provider gave it, or only the answer."""
    if call.reasoning.strip():
        return {"source": "provider", "text": call.reasoning}
    written = _written_out(call).strip()
    return {"source": "answer", "text": written} if written else None


def _whole_events(response: Response) -> Iterator[tuple[bytes, float]]:
    """The chunks, with each cut moved to the end of a frame or a line."""
    pieces, rest = response.pieces(), b""
    is_framed = bool(eventstream.split(response.body.read())[0])
    for data, at in pieces:
        rest += data
        end = len(rest) - len(eventstream.split(rest)[1]) if is_framed else rest.rfind(b"\n") + 1
        if end:
            yield rest[:end], at
            rest = rest[end:]


def _prose(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _prose(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _prose(item, key)
    elif isinstance(value, str) and value and key in _PROSE_KEYS:
        yield value


def _pieces(turn: Turn) -> list[Piece]:
    """Returns timed pieces that add up to a streamed answer. What cannot be placed comes last."""
    response = turn.exchange.response
    if not (turn.call.streamed and response and len(response.chunks) > 1):
        return []
    whole = {"reasoning": turn.call.reasoning, "text": turn.call.text}
    reached = dict.fromkeys(whole, 0)
    found: list[Piece] = []
    for data, at in _whole_events(response):
        for piece in _prose(unframe(data).events):
            for name, text in whole.items():
                start = reached[name]
                # A decoder puts a blank line between two passages of reasoning.
                if match := next(
                    (p for p in (piece, f"\n\n{piece}") if text.startswith(p, start)), ""
                ):
                    found.append((round(at, 4), name, match))
                    reached[name] += len(match)
                    break
    end = round(turn.exchange.finished_at, 4)
    return found + [(end, n, text[reached[n] :]) for n, text in whole.items() if text[reached[n] :]]


def _images(message: Message, request: Document) -> list[str]:
    if not (place := _PLACE.fullmatch(message.path)):
        return []
    value = request.get(place[1])
    if place[2] and isinstance(value, list) and int(place[2]) < len(value):
        value = value[int(place[2])]
    return _IMAGE.findall(json.dumps(value))


def _messages(turn: Turn, changes: list[Change]) -> list[Document]:
    has_attachments = any(message.attachments for message in turn.call.messages)
    request = mapping(parse(turn.exchange.request.body.read())) if has_attachments else {}
    documents = []
    for change in changes:
        message = change.message
        document = {"state": change.state} | message.model_dump(
            exclude={"path"}, exclude_defaults=True
        )
        if change.before:
            document["diff"] = words.segments(content_of(change.before), content_of(message))
        if change.place in turn.stored:
            document["stored"] = True
        elif message.attachments and change.place is not None:
            document["images"] = _images(message, request)
        documents.append(document)
    return documents


def _tool_calls(turn: Turn, following: Turn | None) -> list[Document]:
    calls = [(each.exchange, each.call) for each in (turn, following) if each]
    return [
        use.call.model_dump()
        | {
            "result": use.result.content if use.result else None,
            "failed": bool(use.result and is_failure(use.result)),
            "result_step": use.returned_in.step if use.returned_in else None,
        }
        for use in join(calls)[: len(turn.call.tool_calls)]
    ]


def context_of(turn: Turn, conversations: Conversations) -> Document:
    earlier, call = conversations.previous(turn), turn.call
    following = conversations.following(turn) if call.tool_calls else None
    offered = {tool.name: tool for tool in earlier.call.tools} if earlier else {}
    chosen = {made.name for made in call.tool_calls}

    def state(name: str, tool: object) -> str:
        if earlier is None or offered.get(name) == tool:
            return "kept"
        return "changed" if name in offered else "added"

    tools = [
        tool.model_dump() | {"chosen": tool.name in chosen, "state": state(tool.name, tool)}
        for tool in call.tools
    ]
    tools += [
        offered[name].model_dump() | {"chosen": name in chosen, "state": "dropped"}
        for name in sorted(offered.keys() - {tool.name for tool in call.tools})
    ]
    return call.model_dump(exclude={"messages", "tools", "tool_calls", "hosted_results"}) | {
        "step": turn.step,
        "previous_step": earlier.step if earlier else None,
        "unseen_history": turn.has_unseen_history,
        "thinking": _thinking(call),
        "tool_calls": _tool_calls(turn, following),
        "pieces": _pieces(turn),
        "tools": tools,
        "messages": _messages(turn, changes_since(earlier, turn)),
    }
