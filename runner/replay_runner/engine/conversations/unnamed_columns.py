"""Finds the secrets in the rows of an INSERT or a COPY that lists no columns.

The run may have created the table, which names them. Otherwise only the table's name and the look
of a value can tell, since to ask the server would add a query to a real run.
"""

import re
from collections.abc import Iterator
from typing import Any

from replay_mocks.codecs.byte_text import to_bytes
from replay_mocks.protocols.postgres.statements import statements_in, value_of
from replay_runner.engine.conversations.secrets import learn_labelled
from replay_runner.trace.redaction import values
from replay_runner.trace.redaction.redactor import Redactor

_HOLDS_LOGINS = re.compile(r"user|account|login|member|admin|auth|cred|secret|pass|token|key|vault")
_NO_PASSWORD = re.compile(
    rb"[^@ ]++@[\w-]++(?:\.[\w-]++)++|[\d .:,()/TZ+-]++|[0-9a-f]{32}|[a-z]++(?:_[a-z]++)++"
    rb"|[\[{].*|(?:[A-Z][a-z]++[ '-]?+)++"
)
"""An address, a number or a time, a uuid, an identifier, a document, or a name."""
_LONGEST = 256


def _may_be_a_password(table: str, value: bytes) -> bool:
    if not values.could_be_secret(value) or len(value) > _LONGEST or b" " in value:
        return False
    if _NO_PASSWORD.fullmatch(value) or values.PLACE.fullmatch(value) or values.is_uuid(value):
        return False
    if _HOLDS_LOGINS.search(table):
        return not values.is_plain(value)
    return values.is_made_up(value) and not value.isupper()


def _given(fields: dict[str, Any], tables: dict[str, list[str]]) -> Iterator[tuple[str, int, str]]:
    """Yields each text with its table and its place in its row."""
    for statement in statements_in(str(fields.get("sql", ""))):
        if created := statement.created_columns():
            tables[statement.table] = created
        for place, token in statement.unnamed_values():
            if isinstance(value := value_of(token, fields.get("parameters", {})), str):
                yield statement.table, place, value
        for place, text in statement.unnamed_copied(fields.get("rows", ())):
            yield statement.table, place, text


def learn_unnamed(redactor: Redactor, fields: dict[str, Any]) -> None:
    if (tables := redactor.tables) is None:
        return
    named = []
    for table, place, value in _given(fields, tables):
        if place < len(tables.get(table, ())):
            named.append((tables[table][place], value))
        elif _may_be_a_password(table, to_bytes(value)):
            redactor.learn_under("", to_bytes(value))
    learn_labelled(redactor, named)
