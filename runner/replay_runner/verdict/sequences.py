"""The escape sequences and prompts in a terminal's output. This module is quick to import."""

import re

from replay_mocks.codecs import lazy

SEQUENCE = lazy.compile(
    r"\x1b\[(?P<parameters>[0-?]*+[ -/]*+)(?P<final>[@-~])"
    r"|\x1b[]PX^_][^\x07\x1b]{0,8192}+(?:\x07|\x1b\\)"
    r"|\x1b(?P<escape>[ -/]*+[0-~])"
)
PASSWORD_PROMPT = lazy.compile(
    r"(?i)\b(?:pass(?:word|phrase|code)|secret|token|api[ _-]?key|pin)\b[^\n]{0,80}?[:?>\u203a]"
)


def last_line(output: bytes) -> str:
    """Returns the last line that has any text in it."""
    text = SEQUENCE.sub("", output.decode(errors="replace"))
    return re.split(r"[\r\n]", text.rstrip())[-1]
