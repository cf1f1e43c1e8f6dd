"""Whatever a run said comes back from its saved text byte for byte."""

import json

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_mocks.exchange import Body, Request, Response, SocketMessage
from replay_runner.formats.saved import steps, yaml_text
from replay_runner.formats.saved.bodies import as_hidden, from_hidden
from replay_runner.formats.saved.history import Folding, Unfolding
from replay_runner.trace.events import Command, Http

ODD = [
    "\n",
    " ",
    "\t",
    "\r",
    "\x85",
    "\u2028",
    "\ufeff",
    "\0",
    "\ud800",
    "é",
    "😀",
    "<",
    "#",
    ": ",
    "yes",
]
ODD += ["- ", "---", "'", '"', "\\", "1e3", "(as before)", "(begins as before) ", "long " * 90]
texts = st.lists(st.sampled_from(ODD), max_size=5).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
layouts = st.sampled_from([{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 3}])


def encoded(text):
    return Body(text.encode(errors="surrogatepass"))


@st.composite
def runs(draw):
    history, events = [], []
    for _ in range(draw(st.integers(1, 4))):
        history = [*history[draw(st.integers(0, 1)) :], draw(values)]
        document = {"messages": history, "tools": history[0], "prompt": "long " * 90 + draw(texts)}
        body = json.dumps(document, ensure_ascii=draw(st.booleans()), **draw(layouts))
        headers = draw(
            st.lists(st.tuples(st.sampled_from(["A", "a", "User-Agent"]), texts), max_size=3)
        )
        events += [
            Http(
                request=Request(
                    method="POST", url=draw(texts), headers=headers, body=encoded(body)
                ),
                response=Response(status=200, body=encoded(draw(texts))),
                messages=[SocketMessage(sender="agent", type="text", body=encoded(body))],
            ),
            Command(
                arguments=draw(st.lists(texts, max_size=3)),
                output=Body(draw(st.binary(max_size=4))),
            ),
        ]
    return events


def written(events):
    history = Folding()
    shown, hidden = zip(*(steps.split(event, history) for event in events), strict=True)
    return "\n".join(yaml_text.dump([step]) for step in shown), json.dumps(
        hidden, default=as_hidden
    )


@settings(max_examples=150)
@given(runs(), st.sampled_from(["\n", "\r\n"]))
def test_steps_come_back_as_they_were(events, line_end):
    text, details = written(events)
    tidied = line_end.join(line.rstrip(" \t") for line in text.split("\n"))
    pairs = zip(
        yaml.load(tidied, yaml.CSafeLoader),
        json.loads(details, object_hook=from_hidden),
        strict=True,
    )
    history = Unfolding()
    assert [steps.joined(*pair, history) for pair in pairs] == events


def conversation(prompt, turns):
    messages = [{"role": "system", "content": prompt}]
    for turn in range(turns):
        messages.append({"role": "user", "content": f"Question number {turn}. " * 9})
        body = {"messages": messages, "tools": [{"description": "A tool. " * 40}]}
        yield Http(request=Request(method="POST", url="/chat", body=encoded(json.dumps(body))))


def test_a_history_is_written_once_and_a_changed_line_of_its_prompt_is_one_line():
    prompts = (f"You help. \n\tBe {word}.\nThank them." for word in ("kind", "warm"))
    old, new = (written(list(conversation(prompt, 150)))[0] for prompt in prompts)
    assert old.count("Question number 0.") == 9 and old.count("A tool.") == 40
    assert sum(a != b for a, b in zip(old.splitlines(), new.splitlines(), strict=True)) == 1
