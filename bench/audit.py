"""Signing, erasure and retention in a store of 1,000 traces, and erasure from a long conversation."""

import functools
import json

from bench import common
from replay_runner.trace.store import Store
from tests.support.sweeps import copy_trace

TRACES, CALLS = 1000, 147


def main() -> None:
    rows = []
    for traces, calls in ((TRACES, 3), (1, CALLS)):
        with common.project_with("growing.py") as (project, _):
            project.record("python", "growing.py", calls)
            store, key = Store(project.store), project.root.parent / "key"
            for number in range(1, traces):
                copy_trace(store, store.open("run"), f"t{number}")
            project.cli("keygen", key)
            project.write("replay.toml", "[retention]\ndays = 0")
            commands = {
                "verify": ("verify",),
                "sign": ("sign", "--key", key),
                "erase, found nowhere": ("erase", "Jane Doe", "--reason", "bench"),
                "erase, found in all": ("erase", "word7", "--reason", "bench", "--key", key),
                "gc of all": ("gc",),
            }
            times = {
                name: common.seconds(functools.partial(project.cli, *words))
                for name, words in commands.items()
            }
            logged = [
                json.loads(row) for row in (store.root / "audit.jsonl").read_text().splitlines()
            ]
            assert [len(row["traces"]) for row in logged] == [0, traces, traces]
        rows += [
            (
                f"{traces} of {calls} calls",
                name,
                f"{took:.1f} s",
                f"{took / times['verify']:.1f} x verify",
            )
            for name, took in times.items()
        ]
    common.show(rows)
