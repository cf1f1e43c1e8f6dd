"""`replay list`, `show`, `diff` and `ui`"""

import atexit
import gc

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import (
    PORT,
    finish_with,
    json_option,
    number_option,
    open_store,
    open_whole_store,
    print_json,
    print_json_rows,
    print_text,
    reporting_errors,
    say,
)
from replay_runner.views.text import count


def _collect_seldom() -> None:
    """Makes garbage collection rare: a large store's summaries are many objects and no garbage."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@click.command("list")
@click.option("--tag", metavar="TAG", help="Only traces with this tag.")
@click.option("--all", "is_flat", is_flag=True, help="List every trace, oldest first.")
@json_option
def list_traces(tag: str | None, is_flat: bool, as_json: bool) -> None:
    """List the baselines, each with its newest replay under it."""
    _collect_seldom()
    from replay_runner.trace.lineage import Lineage
    from replay_runner.views import listing

    store = open_whole_store()
    known = Lineage.of(store)
    summaries = known.summaries
    found = [summary for summary in summaries if tag is None or tag in summary.tags]
    if as_json:
        print_json_rows("traces", [listing.document(summary, known) for summary in found])
    elif found:
        print_text(listing.text(found, known) if is_flat else listing.folded(found, known))
    elif summaries:
        say(f"no trace has the tag {tag!r}. `replay list` shows them all.")
    else:
        say(f"no traces in {store.root}. Record one with `replay record -- COMMAND`.")


@click.command()
@click.argument("trace_id", metavar="ID")
@number_option("--step", type=int, help="Show this step in full.")
@click.option(
    "--all", "is_flat", is_flag=True, help="List every step in order, with nothing folded."
)
@json_option
def show(trace_id: str, step: int | None, is_flat: bool, as_json: bool) -> None:
    """Show a trace's steps."""
    _collect_seldom()
    from replay_runner.views import trace as view
    from replay_runner.views.documents import trace_document

    trace = open_store().open(trace_id)
    trace.verify()
    document = trace_document(trace, step)
    if step is not None and not document["events"]:
        raise InputError(
            f"trace {trace.id} has no step {step}; it has {count(trace.step_count, 'step')}. "
            f"`replay show {trace.id}` lists them."
        )
    if as_json:
        print_json(document)
    elif step is None:
        print_text(view.overview(document, folded=not is_flat))
    else:
        print_text(view.one_step(document))


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_option
def diff(first: str, second: str, as_json: bool) -> None:
    """Compare any two traces, with A as the recorded one."""
    from replay_runner.verdict.compare import compare

    with reporting_errors(first, as_json):
        store = open_store()
        traces = store.open(first), store.open(second)
        for trace in traces:
            trace.verify()
        report = compare(*traces)
    finish_with(report, as_json)


@click.command()
@number_option(
    "--port", type=PORT, default=0, help="The port on 127.0.0.1. The default is a free one."
)
def ui(port: int) -> None:
    """Play traces in the browser. Prints the URL to open."""
    from replay_runner.player.server import serve

    store = open_whole_store()

    def announce(url: str) -> None:
        print_text(url)
        say(f"playing the traces in {store.root}. Press Ctrl-C to stop.")

    serve(store, port, announce)


COMMANDS = (list_traces, show, diff, ui)
