"""Validates against a tool's schemas, and finds arguments that they forbid."""

import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from replay_runner.base.loose_json import mapping
from replay_runner.workflows.contracts.format import Json
from replay_runner.workflows.contracts.results import as_list

# No lenient server can convert these to the type that it wants, as it could "1" to 1.
_WRONG_VALUES = (("a text", "not valid"), ("an object", {"not": "valid"}))


class UnusableSchema(Exception):
    pass


def violations(schema: Any, value: Any) -> list[ValidationError]:
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise UnusableSchema("it is not a schema object")
    try:
        dialect = validator_for(schema, default=Draft202012Validator)
        dialect.check_schema(schema)
        # An empty registry, because the default one fetches a remote $ref.
        return list(dialect(schema, registry=Registry()).iter_errors(value))
    except SchemaError as error:
        raise UnusableSchema(error.message) from None
    except Unresolvable as error:
        raise UnusableSchema(f"it refers to {error.ref}, which is not part of it") from None
    except (RecursionError, re.error, ValueError) as error:
        raise UnusableSchema(str(error)) from None


def properties(schema: Any) -> Json:
    return mapping(mapping(schema).get("properties"))


def required(schema: Any) -> list[str]:
    return [name for name in as_list(mapping(schema).get("required")) if isinstance(name, str)]


def invalid_arguments(schema: Any, valid: Json) -> Iterator[tuple[str, Json]]:
    """Copies of `valid` with one thing wrong in each, and what that is."""
    for name in required(schema):
        yield f"without `{name}`", {key: value for key, value in valid.items() if key != name}
    for name in properties(schema):
        for kind, value in _WRONG_VALUES:
            changed = valid | {name: value}
            # A text that breaks only a length or a pattern is a weaker test than a wrong type.
            errors = (e for e in violations(schema, changed) if list(e.path)[:1] == [name])
            if any(e.validator in ("type", "anyOf", "oneOf", "enum", "const") for e in errors):
                yield f"with {kind} for `{name}`", changed
                break
