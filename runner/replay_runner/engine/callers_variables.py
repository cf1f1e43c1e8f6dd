"""The variables of a replay with the current code, in which the caller's win over the recorded."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from replay_mocks import placeholders
from replay_mocks.codecs import lazy
from replay_runner.engine.recording.variables import is_a_setting, prefixes_of
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction import dotenv, names
from replay_runner.trace.redaction.project_words import is_code
from replay_runner.trace.snapshot import Content
from replay_runner.verdict.secret_notes import only_named

# They say where programs and files are, and which shell, terminal or CI job started the command.
_OF_THE_MACHINE = lazy.compile(
    r"\w*PATH|\w*HOME|\w*PWD|USER|LOGNAME|SHELL\w*|SHLVL|_|MAIL|LANG|LANGUAGE|TZ|TMP|TEMP|TMPDIR|HOSTNAME"
    r"|TERM|TERMINFO\w*|COLORTERM|COLORFGBG|(?:NO|FORCE)_COLOR|LS_?COLORS|COLUMNS|LINES|\w*PAGER|EDITOR|VISUAL"
    r"|\w*DISPLAY|WINDOWID|STY|PS1|CI|JOURNAL_STREAM|INVOCATION_ID|(?i:no_proxy)|\w*CA_?(?:BUNDLE|CERTS|INFO)"
    r"|\w*_CERT|TMUX\w*|VIRTUAL_ENV\w*|PYTEST_(?:CURRENT_TEST|VERSION|XDIST_\w+)|GITHUB_(?!TOKEN)\w+"
    r"|(?:LC|XDG|LD|SSL|SSH|SUDO|DBUS|PYENV|UV|CONDA|NVM|TERM|VSCODE|KITTY|ITERM|WEZTERM|WT|GNOME|KONSOLE"
    r"|VTE|RUNNER|CI|GITLAB|BASH|ZSH|DOCKER|REPLAY)_\w+"
)


def settings_of_the_caller(named: Container[bytes], packages: Iterable[str]) -> dict[str, str]:
    """Returns the caller's variables that the code names or its libraries may read, but for keys."""
    prefixes = prefixes_of(packages)
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if (os.fsencode(name) in named or is_a_setting(name, value, prefixes))
        and not (_OF_THE_MACHINE.fullmatch(name) or names.is_certain(name))
    }


def dotenvs_in(contents: Iterable[Content]) -> dict[str, dict[str, str]]:
    """Returns the variables that each `.env` file sets."""
    return {
        item.path: {
            a.name: os.fsdecode(a.value) for a in dotenv.assignments(data) if not a.is_comment
        }
        for item, data in contents
        if item.type == "file" and dotenv.is_dotenv(item.path)
    }


@dataclass(frozen=True)
class CallersVariables:
    values: Mapping[str, str] = field(default_factory=dict)
    """Redacted."""
    named: frozenset[str] = frozenset()
    """Those of which the code shows a sign of use."""
    dotenvs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What today's `.env` files set."""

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
        for name in self._taken_out(recording):
            del variables[name]
        return variables

    def _lacking(self, recording: Trace) -> Iterator[str]:
        """Yields the recorded settings that neither the caller nor any `.env` file has today."""
        for name, value in () if recording.run.source else recording.run.environment.items():
            is_set = any(name in each for each in (self.values, *self.dotenvs.values()))
            is_secret = placeholders.ANY.fullmatch(os.fsencode(value))
            if not (is_set or is_secret or _OF_THE_MACHINE.fullmatch(name)):
                yield name

    def _taken_out(self, recording: Trace) -> set[str]:
        """Returns those of them that came from a `.env` file which is still there."""
        lacking = set(self._lacking(recording))
        files = (
            [item for item in recording.snapshot if item.path in self.dotenvs] if lacking else []
        )
        return {
            name
            for assigned in dotenvs_in(recording.objects.contents(files)).values()
            for name in lacking
            if assigned.get(name) == recording.run.environment[name]
        }

    def as_recorded(self, recording: Trace, contents: Iterable[Content]) -> list[str]:
        """Returns the others that the code names. They may have been given to that one run."""
        if recording.run.hostname != os.uname().nodename:
            return []
        lacking = set(self._lacking(recording)) - self._taken_out(recording)
        code = [data for item, data in contents if is_code(item.path)] if lacking else []
        return sorted(name for name in lacking if any(_names(data, name) for data in code))


def _names(code: bytes, name: str) -> bool:
    word = os.fsencode(name)
    return word in code and bool(re.search(rb"\b%b\b" % re.escape(word), code))
