"""Records one agent, replays it with its services stopped, then changes one word of its prompt."""

from urllib.parse import urlsplit

from compat.running import Miss, Result, describe, replay_report
from tests.support.clients import NEW_WORD, OLD_WORD
from tests.support.project import Project
from tests.support.server import Server
from tests.support.sweeps import multiply, sweep

CHECKS = "one-word change", "warm sweep"
_WARM_COPIES = 4
_HOSTS = "api.openai.com", "shop.example"
_PNG_MAGIC = b"\x89PNG"


def _record(entry, project, server):
    """Returns the trace, once it is known to hold the run that the agent was written for."""
    wrapper = server.as_hosts(*_HOSTS) if entry.ignores_proxies else ()
    done = project.record(*entry.client.command, status=None, wrapper=wrapper)
    if (done.returncode, done.stdout) != (0, entry.client.output):
        raise Miss(f"exit status {done.returncode}, output {done.stdout!r}\n{done.stderr}")
    if strays := [
        seen for seen in server.requests if urlsplit(seen.path).path not in server.routes
    ]:
        names = sorted({seen.headers.get("host", "") + urlsplit(seen.path).path for seen in strays})
        raise Miss(f"requests that are no part of the script: {', '.join(names)}")
    if not any(entry.sends in seen.body for seen in server.requests):
        raise Miss(f"no request holds {entry.sends.decode()}")
    trace = project.show()
    calls = [event for event in trace["events"] if event["kind"] == "llm"]
    if 429 not in [call["status"] for call in calls]:
        raise Miss("no model call was turned away and retried")
    if entry.calls_from_own_tasks:
        name = entry.client.command[-1]
        wanted = f"{name}:{len((project.root / name).read_text().splitlines())}"
        if (lines := {call["where"] for call in calls}) != {wanted}:
            raise Miss(f"the model calls have the lines {sorted(lines)}, and not {wanted}")
    last = calls[-1]["llm"]
    if (last["provider"], last["text"]) != (entry.client.provider, entry.client.output.strip()):
        raise Miss(f"the last model call was decoded as {last}")
    files = {event["path"] for event in trace["events"] if event["kind"] == "file"}
    for path in entry.screenshots:
        if path not in files or not (project.root / path).read_bytes().startswith(_PNG_MAGIC):
            raise Miss(f"{path} is not kept as a screenshot of the run")
    return trace


def _carries_the_prompt(event):
    """CrewAI has the provider count a prompt's tokens before it makes the call."""
    return event["kind"] == "llm" or event.get("url", "").endswith("/input_tokens")


def _is_the_change(entry, found):
    if not entry.prompt_is_an_argument:
        return entry.client.is_the_change(found)
    is_an_argument = found["path"].startswith("command.arguments")
    return is_an_argument and OLD_WORD in found["recorded"] and NEW_WORD in found["replayed"]


def _locate(entry, project, trace):
    entry.client.change_one_word(project)
    report = replay_report(project, "--code", "current")
    first_call = next(event["step"] for event in trace["events"] if _carries_the_prompt(event))
    expected = f"one divergence, at step {first_call} in {entry.client.prompt_path}"
    steps = [first_call]
    if entry.prompt_is_an_argument:
        expected, steps = (
            f"one divergence, in a command before step {first_call}",
            range(first_call),
        )
    match report["divergences"]:
        case [found] if _is_the_change(entry, found) and found["step"] in steps:
            return f"step {found['step']}, `{found['path']}`"
    raise Miss(f"expected {expected}; got {describe(report)}")


def _sweep(project):
    """Its warm results. A sweep mends a disagreement by itself, and says so in a note."""
    report = sweep(project, "--jobs", 1, "--retries", 0, status=None)
    if disagreed := [note for note in report["notes"] if "behaved differently" in note]:
        raise Miss(disagreed[0])
    return [result for result in report["results"] if result["warm"]], report["notes"]


def _reproduce_warm(entry, project):
    multiply(project, "run", _WARM_COPIES)
    results, notes = _sweep(project)
    for result in results:
        if result["status"] != "reproduced":
            raise Miss(describe(result))
        if (output := project.stdout_of(result["replay_id"])) != entry.client.output:
            raise Miss(f"{result['verdict']}, but the agent printed {output!r}")
    if not results:
        raise Miss("no replay was warm")
    return notes[0].rpartition("trace: ")[2] if notes else "forked"


def _locate_warm(entry, project):
    results, _ = _sweep(project)
    for result in results:
        if not (len(found := result["divergences"]) == 1 and _is_the_change(entry, found[0])):
            raise Miss(describe(result))


def run(entry, environment, folder, backend, replays):
    result = Result()
    folder.mkdir()
    with Server(folder) as server:
        entry.serve(server)
        project = Project(folder / "project", backend, server.environment | entry.variables)
        if environment:
            _runner_programs, _, others = project.env["PATH"].partition(":")
            project.env["PATH"] = f"{environment / 'bin'}:{others}"
        entry.client.install(project)
        trace = result.attempt("recording", _record, entry, project, server)
    if trace:
        result.reproduce(project, replays, entry.client.output)
        result.check("warm sweep", _reproduce_warm, entry, project)
        result.check("one-word change", _locate, entry, project, trace)
        result.attempt("one-word change, warm", _locate_warm, entry, project)
    return result
