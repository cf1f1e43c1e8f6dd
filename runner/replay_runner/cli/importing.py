"""`replay import`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay_runner.cli.common import json_option, open_store, print_json, print_text
from replay_runner.views.text import count, safe

if TYPE_CHECKING:
    from replay_runner.trace.reader import Trace


def _next_step(trace: "Trace", has_command: bool) -> str:
    from replay_runner.engine import foreign, trust

    if reason := foreign.why_only_viewed(trace):
        return f"It can be viewed and not replayed, since {reason}: replay show {trace.id}"
    if trust.is_awaited(trace):
        return (
            f"The {trust.what_would_run(trace)}\nIt can be replayed: replay-run {trace.id} --trust"
        )
    command = " -- COMMAND..." if trace.run.source and not has_command else ""
    return f"It can be replayed: replay-run {trace.id}{command}"


def _summary(document: dict[str, Any]) -> list[str]:
    held = f"{count(document['steps'], 'step')}, {count(document['model_calls'], 'model call')}"
    held = held if document["steps"] else "it is empty"
    lines = [f"Imported {document['id']} ({document['format']}): {held}"]
    if document["lacks"] and document["steps"]:
        lines.append(f"It lacks {'; '.join(document['lacks'].values())}.")
    return [*lines, *(f"Note: {note}." for note in document["notes"])]


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--id", "trace_id", metavar="ID", help="The trace's id. A bundle brings its own.")
@click.option("--only", metavar="TRACE_ID", default="", help="Of a file of spans, take this trace.")
@click.option("--trust", "trusts", is_flag=True, help="Allow replays to run a bundle's command.")
@json_option
def import_(file: Path, trace_id: str | None, only: str, trusts: bool, as_json: bool) -> None:
    """Store another tool's recording, or a bundle, as a trace.

    FILE is a VCR cassette, HAR, mitmproxy flows, OTLP JSON, a Langfuse export or a bundle, and may
    be gzipped. Secrets are taken out, and nothing in it is run.
    """
    from replay_runner.base.config import Project
    from replay_runner.cli.run import confirm_bundle
    from replay_runner.formats.importing.files import import_file

    project = Project.find()
    imported = import_file(file, project, open_store(), trace_id, only)
    if trusts:
        confirm_bundle(imported.trace, trusts=True)
    if as_json:
        print_json(imported.document())
    else:
        advice = _next_step(imported.trace, bool(project.config.agent.command))
        print_text(safe("\n".join([*_summary(imported.document()), advice])))


COMMANDS = (import_,)
