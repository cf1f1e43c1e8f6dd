"""The escape sequences of a terminal."""

import re

SEQUENCE = re.compile(
    r"\x1b\[(?P<parameters>[0-?]*+[ -/]*+)(?P<final>[@-~])"
    r"|\x1b[]PX^_][^\x07\x1b]{0,8192}+(?:\x07|\x1b\\)"
    r"|\x1b(?P<escape>[ -/]*+[0-~])"
)
