"""Between HTTP and the player: parameters in, JSON out."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta

from starlette.requests import Request
from starlette.responses import Response

from replay_runner.base.errors import InputError
from replay_runner.views.text import strict_json

_SLICE = 0.002


class NotFound(InputError):
    pass


def to_json(document: object) -> str:
    """Returns ASCII JSON, so that a name that is not UTF-8 gets through. NaN and Infinity become text."""
    return strict_json(document, separators=(",", ":"))


def answer(document: object, status: int = 200) -> Response:
    return Response(to_json(document), status, media_type="application/json")


async def in_slices[T](work: Iterable[T], rest: Callable[[], float] = lambda: 0) -> list[T]:
    """Does long work on the event loop, and answers other requests between its slices.

    `rest` gives the seconds to pause for after a slice.
    """
    done, due = [], time.monotonic() + _SLICE
    for item in work:
        done.append(item)
        if time.monotonic() > due:
            await asyncio.sleep(rest())
            due = time.monotonic() + _SLICE
    return done


def number(request: Request, name: str, default: float, least: float = 0) -> float:
    text = request.query_params.get(name)
    try:
        if not text or least <= float(text) < math.inf:
            return float(text) if text else default
    except ValueError:
        pass
    raise InputError(f"{name} must be a number from {least}, and is {text!r}.")


def integer(request: Request, name: str, default: int, least: int = 0) -> int:
    if (value := number(request, name, default, least)) != int(value):
        raise InputError(f"{name} must be a whole number, and is {value}.")
    return min(int(value), sys.maxsize)


def choice(request: Request, name: str, allowed: Sequence[str]) -> str:
    if (text := request.query_params.get(name, "")) not in ("", *allowed):
        raise InputError(f"{name} must be one of {', '.join(allowed)}, and is {text!r}.")
    return text


def moment(request: Request, name: str, *, is_end: bool) -> float:
    """Unix time. A bare date is in UTC, and as an end it includes that day."""
    if not (text := request.query_params.get(name)):
        return math.inf if is_end else -math.inf
    try:
        parsed = datetime.fromisoformat(text)
        parsed += timedelta(days=is_end and len(text) <= len("2026-01-31"))
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise InputError(f"{name} must be a date such as 2026-01-31, and is {text!r}.") from None
