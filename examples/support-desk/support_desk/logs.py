"""Logs as lines of JSON on standard output."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

log = logging.getLogger("support_desk")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])


@contextmanager
def timed(message: str, **fields: object) -> Iterator[None]:
    """Logs the message when the block ends, with the time that it took."""
    start = time.perf_counter()
    try:
        yield
    finally:
        fields["duration_ms"] = round((time.perf_counter() - start) * 1000, 1)
        log.info(message, extra={"fields": fields})
