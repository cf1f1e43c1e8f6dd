"""`replay contract make` and `replay contract check`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay_runner.base.errors import InputError, ReplayError
from replay_runner.cli.common import (
    backend_option,
    json_option,
    open_store,
    print_json,
    print_text,
    say,
)
from replay_runner.views.text import count

if TYPE_CHECKING:
    from replay_runner.workflows.contracts.report import Report

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
def contract() -> None:
    """Make an MCP server's contract from traces, and check a server against it."""


@contract.command()
@click.argument("trace_ids", metavar="ID...", nargs=-1, required=True)
@click.option("-o", "--output", type=_FILE, required=True, help="The contract file to write.")
@click.option("--server", metavar="NAME", help="Which server, where the traces call several.")
def make(trace_ids: tuple[str, ...], output: Path, server: str | None) -> None:
    """Write down what the agents in these traces asked of a server."""
    from replay_runner.workflows.contracts.format import save
    from replay_runner.workflows.contracts.make import make as make_contract

    store = open_store()
    made = make_contract([store.open(trace_id) for trace_id in trace_ids], server)
    save(made, output)
    say(
        f"wrote {output}: {count(len(made.tools), 'tool')} of {made.server}, from "
        f"{count(len(list(made.calls())), 'call')} in {count(len(made.traces), 'trace')}"
    )


@contract.command()
@click.argument("file", type=_FILE)
@click.argument("command", metavar="[-- SERVER_COMMAND...]", nargs=-1)
@click.option("--url", help="Check a running streamable HTTP server, outside any sandbox.")
@click.option(
    "--tool", "tools", metavar="NAME", multiple=True,
    help="With --url, a tool that may really be called. Repeat it for more.",
)  # fmt: skip
@click.option(
    "--token-env", metavar="NAME",
    help="With --url, the environment variable that holds a bearer token for the server.",
)  # fmt: skip
@click.option(
    "--timeout", metavar="SECONDS", type=click.IntRange(1, 86400), default=30, show_default=True,
    help="How long a call may take before it counts as a hang.",
)  # fmt: skip
@click.option(
    "--shape-only", is_flag=True,
    help="Compare only the fields and types of results, and not their values or the written files.",
)  # fmt: skip
@click.option("--junit", type=_FILE, help="Also write the report as JUnit XML.")
@backend_option
@json_option
def check(
    file: Path,
    command: tuple[str, ...],
    url: str | None,
    tools: tuple[str, ...],
    token_env: str | None,
    timeout: int,
    shape_only: bool,
    junit: Path | None,
    backend: str | None,
    as_json: bool,
) -> None:
    """Run a server in the sandbox, and check that it still honours a contract."""
    from replay_runner.base.config import Project
    from replay_runner.base.locations import store_path
    from replay_runner.workflows.contracts.check import SandboxCheck, check_running
    from replay_runner.workflows.contracts.format import load
    from replay_runner.workflows.contracts.report import Report

    if bool(command) == (url is not None):
        raise click.UsageError("give either the server's command after `--`, or --url.")
    if tools and command:
        raise click.UsageError("--tool goes with --url. In the sandbox every tool is called.")
    if token_env is not None and command:
        raise click.UsageError("--token-env goes with --url. A server on stdio takes no token.")
    if backend and not command:
        raise click.UsageError("--backend goes with a command. With --url there is no sandbox.")
    if junit and (not junit.parent.is_dir() or junit.resolve() == file.resolve()):
        raise InputError(f"--junit needs a file of its own in a folder that exists, not {junit}.")
    try:
        project, loaded = Project.find(), load(file)
        if url is not None:
            report = check_running(project, loaded, url, tools, timeout, token_env)
        else:
            sandboxed = SandboxCheck(project, store_path(project.root), command, backend)
            say(f"checking {loaded.server} on the {sandboxed.backend_name} backend")
            report = sandboxed.run(loaded, timeout, shape_only=shape_only)
    except (ReplayError, OSError) as error:
        _publish(Report(verdict="error", error=str(error)), junit, as_json)
        raise
    _publish(report, junit, as_json)
    sys.exit(1 if report.verdict == "breaking" else 0)


def _publish(report: "Report", junit: Path | None, as_json: bool) -> None:
    from replay_runner.workflows.contracts import render

    if as_json:
        print_json(report.model_dump())
    elif not report.error:
        print_text(render.as_text(report))
    if junit:
        junit.write_bytes(render.as_junit(report))


COMMANDS = (contract,)
