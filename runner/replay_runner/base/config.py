"""replay.toml, and the project that it belongs to."""

import difflib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from replay_mocks.codecs import toml
from replay_mocks.exchange import Model
from replay_mocks.matching.rules import Rules
from replay_runner.base.errors import InputError
from replay_runner.base.locations import FILE_NAME, find_root


class _Table(Model):
    model_config = ConfigDict(extra="forbid")


class AgentSettings(_Table):
    name: str = ""
    command: tuple[str, ...] = ()
    meta: dict[str, str] = {}


class SandboxSettings(_Table):
    backend: Literal["auto", "docker", "local"] = "auto"
    image: str = ""
    mounts: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    memory_mb: Annotated[int, Field(ge=16, le=1 << 30, strict=True)] = 4096
    processes: Annotated[int, Field(ge=1, le=1 << 20, strict=True)] = 1024
    timeout: Annotated[float, Field(gt=0, le=1e9, strict=True)] = 3600
    pin_entropy: Annotated[bool, Field(strict=True)] = True


def _checked_pattern(pattern: str) -> str:
    try:
        matches_nothing = re.compile(pattern).match("")
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if matches_nothing:
        raise ValueError("the pattern matches empty text; use + in place of *")
    return pattern


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError("should be one exact name, such as API_PIN; wildcards are not read")
    return name


class RedactSettings(_Table):
    patterns: tuple[Annotated[str, AfterValidator(_checked_pattern)], ...] = ()
    names: tuple[Annotated[str, AfterValidator(_checked_name)], ...] = ()
    keep: tuple[Annotated[str, AfterValidator(_checked_name)], ...] = ()
    personal: tuple[Literal["email", "phone", "card"], ...] = ()

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if both := {*map(str.lower, self.names)} & {*map(str.lower, self.keep)}:
            raise ValueError(f"{min(both)} is in both `names` and `keep`; take it out of one")
        return self


class ServerSettings(_Table):
    command: Annotated[str, Field(min_length=1)]
    name: Annotated[str, Field(pattern=r"^[a-z0-9_.-]*$")] = ""
    exclude: Annotated[bool, Field(strict=True)] = False


type _Port = Annotated[int, Field(ge=1, le=65535, strict=True)]


class ContainerSettings(_Table):
    host: Annotated[str, Field(min_length=1)]
    port: _Port
    image: Annotated[str, Field(min_length=1)]
    container_port: _Port | None = None
    command: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    mounts: dict[str, str] = {}
    ready: tuple[str, ...] = ()
    timeout: Annotated[float, Field(gt=0, le=1e9, strict=True)] = 60

    @property
    def port_inside(self) -> int:
        return self.container_port or self.port

    @property
    def address(self) -> str:
        host = self.host.lower()
        return f"{'127.0.0.1' if host == 'localhost' else host}:{self.port}"


class ToolSettings(_Table):
    mcp: tuple[ServerSettings, ...] = ()
    containers: tuple[ContainerSettings, ...] = ()

    @field_validator("containers")
    @classmethod
    def _ports_differ(
        cls, containers: tuple[ContainerSettings, ...]
    ) -> tuple[ContainerSettings, ...]:
        if len({container.port_inside for container in containers}) < len(containers):
            raise ValueError(
                "tool containers share one network, so each needs its own container_port"
            )
        return containers


type _Days = Annotated[float, Field(ge=0, le=1e6, strict=True)]


class RetentionSettings(_Table):
    days: _Days | None = None
    replay_days: _Days | None = None
    keep_tags: tuple[str, ...] = ()
    policies: dict[str, _Days] = {}


class SweepSettings(_Table):
    wording: tuple[str, ...] = ()


class Config(_Table):
    agent: AgentSettings = AgentSettings()
    sandbox: SandboxSettings = SandboxSettings()
    match: Rules = Rules()
    redact: RedactSettings = RedactSettings()
    tools: ToolSettings = ToolSettings()
    sweep: SweepSettings = SweepSettings()
    retention: RetentionSettings = RetentionSettings()


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config

    @classmethod
    def find(cls) -> "Project":
        root = find_root()
        return cls(root, load(path) if os.path.lexists(path := root / FILE_NAME) else Config())


def load(path: Path) -> Config:
    try:
        settings = toml.parse(path.read_bytes())
        if name := next(_misread_escapes(settings), ""):
            raise InputError(
                f"{path}: {name} holds a control character. Between double quotes TOML reads \\b "
                "as one, so write patterns and paths in single quotes."
            )
        return Config.model_validate(settings)
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}. Make it a readable file."
        ) from None
    except toml.TomlError as error:
        raise InputError(f"{path}{error}") from None
    except RecursionError:
        raise InputError(f"{path} nests its tables too deeply. Flatten them.") from None
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(dict(problem))}" for problem in error.errors())
        raise InputError(f"correct these settings in {path}:\n{problems}") from None


def _misread_escapes(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _misread_escapes(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _misread_escapes(item, f"{name}[{index}]")
    elif isinstance(value, str) and re.search("[\0\b]", value):
        yield name


def _keys_at(location: tuple[str | int, ...]) -> list[str]:
    table: type[BaseModel] = Config
    for key in location:
        if isinstance(key, str):
            annotation: Any = table.model_fields[key].annotation
            table = get_args(annotation)[0] if get_args(annotation) else annotation
    return list(table.model_fields)


def _explain(problem: dict[str, Any]) -> str:
    location = problem["loc"]
    name = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in location).lstrip(".")
    if problem["type"] == "extra_forbidden":
        known = _keys_at(location[:-1])
        for table in Config.model_fields if len(location) < 3 else ():
            if location[-1] in _keys_at((table,)):
                return f"{name}: this setting belongs under [{table}]."
        if close := difflib.get_close_matches(location[-1].lower(), known, 1):
            return f"{name}: unknown setting. Did you mean `{close[0]}`?"
        return f"{name}: unknown setting. The known ones are {', '.join(known)}."
    wanted = {
        "tuple_type": "should be a list in square brackets",
        "model_type": "should be a table",
        "dict_type": "should be a table",
        "string_type": "should be text in quotes",
        "int_type": "should be a whole number, without quotes",
        "float_type": "should be a number, without quotes",
        "bool_type": "should be true or false, without quotes",
    }
    message = wanted.get(problem["type"], problem["msg"])
    message = message.removeprefix("Value error, ").removeprefix("Input ")
    return f"{name}: {message}; found {problem['input']!r}."
