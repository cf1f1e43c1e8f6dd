"""`replay ui` as a child process, and small traces for it to play."""

import contextlib
import json
import signal

import httpx

from replay_mocks.exchange import Body, Request, Response
from replay_runner.trace.events import Http
from replay_runner.workflows.sweep.report import Changes, Group, Result, Sweep

CHROMIUM = "/usr/bin/chromium"
# Chromium's own services must not look up a name, and the page needs none.
CHROMIUM_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",  # on a machine without one it is emulated, at a great cost
]
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


class Player:
    def __init__(self, url):
        self.url = url
        self.origin, _, self.token = url.partition("/?token=")
        headers = {"Authorization": f"Bearer {self.token}"}
        self.client = httpx.Client(
            base_url=f"{self.origin}/api/", headers=headers, trust_env=False, timeout=60
        )

    def get(self, path, status=200, **params):
        answer = self.client.get(path, params=params)
        assert answer.status_code == status, answer.text
        return answer.json()


@contextlib.contextmanager
def playing(project):
    with project.start("ui") as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), process.stderr.read()
            player = Player(url)
            with player.client:
                yield player
        finally:
            process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert "Traceback" not in errors, errors
    assert process.returncode == 0


def _body(value):
    return Body(value if isinstance(value, bytes) else json.dumps(value).encode())


def request(url, sent=b"", answer=b"{}", *, method="POST", status=200, headers=(), **fields):
    response = Response(status=status, body=_body(answer)) if status else None
    made = Request(method=method, url=url, headers=headers, body=_body(sent))
    return Http(request=made, response=response, **fields)


def tool_call(name, id="call", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": id, "type": "function", "function": function}


def chat(messages, text=None, calls=(), *, finish="stop", model="m", reasoning=None, **sent):
    message = {"content": text, "tool_calls": list(calls), "reasoning_content": reasoning}
    answer = {"choices": [{"message": message, "finish_reason": finish}]}
    url = "https://models.test/v1/chat/completions"
    return request(url, {"model": model, "messages": messages, **sent}, answer)


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def used(call, result):
    """The two messages that a tool call adds to a conversation."""
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def numbered(*events):
    """One a second, each lasting half of it."""

    def placed(step, event):
        ending = {"ended_at": step + 0.5} if isinstance(event, Http) else {}
        return event.model_copy(update={"step": step, "at": step, **ending})

    return [placed(step, event) for step, event in enumerate(events, 1)]


def sweep(day, causes, reproduced=20):
    """`causes` maps each cause to the ids of the traces that diverged for it."""
    failed = [name for names in causes.values() for name in names]
    groups = [
        Group(status="diverged", cause=cause, trace_ids=names, example=names[0],
              reproduce=f"replay-run {names[0]} --code current")
        for cause, names in causes.items()
    ]  # fmt: skip
    return Sweep(
        id=f"202601{day:02}", created=f"2026-01-{day:02}T12:00:00+00:00", seconds=41, groups=groups,
        counts={"reproduced": reproduced, "diverged": len(failed)},
        changes=Changes(since=f"202601{day - 1:02}", new=failed[:1], still_failing=failed[1:]),
        results=[Result(verdict="diverged", status="diverged", trace_id=name) for name in failed],
    )  # fmt: skip
