"""The fields of a request that make a server generate a recorded answer, at its recorded length."""

import re
from collections.abc import Sequence
from typing import Literal

from replay_runner.calls.providers.shape import ModelCall
from replay_runner.formats.exporting.encoding import to_json
from replay_runner.views import Document

type Server = Literal["vllm", "llama.cpp"]

_FILLER = " the"
"""One token in the common vocabularies."""
# A tool choice other than "none" makes a server use a grammar of its own.
_SETTINGS = {"temperature": 0, "tool_choice": "none"}


def _literal(text: str) -> str:
    """Returns a text as a string of GBNF, the notation for grammars that both servers read."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", text.replace("\0", ""))
    return '"' + re.sub(r"[\x01-\x1f\x7f]", lambda found: f"\\u{ord(found[0]):04x}", escaped) + '"'


def _generated(call: ModelCall) -> str:
    """Returns what a model wrote. The marks around its reasoning and its tool calls are not known."""
    calls = (to_json({"name": made.name, "arguments": made.arguments}) for made in call.tool_calls)
    return "\n".join(filter(None, (call.reasoning, call.text, *calls)))


def by_text(server: Server, call: ModelCall, length: int) -> Document:
    """The server splits the text into tokens, so filler follows and the limit on tokens ends it."""
    grammar = f"root ::= {_literal(_generated(call))} {_literal(_FILLER)}*"
    if server == "vllm":
        return {"structured_outputs": {"grammar": grammar}, "min_tokens": length, **_SETTINGS}
    return {"grammar": grammar, "ignore_eos": True, **_SETTINGS}


def by_ids(call: ModelCall, ids: Sequence[int]) -> Document:
    """For llama.cpp. A grammar cannot name the token that ends an answer, and allows it at its own end."""
    forced = ids if call.cut_off else ids[:-1]
    rule = " ".join(f"<[{number}]>" for number in forced) or '""'
    return {"grammar": f"root ::= {rule}", **_SETTINGS}
