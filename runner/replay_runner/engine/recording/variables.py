"""Decides which of a run's variables its trace holds. Of the others it holds only the name."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from replay_mocks import placeholders
from replay_mocks.codecs import lazy
from replay_runner.trace.redaction import linear, values
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.vault import placeholder_of_name

# The system, shells, terminals and toolchains read these, and no run shows that they did.
_OF_THE_MACHINE = lazy.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|SHELLOPTS|PWD|OLDPWD|_|LANG|LANGUAGE|TZ|TMP|TEMP|TMPDIR|HOSTNAME"
    r"|TERM\w*|COLOR\w+|LS_?COLORS|GREP_COLORS?|TIME_STYLE|LESS\w*|\w*PAGER|EDITOR|VISUAL|DISPLAY"
    r"|(?i:no_proxy)|\w+FLAGS|CC|CXX|GO[A-Z0-9]+|PYTHON\w*|VIRTUAL_ENV\w*|BASH_FUNC_.*"
    r"|(?:LC|XDG|LD|GLIBC|MALLOC|PYTEST|PYENV|UV|CONDA|NODE|CARGO|RUST|RUSTUP|JAVA|GIT|DBUS)_\w+"
)
_SWITCH_OR_NUMBER = lazy.compile(
    r"[a-z]{0,12}|[A-Z]{1,12}|True|False|-?\d{1,7}(?:\.\d{1,6})?[a-zA-Z]{0,3}"
)
_PACKAGE_OF_PREFIX = {
    "aws": "botocore", "hf": "huggingface", "otel": "opentelemetry", "gemini": "google",
}  # fmt: skip
_SHORTEST_PIECE, _LONGEST_PIECE = 4, 80


def _is_harmless(name: str, value: str) -> bool:
    if _OF_THE_MACHINE.fullmatch(name) or _SWITCH_OR_NUMBER.fullmatch(value):
        return True
    top_folder = re.match(r"/[^/:]*", value)
    return bool(top_folder and os.path.isdir(top_folder[0]))


def _signs_of_use(name: str, value: str) -> Iterator[bytes]:
    """Yields patterns for its name, as code or a script would have it, and for its value."""
    flags = b"i" if "_" in name else b""
    yield rb"(?:\b|\\[nt])(?%b:%b)\b" % (flags, re.escape(os.fsencode(name)))
    # A library of settings is given the prefix that its variables share.
    for end in (found.end() for found in re.finditer("_", name)):
        yield rb"""["'](?i:%b)["'{]""" % re.escape(os.fsencode(name[:end]))
    # Quoting and escaping leave these characters as they are.
    pieces = re.findall(r"[\w .-]+", value, re.ASCII)
    host = re.match(r"\w+://(?:[^/@]*@)?([\w.:-]+)", value, re.ASCII)
    piece = host[1] if host else max(pieces, key=len, default="").strip()
    if len(piece) >= _SHORTEST_PIECE:
        yield re.escape(piece[:_LONGEST_PIECE].encode()).replace(rb"\ ", rb"(?: |\+|%20)")


def _redacted(name: str, value: str, redactor: Redactor) -> str:
    """Redacts a value with its name in front, so that a password too plain to find alone goes too."""
    pair = redactor.text(f"{name}={value}")
    return pair[len(name) + 1 :] if pair.startswith(f"{name}=") else redactor.text(value)


def prefixes_of(software: Iterable[str]) -> set[str]:
    return {re.split(r"[\W_]", name.lower())[0] for name in software}


def is_a_setting(name: str, value: str, prefixes: Collection[str]) -> bool:
    """Whether a variable is named after one of a run's packages or programs, and holds no key."""
    prefix = name.lower().partition("_")[0]
    if "_" not in name or _PACKAGE_OF_PREFIX.get(prefix, prefix) not in prefixes:
        return False
    is_random = any(values.looks_like_a_key(os.fsencode(p)) for p in re.split(r"[\W_]", value))
    return not (is_random or values.is_made_up(os.fsencode(value)))


class RecordedVariables:
    def __init__(
        self,
        variables: Mapping[str, str],
        redactor: Redactor,
        always: Collection[str] = (),
        *,
        is_sparing: bool = True,
    ) -> None:
        """The redactor must have learned the variables. From now on it shows us what it scans.

        Unless `is_sparing`, it also looks for the use of those that a trace holds anyway.
        """
        self.values = {name: _redacted(name, text, redactor) for name, text in variables.items()}
        self._signs = {
            name: b"|".join(_signs_of_use(name, value))
            for name, value in variables.items()
            if not is_sparing
            or not (
                name in always
                or redactor.is_kept_name(name)
                or _is_harmless(name, value)
                or placeholders.ANY.fullmatch(os.fsencode(self.values[name]))
            )
        }
        self._used: set[str] = set()
        self._any_sign = linear.compile(b"|".join(self._signs.values()))
        only_named = {name: placeholder_of_name(name).decode() for name in self._signs}
        self.at_start = self.values | only_named
        """For the trace's first entry."""
        self._redactor, redactor.on_text = redactor, self.look_into

    @contextlib.contextmanager
    def not_looking(self) -> Iterator[None]:
        """Suspends the search for used variables, for the first entry, which names them all."""
        self._redactor.on_text = None
        yield
        self._redactor.on_text = self.look_into

    def look_into(self, data: bytes) -> None:
        if self._signs and self._any_sign.search(data):
            self._used |= {
                n for n, signs in self._signs.items() if linear.compile(signs).search(data)
            }
            self._signs = {n: signs for n, signs in self._signs.items() if n not in self._used}
            self._any_sign = linear.compile(b"|".join(self._signs.values()))

    def used(self, software: Iterable[str]) -> dict[str, str]:
        """Returns those that showed in the run, and the settings of its packages and programs."""
        prefixes = prefixes_of(software)
        settings = (n for n in self._signs if is_a_setting(n, self.values[n], prefixes))
        return {name: self.values[name] for name in (*self._used, *settings)}
