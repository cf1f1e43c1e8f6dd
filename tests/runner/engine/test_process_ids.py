"""The quick look for a command that takes process ids misses none that the pattern would find."""

import re

from replay_runner.engine.replaying.process_ids import _PHRASE, _may_have_a_phrase


def test_every_command_of_the_pattern_passes_the_quick_look():
    words = set(re.findall(rb"(?<=[:|])[a-z/-]{2,}", _PHRASE.pattern))
    assert {b"kill", b"renice", b"/proc/", b"--pid"} <= words
    for word in words:
        phrase = word + (b"4711" if word.endswith(b"/") else b" 4711")
        assert _PHRASE.fullmatch(phrase) and _may_have_a_phrase(phrase), word
