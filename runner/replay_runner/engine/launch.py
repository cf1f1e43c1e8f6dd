"""What a recording and the replay of an outside trace both settle before they start a command."""

import os
import shutil
from collections.abc import Sequence

from replay_runner.base.config import SandboxSettings
from replay_runner.base.errors import InputError
from replay_runner.trace.events import Limits

ENTROPY_SCHEME = 2


def check_command(command: Sequence[str]) -> None:
    if shutil.which(command[0]):
        return
    if os.path.isfile(command[0]):
        problem, remedy = "is not executable", "Put its interpreter before it, or use chmod +x"
    elif " " in command[0]:
        problem, remedy = "was not found", "Give the command as separate words, without quotes"
    else:
        problem, remedy = "was not found", "Check its spelling, and that it is on PATH"
    raise InputError(f"the command `{command[0]}` {problem}. {remedy}.")


def limits_of(settings: SandboxSettings) -> Limits:
    return Limits(**{name: getattr(settings, name) for name in Limits.model_fields})
