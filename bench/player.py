"""How quickly the player opens a run of 10,000 steps, and steps through it, in Chromium.

    bench/run player

The run has 100 conversations of 50 streamed model calls, each followed by a tool's request. Every
opening is the first that its server has seen. Times are taken in the page, up to the next paint.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from playwright.sync_api import Browser, Page, sync_playwright

from replay_mocks.exchange import Body, Request, Response
from replay_runner.audit.custody import drop_caches
from replay_runner.player import read_ahead
from replay_runner.trace.events import Http, Limits, Run
from replay_runner.trace.store import Store
from tests.support.player import CHROMIUM, CHROMIUM_FLAGS

STEPS, CALLS_A_CONVERSATION = 10_000, 50
OPENED_AT = (1, 2431, 4861, 7291, 9821)
_HEADERS = (("Content-Type", "application/json"), ("User-Agent", "bench"))
_WATCH = """
window.painted = (test) => new Promise((resolve) => {
  const check = () => test() ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(check);
  requestAnimationFrame(check);
});
window.shows = (step) =>
  document.querySelector(`.step[data-step="${step}"]`) && document.querySelector("a.row .title");
window.opened = painted(() => shows(location.hash.split("/")[3]));
window.laned = painted(() => {
  const canvas = document.querySelector("canvas");
  const colour = (y) => canvas.getContext("2d").getImageData(600, y, 1, 1).data.join();
  return canvas?.width > 600 && colour(27) !== colour(65); // a model call, and the empty track
});
window.flagged = painted(() => document.querySelector(".segments .faint")?.textContent);
window.loaded = painted(() => document.querySelector(".labels small")?.textContent);
"""
_STEP = """async (times) => {
  const found = [];
  while (found.length < times) {
    const next = Number(document.querySelector(".step").dataset.step) + 1;
    const started = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
    found.push((await painted(() => shows(next))) - started);
  }
  return found;
}"""


class Answer(NamedTuple):
    said: str
    call: dict[str, Any]
    chunks: list[bytes]


class Script:
    """What the run's model and its tool say."""

    def __init__(self) -> None:
        self._draw = draw = random.Random(1)
        self._vocabulary = ["".join(draw.choices("aeioubdgklmnprst", k=6)) for _ in range(5000)]

    def words(self, number: int) -> str:
        return " ".join(self._draw.choices(self._vocabulary, k=number))

    def answer(self, turn: int) -> Answer:
        function = {"name": "look_up", "arguments": json.dumps({"order": turn})}
        call, said = (
            {"id": f"call_{turn}", "type": "function", "function": function},
            self.words(10),
        )
        choices: list[object] = [{"delta": {"content": f"{word} "}} for word in said.split()]
        calls = [call] if (turn + 1) % CALLS_A_CONVERSATION else []
        choices.append({"delta": {"tool_calls": calls}, "finish_reason": "stop"})
        chunks = [f"data: {json.dumps({'choices': [each]})}\n\n".encode() for each in choices]
        return Answer(said, call, chunks)


def _events() -> Iterator[Http]:
    script = Script()
    messages: list[dict[str, Any]] = []

    def exchange(step: int, url: str, sent: bytes, chunks: list[bytes]) -> Http:
        request = Request(
            method="POST" if sent else "GET", url=url, headers=_HEADERS, body=Body(sent)
        )
        table = tuple((len(chunk), 20_000) for chunk in chunks)
        body = Body(b"".join(chunks))
        response = Response(status=200, headers=_HEADERS, body=body, at=step + 0.1, chunks=table)
        return Http(step=step, at=step, ended_at=step + 0.8, request=request, response=response)

    for turn in range(STEPS // 2):
        if turn % CALLS_A_CONVERSATION == 0:
            messages = [
                {"role": "system", "content": "Help."},
                {"role": "user", "content": script.words(30)},
            ]
        said, call, chunks = script.answer(turn)
        sent = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
        yield exchange(2 * turn + 1, "https://models.test/v1/chat/completions", sent, chunks)
        result = json.dumps({"notes": script.words(40)})
        yield exchange(2 * turn + 2, f"https://shop.test/orders/{turn}", b"", [result.encode()])
        messages.append({"role": "assistant", "content": said, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def write_run(store: Store) -> None:
    writer, now = store.create("long"), time.time()
    limits = Limits(memory_mb=1, processes=1, timeout=1)
    writer.append(
        Run(created=now, clock_start=now, command=("agent",), workspace="/", cwd="/", limits=limits)
    )
    for event in _events():
        writer.append(event)
    writer.close()


@contextmanager
def _opened(browser: Browser, store: Store, step: int, *, is_recorded: bool) -> Iterator[Page]:
    drop_caches(store)  # or the flags would be known from the opening before
    if is_recorded and (
        reader := read_ahead.start(store, "long", STEPS)
    ):  # as `replay record` does
        reader.wait()
    command = [sys.executable, "-m", "replay_runner", "ui"]
    with subprocess.Popen(
        command, env={"REPLAY_STORE": str(store.root)}, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
    ) as server:  # fmt: skip
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
                page.add_init_script(_WATCH)
                page.wait_for_timeout(1000)  # the browser is still starting its renderer
                page.goto(f"{url}#/runs/long/{step}")
                yield page
        finally:
            server.terminate()


def _print(name: str, times: list[float], target: float | None = None) -> None:
    median, high = statistics.median(times), sorted(times)[int(0.95 * len(times))]
    ratio = f"; {median / target:.2f}x the target of {target:.0f} ms" if target else ""
    print(f"{name:<36} median {median:6.0f} ms, 95th percentile {high:6.0f}{ratio}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store = Store(Path(folder) / "store")
        write_run(store)
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        opened, laned, loaded, early, late, recorded = [], [], [], [], [], []
        for step in OPENED_AT:
            with _opened(browser, store, step, is_recorded=True) as page:
                recorded.append(page.evaluate("flagged"))
            with _opened(browser, store, step, is_recorded=False) as page:
                opened.append(page.evaluate("opened"))
                with page.expect_response(lambda answer: "integrity" in answer.url, timeout=0):
                    early += page.evaluate(_STEP, 30)
                laned.append(page.evaluate("laned"))
                loaded.append(page.evaluate("flagged"))
                page.evaluate("loaded")
                late += page.evaluate(_STEP, 60)
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "replay_runner", "show", "long"], check=True,
            env={"REPLAY_STORE": str(store.root)}, stdout=subprocess.DEVNULL,
        )  # fmt: skip
        shown = 1000 * (time.perf_counter() - started)
    _print("open at a step", opened, 1000)
    _print("step, while the rest is being read", early, 50)
    _print("step, afterwards", late, 50)
    _print("lanes of the whole run", laned)
    _print("flags, as a recording leaves them", recorded, 1080)
    _print("flags, with nothing kept", loaded, 1080)
    print(f"`replay show` takes {shown / statistics.median(opened):.1f}x as long as opening")
