"""Compiles patterns with RE2, which searches in linear time however many alternatives there are."""

import functools
import re
from typing import cast

import re2


def compile(pattern: bytes) -> re.Pattern[bytes]:
    """Compiles with RE2, which can neither look around nor refer back. Any byte is a character."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    return cast(re.Pattern[bytes], re2.compile(pattern, options))


cached = functools.cache(compile)
"""For a module's own patterns, which are compiled at their first use and not on import."""
