"""What the commands share: options, output, and finding the store."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from replay_runner.base.errors import ReplayError
from replay_runner.views.text import safe, strict_json

if TYPE_CHECKING:
    from replay_mocks.exchange import Model
    from replay_runner.base.config import Project
    from replay_runner.trace.store import Store
    from replay_runner.verdict.report import Report


@dataclass
class Output:
    """Lets the program's last handler keep the promise of `--json` when a command fails."""

    owes_document: bool = False


def _set_owed(owed: bool) -> None:
    if context := click.get_current_context(silent=True):
        context.ensure_object(Output).owes_document = owed


def _note_json(_context: click.Context, _option: click.Parameter, asked: bool) -> bool:
    _set_owed(asked)
    return asked


class OutputFile(click.Path):
    """Refuses `-`, which whoever types it means as standard output."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-":
            self.fail("this is written to a file, not to standard output. Name one.", param, ctx)
        return super().convert(value, param, ctx)


number_option = partial(click.option, metavar="N")
file_option = partial(click.option, metavar="FILE", type=click.Path(path_type=Path))
PORT = click.IntRange(0, 65535)
backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "docker", "local"]),
    help="Where the agent runs. The default, auto, is Docker where an engine answers, else local.",
)
json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    is_eager=True,
    callback=_note_json,
    help="Print one JSON document.",
)
jobs_option = number_option(
    "--jobs", "-j", type=click.IntRange(1, 1024), help="Default: one for each core."
)


def code_option(
    help: str = "Run the recorded snapshot (the default), or the working tree.",
    default: str = "recorded",
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    choices = click.Choice(["recorded", "current"])
    return click.option("--code", type=choices, default=default, help=help)


def say(text: str) -> None:
    """Prints a remark on stderr. A reader that has gone must not change the run or the exit status."""
    try:
        click.echo(f"replay: {safe(text)}", err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def pass_through(stream: int, data: bytes) -> None:
    """Writes the agent's output. The run goes on, and is recorded whole, if nobody reads any more."""
    import select

    view = memoryview(data)
    while view:
        try:
            view = view[os.write(stream, view) :]
        except BlockingIOError:
            select.select([], [stream], [])
        except OSError:
            return


def end_by_interrupt() -> None:
    """Dies of SIGINT. A shell ends its loop or script at Ctrl-C only if the command died of that."""
    import signal

    click.get_current_context().close()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)


def end_at_once(status: int) -> NoReturn:
    """Exits without taking the interpreter apart, which the agent's caller would wait for."""
    import atexit

    click.get_current_context().close()
    atexit._run_exitfuncs()
    os._exit(status)


def print_text(text: str) -> None:
    """Prints text. A reader that leaves early, as `head` does, must not change the exit status."""
    try:
        click.echo(text)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(document: object) -> None:
    _set_owed(False)
    print_text(strict_json(document, indent=2))


def print_json_rows(name: str, rows: Iterable[object]) -> None:
    """Prints JSON with a line for each row, which is many times quicker than an indented document."""
    _set_owed(False)
    print_text(f'{{"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]}")


def open_store() -> "Store":
    from replay_runner.base.locations import find_root, store_path
    from replay_runner.trace.store import Store

    return Store(store_path(find_root()))


def open_whole_store() -> "Store":
    """Returns the store with all that `replays/` holds. It names a file that cannot be read."""
    from replay_runner.base.locations import find_root
    from replay_runner.formats.saved import names

    store = open_store()
    for problem in names.load_all(find_root(), store):
        say(str(problem))
    return store


def id_named(name: str, context: click.Context) -> str:
    """Returns the id that a name means now, and says so where that is not the trace with this id."""
    from replay_runner.base.locations import MARKS_FILE, SAVED_FOLDER, find_root, store_path

    root = find_root()
    if not ((root / SAVED_FOLDER).is_dir() or os.path.exists(store_path(root) / MARKS_FILE)):
        return name  # before any import, which would delay a replay's start
    from replay_runner.formats.saved.names import Names

    names: Names = context.meta.setdefault("names", Names(root, open_store()))
    trace_id, store = names.id_of(name), names.store
    if trace_id != name and store.is_valid_id(name) and store.folder(name).is_dir():
        say(f"{name} is now {trace_id}. Its first version is {name}.1")
    return trace_id


def find_project() -> "Project":
    from replay_runner.base.config import Project

    return Project.find()


def print_report[M: "Model"](report: M, as_json: bool, render: Callable[[M], str]) -> None:
    if as_json:
        print_json(report.model_dump())
    else:
        print_text(render(report))


def finish_with(report: "Report", as_json: bool) -> None:
    from replay_runner.views.report import render

    print_report(report, as_json, render)
    sys.exit(1 if report.verdict == "diverged" else 0)


@contextmanager
def reporting_errors(trace_id: str, as_json: bool) -> Iterator[None]:
    """Prints an error as a JSON report, so that a program gets a report also with no verdict."""
    try:
        yield
    except (ReplayError, OSError) as error:
        if as_json:
            from replay_runner.verdict.report import Report

            print_json(Report(verdict="error", trace_id=trace_id, error=str(error)).model_dump())
        raise
