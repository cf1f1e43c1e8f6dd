"""The variables of a replay with the current code, in which the caller's win over the recorded."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from replay_mocks import placeholders
from replay_runner.engine.recording.variables import is_a_setting, prefixes_of
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction import names
from replay_runner.verdict.secret_notes import only_named

# They say where programs and files are, and which shell, terminal or CI job started the command.
_OF_THE_MACHINE = re.compile(
    r"\w*PATH|\w*HOME|\w*PWD|USER|LOGNAME|SHELL\w*|SHLVL|_|MAIL|LANG|LANGUAGE|TZ|TMP|TEMP|TMPDIR|HOSTNAME"
    r"|TERM|TERMINFO\w*|COLORTERM|COLORFGBG|(?:NO|FORCE)_COLOR|LS_?COLORS|COLUMNS|LINES|\w*PAGER|EDITOR|VISUAL"
    r"|\w*DISPLAY|WINDOWID|STY|PS1|CI|JOURNAL_STREAM|INVOCATION_ID|(?i:no_proxy)|\w*CA_?(?:BUNDLE|CERTS|INFO)"
    r"|\w*_CERT|TMUX\w*|VIRTUAL_ENV\w*|PYTEST_(?:CURRENT_TEST|VERSION|XDIST_\w+)|GITHUB_(?!TOKEN)\w+"
    r"|(?:LC|XDG|LD|SSL|SSH|SUDO|DBUS|PYENV|UV|CONDA|NVM|TERM|VSCODE|KITTY|ITERM|WEZTERM|WT|GNOME|KONSOLE"
    r"|VTE|RUNNER|CI|GITLAB|BASH|ZSH|DOCKER|REPLAY)_\w+"
)


@dataclass(frozen=True)
class CallersVariables:
    values: Mapping[str, str] = field(default_factory=dict)
    """Redacted."""
    named: frozenset[str] = frozenset()
    """Those of which the code shows a sign of use."""

    def over(self, recording: Trace) -> dict[str, str]:
        """Returns a replay's variables. Of those with no recorded value, it takes only the ones in use."""
        run, unused = recording.run, only_named(recording)
        prefixes = prefixes_of((*run.packages, run.installed_as))
        variables = dict(run.environment)
        # An outside trace has no variables of its own, so its replay has today's already.
        for name, value in () if run.source else self.values.items():
            recorded = variables.get(name)
            if recorded is None or name in unused:
                wins = name in self.named or is_a_setting(name, value, prefixes)
            else:  # a replay needs no credential, so CI may set a dummy
                is_secret = placeholders.ANY.fullmatch(os.fsencode(recorded))
                wins = not (is_secret and (names.is_certain(name) or not run.watched))
            if wins and not _OF_THE_MACHINE.fullmatch(name):
                variables[name] = value
        return variables
