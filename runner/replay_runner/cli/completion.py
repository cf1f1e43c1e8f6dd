"""`replay completion`, and what all arguments that name a trace share."""

from typing import TYPE_CHECKING, Any

import click

from replay_runner.base.errors import ReplayError
from replay_runner.cli.common import (
    id_named,
    open_store,
    print_text,
)

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_PROGRAMS = {"replay": "_REPLAY_COMPLETE", "replay-run": "_REPLAY_RUN_COMPLETE"}
_TRACE_METAVARS = ("ID", "REPLAY_ID", "TRACE_ID", "A", "B")
_ABOUT_EVIDENCE = ("diff", "sign", "verify")
"""These would pass for a trace that they never read, if its id could mean its successor."""


def _trace_ids(start: str, *, replays: bool) -> list[str]:
    """Returns the ids to offer. Replays are many and random, so they come only if nothing else fits."""
    store = open_store()
    known = [summary for summary in store.summaries() if store.is_valid_id(summary.id)]
    fitting = [summary for summary in reversed(known) if summary.id.startswith(start)]
    wanted = [summary for summary in fitting if (summary.role == "replay") == replays]
    last = ["last"] if known and "last".startswith(start) else []
    return [summary.id for summary in wanted or fitting] + last


class _TraceId(click.types.StringParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Returns for a baseline's name the id that has it now. A TRACE_ID is never a name."""
        if not ctx or ctx.resilient_parsing or (param and "TRACE_ID" in str(param.metavar)):
            return value
        if ctx.command.name in _ABOUT_EVIDENCE and value in open_store().ids():
            return value
        return id_named(value, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        try:
            found = _trace_ids(incomplete, replays="REPLAY_ID" in str(param.metavar))
        except (ReplayError, OSError):  # a message would land in the middle of the user's line
            return []
        return [CompletionItem(trace_id) for trace_id in found]


def offer_trace_ids(command: click.Command) -> None:
    """Adds completion to each argument that the help calls an ID, in a command and its subcommands."""
    for param in command.params:
        if (
            isinstance(param, click.Argument)
            and (param.metavar or "").strip("[].") in _TRACE_METAVARS
        ):
            param.type = _TraceId()
    for child in command.commands.values() if isinstance(command, click.Group) else ():
        offer_trace_ids(child)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and trace ids.

    \b
    bash  add to ~/.bashrc:  eval "$(replay completion bash)"
    zsh   add to ~/.zshrc, after compinit:  eval "$(replay completion zsh)"
    fish  replay completion fish > ~/.config/fish/conf.d/replay.fish
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    for program, variable in _PROGRAMS.items():
        print_text(script(context.command, {}, program, variable).source())


COMMANDS = (completion,)
