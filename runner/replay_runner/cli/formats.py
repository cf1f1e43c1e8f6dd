"""`replay export` and `replay import`"""

import pkgutil
from pathlib import Path
from typing import NamedTuple

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import (
    OutputFile,
    file_option,
    find_project,
    json_option,
    open_store,
    print_json,
    print_text,
    say,
)
from replay_runner.views.text import safe


class Format(NamedTuple):
    name: str
    help: str
    writer: str
    """`module:function`, called with the verified trace and a path in an empty, private folder.

    What it writes beside that path is kept too. It may return or yield notes for the user.
    """
    can_hold_seed: bool = False
    """The writer also takes `with_seed` and `with_git_objects`. No other may write what they
    name, or the sealed salt."""


FORMATS = (
    Format("bundle", "the whole trace in one file, for `replay import` on another machine",
           "formats.importing.bundle.packing:write", can_hold_seed=True),
    Format("html", "the player with this run, to open offline", "player.page:write"),
    Format("pytest", "a regression test, with its fixture beside it",
           "formats.exporting.pytest_case:write", can_hold_seed=True),
    Format("playwright", "a test that opens a browser agent's pages, with their HAR beside it",
           "formats.exporting.playwright_case:write"),
    Format("testcase", "a case for a tracker, in Markdown", "formats.exporting.markdown_case:write"),
    Format("har", "the HTTP exchanges, as HAR 1.2", "formats.exporting.har:write"),
    Format("otlp", "OpenTelemetry spans, as OTLP/JSON", "formats.exporting.otlp:write"),
    Format("audit", "the audit fields, as JSON Lines", "formats.exporting.audit:write"),
    Format("atif", "the model and tool calls, as an ATIF trajectory", "formats.exporting.atif:write"),
    Format("mooncake", "the model calls, as load for AIPerf", "formats.exporting.mooncake:write"),
)  # fmt: skip
_BY_NAME = {row.name: row for row in FORMATS}


@click.command(
    epilog="\b\nFormats:\n" + "\n".join(f"  {row.name:<11} {row.help}" for row in FORMATS)
)
@click.argument("trace_id", metavar="ID")
@click.option(
    "--format",
    "name",
    required=True,
    type=click.Choice(list(_BY_NAME)),
    metavar="FORMAT",
    help="One of those below.",
)
@file_option(
    "-o",
    "--output",
    required=True,
    type=OutputFile(path_type=Path, readable=False),
    help="The file to write. Only you can read it.",
)
@click.option(
    "--with-seed",
    is_flag=True,
    help="Include the entropy seed, from which the keys that the agent made can be made again.",
)
@click.option(
    "--with-git-objects",
    is_flag=True,
    help="Include the sealed copies of git objects that no remote has. They are not redacted.",
)
@click.option(
    "--with-git-ids",
    is_flag=True,
    help="Export although git's ids let a guess at a password in a tracked file be tested.",
)
@click.option(
    "--force-answers",
    type=click.Choice(["vllm", "llama.cpp"]),
    help="With mooncake: make that server generate each recorded answer.",
)
def export(
    trace_id: str,
    name: str,
    output: Path,
    with_git_ids: bool,
    force_answers: str | None,
    **wishes: bool,
) -> None:
    """Write a trace as a file for another program or machine."""
    from replay_runner.formats.exporting.output import staged
    from replay_runner.formats.importing.bundle.git_ids import files_open_to_guessing

    chosen = _BY_NAME[name]
    for wish, what in (("with_seed", "the seed"), ("with_git_objects", "git objects")):
        if wishes[wish] and not chosen.can_hold_seed:
            flag = wish.replace("_", "-")
            raise InputError(f"the {name} format has no place for {what}. Leave out --{flag}.")
    options: dict[str, object] = dict(wishes) if chosen.can_hold_seed else {}
    if force_answers:
        if name != "mooncake":
            raise InputError("only the mooncake format forces answers. Leave out --force-answers.")
        options["force_answers"] = force_answers
    store = open_store()
    trace = store.open(trace_id)
    trace.verify()
    is_part = not chosen.can_hold_seed
    if not with_git_ids and (paths := files_open_to_guessing(trace, only_steps=is_part)):
        raise InputError(
            f"git tracks a password in {', '.join(paths[:5])}, and a guess at it could be tested "
            "against the ids that this export would hold. If it is no real password, or all who get the "
            "export can read the repository anyway, add --with-git-ids."
        )
    with staged(output, store.root) as path:
        notes = list(
            pkgutil.resolve_name(f"replay_runner.{chosen.writer}")(trace, path, **options) or ()
        )
    if not trace.complete:
        notes.append(f"trace {trace.id} is incomplete, and so is this export")
    for note in (*notes, f"wrote {output}"):
        say(note)


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--id", "trace_id", metavar="ID", help="The trace's id. A bundle brings its own.")
@click.option("--only", metavar="TRACE_ID", default="", help="Of a file of spans, take this trace.")
@click.option("--trust", "trusts", is_flag=True, help="Allow replays to run a bundle's command.")
@json_option
def import_(file: Path, trace_id: str | None, only: str, trusts: bool, as_json: bool) -> None:
    """Store another tool's recording, or a bundle, as a trace.

    FILE is a VCR cassette, HAR, mitmproxy flows, OTLP, a Langfuse or LangSmith export, an ATIF
    trajectory or a bundle, and may be gzipped. Secrets are taken out, and nothing in it is run.
    """
    from replay_runner.cli.run import confirm_bundle
    from replay_runner.formats.importing.files import import_file

    project = find_project()
    imported = import_file(file, project, open_store(), trace_id, only)
    if trusts:
        confirm_bundle(imported.trace, trusts=True)
    if as_json:
        print_json(imported.document())
    else:
        print_text(safe("\n".join(imported.lines(bool(project.config.agent.command)))))


COMMANDS = (export, import_)
