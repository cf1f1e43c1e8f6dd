"""What a model's answer shows of its reasoning."""

import re

from replay_runner.calls.providers.shape import ModelCall

_OPENING_TAG = re.compile(r"<(think|thinking|reasoning|scratchpad|analysis)>", re.IGNORECASE)
_THOUGHT = re.compile(r"^[ \t*]{0,8}(?:Thought|Reasoning|Plan)\**:\**", re.MULTILINE)
_AFTER_THOUGHT = re.compile(r"^[ \t*]{0,8}(?:Action|Final Answer|Answer)\**:", re.MULTILINE)
_NUMBERED = re.compile(r"^ {0,4}(?:Step \d+[:.]|\d+[.)]) +\S.*", re.MULTILINE)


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


def thinking_of(call: ModelCall) -> dict[str, str] | None:
    """Returns a call's reasoning. Its `source` says if the provider gave it, or only the answer."""
    if call.reasoning.strip():
        return {"source": "provider", "text": call.reasoning}
    written = _written_out(call).strip()
    return {"source": "answer", "text": written} if written else None
