"""A JSON file that states its `format`, read into a model."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError


class FileError(Exception):
    """A file that cannot be loaded. The text names the file, and ends with the remedy."""


def load[M: BaseModel](
    path: Path, model: type[M], newest: int, *, noun: str, remedy: str, upgrade: str
) -> M:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not valid JSON: {error}. {remedy}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise FileError(f"{path} is not {noun}: it has no `format` number. {remedy}")
    if version > newest:
        raise FileError(
            f"{path} has format {version}, and this version reads up to {newest}. {upgrade}"
        )
    try:
        return model.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "its top"
        raise FileError(f"{path} is wrong at {place}: {problem['msg']}. {remedy}") from None
