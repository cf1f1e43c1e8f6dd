"""`replay import` at the usual size and at ten times that, beside a plain load of the same file."""

import io
import json
import os
import random
import subprocess
import time

import yaml
from mitmproxy.io import FlowWriter
from mitmproxy.test import tflow

from bench.common import project_with, show
from tests.support import importing as files
from tests.support.project import BIN, Project

CALLS = (150, 1500)
LOADS = {
    "vcr": "from vcr.persisters.filesystem import *; from vcr.serializers import yamlserializer as y; "
    "FilesystemPersister.load_cassette('file', y)",
    "har": "import haralyzer; haralyzer.HarParser.from_file('file').pages[0].entries",
    "mitmproxy": "from mitmproxy.io import FlowReader as R; list(R(open('file', 'rb')).stream())",
    "otlp": "import json; json.load(open('file'))",
}


def _prompts(calls: int) -> list[str]:
    """20 kB each, with nothing in common that the store could share."""
    draw = random.Random(1)
    words = ["".join(draw.choices("etaoinshrd", k=7)) for _ in range(5000)]
    return [" ".join(draw.choices(words, k=2500)) for _ in range(calls)]


def _file(name: str, prompts: list[str]) -> bytes:
    if name == "otlp":
        spans = (files.span(n, files.chat_attributes(text)) for n, text in enumerate(prompts, 1))
        return json.dumps(files.otlp(*spans)).encode()
    bodies = [
        json.dumps({"model": "m", "messages": [{"role": "user", "content": p}]}) for p in prompts
    ]
    if name == "har":
        requests = ({"method": "POST", "postData": {"text": body}} for body in bodies)
        document = files.har(*(files.har_entry(files.CHAT, request=r) for r in requests))
        document["log"]["pages"] = []
        return json.dumps(document).encode()
    if name == "vcr":
        entries = [files.cassette(url=files.CHAT)["interactions"][0] for _ in bodies]
        for entry, body in zip(entries, bodies, strict=True):
            entry["request"]["body"] = body
        return yaml.dump({"interactions": entries, "version": 1}, Dumper=yaml.CSafeDumper).encode()
    writer = FlowWriter(file := io.BytesIO())
    for body in bodies:
        (flow := tflow.tflow(resp=True)).request.text = body
        writer.add(flow)
    return file.getvalue()


def _cost(project: Project, *command: str) -> tuple[float, float]:
    """Seconds, and the peak memory in MB. A fresh parent, since a child inherits its peak."""
    report = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [os.fspath(BIN / "python"), "-c", report, *command]
    started = time.perf_counter()
    printed = subprocess.check_output(words, cwd=project.root, env=project.env)
    return time.perf_counter() - started, int(printed.split()[-1]) / 1024


def main() -> None:
    rows = [("format", "calls", "file", "import", "memory", "plain load", "ratio")]
    with project_with() as (project, _):
        for name, load in LOADS.items():
            for calls in CALLS:
                size = (project.root / "file").write_bytes(_file(name, _prompts(calls)))
                ours, memory = _cost(project, "replay", "import", "file")
                theirs, _ = _cost(project, "python", "-c", load)
                rows.append(
                    (name, str(calls), f"{size / 1e6:.1f} MB", f"{ours:.2f} s", f"{memory:.0f} MB",
                     f"{theirs:.2f} s", f"{ours / theirs:.1f}x")
                )  # fmt: skip
    show(rows)
