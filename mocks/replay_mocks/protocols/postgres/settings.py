"""Reads the settings that a statement makes, under one name for each."""

from collections.abc import Iterator
from typing import Any

from replay_mocks.protocols.postgres.statements import Statement, name_in, value_of

_OTHER_SPELLINGS = {"schema": "search_path", "names": "client_encoding", "time": "timezone"}
_MODES = {
    "default_transaction_read_only": {"READ ONLY": "on", "READ WRITE": "off"},
    "default_transaction_deferrable": {"DEFERRABLE": "on", "NOT DEFERRABLE": "off"},
    "default_transaction_isolation": {
        level: level.lower()
        for level in ("SERIALIZABLE", "REPEATABLE READ", "READ COMMITTED", "READ UNCOMMITTED")
    },
}


def settings_of(
    statement: Statement, parameters: dict[str, Any]
) -> Iterator[tuple[str, Any, bool]]:
    """Yields each setting that a statement makes: its name, its value, and whether it is local."""
    words, tokens = statement.words, statement.tokens
    if words[:3] == ("SET", "SESSION", "CHARACTERISTICS"):
        for name, modes in _MODES.items():
            yield from ((name, v, False) for mode, v in modes.items() if mode in " ".join(words))
    elif statement.verb in ("SET", "RESET") and len(words) > 1:
        start = 2 if words[1] in ("LOCAL", "SESSION") and len(words) > 2 else 1
        is_local = words[1] in ("LOCAL", "TRANSACTION", "CONSTRAINTS")
        mark = next((at for at, word in enumerate(words) if word in ("=", "TO")), None)
        end = mark or (len(words) if statement.verb == "RESET" else start + 1)
        given = (value_of(token, {}) for token in tokens[end + bool(mark) :])
        text = None if statement.verb == "RESET" else " ".join(map(str, given))
        name = "".join(map(name_in, tokens[start:end]))
        if name == "transaction":  # each such statement may set other modes
            name = " ".join(words[start : start + 2]).lower()
        yield _OTHER_SPELLINGS.get(name, name), text, is_local
    for at in range(len(words)) if "SET_CONFIG" in words else ():
        if words[at] == "SET_CONFIG" and len(arguments := tokens[at + 2 : at + 7 : 2]) == 3:
            named, value, local = (value_of(token, parameters) for token in arguments)
            yield str(named), value, local in (True, "true", "t")
