"""Stores of many traces, and sweeps over them."""

import json
import time

from replay_runner.trace.store import Store


def copy_trace(store, trace, trace_id, **changes):
    """Much quicker than recording the same run again."""
    writer = store.create(trace_id)
    writer.objects.share(trace.objects, trace.snapshot)
    for entry in (trace.run.model_copy(update=changes), *trace.facts(), *trace.events):
        writer.append(entry)
    writer.close()


def multiply(project, trace_id, copies):
    store = Store(project.store)
    for number in range(copies):
        copy_trace(store, store.open(trace_id), f"{trace_id}-{number}")


def sweep(project, *flags, status=0):
    """With one job unless the flags say otherwise, since each costs a worker and a gateway."""
    flags = "--backend", project.backend, "--json", "--jobs", 1, *flags
    done = project.cli("sweep", *flags, status=status)
    return json.loads(done.stdout)


def statuses(report):
    return {result["trace_id"]: result["status"] for result in report["results"]}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
