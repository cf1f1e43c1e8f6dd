"""JSON and YAML as people save them, read within the limits. No tag builds an object."""

import base64
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from replay_mocks.matching.fields import path_text
from replay_runner.base.loose_json import parse
from replay_runner.formats.importing import limits

_SPACE = re.compile(r"\s*")
_LAST_SECOND = 7e9  # in 2191; past 2262 a sandbox's clock would overflow
_UNREAD = object()


def text_of(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise limits.Unreadable(
            f"is not UTF-8 at line {line}. If it is a text file, save it as UTF-8."
        ) from None


def json_documents(text: str) -> Iterator[Any]:
    """Yields the text's JSON document, or several in a row, as in JSON Lines."""
    if (whole := parse(text, default=_UNREAD)) is not _UNREAD:
        yield whole
        return
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        try:
            end = decoder.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            problem = error.msg.removesuffix(" at").removesuffix(" starting")
            raise limits.corrupt(f"it is not valid JSON at {place} ({problem})") from None
        except RecursionError:
            raise limits.too_deep() from None
        except ValueError:
            raise limits.corrupt("it holds a number of thousands of digits") from None
        if (document := parse(text[start:end], default=_UNREAD)) is _UNREAD:
            raise limits.too_deep()
        yield document


_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):  # type: ignore[misc]
    """A safe YAML loader that also reads the harmless tags that Python 2 and Ruby wrote."""


for _tag in ("timestamp", "value", "python/str", "python/unicode"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_yaml_seq)
_Loader.add_constructor("!binary", _Loader.construct_yaml_binary)


def _check_growth(text: str) -> None:
    """Checks size and depth before loading: an alias repeats a tree, and deep ones overflow the C stack."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    size = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            sizes[event.anchor] = limits.MOST_BYTES  # for an alias inside its own anchor
            size += 8
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 8
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(opened) > limits.MOST_DEPTH:
            raise limits.too_deep()
        if size > limits.MOST_BYTES:
            raise limits.too_large()


def yaml_documents(text: str) -> list[Any]:
    try:
        _check_growth(text)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # newer releases have a limit of their own
            raise limits.too_deep() from None
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise limits.corrupt(f"it is not plain YAML{place} ({error.problem})") from None
    except (yaml.YAMLError, ValueError, KeyError, IndexError) as error:
        raise limits.corrupt(f"it is not plain YAML ({str(error).splitlines()[0]})") from None


class Shape(BaseModel):
    """A part of another tool's file. A null counts as absent."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True,
        allow_inf_nan=False, defer_build=True,
    )  # fmt: skip

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None}
        return value


def shaped[S: Shape](shape: type[S], document: Any, *place: str | int) -> S:
    try:
        return shape.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "model_type":
            message = "should be an object"
        where = path_text((*place, *problem["loc"])) or "its content"
        said = f"{where} is missing" if problem["type"] == "missing" else f"{where} {message}"
        raise limits.corrupt(said) from None


def _from_iso(value: Any) -> float:
    try:
        moment = datetime.fromisoformat(value.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise ValueError("should be a date such as 2025-01-31T12:00:00Z") from None


def plausible_time(seconds: float) -> float:
    if not 0 <= seconds < _LAST_SECOND:
        raise ValueError("should be a time between the years 1970 and 2190")
    return seconds


type IsoTime = Annotated[float, BeforeValidator(_from_iso), AfterValidator(plausible_time)]
type Milliseconds = Annotated[float, Field(lt=1e10)]


def from_base64(text: str, place: str) -> bytes:
    try:
        bare = "".join(text.split()).rstrip("=")
        return base64.b64decode(bare + "=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise limits.corrupt(f"{place} is not base64") from None
