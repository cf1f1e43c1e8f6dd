"""Makes the schemas from the models that read replay.toml and write reports."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from replay_runner.base.config import Config
from replay_runner.verdict.report import Report
from replay_runner.views import Document


class _Plain(GenerateJsonSchema):
    """A schema generator that leaves out what pydantic takes from our own names and docstrings."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Document:
        made = super().model_schema(schema)
        return {key: value for key, value in made.items() if key not in ("title", "description")}


def _titled(title: str, schema: Document) -> Document:
    return {"$schema": GenerateJsonSchema.schema_dialect, "title": title, **schema}


def _without_nulls(value: Any) -> Any:
    """Drops nulls, which TOML lacks, and a table's defaults, which stand with its keys."""
    if not isinstance(value, dict):
        return value
    if len(options := value.get("anyOf", ())) == 2 and options[1] == {"type": "null"}:
        value = options[0]
    is_dropped = "default" in value and (value["default"] is None or "$ref" in value)
    return {k: _without_nulls(v) for k, v in value.items() if not (k == "default" and is_dropped)}


def config() -> Document:
    schema = _without_nulls(Config.model_json_schema(schema_generator=_Plain))
    schema["$defs"]["Rule"]["minProperties"] = 1
    schema["$defs"]["Rules"]["properties"]["bind"]["items"]["required"] = ["pattern"]
    return _titled("Replay Runner's replay.toml", schema)


def report() -> Document:
    """Returns the report's schema. It allows unknown fields, since later versions may add some."""
    schema = Report.model_json_schema(schema_generator=_Plain, mode="serialization")
    schema |= {
        "required": ["verdict"],
        "if": {"properties": {"verdict": {"const": "error"}}},
        "then": {"required": ["error"]},
        "else": {"required": ["trace_id", "replay_id", "divergences", "tolerated", "effects"]},
    }
    return _titled("Replay Runner's report", schema)
