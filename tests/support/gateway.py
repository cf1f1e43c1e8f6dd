"""A running `replay gateway`, and ways to see what it has recorded."""

import contextlib
import signal
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from replay_runner.trace.events import Http
from replay_runner.trace.pack import Pack
from replay_runner.trace.store import Store

TOKEN = "t0ken-of-the-test-gateway"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def run(run_id):
    return {"X-Replay-Run-Id": run_id}


def exchanges(trace):
    return [(e.request.method, e.request.url, e.response and e.response.status)
            for e in trace.of_type(Http)]  # fmt: skip


def gaps(trace):
    return [fact.value for fact in trace.facts("gap")]


def stored_bytes(trace):
    pack = Pack(trace.folder / "blobs.pack")
    return b"".join(map(pack.read, pack.records.values()))


class Gateway:
    def __init__(self, project, *flags, token="", **options):
        self.store = Store(project.store)
        self.process = project.start(
            "gateway", "--port", 0, "--agent-port", 0, *flags,
            env=project.env | {"REPLAY_GATEWAY_TOKEN": token}, **options,
        )  # fmt: skip
        self.origin = self.process.stdout.readline().strip()
        assert self.origin, self.process.stderr.read()
        self.front = self.process.stdout.readline().strip() if "--agent" in flags else None
        self.url = self.origin + (f"/token={token}" if token else "")
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        self.log = None

    @property
    def writer(self):
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(children[-1]) if children else None

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        wanted = f"replay_gateway_{name}", labels
        return sum(sample.value for sample in samples if (sample.name, sample.labels) == wanted)

    def sealed(self, trace_id):
        seal = self.store.root / "traces" / trace_id / "seal.json"
        eventually(lambda: seal.exists() and b"open" not in (seal.read_bytes() or b"open"))
        trace = self.store.open(trace_id)
        trace.verify()
        return trace

    def end(self, run_id):
        """Ends an episode as the hooks do, and returns its trace."""
        self.client.post("/hooks/v1/end", json={}, headers=run(run_id)).raise_for_status()
        return self.sealed(run_id)

    def stop(self, status=0):
        if self.log is None:
            self.client.close()
            self.process.send_signal(signal.SIGTERM)
            self.log = self.process.communicate(timeout=60)[1]
            assert self.process.returncode == status, self.log
            assert "bug in Replay Runner" not in self.log, self.log
        return self.log


@contextlib.contextmanager
def running(project, *flags, **options):
    gateway = Gateway(project, *flags, **options)
    try:
        yield gateway
        gateway.stop()
    finally:
        gateway.process.kill()
        if gateway.log is None:
            print(gateway.process.communicate()[1])
