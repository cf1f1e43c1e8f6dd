"""The `replay` and `replay-run` programs. Commands import the library only when they run."""

import errno
import os
import sys
import traceback
from typing import NoReturn

import click

from replay_runner.cli import baselines, demo, mock, reading, record, run
from replay_runner.cli.common import say
from replay_runner.errors import ReplayError

_INTERRUPTED = 130
_REMEDIES = {
    errno.ENOSPC: "Free some space, or set REPLAY_STORE to a folder on another disk.",
    errno.EACCES: "Check its permissions, or set REPLAY_STORE to a folder that you own.",
    errno.EROFS: "Set REPLAY_STORE to a folder that you can write to.",
    errno.ENOTDIR: "Move that file away, or set REPLAY_STORE to a folder.",
    errno.EEXIST: "Move that file away, or set REPLAY_STORE to a folder.",
}


@click.group(
    commands=[
        demo.demo, record.record, run.run, reading.list_traces, reading.show, reading.diff,
        reading.verify, baselines.accept, baselines.calibrate, mock.mock,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)  # fmt: skip
@click.version_option(package_name="replay-runner", message="%(version)s")
def commands() -> None:
    """Record an AI agent's run, then replay it in a sandbox that cannot touch the world.

    An ID is a trace's id, a unique prefix of one, or `last`.

    Exit status: 0 reproduced, 1 diverged or a check failed, 2 bad usage, configuration or input,
    3 the machine or the runner failed.
    """


def _main(command: click.Command) -> NoReturn:
    try:
        sys.exit(command.main(standalone_mode=False, help_option_names=["-h", "--help"]))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        say("interrupted")
        sys.exit(_INTERRUPTED)
    except ReplayError as error:
        say(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        place = (
            f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
        )
        say(f"{error.strerror or error}{place}. {_REMEDIES.get(error.errno or 0, '')}".strip())
        sys.exit(3)
    except Exception:
        # Python's own status for this is 1, which would read as a divergence.
        traceback.print_exc()
        say("this is a bug in Replay Runner. Please report it with the lines above.")
        sys.exit(3)


def replay() -> NoReturn:
    _main(commands)


def replay_run() -> NoReturn:
    _main(run.run)
