"""Keeps the public start of a key in a variable, since agents choose their course by it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from replay_runner.redaction.redactor import Redactor
from replay_runner.redaction.vault import PREFIX
from replay_runner.trace.events import Fact

# Each is the same in all keys of its kind, so it tells nothing of one.
_PUBLIC = re.compile(
    r"sk-(?:ant-(?:api|oat|admin)\d\d-|proj-|svcacct-|or-v1-)?|[sr]k_(?:live|test)_"
)


def found_in(variables: Mapping[str, str], redactor: Redactor) -> Iterator[str]:
    """Yields the value of a `key prefix` fact for each variable that holds such a key."""
    for name, value in sorted(variables.items()):
        prefix = _PUBLIC.match(value)
        if prefix and os.fsencode(value) in redactor.vault.replacements:
            yield f"{name} {prefix[0]}"


def put_back(
    variables: Mapping[str, str], facts: Iterable[Fact], redactor: Redactor
) -> dict[str, str]:
    """Returns a replay's variables, and has the redactor take the prefixes off again."""
    given = dict(variables)
    for name, _, prefix in (fact.value.partition(" ") for fact in facts):
        placeholder = os.fsencode(variables.get(name, ""))
        if placeholder.startswith(PREFIX) and _PUBLIC.fullmatch(prefix):
            given[name] = prefix + variables[name]
            redactor.vault.replacements[os.fsencode(given[name])] = placeholder
    return given
