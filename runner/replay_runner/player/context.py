"""A model call as the player shows it: what the model saw, what it thought, and what came of it."""

import json
import re

from replay_runner.base.loose_json import mapping, parse
from replay_runner.calls.providers.joining import join
from replay_runner.calls.providers.shape import Message
from replay_runner.player.streaming import pieces_of
from replay_runner.player.thinking import thinking_of
from replay_runner.verdict import words
from replay_runner.views import Document
from replay_runner.views.changes import Change, changes_since
from replay_runner.views.conversation import Conversations, Turn, content_of
from replay_runner.views.flags import is_failure

# How PNG, JPEG, GIF and WebP begin in base64. Every API sends inline images so.
_IMAGE = re.compile(r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/_-]{32,}={0,2}")
_PLACE = re.compile(r"(\w+)(?:\[(\d+)\])?")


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
        "thinking": thinking_of(call),
        "tool_calls": _tool_calls(turn, following),
        "pieces": pieces_of(turn),
        "tools": tools,
        "messages": _messages(turn, changes_since(earlier, turn)),
    }
