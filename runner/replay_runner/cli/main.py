"""The `replay` and `replay-run` programs. Commands import the library only when they run."""

import errno
import importlib
import io
import os
import pkgutil
import sys
import traceback
from typing import NoReturn

import click

from replay_runner import cli
from replay_runner.base.errors import ReplayError
from replay_runner.cli import completion, run
from replay_runner.cli.common import Output, print_json, say

_INTERRUPTED = 130
_REMEDIES = {
    errno.ENOSPC: "Free some space, or set REPLAY_STORE to a folder on another disk.",
    errno.EACCES: "Check its permissions, or set REPLAY_STORE to a folder that you own.",
    errno.EPERM: "Check its permissions, or set REPLAY_STORE to a folder that you own.",
    errno.EDQUOT: "Free some space, or set REPLAY_STORE to a folder on another disk.",
    errno.EROFS: "Set REPLAY_STORE to a folder that you can write to.",
    errno.ENOTDIR: "Move that file away, or set REPLAY_STORE to a folder.",
    errno.EEXIST: "Move that file away, or set REPLAY_STORE to a folder.",
}
_HELP = """Record an AI agent's run, then replay it in a sandbox that cannot touch the world.

An ID is a trace's id, a unique prefix of one, or `last`.

Exit status: 0 reproduced, 1 diverged or a check failed, 2 bad usage, configuration or input,
3 the machine or the runner failed.
"""
_STARTING_AGENTS = ("record", "run")
"""Each is in a module of its name, and loads no other command, since its agent is waiting."""


def commands(*modules: str) -> click.Group:
    """Returns `replay` with the COMMANDS of these modules of this package, or else of all."""
    group = click.Group(
        "replay", help=_HELP, context_settings={"help_option_names": ["-h", "--help"]}
    )
    click.version_option(package_name="replay-runner", message="%(version)s")(group)
    for name in modules or (module.name for module in pkgutil.iter_modules(cli.__path__)):
        for command in getattr(importlib.import_module(f"{cli.__name__}.{name}"), "COMMANDS", ()):
            group.add_command(command)
    _list_whole_summaries(group)
    return group


def _list_whole_summaries(group: click.Group) -> None:
    """Makes the help wrap each command's summary, which Click would cut at the terminal's edge."""
    for command in group.commands.values():
        command.short_help = command.get_short_help_str(limit=200)
        if isinstance(command, click.Group):
            _list_whole_summaries(command)


def _explain(error: BaseException) -> tuple[str, int]:
    """The message and the exit status."""
    if isinstance(error, click.ClickException):
        return error.format_message(), 2
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return "interrupted", _INTERRUPTED
    if isinstance(error, ReplayError):
        return str(error), error.exit_status
    if isinstance(error, OSError):
        is_named = isinstance(error.filename, str | bytes | os.PathLike)
        place = f": {os.fsdecode(error.filename)}" if is_named else ""
        remedy = _REMEDIES.get(error.errno or 0, "")
        return f"{error.strerror or error}{place}. {remedy}".strip(), 3
    # Python's own status for this is 1, which would read as a divergence.
    traceback.print_exception(error)
    return "this is a bug in Replay Runner. Please report it with the lines above.", 3


def _main(command: click.Command) -> NoReturn:
    # A closed standard stream would be given to the next socket that we open.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    completion.offer_trace_ids(command)
    output = Output()
    try:
        sys.exit(
            command.main(standalone_mode=False, help_option_names=["-h", "--help"], obj=output)
        )
    except (Exception, KeyboardInterrupt) as error:
        message, status = _explain(error)
        if isinstance(error, click.ClickException):
            error.show()
        else:
            say(message)
        if output.owes_document:
            print_json({"verdict": "error", "error": message})
        sys.exit(status)


def replay() -> NoReturn:
    _main(commands(*(word for word in sys.argv[1:2] if word in _STARTING_AGENTS)))


def replay_run() -> NoReturn:
    _main(run.run)
