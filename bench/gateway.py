"""What `replay gateway` adds to streamed model calls, and whether it loses or mixes any.

The same load goes straight to a local model, through the gateway, and through mitmdump as a reverse
proxy that saves its flows. Each event carries the time at which the model sent it.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from replay_runner.trace.events import Http
from replay_runner.trace.store import Store

EPISODES, CALLS, EVENTS, EVENT_GAP, TURN_BYTES = 100, 5, 50, 0.02, 2000
BIN = Path(sys.executable).parent


@dataclass
class Load:
    first_event: list[float] = field(default_factory=list)
    """Seconds from sending a request to its first event."""
    transit: list[float] = field(default_factory=list)
    """Seconds from the model's sending an event to its arrival."""
    calls: dict[str, list[tuple[bytes, bytes]]] = field(default_factory=dict)


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            size = int(head.partition(b"content-length:")[2].split()[0])
            user = json.loads(await reader.readexactly(size))["user"]
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                b"Transfer-Encoding: chunked\r\n\r\n"
            )
            for number in range(EVENTS):
                delta = {"choices": [{"index": 0, "delta": {"content": f"{user} {number} "}}]}
                event = f"data: {json.dumps(delta | {'sent': time.monotonic()})}\n\n".encode()
                writer.write(b"%x\r\n%s\r\n" % (len(event), event))
                await asyncio.sleep(EVENT_GAP)
            writer.write(b"0\r\n\r\n")


def _model(listener: socket.socket) -> None:
    async def serve() -> None:
        await (await asyncio.start_server(_answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(serve())


async def _episode(port: int, prefix: str, name: str, load: Load) -> None:
    chance = random.Random(name)
    await asyncio.sleep(chance.random() * EVENTS * EVENT_GAP)  # so that calls do not start in step
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    messages = []
    for _ in range(CALLS):
        messages.append({"role": "user", "content": chance.randbytes(TURN_BYTES // 2).hex(" ", 4)})
        body = json.dumps({"model": "m", "stream": True, "user": name, "messages": messages})
        started = time.monotonic()
        writer.write(
            f"POST {prefix}/v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
            f"Authorization: Bearer sk-bench-4fT9xQ2mLp7Zr8Vb1Nc6\r\nX-Replay-Run-Id: {name}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        answer, seen = b"", 0
        while size := int(await reader.readline(), 16):
            answer += (await reader.readexactly(size + 2))[:-2]
            now = time.monotonic()
            for event in answer[seen:].split(b"\n\n")[:-1]:
                if not seen:
                    load.first_event.append(now - started)
                load.transit.append(now - json.loads(event[6:])["sent"])
                seen += len(event) + 2
        await reader.readline()
        load.calls.setdefault(name, []).append((body.encode(), answer))
    writer.close()


async def _load(port: int, prefix: str, episodes: int) -> Load:
    load = Load()
    names = (f"of-{episodes}-episode-{number}" for number in range(episodes))
    await asyncio.gather(*(_episode(port, prefix, name, load) for name in names))
    assert len(load.transit) == episodes * CALLS * EVENTS
    return load


@contextlib.contextmanager
def _proxy(command: list[str], port: int, folder: Path) -> Iterator[int]:
    variables = {"HOME": str(folder), "REPLAY_STORE": str(folder / "store")}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdout=quiet, stderr=quiet
    ) as process:
        try:
            while True:
                assert process.poll() is None, f"{command[0]} did not start"
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            time.sleep(2)  # until all of it has loaded
            yield process.pid
        finally:
            process.terminate()


def _usage(pid: int) -> tuple[float, float]:
    """CPU seconds, and the peak of resident megabytes, with those of its children."""
    seconds = megabytes = 0.0
    for each in (str(pid), *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        ticks = Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()[11:13]
        seconds += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        status = Path(f"/proc/{each}/status").read_text()
        megabytes += int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return seconds, megabytes


def _measure(
    name: str, port: int, prefix: str = "", pid: int = 0
) -> dict[str, list[tuple[bytes, bytes]]]:
    calls = {}
    for episodes in (1, EPISODES):
        before = _usage(pid)[0] if pid else 0
        load = asyncio.run(_load(port, prefix, episodes))
        calls |= load.calls
        cells = []
        for times in (load.first_event, load.transit):
            cuts = statistics.quantiles(times, n=100, method="inclusive")
            cells += [cuts[49] * 1000, cuts[98] * 1000]
        seconds, megabytes = _usage(pid) if pid else (0, 0)
        figures = "".join(f"{cell:10.2f}" for cell in (*cells, seconds - before))
        print(f"{name:10}{episodes:9}{figures}{megabytes:10.0f}")
    return calls


def _check(store: Store, sent: dict[str, list[tuple[bytes, bytes]]]) -> bool:
    """Each trace must hold, byte for byte, what its own client sent and received."""
    wrong = 0
    for name in sent.keys() & set(store.ids()):
        (trace := store.open(name)).verify()
        stored = [(e.request.body.read(), e.response and e.response.body.read())
                  for e in trace.of_type(Http)]  # fmt: skip
        wrong += not trace.complete or stored != sent[name]
    lost, stray = sent.keys() - set(store.ids()), set(store.ids()) - sent.keys()
    print(f"{len(sent)} episodes: {len(lost)} lost, {wrong} altered or mixed, {len(stray)} stray")
    return not (lost or wrong or stray)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def main() -> None:
    print(f"{CALLS} calls an episode, each of {EVENTS} events {EVENT_GAP * 1000:.0f} ms apart")
    titles = ("first p50", "first p99", "event p50", "event p99", "CPU s", "peak MB")
    print(f"{'ms':10}{'episodes':>9}" + "".join(f"{title:>10}" for title in titles))
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as name:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        folder, direct = Path(name), listener.getsockname()[1]
        model = multiprocessing.get_context("fork").Process(target=_model, args=[listener])
        model.start()
        try:
            _measure("direct", direct)
            url, port = f"http://127.0.0.1:{direct}", _free_port()
            ours = [f"{BIN}/replay", "gateway", f"--port={port}", f"--upstream=model={url}"]
            with _proxy(ours, port, folder) as pid:
                sent = _measure("gateway", port, "/model", pid)
            port = _free_port()
            peer = [f"{BIN}/mitmdump", "-q", "--mode", f"reverse:{url}@127.0.0.1:{port}", "-w", "flows",
                    "--set", "stream_large_bodies=0", "--set", "store_streamed_bodies"]  # fmt: skip
            with _proxy(peer, port, folder) as pid:
                _measure("mitmdump", port, pid=pid)
        finally:
            model.kill()
        if not _check(Store(folder / "store"), sent):
            sys.exit(1)


if __name__ == "__main__":
    main()
