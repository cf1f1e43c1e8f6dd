"""`replay fork` and `replay faults`"""

import signal
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import (
    backend_option,
    code_option,
    file_option,
    find_project,
    jobs_option,
    json_option,
    number_option,
    open_store,
    print_report,
    reporting_errors,
    say,
)

if TYPE_CHECKING:
    from replay_runner.workflows.fork.planning import ForkOptions

_FAULTS = click.Choice(["429", "500", "timeout", "cut", "malformed", "error"])


def _pair(flag: str, entry: str) -> tuple[str, str]:
    name, equals, value = entry.partition("=")
    if not (name and equals):
        raise InputError(f"{flag} {entry!r} has no name and value. Write it as NAME=VALUE.")
    return name, value


def _options(given: dict[str, Any]) -> "ForkOptions":
    from replay_runner.engine.live.budget import Budget, Caps
    from replay_runner.workflows.fork.edits import value_of
    from replay_runner.workflows.fork.planning import ForkOptions
    from replay_runner.workflows.fork.rewriting import Rewriting

    def with_values(flag: str, entries: Iterable[str]) -> list[tuple[str, Any]]:
        pairs = (_pair(flag, entry) for entry in entries)
        return [(name, value_of(text)) for name, text in pairs]

    calls = with_values("--tool-call", given["tool_call"])
    if wrong := [name for name, arguments in calls if not isinstance(arguments, dict)]:
        raise InputError(
            f"""the arguments of {wrong[0]} are not a JSON object. Write them like '{{"id": 7}}'."""
        )
    parameters = dict(with_values("--param", given["param"]))
    same = "at", "call", "answer", "result", "status", "approval", "fault", "overrides"
    return ForkOptions(
        **{name: given[name] for name in same},
        tool_calls=calls,
        rewriting=Rewriting(given["prompt"], given["model"], parameters),
        variables=dict(_pair("--env", entry) for entry in given["env"]),
        arguments=given["arg"],
        has_current_code=given["code"] == "current",
        budget=Budget(Caps(given["max_calls"], given["max_tokens"])) if given["live"] else None,
        allow_hosted=given["allow_hosted_tools"],
        allowed_hosts=given["allow_host"],
    )


@click.command()
@click.argument("trace_id", metavar="ID")
@number_option("--at", type=int, required=True, help="The step at which the fork begins.")
@number_option(
    "--call",
    type=click.IntRange(1),
    help="Of a WebSocket session there, which model call (default 1).",
)
@click.option("--answer", metavar="TEXT", help="What the model says at that step.")
@click.option(
    "--tool-call", multiple=True, metavar="NAME=JSON", help="A tool that the model calls there."
)
@click.option("--result", metavar="VALUE", help="The tool's result there: JSON, or text.")
@click.option("--status", type=click.IntRange(200, 599), metavar="CODE", help="Its HTTP status.")
@click.option("--approval", type=click.Choice(["granted", "denied"]), help="The decision there.")
@click.option("--fault", type=_FAULTS, help="One of the faults of `replay faults`.")
@click.option("--prompt", metavar="TEXT", help="The system prompt, from that step on.")
@click.option("--model", metavar="NAME", help="The model, from that step on.")
@click.option("--param", multiple=True, metavar="NAME=JSON", help="A field of the model calls.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable of the agent's.")
@click.option("--arg", multiple=True, metavar="WORD", help="A flag or word to add to its command.")
@code_option()
@file_option("--overrides", help="Answers for tools, as for mocks.")
@click.option(
    "--live",
    type=click.Choice(["model"]),
    help="Send model calls from that step on to the real endpoint.",
)
@number_option(
    "--max-calls", type=click.IntRange(1), default=20, help="Live calls in all (default 20)."
)
@number_option(
    "--max-tokens",
    type=click.IntRange(1),
    default=200_000,
    help="Live tokens in all (default 200000).",
)
@click.option("--allow-hosted-tools", is_flag=True, help="Let the provider run tools itself.")
@click.option(
    "--allow-host",
    multiple=True,
    metavar="HOST[=VARIABLE]",
    help="Trust an imported trace's model host, with the key in that variable.",
)
@click.option(
    "--times",
    type=click.IntRange(1, 1000),
    default=1,
    metavar="K",
    help="Count the outcomes of K runs.",
)
@backend_option
@json_option
def fork(trace_id: str, times: int, backend: str | None, as_json: bool, **given: Any) -> None:
    """Replay a trace up to a step, and vary one thing there.

    Offline, unless --live is given. Tools never run, and no write is sent. Exits 1 if the run
    then differs from the recorded one.
    """
    from replay_runner.cli.run import confirm_bundle
    from replay_runner.engine.console import Console
    from replay_runner.engine.runner import Runner
    from replay_runner.workflows.fork import forking, rendering

    with reporting_errors(trace_id, as_json):
        options, store = _options(given), open_store()
        recording = store.open(trace_id)
        confirm_bundle(recording, trusts=False)
        with Runner(find_project(), store, backend, forwarding=bool(options.budget)) as runner:
            report = forking.fork(runner, recording, options, times, Console(say))
    print_report(report, as_json, rendering.fork_text)
    sys.exit(1 if report.verdict == "diverged" else 0)


@click.command()
@click.argument("trace_id", metavar="ID")
@number_option("--at", "steps", type=int, multiple=True, help="Only at these steps.")
@click.option("--fault", "faults", type=_FAULTS, multiple=True, help="Only these faults.")
@click.option(
    "--read",
    "reads",
    multiple=True,
    metavar="PATH",
    help="A path or URL, with * for anything, to which a POST only reads.",
)
@code_option()
@jobs_option
@backend_option
@json_option
def faults(trace_id: str, backend: str | None, as_json: bool, **given: Any) -> None:
    """Make each call fail in each way, and say what the agent then did.

    Exits 1 if it hung, or repeated a write without the same idempotency key.
    """
    from replay_runner.cli.run import confirm_bundle
    from replay_runner.workflows.fork import fault_sweep, rendering

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    store = open_store()
    recording = store.open(trace_id)
    confirm_bundle(recording, trusts=False)
    options = fault_sweep.Options(backend_name=backend, **given)
    found = fault_sweep.survey(find_project(), store, recording, options, say)
    print_report(found, as_json, lambda found: rendering.survey_text(found, options.code))
    is_unsafe = any(finding.is_unsafe for finding in found.results)
    sys.exit(1 if is_unsafe else 3 if "error" in found.counts else 0)


COMMANDS = (fork, faults)
